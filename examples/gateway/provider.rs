//! A mock provider that keeps its own count of the calls it fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::worker::MODELS;

/// What happens to calls for the first model. The others always answer.
#[derive(Default)]
pub struct Provider {
    pub breaks_streams: AtomicBool,
    pub rate_limits: AtomicBool,
    pub failures: AtomicU32,
}

pub fn router(provider: Arc<Provider>) -> Router {
    Router::new().route("/", post(complete)).with_state(provider)
}

async fn complete(State(provider): State<Arc<Provider>>, Json(request): Json<Value>) -> Response {
    let fails = |switch: &AtomicBool| {
        let fails = request["model"] == MODELS[0] && switch.load(Ordering::SeqCst);
        provider.failures.fetch_add(fails.into(), Ordering::SeqCst);
        fails
    };
    let error =
        |kind: &str| json!({ "type": "error", "error": { "type": kind, "message": "Try again later." } });
    if fails(&provider.rate_limits) {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "45")], Json(error("rate_limit_error")))
            .into_response();
    }
    let served = request["model"]
        .as_str()
        .and_then(|id| id.split_once('/'))
        .map(|(_, name)| format!("{name}-2026-03-05"));
    let reply = |key: &str| json!({ "model": served, "choices": [{ key: { "role": "assistant", "content": "pong" } }] });
    if request["stream"] != true {
        let mut answer = reply("message");
        answer["usage"] = json!({ "prompt_tokens": 6000, "prompt_tokens_details": { "cached_tokens": 5000 }, "completion_tokens": 300, "cost": 0.0066 });
        return Json(answer).into_response();
    }
    let end =
        if fails(&provider.breaks_streams) { error("overloaded_error").to_string() } else { "[DONE]".into() };
    ([("content-type", "text/event-stream")], format!("data: {}\n\ndata: {end}\n\n", reply("delta")))
        .into_response()
}
