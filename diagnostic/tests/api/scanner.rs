use gwhealth_diagnostic::{ErrorCode, StreamScanner};

fn scan(stream: &str, chunk_size: usize) -> Vec<String> {
    let text = |data: &[u8]| String::from_utf8_lossy(data).into_owned();
    let mut scanner = StreamScanner::new();
    let mut found: Vec<_> =
        stream.as_bytes().chunks(chunk_size).filter_map(|chunk| scanner.feed(chunk).map(text)).collect();
    found.extend(scanner.finish().map(text));
    found
}

#[test]
fn the_first_error_is_found_however_the_stream_is_cut() {
    let content = ": ping\n\ndata: {\"delta\":\"an \\\"error\\\"\",\"error\":null}\n\n";
    for (event, data) in [
        ("event: error\ndata: oops\n\nevent: error\ndata: again\n\n", "oops"),
        ("data: {\"error\":\ndata: {\"code\":1}}\n\n", "{\"error\":\n{\"code\":1}}"),
        ("data:{\"type\":\"response.failed\"}", "{\"type\":\"response.failed\"}"),
        ("{\"done\":false}\n{\"error\":\"oops\"}\n", "{\"error\":\"oops\"}"),
    ] {
        for newline in ["\n", "\r\n", "\r"] {
            let stream = format!("{content}{event}").replace('\n', newline);
            for chunk_size in 1..=stream.len() {
                assert_eq!(scan(&stream, chunk_size), [data], "{stream:?} in chunks of {chunk_size}");
            }
        }
    }
    assert!(scan(&format!("{content}data: [DONE]\n\n"), 7).is_empty());
}

#[test]
fn a_huge_event_is_not_kept_and_hides_no_later_one() {
    let huge = "x".repeat(1 << 20);
    assert_eq!(scan(&format!("event: error\ndata: {huge}\n\n"), 4096)[0].len(), 16 * 1024 + 1);
    assert_eq!(scan(&format!("data: {huge}\n\nevent: error\ndata: oops\n\n"), 4096), ["oops"]);
}

/// For each format: an event that opens the stream, one with content, and one that closes it.
const FORMATS: [[&str; 3]; 5] = [
    [
        r#"data: {"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}]}"#,
        r#"data: {"choices":[{"delta":{"content":"\"finish_reason\":\"stop\""},"finish_reason":null}]}"#,
        r#"data: {"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
    ],
    [
        r#"data: {"type":"message_start","message":{"content":[],"stop_reason":null}}"#,
        r#"data: {"type":"content_block_start","content_block":{"type":"tool_use","name":"now"}}"#,
        r#"data: {"type":"message_stop"}"#,
    ],
    [
        r#"data: {"response":{"tools":[{"name":"now"}]},"type":"response.created"}"#,
        r#"data: {"type":"response.output_text.delta","delta":"Hi"}"#,
        r#"data: {"type":"response.completed","response":{"output":[]}}"#,
    ],
    [
        r#"data: {"candidates": [{"content": {"role": "model"}}]}"#,
        r#"data: {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}"#,
        r#"data: {"candidates": [{"finishReason": "STOP"}]}"#,
    ],
    [
        r#"{"message":{"content":""},"done":false}"#,
        r#"{"message":{"content":"Hi"},"done":false}"#,
        r#"{"done":true}"#,
    ],
];

/// Whether the stream of these events had content, and its fault.
fn outcome(events: &[&str]) -> (bool, Option<ErrorCode>) {
    let mut scanner = StreamScanner::new();
    for chunk in events.join("\n\n").as_bytes().chunks(7) {
        assert!(scanner.feed(chunk).is_none());
    }
    assert!(scanner.finish().is_none());
    (scanner.content_events() > 0, scanner.fault())
}

#[test]
fn a_stream_is_complete_cut_or_empty_in_every_known_format() {
    for [opening, content, closing] in FORMATS {
        assert_eq!(outcome(&[opening, content, closing]), (true, None), "{content}");
        assert_eq!(outcome(&[opening, content]), (true, Some(ErrorCode::Truncated)), "{content}");
        assert_eq!(outcome(&[opening]), (false, Some(ErrorCode::Truncated)), "{opening}");
        assert_eq!(outcome(&[opening, closing]), (false, Some(ErrorCode::EmptyResponse)), "{closing}");
    }
    assert_eq!(outcome(&[]), (false, Some(ErrorCode::EmptyResponse)));
    assert_eq!(outcome(&[": ping", "data: [DONE]"]), (false, Some(ErrorCode::EmptyResponse)));
}

#[test]
fn a_stream_that_may_be_sound_has_no_fault() {
    let [opening, content, _] = FORMATS[0];
    let filtered = r#"data: {"choices":[{"finish_reason":"content_filter"}]}"#;
    let huge = format!(r#"data: {{"choices":[{{"text":"{}","finish_reason":"stop"}}]}}"#, "x".repeat(20_000));
    for events in [
        &[opening, filtered][..],
        &[content, "data: [DONE]"],
        &[&huge],
        &["data: {\"new\":1}"],
        &["\0binary"],
    ] {
        assert_eq!(outcome(events).1, None, "{events:.80?}");
    }
}
