//! One worker of the gateway. This is the file to copy from.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use gwhealth::diagnostic::{Diagnostic, Evidence, Failure, ProviderError};
use gwhealth::{Access, Decision, ErrorEvent, Health, ModelChain, Recorder, Tracks};
use serde_json::{Map, Value};
use tokio::net::TcpListener;

pub const MODELS: [&str; 2] = ["anthropic/claude-sonnet-4-6", "openai/gpt-5.4"];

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
    let model = ModelChain::new(MODELS[0]).with_fallbacks(&MODELS[1..]);
    let recorder =
        records.then(|| Recorder::builder().model(model).auth_mode("none").tracks(Tracks::ALL).start());
    let health = gwhealth::http::router(Health::builder().build(), Access::from_env());
    gwhealth::diagnostic::warm_up();

    let client =
        reqwest::Client::builder().no_proxy().read_timeout(std::time::Duration::from_secs(60)).build()?;
    let gateway = Arc::new(Gateway { client, provider, recorder });
    let app = Router::new().route("/v1/chat/completions", post(complete)).merge(health).with_state(gateway);
    tokio::select! {
        served = axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()) => served?,
        () = stop => {}
    }
    Ok(())
}

async fn complete(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Response {
    let Ok(mut request) = serde_json::from_slice::<Map<String, Value>>(&body) else {
        return (StatusCode::BAD_REQUEST, "The body must be a JSON object.").into_response();
    };
    let mut first_failure: Option<ProviderError> = None;
    for model in MODELS {
        request.insert("model".into(), model.into());
        match forward(&gateway, model, &request).await {
            Ok(response) => {
                let fallback_reason = first_failure.map(|error| error.diagnostic().reason.as_str());
                if let Some(recorder) = &gateway.recorder {
                    recorder.record_decision(Decision { fallback_reason, ..Decision::new(model) });
                }
                return response;
            }
            Err(diagnostic) => first_failure = first_failure.or(Some(gateway.fail(model, diagnostic))),
        }
    }
    (StatusCode::BAD_GATEWAY, "No model could answer.").into_response()
}

async fn forward(
    gateway: &Arc<Gateway>,
    model: &'static str,
    request: &Map<String, Value>,
) -> Result<Response, Diagnostic> {
    let body = serde_json::to_vec(request).unwrap_or_default();
    let evidence = Evidence::new().model(model).request(&body);
    let sent =
        gateway.client.post(gateway.provider.clone()).header("content-type", "application/json").body(body);
    let Ok(response) = sent.send().await.map(axum::http::Response::from) else {
        return Err(evidence.failure(Failure::Transport).diagnose());
    };
    if !response.status().is_success() {
        return Err(evidence.read(response).await);
    }
    // Once content has gone out it is too late to fall back, but a stream that dies is still an error.
    let (gateway, evidence) = (gateway.clone(), evidence.status(response.status()));
    Ok(response
        .map(|body| Body::new(evidence.watch(body, move |diagnostic| drop(gateway.fail(model, diagnostic))))))
}

impl Gateway {
    /// Records a failure, and logs it as the error is made.
    fn fail(&self, model: &str, diagnostic: Diagnostic) -> ProviderError {
        if let Some(recorder) = &self.recorder {
            recorder.record_error(ErrorEvent::new(model, diagnostic));
        }
        ProviderError::new("The model could not answer.", diagnostic)
    }
}
