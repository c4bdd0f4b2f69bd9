//! The thread that does a probe's I/O, so that a hanging disk holds up no caller past the deadline.
//!
//! Probes that wait together share the next read. It starts after they arrived, so it is never stale.

use std::sync::{Arc, Condvar, Mutex, OnceLock, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use event_listener::{Event, Listener};

use super::assess::assess;
use super::fleet::{Coverage, Stores};
use super::mute::{Mute, Mutes, apply_mutes};
use super::report::DeepReport;
use super::route::narrow;
use super::source::{Configured, ModelSource};
use crate::clock::{Clock, HOUR, Span};
use crate::event::Routing;
use crate::store::{Reading, StoreError, judging_progress};
use crate::sync::{lock, wait_until};
use crate::verdict::{Incident, Warning, WarningCode};

/// Leaves time to answer within a second.
pub(crate) const DEADLINE: Duration = Duration::from_millis(800);

/// What the store said, and whom it speaks for.
type Found = (Result<Reading, StoreError>, Coverage);

/// A deep report, with what it was made from.
pub(crate) struct Answer {
    /// With all its warnings.
    pub report: DeepReport,
    /// Of the report as it is served.
    pub json: String,
    pub reading: Result<Reading, StoreError>,
    /// Those that are open, and the newest of those that closed in the last day.
    pub incidents: Arc<[Incident]>,
    /// The models that the report goes by: the config's, or else those that a live worker announced.
    pub routing: Option<Arc<Routing>>,
    /// Those that are in force.
    pub mutes: Vec<Mute>,
    blind_spots: BlindSpots,
}

/// What this process knows that the store lacks.
#[derive(Clone, Default, PartialEq)]
struct BlindSpots {
    /// Why the host's integration cannot record everything, once it has said so.
    unwired: Option<Warning>,
    /// From the first to the last post of sampled traces.
    sampled: Option<Span>,
}

impl Answer {
    fn new(
        configured: &Configured,
        (reading, coverage): Found,
        queue: &ProbeQueue,
        took: Duration,
        last: Option<&Self>,
    ) -> Arc<Self> {
        let (mut report, routing) = assess(configured, &reading, queue.clock.now(), took);
        coverage.amend(&mut report, &reading, configured.config.is_some());
        let blind_spots = if matches!(reading, Err(StoreError::Forked)) {
            BlindSpots::default()
        } else {
            queue.blind_spots()
        };
        if let Some(Span { start, .. }) = blind_spots.sampled {
            let message = "The traces are sampled, so the counts cover only a part of the traffic.";
            report.notice(Warning::new(WarningCode::Sampled, start, message));
        }
        if let Some(warning) = &blind_spots.unwired {
            report.warnings.retain(|general| general.code != WarningCode::NotWired);
            report.warn(warning.clone());
        }
        last.into_iter().for_each(|last| report.keep_times_of(&last.report));
        let incidents: Arc<[Incident]> =
            reading.as_ref().map(|reading| reading.judgement.incidents.clone()).unwrap_or_default();
        let now = reading.as_ref().map_or_else(|_| queue.clock.now(), |reading| reading.now);
        let mutes = if matches!(reading, Err(StoreError::Forked)) { Vec::new() } else { queue.mutes.at(now) };
        apply_mutes(&mut report, &incidents, &mutes);
        let json = serde_json::to_string(&report.shortened()).unwrap_or_default();
        Arc::new(Self { report, json, reading, incidents, routing, mutes, blind_spots })
    }

    /// The report on one route, unless there is no such route.
    pub(crate) fn for_route(&self, route: &str) -> Option<DeepReport> {
        let mut usual_models = self.reading.iter().flat_map(|reading| &reading.judgement.usual_models);
        let usual_model = usual_models.find(|(name, _)| name == route).map(|(_, model)| model.as_str());
        narrow(&self.report, route, self.routing.as_deref(), usual_model)
    }
}

/// One read, and those who wait for it.
#[derive(Default)]
pub(super) struct SharedProbe {
    answer: OnceLock<Arc<Answer>>,
    answered: Event,
}

impl SharedProbe {
    #[cfg(feature = "http")]
    pub(super) async fn wait(&self) {
        event_listener::listener!(self.answered => answered);
        if self.answer.get().is_none() {
            answered.await;
        }
    }
}

pub(super) struct Prober {
    queue: Arc<ProbeQueue>,
    fork: forkguard::Guard,
}

struct ProbeQueue {
    state: Mutex<State>,
    asked: Condvar,
    stores: Mutex<Stores>,
    /// It stays locked for as long as reading the config hangs.
    source: Mutex<ModelSource>,
    mutes: Mutes,
    clock: Clock,
    blind_spots: Mutex<BlindSpots>,
}

#[derive(Default)]
struct State {
    next: Option<Arc<SharedProbe>>,
    /// As last read, for a probe that cannot wait.
    configured: Arc<Configured>,
    /// While the config is being read: what the store said just before.
    awaiting_config: Option<Found>,
    /// Whether a second thread answers while the first waits for the config.
    has_helper: bool,
    closed: bool,
}

impl Prober {
    pub(super) fn start(stores: Stores, source: ModelSource, mutes: Mutes, clock: Clock) -> Self {
        let (stores, source) = (Mutex::new(stores), Mutex::new(source));
        let (state, asked, blind_spots) = (Mutex::default(), Condvar::new(), Mutex::default());
        let queue = Arc::new(ProbeQueue { state, asked, stores, source, mutes, clock, blind_spots });
        queue.spawn();
        Self { queue, fork: forkguard::new() }
    }

    pub(super) fn report_unwired(&self, message: Option<&str>) {
        if !self.is_inherited() {
            let warn = |message| Warning::new(WarningCode::NotWired, self.queue.clock.now(), message);
            lock(&self.queue.blind_spots).unwired = message.map(warn);
        }
    }

    pub(super) fn report_sampled(&self) {
        let now = self.queue.clock.now();
        lock(&self.queue.blind_spots).sampled.get_or_insert(now..now).end = now;
    }

    pub(super) fn join_probe(&self) -> Arc<SharedProbe> {
        if self.is_inherited() {
            let answer = Answer::new(
                &Configured::default(),
                (Err(StoreError::Forked), Coverage::Host),
                &self.queue,
                Duration::ZERO,
                None,
            );
            return Arc::new(SharedProbe { answer: answer.into(), answered: Event::new() });
        }
        let mut state = lock(&self.queue.state);
        if let Some(probe) = &state.next {
            return probe.clone();
        }
        let probe = state.next.insert(Arc::default()).clone();
        drop(state);
        self.queue.asked.notify_one();
        probe
    }

    /// Past the deadline it waits on only while history is being judged, and only up to `timeout`.
    pub(super) fn ask_blocking(&self, timeout: Duration) -> Arc<Answer> {
        let start = Instant::now();
        loop {
            let answer = self.wait_for(&self.join_probe(), || start.elapsed() < timeout);
            if start.elapsed() >= timeout
                || !answer.reading.as_ref().is_ok_and(|reading| reading.judgement.is_incomplete)
            {
                return answer;
            }
        }
    }

    fn wait_for(&self, probe: &SharedProbe, has_time: impl Fn() -> bool) -> Arc<Answer> {
        loop {
            let (answered, progress) = (probe.answered.listen(), judging_progress());
            if probe.answer.get().is_some()
                || answered.wait_timeout(DEADLINE).is_some()
                || !has_time()
                || judging_progress() == progress
            {
                return self.collect(probe);
            }
        }
    }

    /// For a probe that has waited. The thread wakes only one waiter, and that one wakes the rest:
    /// within an async runtime this takes no system call.
    pub(super) fn collect(&self, probe: &SharedProbe) -> Arc<Answer> {
        let Some(answer) = probe.answer.get() else { return self.overdue() };
        probe.answered.notify(usize::MAX);
        answer.clone()
    }

    fn overdue(&self) -> Arc<Answer> {
        let mut state = lock(&self.queue.state);
        let (configured, reading) = match state.awaiting_config.clone() {
            Some(reading) => (Arc::new(Configured::hanging()), reading),
            None => (state.configured.clone(), (Err(StoreError::Timeout), Coverage::Host)),
        };
        if state.awaiting_config.is_some() && !std::mem::replace(&mut state.has_helper, true) {
            self.queue.spawn();
        }
        drop(state);
        Answer::new(&configured, reading, &self.queue, DEADLINE, None)
    }

    fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        if !self.is_inherited() {
            lock(&self.queue.state).closed = true;
            self.queue.asked.notify_all();
        }
    }
}

