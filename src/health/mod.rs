//! Joins config and store into the deep report, and decides who may see it. It knows no HTTP framework.

mod access;
mod assess;
mod drift;
mod fleet;
mod mute;
mod prober;
mod report;
mod route;
mod source;
mod troubles;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use access::header_map;
pub use access::{Access, Peer};
use fleet::{HostViews, Stores};
use mute::Mutes;
pub use mute::{Mute, MuteError, MuteSelector};
pub(crate) use mute::{apply_mutes, muted_until};
use prober::Prober;
pub(crate) use prober::{Answer, DEADLINE};
pub use report::{DeepReport, Hosts, LastDecision, LastError, Scope, Status, Workers};
use source::ModelSource;

pub use crate::verdict::{Verdict, Warning, WarningCode};

use crate::clock::{Clock, Micros};
use crate::config::ConfigFile;
use crate::event::ModelChain;
use crate::fleet::{Fleet, FleetError, Follower};
use crate::store::{Reader, ReaderPool, StoreError, Table, locate};
use crate::sync::Cancel;
use crate::text::time::Asked;

/// Reads the health of a whole gateway from its store. Cloning is cheap. It never creates or changes a store.
///
/// A forked child must build its own.
#[derive(Clone)]
pub struct Health(Arc<Shared>);

struct Shared {
    path: PathBuf,
    clock: Clock,
    prober: Prober,
    pool: OnceLock<ReaderPool>,
    /// For a fleet: how it is read, and the health of this host alone.
    fleet: Option<(Arc<Follower>, Health)>,
    host_views: HostViews,
}

/// Says where a [`Health`] finds the store and the configured model.
#[derive(Default)]
#[must_use]
pub struct HealthBuilder {
    db: Option<PathBuf>,
    source: ModelSource,
    clock: Clock,
    inspects: bool,
    /// `None` leaves it to `$GWHEALTH_FLEET`.
    fleet: Option<Option<Fleet>>,
    follower: Option<Arc<Follower>>,
}

impl HealthBuilder {
    /// The store; by default [`default_path`](crate::default_path).
    pub fn db(self, path: impl Into<PathBuf>) -> Self {
        Self { db: Some(path.into()), ..self }
    }

    /// Takes the model from a config file, as it is at each probe.
    /// With neither this nor [`model`](Self::model), the newest announcement of a live worker gives it.
    pub fn config(self, file: ConfigFile) -> Self {
        Self { source: ModelSource::File(Box::new(file)), ..self }
    }

    /// Takes this as the configured model.
    pub fn model(self, chain: ModelChain) -> Self {
        Self { source: ModelSource::Fixed(chain), ..self }
    }

    /// Replaces the system's clock.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// The fleet to speak for, or `None` for this host alone; by default [`Fleet::from_env`].
    pub fn fleet(self, fleet: impl Into<Option<Fleet>>) -> Self {
        Self { fleet: Some(fleet.into()), ..self }
    }

    /// As [`fleet`](Self::fleet), for a caller that reads the mirror too.
    pub(crate) fn following(self, follower: Option<Arc<Follower>>) -> Self {
        Self { follower, ..self.fleet(None) }
    }

    /// For a process that never writes, and so can leave even `-shm` as it is.
    #[cfg(feature = "cli")]
    pub(crate) fn inspecting(self) -> Self {
        Self { inspects: true, ..self }
    }

    /// Does no I/O: the store and the config are first read by the first probe.
    pub fn build(self) -> Health {
        let path = locate(self.db);
        let start = |fleet: Option<(Arc<Follower>, Health)>| {
            let reader =
                if self.inspects { Reader::inspecting(path.clone()) } else { Reader::new(path.clone()) };
            let follower = fleet.as_ref().map(|(follower, _)| follower.clone());
            let clock = follower.as_ref().map_or_else(|| self.clock.clone(), |follower| follower.clock());
            let (mutes, stores) = (Mutes::new(path.clone(), follower.clone()), Stores::new(reader, follower));
            let prober = Prober::start(stores, self.source.clone(), mutes, self.clock.clone());
            let host_views = HostViews::new(self.source.clone());
            Health(Arc::new(Shared {
                path: path.clone(),
                clock,
                prober,
                pool: OnceLock::new(),
                fleet,
                host_views,
            }))
        };
        let (host, fleet) = (start(None), self.fleet.unwrap_or_else(Fleet::from_env));
        match self.follower.or_else(|| Some(Follower::new(&fleet?, &path, &self.clock))) {
            Some(follower) => start(Some((follower, host))),
            None => host,
        }
    }
}

