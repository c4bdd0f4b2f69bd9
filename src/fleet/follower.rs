//! A fleet as its readers see it. They ask the follower for the present or for a period, and wait until its thread,
//! the [`Puller`], has brought that into the mirror.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::download::FleetView;
use super::link::Link;
use super::mirror::{Mirror, Reach};
use super::puller::Puller;
use super::{Fleet, FleetError, Result, parts};
use crate::clock::Clock;
use crate::store::{Listing, NotifyFault, Reader, StoreError, mirror_path};
use crate::sync::{lock, wait_until};
use crate::text::time::Asked;

/// A mirror that is older does not answer for the fleet.
const MAX_AGE: Duration = Duration::from_secs(4);

/// A fleet, or one of its hosts, as a store that can be read.
pub(crate) struct Follower {
    pub(super) link: Arc<Link>,
    pub(super) host: Option<String>,
    path: OnceLock<PathBuf>,
    pub(super) state: Mutex<FollowerState>,
    pub(super) changed: Condvar,
}

/// What readers and the puller tell each other.
#[derive(Default)]
pub(super) struct FollowerState {
    pub last_read: Option<Instant>,
    pub is_running: bool,
    /// Whether anyone has asked for the present, rather than only for a period.
    pub is_probed: bool,
    /// Periods that callers wait for. Each goes once the mirror has it.
    pub wanted: Vec<Asked>,
    /// When the last good pull began, or why the last one failed.
    pub last_pull: Option<Result<Instant>>,
    pub notify_fault: Option<i64>,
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
        FleetView::read(&self.link, Some(name), |_| Ok(()))?;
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

    /// The name of the host that this process runs on.
    pub(crate) fn own_host(&self) -> &str {
        self.link.host()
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
        let is_settled = |state: &FollowerState| match &state.last_pull {
            Some(Err(FleetError::CatchingUp)) => false,
            Some(Err(_)) => true,
            _ => !state.wanted.contains(&asked),
        };
        let state = wait_until(&self.changed, state, timeout, is_settled);
        state.last_pull.clone().filter(|_| is_settled(&state)).unwrap_or(Err(FleetError::Pending)).map(drop)
    }

    /// Ends the thread and the connection, for a process that is about to exit.
    pub(crate) fn stop(&self) {
        lock(&self.state).last_read = None;
        self.link.close();
    }

    fn start(self: &Arc<Self>) -> Result<MutexGuard<'_, FollowerState>> {
        self.link.fleet.check()?;
        let mut state = lock(&self.state);
        state.last_read = Some(Instant::now());
        if !state.is_running {
            let follower = self.clone();
            let thread = thread::Builder::new().name("gwhealth-follow".into());
            thread.spawn(move || Puller::new(follower).run()).map_err(StoreError::from)?;
            (state.is_running, state.last_pull) = (true, None);
        }
        Ok(state)
    }
}

fn short_hash(text: &str) -> String {
    Sha256::digest(text).iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

impl FollowerState {
    fn outcome(&self) -> Option<Result<()>> {
        self.last_pull
            .clone()
            .filter(|pull| pull.as_ref().map_or(true, |at| at.elapsed() < MAX_AGE))
            .map(|pull| pull.map(drop))
    }
}
