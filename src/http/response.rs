//! The kinds of response, with their headers.

use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY, RETRY_AFTER,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use crate::render::content_security_policy;

/// A whole response. The framework adds `Content-Length`, and leaves out the body for `HEAD`.
pub type Response = http::Response<String>;

/// No response may be cached.
pub(super) fn response<const N: usize>(
    status: StatusCode,
    headers: [(HeaderName, &'static str); N],
    body: String,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in headers.into_iter().chain([(CACHE_CONTROL, "no-store")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(super) fn json(status: StatusCode, body: String) -> Response {
    response(status, [(CONTENT_TYPE, "application/json")], body)
}

pub(super) fn json_error(status: StatusCode, error: impl ToString) -> Response {
    json(status, json!({ "error": error.to_string() }).to_string())
}

pub(super) fn html(status: StatusCode, page: String) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    let mut response = response(status, headers, page);
    let policy = HeaderValue::try_from(format!("{}; frame-ancestors 'none'", content_security_policy()));
    response.headers_mut().extend(policy.ok().map(|policy| (CONTENT_SECURITY_POLICY, policy)));
    response
}

pub(super) fn redirect(target: &str) -> Response {
    let mut response = response(StatusCode::TEMPORARY_REDIRECT, [], String::new());
    response.headers_mut().extend(HeaderValue::from_str(target).ok().map(|target| (LOCATION, target)));
    response
}

pub(super) fn retry_after(seconds: u16, mut response: Response) -> Response {
    response.headers_mut().insert(RETRY_AFTER, seconds.into());
    response
}
