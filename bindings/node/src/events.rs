//! Events in their line form, so that the core's one set of rules reads their fields.

use gwhealth::{Event, EventReader};
use napi::Result;
use napi_derive::napi;

use crate::failure;

/// Hands the line's event to `then`, or fails with the cause.
pub fn read<T>(line: &str, then: impl FnOnce(&Event<'_>) -> T) -> Result<T> {
    match EventReader::new(line.as_bytes()).next_event()? {
        Some(Ok(event)) => Ok(then(&event)),
        Some(Err(bad)) => Err(failure(bad.error)),
        None => Err(failure("the line is blank")),
    }
}

/// The diagnostic of an error line, as JSON.
#[napi(catch_unwind)]
pub fn diagnose(line: String) -> Result<String> {
    read(&line, |event| serde_json::to_string(&event.diagnostic()))?.map_err(failure)
}
