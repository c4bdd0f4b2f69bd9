//! `/health`, `/ready` and `/health/deep`.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::App;
use super::guard::{Authorised, Refused};
use crate::health::Status;

pub(super) async fn alive() -> Response {
    json_response(StatusCode::OK, r#"{"ok":true}"#)
}

pub(super) async fn ready(caller: Result<Authorised, Refused>, State(app): State<App>) -> Response {
    let answer = app.health.answer_async().await;
    let report = &answer.report;
    // A bad edit to the config must not pull a pod whose workers still serve.
    let ready = report.status != Status::Fail || report.workers.live > 0;
    let body = match caller {
        Ok(Authorised) => json!({ "ready": ready, "warnings": report.warnings }),
        Err(_) => json!({ "ready": ready }),
    };
    json_response(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, body.to_string())
}

pub(super) async fn deep(_: Authorised, State(app): State<App>) -> Response {
    let answer = app.health.answer_async().await;
    json_response(
        StatusCode::from_u16(answer.report.status.http_code()).unwrap_or_default(),
        answer.json.clone(),
    )
}

pub(super) fn json_response(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
