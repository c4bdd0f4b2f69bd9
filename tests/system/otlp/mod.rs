//! `POST /v1/traces`.

mod gateways;
mod wire;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const JSON: &str = "Content-Type: application/json";
const PROTOBUF: &str = "Content-Type: application/x-protobuf";
const CALLS: &str =
    "SELECT (SELECT count(*) FROM decisions), (SELECT count(*) FROM errors), count(*) FROM unanswered";

/// The status, the head in lower case, and the body.
fn post(address: SocketAddr, headers: &[&str], body: &[u8]) -> (u16, String, Vec<u8>) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (headers, length) = (headers.join("\r\n"), body.len());
    let head = format!(
        "POST /v1/traces HTTP/1.0\r\nHost: localhost\r\n{headers}\r\nContent-Length: {length}\r\n\r\n"
    );
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
    let mut reply = Vec::new();
    let _ = stream.read_to_end(&mut reply);
    let body = reply.split_off(reply.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(reply).unwrap().to_lowercase();
    (head[9..12].parse().unwrap(), head, body)
}

#[track_caller]
fn accept(served: &Served, spans: &[Span]) {
    let (status, _, body) = post(served.address, &[PROTOBUF], &protobuf_export(spans));
    assert_eq!((status, body), (200, Vec::new()));
}

/// A clean stop counts every span that waits.
fn stop(mut served: Served) -> String {
    served.process.signal(Signal::SIGTERM);
    assert_eq!(served.process.wait(), Some(0));
    served.log.lock().unwrap().clone()
}

fn chat(model: &str) -> Value {
    json!({ "gen_ai.operation.name": "chat", "gen_ai.provider.name": "acme", "gen_ai.request.model": model })
}

fn with(mut attributes: Value, more: Value) -> Value {
    attributes.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    attributes
}

#[test]
fn healthy_traffic_with_no_config_is_ok() {
    let store = Store::new();
    let served = store.serve(&[]);
    accept(&served, &[(); 20].map(|()| Span::root("chat", chat("large"))));
    eventually("the calls", || store.sql(CALLS) == "20|0|0");
    let report = served.deep();
    assert_eq!((&report["status"], &report["verdict"]), (&json!("ok"), &json!("ok")), "{report}");
    assert_eq!(served.get("/ready").status, 200);
}

#[test]
fn a_repeat_counts_once_also_when_it_is_split_or_comes_after_a_restart() {
    let store = Store::new();
    let (served, spans) = (store.serve(&[]), [(); 3].map(|()| Span::root("chat", chat("large"))));
    for spans in [&spans[..], &spans[..], &spans[1..]] {
        accept(&served, spans);
    }
    stop(served);
    let served = store.serve(&[]);
    accept(&served, &spans);
    stop(served);
    assert_eq!(store.sql(CALLS), "3|0|0");
}

#[test]
fn a_name_that_the_config_or_the_store_has_needs_no_answer() {
    let store = Store::new();
    store.record([answer("acme/earlier", now())]);
    let served = store.serve(&["--config", &store.config()]);
    accept(&served, &["large", "earlier", "typed"].map(|model| Span::root("chat", chat(model)).failed("")));
    stop(served);
    assert_eq!(store.sql("SELECT model_id FROM errors ORDER BY 1"), "acme/earlier\nacme/large\nother");
}

#[test]
fn while_the_store_is_locked_exporters_are_told_to_retry_and_nothing_is_lost() {
    let store = Store::new();
    let served = store.serve(&[]);
    let shell = Shell::holding_write_lock(&store.db);
    let (mut spans, mut refusal) = (Vec::new(), String::new());
    eventually("a refusal", || {
        spans.push(Span::root("chat", chat("large")));
        let (status, head, _) =
            post(served.address, &[PROTOBUF], &protobuf_export(&spans[spans.len() - 1..]));
        refusal = head;
        status == 503
    });
    assert!(refusal.contains("retry-after: 1"), "{refusal}");
    drop(shell);
    let again = protobuf_export(&spans[spans.len() - 1..]);
    eventually("the retry", || post(served.address, &[PROTOBUF], &again).0 == 200);
    stop(served);
    assert_eq!(store.sql(CALLS), format!("{}|0|0", spans.len()));
}

