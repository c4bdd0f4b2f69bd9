//! The base class of `gwhealth.Recorder`. It starts a new worker in each process that uses it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gwhealth::{Decision, ErrorEvent, ModelChain, RecorderBuilder, Routing, Tracks, Unanswered};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::call::Call;
use crate::evidence::{classify, publish};
use crate::fields::Fields;
use crate::log;
use crate::value::{self, Argument, millis, name, name_or_number, value};

#[pyclass(frozen, subclass, module = "gwhealth._native")]
pub struct Recorder(Mutex<State>);

#[derive(Default)]
struct State {
    /// With the models that were last announced.
    builder: RecorderBuilder,
    recorder: Option<gwhealth::Recorder>,
    /// Whether events are ignored, where otherwise they would start a worker.
    closed: bool,
    /// Whether it only passes events on, so that its end is no worker's.
    is_relay: bool,
}

impl State {
    fn running(&self) -> Option<&gwhealth::Recorder> {
        self.recorder.as_ref().filter(|recorder| !recorder.is_inherited())
    }
}

#[pymethods]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
impl Recorder {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self(Mutex::new(State { closed: true, ..State::default() }))
    }

    /// Starts timing one call to a provider. Use it in a `with` statement, in sync or async code.
    #[pyo3(signature = (
        model_id, *, route=None, deployment=None, provider=None, requested_model_id=None, fallback_reason=None,
        **fields
    ))]
    fn call(
        &self,
        model_id: &Bound<'_, PyAny>,
        route: Argument<'_, '_>,
        deployment: Argument<'_, '_>,
        provider: Argument<'_, '_>,
        requested_model_id: Argument<'_, '_>,
        fallback_reason: Argument<'_, '_>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Call> {
        let fields = Fields::of(fields)?;
        let (route, deployment) = (name_or_number(route), name_or_number(deployment));
        let reason = value(fallback_reason).reason();
        let decision = Decision {
            provider: name(provider),
            requested_model_id: name(requested_model_id),
            fallback_reason: reason.as_deref(),
            route: route.as_deref(),
            deployment: deployment.as_deref(),
            ..Decision::new(name(Some(model_id)).unwrap_or_default())
        };
        let call =
            Call::new(self.record(model_id.py(), |recorder| recorder.call(decision))?, model_id, provider);
        call.add(&fields);
        Ok(call)
    }

    /// Records that `model_id` answered a request. It neither waits nor raises for a store fault.
    #[pyo3(signature = (
        model_id, *, route=None, deployment=None, provider=None, requested_model_id=None, fallback_reason=None,
        duration_ms=None, first_token_ms=None, timestamp=None, **fields
    ))]
    fn record_decision(
        &self,
        model_id: &Bound<'_, PyAny>,
        route: Argument<'_, '_>,
        deployment: Argument<'_, '_>,
        provider: Argument<'_, '_>,
        requested_model_id: Argument<'_, '_>,
        fallback_reason: Argument<'_, '_>,
        duration_ms: Argument<'_, '_>,
        first_token_ms: Argument<'_, '_>,
        timestamp: Argument<'_, '_>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let fields = Fields::of(fields)?;
        let (route, deployment) = (name_or_number(route), name_or_number(deployment));
        let reason = value(fallback_reason).reason();
        let decision = Decision {
            model_id: name(Some(model_id)).unwrap_or_default(),
            provider: name(provider),
            requested_model_id: name(requested_model_id),
            fallback_reason: reason.as_deref(),
            timestamp: value::timestamp(timestamp),
            route: route.as_deref(),
            deployment: deployment.as_deref(),
            duration: millis(duration_ms),
            first_token: millis(first_token_ms),
            ..Decision::default()
        };
        let event = fields.add_to(decision);
        self.record(model_id.py(), |recorder| recorder.record(&event)).map(drop)
    }

    /// Records one failed call to a provider. Like `diagnose`, it logs the diagnostic and returns it.
    #[pyo3(signature = (
        model_id=None, *, route=None, deployment=None, provider=None, duration_ms=None, timestamp=None, **evidence
    ))]
    fn record_error<'py>(
        &self,
        py: Python<'py>,
        model_id: Argument<'_, '_>,
        route: Argument<'_, '_>,
        deployment: Argument<'_, '_>,
        provider: Argument<'_, '_>,
        duration_ms: Argument<'_, '_>,
        timestamp: Argument<'_, '_>,
        evidence: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let fields = Fields::take_from(evidence)?;
        let (model_id, provider) = (name(model_id), name(provider));
        let (route, deployment) = (name_or_number(route), name_or_number(deployment));
        let error = ErrorEvent {
            model_id,
            provider,
            diagnostic: classify(py, model_id, provider, evidence)?,
            timestamp: value::timestamp(timestamp),
            route: route.as_deref(),
            deployment: deployment.as_deref(),
            duration: millis(duration_ms),
            ..ErrorEvent::default()
        };
        let event = fields.add_to(error);
        self.record(py, |recorder| recorder.record(&event))?;
        publish(py, error.diagnostic)
    }

    /// Records that a client's request ended with no answer, after all retries and fallbacks.
    #[pyo3(signature = (*, route=None, requested_model_id=None, reason=None, timestamp=None, **fields))]
    fn record_unanswered(
        &self,
        py: Python<'_>,
        route: Argument<'_, '_>,
        requested_model_id: Argument<'_, '_>,
        reason: Argument<'_, '_>,
        timestamp: Argument<'_, '_>,
        fields: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let fields = Fields::of(fields)?;
        let route = name_or_number(route);
        let request = Unanswered {
            route: route.as_deref(),
            requested_model_id: name(requested_model_id),
            reason: value(reason).unanswered_reason(),
            gateway_reason: value(reason).gateway_reason(),
            timestamp: value::timestamp(timestamp),
            ..Unanswered::default()
        };
        let event = fields.add_to(request);
        self.record(py, |recorder| recorder.record(&event)).map(drop)
    }

    /// Shows that the event loop runs. After the first call, the worker is live only while one comes every second.
    fn heartbeat(&self) {
        self.state().running().into_iter().for_each(gwhealth::Recorder::heartbeat);
    }

    /// Starts the first worker, and returns the store's path. `start` is `wait`, `background` or `relay`.
    #[allow(clippy::too_many_arguments, reason = "they are the constructor's")]
    fn _open(
        &self,
        py: Python<'_>,
        db: PathBuf,
        tracks: Vec<String>,
        models: Models,
        worker: Option<&str>,
        auth_mode: Option<&str>,
        start: &str,
    ) -> PyResult<PathBuf> {
        let tracks = tracks.iter().try_fold(Tracks::NONE, |all, kind| kind.parse().map(|kind| all | kind));
        let tracks = tracks.map_err(PyValueError::new_err)?;
        let mut builder = gwhealth::Recorder::builder().db(db).tracks(tracks).model(models);
        if let Some(worker) = worker {
            builder = builder.worker(worker);
        }
        if let Some(mode) = auth_mode {
            builder = builder.auth_mode(mode);
        }
        log::start(py)?;
        let recorder = py.detach(|| match start {
            "background" => builder.clone().start_in_background(),
            "relay" => builder.clone().start_relay(),
            _ => builder.clone().start(),
        });
        let path = recorder.path().to_owned();
        *self.state() = State {
            builder: builder.db(&path),
            recorder: Some(recorder),
            closed: false,
            is_relay: start == "relay",
        };
        Ok(path)
    }

    /// Starts a worker if there is none; after a close, only if `reopen`.
    fn _start(&self, py: Python<'_>, reopen: bool) -> PyResult<()> {
        self.state().closed &= !reopen;
        self.record(py, |_| ()).map(drop)
    }

    fn _announce(&self, models: Models) {
        let (routing, mut state) = (Routing::from(models), self.state());
        state.builder = state.builder.clone().model(routing.clone());
        if let Some(recorder) = state.running() {
            recorder.announce(routing);
        }
    }

    fn _flush(&self, py: Python<'_>, timeout: f64) -> bool {
        let recorder = self.state().running().cloned();
        wait(py, recorder, timeout, gwhealth::Recorder::flush)
    }

    /// Stops this worker. Unless `close`, the next event starts another.
    fn _stop(&self, py: Python<'_>, timeout: f64, close: bool) -> bool {
        let mut state = self.state();
        state.closed |= close;
        let recorder = state.recorder.take().filter(|recorder| !recorder.is_inherited());
        drop(state);
        wait(py, recorder, timeout, gwhealth::Recorder::close)
    }

    /// Why the last attempt to write failed, if it did.
    #[getter]
    fn fault(&self) -> Option<String> {
        self.state().running().and_then(gwhealth::Recorder::fault).map(|fault| fault.to_string())
    }
}

