//! Every route of `gwhealth serve`: the handler's, and those that take posts.

use axum::body::Body;
use axum::extract::Request as HttpRequest;
use axum::response::Response as HttpResponse;
use http::header::ALLOW;
use http::{Method, StatusCode};

use super::handler::Handler;
use super::ingest;
use super::intake::Intake;
use super::request::{ROUTES, Refusal, Request, Route};
use super::response::{redirect, response};
#[cfg(feature = "otlp")]
use super::traces::Traces;
use super::upload::Budget;
use crate::health::{Access, Peer};

const EVENTS: &str = "/v1/events";
#[cfg(feature = "otlp")]
const TRACES: &str = "/v1/traces";

const POSTS: &[&str] = &[
    EVENTS,
    #[cfg(feature = "otlp")]
    TRACES,
];

pub(super) struct Service {
    pub handler: Handler,
    pub access: Access,
    pub budget: Budget,
    pub intake: Intake,
    #[cfg(feature = "otlp")]
    pub traces: Traces,
}

impl Service {
    pub(super) fn paths() -> impl Iterator<Item = &'static str> {
        ROUTES.iter().map(|(path, _)| *path).chain(POSTS.iter().copied()).chain(["/"])
    }

    pub(super) async fn respond(&self, request: HttpRequest, peer: &Peer) -> HttpResponse {
        let response = match request.uri().path() {
            // Relative, so that it also works under a proxy's prefix.
            "/" => redirect("health/ui"),
            path if !POSTS.contains(&path) => {
                let request = Request::from_parts(Route::at(path), request.into_parts().0, peer.clone());
                self.handler.admit_and_respond(request, &self.access).await
            }
            _ if request.method() != Method::POST => {
                response(StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")], String::new())
            }
            _ if !self.access.admits_peer(peer, request.headers()) => Refusal::NeedsToken.into(),
            #[cfg(feature = "otlp")]
            TRACES => return self.traces.respond(request, &self.budget).await,
            _ => ingest::respond(request, &self.intake, &self.budget).await,
        };
        response.map(Body::from)
    }
}