impl ProbeQueue {
    fn blind_spots(&self) -> BlindSpots {
        let mut blind_spots = lock(&self.blind_spots);
        blind_spots.sampled.take_if(|sampled| self.clock.now() - sampled.end > HOUR);
        blind_spots.clone()
    }

    fn spawn(self: &Arc<Self>) {
        let queue = self.clone();
        // With no thread every probe is overdue, and says so.
        let _ = thread::Builder::new().name("gwhealth-probe".into()).spawn(move || queue.serve());
    }

    fn serve(self: &Arc<Self>) {
        let mut last: Option<(Arc<Answer>, Arc<Configured>)> = None;
        while let Some(probe) = self.next_probe() {
            let start = Instant::now();
            if last.is_none() {
                self.read_first_config();
            }
            let Some((configured, reading)) = self.read() else { return };
            let is_same =
                |(last, last_config): &&(Arc<Answer>, Arc<Configured>)| match (&last.reading, &reading) {
                    (Ok(last), (Ok(reading), Coverage::Host)) => {
                        Arc::ptr_eq(last_config, &configured) && reading.repeats(last)
                    }
                    _ => false,
                };
            let are_mutes_new = self.mutes.refresh(matches!(reading.1, Coverage::Fleet { .. }));
            let answer = match last
                .as_ref()
                .filter(|last| !are_mutes_new && is_same(last))
                .filter(|(last, _)| last.blind_spots == self.blind_spots())
            {
                Some((same, _)) => same.clone(),
                None => Answer::new(
                    &configured,
                    reading,
                    self,
                    start.elapsed(),
                    last.as_ref().map(|last| &*last.0),
                ),
            };
            last = Some((probe.answer.get_or_init(|| answer).clone(), configured));
            probe.answered.notify(1);
        }
    }

