//! What one target was last told of one subject, and how that differs from what is true now.

mod tell;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::change::Fault;
use super::situation::{OpenFault, Situation, mark};
use super::wording;
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};
use crate::verdict::{Incident, Topic, Verdict, Warning, WarningCode as Code};

/// An end must hold this long before it is told.
const END_SETTLES: Micros = 5 * SECOND;
/// A fault that was told as critical this often, with no calm hour between, is flapping.
const FLAPPING: u32 = 2;
/// A flapping fault is told as critical again once it has been so for this long.
pub(super) const RELAPSE_SETTLES: Micros = 5 * MINUTE;
/// The end of a lasting warning that had come back within a day is told after this much calm.
const CHRONIC_END_SETTLES: Micros = 3 * HOUR;
/// A warning counts as lasting once it has been open for this long.
const LASTING: Micros = 10 * MINUTE;
/// A critical fault that came and went unseen is told if it ended this lately.
const MISSED_WITHIN: Micros = 12 * HOUR;

/// How the truth differs from what was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum News {
    /// It has a critical warning that the target does not know of.
    Critical,
    /// It is open, with lesser warnings only.
    Opened,
    /// A critical warning has ended, and the fault goes on.
    Eased,
    /// It has a further warning.
    Spread,
    Unmuted,
    Ended,
    /// A critical incident opened and closed, and the target heard of neither.
    Missed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The fault as it was last told. Its severity is `Ok` if the target takes it to be over.
    pub fault: Fault,
    pub headline: String,
    pub told_at: Micros,
    /// When the target last heard that it opened.
    pub opened_at: Micros,
    /// When the target took the last word. It is the greatest time there is while that word is on its way.
    pub heard_at: Micros,
    pub last_message: String,
    /// Other ids under which it was told, as by hosts that were cut off. Each needs an end too.
    pub other_ids: BTreeSet<String>,
    /// The news, and when it was first seen.
    pub pending: Option<(News, Micros)>,
    /// The warnings that were told, and those of them that the target takes to be critical still.
    marks: BTreeSet<String>,
    critical: BTreeSet<String>,
    /// How often it was told as critical, and roughly when it last was so.
    times_critical: u32,
    critical_at: Micros,
    /// Whether the target was told that the model fails, or misses, most of its requests.
    was_total: bool,
    /// Whether it opened twice within a day.
    is_chronic: bool,
    is_muted: bool,
    /// Whether it was last told by a host that could not read the rest of its fleet.
    is_of_one_host: bool,
    /// Whether a process with no config file has seen it too, and so can say that it ended.
    needs_no_config: bool,
}

impl Entry {
    pub(super) fn is_open(&self) -> bool {
        self.fault.severity > Verdict::Ok
    }

    /// Whether a process in this situation would see the fault, if it were there.
    pub(super) fn would_show(&self, situation: &Situation) -> bool {
        let hides = Code::HIDING_EVENTS.iter().any(|code| <&str>::from(code) == self.fault.code);
        (situation.has_config || self.needs_no_config) && (hides || !situation.is_blind)
    }

    /// Whether it is still needed, for the fault or in case that comes back.
    pub(super) fn is_kept(&self, now: Micros) -> bool {
        let is_recent = |span| now - self.told_at.max(self.critical_at) < span;
        // No process may be left that reads the config, and then nothing can end such a fault.
        let is_live = self.is_open() && (self.needs_no_config || is_recent(2 * DAY));
        is_live || self.is_muted || self.pending.is_some() || is_recent(DAY)
    }

    /// Whether what was told of it is now part of this other fault.
    pub(super) fn goes_on_in(&self, open: &OpenFault) -> bool {
        let was_told = |warning: &Warning| {
            warning.incident.as_ref() == Some(&self.fault.incident)
                || warning.route.is_some()
                    && warning.code.topic() == Topic::Requests
                    && self.marks.contains(&mark(warning))
        };
        self.is_open() && open.all().any(was_told)
    }

    /// Returns what was told, and leaves this subject with nothing to end.
    pub(super) fn hand_over(&mut self) -> Self {
        std::mem::replace(self, Self { told_at: self.told_at, heard_at: self.heard_at, ..Self::default() })
    }

    pub(super) fn take_over(&mut self, mut told: Self) {
        if told.fault.severity > self.fault.severity {
            std::mem::swap(self, &mut told);
        }
        self.other_ids.extend(told.is_open().then_some(told.fault.incident));
        self.other_ids.extend(told.other_ids);
        self.marks.extend(told.marks);
        self.critical.extend(told.critical);
    }

    /// Leaves the end of these critical warnings to the other subjects that have now told of them.
    pub(super) fn give_up(&mut self, told: &BTreeSet<String>, open: &OpenFault) {
        let has_moved = |own: &String| told.contains(own) && open.all().all(|warning| mark(warning) != *own);
        let moved = self.critical.extract_if(.., has_moved).count();
        if let Some(warning) = open.all().next().filter(|_| moved > 0 && self.critical.is_empty()) {
            (self.fault, self.headline) = (self.shown_by(open, warning), wording::headline(&[warning]));
        }
    }

