//! The encodings, the answers and the limits.

use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;

use super::*;

const GZIP: &str = "Content-Encoding: gzip";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn both_encodings_are_taken_plain_or_with_gzip_and_answered_in_kind() {
    let store = Store::new();
    let served = store.serve(&[]);
    let span = || [Span::root("chat", with(chat("large"), json!({ "gen_ai.usage.output_tokens": 7 })))];
    for (kind, export, success) in
        [(JSON, json_export as fn(&[Span]) -> _, "{}"), (PROTOBUF, protobuf_export, "")]
    {
        for (headers, body) in
            [(&[kind][..], export(&span())), (&[kind, GZIP], gzip(&export(&span()))), (&[kind], export(&[]))]
        {
            let (status, head, body) = post(served.address, headers, &body);
            assert_eq!((status, &body[..]), (200, success.as_bytes()), "{headers:?}");
            assert!(head.contains(&kind.to_lowercase()), "{head}");
        }
    }
    stop(served);
    assert_eq!(
        store.sql("SELECT count(*), sum(output_tokens), sum(duration_ms) FROM decisions"),
        "4|28|4000"
    );
}

#[test]
fn json_is_read_as_each_exporter_writes_it() {
    let store = Store::new();
    let served = store.serve(&[]);
    let body = r#"{"unknown":[{}],"resourceSpans":[{"scopeSpans":null},{"scopeSpans":[{"spans":[{
        "traceId":"0123456789ABCDEF0123456789abcdef","spanId":"00000000000000A1","parentSpanId":"","kind":"SPAN_KIND_CLIENT",
        "startTimeUnixNano":1e18,"endTimeUnixNano":"1000000000250000000","status":null,"events":null,"attributes":[
          {"value":{"stringValue":"acme\/large"},"key":"gen_ai.request.model"},
          {"key":"gen_ai.prompt","value":{"stringValue":"cut \ud83d"}}, {"key":"empty","value":{}},
          {"key":"gen_ai.usage.input_tokens","value":{"intValue":12}}]}]}]}]}"#;
    let body = body
        .replace("1e18", &format!("{}e9", now() as u64 - 1))
        .replace("1000000000250", &format!("{}250", now() as u64));
    assert_eq!(
        post(served.address, &["Content-Type: Application/JSON; charset=utf-8"], body.as_bytes()).0,
        200
    );
    stop(served);
    assert_eq!(
        store.sql("SELECT model_id, input_tokens, duration_ms > 1000 FROM decisions"),
        "acme/large|12|1"
    );
}

#[test]
fn spans_without_valid_ids_are_a_partial_success() {
    let store = Store::new();
    let served = store.serve(&[]);
    let mut spans = vec![Span::root("chat", chat("large")); 201];
    spans[1..].iter_mut().for_each(|span| span.0["spanId"] = "abcd".into());
    let (status, _, body) = post(served.address, &[PROTOBUF], &protobuf_export(&spans));
    let partial = ExportTraceServiceResponse::decode(&body[..]).unwrap().partial_success.unwrap();
    assert_eq!((status, partial.rejected_spans, partial.error_message.contains("span id")), (200, 200, true));
    let body: Value = serde_json::from_slice(&post(served.address, &[JSON], &json_export(&spans)).2).unwrap();
    assert_eq!(body["partialSuccess"]["rejectedSpans"], "200");
    stop(served);
    assert_eq!(store.sql(CALLS), "1|0|0");
}

#[test]
fn a_bad_post_is_refused_whole_with_a_status_that_is_not_retried() {
    let store = Store::new();
    let served = store.serve(&[]);
    let good = [Span::root("chat", chat("large"))];
    let cut = |body: Vec<u8>| body[..body.len() - 3].to_vec();
    let nested = (0..33).fold(json!("deep"), |inner, _| json!([inner]));
    let nested = [Span::root("chat", with(chat("large"), json!({ "gen_ai.input.messages": nested })))];
    let endless = format!(
        r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{{"attributes":[{{"value":{}"#,
        r#"{"arrayValue":{"values":["#.repeat(100_000)
    );
    let empty_spans = [&b"\x0a\x84\x80\x10\x12\x80\x80\x10"[..], &b"\x12\x00".repeat(1 << 17)].concat();
    // Gzip members can follow each other, so this unpacks to a gibibyte.
    let bomb = gzip(&vec![0; 1 << 20]).repeat(1024);
    for (headers, body, status, cause) in [
        (&[JSON][..], cut(json_export(&good)), 400, "ExportTraceServiceRequest"),
        (&[JSON], b"[]".into(), 400, "ExportTraceServiceRequest"),
        (&[PROTOBUF], cut(protobuf_export(&good)), 400, "ExportTraceServiceRequest"),
        (&[PROTOBUF], json_export(&good), 400, "ExportTraceServiceRequest"),
        (&[PROTOBUF, GZIP], cut(gzip(&protobuf_export(&good))), 400, "not valid gzip"),
        (&[JSON], json_export(&nested), 400, "nests"),
        (&[PROTOBUF], protobuf_export(&nested), 400, "nests"),
        (&[JSON], endless.into(), 400, "nests"),
        (&[PROTOBUF], empty_spans, 413, "100000 spans"),
        (&[PROTOBUF, GZIP], bomb, 413, "64 MiB"),
        (&[PROTOBUF, "Content-Encoding: zstd"], Vec::new(), 415, "gzip"),
        (&["Content-Type: application/grpc"], Vec::new(), 415, "application/x-protobuf"),
        (&[PROTOBUF, "X-Forwarded-For: 192.0.2.1"], protobuf_export(&good), 401, ""),
    ] {
        let reply = post(served.address, headers, &body);
        let said = String::from_utf8_lossy(&reply.2);
        assert!(reply.0 == status && said.contains(cause), "{headers:?} {cause}: {} {said}", reply.0);
    }
    assert_eq!(served.get("/v1/traces").status, 405);
    stop(served);
    assert_eq!(store.sql(CALLS), "0|0|0");
}
