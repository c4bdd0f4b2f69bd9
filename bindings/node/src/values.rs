//! JavaScript's values, for the core to read by the same rules as an event line.

use gwhealth::Event;
use gwhealth::diagnostic::Diagnostic;
use gwhealth::host::{self, Limits, Value};
use napi::bindgen_prelude::{FromNapiValue, Unknown};
use napi::{Result, ValueType};
use napi_derive::napi;
use serde_json::json;

use crate::failure;

/// A [`Value`] that owns its text.
pub enum OwnedValue {
    Text(String),
    Plain(Value<'static>),
}

impl OwnedValue {
    pub fn new(value: Unknown<'_>) -> Result<Self> {
        Ok(match value.get_type()? {
            ValueType::Undefined | ValueType::Null => Self::Plain(Value::Missing),
            ValueType::Boolean => Self::Plain(Value::Bool(bool::from_unknown(value)?)),
            ValueType::Number => Self::Plain(Value::Number(f64::from_unknown(value)?)),
            ValueType::String => Self::Text(String::from_unknown(value)?),
            _ => Self::Plain(Value::Other),
        })
    }

    pub fn get(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(text),
            Self::Plain(value) => *value,
        }
    }
}

/// The diagnostic of an `error` event line.
pub fn diagnostic(line: &str) -> Result<Diagnostic> {
    Ok(Event::parse(line).map_err(failure)?.diagnostic().unwrap_or_default())
}

/// The same, as JSON.
#[napi(catch_unwind)]
pub fn diagnose(line: String) -> Result<String> {
    serde_json::to_string(&diagnostic(&line)?).map_err(failure)
}

/// How much of a value to copy for the classifier.
#[napi]
pub fn limits() -> serde_json::Value {
    json!({ "evidence": Limits::EVIDENCE, "request": Limits::REQUEST, "rawRequest": Limits::RAW_REQUEST })
}

/// A name as the store keeps it, and so as it may be logged.
#[napi(catch_unwind)]
pub fn stored_name(name: String) -> String {
    host::stored_name(&name).into()
}