#[test]
fn a_stop_that_loses_spans_to_a_locked_store_says_so_and_fails() {
    let store = Store::new();
    let mut served = store.serve(&[]);
    let _shell = Shell::holding_write_lock(&store.db);
    accept(&served, &[Span::root("chat", chat("large"))]);
    served.process.signal(Signal::SIGTERM);
    assert_eq!(served.process.wait(), Some(1));
    eventually("the message", || served.log.lock().unwrap().contains("the last spans were not stored"));
}

#[test]
fn no_text_but_the_listed_names_reaches_a_file_the_log_or_a_response() {
    let store = Store::new();
    let served = store.serve(&[]);
    let private = json!({
        "gen_ai.input.messages": "MARKER", "gen_ai.output.messages": [{ "content": "MARKER" }], "MARKER": 1,
        "gen_ai.system_instructions": "MARKER", "user.id": "MARKER", "url.full": "MARKER", "server.address": "MARKER",
        "gen_ai.response.id": "MARKER", "llm.invocation_parameters": r#"{"user":"MARKER"}"#, "error.type": "MARKER",
        "gen_ai.response.finish_reasons": ["MARKER"], "gen_ai.usage.input_tokens": "MARKER",
    });
    let typed = json!({
        "gen_ai.operation.name": "MARKER", "gen_ai.request.model": "MARKER", "gen_ai.provider.name": "MARKER",
        "gen_ai.agent.name": "MARKER", "gen_ai.response.model": "MARKER", "litellm.model_group": "MARKER",
    });
    let root = Span::root("MARKER", private.clone()).kind(Span::SERVER);
    let exception = json!({ "exception.type": "MARKER", "exception.message": "MARKER", "exception.stacktrace": "MARKER" });
    let mut spans = [
        root.child("MARKER", with(private.clone(), with(typed.clone(), json!({ "gen_ai.agent.name": "" }))))
            .during(0, 9)
            .failed("MARKER"),
        root.child("MARKER", with(private.clone(), chat("large")))
            .during(10, 20)
            .event("MARKER", typed.clone()),
        Span::root("MARKER", with(private, typed))
            .failed("Error code: 429 - MARKER")
            .event("exception", exception),
        root,
    ];
    spans.iter_mut().for_each(|span| span.0["traceState"] = "vendor=MARKER".into());
    let mut said = post(served.address, &[JSON], &json_export(&spans)).2;
    for bad in [
        r#"{"resourceSpans":"MARKER"}"#,
        r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"MARKER"}]}]}]}"#,
    ] {
        said.extend([JSON, PROTOBUF].map(|kind| post(served.address, &[kind], bad.as_bytes()).2).concat());
    }
    eventually("the calls", || store.sql(CALLS) == "1|2|1");
    for path in ["/health/deep", "/health/models", "/health/ui", "/metrics"] {
        said.extend(served.get(path).body.bytes());
    }
    said.extend(stop(served).bytes());
    said.extend(store.file_names().iter().flat_map(|name| std::fs::read(store.file(name)).unwrap()));
    assert!(!String::from_utf8_lossy(&said).contains("MARKER"));
}

#[test]
fn sampling_is_noticed_where_the_spans_show_it() {
    let store = Store::new();
    let served = store.serve(&[]);
    let post_with = |state: &str| {
        let mut span = Span::root("chat", chat("large"));
        span.0["traceState"] = state.into();
        accept(&served, &[span]);
    };
    let is_told = || served.deep()["notices"].to_string().contains(r#""code":"sampled""#);
    post_with("ot=th:0");
    assert!(!is_told());
    post_with("vendor=1,ot=rv:0123456789abcd;th:c");
    assert!(is_told());
}

#[tokio::test]
async fn an_axum_app_can_offer_every_route_that_serve_has() {
    let store = Store::new();
    let server = gwhealth::http::Server::new(store.health().build(), gwhealth::Access::default()).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, app) = (listener.local_addr().unwrap(), server.router());
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<gwhealth::Peer>()).into_future(),
    );
    let ask = move || {
        let send = |target, host| request(address, target, &[host, JSON], r#"{"type":"error"}"#).status;
        let traces = post(address, &[JSON], &json_export(&[Span::root("chat", chat("large"))])).0;
        let local =
            ["POST /v1/events", "GET /", "GET /metrics"].map(|target| send(target, "Host: localhost"));
        (traces, local, send("POST /v1/traces", "Host: example.com"))
    };
    assert_eq!(tokio::task::spawn_blocking(ask).await.unwrap(), (200, [200, 307, 200], 401));
    server.close().await.unwrap();
    assert_eq!(store.sql(CALLS), "1|1|0");
}
