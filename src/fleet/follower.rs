//! The thread that keeps a mirror up to date for as long as someone reads it, so that no reader waits for PostgreSQL.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::download::{NEVER, Snapshot};
use super::link::Link;
use super::mirror::{Mirror, Pulled, Reach, start_of};
use super::{Fleet, FleetError, Result, parts};
use crate::clock::{Clock, HOUR, Micros, SECOND, duration, is_due, micros};
use crate::store::{
    EventTable, LIVE_FOR, Listing, MirrorState, NotifyFault, Reader, StoreError, mirror_path,
};
use crate::sync::{lock, wait_until};
use crate::text::time::Asked;

/// Between two pulls, and twice that while nobody reads between them.
const PERIOD: Duration = Duration::from_millis(700);
/// Between two attempts that fail.
const RETRY: Duration = Duration::from_secs(2);
/// A mirror that is older does not answer for the fleet.
const MAX_AGE: Duration = Duration::from_secs(4);
/// The thread ends when nobody has read for this long.
const FOLLOW_FOR: Duration = Duration::from_secs(300);
/// How long hosts take to find that PostgreSQL is back, and to ship their heartbeats.
const CATCH_UP: Duration = Duration::from_secs(5);
/// A fleet with a live worker is never quiet for this long, and no worker counts as lost yet.
const QUIET_AFTER: Micros = 10 * SECOND;
/// Between two checks that a quiet fleet can be written.
const TRIAL_PERIOD: Duration = Duration::from_secs(3);

/// A fleet, or one of its hosts, as a store that can be read.
pub(crate) struct Follower {
    pub(super) link: Arc<Link>,
    host: Option<String>,
    path: OnceLock<PathBuf>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    last_read: Option<Instant>,
    is_running: bool,
    /// Whether anyone has asked for the present, rather than only for a period.
    is_probed: bool,
    /// Periods that callers wait for. Each goes once the mirror has it.
    wanted: Vec<Asked>,
    /// When the last good pull began, or why the last one failed.
    last_pull: Option<Result<Instant>>,
    notify_fault: Option<i64>,
}

