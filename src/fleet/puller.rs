//! The thread that keeps a mirror up to date for as long as someone reads it, so that no reader waits for PostgreSQL.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::download::NEVER;
use super::follower::{Follower, FollowerState};
use super::mirror::{Mirror, Pulled, Reach, start_of};
use super::{FleetError, Result};
use crate::clock::{HOUR, Micros, SECOND, duration, is_due, micros};
use crate::store::{EventTable, LIVE_FOR, MirrorState, Reader};
use crate::sync::{lock, wait_until};
use crate::text::time::Asked;

/// The time between two pulls. It is doubled while nobody reads between them.
const PERIOD: Duration = Duration::from_millis(700);
/// The time between two attempts that fail.
const RETRY: Duration = Duration::from_secs(2);
/// The thread ends when nobody has read for this long.
const FOLLOW_FOR: Duration = Duration::from_secs(300);
/// How long hosts take to find that PostgreSQL is back, and to ship their heartbeats.
const CATCH_UP: Duration = Duration::from_secs(5);
/// A fleet with a live worker is never quiet for this long, and no worker counts as lost yet.
const QUIET_AFTER: Micros = 10 * SECOND;
/// The time between two checks that a quiet fleet can be written.
const TRIAL_PERIOD: Duration = Duration::from_secs(3);

pub(super) struct Puller {
    follower: Arc<Follower>,
    mirror: Mirror,
    reader: Reader,
    started: Instant,
    /// When PostgreSQL last failed to answer.
    last_away: Option<Instant>,
    /// When a quiet fleet was last found to be writable.
    last_trial: Option<Instant>,
    /// What this process last wrote as the mirror's `pulled`, if its last pull worked.
    own_pull: Option<Micros>,
    reach: Reach,
    /// How far back the mirror reached when its incidents were last looked into.
    checked_from: Option<Micros>,
}

impl Puller {
    pub(super) fn new(follower: Arc<Follower>) -> Self {
        let path = follower.path().to_owned();
        let (mirror, reader) =
            (Mirror::new(follower.link.clone(), follower.host.as_deref(), path.clone()), Reader::new(path));
        Self {
            follower,
            mirror,
            reader,
            started: Instant::now(),
            last_away: None,
            last_trial: None,
            own_pull: None,
            reach: Reach::NO_FURTHER,
            checked_from: None,
        }
    }

    pub(super) fn run(mut self) {
        let follower = self.follower.clone();
        let mut pause = Duration::ZERO;
        loop {
            let has_work =
                |state: &FollowerState| !state.wanted.is_empty() && matches!(state.last_pull, Some(Ok(_)));
            let mut state = wait_until(&follower.changed, lock(&follower.state), pause, has_work);
            // The puller and this function hold one each.
            if is_due(state.last_read, FOLLOW_FOR) || Arc::strong_count(&follower) <= 2 {
                state.is_running = false;
                break;
            }
            let (wanted, is_probed) = (state.wanted.clone(), state.is_probed);
            let period = if is_due(state.last_read, PERIOD) { 2 * PERIOD } else { PERIOD };
            drop(state);
            pause = self.step(&wanted, is_probed, period).unwrap_or_else(|error| {
                let is_away = matches!(error, FleetError::Unreachable(_) | FleetError::Unwritable(_));
                (self.last_away, self.own_pull) = (is_away.then(Instant::now).or(self.last_away), None);
                let pause =
                    if matches!(error, FleetError::CatchingUp | FleetError::Empty) { PERIOD } else { RETRY };
                lock(&follower.state).last_pull = Some(Err(error));
                pause
            });
            follower.changed.notify_all();
        }
        follower.link.close();
    }

