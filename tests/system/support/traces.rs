//! Spans as OTLP's JSON gives them. OpenTelemetry's own messages turn them into protobuf.

use std::sync::atomic::{AtomicU64, Ordering};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use super::now;

#[derive(Clone)]
pub struct Span(pub Value);

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn any_value(value: &Value) -> Value {
    match value {
        Value::Array(list) => {
            json!({ "arrayValue": { "values": list.iter().map(any_value).collect::<Vec<_>>() } })
        }
        Value::Object(_) => json!({ "kvlistValue": { "values": key_values(value) } }),
        Value::Bool(_) => json!({ "boolValue": value }),
        Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
        Value::Number(number) => json!({ "intValue": number.to_string() }),
        Value::String(_) | Value::Null => json!({ "stringValue": value }),
    }
}

fn key_values(attributes: &Value) -> Vec<Value> {
    let pairs = attributes.as_object().unwrap().iter();
    pairs.map(|(key, value)| json!({ "key": key, "value": any_value(value) })).collect()
}

impl Span {
    pub const SERVER: u8 = 2;
    pub const CLIENT: u8 = 3;

    /// The root of a new trace. It took a second, and ended a few seconds ago.
    pub fn root(name: &str, attributes: Value) -> Self {
        let start = (now() as u64 - 5) * 1_000_000_000;
        let span = json!({
            "traceId": format!("{:032x}", new_id()), "spanId": format!("{:016x}", new_id()), "name": name, "kind": 1,
            "startTimeUnixNano": start.to_string(), "attributes": key_values(&attributes), "events": [],
        });
        Self(span).during(0, 1000)
    }

    /// It takes as long as its parent.
    pub fn child(&self, name: &str, attributes: Value) -> Self {
        let mut child = Self::root(name, attributes);
        for key in ["traceId", "startTimeUnixNano", "endTimeUnixNano"] {
            child.0[key] = self.0[key].clone();
        }
        child.0["parentSpanId"] = self.0["spanId"].clone();
        child
    }

    /// In milliseconds after its present start.
    pub fn during(mut self, start: u64, end: u64) -> Self {
        let origin: u64 = self.0["startTimeUnixNano"].as_str().unwrap().parse().unwrap();
        for (key, millis) in [("startTimeUnixNano", start), ("endTimeUnixNano", end)] {
            self.0[key] = (origin + millis * 1_000_000).to_string().into();
        }
        self
    }

    pub fn kind(mut self, kind: u8) -> Self {
        self.0["kind"] = kind.into();
        self
    }

    pub fn failed(mut self, message: &str) -> Self {
        self.0["status"] = json!({ "code": 2, "message": message });
        self
    }

    pub fn event(mut self, name: &str, attributes: Value) -> Self {
        let event = json!({ "name": name, "timeUnixNano": "1", "attributes": key_values(&attributes) });
        self.0["events"].as_array_mut().unwrap().push(event);
        self
    }
}

/// The resource and the scope hold a marker, which must never be stored.
pub fn json_export(spans: &[Span]) -> Vec<u8> {
    let spans: Vec<_> = spans.iter().map(|span| &span.0).collect();
    let resource =
        json!({ "attributes": key_values(&json!({ "service.name": "MARKER", "host.name": "MARKER" })) });
    let scopes = json!([{ "scope": { "name": "MARKER" }, "spans": spans }]);
    json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": scopes }] }).to_string().into()
}

pub fn protobuf_export(spans: &[Span]) -> Vec<u8> {
    serde_json::from_slice::<ExportTraceServiceRequest>(&json_export(spans)).unwrap().encode_to_vec()
}
