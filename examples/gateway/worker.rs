//! One worker of the gateway. This is the file to copy from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use gwhealth::diagnostic::{Diagnostic, ErrorCode, Evidence, Failure, ProviderError, Reason};
use gwhealth::{
    Access, Call, Decision, Health, ModelChain, Peer, Recorder, Routing, Tracks, Unanswered, Usage,
};
use serde_json::{Map, Value};
use tokio::net::TcpListener;

pub const MODELS: [&str; 2] = ["anthropic/claude-sonnet-4-6", "openai/gpt-5.4"];
const ROUTE: &str = "chat";
/// A real gateway looks this up in its own config, by the key that the client sent.
const CLIENT: &str = "demo-team";
const MAX_ANSWER_BYTES: usize = 64 << 20;

struct Gateway {
    client: reqwest::Client,
    provider: reqwest::Url,
    /// `None` only to measure what recording costs.
    recorder: Option<Recorder>,
}

pub async fn serve(
    listener: TcpListener,
    provider: reqwest::Url,
    records: bool,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    // Both find the store through $GWHEALTH_DB.
    let chain = ModelChain::new(MODELS[0]).with_fallbacks(&MODELS[1..]);
    let routing = Routing::from(chain.clone()).with_route(ROUTE, chain);
    let recorder =
        records.then(|| Recorder::builder().model(routing).auth_mode("none").tracks(Tracks::ALL).start());
    let health = gwhealth::http::router(Health::builder().build(), Access::from_env());
    gwhealth::diagnostic::warm_up();

    let client = reqwest::Client::builder().no_proxy().read_timeout(Duration::from_secs(60)).build()?;
    let gateway = Arc::new(Gateway { client, provider, recorder });
    let app =
        Router::new().route("/v1/chat/completions", post(complete)).merge(health).with_state(gateway.clone());
    tokio::select! {
        served = axum::serve(listener, app.into_make_service_with_connect_info::<Peer>()) => served?,
        () = send_heartbeats(&gateway) => {}
        () = stop => {}
    }
    Ok(())
}

/// From the runtime, so that a worker whose runtime hangs shows as lost.
async fn send_heartbeats(gateway: &Gateway) {
    loop {
        gateway.recorder.iter().for_each(Recorder::heartbeat);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn complete(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Response {
    let Ok(mut request) = serde_json::from_slice::<Map<String, Value>>(&body) else {
        return (StatusCode::BAD_REQUEST, "The body must be a JSON object.").into_response();
    };
    let (start, mut last_reason) = (Instant::now(), None::<Reason>);
    for model in MODELS {
        request.insert("model".into(), model.into());
        let decision = Decision {
            route: Some(ROUTE),
            client: Some(CLIENT),
            fallback_reason: last_reason.map(Reason::as_str),
            ..Decision::new(model)
        };
        // If the client leaves, axum drops this future and the call with it.
        let mut call = gateway.recorder.as_ref().map(|recorder| recorder.call(decision));
        call.iter_mut().for_each(|call| call.set_request_start(start));
        match forward(&gateway, model, &request, start, &mut call).await {
            Ok(response) => return response,
            Err(diagnostic) => {
                call.into_iter().for_each(|call| call.failed(diagnostic));
                last_reason = Some(log_failure(diagnostic));
            }
        }
    }
    gateway.record_unanswered(start, last_reason);
    (StatusCode::BAD_GATEWAY, "No model could answer.").into_response()
}

/// Takes the call if it succeeds. The call is answered only once the whole answer has arrived.
async fn forward(
    gateway: &Arc<Gateway>,
    model: &str,
    request: &Map<String, Value>,
    start: Instant,
    call: &mut Option<Call>,
) -> Result<Response, Diagnostic> {
    let body = Bytes::from(serde_json::to_vec(request).unwrap_or_default());
    let evidence = Evidence::new().model(model).request(&body);
    let sent = gateway
        .client
        .post(gateway.provider.clone())
        .header("content-type", "application/json")
        .body(body.clone());
    let Ok(response) = sent.send().await.map(axum::http::Response::from) else {
        return Err(evidence.failure(Failure::Transport).diagnose());
    };
    if !response.status().is_success() {
        let seconds =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some((call, seconds)) = call.as_mut().zip(seconds) {
            call.set_retry_after(Duration::from_secs(seconds));
        }
        return Err(evidence.read(response).await);
    }
    let (head, body) = response.map(Body::new).into_parts();
    let evidence = evidence.status(head.status);
    if request.get("stream") != Some(&Value::Bool(true)) {
        let cut = |_| evidence.failure(Failure::Transport).error_code(ErrorCode::Truncated).diagnose();
        let answer = axum::body::to_bytes(body, MAX_ANSWER_BYTES).await.map_err(cut)?;
        call.take().into_iter().for_each(|call| record_answer(call, &answer));
        return Ok(Response::from_parts(head, answer.into()));
    }
    let Some(call) = call.take() else { return Ok(Response::from_parts(head, body)) };
    // Once content has gone out it is too late to fall back, so a stream that dies leaves its client unanswered.
    let gateway = gateway.clone();
    let body = call.watch(evidence, body, move |diagnostic| {
        gateway.record_unanswered(start, Some(log_failure(diagnostic)))
    });
    Ok(Response::from_parts(head, Body::new(body)))
}

fn record_answer(mut call: Call, answer: &[u8]) {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let usage = &answer["usage"];
    call.set_served_model(answer["model"].as_str().unwrap_or_default());
    call.set_usage(Usage {
        input_tokens: usage["prompt_tokens"].as_u64(),
        cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64(),
        output_tokens: usage["completion_tokens"].as_u64(),
        cost_usd: usage["cost"].as_f64(),
    });
    call.answered();
}

/// Making the error logs its diagnostic.
fn log_failure(diagnostic: Diagnostic) -> Reason {
    ProviderError::new("The model could not answer.", diagnostic).diagnostic().reason
}

impl Gateway {
    fn record_unanswered(&self, start: Instant, reason: Option<Reason>) {
        if let Some(recorder) = &self.recorder {
            recorder.record_unanswered(Unanswered {
                route: Some(ROUTE),
                reason,
                client: Some(CLIENT),
                request_duration: Some(start.elapsed()),
                ..Unanswered::default()
            });
        }
    }
}