    /// The marks of the routes' critical warnings that were told, and that it still has.
    pub(super) fn told_of_routes<'a>(&'a self, open: &'a OpenFault) -> impl Iterator<Item = String> {
        let marks = open.all().filter(|warning| warning.route.is_some()).map(mark);
        marks.filter(|mark| self.critical.contains(mark))
    }

    /// Notes the news, if there is any. The target has been listening since `listening`.
    pub(super) fn look(&mut self, subject: &str, situation: &Situation, listening: Micros, now: Micros) {
        let news = match situation.open.get(subject) {
            Some(open) => self.news_of_open(open, situation, now),
            // What this process cannot see, it leaves as others saw it.
            None if !situation.has_config && !self.needs_no_config && self.is_of_config(now) => return,
            None if self.is_open() => self.would_show(situation).then_some(News::Ended),
            None if situation.is_blind => None,
            None => self.news_of_closed(subject, situation, listening, now),
        };
        let is_same = |&(old, since): &(News, Micros)| Some(old) == news && since <= now + MINUTE;
        self.pending = self.pending.filter(is_same).or(news.map(|news| (news, now)));
    }

    /// Whether it holds anything that a process with a config file may have noted.
    fn is_of_config(&self, now: Micros) -> bool {
        let is_settling =
            self.pending.is_some_and(|(news, since)| news != News::Missed && now - since < HOUR);
        self.is_open() || self.is_muted || is_settling
    }

    fn news_of_open(&mut self, open: &OpenFault, situation: &Situation, now: Micros) -> Option<News> {
        self.needs_no_config |= !situation.has_config || !open.may_need_config();
        let critical = open.critical_marks();
        if now - self.critical_at > HOUR {
            self.times_critical = 0;
        }
        if !critical.is_empty() {
            // The time is rounded, so that the shared state is seldom written.
            self.critical_at = now - now.rem_euclid(10 * MINUTE);
        }
        self.is_muted |= open.warnings.is_empty();
        // A route's warning that has moved to another incident has not ended.
        let is_gone = |told: &String| {
            open.all().all(|warning| mark(warning) != *told) && !situation.has_route_mark(told)
        };
        if open.warnings.is_empty() {
            // What was told may have ended, while other warnings go on muted.
            let told = if self.critical.is_empty() { &self.marks } else { &self.critical };
            (self.is_open() && told.iter().all(is_gone) && self.would_show(situation)).then_some(News::Ended)
        } else if !critical.is_subset(&self.critical) {
            Some(News::Critical)
        } else if !self.is_open() {
            let is_told = open.incident.as_ref().is_some_and(|incident| incident.start < self.told_at);
            (self.is_muted || !is_told || !open.only_lingers(self.told_at)).then_some(News::Opened)
        } else if self.critical.iter().any(is_gone) && self.would_show(situation) {
            Some(News::Eased)
        } else if self.is_muted {
            Some(News::Unmuted)
        } else {
            self.has_untold(open).then_some(News::Spread)
        }
    }

    fn news_of_closed(
        &mut self,
        subject: &str,
        situation: &Situation,
        listening: Micros,
        now: Micros,
    ) -> Option<News> {
        // What a mute kept quiet, or what flapped, is not told afterwards either.
        if std::mem::take(&mut self.is_muted) {
            self.told_at = now;
        }
        if !self.other_ids.is_empty() {
            return Some(News::Ended);
        }
        let closed = situation.closed.get(subject).filter(|closed| !closed.is_muted)?;
        let Incident { start, closed_at, .. } = closed.incident;
        let is_flapping = self.times_critical >= FLAPPING && start - self.critical_at < HOUR;
        let is_new = start > self.told_at && closed_at > Some(listening.max(now - MISSED_WITHIN));
        // Whoever stops a gateway and starts it again knows of that.
        let was_stopped = closed.incident.is_of_workers() && closed.incident.workers_lost == 0;
        (closed.incident.verdict() == Verdict::Critical && is_new && !is_flapping && !was_stopped)
            .then_some(News::Missed)
    }

    /// Whether the fault has a further warning, or a further cause that needs a person.
    fn has_untold(&self, open: &OpenFault) -> bool {
        self.untold(open).next().is_some() || open.cause_marks().any(|mark| !self.marks.contains(&mark))
    }

    /// The warnings that say more than the target knows.
    fn untold<'a>(&self, open: &'a OpenFault) -> impl Iterator<Item = &'a Warning> {
        open.warnings.iter().filter(|warning| {
            let was_told = |code| self.marks.contains(&mark(&Warning { code, ..(*warning).clone() }));
            let is_implied = match warning.code {
                // Every message names the failing models as its cause.
                Code::ModelDegraded => true,
                Code::ModelFailing => self.was_total && warning.model_id == self.fault.model_id,
                Code::RoutingDrift => self.was_total || was_told(Code::RequestsLost),
                Code::RequestsLost => was_told(Code::Outage),
                _ => false,
            };
            !is_implied && !was_told(warning.code)
        })
    }

    /// When its news has held long enough to be told.
    pub(super) fn settles_at(&self, open: Option<&OpenFault>) -> Option<Micros> {
        let (news, since) = self.pending?;
        Some(match (news, open) {
            (News::Critical, Some(open)) if self.times_critical >= FLAPPING && !self.has_untold(open) => {
                since + RELAPSE_SETTLES
            }
            (News::Critical | News::Opened | News::Spread | News::Unmuted, Some(open)) => {
                open.settles_at(since)
            }
            (News::Ended, _) if self.is_chronic && !self.is_urgent() && since - self.opened_at >= LASTING => {
                since + CHRONIC_END_SETTLES
            }
            (News::Eased | News::Ended, _) => since + END_SETTLES,
            (News::Missed, None) => since,
            // Another process, which sees more, has noted this news.
            (News::Critical | News::Opened | News::Spread | News::Unmuted, None)
            | (News::Missed, Some(_)) => {
                return None;
            }
        })
    }

    /// Whether its news is the start or the end of something critical.
    pub(super) fn is_urgent(&self) -> bool {
        self.pending.is_some_and(|(news, _)| match news {
            News::Critical | News::Eased => true,
            News::Ended => self.fault.severity == Verdict::Critical,
            News::Opened | News::Spread | News::Unmuted | News::Missed => false,
        })
    }
}
