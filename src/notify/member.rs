//! One process's part in notifying: whether it is its turn, and how it keeps in step with the others.
//!
//! While the shared state can be reached, the holder of a lease does all the work. While it cannot, a repeat is
//! better than silence: each process tells what it sees, and merges that into the shared state afterwards.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use super::change::Message;
use super::outbox::{Failure, Outbox};
use super::settings::NotifySettings;
use super::situation::Situation;
use super::target::{Service, Target};
use super::tracker::{Limits, has_passed};
use crate::clock::{Clock, DAY, MINUTE, Micros, SECOND, micros};
use crate::store::{NotifyFault, NotifyStore};

/// A target that no process has had for this long starts afresh, rather than hear of old news.
const FORGET_AFTER: Micros = 7 * DAY;
/// Once it is cut off for this long, any process tells of critical faults.
const URGENT_AFTER: Micros = 10 * SECOND;
/// After this long it tells of the rest too, since the last holder of the lease may be dead.
const ALL_AFTER: Micros = 10 * MINUTE;
/// A process that has never reached the others knows of no holder, so it waits only this long.
const ALL_AFTER_START: Micros = 30 * SECOND;
/// How long the shared state must be back before the lease counts again. The others merge theirs meanwhile.
const REJOIN: Micros = MAX_POLL_PAUSE + 4 * SECOND;
/// This pause is long enough to start reading the report, to see a fault and to send it.
const MAX_POLL_PAUSE: Micros = 12 * SECOND;
/// A round starts again this often if another process changes the shared state meanwhile.
const SWAP_ATTEMPTS: usize = 3;
/// This limit keeps a webhook's post small.
const MAX_FAULTS: usize = 100;
/// PagerDuty takes a post for each fault, and limits their rate.
const MAX_PAGES: usize = 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SharedState {
    salt: String,
    /// How often it was saved. A smaller number than a process knows shows a restored backup.
    saves: u64,
    /// Each target's outbox and the day of its last use, under a salted hash of the target.
    outboxes: BTreeMap<String, (Micros, Outbox)>,
}

impl SharedState {
    fn outbox(&mut self, target: &Target, now: Micros) -> &mut Outbox {
        if self.salt.is_empty() {
            self.salt = format!("{:016x}", RandomState::new().hash_one(now));
        }
        self.outboxes.retain(|_, (used_at, _)| now - *used_at < FORGET_AFTER);
        let (used_at, outbox) = self.outboxes.entry(target.key(&self.salt)).or_default();
        if has_passed(*used_at, DAY, now) {
            *used_at = now;
        }
        outbox
    }
}

/// Which faults this process may tell of.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    None,
    Urgent,
    All,
}

/// A time in which the shared state could not be reached.
#[derive(Clone, Copy)]
struct CutOff {
    since: Micros,
    last_failure: Micros,
    /// A poll that hangs is followed by as long a pause, so that there is time left to look and to send.
    next_poll: Micros,
}

#[derive(Default)]
enum Attempt {
    #[default]
    None,
    UnderWay,
    /// It has ended, and the shared state does not say so yet.
    Ended(String, Result<(), Failure>),
}

pub(super) struct Member {
    store: Box<dyn NotifyStore>,
    clock: Clock,
    /// How far the store's clock is ahead of this process's.
    clock_offset: Micros,
    targets: Vec<(Target, Attempt)>,
    lease: u32,
    /// The gateway's name, if it is a fleet. Its hosts must agree on message ids without any shared state.
    fleet: Option<String>,
    state: SharedState,
    version: i64,
    is_unsaved: bool,
    /// Whether it held the lease when it was last in touch with the others, if it ever was.
    has_lease: Option<bool>,
    cut_off: Option<CutOff>,
    has_warned: bool,
}

