//! The routes, as a plain function from a request to its response.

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
use crate::clock::Micros;
use crate::health::{Access, Answer, DeepReport, Health, Scope, Status};
use crate::render::Query;
use crate::store::{Reader, ReaderPool, StoreError};
use crate::sync::Cancel;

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

/// Makes a response from history, given the probe's answer, the query string and the time.
type Render = fn(&Reader, &Answer, &str, Micros) -> Result<Response, StoreError>;
type OnError = fn(&Answer, &str, &StoreError) -> Response;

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
                history(&self.scrapes, health, query, wait, metrics::metrics, metrics::unavailable).await
            }
            Route::Models => {
                history(&self.reads, health, query, wait, models::models, models::unavailable).await
            }
            // Relative, so that it also works under a proxy's prefix.
            Route::PageWithSlash if query.is_empty() => redirect("../ui"),
            Route::PageWithSlash => redirect(&format!("../ui?{query}")),
            Route::Page => history(&self.reads, health, query, wait, page::page, page::unavailable).await,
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
    asked: &Health,
    query: String,
    wait: Wait<'_>,
    render: Render,
    on_error: OnError,
) -> Response {
    let answer = wait.probe(asked).await;
    let health = if answer.report.scope == Scope::Host { asked.host() } else { asked };
    let outcome = match &answer.reading {
        Ok(_) => {
            let (answer, query, now) = (answer.clone(), query.clone(), health.clock().now());
            let fleet = health.clone();
            let read = move |reader: &Reader| {
                // A bad period is for `render` to refuse.
                if let Ok(Ok(period)) =
                    serde_urlencoded::from_str::<Query>(&query).map(|period| period.asked(now))
                {
                    fleet.reach(period, FLEET_TIMEOUT).map_err(|_| StoreError::Timeout)?;
                }
                render(reader, &answer, &query, now)
            };
            reads.run(health, wait, read).await
        }
        Err(error) => Err(error.clone()),
    };
    let error = match outcome {
        Ok(response) => return response,
        Err(error) => error,
    };
    // The fault may have begun during the read, so the earlier answer would hide it.
    let answer = if answer.reading.is_ok() { wait.probe(asked).await } else { answer };
    let response = on_error(&answer, &query, &error);
    if response.status().is_success() { response } else { retry_after(5, response) }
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
