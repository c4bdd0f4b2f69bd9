//! A request, and the check that comes before any work for it.

use http::header::{ALLOW, HOST, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::response::{Response, response};
use crate::health::{Access, Peer, header_map};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Alive,
    Ready { with_warnings: bool },
    Deep,
    Models,
    Page,
    PageWithSlash,
    Metrics,
}

pub(super) const ROUTES: [(&str, Route); 8] = [
    ("/health", Route::Alive),
    ("/ready", Route::Ready { with_warnings: false }),
    ("/metrics", Route::Metrics),
    ("/health/deep", Route::Deep),
    ("/health/models", Route::Models),
    ("/health/ui", Route::Page),
    ("/health/ui/", Route::PageWithSlash),
    ("/health/metrics", Route::Metrics),
];

impl Route {
    pub(super) fn at(path: &str) -> Option<Self> {
        ROUTES.iter().find(|(known, _)| *known == path).map(|&(_, route)| route)
    }
}

/// What the routes need to know of a request. None of them reads a body.
pub struct Request {
    route: Option<Route>,
    is_get_or_head: bool,
    query: String,
    headers: HeaderMap,
    peer: Peer,
}

/// A request that has passed the access rule, for [`Handler::respond`](super::Handler::respond).
#[derive(Debug)]
pub struct Admitted {
    pub(super) route: Route,
    pub(super) query: String,
}

/// Why a request is not served. It converts into the [`Response`] that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// 404: the path is none of [`Handler::PATHS`](super::Handler::PATHS).
    NotFound,
    /// 405: the method is neither `GET` nor `HEAD`.
    MethodNotAllowed,
    /// 401, asking for a bearer token.
    NeedsToken,
    /// 401, asking a browser for the token as a password.
    NeedsPassword,
}

impl Request {
    /// `path` has no mount prefix, and `query` no `?`. With a malformed header, the caller is not authorised.
    pub fn new(
        method: &str,
        path: &str,
        query: &str,
        headers: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        peer: Peer,
    ) -> Self {
        Self {
            route: Route::at(path),
            is_get_or_head: matches!(method, "GET" | "HEAD"),
            query: query.into(),
            headers: header_map(headers).unwrap_or_default(),
            peer,
        }
    }

    pub(super) fn from_parts(
        route: Option<Route>,
        Parts { method, uri, mut headers, .. }: Parts,
        peer: Peer,
    ) -> Self {
        // HTTP/2 gives the host in the URI.
        if let Some(host) = uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
            headers.append(HOST, host);
        }
        let is_get_or_head = matches!(method, Method::GET | Method::HEAD);
        Self { route, is_get_or_head, query: uri.query().unwrap_or_default().into(), headers, peer }
    }

    /// Applies the access rule. It never waits, so call it before handing the request to another thread.
    pub fn admit(self, access: &Access) -> Result<Admitted, Refusal> {
        let Self { route, is_get_or_head, query, headers, peer } = self;
        let route = match route.ok_or(Refusal::NotFound)? {
            open @ (Route::Alive | Route::PageWithSlash) => open,
            // Nobody is refused here, so nothing is logged.
            Route::Ready { .. } => Route::Ready { with_warnings: access.check(&peer, &headers).is_ok() },
            Route::Page if access.admits_password(&headers) => Route::Page,
            route if access.admits_peer(&peer, &headers) => route,
            Route::Page => return Err(Refusal::NeedsPassword),
            _ => return Err(Refusal::NeedsToken),
        };
        if is_get_or_head { Ok(Admitted { route, query }) } else { Err(Refusal::MethodNotAllowed) }
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let unauthorised =
            |scheme| response(StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, scheme)], String::new());
        match refusal {
            Refusal::NotFound => response(StatusCode::NOT_FOUND, [], String::new()),
            Refusal::MethodNotAllowed => {
                response(StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")], String::new())
            }
            Refusal::NeedsToken => unauthorised("Bearer"),
            Refusal::NeedsPassword => unauthorised("Basic realm=\"gwhealth\", charset=\"UTF-8\""),
        }
    }
}
