//! The read side and the access rule.

use std::path::PathBuf;

use gwhealth::ConfigFile;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::StoreError;

/// Good only in the process that made it.
#[pyclass(frozen, module = "gwhealth._native")]
pub struct Health(gwhealth::Health);

#[pymethods]
impl Health {
    #[new]
    fn new(db: PathBuf, config: Option<PathBuf>) -> Self {
        let builder = gwhealth::Health::builder().db(db);
        Self(
            config
                .into_iter()
                .map(ConfigFile::new)
                .fold(builder, |builder, file| builder.config(file))
                .build(),
        )
    }

    /// The HTTP status, and the report as JSON.
    fn deep(&self, py: Python<'_>) -> PyResult<(u16, Vec<u8>)> {
        let report = py.detach(|| self.0.deep());
        crate::log::deliver(py)?;
        Ok((report.status.http_code(), serde_json::to_vec(&report).unwrap_or_default()))
    }

    /// Takes the parameters as JSON, and gives the columns and the rows as JSON.
    fn query(&self, py: Python<'_>, sql: &str, params: &str) -> PyResult<String> {
        let params: Vec<Value> = serde_json::from_str(params).map_err(|_| {
            PyValueError::new_err("params must be a list of strings, finite numbers and None")
        })?;
        py.detach(|| self.0.query(sql, &params).map(|table| json!([table.columns, table.rows]).to_string()))
            .map_err(|error| StoreError::new_err(error.to_string()))
    }
}

#[pyclass(frozen, module = "gwhealth._native")]
pub struct Access(gwhealth::Access);

#[pymethods]
impl Access {
    #[new]
    fn new(token: Option<&str>, require_token: bool) -> Self {
        let access = gwhealth::Access::from_env();
        let access = token.into_iter().fold(access, gwhealth::Access::with_token);
        Self(if require_token { access.require_token() } else { access })
    }

    fn admits(&self, peer: Option<&str>, headers: Vec<[Vec<u8>; 2]>) -> bool {
        let peer = peer.and_then(|peer| peer.parse().ok());
        self.0.admits_raw(peer, headers.into_iter().map(|[name, value]| (name, value)))
    }
}
