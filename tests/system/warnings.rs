//! The warnings about traffic, on a busy gateway and on one with five requests a day.

use std::iter::repeat_n;

use serde_json::{Value, json};

use crate::support::*;

const DAY: f64 = 86_400.0;

/// A store with a config and a live worker.
fn gateway() -> (Store, Process) {
    let store = Store::new();
    store.config();
    let worker = store.worker("w");
    (store, worker)
}

/// Each warning as its code and model.
fn warned(report: Value) -> Vec<String> {
    let spell = |warning: &Value| {
        format!("{} {}", warning["code"].as_str().unwrap(), warning["modelId"].as_str().unwrap_or("-"))
    };
    report["warnings"].as_array().unwrap().iter().map(spell).collect()
}

#[test]
fn a_quiet_gateway_keeps_its_warnings_until_the_model_answers() {
    let (store, _worker) = gateway();
    store.record((0..5).flat_map(|request| {
        let at = now() - 3.0 * DAY + f64::from(request) * DAY / 5.0;
        [error(PRIMARY, 429, at), fallback(at + 1.0)]
    }));
    assert_eq!(warned(store.deep()), ["model_failing acme/large", "routing_drift acme/large"]);
    assert_eq!((&store.deep()["status"], &store.deep()["recentErrorCount"]), (&json!("ok"), &json!(0)));
    store.record([answer(PRIMARY, now())]);
    assert_eq!(warned(store.deep()), [""; 0]);
}

#[test]
fn a_busy_gateway_drifts_past_a_fifth_of_five_minutes() {
    let (store, _worker) = gateway();
    let at = now();
    store.record(repeat_n(fallback(at - 310.0), 600).chain(repeat_n(fallback(at - 200.0), 2000)));
    store.record(repeat_n(answer(PRIMARY, at - 1.0), 8000));
    assert_eq!(warned(store.deep_at(at)), [""; 0]);
    store.record([fallback(at - 100.0)]);
    assert_eq!(warned(store.deep_at(at)), ["routing_drift acme/large"]);
}

#[test]
fn the_five_minutes_are_exact_on_a_quiet_gateway() {
    let store = Store::new();
    store.config();
    let at = (now() / 60.0).floor() * 60.0 - 570.0;
    store.record([fallback(at), answer(PRIMARY, at + 1.0)]);
    assert_eq!([299.0, 301.0].map(|later| codes(&store.deep_at(at + later)).len()), [1, 0]);
}

#[test]
fn another_model_answering_is_drift_even_with_no_reason() {
    let (store, _worker) = gateway();
    store.record([json!({ "type": "decision", "modelId": "acme/mini", "requestedModelId": "acme/mini" })]);
    assert_eq!(warned(store.deep()), [""; 0]);
    store.record([answer(BACKUP, now())]);
    assert_eq!(warned(store.deep()), ["routing_drift acme/large"]);
}

#[test]
fn answers_from_before_a_reload_are_no_drift_but_later_ones_are() {
    let store = Store::new();
    let mut worker = store.worker("w");
    store.record([answer(PRIMARY, now())]);
    worker.send([json!({ "type": "configured", "worker": "w", "modelId": "acme/next" })]);
    eventually("the reload", || store.deep()["modelId"] == "acme/next");
    assert_eq!(warned(store.deep()), [""; 0]);
    store.record([answer("acme/next", now())]);
    store.record([answer(PRIMARY, now())]);
    assert_eq!(warned(store.deep()), ["routing_drift acme/next"]);
}

#[test]
fn a_model_fails_on_one_lasting_error_or_three_others() {
    let cases: [(&[u16], bool); 7] = [
        (&[401], true),
        (&[402], true),
        (&[404], true),
        (&[429, 500], false),
        (&[429, 500, 429], true),
        (&[400, 400, 400, 500, 500], false),
        (&[500, 500, 401, 200, 500, 500], false),
    ];
    for (statuses, fails) in cases {
        let store = Store::new();
        store.config();
        let at = now();
        let event =
            |&status: &u16| if status == 200 { answer(PRIMARY, at) } else { error(PRIMARY, status, at) };
        store.record([answer(PRIMARY, at)].into_iter().chain(statuses.iter().map(event)));
        assert_eq!(codes(&store.deep()) == ["model_failing"], fails, "{statuses:?}");
    }
}

#[test]
fn no_model_is_failing_while_routing_is_not_wired() {
    let store = Store::new();
    store.config();
    store.record([error(PRIMARY, 401, now()), error(BACKUP, 401, now())]);
    assert_eq!(warned(store.deep()), [""; 0]);
    let _worker = store.worker("w");
    assert_eq!(
        warned(store.deep()),
        ["outage acme/large", "model_failing acme/large", "model_failing backup/small"]
    );
    store.record([fallback(now())]);
    assert_eq!(warned(store.deep()), ["model_failing acme/large", "routing_drift acme/large"]);
}

#[test]
fn warnings_about_other_models_end_after_an_hour_of_silence() {
    let (store, _worker) = gateway();
    let stray = |model: &str, at: f64| json!({ "type": "decision", "modelId": "x/spare", "requestedModelId": model, "timestamp": at });
    let (old, recent) = (now() - 3700.0, now() - 3000.0);
    store.record([
        error("x/old", 401, old),
        stray("x/old", old),
        error("x/new", 401, recent),
        stray("x/new", recent),
    ]);
    assert_eq!(warned(store.deep()), ["model_failing x/new", "routing_drift x/new"]);
}

#[test]
fn the_report_does_not_depend_on_the_order_of_commits() {
    let mut random = fastrand::Rng::with_seed(7);
    let at = now().floor();
    for _ in 0..12 {
        let mut events: Vec<_> = (0..random.u32(1..14))
            .map(|age| {
                let (model, at) = (random.choice([PRIMARY, BACKUP]).unwrap(), at - f64::from(age) * 47.0);
                let status = random.choice([400, 401, 429, 500, 500]).unwrap();
                random
                    .choice([
                        error(model, status, at),
                        error(model, status, at),
                        answer(model, at),
                        fallback(at),
                    ])
                    .unwrap()
            })
            .collect();
        let reports = [events.len(), 3].map(|batch| {
            let store = Store::new();
            store.config();
            events.chunks(batch).for_each(|events| store.record(events.to_vec()));
            random.shuffle(&mut events);
            let mut report = store.deep_at(at);
            report["latencyMs"].take();
            report
        });
        assert_eq!(reports[0], reports[1], "{events:?}");
    }
}
