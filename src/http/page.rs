//! `/health/ui`.

use http::StatusCode;

use super::response::{Response, html};
use crate::clock::{MINUTE, Micros};
use crate::health::Answer;
use crate::history::{Dashboard, Question, Selection};
use crate::render::{Query, live_page, page_without_history};
use crate::store::{Reader, StoreError};

pub(super) fn page(
    reader: &Reader,
    answer: &Answer,
    query: &str,
    now: Micros,
) -> Result<Response, StoreError> {
    let refuse = |query: &Query, cause: String| {
        Ok(html(StatusCode::BAD_REQUEST, page_without_history(answer, query, &cause)))
    };
    let query: &Query = &match serde_urlencoded::from_str(query) {
        Ok(query) => query,
        Err(error) => return refuse(&Query::default(), error.to_string()),
    };
    let asked = match query.asked(now) {
        Ok(asked) => asked,
        Err(error) => return refuse(query, error.to_string()),
    };
    let reading = answer.reading.as_ref().map_err(Clone::clone)?;
    let present = reader.view(|view| Ok::<_, StoreError>(view.copied()))?.unwrap_or(reading.present());
    let problem = (asked.since > Some(now.max(present) + MINUTE))
        .then_some("That period lies in the future, so this is the present minute.");
    let question = Question { asked, present, configured: answer.routing.as_deref(), is_live: true };
    let selection = Selection { question, focus: query.focus(), errors_before: query.errors_before() };
    Dashboard::read(reader, selection, Some(&answer.report), |data| {
        html(StatusCode::OK, live_page(data, answer, query, problem))
    })
}

/// For a store that cannot be read.
pub(super) fn unavailable(answer: &Answer, query: &str, error: &StoreError) -> Response {
    let query = serde_urlencoded::from_str(query).unwrap_or_default();
    html(StatusCode::SERVICE_UNAVAILABLE, page_without_history(answer, &query, error))
}
