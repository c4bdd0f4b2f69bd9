//! Decides when the differences between what was told and what is true make a message.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::{Change, Message, digest};
use super::entry::{Entry, News};
use super::situation::Situation;
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};
use crate::event::name::provider_of;
use crate::verdict::Verdict;

/// How long news waits for more that comes with it.
const GROUPING: Micros = 5 * SECOND;
/// Once this many models of one provider were told, its less busy ones take longer to show the same.
const PROVIDER_WIDE: usize = 10;
const PROVIDER_GROUPING: Micros = 5 * MINUTE;
const REMIND_AFTER: Micros = DAY;
/// When one reminder is due, those this old join it, so that there is one such message a day.
const REMIND_EARLY: Micros = HOUR;

/// What one target has been told, by subject. It changes only when a fault does, so it is seldom saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracker {
    /// When it first looked. The target hears nothing of incidents that had closed by then.
    since: Option<Micros>,
    entries: BTreeMap<String, Entry>,
}

/// What the next message may hold.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    pub is_urgent_only: bool,
    pub max_faults: usize,
    /// This tells the message ids of this gateway from another's.
    pub seed: &'a str,
}

impl Tracker {
    /// Looks and composes in one step, for a caller that prints each message at once.
    pub(crate) fn next_message(&mut self, situation: &Situation, now: Micros) -> Option<Message> {
        self.look(situation, now);
        self.compose(situation, Limits { is_urgent_only: false, max_faults: usize::MAX, seed: "" }, now)
    }

    /// Whether time alone can bring a message soon.
    pub(crate) fn has_news(&self) -> bool {
        self.entries.values().any(|entry| entry.pending.is_some())
    }

    pub(super) fn look(&mut self, situation: &Situation, now: Micros) {
        let since = *self.since.get_or_insert(now);
        self.follow_routes(situation);
        for subject in situation.open.keys().chain(situation.closed.keys()) {
            self.entries.entry(subject.clone()).or_default();
        }
        self.entries.retain(|subject, entry| {
            entry.look(subject, situation, since, now);
            entry.is_kept(now)
        });
    }

    /// A route's fault can move to another incident, as when a worker turns out to be its cause. That is no end.
    fn follow_routes(&mut self, situation: &Situation) {
        let gone = self.entries.iter_mut().filter(|(subject, _)| !situation.open.contains_key(*subject));
        let moved = gone.filter_map(|(_, entry)| {
            let (subject, _) = situation.open.iter().find(|(_, open)| entry.goes_on_in(open))?;
            Some((subject, entry.hand_over()))
        });
        for (subject, told) in Vec::from_iter(moved) {
            self.entries.entry(subject.clone()).or_default().take_over(told);
        }
        let open =
            self.entries.iter().filter_map(|(subject, entry)| Some((entry, situation.open.get(subject)?)));
        let told = open.flat_map(|(entry, open)| entry.told_of_routes(open)).collect();
        for (subject, open) in &situation.open {
            self.entries.get_mut(subject).into_iter().for_each(|entry| entry.give_up(&told, open));
        }
    }

    /// Once any news is due, all that has settled goes out with it. Call [`look`](Self::look) first.
    pub(super) fn compose(
        &mut self,
        situation: &Situation,
        limits: Limits<'_>,
        now: Micros,
    ) -> Option<Message> {
        let subjects = self.subjects_to_tell(situation, limits, now);
        let (mut faults, mut history) = (Vec::<Vec<Change>>::new(), limits.seed.to_owned());
        for (subject, entry) in self.entries.iter_mut().filter(|(subject, _)| subjects.contains(subject)) {
            let changes = entry.tell(subject, situation, now);
            // Hosts that tell the same news after the same history give it the same id.
            history += &entry.last_message;
            history.extend(
                changes
                    .iter()
                    .map(|Change { kind, fault, .. }| format!(" {kind} {} {}", fault.incident, fault.code)),
            );
            faults.push(changes);
        }
        faults.sort_by_key(|changes| {
            changes.first().map(|first| (Reverse(first.fault.severity), first.kind.is_end()))
        });
        let changes = Some(faults.concat()).filter(|changes| !changes.is_empty())?;
        let mut message = Message::new(digest(&history), situation.verdict, changes, now);
        for (subject, entry) in &mut self.entries {
            if subjects.contains(subject) {
                (entry.last_message, entry.heard_at) = (message.id.clone(), Micros::MAX);
            } else if entry.is_open() && !entry.would_show(situation) {
                message.verdict = message.verdict.max(entry.fault.severity);
            } else if entry.fault.severity == Verdict::Critical
                && situation.open.get(subject).is_some_and(|open| !open.critical_marks().is_empty())
            {
                message.still_critical.push(entry.headline.clone());
            }
        }
        Some(message)
    }

