//! `/health/ui`.

use std::fmt::Display;

use http::StatusCode;

use super::handler::LookBack;
use super::response::{Response, html};
use crate::clock::MINUTE;
use crate::health::{Answer, Scope};
use crate::history::{Dashboard, Question, Selection};
use crate::render::{Query, live_page, page_without_history};
use crate::store::StoreError;

pub(super) fn page(look: LookBack<'_>) -> Result<Response, StoreError> {
    let LookBack { health, reader, answer, query, asked } = look;
    let reading = answer.reading.as_ref().map_err(Clone::clone)?;
    let present = reader.view(|view| Ok::<_, StoreError>(view.copied()))?.unwrap_or(reading.present());
    let problem = (asked.since > Some(present + MINUTE))
        .then_some("That period lies in the future, so this is the present minute.");
    let selection = Selection {
        question: Question { asked, present, configured: answer.routing.as_deref(), is_live: true },
        focus: query.focus(),
        errors_before: query.errors_before(),
        fleet: (answer.report.scope == Scope::Fleet).then_some(health),
        is_of_one_host: query.host().is_some(),
    };
    Dashboard::read(reader, selection, Some(&answer.report), |data| {
        html(StatusCode::OK, live_page(data, answer, query, problem))
    })
}

pub(super) fn refusal(answer: &Answer, query: &Query, status: StatusCode, cause: &dyn Display) -> Response {
    html(status, page_without_history(answer, query, cause))
}
