//! Reads the values of an event line. No error message repeats one.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::host::Value;
use super::raw::Text;
use super::types;
use crate::clock::Micros;

/// Lists and objects are limited because parsing one takes many times its length in memory.
const MAX_COLLECTION_BYTES: usize = 1 << 20;

pub(super) type Parsed<T> = Result<T, String>;

pub(super) fn text<'a>(raw: Option<&'a RawValue>, key: &str) -> Parsed<Option<Cow<'a, str>>> {
    let Some(raw) = raw else { return Ok(None) };
    match json_string(raw) {
        Some(text) => Ok(Some(text).filter(|text| !Value::Text(text).is_none())),
        None if literal(raw).is_none() => Ok(None),
        None => Err(format!("{key} must be a string")),
    }
}

/// Never fails, so an answer is counted even if its reason is a status or a whole error.
pub(super) fn reason(raw: Option<&RawValue>) -> Option<Cow<'_, str>> {
    text(raw, "").unwrap_or_else(|_| literal(raw?).reason())
}

/// Process managers number their workers, and configs their deployments.
pub(super) fn name_or_number<'a>(raw: Option<&'a RawValue>, key: &str) -> Parsed<Option<Cow<'a, str>>> {
    match raw.map(|raw| (raw.get(), literal(raw))) {
        // The digits are kept as text, since a float would round a long number.
        Some((digits, Value::Number(_))) if digits.parse::<u64>().is_ok() => Ok(Some(digits.into())),
        Some((_, number @ Value::Number(_))) => Ok(number.name_or_number()),
        _ => text(raw, key),
    }
}

pub(super) fn strings<'a>(raw: Option<&'a RawValue>, key: &str) -> Parsed<Vec<Text<'a>>> {
    collection(raw, key, "a list of strings")
}

pub(super) fn collection<'a, T: Deserialize<'a> + Default>(
    raw: Option<&'a RawValue>,
    key: &str,
    shape: &str,
) -> Parsed<T> {
    match raw.map(RawValue::get) {
        None => Ok(T::default()),
        Some(json) if json.len() > MAX_COLLECTION_BYTES => Err(format!("{key} is longer than 1 MiB")),
        Some(json) => serde_json::from_str(json).map_err(|_| format!("{key} must be {shape}")),
    }
}

pub(super) fn millis(raw: Option<&RawValue>, key: &str) -> Parsed<Option<u32>> {
    read(raw, |value| match value.millis() {
        None if !value.is_none() => {
            Err(format!("{key} must be a number of milliseconds, from 0 up to 7 days"))
        }
        time => Ok(time.map(types::millis)),
    })
}

pub(super) fn timestamp(raw: &RawValue, now: Micros) -> Parsed<Option<Micros>> {
    read(Some(raw), |value| Ok((!value.is_none()).then(|| value.micros(now)).transpose()?))
}

pub(super) fn read<T>(raw: Option<&RawValue>, read: impl FnOnce(Value<'_>) -> T) -> T {
    match raw.and_then(json_string) {
        Some(text) => read(Value::Text(&text)),
        None => read(raw.map_or(Value::Missing, literal)),
    }
}

/// Reads a JSON string. It has been checked already, so only one with escapes is parsed again.
pub(crate) fn json_string(raw: &RawValue) -> Option<Cow<'_, str>> {
    let inside = raw.get().strip_prefix('"')?.strip_suffix('"')?;
    match memchr::memchr(b'\\', inside.as_bytes()) {
        None => Some(inside.into()),
        Some(_) => serde_json::from_str(raw.get()).ok(),
    }
}

/// Reads any JSON value but a string.
fn literal(raw: &RawValue) -> Value<'static> {
    let json = raw.get();
    json.parse().map(Value::Bool).or_else(|_| json.parse().map(Value::Number)).unwrap_or(Value::Other)
}
