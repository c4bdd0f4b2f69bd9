//! `POST /v1/traces`, beside a handler that decodes each post with OpenTelemetry's messages and inserts a row a span.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use nix::sys::signal::Signal;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use serde_json::json;

use crate::rivals::plain_database;
use crate::support::{Span, Store, free_port, json_export, protobuf_export};
use crate::{compare, medians, role};

const POSTS: usize = 200;
/// Each has an agent's span and a call's, so a post is an exporter's default batch of 512.
const TRACES_PER_POST: usize = 256;
const SPANS: usize = POSTS * TRACES_PER_POST * 2;
const CONNECTIONS: usize = 4;

pub fn traces() {
    let protobuf = ("protobuf", "application/x-protobuf", protobuf_export as fn(&[Span]) -> Vec<u8>);
    for (name, content_type, export) in [protobuf, ("JSON", "application/json", json_export)] {
        let bodies: Vec<Bytes> = (0..POSTS).map(|_| export(&batch()).into()).collect();
        let [ours, theirs] = medians(5, || [serve(content_type, &bodies), rival(content_type, &bodies)]);
        let path = format!("POST /v1/traces, {name} spans with 4 KB prompts");
        compare(&path, ours, ("axum, a row a span", theirs), "2x");
    }
}

fn batch() -> Vec<Span> {
    let text = "Sum up the customer's last three tickets, and say what to do next.\n".repeat(60);
    let prompt = json!([{ "role": "user", "parts": [{ "type": "text", "content": text }] }]).to_string();
    let turn = |number: usize| {
        let attributes = |operation| {
            json!({
                "gen_ai.operation.name": operation, "gen_ai.agent.name": "support", "gen_ai.input.messages": prompt,
                "gen_ai.provider.name": "acme", "gen_ai.request.model": format!("model-{}", number % 4),
                "gen_ai.response.model": format!("model-{}-0305", number % 4), "gen_ai.response.id": format!("r{number}"),
                "gen_ai.response.finish_reasons": ["stop"], "gen_ai.output.messages": "Refund the order.",
                "gen_ai.usage.input_tokens": 1000 + number, "gen_ai.usage.output_tokens": number,
                "server.address": "api.acme.example", "server.port": 443,
            })
        };
        let agent = Span::root("invoke_agent support", attributes("invoke_agent"));
        [agent.child("chat", attributes("chat")).kind(Span::CLIENT), agent]
    };
    (0..TRACES_PER_POST).flat_map(turn).collect()
}

/// Spans a second, up to the stop that commits the last of them.
fn serve(content_type: &str, bodies: &[Bytes]) -> f64 {
    let store = Store::new();
    let mut served = store.serve(&[]);
    let start = Instant::now();
    post_all(&served.url("/v1/traces"), content_type, bodies);
    served.process.signal(Signal::SIGTERM);
    assert_eq!(served.process.wait(), Some(0));
    let rate = SPANS as f64 / start.elapsed().as_secs_f64();
    assert_eq!(store.number("SELECT sum(n) FROM decision_counts") as usize, SPANS / 2);
    rate
}

fn rival(content_type: &str, bodies: &[Bytes]) -> f64 {
    let (store, port) = (Store::new(), free_port().to_string());
    let mut server = role(&["traces", store.db.to_str().unwrap(), &port], &[]);
    assert_eq!(server.read_line(), "ready");
    let start = Instant::now();
    post_all(&format!("http://127.0.0.1:{port}/v1/traces"), content_type, bodies);
    let rate = SPANS as f64 / start.elapsed().as_secs_f64();
    assert_eq!(store.number("SELECT count(*) FROM spans") as usize, SPANS);
    rate
}

#[tokio::main(flavor = "current_thread")]
async fn post_all(url: &str, content_type: &str, bodies: &[Bytes]) {
    let (client, mut senders) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), tokio::task::JoinSet::new());
    for share in bodies.chunks(POSTS / CONNECTIONS) {
        let request = |body: &Bytes| client.post(url).header(CONTENT_TYPE, content_type).body(body.clone());
        let requests: Vec<_> = share.iter().map(request).collect();
        senders.spawn(async {
            for request in requests {
                assert_eq!(request.send().await.unwrap().status(), 200);
            }
        });
    }
    senders.join_all().await;
}

/// The alternative. It stores no prompt, joins nothing, and may use every core.
#[tokio::main(flavor = "current_thread")]
pub async fn serve_rival(path: &str, port: u16) {
    let sql = plain_database(path);
    sql.execute_batch(
        "CREATE TABLE spans (trace_id, id, parent_id, start_ns, end_ns, status, operation, model, input_tokens, output_tokens);
         CREATE INDEX spans_by_time ON spans (end_ns)",
    )
    .unwrap();
    let sql = Arc::new(Mutex::new(sql));
    let handle = async move |headers: HeaderMap, body: Bytes| {
        let work = move || {
            let request = match headers[CONTENT_TYPE].as_bytes() {
                b"application/json" => serde_json::from_slice(&body).unwrap(),
                _ => ExportTraceServiceRequest::decode(body).unwrap(),
            };
            insert(&sql.lock().unwrap(), &request);
        };
        tokio::task::spawn_blocking(work).await.unwrap();
    };
    let routes = Router::new().route("/v1/traces", post(handle)).layer(DefaultBodyLimit::disable());
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    println!("ready");
    axum::serve(listener, routes).await.unwrap();
}

fn insert(sql: &rusqlite::Connection, request: &ExportTraceServiceRequest) {
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut insert = sql.prepare_cached("INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)").unwrap();
    let scopes = request.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
    for span in scopes.flat_map(|scope| &scope.spans) {
        let value =
            |key: &str| span.attributes.iter().find(|pair| pair.key == key)?.value.as_ref()?.value.as_ref();
        let text = |key| if let Some(Value::StringValue(text)) = value(key) { Some(text) } else { None };
        let number = |key| if let Some(Value::IntValue(number)) = value(key) { Some(number) } else { None };
        let row = (
            &span.trace_id,
            &span.span_id,
            &span.parent_span_id,
            span.start_time_unix_nano as i64,
            span.end_time_unix_nano as i64,
            span.status.as_ref().map(|status| status.code),
            text("gen_ai.operation.name"),
            text("gen_ai.request.model"),
            number("gen_ai.usage.input_tokens"),
            number("gen_ai.usage.output_tokens"),
        );
        insert.execute(row).unwrap();
    }
    sql.execute_batch("COMMIT").unwrap();
}
