//! The guard around one call to a provider, and the scanner for its stream.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

use crate::evidence::{classify, publish};
use crate::fields::Fields;
use crate::value::{Argument, name};

/// Times one call to a provider, and records how it ends. Only its first ending counts.
#[pyclass(frozen, module = "gwhealth")]
pub struct Call {
    model_id: Py<PyAny>,
    provider: Option<Py<PyAny>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once it has ended, or if the recorder is closed.
    call: Option<gwhealth::Call>,
    has_ended: bool,
    has_tokens: bool,
    /// The exception that was being handled when the block began, as when this call is a fallback.
    earlier: Option<Py<PyAny>>,
    diagnostic: Option<Py<PyAny>>,
}

impl Call {
    pub fn new(
        call: Option<gwhealth::Call>,
        model_id: &Bound<'_, PyAny>,
        provider: Argument<'_, '_>,
    ) -> Self {
        Self {
            model_id: model_id.clone().unbind(),
            provider: provider.map(|provider| provider.clone().unbind()),
            state: Mutex::new(State { call, ..State::default() }),
        }
    }

    /// Never held across a call into Python.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end(&self) -> Option<gwhealth::Call> {
        let mut state = self.state();
        state.has_ended = true;
        state.call.take()
    }

    pub fn add(&self, fields: &Fields<'_>) {
        let values = fields.values();
        if let Some(call) = &mut self.state().call {
            values.into_iter().for_each(|(field, value)| call.set(field, value));
        }
    }

    fn fail_with(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, mut state) = (error.py(), self.state());
        let (earlier, in_stream) = (state.earlier.take(), state.has_tokens);
        drop(state);
        let evidence =
            py.import("gwhealth._exception")?.call_method1("evidence_of", (error, earlier, in_stream));
        // An exception too odd to read is still a failure, and must reach the caller unchanged.
        let evidence = evidence.ok().and_then(|evidence| evidence.cast_into::<PyDict>().ok());
        self.failed(py, evidence.as_ref()).map(drop)
    }
}

#[pymethods]
impl Call {
    /// Notes that content arrived. Call it for every piece of a stream, but not for headers or keep-alives.
    fn token(&self) {
        let mut state = self.state();
        state.has_tokens = true;
        state.call.iter().for_each(gwhealth::Call::token);
    }

    /// Adds fields, such as the tokens and the cost, to the event that will end the call.
    #[pyo3(signature = (**fields))]
    fn set(&self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        Fields::of(fields).map(|fields| self.add(&fields))
    }

    /// Records that the answer is complete.
    #[pyo3(signature = (**fields))]
    fn answered(&self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.set(fields)?;
        self.end().into_iter().for_each(gwhealth::Call::answered);
        Ok(())
    }

    /// Records that the call failed. Like `diagnose`, it logs the diagnostic and returns it.
    #[pyo3(signature = (**evidence))]
    fn failed<'py>(
        &self,
        py: Python<'py>,
        evidence: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.add(&Fields::take_from(evidence)?);
        let provider = self.provider.as_ref().map(|provider| provider.bind(py));
        let diagnostic = classify(py, name(Some(self.model_id.bind(py))), name(provider), evidence)?;
        if let Some(call) = self.end() {
            call.failed(diagnostic);
        }
        let published = publish(py, diagnostic)?;
        self.state().diagnostic.get_or_insert(published.clone().unbind());
        Ok(published)
    }

    /// Ends the call and records nothing, as when the gateway itself no longer needs the answer.
    fn cancel(&self) {
        self.end().into_iter().for_each(gwhealth::Call::cancel);
    }

    /// What failed, once the call has.
    #[getter]
    fn diagnostic(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.state().diagnostic.as_ref().map(|diagnostic| diagnostic.clone_ref(py))
    }

    /// Whether a client that leaves now has given up on a silent call, which makes it an error.
    #[getter]
    fn is_silent(&self) -> bool {
        self.state().call.as_ref().is_some_and(gwhealth::Call::is_silent)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        static EXC_INFO: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let handled = EXC_INFO.import(this.py(), "sys", "exc_info")?.call0()?.cast_into::<PyTuple>()?;
        let earlier = handled.get_item(1)?;
        if !earlier.is_none() {
            let _replaced = this.get().state().earlier.replace(earlier.unbind());
        }
        Ok(this)
    }

    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        error: Argument<'_, '_>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        match error {
            None => self.answered(None)?,
            Some(error) if error.is_instance_of::<PyException>() && !self.state().has_ended => {
                self.fail_with(error)?
            }
            // A cancelled task or a closed generator: the client left.
            Some(_) => drop(self.end()),
        }
        // Its traceback may lead back here, in a cycle that the garbage collector cannot see.
        let _earlier = self.state().earlier.take();
        Ok(())
    }
}

/// Follows a stream of server-sent events.
#[pyclass(module = "gwhealth._native")]
#[derive(Default)]
pub struct StreamScanner {
    scanner: gwhealth::diagnostic::StreamScanner,
    /// The data of the first error event.
    #[pyo3(get)]
    error: Option<Vec<u8>>,
}

#[pymethods]
impl StreamScanner {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Takes the next bytes, and says whether they held content.
    fn feed(&mut self, chunk: &[u8]) -> bool {
        let before = self.scanner.content_events();
        if let Some(error) = self.scanner.feed(chunk) {
            self.error = Some(error.into());
        }
        self.scanner.content_events() > before
    }

    /// Ends the stream, and gives `truncated` or `empty_response` if it is that.
    fn finish(&mut self) -> Option<&'static str> {
        if let Some(error) = self.scanner.finish() {
            self.error = Some(error.into());
        }
        self.scanner.fault().map(|code| code.as_str())
    }

    /// Whether the closing event has come.
    #[getter]
    fn is_finished(&self) -> bool {
        self.scanner.is_finished()
    }
}
