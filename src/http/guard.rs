//! The access rule as an extractor, which refuses a request before any other work.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, HOST, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};

use crate::health::Access;

/// Proof that the caller may see details.
pub(super) struct Authorised;

/// A 401 with no body, and the scheme to try.
pub(super) struct Refused(pub &'static str);

impl<S: AsRef<Access> + Sync> FromRequestParts<S> for Authorised {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
        // HTTP/2 gives the host in the URI.
        if let Some(host) = parts.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
            parts.headers.append(HOST, host);
        }
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        if state.as_ref().admits(peer, &parts.headers) { Ok(Self) } else { Err(Refused("Bearer")) }
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, self.0), (CACHE_CONTROL, "no-store")]).into_response()
    }
}
