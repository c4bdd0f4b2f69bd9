//! Times the classifier against `serde_json::Value` parsing, and measures the memory of a request's shape.

use std::hint::black_box;
use std::time::{Duration, Instant};

use gwhealth_diagnostic::{self as diagnostic, Evidence, RequestShape};
use serde_json::{Value, json};

const REQUEST_BYTES: usize = 4 << 20;

fn main() {
    let started = Instant::now();
    diagnostic::warm_up();
    println!("Building the tables, once: {:.1?}\n", started.elapsed());

    println!("{:<26}{:>7}{:>12}{:>12}{:>7}", "Body", "Bytes", "Diagnose", "Value", "Ratio");
    for (name, body) in bodies() {
        let body = body.to_string().into_bytes();
        let ours = fastest(2000, || Evidence::new().status(400).body(black_box(&body)).diagnose());
        let tree = fastest(2000, || parse(black_box(&body)));
        println!("{name:<26}{:>7}{ours:>12.1?}{tree:>12.1?}{:>7.2}", body.len(), ours.div_duration_f64(tree));
    }

    println!(
        "\n{:<26}{:>12}{:>12}{:>14}{:>14}",
        "4 MiB request, items", "Shape", "Value", "Shape's heap", "Value's heap"
    );
    for items in [10, 1000, 100_000] {
        let message = json!({"role": "user", "content": "x".repeat(REQUEST_BYTES / items - 29)});
        let request = json!({"messages": vec![message; items]}).to_string().into_bytes();
        let (shape, tree) = (|| RequestShape::from_bytes(black_box(&request)), || parse(black_box(&request)));
        let (ours, theirs) = (fastest(1, shape), fastest(1, tree));
        println!(
            "{items:<26}{ours:>12.1?}{theirs:>12.1?}{:>12} B{:>12} B",
            peak_heap(shape),
            peak_heap(tree)
        );
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).expect("the benchmark's own JSON")
}

/// The time of one call in the best of several rounds, which other processes disturb least.
fn fastest<T>(calls: u32, work: impl Fn() -> T) -> Duration {
    let round = |_| {
        let started = Instant::now();
        (0..calls).for_each(|_| drop(black_box(work())));
        started.elapsed() / calls
    };
    (0..30).map(round).min().unwrap_or_default()
}

fn peak_heap<T>(work: impl Fn() -> T) -> u64 {
    allocation_counter::measure(|| drop(black_box(work()))).bytes_max
}

fn bodies() -> [(&'static str, Value); 6] {
    let anthropic = |kind, message| json!({"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_0123456789abcdefghijklmn"});
    let openai = json!({"error": {
        "message": "This model's maximum context length is 128000 tokens, and the messages came to 131072 tokens.",
        "type": "invalid_request_error", "param": "messages", "code": "context_length_exceeded",
    }});
    let gemini = json!({"error": {
        "code": 429, "status": "RESOURCE_EXHAUSTED",
        "message": "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute' of this project.",
        "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "21s"}],
    }});
    let wrapped = json!({"error": {
        "message": "Provider returned error", "code": 400,
        "metadata": {"raw": openai.to_string(), "provider_name": "OpenAI"},
    }});
    [
        ("OpenAI, by code", openai),
        ("Anthropic, by type", anthropic("overloaded_error", "Overloaded")),
        (
            "Anthropic, by message",
            anthropic("invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"),
        ),
        ("Gemini, by message", gemini),
        ("OpenRouter, wrapped", wrapped),
        (
            "Unknown prose",
            anthropic(
                "api_error",
                "Something that no rule knows of went wrong while this request was served.",
            ),
        ),
    ]
}