impl Follower {
    /// Does no I/O.
    pub(crate) fn new(fleet: &Fleet, store: &Path, clock: &Clock) -> Arc<Self> {
        let link = Link::shared(fleet, store, clock);
        Arc::new(Self {
            link,
            host: None,
            path: OnceLock::new(),
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Follows one of the fleet's hosts, in a mirror of its own. It asks PostgreSQL whether there is such a host.
    pub(crate) fn of_host(&self, name: &str) -> Result<Arc<Self>> {
        self.link.fleet.check()?;
        if name.contains(char::is_control) {
            return Err(FleetError::NoSuchHost);
        }
        Snapshot::read(&self.link, Some(name), |_| Ok(()))?;
        let path =
            parts::folder(self.path())?.join(format!("host-{}", short_hash(name))).join(parts::FILE_NAME);
        let (link, host) = (self.link.clone(), Some(name.into()));
        Ok(Arc::new(Self { link, host, path: path.into(), state: Mutex::default(), changed: Condvar::new() }))
    }

    pub(crate) fn is_of_one_host(&self) -> bool {
        self.host.is_some()
    }

    /// A store with the single events of a listing, of which the mirror keeps only the newest.
    /// It lasts as long as its folder. Only `with_counts` does it also have the last hours' counts, which is slower.
    pub(crate) fn listed(&self, listing: &Listing<'_>, with_counts: bool) -> Result<(Reader, TempDir)> {
        self.link.fleet.check()?;
        let folder =
            TempDir::with_prefix_in("listing-", parts::folder(self.path())?).map_err(StoreError::from)?;
        let path = folder.path().join(parts::FILE_NAME);
        let mut mirror = Mirror::new(self.link.clone(), self.host.as_deref(), path.clone());
        while with_counts && !mirror.pull(|active| active, Reach::NO_FURTHER)?.is_complete {}
        mirror.add_listed(listing)?;
        Ok((Reader::inspecting(path), folder))
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.link.fleet
    }

    /// Where the mirror is. The processes of a host share it.
    pub(crate) fn path(&self) -> &Path {
        let name = || format!("fleet-{}", short_hash(&self.link.fleet.identity()));
        self.path.get_or_init(|| mirror_path(&self.link.store, &name()))
    }

    /// The clock that the mirror's times are by.
    pub(crate) fn clock(&self) -> Clock {
        self.link.fleet_clock()
    }

    /// Waits until the mirror can answer for the present. Returns a notifier's fault, if one has any.
    pub(crate) fn refresh(self: &Arc<Self>, timeout: Duration) -> Result<Option<NotifyFault>> {
        let mut state = self.start()?;
        state.is_probed = true;
        let state = wait_until(&self.changed, state, timeout, |state| state.outcome().is_some());
        let waiting = if state.last_pull.is_some() { FleetError::timed_out() } else { FleetError::Pending };
        state.outcome().unwrap_or(Err(waiting)).map(|()| state.notify_fault.map(NotifyFault::unpack))
    }

    /// Waits until the mirror also has a period, and the start of each incident in it.
    pub(crate) fn reach(self: &Arc<Self>, asked: Asked, timeout: Duration) -> Result<()> {
        let mut state = self.start()?;
        if !state.wanted.contains(&asked) {
            state.wanted.push(asked);
        }
        self.changed.notify_all();
        let is_settled = |state: &State| match &state.last_pull {
            Some(Err(FleetError::CatchingUp)) => false,
            Some(Err(_)) => true,
            _ => !state.wanted.contains(&asked),
        };
        let state = wait_until(&self.changed, state, timeout, is_settled);
        state.last_pull.clone().filter(|_| is_settled(&state)).unwrap_or(Err(FleetError::Pending)).map(drop)
    }

    /// For a process that is about to exit.
    pub(crate) fn stop(&self) {
        lock(&self.state).last_read = None;
        self.link.close();
    }

    fn start(self: &Arc<Self>) -> Result<MutexGuard<'_, State>> {
        self.link.fleet.check()?;
        let mut state = lock(&self.state);
        state.last_read = Some(Instant::now());
        if !state.is_running {
            let follower = self.clone();
            let thread = thread::Builder::new().name("gwhealth-follow".into());
            thread.spawn(move || Task::new(follower).run()).map_err(StoreError::from)?;
            (state.is_running, state.last_pull) = (true, None);
        }
        Ok(state)
    }
}

fn short_hash(text: &str) -> String {
    Sha256::digest(text).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    fn outcome(&self) -> Option<Result<()>> {
        self.last_pull
            .clone()
            .filter(|pull| pull.as_ref().map_or(true, |at| at.elapsed() < MAX_AGE))
            .map(|pull| pull.map(drop))
    }
}

struct Task {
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

impl Task {
    fn new(follower: Arc<Follower>) -> Self {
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

    fn run(mut self) {
        let follower = self.follower.clone();
        let mut pause = Duration::ZERO;
        loop {
            let has_work = |state: &State| !state.wanted.is_empty() && matches!(state.last_pull, Some(Ok(_)));
            let mut state = wait_until(&follower.changed, lock(&follower.state), pause, has_work);
            // The task and this function hold one each.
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

    /// Returns how long to wait for the next.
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
            let runs = self.reader.view(|view| view.lives(&(silent_since - HOUR..Micros::MAX)))?;
            if runs.iter().any(|run| run.stopped.is_none() && run.seen < silent_since) {
                return Err(FleetError::CatchingUp);
            }
        }
        Ok(())
    }

    /// Whether the mirror knows how each incident began. If not, it must reach twice as far back.
    fn has_incident_starts(&mut self, pulled: &Pulled, is_new_period: bool) -> Result<bool> {
        let MirrorState { from, records_from, is_judged, pulled: now, .. } = pulled.state;
        let mut reach = Reach::NO_FURTHER;
        if from > 0 && (is_new_period || self.checked_from.is_none_or(|checked| checked < from)) {
            let span = pulled.asked_from..now.max(pulled.asked_from) + 1;
            // The deep report tells of the last answer, which may lie before a long outage.
            let answer =
                self.reader.view(|view| view.find(EventTable::Answers, &(0..NEVER), true, |_, _| true))?;
            self.reader.incidents(&span, &self.follower.clock(), None, |incident| {
                // One that seems to start where the mirror does may have begun earlier.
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