impl Recorder {
    /// Never held across a wait or a call into Python.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record<T>(
        &self,
        py: Python<'_>,
        record: impl FnOnce(&gwhealth::Recorder) -> T,
    ) -> PyResult<Option<T>> {
        let mut state = self.state();
        if state.closed {
            return Ok(None);
        } else if let Some(recorder) = state.running() {
            return Ok(Some(record(recorder)));
        }
        let builder = state.builder.clone();
        let recorder = if state.is_relay { builder.start_relay() } else { builder.start_in_background() };
        let recorded = record(state.recorder.insert(recorder));
        drop(state);
        log::start(py).map(|()| Some(recorded))
    }
}

fn wait(
    py: Python<'_>,
    recorder: Option<gwhealth::Recorder>,
    seconds: f64,
    until: fn(&gwhealth::Recorder, Duration) -> Result<(), gwhealth::StoreError>,
) -> bool {
    let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    // The handle is dropped in here too, since dropping the last one may wait.
    py.detach(move || recorder.is_none_or(|recorder| until(&recorder, timeout).is_ok()))
}

/// The default chain, and each route's.
#[derive(FromPyObject)]
struct Models(Option<Chain>, BTreeMap<String, Chain>);

impl From<Models> for Routing {
    fn from(Models(default, routes): Models) -> Self {
        let routing = default.map(ModelChain::from).map(Self::from).unwrap_or_default();
        routes.into_iter().fold(routing, |routing, (name, chain)| routing.with_route(&name, chain.into()))
    }
}

/// A model, its provider and its fallbacks.
#[derive(FromPyObject)]
struct Chain(String, Option<String>, Vec<String>);

impl From<Chain> for ModelChain {
    fn from(Chain(model_id, provider, fallbacks): Chain) -> Self {
        let chain = Self::new(&model_id).with_fallbacks(fallbacks);
        match provider {
            Some(provider) => chain.with_provider(&provider),
            None => chain,
        }
    }
}
