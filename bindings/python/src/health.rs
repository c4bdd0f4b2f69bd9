//! Reading a store.

use std::path::PathBuf;

use gwhealth::http::Handler;
use gwhealth::{ConfigFile, HealthBuilder};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::StoreError;

/// Good only in the process that made it.
#[pyclass(frozen, module = "gwhealth._native")]
pub struct Health {
    health: gwhealth::Health,
    pub handler: Handler,
}

#[pymethods]
impl Health {
    #[new]
    fn new(py: Python<'_>, db: PathBuf, config: Option<PathBuf>) -> PyResult<Self> {
        crate::log::start(py)?;
        let builder = gwhealth::Health::builder().db(db);
        let health = config.into_iter().map(ConfigFile::new).fold(builder, HealthBuilder::config).build();
        Ok(Self { handler: Handler::new(health.clone()), health })
    }

    /// The report as JSON.
    fn deep(&self, py: Python<'_>) -> Vec<u8> {
        py.detach(|| serde_json::to_vec(&self.health.deep()).unwrap_or_default())
    }

    /// Adds a `not_wired` warning with this message to later reports, or with `None` takes it back.
    fn report_unwired(&self, message: Option<&str>) {
        self.health.report_unwired(message);
    }

    /// Takes the parameters as JSON, and gives the columns and the rows as JSON.
    fn query(&self, py: Python<'_>, sql: &str, params: &str) -> PyResult<String> {
        let params: Vec<Value> = serde_json::from_str(params).map_err(|_| {
            PyValueError::new_err("params must be a list of strings, finite numbers and None")
        })?;
        py.detach(|| {
            self.health.query(sql, &params).map(|table| json!([table.columns, table.rows]).to_string())
        })
        .map_err(|error| StoreError::new_err(error.to_string()))
    }
}
