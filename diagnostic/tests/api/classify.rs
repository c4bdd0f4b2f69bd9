use gwhealth_diagnostic::*;
use serde_json::{Value, json};

#[test]
fn each_failure_gets_its_labels_from_bytes_and_from_json() {
    let rows = include_str!("failures.txt").lines().filter(|row| !row.is_empty() && !row.starts_with('#'));
    for row in rows {
        let [status, labels, body] = row.splitn(3, " | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let evidence = Evidence::new().status(status.parse::<u16>().unwrap());
        let found = evidence.body(body).diagnose();
        let words = format!("{} {} {}", found.reason, found.error_code, found.parameter);
        assert_eq!(words.replace("unrecognized", "-"), labels, "{body}");
        if let Ok(value) = serde_json::from_str::<Value>(body) {
            assert_eq!(evidence.json(&value).diagnose(), found, "{body}");
        }
        if body.starts_with('{') {
            assert_eq!(evidence.body(&format!("\u{feff}{body}\r\n")).diagnose(), found, "{body}");
        }
    }
}

#[test]
fn no_evidence_gives_the_defaults() {
    assert_eq!(
        json!(Evidence::new().status(600).diagnose()),
        json!({
            "stage": "initial", "endpoint": "unrecognized", "stream": false, "provider": "other", "model": "other",
            "toolCount": 0, "itemCount": 0, "toolChoice": "omitted", "itemTypes": [], "opaqueState": false,
            "failure": "http", "status": "unrecognized", "errorClass": "unrecognized", "errorCode": "unrecognized",
            "parameter": "unrecognized", "reason": "unrecognized",
        })
    );
    assert_eq!(Evidence::new().endpoint(Endpoint::Models).diagnose().stage, Stage::Unrecognized);
}

#[test]
fn the_class_is_only_what_the_provider_called_it() {
    let class = |body: Value| Evidence::new().status(429).json(&body).diagnose().error_class;
    assert_eq!(class(json!({"error": {"type": "permission_error"}})), ErrorClass::ModelAccess);
    assert_eq!(class(json!({"code": "invalid-argument"})), ErrorClass::InvalidRequest);
    assert_eq!(class(json!({"error": {"type": "server_error_2"}})), ErrorClass::Unrecognized);
    assert_eq!(class(json!({"error": {"message": "Rate limit exceeded"}})), ErrorClass::Unrecognized);
}

#[test]
fn bedrock_names_the_type_in_a_header() {
    let mut headers = http::HeaderMap::new();
    headers.insert("X-Amzn-ErrorType", "ThrottlingException:http://aws.test/".parse().unwrap());
    let found = Evidence::new().headers(&headers).body("{}").diagnose();
    assert_eq!((found.error_class, found.reason), (ErrorClass::RateLimit, Reason::RateLimit));
}

#[test]
fn a_transport_failure_and_the_hosts_own_reason_come_first() {
    let timed_out = Evidence::new().failure(Failure::Transport).message("connect timed out");
    assert_eq!(timed_out.diagnose().error_code, ErrorCode::Timeout);
    assert_eq!(timed_out.diagnose().reason, Reason::Transport);
    assert_eq!(timed_out.reason(Reason::Billing).diagnose().reason, Reason::Billing);
}

#[test]
fn names_become_coarse_tags() {
    let tags = |evidence: Evidence| (evidence.diagnose().provider, evidence.diagnose().model);
    let new = Evidence::new();
    assert_eq!(tags(new.model("xai/grok-4")), (ProviderTag::Grok, ModelTag::Grok));
    assert_eq!(tags(new.model("openai/grok-4-mine")), (ProviderTag::Openai, ModelTag::Other));
    assert_eq!(
        tags(new.provider("mine").model("openai/gpt-oss-120b")),
        (ProviderTag::Other, ModelTag::GptOss)
    );
    let cloudflare = new.model("@cf/openai/gpt-oss-120b").provider("cloudflare");
    assert_eq!(tags(cloudflare), (ProviderTag::Cloudflare, ModelTag::GptOss));
}

#[test]
fn a_stream_that_fails_counts_against_the_model() {
    let labels = |evidence: Evidence| (evidence.diagnose().reason, evidence.diagnose().error_code);
    let stream = Evidence::new().status(200).failure(Failure::Stream);
    assert_eq!(labels(stream), (Reason::Server, ErrorCode::Unrecognized));
    assert_eq!(labels(stream.stream_event("oops")), (Reason::Server, ErrorCode::Unrecognized));
    assert_eq!(labels(stream.message("read ECONNRESET")), (Reason::Server, ErrorCode::Truncated));
    for code in [ErrorCode::Truncated, ErrorCode::EmptyResponse, ErrorCode::Timeout] {
        assert_eq!(labels(stream.message("Invalid API key").error_code(code)), (Reason::Server, code));
    }
    let given = stream.error_code(ErrorCode::Truncated).reason(Reason::Transport);
    assert_eq!(labels(given), (Reason::Transport, ErrorCode::Truncated));
}
