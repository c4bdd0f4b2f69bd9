//! `gwhealth._native`: the crate for Python. No call here waits while it holds the GIL.

mod evidence;
mod health;
mod log;
mod worker;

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
    use super::evidence::Diagnostic;
    #[pymodule_export]
    use super::health::{Access, Health};
    #[pymodule_export]
    use super::worker::Worker;
    #[pymodule_export]
    use super::{StoreError, default_path, pause, resume, run};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
