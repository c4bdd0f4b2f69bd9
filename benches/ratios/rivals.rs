//! What a team would write instead: one INSERT an event, or a handler over Redis.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::routing::{get, post};
use axum::{Json, Router};
use rusqlite::{Connection, params};
use serde::Deserialize;
use serde_json::json;

use crate::redis_server::client;
use crate::support::{TIMEOUT, now};

pub const INSERT: &str =
    "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

pub fn plain_database(path: &str) -> Connection {
    let sql = Connection::open(path).unwrap();
    sql.busy_timeout(TIMEOUT).unwrap();
    sql.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
         CREATE TABLE IF NOT EXISTS events (at_us, kind, worker, model_id, requested_model_id, reason, status,
                                            route, deployment, duration_ms, first_token_ms, request_ms, retry_after_ms,
                                            served_model_id, client, input_tokens, cached_tokens, output_tokens, cost_usd);
         CREATE INDEX IF NOT EXISTS events_by_time ON events (at_us)",
    )
    .unwrap();
    sql
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Posted<'a> {
    r#type: &'a str,
    worker: &'a str,
    model_id: &'a str,
    requested_model_id: Option<&'a str>,
    fallback_reason: Option<&'a str>,
    status: Option<u16>,
    route: &'a str,
    deployment: &'a str,
    duration_ms: u32,
    first_token_ms: Option<u32>,
    request_ms: Option<u32>,
    retry_after_ms: Option<u32>,
    served_model_id: Option<&'a str>,
    client: Option<&'a str>,
    input_tokens: Option<u32>,
    cached_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cost_usd: Option<f64>,
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(rival: &str, target: &str, port: u16) {
    let routes = if rival == "insert" { inserting(target) } else { reading_redis(target).await };
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    println!("ready");
    axum::serve(listener, routes).await.unwrap();
}

/// It inserts right on the runtime's thread, which is quicker than handing the work to another.
fn inserting(path: &str) -> Router {
    let sql = Arc::new(Mutex::new(plain_database(path)));
    let insert = async move |body: Bytes| {
        let event: Posted = serde_json::from_slice(&body).unwrap();
        let at = (now() * 1e6) as i64;
        let row = params![
            at,
            event.r#type,
            event.worker,
            event.model_id,
            event.requested_model_id,
            event.fallback_reason,
            event.status,
            event.route,
            event.deployment,
            event.duration_ms,
            event.first_token_ms,
            event.request_ms,
            event.retry_after_ms,
            event.served_model_id,
            event.client,
            event.input_tokens,
            event.cached_tokens,
            event.output_tokens,
            event.cost_usd,
        ];
        sql.lock().unwrap().prepare_cached(INSERT).unwrap().execute(row).unwrap();
        Json(json!({ "accepted": 1, "rejected": [] }))
    };
    Router::new().route("/v1/events", post(insert))
}

/// It leaves out the config file and the warnings, and asks for the rest in one round trip.
async fn reading_redis(socket: &str) -> Router {
    let redis = client(socket).get_multiplexed_async_connection().await.unwrap();
    let deep = async move || {
        let (mut ask, since) = (redis::pipe(), ((now() - 3600.0) * 1e6) as u64);
        for key in ["errors", "fallbacks"] {
            ask.cmd("ZCOUNT").arg(key).arg(since).arg("+inf");
        }
        for key in ["errors", "fallbacks", "answers"] {
            ask.cmd("ZRANGE").arg(key).arg(-1).arg(-1).arg("WITHSCORES");
        }
        type Texts = Vec<String>;
        let (errors, fallbacks, error, fallback, answer, workers): (u64, u64, Texts, Texts, Texts, Texts) =
            ask.cmd("HGETALL").arg("workers").query_async(&mut redis.clone()).await.unwrap();
        let decision = if fallback.get(1) > answer.get(1) { fallback } else { answer };
        Json(json!({
            "status": "ok", "recentErrorCount": errors.min(1000), "recentFallbackCount": fallbacks.min(1000),
            "lastError": error, "lastRoutingDecision": decision, "workers": workers,
        }))
    };
    Router::new().route("/health/deep", get(deep))
}
