//! Routes, deployments, unanswered requests and latency, on their way in and out.

use std::collections::BTreeMap;
use std::time::Duration;

use gwhealth::diagnostic::{Evidence, Reason};
use gwhealth::{Decision, ErrorEvent, ModelChain, Routing, Unanswered};
use serde_json::{Value, json};

use crate::support::*;

const ROWS: &str = "SELECT model_id, status, route, deployment, duration_ms FROM errors;
                    SELECT model_id, route, deployment, duration_ms, first_token_ms FROM decisions;
                    SELECT route, requested_model_id, reason FROM unanswered ORDER BY at_us, reason";

fn rows(store: &Store, arguments: &[&str]) -> Vec<Value> {
    let printed = store.run(&[arguments, &["--json"]].concat()).ok();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn every_way_in_stores_the_same() {
    let events = [
        json!({ "type": "error", "route": "chat", "modelId": PRIMARY, "deployment": "west", "status": 401, "durationMs": 85.4 }),
        json!({ "type": "decision", "route": "chat", "model_id": PRIMARY, "deployment": 7, "first_token_ms": "640", "durationMs": 5200 }),
        json!({ "type": "unanswered", "route": "chat", "requestedModelId": PRIMARY, "reason": "Rate-Limit" }),
        json!({ "type": "unanswered", "reason": "unavailable" }),
    ];
    let [piped, posted, flags, rust] = [(); 4].map(|()| Store::new());
    piped.record(events.clone());
    assert_eq!(posted.serve(&[]).post_events(&lines(events)).json()["accepted"], 4);
    for event in [
        "error --route chat --model acme/large --deployment west --status 401 --duration-ms 85.4",
        "decision --route chat --model acme/large --deployment 7 --first-token-ms 640 --duration-ms 5200",
        "unanswered --route chat --requested-model acme/large --reason rate_limit",
        "unanswered --reason unavailable",
    ] {
        flags.run(&["record"].into_iter().chain(event.split(' ')).collect::<Vec<_>>()).ok();
    }
    let (recorder, route, ms) = (rust.recorder().start(), Some("chat"), |ms| Some(Duration::from_millis(ms)));
    let error = ErrorEvent::new(PRIMARY, Evidence::new().status(401).diagnose());
    recorder.record_error(ErrorEvent { route, deployment: Some("west"), duration: ms(85), ..error });
    let (duration, first_token) = (ms(5200), ms(640));
    recorder.record_decision(Decision {
        route,
        deployment: Some("7"),
        duration,
        first_token,
        ..Decision::new(PRIMARY)
    });
    let reason = Some(Reason::RateLimit);
    recorder.record_unanswered(Unanswered {
        route,
        requested_model_id: Some(PRIMARY),
        reason,
        ..Unanswered::default()
    });
    recorder.record_unanswered(Unanswered::default());
    recorder.close(TIMEOUT).unwrap();

    for store in [piped, posted, flags, rust] {
        let stored = "acme/large|401|chat|west|85\nacme/large|chat|7|5200|640\nchat|acme/large|rate_limit\n||unavailable";
        assert_eq!(store.sql(ROWS), stored);
        assert_eq!(rows(&store, &["errors", "--deployment", "west", "--route", "chat"])[0]["durationMs"], 85);
        assert_eq!(rows(&store, &["decisions", "--deployment", "7"])[0]["firstTokenMs"], 640);
        assert_eq!(rows(&store, &["unanswered", "--route", "chat"])[0]["reason"], "rate_limit");
        assert_eq!(
            [&["decisions", "--route", "x"], &["errors", "--deployment", "7"]].map(|a| rows(&store, a).len()),
            [0; 2]
        );
    }
}

#[test]
fn a_bad_value_is_named_and_never_repeated() {
    for (line, cause) in [
        (json!({ "type": "error", "route": ["secret"] }), "route must be a string"),
        (json!({ "type": "error", "timestamp": 86_400.5 }), "not a monotonic clock"),
        (json!({ "type": "started", "routes": ["secret"] }), "routes must be an object"),
        (json!({ "type": "started", "routes": { "secret": {} } }), "in routes, modelId is missing"),
        (json!({ "type": "configured", "routes": {} }), "needs modelId or routes"),
        (json!({ "type": "heartbeat", "waiting": ["secret"] }), "each entry of waiting must be an object"),
    ] {
        let error = gwhealth::Event::parse(&line.to_string()).err().unwrap();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn no_secret_that_is_passed_as_a_name_reaches_the_store() {
    let store = Store::new();
    for secret in ["sk-proj-CANARY4b9d2e7f1a3c5e8d0b6f", "https://u:CANARY@host/v1", "CANARY@example.com"] {
        let chain = json!({ "modelId": secret, "provider": secret, "fallbacks": [secret] });
        let kinds = ["started", "configured", "error", "decision", "unanswered", "heartbeat"];
        store.record(kinds.map(|kind| {
            let mut event = json!({ "type": kind, "fallbacks": [secret], "routes": { secret: chain } });
            let keys =
                "worker modelId provider route deployment requestedModelId fallbackReason authMode reason";
            keys.split(' ').for_each(|key| event[key] = secret.into());
            event["waiting"] =
                json!([{ "route": secret, "modelId": secret, "deployment": secret, "longestMs": 20_000 }]);
            event
        }));
    }
    assert_eq!(
        store.sql("SELECT DISTINCT worker, model_id, route, deployment FROM decisions"),
        "other|other|other|other"
    );
    for name in store.file_names() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(store.file(&name)).unwrap()).contains("CANARY"),
            "{name}"
        );
    }
}