impl Member {
    pub(super) fn new(
        settings: &NotifySettings,
        is_fleet: bool,
        store: Box<dyn NotifyStore>,
        clock: Clock,
    ) -> Self {
        Self {
            store,
            clock,
            clock_offset: 0,
            targets: settings.targets.iter().map(|target| (target.clone(), Attempt::None)).collect(),
            lease: settings.lease(),
            fleet: is_fleet.then(|| settings.gateway.clone()),
            state: SharedState::default(),
            version: 0,
            is_unsaved: false,
            has_lease: None,
            cut_off: None,
            has_warned: false,
        }
    }

    pub(super) fn now(&self) -> Micros {
        self.clock.now() + self.clock_offset
    }

    /// Notes how the attempt at a target's message ended.
    pub(super) fn finish(&mut self, target: usize, id: String, outcome: Result<(), Failure>) {
        self.targets[target].1 = Attempt::Ended(id, outcome);
    }

    /// Returns the attempts to begin, by their target's place. `settings_fault` is shown to the other hosts of a fleet.
    ///
    /// `look` is called if it is this process's turn, and told whether the process is cut off. It gives `None` if the
    /// process is stopping.
    pub(super) fn round(
        &mut self,
        settings_fault: Option<NotifyFault>,
        mut look: impl FnMut(bool) -> Option<Situation>,
    ) -> Vec<(usize, Message)> {
        let mut situation = None;
        for _ in 0..SWAP_ATTEMPTS {
            let is_reachable = self.poll(self.fault().or(settings_fault));
            let turn = self.turn();
            situation = if turn == Turn::None { None } else { situation.or_else(|| look(!is_reachable)) };
            let has_ended = self.targets.iter().any(|(_, attempt)| matches!(attempt, Attempt::Ended(..)));
            if situation.is_none() && !has_ended && !self.is_unsaved {
                break;
            }
            let mut state = self.state.clone();
            let claims = self.advance(&mut state, situation.as_ref(), turn);
            if self.save(state, is_reachable) {
                for (place, (_, attempt)) in self.targets.iter_mut().enumerate() {
                    if claims.iter().any(|(claimed, _)| *claimed == place) {
                        *attempt = Attempt::UnderWay;
                    } else if matches!(attempt, Attempt::Ended(..)) {
                        *attempt = Attempt::None;
                    }
                }
                return claims;
            }
        }
        Vec::new()
    }

    /// The oldest failure of this process's targets.
    pub(super) fn fault(&self) -> Option<NotifyFault> {
        let outboxes = self
            .targets
            .iter()
            .filter_map(|(target, _)| self.state.outboxes.get(&target.key(&self.state.salt)));
        outboxes.filter_map(|(_, outbox)| outbox.fault(self.now())).min_by_key(|fault| fault.since)
    }

    fn advance(
        &self,
        state: &mut SharedState,
        situation: Option<&Situation>,
        turn: Turn,
    ) -> Vec<(usize, Message)> {
        let (now, mut claims) = (self.now(), Vec::new());
        for (place, (target, attempt)) in self.targets.iter().enumerate() {
            if let Attempt::Ended(id, outcome) = attempt {
                state.outbox(target, now).finish(id, *outcome, now);
            }
            let Some(situation) = situation else { continue };
            // The first use of an outbox makes the salt.
            state.outbox(target, now);
            let (seed, outbox) =
                (self.fleet.clone().unwrap_or(state.salt.clone()), state.outbox(target, now));
            let limits = Limits { is_urgent_only: turn == Turn::Urgent, max_faults: MAX_FAULTS, seed: &seed };
            match target.service() {
                Some(Service::Heartbeat) => outbox.beat(situation, now),
                Some(Service::PagerDuty) => {
                    outbox.observe(
                        &situation.only_critical(),
                        Limits { max_faults: MAX_PAGES, ..limits },
                        now,
                    );
                }
                _ => outbox.observe(situation, limits, now),
            }
            if !matches!(attempt, Attempt::UnderWay) {
                let lease = self.cut_off.is_none().then_some(self.lease);
                claims.extend(
                    outbox.claim(lease, micros(target.timeout()), now).map(|message| (place, message)),
                );
            }
        }
        claims
    }

