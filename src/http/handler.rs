//! The routes, as a plain function from a request to its response.

use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use http::StatusCode;
use serde_json::json;

use super::long_read::LongReads;
use super::request::{Admitted, ROUTES, Request, Route};
use super::response::{Response, json, redirect, retry_after};
use super::wait::Wait;
use super::{metrics, models, page};
use crate::fleet::FleetError;
use crate::health::{Access, Answer, DeepReport, Health, Scope, Status};
use crate::render::Query;
use crate::store::{Reader, ReaderPool, StoreError};
use crate::sync::Cancel;
use crate::text::time::Asked;

const MAX_READS: usize = 2;

/// Serves the routes in any framework. Make one for each [`Health`]; cloning is cheap.
///
/// ```
/// use gwhealth::http::{Handler, Request, Response};
/// use gwhealth::{Access, Cancel, Health, Peer};
///
/// let handler = Handler::new(Health::builder().db("health.db").build());
/// let request = Request::new("GET", "/health/deep", "", [("host", "example.com")], Peer::default());
/// let response = match request.admit(&Access::from_env()) {
///     Ok(admitted) => handler.respond(admitted, &Cancel::default()),
///     Err(refusal) => Response::from(refusal),
/// };
/// assert_eq!(response.status(), 401);
/// ```
#[derive(Clone)]
pub struct Handler {
    health: Health,
    reads: Arc<LongReads>,
    /// Apart, so that slow pages never hold up a scrape.
    scrapes: Arc<LongReads>,
}

/// For reading a period from a fleet. That goes on afterwards, so a later request finds it.
const FLEET_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// All that a response about history is made from.
pub(super) struct LookBack<'a> {
    pub health: &'a Health,
    pub reader: &'a Reader,
    pub answer: &'a Answer,
    pub query: &'a Query,
    pub asked: Asked,
}

