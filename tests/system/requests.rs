//! What each client got and what it cost: steps, served models, tokens, cost, clients and the model that was meant.

use std::time::{Duration, Instant};

use gwhealth::diagnostic::Evidence;
use gwhealth::{Decision, ErrorEvent, GatewayReason, Unanswered, Usage};
use serde_json::{Value, json};

use crate::support::*;

const USAGE: Usage = Usage {
    input_tokens: Some(52_000),
    cached_tokens: Some(50_100),
    output_tokens: Some(310),
    cost_usd: Some(4.500_000_021),
};

fn decision(fields: Value) -> Value {
    let mut event = json!({ "type": "decision", "modelId": PRIMARY });
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

#[test]
fn every_way_in_stores_the_same() {
    let events = [
        json!({ "type": "error", "modelId": PRIMARY, "status": 429, "retryAfterMs": 10_380_000, "client": "search" }),
        decision(
            json!({ "fallbackReason": "rate_limit", "final": false, "client": "search", "requestMs": 1 }),
        ),
        decision(json!({ "servedModelId": "large-2026", "inputTokens": 52_000, "cached_tokens": "50100",
                         "outputTokens": 310.0, "costUsd": 4.500_000_021, "requestMs": 9400, "client": "search" })),
        json!({ "type": "unanswered", "reason": "unknown-route", "client": 7, "requestMs": 35 }),
    ];
    let [piped, posted, flags, rust] = [(); 4].map(|()| Store::new());
    piped.record(events.clone());
    assert_eq!(posted.serve(&[]).post_events(&lines(events)).json()["accepted"], 4);
    for event in [
        "error --model acme/large --status 429 --retry-after-ms 10380000 --client search",
        "decision --model acme/large --fallback-reason rate_limit --final false --client search",
        "decision --model acme/large --served-model large-2026 --input-tokens 52000 --cached-tokens 50100 \
         --output-tokens 310 --cost-usd 4.500000021 --request-ms 9400",
        "unanswered --reason unknown_route --client 7 --request-ms 35",
    ] {
        flags.run(&["record"].into_iter().chain(event.split(' ')).collect::<Vec<_>>()).ok();
    }
    let (recorder, client, ms) =
        (rust.recorder().start(), Some("search"), |ms| Some(Duration::from_millis(ms)));
    let (error, plain) =
        (ErrorEvent::new(PRIMARY, Evidence::new().status(429).diagnose()), Decision::new(PRIMARY));
    recorder.record_error(ErrorEvent { retry_after: ms(10_380_000), client, ..error });
    recorder.record_decision(Decision {
        fallback_reason: Some("rate_limit"),
        is_step: true,
        client,
        ..plain
    });
    let served_model_id = Some("large-2026");
    recorder.record_decision(Decision { served_model_id, usage: USAGE, request_duration: ms(9400), ..plain });
    recorder.record_unanswered(Unanswered {
        gateway_reason: Some(GatewayReason::UnknownRoute),
        client: Some("7"),
        request_duration: ms(35),
        ..Unanswered::default()
    });
    recorder.close(TIMEOUT).unwrap();

    let used = "final, served_model_id, input_tokens, cached_tokens, output_tokens, cost_usd";
    let queries = format!(
        "SELECT retry_after_ms, client FROM errors; SELECT {used}, request_ms, client FROM decisions ORDER BY final;
         SELECT reason, request_ms, client FROM unanswered; SELECT {used}, cost_usd_n FROM decision_counts ORDER BY final"
    );
    let answer = "1|large-2026|52000|50100|310|4.500000021";
    for store in [piped, posted, flags, rust] {
        assert_eq!(
            store.sql(&queries),
            format!(
                "10380000|search\n0|||||||search\n{answer}|9400|\nunknown_route|35|7\n0||||||0\n{answer}|1"
            )
        );
    }
}

#[test]
fn a_call_records_what_was_set_on_it() {
    let store = Store::new();
    let recorder = store.recorder().start();
    let decision =
        Decision { client: Some("search"), fallback_reason: Some("server"), ..Decision::new(PRIMARY) };
    let [mut failed, mut step, mut last] = [(); 3].map(|()| recorder.call(decision));
    for call in [&mut failed, &mut step, &mut last] {
        call.set_request_start(Instant::now() - Duration::from_secs(9));
        call.set_retry_after(Duration::from_secs(60));
        call.set_served_model("large-2026");
        call.set_usage(USAGE);
    }
    step.set_step();
    failed.failed(Evidence::new().status(503).diagnose());
    [step, last].into_iter().for_each(gwhealth::Call::answered);
    recorder.close(TIMEOUT).unwrap();
    let rows = "SELECT retry_after_ms, client FROM errors;
                SELECT final, served_model_id, output_tokens, request_ms >= 9000, client FROM decisions ORDER BY 1";
    assert_eq!(store.sql(rows), "60000|search\n0|large-2026|310||search\n1|large-2026|310|1|search");
}

#[test]
fn a_bad_value_is_dropped_and_said_once_and_its_event_is_kept() {
    let bad = [
        r#""inputTokens":-1,"outputTokens":7"#,
        r#""inputTokens":NaN,"costUsd":-Infinity,"route":"a \"NaN\"","outputTokens":7"#,
        r#""durationMs":1776834000000,"firstTokenMs":"SECRET","costUsd":1e999,"outputTokens":7"#,
        r#""requestMs":{"SECRET":1},"final":"SECRET","outputTokens":7"#,
        r#""inputTokens":10,"cachedTokens":11,"outputTokens":7"#,
        r#""servedModelId":"I am SECRET, a model""#,
        r#""servedModelId":"sk-proj-SECRET4b9d2e7f1a3c5e8d0b6f""#,
        r#""servedModelId":"/home/SECRET/model.gguf""#,
        r#""fallbackReason":"server","client":"SECRET@example.com""#,
    ];
    let input: String =
        bad.map(|fields| format!("{{\"type\":\"decision\",\"modelId\":\"a\",{fields}}}\n")).concat();
    let store = Store::new();
    let ran = run(&mut store.command(&["record"]), input.repeat(2));
    let keys =
        "inputTokens cachedTokens costUsd durationMs firstTokenMs requestMs final servedModelId client";
    for key in keys.split(' ') {
        assert_eq!(
            (ran.code, ran.stderr.matches(&format!("{key} must be")).count()),
            (0, 1),
            "{key}: {ran:?}"
        );
    }
    let kept = "SELECT sum(final), sum(input_tokens), sum(output_tokens), max(route), group_concat(DISTINCT served_model_id),
                       max(client), count(coalesce(cached_tokens, cost_usd, duration_ms, first_token_ms, request_ms))
                FROM decisions";
    assert_eq!(store.sql(kept), r#"18|20|70|a "NaN"|other|other|0"#);
    assert!(!ran.stderr.contains("SECRET") && !store.sql(".dump").contains("SECRET"));
}

#[test]
fn the_model_that_was_meant_is_settled_when_writing() {
    let (store, start) = (Store::new(), (now() / 60.0).floor() * 60.0 - 600.0);
    let routes = |kind, model, minute: f64| json!({ "type": kind, "worker": "w", "routes": { "chat": { "modelId": model } }, "timestamp": start + 60.0 * minute });
    let answer = |route, minute: f64| {
        decision(json!({ "route": route, "client": "search", "timestamp": start + 60.0 * minute }))
    };
    store.record([
        answer("chat", 0.0),
        routes("started", PRIMARY, 1.0),
        answer("chat", 2.0),
        answer("unannounced", 3.0),
        routes("configured", BACKUP, 4.5),
        answer("chat", 4.6),
        answer("chat", 6.0),
    ]);
    let meant = store.sql("SELECT coalesce(requested_model_id, '?'), client FROM decisions ORDER BY at_us");
    assert_eq!(meant, "?|\nacme/large|\n?|\nacme/large|\nbackup/small|search");
    assert_eq!(store.sql("SELECT sum(n) FROM decision_counts WHERE model_id <> requested_model_id"), "1");
    assert_eq!(store.run(&["decisions", "--fallbacks", "--json"]).ok().lines().count(), 1);
    assert_eq!(store.deep()["recentFallbackCount"], 1);
}

#[test]
fn sums_are_exact_in_any_order_and_from_minutes_or_hours() {
    let (store, mut random, mut expected) = (Store::new(), fastrand::Rng::with_seed(23), [0; 3]);
    for _ in 0..3 {
        store.record((0..1000).map(|_| {
            let at = now() - [3.0, 30.0, 240.0][random.usize(..3)] * 3600.0 + random.f64() * 7200.0;
            let (tokens, nanos) = (random.i64(0..2_000_000), random.bool().then(|| random.i64(0..9_000_000_000)));
            expected = [expected[0] + tokens, expected[1] + nanos.unwrap_or(0), expected[2] + i64::from(nanos.is_some())];
            decision(json!({ "timestamp": at, "inputTokens": tokens, "costUsd": nanos.map(|nanos| nanos as f64 / 1e9) }))
        }));
        // This merges and drops minutes, so that the next events are late for both tables.
        store.run(&["retention", "--details", "7d"]).ok();
    }
    let sums = "SELECT sum(input_tokens), sum(CAST(round(cost_usd * 1e9) AS INTEGER)), sum(cost_usd_n) FROM decision_counts";
    assert_eq!(store.sql(sums), expected.map(|sum| sum.to_string()).join("|"));
}

#[test]
fn endless_served_models_and_clients_push_out_no_other_name() {
    let store = Store::new();
    let recorder = store.recorder().start();
    recorder.flush(TIMEOUT).unwrap();
    let lock = Shell::holding_write_lock(&store.db);
    for number in 0..30_000 {
        let name = format!("junk-{number}");
        let (served_model_id, client) = (Some(&*name), Some(&*name));
        recorder.record_decision(Decision {
            served_model_id,
            client,
            fallback_reason: Some("server"),
            ..Decision::new(PRIMARY)
        });
    }
    recorder.record_decision(Decision::new("acme/in-the-queue"));
    drop(lock);
    recorder.close(TIMEOUT).unwrap();
    store
        .record((0..9000).map(|n| json!({ "type": "error", "modelId": PRIMARY, "client": format!("c{n}") })));
    store.record([decision(json!({ "modelId": BACKUP, "servedModelId": "small-1", "worker": "new" }))]);
    assert_eq!(
        store.sql("SELECT model_id, sum(n), count(DISTINCT served_model_id) FROM decision_counts GROUP BY 1"),
        "acme/in-the-queue|1|0\nacme/large|30000|65\nbackup/small|1|1"
    );
    assert_eq!(
        store.sql("SELECT worker, served_model_id FROM decisions ORDER BY at_us DESC LIMIT 1"),
        "new|small-1"
    );
    assert!(store.number("SELECT count(*) FROM _client_names") <= 4097);
}

#[test]
fn an_event_with_every_field_takes_under_48_bytes() {
    const EVENTS: u64 = 200_000;
    let (store, mut random) = (Store::new(), fastrand::Rng::with_seed(48));
    store.record([]);
    let size = || std::fs::metadata(&store.db).unwrap().len();
    let (empty, recorder) = (size(), store.recorder().start());
    for _ in 0..EVENTS {
        let (input, duration) = (random.u64(1000..100_000), random.u64(500..30_000));
        let ms = |ms| Some(Duration::from_millis(ms));
        let decision = Decision {
            route: Some("chat"),
            deployment: random.choice(["east", "west", "north"]),
            served_model_id: Some("large-2026"),
            client: Some("search"),
            duration: ms(duration),
            first_token: ms(random.u64(200..500)),
            request_duration: ms(duration + random.u64(..100)),
            usage: Usage {
                input_tokens: Some(input),
                cached_tokens: Some(random.u64(..input)),
                output_tokens: Some(random.u64(50..2000)),
                cost_usd: Some(random.f64() / 10.0),
            },
            ..Decision::new(PRIMARY)
        };
        recorder.record_waiting(decision).unwrap();
    }
    recorder.close(TIMEOUT).unwrap();
    assert_eq!(store.number("SELECT count(cost_usd) FROM decisions") as u64, EVENTS);
    let bytes = (size() - empty) as f64 / EVENTS as f64;
    println!("{bytes:.1} bytes an event");
    assert!(bytes < 48.0, "{bytes}");
}
