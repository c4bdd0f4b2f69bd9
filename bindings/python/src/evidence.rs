//! Diagnoses whatever Python objects a host has, by writing them as an `error` event line.
//!
//! Only as much is copied as the classifier looks at, so cycles and huge values cost little.

use gwhealth::EventReader;
use gwhealth::diagnostic::MAX_BODY_BYTES;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};
use serde_json::{Map, Value};

/// As an event line.
const LONGEST_RAW_REQUEST: usize = 64 << 20;
/// Of a decoded request only the kinds of its first 256 items are read.
const REQUEST: Limits = Limits { text: 64, entries: 256, depth: 6, values: 100_000 };
/// One past the classifier's limits, so that what is too long stays too long.
const OTHER: Limits = Limits { text: MAX_BODY_BYTES + 1, entries: 256, depth: 12, values: 2_000 };

/// What failed, in words from a closed vocabulary.
#[pyclass(frozen, module = "gwhealth._native")]
pub struct Diagnostic(pub gwhealth::diagnostic::Diagnostic);

#[pymethods]
impl Diagnostic {
    #[new]
    fn new(py: Python<'_>, fields: Vec<(String, Bound<'_, PyAny>)>) -> Self {
        let mut line = Map::from_iter([("type".into(), "error".into())]);
        for (key, value) in fields {
            let mut limits = match key.as_str() {
                "request" if is_text(&value) => Limits { text: LONGEST_RAW_REQUEST, ..REQUEST },
                "request" => REQUEST,
                _ => OTHER,
            };
            let value = limits.copy(&value, 1).unwrap_or_default();
            if value.is_string() || !matches!(key.as_str(), "model_id" | "provider") {
                line.insert(key, value);
            }
        }
        let has_raw_request = line.get("request").is_some_and(Value::is_string);
        // A line that is too long loses only its request's shape.
        let mut work = || {
            diagnose(&line).or_else(|| {
                line.insert("request".into(), false.into());
                diagnose(&line)
            })
        };
        // Getting the GIL back can take milliseconds, so only work that may be long gives it up.
        Self(if has_raw_request { py.detach(work) } else { work() }.unwrap_or_default())
    }

    fn json(&self) -> String {
        serde_json::to_string(&self.0).unwrap_or_default()
    }
}

fn diagnose(line: &Map<String, Value>) -> Option<gwhealth::diagnostic::Diagnostic> {
    let line = serde_json::to_vec(line).ok()?;
    EventReader::new(&line[..]).next_event().ok()??.ok()?.diagnostic()
}

fn is_text(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyString>() || is_bytes(value)
}

fn is_bytes(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>()
}

struct Limits {
    text: usize,
    entries: usize,
    depth: usize,
    /// How many more may be copied.
    values: usize,
}

impl Limits {
    /// What JSON cannot hold, or lies past a limit, becomes null.
    fn copy(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
        self.values = self.values.saturating_sub(1);
        Ok(if value.is_none() || self.values == 0 || depth > self.depth {
            Value::Null
        } else if is_text(value) {
            self.text(value)?.into()
        } else if value.is_instance_of::<PyBool>() {
            value.is_truthy()?.into()
        } else if value.is_instance_of::<PyInt>() {
            value.extract::<i64>()?.into()
        } else if value.is_instance_of::<PyFloat>() {
            value.extract::<f64>()?.into()
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            let items = value.try_iter()?.take(self.entries);
            items.map(|item| Ok(self.copy(&item?, depth + 1).unwrap_or_default())).collect::<PyResult<_>>()?
        } else {
            self.entries(value, depth)?.into()
        })
    }

    /// Of anything with `items()`, as headers have, or else of an object's attributes, as an SDK's models have.
    fn entries(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Map<String, Value>> {
        let items = value
            .call_method0("items")
            .or_else(|_| value.getattr("__dict__")?.cast_into::<PyDict>()?.call_method0("items"))?;
        let mut map = Map::new();
        for item in items.try_iter()?.take(self.entries) {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item?.extract()?;
            if let Ok(key) = self.text(&key) {
                map.insert(key, self.copy(&value, depth + 1).unwrap_or_default());
            }
        }
        Ok(map)
    }

    fn text(&self, value: &Bound<'_, PyAny>) -> PyResult<String> {
        let start = value.get_item(PySlice::new(value.py(), 0, self.text as isize, 1))?;
        Ok(if is_bytes(&start) {
            String::from_utf8_lossy(&start.extract::<std::borrow::Cow<'_, [u8]>>()?).into()
        } else {
            start.cast::<PyString>()?.to_string_lossy().into()
        })
    }
}