#[test]
fn a_call_ends_as_its_host_says_or_as_its_client_saw_it() {
    let store = Store::new();
    let recorder =
        store.recorder().model(Routing::default().with_route("chat", ModelChain::new(PRIMARY))).start();
    let call = |name| {
        recorder.call(Decision { route: Some("chat"), deployment: Some(name), ..Decision::new(PRIMARY) })
    };
    let [answered, failed, frozen, mute, flowing, cancelled] =
        ["answered", "failed", "frozen", "mute", "flowing", "cancelled"].map(call);
    answered.token();
    frozen.token();
    failed.failed(Evidence::new().status(503).diagnose());
    eventually("the silent calls", || store.sql("SELECT count(DISTINCT deployment) FROM waiting") == "5");
    flowing.token();
    drop((flowing, frozen, mute));
    cancelled.cancel();
    answered.token();
    answered.answered();
    recorder.close(TIMEOUT).unwrap();
    let errors = store.sql("SELECT route, deployment, failure, error_code FROM errors ORDER BY 2");
    assert_eq!(
        errors,
        "chat|failed|http|unrecognized\nchat|frozen|stream|timeout\nchat|mute|transport|timeout"
    );
    let times = "SELECT deployment, duration_ms - first_token_ms > 9000 FROM decisions";
    assert_eq!(store.sql(times), "answered|1");
    assert_eq!(store.sql("SELECT json_extract(routes, '$.chat.modelId') FROM announcements"), PRIMARY);
}

#[test]
fn a_worker_whose_loop_stops_is_lost() {
    let store = Store::new();
    let [hung, _plain] = ["hung", "plain"].map(|name| store.recorder().worker(name).start());
    let states = || store.sql("SELECT state FROM workers ORDER BY name");
    hung.heartbeat();
    eventually("the loss", || states() == "lost\nlive");
    eventually("its return", || {
        hung.heartbeat();
        states() == "live\nlive"
    });
}

/// Log-normal with a Pareto tail.
fn heavy_tailed(random: &mut fastrand::Rng) -> u32 {
    let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    ((6.5 + normal).exp() / (1.0 - random.f64()).powf(0.6)).min(3e6) as u32
}

#[test]
fn percentiles_hold_across_processes_and_when_rows_are_shed() {
    let (store, mut random) = (Store::new(), fastrand::Rng::with_seed(11));
    let mut times: Vec<_> = (0..300_000).map(|_| heavy_tailed(&mut random)).collect();
    let (piped, shed) = times.split_at(12_000);
    for part in piped.chunks(4000) {
        store.record(part.iter().map(
            |ms| json!({ "type": "decision", "modelId": PRIMARY, "deployment": "east", "durationMs": ms }),
        ));
    }
    let recorder = store.recorder().start();
    let lock = Shell::holding_write_lock(&store.db);
    for &ms in shed {
        let duration = Some(Duration::from_millis(ms.into()));
        recorder.record_decision(Decision { duration, deployment: Some("east"), ..Decision::new(PRIMARY) });
    }
    drop(lock);
    recorder.close(TIMEOUT).unwrap();
    assert!(store.number("SELECT sum(shed) FROM workers") > 0);
    assert_eq!(store.number("SELECT sum(n) FROM latency_counts"), 300_000);
    times.sort_unstable();
    let model = &rows(&store, &["models"])[0];
    for row in [model, &model["deployments"][0]] {
        for (key, rank) in [("p50", 150_000), ("p95", 285_000), ("p99", 297_000)] {
            let ratio = row["durationMs"][key].as_f64().unwrap() / f64::from(times[rank]);
            assert!((0.95..1.05).contains(&ratio), "{key}: {ratio}");
        }
    }
}

