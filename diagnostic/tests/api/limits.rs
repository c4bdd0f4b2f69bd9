use gwhealth_diagnostic::*;
use serde_json::{Value, json};

fn is_read(body: impl ToString) -> bool {
    Evidence::new().body(&body.to_string()).diagnose().error_code == ErrorCode::ContextLimit
}

/// `start`, padded to `units` UTF-16 units with characters that take two each.
fn padded(start: &str, units: usize) -> String {
    let room = units - start.len();
    format!("{start}{}{}", " ".repeat(room % 2), "😀".repeat(room / 2))
}

#[test]
fn a_long_message_is_skipped_rather_than_cut() {
    assert!(is_read(json!({"message": padded("prompt is too long ", 1024)})));
    assert!(!is_read(json!({"message": padded("prompt is too long ", 1025)})));
}

#[test]
fn a_long_parameter_is_skipped_rather_than_cut() {
    let parameter =
        |units| Evidence::new().json(&json!({"param": padded("input.", units)})).diagnose().parameter;
    assert_eq!([parameter(128), parameter(129)], [Parameter::Input, Parameter::Unrecognized]);
}

#[test]
fn three_entries_are_read() {
    let entry = json!({"code": "context_length_exceeded"});
    assert!(is_read(json!({"errors": [null, 1, entry]})));
    assert!(!is_read(json!({"errors": [null, 1, {}, entry]})));
    assert!(!is_read(json!({"errors": entry})));
}

#[test]
fn a_raw_body_may_be_16_kib() {
    let body = r#"{"code":"context_length_exceeded"}"#;
    assert!(is_read(format!("{body:16384}")));
    assert!(!is_read(format!("{body:16385}")));
}

#[test]
fn a_raw_body_may_be_eight_deep() {
    let body = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        format!(r#"{{"code":"context_length_exceeded","text":"\"[[[[[[[[[","x":{open}{close}}}"#)
    };
    assert!(is_read(body(8)));
    assert!(!is_read(body(9)));
    assert!(!is_read(body(8000)));
}

#[test]
fn a_decoded_body_has_no_size_or_depth_limit() {
    let deep = (0..50).fold(Value::Null, |inner, _| json!({"error": inner}));
    let body = json!({"code": "context_length_exceeded", "details": deep, "x": "x".repeat(20_000)});
    assert_eq!(Evidence::new().json(&body).diagnose().error_code, ErrorCode::ContextLimit);
}

#[test]
fn a_malformed_body_is_not_read_at_all() {
    assert!(!is_read(r#"{"code":"context_length_exceeded","#));
    assert!(!is_read(r#"{"code":"context_length_exceeded"} and more"#));
}