    /// On a thread of its own, so that the model is known even if the store hangs at the very first probe.
    fn read_first_config(self: &Arc<Self>) {
        let (queue, Ok(mut source)) = (self.clone(), self.source.try_lock().map(|source| source.clone()))
        else {
            return;
        };
        let _ = thread::Builder::new().name("gwhealth-config".into()).spawn(move || {
            let configured = source.read(&Arc::default());
            let mut state = lock(&queue.state);
            if state.configured.config.is_none() && configured.config.is_some() {
                state.configured = configured;
            }
        });
    }

    /// Reads the store first, so that a config that hangs does not hide it. `None` if a helper has taken over.
    fn read(&self) -> Option<(Arc<Configured>, Found)> {
        let read_store =
            |configured: &Configured| lock(&self.stores).probe(&self.clock, configured.routing.as_ref());
        let last = lock(&self.state).configured.clone();
        let reading = read_store(&last);
        let mut source = match self.source.try_lock() {
            Ok(source) => source,
            Err(TryLockError::Poisoned(source)) => source.into_inner(),
            Err(TryLockError::WouldBlock) => {
                lock(&self.state).awaiting_config = Some(reading.clone());
                return Some((Arc::new(Configured::hanging()), reading));
            }
        };
        lock(&self.state).awaiting_config = Some(reading.clone());
        let configured = source.read(&last);
        let mut state = lock(&self.state);
        (state.configured, state.awaiting_config) = (configured.clone(), None);
        if std::mem::take(&mut state.has_helper) {
            return None;
        }
        drop((state, source));
        Some(if Arc::ptr_eq(&configured, &last) {
            (configured, reading)
        } else {
            (configured.clone(), read_store(&configured))
        })
    }

    fn next_probe(&self) -> Option<Arc<SharedProbe>> {
        let has_news = |state: &State| state.next.is_some() || state.closed;
        wait_until(&self.asked, lock(&self.state), Duration::MAX, has_news).next.take()
    }
}
