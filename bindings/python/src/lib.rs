//! `gwhealth._native`: the crate for Python. No call here waits while it holds the GIL.

mod call;
mod evidence;
mod fields;
mod health;
mod http;
mod log;
mod recorder;
mod value;

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use pyo3::prelude::*;

pyo3::create_exception!(gwhealth, StoreError, pyo3::exceptions::PyException, "A query could not be run.");

/// Runs the `gwhealth` command, and returns its exit code.
#[pyfunction]
fn run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let code = gwhealth::cli::run(arguments);
        // Only a Rust `main` does this by itself.
        let _ = io::stdout().flush();
        code
    })
}

/// Where a store is when none is named.
#[pyfunction]
fn default_path() -> PathBuf {
    gwhealth::default_path()
}

/// The store of the LiteLLM proxy that runs with this config file.
#[pyfunction]
fn litellm_path(py: Python<'_>, config: PathBuf) -> PyResult<PathBuf> {
    log::start(py)?;
    Ok(gwhealth::Integration::LiteLlm { config: &config }.store_path())
}

/// The store of the hermes-agent profile that lives in this folder.
#[pyfunction]
fn hermes_path(py: Python<'_>, home: PathBuf) -> PyResult<PathBuf> {
    log::start(py)?;
    Ok(gwhealth::Integration::Hermes { home: &home }.store_path())
}

/// A name as the store keeps it, and so as it may be logged.
#[pyfunction]
fn stored_name(name: &str) -> Cow<'_, str> {
    gwhealth::host::stored_name(name)
}

#[pyfunction]
fn pause(py: Python<'_>) {
    py.detach(gwhealth::fork::pause);
}

#[pyfunction]
fn resume() {
    gwhealth::fork::resume();
}

// The locks here are safe at a fork only because the GIL is held around them.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::call::{Call, StreamScanner};
    #[pymodule_export]
    use super::evidence::{diagnose, reason_of};
    #[pymodule_export]
    use super::health::Health;
    #[pymodule_export]
    use super::http::{Access, Request};
    #[pymodule_export]
    use super::log::{push_log, take_log};
    #[pymodule_export]
    use super::recorder::Recorder;
    #[pymodule_export]
    use super::{StoreError, default_path, hermes_path, litellm_path, pause, resume, run, stored_name};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
