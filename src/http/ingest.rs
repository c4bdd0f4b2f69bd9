//! `POST /v1/events`, for workers with no shared disk.

use axum::extract::Request;
use http::header::CONTENT_ENCODING;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::de::IgnoredAny;

use super::intake::Intake;
use super::posts::Post;
use super::response::{Response, json, json_error, retry_after};
use super::upload::{Budget, Failure, MAX_INLINE_BYTES, STOPPING, Upload, has_type};
use crate::event::content;
use crate::store::fingerprint;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

pub(super) async fn respond(request: Request, intake: &Intake, budget: &Budget) -> Response {
    store(request, intake, budget).await.unwrap_or_else(|Failure { status, cause }| match status {
        StatusCode::SERVICE_UNAVAILABLE => retry_after(1, json_error(status, cause)),
        _ => json_error(status, cause),
    })
}

async fn store(request: Request, intake: &Intake, budget: &Budget) -> Result<Response, Failure> {
    let headers = request.headers();
    let is_json = has_type(headers, "application/json");
    if !is_json && !has_type(headers, "application/x-ndjson") {
        return Err(
            (StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/x-ndjson or application/json").into()
        );
    }
    if headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body uncompressed").into());
    }
    let key = headers.get(IDEMPOTENCY_KEY);
    if key.is_some_and(HeaderValue::is_empty) {
        return Err((StatusCode::BAD_REQUEST, "the Idempotency-Key is empty").into());
    }
    let key = key.map(|key| fingerprint(key.as_bytes()));
    let mut upload = Upload::read(request.into_body(), budget).await?;
    if is_json && upload.bytes.len() > MAX_INLINE_BYTES {
        upload = tokio::task::spawn_blocking(|| join_pretty_printed(upload)).await.map_err(|_| STOPPING)?;
    } else if is_json {
        upload = join_pretty_printed(upload);
    }
    let stored = intake.store(Post { body: Box::new(upload), key }).await;
    let answer = stored.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error))?;
    let mut response = json(answer.status, answer.json);
    if answer.is_repeat {
        response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
    }
    Ok(response)
}

/// One JSON value that spans several lines is one event.
fn join_pretty_printed(mut upload: Upload) -> Upload {
    let text = content(&upload.bytes).trim_ascii_start();
    if text.contains(&b'\n') && serde_json::from_slice::<IgnoredAny>(text).is_ok() {
        upload.bytes.retain(|&byte| byte != b'\n');
    }
    upload
}
