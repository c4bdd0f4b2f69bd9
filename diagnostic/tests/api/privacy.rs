//! Nothing that a provider or a user wrote comes out, and each failure is logged once.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use gwhealth_diagnostic::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tracing::subscriber::with_default;
use tracing_subscriber::prelude::*;

const MARKER: &str = "ZQXMARKER";

/// Everything that `work` logs, at any level, as JSON lines.
fn logs(output: &PrivateOutput, work: impl FnOnce()) -> String {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let writer = tracing_subscriber::fmt::layer().json().with_writer(file.clone());
    with_default(tracing_subscriber::registry().with(writer).with(output.filter()), work);
    let mut text = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut text)).unwrap();
    text
}

fn marked_text() -> impl Strategy<Value = String> {
    let known = "(|tools\\[0\\]\\.|model: |prompt is too long |Error: \\{\"code\":\"|invalid_api_key|')";
    (known, ".{0,12}").prop_map(|(known, noise)| format!("{known}{MARKER}{noise}"))
}

fn marked_json() -> impl Strategy<Value = Value> {
    let key = "error|errors|message|type|code|param|detail|loc|metadata|raw|input|messages|role|tools|tool_choice\
               |content|encrypted_content|ZQXMARKER";
    marked_text().prop_map(Value::from).prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            3 => prop::collection::vec((key, inner), 1..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn markers_never_come_out(text in marked_text(), body in marked_json(), request in marked_json()) {
        let mut shown = String::new();
        let logged = logs(&PrivateOutput::new("audit"), || {
            let _request_span = tracing::info_span!("request", prompt = MARKER).entered();
            let raw = body.to_string();
            let told = Evidence::new().model(&text).provider(&text).message(&text).header("x-amzn-errortype", &text);
            for evidence in [told.body(&raw).request(request.to_string()), told.json(&body).request_json(&request)] {
                let error = ProviderError::new("The provider failed", evidence.diagnose());
                shown += &format!("{evidence:?} {error} {error:?} {}", json!(error.diagnostic()));
            }
            let mut scanner = StreamScanner::new();
            scanner.feed(format!("data: {raw}\ndata: {text}").as_bytes());
            let quoting = ProviderError::new(&text, Diagnostic::default());
            shown += &format!("{scanner:?} {quoting:?} {:?}", RequestShape::from_json(&request));
        });
        prop_assert_eq!(logged.lines().count(), 3);
        prop_assert!(!format!("{shown}{logged}").to_uppercase().contains(MARKER), "{shown}{logged}");
    }
}

#[test]
fn a_failure_logs_one_warning_with_every_field_and_keeps_the_hosts_text() {
    let logged = logs(&PrivateOutput::new("audit"), || {
        let found = Evidence::new().status(429).request(r#"{"input":"Hi"}"#).diagnose();
        let error = ProviderError::new("Try again later.", found).clone();
        assert_eq!((error.to_string().as_str(), error.diagnostic()), ("Try again later.", found));
        assert!(std::error::Error::source(&error).is_none());
    });
    let entry: Value = serde_json::from_str(&logged).unwrap();
    let mut fields = json!(Evidence::new().status(429).request(r#"{"input":"Hi"}"#).diagnose());
    fields["itemTypes"] = json!("message");
    fields["message"] = json!("ai-provider-diagnostic");
    assert_eq!(
        [&entry["level"], &entry["target"], &entry["fields"]],
        [&json!("WARN"), &json!(LOG_TARGET), &fields]
    );
}

#[test]
fn a_subscriber_that_fails_or_panics_does_not_replace_the_error() {
    let fail = || ProviderError::new("Failed", Diagnostic::default()).to_string();
    let full = tracing_subscriber::fmt().with_writer(|| io::Cursor::new([0; 0])).log_internal_errors(false);
    assert_eq!(with_default(full.finish(), fail), "Failed");
    let panicking = tracing_subscriber::fmt().with_writer(|| -> io::Sink { panic!("the log is broken") });
    assert_eq!(with_default(panicking.finish(), fail), "Failed");
}

#[test]
fn private_output_admits_only_the_diagnostic_and_the_audit() {
    let output = PrivateOutput::new("audit");
    let logged = logs(&output, || {
        for _ in 0..2 {
            tracing::error!(target: "gateway", "request");
            tracing::info!(target: "audit::bodies", "body");
            tracing::info!(target: "audit", "approved");
            ProviderError::new("Failed", Diagnostic::default());
            output.mark_private();
        }
    });
    let targets = logged.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["target"].take());
    let expected = ["gateway", "audit::bodies", "audit", LOG_TARGET, "audit", LOG_TARGET];
    assert_eq!(targets.collect::<Vec<_>>(), expected);
}