    /// Pulls once, and returns how long to wait before the next pull.
    fn step(&mut self, wanted: &[Asked], is_probed: bool, period: Duration) -> Result<Duration> {
        let (start, follower) = (Instant::now(), self.follower.clone());
        let now = follower.clock().now();
        // Another process of this host keeps the mirror fresh, so this one needs no connection.
        if let Some(MirrorState { pulled, notify_fault, .. }) = self.mirror.state()?
            && self.own_pull.is_some_and(|own| own != pulled)
            && wanted.is_empty()
            && self.checked_from.is_some()
            && (0..5 * micros(PERIOD) / 2).contains(&(now - pulled))
            && !self.is_quiet(now)?
        {
            let mut state = lock(&follower.state);
            (state.last_pull, state.notify_fault) = (Some(Ok(start)), notify_fault);
            follower.link.close_if_idle();
            return Ok(period);
        }
        // The present is read first, so that a probe does not wait for history.
        let has_present = self.own_pull.is_some();
        let goes_back = has_present || !is_probed;
        let asked_from = |active| {
            wanted
                .iter()
                .filter(|_| goes_back)
                .map(|&asked| start_of(asked, active))
                .fold(active, Micros::min)
        };
        let pulled = self.mirror.pull(asked_from, self.reach)?;
        if !pulled.is_complete && !has_present {
            return Ok(Duration::ZERO);
        }
        follower.copy_mutes(&pulled.mutes);
        if is_due(self.last_trial, TRIAL_PERIOD) && self.is_quiet(pulled.state.pulled)? {
            follower.link.check_writable()?;
            self.last_trial = Some(Instant::now());
        }
        self.check_hosts_are_back(&pulled)?;
        self.own_pull = Some(pulled.state.pulled);
        let is_done = pulled.is_complete
            && (goes_back || wanted.is_empty())
            && self.has_incident_starts(&pulled, !wanted.is_empty())?;
        let mut state = lock(&follower.state);
        (state.last_pull, state.notify_fault) = (Some(Ok(start)), pulled.state.notify_fault);
        state.wanted.retain(|asked| !is_done || !wanted.contains(asked));
        Ok(if is_done { period.saturating_sub(start.elapsed()).max(PERIOD / 4) } else { Duration::ZERO })
    }

    fn is_quiet(&self, now: Micros) -> Result<bool> {
        Ok(self.reader.view(|view| view.last_seen())?.is_none_or(|seen| now - seen > QUIET_AFTER))
    }

    /// Right after PostgreSQL comes back, a host that is well would seem to be lost.
    fn check_hosts_are_back(&mut self, pulled: &Pulled) -> Result<()> {
        // If no host has shipped yet, only waiting shows whether they are gone.
        let back_for = pulled.resumed_for.map_or_else(|| self.started.elapsed(), duration);
        if back_for < CATCH_UP || !is_due(self.last_away, CATCH_UP) {
            let silent_since = pulled.state.pulled - LIVE_FOR + 3 * SECOND;
            let runs = self.reader.view(|view| view.worker_runs(&(silent_since - HOUR..Micros::MAX)))?;
            if runs.iter().any(|run| run.stopped.is_none() && run.seen < silent_since) {
                return Err(FleetError::CatchingUp);
            }
        }
        Ok(())
    }

    /// Whether the mirror knows how each incident began. If not, the next pull reaches twice as far back.
    fn has_incident_starts(&mut self, pulled: &Pulled, is_new_period: bool) -> Result<bool> {
        let MirrorState { from, records_from, is_judged, pulled: now, .. } = pulled.state;
        let mut reach = Reach::NO_FURTHER;
        if from > 0 && (is_new_period || self.checked_from.is_none_or(|checked| checked < from)) {
            let span = pulled.asked_from..now.max(pulled.asked_from) + 1;
            // The deep report tells of the last answer, which may lie before a long outage.
            let answer =
                self.reader.view(|view| view.find(EventTable::Answers, &(0..NEVER), true, |_, _| true))?;
            self.reader.incidents(&span, &self.follower.clock(), None, |incident| {
                // An incident that seems to start where the mirror does may have begun earlier.
                let lacks_counts = match is_judged && answer.is_some() {
                    true => incident.is_of_workers() && incident.start < from,
                    false => incident.start < from + 2 * HOUR,
                };
                if lacks_counts {
                    reach.counts = from - (now - from);
                }
                if incident.start < records_from + 2 * HOUR {
                    reach.records = records_from - (now - records_from);
                }
            })?;
        }
        self.reach = reach;
        self.checked_from = (reach == Reach::NO_FURTHER).then_some(from);
        Ok(self.checked_from.is_some())
    }
}