    fn turn(&self) -> Turn {
        let is_cut_off_for =
            |span| self.cut_off.is_some_and(|cut_off| has_passed(cut_off.since, span, cut_off.last_failure));
        match self.has_lease {
            Some(true) => Turn::All,
            None if is_cut_off_for(ALL_AFTER_START) => Turn::All,
            _ if is_cut_off_for(ALL_AFTER) => Turn::All,
            _ if is_cut_off_for(URGENT_AFTER) => Turn::Urgent,
            _ => Turn::None,
        }
    }

    /// Learns what the others did. Says whether the shared state could be reached.
    fn poll(&mut self, fault: Option<NotifyFault>) -> bool {
        let start = self.clock.now();
        if self.cut_off.is_some_and(|cut_off| (cut_off.last_failure..cut_off.next_poll).contains(&start)) {
            return false;
        }
        let polled = self.store.poll(self.lease, self.version, fault);
        let end = self.clock.now();
        if let Some(inherited) = self.store.take_aside().and_then(|text| serde_json::from_str(&text).ok()) {
            self.merge(inherited);
            self.is_unsaved = true;
        }
        let polled = match polled {
            Ok(polled) => polled,
            Err(error) => {
                let since = self.cut_off.map_or(start, |cut_off| cut_off.since);
                self.cut_off = Some(CutOff {
                    since,
                    last_failure: end,
                    next_poll: end + (end - start).min(MAX_POLL_PAUSE),
                });
                if self.turn() != Turn::None {
                    self.warn(error);
                }
                return false;
            }
        };
        self.clock_offset = polled.now - end;
        // A process that did not have to act on its own has nothing to wait for.
        let is_first = self.has_lease.is_none() && self.turn() == Turn::None;
        self.cut_off.take_if(|cut_off| is_first || has_passed(cut_off.last_failure, REJOIN, end));
        if self.cut_off.is_none() {
            self.has_lease = Some(polled.has_lease);
        }
        if let Some((version, text)) = polled.changed {
            self.version = version;
            // A state that is damaged, or another release's, is replaced by what this process remembers.
            if let Ok(state) = serde_json::from_str(&text) {
                let own = std::mem::replace(&mut self.state, state);
                self.is_unsaved |= own.saves > self.state.saves;
                if self.is_unsaved {
                    self.merge(own);
                }
            }
        }
        true
    }

    fn merge(&mut self, mut unsaved: SharedState) {
        let now = self.now();
        self.state.saves = self.state.saves.max(unsaved.saves);
        for (target, _) in &self.targets {
            self.state.outbox(target, now).merge(std::mem::take(unsaved.outbox(target, now)));
        }
    }

    /// Returns false, having changed nothing, if another process changed the shared state since the last poll.
    fn save(&mut self, mut state: SharedState, is_reachable: bool) -> bool {
        let is_changed = state != self.state;
        let mut is_unsaved = self.is_unsaved || is_changed;
        state.saves += u64::from(is_unsaved && is_reachable);
        let text = || serde_json::to_string(&state).unwrap_or_default();
        if is_unsaved && is_reachable {
            match self.store.swap(self.version, &text()) {
                Ok(Some(version)) => (self.version, is_unsaved, self.has_warned) = (version, false, false),
                Ok(None) => return false,
                Err(error) => self.warn(error),
            }
        }
        if is_unsaved && is_changed {
            self.store.set_aside(&text());
        } else if self.is_unsaved && !is_unsaved {
            self.store.set_aside("");
        }
        (self.state, self.is_unsaved) = (state, is_unsaved);
        true
    }

    fn warn(&mut self, error: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            crate::log::defer(
                move || tracing::warn!(target: "gwhealth", error, "cannot save which notifications were sent, so some may repeat"),
            );
        }
    }
}