    fn subjects_to_tell(&self, situation: &Situation, limits: Limits<'_>, now: Micros) -> Vec<String> {
        let allowed = self.entries.iter().filter(|(_, entry)| entry.is_urgent() || !limits.is_urgent_only);
        let (mut chosen, mut unchanged, mut is_due) = (Vec::new(), Vec::new(), false);
        for (subject, entry) in allowed {
            let open = situation.open.get(subject);
            let is_seen = open.is_some() || !entry.is_open() || entry.would_show(situation);
            if is_seen && entry.settles_at(open).is_some_and(|at| at <= now) {
                is_due |= entry
                    .pending
                    .is_some_and(|(_, since)| since + self.wait(subject, entry, situation, now) <= now);
                chosen.push((subject, entry));
            } else if entry.is_open()
                && entry.pending.is_none()
                && open.is_some_and(|open| !open.warnings.is_empty())
            {
                unchanged.push((subject, entry));
            }
        }
        if unchanged.iter().any(|(_, entry)| has_passed(entry.told_at, REMIND_AFTER, now)) {
            chosen.extend(
                unchanged.into_iter().filter(|(_, entry)| has_passed(entry.told_at, REMIND_EARLY, now)),
            );
        } else if !is_due {
            return Vec::new();
        }
        chosen.sort_by_key(|(_, entry)| !entry.is_urgent());
        chosen.into_iter().take(limits.max_faults).map(|(subject, _)| subject.clone()).collect()
    }

    /// How long news waits for a message that goes out anyway.
    fn wait(&self, subject: &str, entry: &Entry, situation: &Situation, now: Micros) -> Micros {
        match entry.pending {
            Some((News::Critical | News::Opened, _)) if self.follows_provider(subject, situation, now) => {
                PROVIDER_GROUPING
            }
            _ => GROUPING,
        }
    }

    /// Whether many models of the same provider were just told to be at least as bad.
    fn follows_provider(&self, subject: &str, situation: &Situation, now: Micros) -> bool {
        let Some(warning) = situation.open.get(subject).and_then(|open| open.warnings.first()) else {
            return false;
        };
        let Some(provider) = warning.model_id.as_deref().and_then(provider_of) else { return false };
        let alike = self.entries.values().filter(|told| {
            told.fault.severity >= warning.code.verdict()
                && now - told.opened_at < 2 * PROVIDER_GROUPING
                && told.fault.model_id.as_deref().and_then(provider_of) == Some(provider)
        });
        alike.count() >= PROVIDER_WIDE
    }

    /// Notes that a message is no longer on its way.
    pub(super) fn heard(&mut self, message: &Message, now: Micros) {
        self.entries
            .values_mut()
            .filter(|entry| entry.last_message == message.id)
            .for_each(|entry| entry.heard_at = now);
    }

    /// Takes in what a process told while it was cut off. For each subject, the target believes what it heard last.
    pub(super) fn merge(&mut self, alone: Self) {
        self.since = self.since.or(alone.since);
        for (subject, mut other) in alone.entries {
            let entry = self.entries.entry(subject).or_default();
            if other.heard_at > entry.heard_at || other.heard_at == Micros::MAX {
                std::mem::swap(entry, &mut other);
            }
            // The next look drops news that no longer holds.
            entry.pending = entry.pending.into_iter().chain(other.pending).min_by_key(|(_, since)| *since);
            if other.is_open() && other.fault.incident != entry.fault.incident {
                entry.other_ids.insert(other.fault.incident);
            }
            entry.other_ids.extend(other.other_ids);
        }
    }
}

/// A time far ahead counts too: the clock was set back, and nothing should wait for it to catch up.
pub(super) fn has_passed(since: Micros, span: Micros, now: Micros) -> bool {
    now - since >= span || since - now > span.max(MINUTE)
}