#[test]
fn counts_are_the_same_in_any_order_and_from_minutes_or_hours() {
    let (store, mut random, end) = (Store::new(), fastrand::Rng::with_seed(12), now().floor() as i64);
    let mut expected = BTreeMap::<_, i64>::new();
    for _ in 0..4 {
        store.record((0..1500).map(|_| {
            let hours = [2, 30, 240][random.usize(..3)];
            let (at, route) = (end - hours * 3600 + random.i64(0..7200), ["a", "b"][random.usize(..2)]);
            *expected.entry((at / 60 * 60, route)).or_default() += 1;
            json!({ "type": "decision", "modelId": PRIMARY, "route": route, "firstTokenMs": 640, "timestamp": at })
        }));
        // Merges and drops minutes, so that the next events are late for both.
        store.run(&["retention", "--details", "7d"]).ok();
    }
    let listed: Vec<_> =
        expected.iter().map(|((minute, route), n)| format!("{minute}|{route}|{n}")).collect();
    assert_eq!(
        store.sql("SELECT strftime('%s', minute), route, n FROM decision_counts ORDER BY 1, 2"),
        listed.join("\n")
    );
    assert_eq!(store.sql("SELECT up_to_ms, sum(n) FROM latency_counts GROUP BY 1"), "640.0|6000");
    for _ in 0..8 {
        let [since, until] = [240, 30].map(|hours| (end - hours * 3600 + random.i64(0..7200)) / 60 * 60);
        let inside = expected.iter().filter(|((minute, _), _)| (since..until).contains(minute));
        let model =
            &rows(&store, &["models", "--since", &since.to_string(), "--until", &until.to_string()])[0];
        assert_eq!(model["answers"], inside.map(|(_, n)| n).sum::<i64>());
    }
}

#[test]
fn models_and_routes_give_availability_as_clients_saw_it() {
    let store = Store::new();
    let call = |kind: &str, deployment: &str, status: u16| json!({ "type": kind, "route": "chat", "modelId": PRIMARY, "deployment": deployment, "status": status, "firstTokenMs": 5 });
    let lost = |reason: &str| json!({ "type": "unanswered", "route": "chat", "requestedModelId": PRIMARY, "reason": reason });
    let traffic = [
        vec![call("error", "west", 500); 2],
        vec![lost("server")],
        vec![call("error", "east", 400), lost("invalid_request")],
        vec![call("decision", "west", 200); 2],
        vec![call("decision", "east", 200); 16],
        vec![
            json!({ "type": "decision", "route": "chat", "modelId": BACKUP, "requestedModelId": PRIMARY, "fallbackReason": "server" }),
        ],
    ];
    store.record(traffic.concat());
    let figures = |row: &Value| {
        json!(["answers", "errors", "fallbacks", "unanswered", "availability"].map(|key| &row[key]))
    };
    let model = &rows(&store, &["models", "--model", PRIMARY])[0];
    assert_eq!(figures(model), json!([18, 3, 1, 2, 0.9]));
    assert_eq!(
        json!([model["firstTokenMs"], model["durationMs"]]),
        json!([{ "p50": 5.0, "p95": 5.0, "p99": 5.0 }, null])
    );
    let deployments = model["deployments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["deployment"], row["availability"]]));
    assert_eq!(deployments.collect::<Value>(), json!([["east", 1.0], ["west", 0.5]]));
    let route = &rows(&store, &["routes"])[0];
    assert_eq!((&route["route"], figures(route)), (&json!("chat"), json!([19, 3, 1, 2, 0.95])));
}