type Render = fn(LookBack<'_>) -> Result<Response, StoreError>;
/// Makes the response that says why there is no history.
type Refuse = fn(&Answer, &Query, StatusCode, &dyn Display) -> Response;

impl Handler {
    /// The paths that it serves.
    pub const PATHS: [&str; ROUTES.len()] = {
        let (mut paths, mut index) = ([""; ROUTES.len()], 0);
        while index < paths.len() {
            paths[index] = ROUTES[index].0;
            index += 1;
        }
        paths
    };

    /// Does no I/O.
    pub fn new(health: Health) -> Self {
        Self {
            health,
            reads: LongReads::new(MAX_READS),
            scrapes: LongReads::new(ReaderPool::SIZE - MAX_READS),
        }
    }

    /// Blocks for under a second, or for up to 20 s to read history. That read stops soon after `cancel` is set.
    pub fn respond(&self, request: Admitted, cancel: &Cancel) -> Response {
        let mut response = pin!(self.serve(request, Wait::Blocking(cancel)));
        loop {
            if let Poll::Ready(response) = response.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return response;
            }
        }
    }

    /// As [`respond`](Self::respond), within tokio and without blocking. Dropping the future stops a read of history.
    #[cfg(feature = "http")]
    pub async fn respond_async(&self, request: Admitted) -> Response {
        self.serve(request, Wait::Tokio).await
    }

    #[cfg(feature = "http")]
    pub(super) async fn admit_and_respond(&self, request: Request, access: &Access) -> Response {
        match request.admit(access) {
            Ok(admitted) => self.respond_async(admitted).await,
            Err(refusal) => refusal.into(),
        }
    }

    async fn serve(&self, Admitted { route, query }: Admitted, wait: Wait<'_>) -> Response {
        let health = self.health_for(route, &query);
        match route {
            Route::Alive => json(StatusCode::OK, r#"{"ok":true}"#.into()),
            Route::Ready { with_warnings } => ready(&wait.probe(health).await.report, with_warnings),
            Route::Deep => deep(&*wait.probe(health).await, &query),
            Route::Metrics => {
                history(&self.scrapes, health, "", wait, metrics::metrics, metrics::refusal).await
            }
            Route::Models => {
                history(&self.reads, health, &query, wait, models::models, models::refusal).await
            }
            // Relative, so that it also works under a proxy's prefix.
            Route::PageWithSlash if query.is_empty() => redirect("../ui"),
            Route::PageWithSlash => redirect(&format!("../ui?{query}")),
            Route::Page => history(&self.reads, health, &query, wait, page::page, page::refusal).await,
        }
    }

    /// Readiness and metrics are always this host's, so that they never wait for PostgreSQL.
    fn health_for(&self, route: Route, query: &str) -> &Health {
        let is_host = matches!(route, Route::Ready { .. } | Route::Metrics)
            || query.split('&').any(|pair| pair == "scope=host");
        if is_host { self.health.host() } else { &self.health }
    }
}

async fn history(
    reads: &Arc<LongReads>,
    whole: &Health,
    query: &str,
    wait: Wait<'_>,
    render: Render,
    refuse: Refuse,
) -> Response {
    let answer = wait.probe(whole).await;
    // While a fleet is out of reach, its report is that of this host.
    let health = if answer.report.scope == Scope::Host { whole.host() } else { whole };
    let query: Query = match serde_urlencoded::from_str(query) {
        Ok(query) => query,
        Err(error) => return refuse(&answer, &Query::default(), StatusCode::BAD_REQUEST, &error),
    };
    let asked = match query.asked(health.clock().now()) {
        Ok(asked) => asked,
        Err(error) => return refuse(&answer, &query, StatusCode::BAD_REQUEST, &error),
    };
    let read = {
        let (whole, health, answer, query) = (whole.clone(), health.clone(), answer.clone(), query.clone());
        move |cancel| {
            let reached = match query.host() {
                Some(name) => reach_host(&whole, &answer, name, asked),
                None => health.reach(asked, FLEET_TIMEOUT).map(|()| (health, answer)),
            };
            match reached {
                Ok((health, answer)) => {
                    let reader = health.reader(cancel)?;
                    render(LookBack {
                        health: &health,
                        reader: &reader,
                        answer: &answer,
                        query: &query,
                        asked,
                    })
                }
                Err(error) => Ok(refuse(&whole.answer(), &query, status_for(&error), &error)),
            }
        }
    };
    let unavailable =
        |answer: &Answer, error| refuse(answer, &query, StatusCode::SERVICE_UNAVAILABLE, &error);
    let response = match &answer.reading {
        Err(error) => unavailable(&answer, error.clone()),
        Ok(_) => match reads.run(health, wait, read).await {
            Ok(response) => response,
            // The fault may have begun during the read, so the earlier answer would hide it.
            Err(error) => unavailable(&*wait.probe(whole).await, error),
        },
    };
    if response.status() == StatusCode::SERVICE_UNAVAILABLE { retry_after(5, response) } else { response }
}

/// One host of a fleet with its own verdict. The local store never stands in for it.
fn reach_host(
    fleet: &Health,
    answer: &Answer,
    name: &str,
    asked: Asked,
) -> Result<(Health, Arc<Answer>), FleetError> {
    let check = |answer: &Answer| match answer.report.scope {
        Scope::Fleet => Ok(()),
        Scope::Host if fleet.fleet().is_none() => Err(FleetError::NoFleet),
        Scope::Host => Err(FleetError::Pending),
    };
    check(answer)?;
    let host = fleet.of_host(name)?;
    host.reach(asked, FLEET_TIMEOUT)?;
    let answer = host.answer();
    check(&answer).map(|()| (host, answer))
}

fn status_for(error: &FleetError) -> StatusCode {
    match error {
        FleetError::NoSuchHost => StatusCode::NOT_FOUND,
        FleetError::NoFleet => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn deep(answer: &Answer, query: &str) -> Response {
    let status = |report: &DeepReport| StatusCode::from_u16(report.status.http_code()).unwrap_or_default();
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).unwrap_or_default();
    match pairs.iter().find(|(key, _)| key == "route").map(|(_, route)| answer.for_route(route)) {
        None => json(status(&answer.report), answer.json.clone()),
        Some(Some(report)) => json(status(&report), serde_json::to_string(&report).unwrap_or_default()),
        Some(None) => json(StatusCode::UNPROCESSABLE_ENTITY, r#"{"error":"there is no such route"}"#.into()),
    }
}

fn ready(report: &DeepReport, with_warnings: bool) -> Response {
    // A bad edit to the config must not pull a pod whose workers still serve.
    let ready = report.status != Status::Fail || report.workers.live > 0;
    let body = if with_warnings {
        json!({ "ready": ready, "warnings": report.shortened().warnings })
    } else {
        json!({ "ready": ready })
    };
    json(if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, body.to_string())
}
