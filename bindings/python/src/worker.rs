//! The base class of `gwhealth.Recorder`: a worker that begins a new life in each process that uses it.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use gwhealth::{Decision, ErrorEvent, ModelChain, Recorder, RecorderBuilder, Tracks};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::evidence::Diagnostic;
use crate::log;

/// The core stores this as `other`, or as `unrecognized`.
const UNFIT: &str = "\0";

/// Any object may be given for a name, since recording never raises for odd data.
type Name<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[pyclass(frozen, subclass, module = "gwhealth._native")]
#[derive(Default)]
pub struct Worker(Mutex<State>);

#[derive(Default)]
struct State {
    /// With the model that was last announced.
    builder: RecorderBuilder,
    recorder: Option<Recorder>,
    /// Whether events are ignored, where otherwise they would begin a life.
    closed: bool,
}

impl State {
    fn running(&self) -> Option<&Recorder> {
        self.recorder.as_ref().filter(|recorder| !recorder.is_inherited())
    }
}

#[pymethods]
impl Worker {
    #[new]
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn new(_arguments: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self(Mutex::new(State { closed: true, ..State::default() }))
    }

    /// Records that `model_id` answered a request. It neither waits nor raises for a store fault.
    #[pyo3(signature = (model_id, *, provider=None, requested_model_id=None, fallback_reason=None, timestamp=None))]
    fn record_decision(
        &self,
        model_id: &Bound<'_, PyAny>,
        provider: Name<'_, '_>,
        requested_model_id: Name<'_, '_>,
        fallback_reason: Name<'_, '_>,
        timestamp: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let decision = Decision {
            model_id: text(model_id),
            provider: provider.map(text),
            requested_model_id: requested_model_id.map(text),
            fallback_reason: fallback_reason.map(text),
            timestamp: timestamp.map(time).transpose()?,
        };
        self.record(model_id.py(), |recorder| recorder.record_decision(decision))
    }

    fn _record_error(
        &self,
        py: Python<'_>,
        model_id: Name<'_, '_>,
        provider: Name<'_, '_>,
        diagnostic: &Diagnostic,
        timestamp: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let error = ErrorEvent {
            model_id: model_id.map(text),
            provider: provider.map(text),
            diagnostic: diagnostic.0,
            timestamp: timestamp.map(time).transpose()?,
        };
        self.record(py, |recorder| recorder.record_error(error))
    }

    /// Begins the first life, and returns the store's path.
    fn _open(
        &self,
        py: Python<'_>,
        db: PathBuf,
        tracks: Vec<String>,
        chain: Option<Chain>,
        worker: Option<&str>,
        auth_mode: Option<&str>,
    ) -> PyResult<PathBuf> {
        let tracks = tracks.iter().try_fold(Tracks::NONE, |all, kind| kind.parse().map(|kind| all | kind));
        let mut builder = Recorder::builder().db(db).tracks(tracks.map_err(PyValueError::new_err)?);
        if let Some(chain) = chain {
            builder = builder.model(chain.into());
        }
        if let Some(worker) = worker {
            builder = builder.worker(worker);
        }
        if let Some(mode) = auth_mode {
            builder = builder.auth_mode(mode);
        }
        log::collect();
        let recorder = py.detach(|| builder.clone().start());
        let path = recorder.path().to_owned();
        *self.state() = State { builder: builder.db(&path), recorder: Some(recorder), closed: false };
        log::deliver(py).map(|()| path)
    }

    /// Begins a life if there is none; after a close, only if `reopen`.
    fn _start(&self, py: Python<'_>, reopen: bool) -> PyResult<()> {
        self.state().closed &= !reopen;
        self.record(py, |_| ())
    }

    fn _announce(&self, py: Python<'_>, chain: Chain) -> PyResult<()> {
        let (chain, mut state) = (ModelChain::from(chain), self.state());
        state.builder = state.builder.clone().model(chain.clone());
        if let Some(recorder) = state.running() {
            recorder.announce(chain);
        }
        drop(state);
        log::deliver(py)
    }

    fn _flush(&self, py: Python<'_>, timeout: f64) -> PyResult<bool> {
        let recorder = self.state().running().cloned();
        wait(py, recorder, timeout, Recorder::flush)
    }

    /// Ends this life. Unless `close`, the next event begins another.
    fn _stop(&self, py: Python<'_>, timeout: f64, close: bool) -> PyResult<bool> {
        let mut state = self.state();
        state.closed |= close;
        let recorder = state.recorder.take().filter(|recorder| !recorder.is_inherited());
        drop(state);
        wait(py, recorder, timeout, Recorder::close)
    }

    /// Why the last attempt to write failed, if it did.
    #[getter]
    fn fault(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let fault = self.state().running().and_then(Recorder::fault);
        log::deliver(py).map(|()| fault.map(|fault| fault.to_string()))
    }
}

impl Worker {
    /// Never held across a wait or a call into Python.
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, py: Python<'_>, record: impl FnOnce(&Recorder)) -> PyResult<()> {
        let mut state = self.state();
        if let Some(recorder) = state.running() {
            record(recorder);
        } else if !state.closed {
            let recorder = state.builder.clone().start_in_background();
            record(state.recorder.insert(recorder));
        }
        drop(state);
        log::deliver(py)
    }
}

fn wait(
    py: Python<'_>,
    recorder: Option<Recorder>,
    seconds: f64,
    until: fn(&Recorder, Duration) -> Result<(), gwhealth::StoreError>,
) -> PyResult<bool> {
    let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    // The handle is dropped in here too, since dropping the last one may wait.
    let is_committed = py.detach(move || recorder.is_none_or(|recorder| until(&recorder, timeout).is_ok()));
    log::deliver(py).map(|()| is_committed)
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

fn text<'a>(name: &'a Bound<'_, PyAny>) -> &'a str {
    name.cast::<PyString>().ok().and_then(|name| name.to_str().ok()).unwrap_or(UNFIT)
}

fn time(timestamp: &Bound<'_, PyAny>) -> PyResult<SystemTime> {
    let seconds = timestamp.call_method0("timestamp").unwrap_or_else(|_| timestamp.clone()).extract().ok();
    seconds
        .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?))
        .ok_or_else(|| PyValueError::new_err("timestamp must be a datetime or Unix seconds, from 1970 on"))
}
