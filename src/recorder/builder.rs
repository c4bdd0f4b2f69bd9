//! Describes and starts a recorder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::handle::{Handle, Recorder};
use super::shared::SharedRecorder;
use super::thread;
use crate::clock::Clock;
use crate::config::{ConfigFile, Gateway};
use crate::event::name::{word, worker_name};
use crate::event::{Event, Routing, RunChange, Tracks};
use crate::fleet::{Fleet, Shipper};
use crate::health::Health;
use crate::notify::{self, Notification, NotifySettings, Target};
use crate::store::{Origin, locate};

/// How long starting waits to learn whether the store opens.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// What a worker says about itself when it starts.
#[derive(Clone, Default)]
#[must_use]
pub struct RecorderBuilder {
    db: Option<PathBuf>,
    worker: Option<Arc<str>>,
    routing: Arc<Routing>,
    auth_mode: Option<Arc<str>>,
    tracks: Tracks,
    clock: Clock,
    /// `None` leaves it to `$GWHEALTH_FLEET`.
    fleet: Option<Option<Fleet>>,
    callbacks: Vec<Target>,
    notify_config: Option<(PathBuf, Gateway)>,
}

impl RecorderBuilder {
    /// The store; by default [`default_path`](crate::default_path).
    pub fn db(self, path: impl Into<PathBuf>) -> Self {
        Self { db: Some(path.into()), ..self }
    }

    /// The worker's name; by default `pid-` and the process id.
    pub fn worker(self, worker: &str) -> Self {
        Self { worker: Some(worker_name(worker).into()), ..self }
    }

    /// What the worker is configured with: a [`ModelChain`](crate::ModelChain), or a [`Routing`] with its routes.
    pub fn model(self, routing: impl Into<Routing>) -> Self {
        Self { routing: Arc::new(routing.into()), ..self }
    }

    /// One word for how the gateway authenticates its clients.
    pub fn auth_mode(self, mode: &str) -> Self {
        Self { auth_mode: Some(word(mode).into()), ..self }
    }

    /// The kinds of event that the worker reports. Otherwise a kind counts as wired from its first event.
    pub fn tracks(self, tracks: Tracks) -> Self {
        Self { tracks, ..self }
    }

    /// Replaces the system's clock.
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// The fleet to ship to, or `None` for none; by default [`Fleet::from_env`].
    pub fn fleet(self, fleet: impl Into<Option<Fleet>>) -> Self {
        Self { fleet: Some(fleet.into()), ..self }
    }

    /// Also sends notifications through `send`, as if it were a target in `GWHEALTH_NOTIFY`.
    ///
    /// Workers that give the same `name` share the target, so that only one of them sends each message.
    /// `send` runs on a thread of its own and may take 30 s. Its error is logged, and the message is tried again.
    pub fn notify_with(
        mut self,
        name: &str,
        send: impl Fn(&Notification) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.push(Target::Callback(name.into(), Arc::new(send)));
        self
    }

    /// Has notifications tell of this config file too: when it cannot be read, or differs from what workers run.
    pub fn notify_config(self, path: impl Into<PathBuf>, gateway: Gateway) -> Self {
        Self { notify_config: Some((path.into(), gateway)), ..self }
    }

    /// Starts the worker and logs `gateway.started`.
    ///
    /// It never fails. If the store does not open, a warning is logged, [`Recorder::fault`] says why,
    /// and the recorder keeps trying. It waits for that first attempt, for two seconds at most.
    pub fn start(self) -> Recorder {
        self.start_in_background().after_first_attempt()
    }

    /// Starts the worker without waiting for the store, for a host that is serving already.
    pub fn start_in_background(mut self) -> Recorder {
        let worker = self.worker.take().unwrap_or_else(|| format!("pid-{}", std::process::id()).into());
        let Self { routing, auth_mode, tracks, .. } = self.clone();
        let started = Event::from(RunChange::Started { routing, auth_mode, tracks });
        started.log_start();
        crate::diagnostic::warm_up();
        self.launch(Some(worker), Some(&started))
    }

    /// Starts a recorder that is no worker itself, to pass on the events of an [`EventReader`](crate::EventReader).
    pub fn start_relay(self) -> Recorder {
        self.launch(None, None).after_first_attempt()
    }

    fn launch(self, worker: Option<Arc<str>>, first: Option<&Event<'_>>) -> Recorder {
        let shared = Arc::new(SharedRecorder::new(locate(self.db), self.clock));
        first.into_iter().for_each(|event| shared.record(event));
        let fleet = self.fleet.unwrap_or_else(Fleet::from_env);
        thread::spawn(
            shared.clone(),
            Origin::Local(worker),
            fleet.as_ref().is_some_and(|fleet| fleet.check().is_ok()),
        );
        let shipper = fleet.as_ref().map(|fleet| Shipper::start(fleet, &shared.path, &shared.clock));
        let settings = NotifySettings::from_env(&self.callbacks, self.notify_config.is_some());
        let (db, clock) = (shared.path.clone(), shared.clock.clone());
        let notifier =
            notify::start(settings, &shared.path, fleet.clone().as_ref(), &shared.clock, move || {
                let health = Health::builder().db(&db).clock(clock.clone()).fleet(fleet.clone());
                match &self.notify_config {
                    Some((path, gateway)) => health.config(ConfigFile::new(path).gateway(*gateway)).build(),
                    None => health.build(),
                }
            });
        Recorder(Arc::new(Handle { shared, notifier, shipper }))
    }
}

impl Recorder {
    /// Describes a worker before starting it.
    pub fn builder() -> RecorderBuilder {
        RecorderBuilder::default()
    }

    fn after_first_attempt(self) -> Self {
        self.shared().queue.await_first_attempt(START_TIMEOUT);
        self
    }
}
