//! `/health/models`.

use std::fmt::Display;

use http::StatusCode;

use super::handler::LookBack;
use super::response::{Response, json, json_error};
use crate::health::Answer;
use crate::history;
use crate::render::Query;
use crate::store::StoreError;

pub(super) fn models(look: LookBack<'_>) -> Result<Response, StoreError> {
    let models = history::overview(look.reader, look.answer, look.asked)?;
    Ok(json(StatusCode::OK, serde_json::to_string(&models).unwrap_or_default()))
}

pub(super) fn refusal(_: &Answer, _: &Query, status: StatusCode, cause: &dyn Display) -> Response {
    json_error(status, cause)
}
