//! The keywords that name a field of an event, such as `input_tokens`. The core's table says which there are.

use gwhealth::host::{Field, Value};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::value::value;

#[derive(Default)]
pub struct Fields<'py>(Vec<(Field, Bound<'py, PyAny>)>);

impl<'py> Fields<'py> {
    /// Every keyword must name a field.
    pub fn of(keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        let fields = keywords.into_iter().flatten().map(|(key, given)| match field(&key) {
            Some(field) => Ok((field, given)),
            None => {
                let known = Field::ALL.iter().map(|field| field.name()).collect::<Vec<_>>().join(", ");
                Err(PyTypeError::new_err(format!("unexpected keyword '{key}'; the fields are {known}")))
            }
        });
        fields.collect::<PyResult<_>>().map(Self)
    }

    /// Takes the fields out of a failure's keywords, and leaves its evidence.
    /// The provider's `Retry-After` header gives `retry_after_ms`, unless a keyword does.
    pub fn take_from(keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Self> {
        let Some(keywords) = keywords else { return Ok(Self::default()) };
        let mut fields = Vec::new();
        if let Some(headers) = keywords.get_item("headers")? {
            let wait =
                keywords.py().import("gwhealth._exception")?.call_method1("retry_after_ms", (headers,));
            fields.extend(wait.ok().map(|wait| (Field::RetryAfterMs, wait)));
        }
        for (key, given) in keywords.copy()? {
            if let Some(field) = field(&key) {
                keywords.del_item(key)?;
                fields.push((field, given));
            }
        }
        Ok(Self(fields))
    }

    /// Reading a value may run Python code, so read them before taking a lock.
    pub fn values(&self) -> Vec<(Field, Value<'_>)> {
        let given = self.0.iter().filter(|(_, given)| !given.is_none());
        given.map(|(field, given)| (*field, value(Some(given)))).collect()
    }

    pub fn add_to<'a>(&'a self, event: impl Into<gwhealth::Event<'a>>) -> gwhealth::Event<'a> {
        let mut event = event.into();
        self.values().into_iter().for_each(|(field, value)| event.set(field, value));
        event
    }
}

fn field(key: &Bound<'_, PyAny>) -> Option<Field> {
    let name = key.cast::<PyString>().ok()?.to_str().ok()?;
    Field::named(name).filter(|field| field.name() == name)
}