impl Health {
    /// Describes where to read.
    pub fn builder() -> HealthBuilder {
        HealthBuilder::default()
    }

    /// The deep report, with every commit made before the call. It blocks for under a second, even if the store hangs.
    pub fn deep(&self) -> DeepReport {
        self.answer().report.shortened().into_owned()
    }

    /// Adds a `not_wired` warning to every later report, for an integration that cannot record all of its host's
    /// traffic. `None` takes it back. It is shown as given, so it must not quote a request or an exception.
    pub fn report_unwired(&self, message: Option<&str>) {
        self.0.prober.report_unwired(message);
        self.host().0.prober.report_unwired(message);
    }

    /// Adds the notice `sampled` to the reports of the next hour.
    pub(crate) fn report_sampled(&self) {
        self.0.prober.report_sampled();
        self.host().0.prober.report_sampled();
    }

    /// Runs one `SELECT` with `?` parameters, for up to 30 seconds and a million rows.
    ///
    /// Use this in a worker rather than another copy of SQLite, whose `close` would drop the recorder's file locks.
    pub fn query(&self, sql: &str, params: &[serde_json::Value]) -> Result<Table, StoreError> {
        Reader::new(self.0.path.clone()).query(sql, params)
    }

    /// Where the store is.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The health of this host alone. With no fleet, that is this one.
    pub fn host(&self) -> &Self {
        self.0.fleet.as_ref().map_or(self, |(_, host)| host)
    }

    pub(crate) fn fleet(&self) -> Option<&Fleet> {
        self.0.fleet.as_ref().map(|(follower, _)| follower.fleet())
    }

    /// Waits until a period of the fleet's history can be read. With no fleet it always can.
    pub(crate) fn reach(&self, asked: Asked, timeout: Duration) -> Result<(), FleetError> {
        self.0.fleet.as_ref().map_or(Ok(()), |(follower, _)| follower.reach(asked, timeout))
    }

    /// For a caller that would rather wait than hear that the fleet has not been read yet.
    pub(crate) fn wait_for_fleet(&self, timeout: Duration) {
        let _ = self.reach(Asked { since: Some(Micros::MAX), until: None }, timeout);
    }

    pub(crate) fn answer(&self) -> Arc<Answer> {
        self.0.prober.ask_blocking(Duration::ZERO)
    }

    /// For a command, which would rather wait for a long replay than call the store unavailable.
    #[cfg(feature = "cli")]
    pub(crate) fn answer_within(&self, timeout: Duration) -> Arc<Answer> {
        self.0.prober.ask_blocking(timeout)
    }

    #[cfg(feature = "http")]
    pub(crate) async fn answer_async(&self) -> Arc<Answer> {
        // Lets the other probes that have arrived catch up, so that they share a read.
        tokio::task::yield_now().await;
        let probe = self.0.prober.join_probe();
        let _ = tokio::time::timeout(DEADLINE, probe.wait()).await;
        self.0.prober.collect(&probe)
    }

    /// A reader for work that may take longer than a probe.
    pub(crate) fn reader(
        &self,
        cancel: Cancel,
    ) -> Result<impl std::ops::Deref<Target = Reader> + use<>, StoreError> {
        self.0
            .pool
            .get_or_init(|| {
                ReaderPool::new(
                    self.0.fleet.as_ref().map_or(&*self.0.path, |(follower, _)| follower.path()).into(),
                )
            })
            .get(cancel)
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.0.clock
    }
}
