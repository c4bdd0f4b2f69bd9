//! The verdict through a real store: the rules themselves have their tests in `src/verdict`.

mod history;

use std::iter::repeat_n;

use serde_json::{Value, json};

use crate::support::*;

const DAY: f64 = 86_400.0;
const NONE: [&str; 0] = [];

/// A store with a config and a live worker.
fn gateway() -> (Store, Process) {
    let store = Store::new();
    store.config();
    let worker = store.worker("w");
    (store, worker)
}

/// Each warning or notice as its code and names.
fn listed(list: &Value) -> Vec<String> {
    let spell = |warning: &Value| {
        let names = ["code", "modelId", "route", "deployment"].map(|key| warning[key].as_str());
        names.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    list.as_array().unwrap().iter().map(spell).collect()
}

fn warned(report: Value) -> Vec<String> {
    listed(&report["warnings"])
}

fn incidents(store: &Store, arguments: &[&str]) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&store.run(&[&["report", "--json"], arguments].concat()).ok()).unwrap();
    report["incidents"].as_array().unwrap().clone()
}

fn with(mut event: Value, more: Value) -> Value {
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

#[test]
fn a_quiet_gateway_keeps_its_warnings_until_the_model_answers() {
    let (store, _worker) = gateway();
    store.record((0..5).flat_map(|request| {
        let at = now() - 3.0 * DAY + f64::from(request) * DAY / 5.0;
        [error(PRIMARY, 429, at), fallback(at + 1.0)]
    }));
    let report = store.deep();
    assert_eq!(listed(&report["warnings"]), ["model_failing acme/large", "routing_drift acme/large"]);
    assert_eq!(
        json!([report["status"], report["verdict"], report["recentErrorCount"]]),
        json!(["ok", "warning", 0])
    );
    let [incident] = &incidents(&store, &["--since", "7d"])[..] else { panic!() };
    assert_eq!((&incident["id"], &incident["state"]), (&report["warnings"][0]["incident"], &json!("open")));
    assert_eq!(
        incident["start"].as_str().unwrap()[..19],
        report["warnings"][0]["since"].as_str().unwrap()[..19]
    );

    store.record([answer(PRIMARY, now())]);
    assert_eq!(warned(store.deep()), NONE);
    assert_eq!(incidents(&store, &["--since", "7d"])[0]["state"], "recovered");
}

#[test]
fn lines_with_no_timestamps_are_judged_in_their_order() {
    let cases: [(&[u16], bool); 7] = [
        (&[500; 8], true),
        (&[401], true),
        (&[404], true),
        (&[429, 500], false),
        (&[429, 500, 429], false),
        (&[400, 400, 400, 500, 500], false),
        (&[500, 500, 401, 200, 500, 500], false),
    ];
    for (statuses, fails) in cases {
        let store = Store::new();
        store.config();
        store.record([200].iter().chain(statuses).map(|&status| match status {
            200 => json!({ "type": "decision", "modelId": PRIMARY }),
            _ => json!({ "type": "error", "modelId": PRIMARY, "status": status }),
        }));
        assert_eq!(codes(&store.deep()).contains(&"model_failing"), fails, "{statuses:?}");
    }
}

#[test]
fn a_lone_fallback_and_many_errors_are_only_notices() {
    let (store, _worker) = gateway();
    let start = now() - 3000.0;
    store.record((0..60_000).map(|request| match (request % 50, start + f64::from(request) / 20.0 - 5.0) {
        (7, at) => error(PRIMARY, 500, at),
        (_, at) => answer(PRIMARY, at),
    }));
    store.record([fallback(now())]);
    let report = store.deep();
    assert_eq!((listed(&report["warnings"]), &report["verdict"]), (Vec::new(), &json!("ok")));
    assert_eq!(listed(&report["notices"]), ["routing_drift acme/large", "errors_capped"]);
    store.run(&["probe"]).ok();
}

#[test]
fn a_silent_drift_shows_by_the_announcements_or_else_by_the_config() {
    let store = Store::new();
    let at = now() - 600.0;
    store.record([answer(PRIMARY, at)].into_iter().chain((1..9).map(|n| answer(BACKUP, at + f64::from(n)))));
    assert_eq!(
        (warned(store.deep()), listed(&store.deep()["notices"])),
        (Vec::new(), vec!["no_default_model".into()])
    );
    store.config();
    assert_eq!(warned(store.deep()), ["routing_drift acme/large"]);
    assert_eq!(incidents(&store, &["--config", "gateway.json"])[0]["kind"], "drift");
    let _worker = store.worker("w");
    assert_eq!(incidents(&store, &[])[0]["kind"], "drift");
}

#[test]
fn a_rolling_change_of_model_is_no_drift() {
    let store = Store::new();
    let at = now() - 900.0;
    let started =
        |worker, model, at| json!({ "type": "started", "worker": worker, "modelId": model, "timestamp": at });
    let _old = store.worker_with(started("old", PRIMARY, at - 60.0));
    let _new = store.worker_with(started("new", "acme/next", at));
    store.record(
        (0..170).flat_map(|n| [PRIMARY, "acme/next"].map(|model| answer(model, at + 5.0 * f64::from(n)))),
    );
    assert_eq!(codes(&store.deep()), ["config_drift"]);
    assert!(incidents(&store, &[]).is_empty());
}

#[test]
fn a_rollout_is_a_notice_at_first_and_fallbacks_that_are_left_out_are_not_compared() {
    let store = Store::new();
    store.config();
    let started = |worker, model, age| json!({ "type": "started", "worker": worker, "modelId": model, "tracks": ["routing"], "timestamp": now() - age });
    let old = store.worker_with(started("old", "acme/previous", 900.0));
    let _new = store.worker_with(started("new", PRIMARY, 18.0));
    assert_eq!(
        (warned(store.deep()), listed(&store.deep()["notices"])),
        (Vec::new(), vec!["config_drift acme/large".into()])
    );
    old.finish();
    assert_eq!((warned(store.deep()), listed(&store.deep()["notices"])), (Vec::new(), Vec::new()));
}

#[test]
fn a_dead_key_concerns_only_the_routes_that_use_it() {
    let (store, _worker) = gateway();
    let call = |route, deployment, event| with(event, json!({ "route": route, "deployment": deployment }));
    store.record([
        call("b", "east", answer(PRIMARY, now())),
        call("a", "west", error(PRIMARY, 401, now())),
        call("a", "east", answer(PRIMARY, now())),
    ]);
    assert_eq!(["a", "b"].map(|route| store.run(&["probe", "--route", route]).code), [1, 0]);
}

#[test]
fn one_failing_worker_is_named_with_the_clients_that_it_hit() {
    let ((store, _worker), start) = (gateway(), now() - 300.0);
    store.record((0..600).flat_map(|number| {
        let (at, worker) = (start + f64::from(number) / 2.0, format!("w{}", number % 4));
        let lost =
            json!({ "type": "unanswered", "reason": "transport", "client": "search", "timestamp": at });
        let events = if worker == "w2" && number > 200 {
            vec![error(PRIMARY, 502, at), lost]
        } else {
            vec![answer(PRIMARY, at)]
        };
        events.into_iter().map(move |event| with(event, json!({ "worker": worker, "route": "chat" })))
    }));
    let report = store.deep();
    assert_eq!(
        (warned(report.clone()), &report["warnings"][0]["worker"]),
        (vec!["worker_failing".into(), "requests_lost chat".into()], &json!("w2"))
    );
    let [incident] = &incidents(&store, &[])[..] else { panic!() };
    assert_eq!(
        json!([incident["modelId"], incident["unanswered"], incident["clients"]]),
        json!([null, 100, { "search": 100 }])
    );
}

#[test]
fn no_model_is_failing_while_routing_is_not_wired() {
    let store = Store::new();
    store.config();
    store.record([error(PRIMARY, 401, now()), error(BACKUP, 401, now())]);
    assert_eq!(warned(store.deep()), NONE);
    let _worker = store.worker("w");
    assert_eq!(
        warned(store.deep()),
        ["outage acme/large", "model_failing acme/large", "model_failing backup/small"]
    );
    store.record([fallback(now())]);
    assert_eq!(warned(store.deep()), ["model_failing acme/large"]);
}

#[test]
fn warnings_about_other_models_become_notices_after_an_hour_of_silence() {
    let (store, _worker) = gateway();
    store.record([
        answer(PRIMARY, now() - 4000.0),
        error("x/old", 401, now() - 3700.0),
        error("x/new", 401, now() - 3000.0),
    ]);
    assert_eq!(warned(store.deep()), ["model_failing x/new"]);
    assert_eq!(listed(&store.deep()["notices"]), ["model_failing x/old"]);
}

#[test]
fn a_heartbeat_tells_of_stuck_calls_and_of_their_end() {
    let (store, mut worker) = gateway();
    let heartbeat = |waiting| json!({ "type": "heartbeat", "worker": "w", "waiting": waiting });
    worker.send([heartbeat(
        json!([{ "route": "chat", "modelId": PRIMARY, "calls": 3, "longestMs": 440_000 }]),
    )]);
    eventually("the warning", || warned(store.deep()) == ["calls_stuck acme/large chat"]);
    worker.send([heartbeat(json!([]))]);
    eventually("its end", || warned(store.deep()).is_empty());
}

#[test]
fn a_gateway_whose_workers_are_gone_is_down_in_the_probe_and_in_the_report() {
    let (store, worker) = gateway();
    store.record([answer(PRIMARY, now())]);
    worker.finish();
    let report = store.deep();
    assert_eq!((codes(&report), &report["verdict"]), (vec!["gateway_down"], &json!("critical")));
    assert_eq!(incidents(&store, &[])[0]["id"], report["warnings"][0]["incident"]);
    assert_eq!(codes(&store.deep_at(now() + 30.0 * DAY))[0], "gateway_down");
    store.record([answer(PRIMARY, now())]);
    assert_eq!(codes(&store.deep()), NONE);
}

#[test]
fn one_route_is_judged_alone_and_compared_with_what_workers_announced() {
    let store = Store::new();
    let started = |worker, fallback| {
        let routes = json!({ "chat": { "modelId": PRIMARY }, "claude": { "modelId": "c/big", "fallbacks": [fallback] } });
        json!({ "type": "started", "worker": worker, "modelId": PRIMARY, "routes": routes, "tracks": ["routing"] })
    };
    let _worker = store.worker_with(with(started("w1", "c/small"), json!({ "timestamp": now() - 900.0 })));
    let served = store.serve(&[]);
    let exits = |flags: &[&str]| {
        let local = store.run(&[&["probe"], flags].concat());
        assert_eq!(
            store.run(&[&["probe", "--url", &served.url("/health/deep")], flags].concat()).code,
            local.code
        );
        local.code
    };
    assert_eq!(exits(&["--route", "claude", "--expect-model", "c/big", "--expect-fallbacks", "c/small"]), 0);
    assert_eq!(
        [exits(&["--route", "claude", "--expect-model", PRIMARY]), exits(&["--route", "typo"])],
        [2, 3]
    );

    let other = store.worker_with(with(started("w2", "c/tiny"), json!({ "timestamp": now() - 600.0 })));
    assert_eq!(warned(store.deep()), ["config_drift c/big claude"]);
    assert_eq!([exits(&[]), exits(&["--expect-fallbacks="]), exits(&["--route", "chat"])], [1, 2, 0]);
    other.finish();

    store.record(repeat_n(json!({ "type": "unanswered", "route": "claude", "reason": "server" }), 6));
    assert_eq!(warned(store.deep()), ["outage c/big claude"]);
    assert_eq!([exits(&[]), exits(&["--route", "claude"]), exits(&["--route", "chat"])], [2, 2, 0]);
}

#[test]
fn each_route_that_falls_back_has_that_state() {
    let ((store, _worker), start) = (gateway(), now() - 60.0);
    store.record((0..30).flat_map(|second| {
        let (at, route) = (start + f64::from(second), ["chat", "code", "other"][second as usize % 3]);
        let request = match route {
            "other" => vec![answer("acme/other", at)],
            _ => vec![error(PRIMARY, 503, at), with(fallback(at), json!({ "requestedModelId": PRIMARY }))],
        };
        request.into_iter().map(move |event| with(event, json!({ "route": route })))
    }));
    let rows = crate::listings::rows(&store, &["routes"]);
    let state = |route: &str| rows.iter().find(|row| row["route"] == route).unwrap()["state"].clone();
    assert_eq!(["chat", "code", "other"].map(state), ["drifting", "drifting", "ok"]);
}

#[test]
fn a_short_report_leaves_no_failing_model_out_of_the_rest() {
    let (store, _worker) = gateway();
    let served = store.serve(&[]);
    store.record((0..150).map(|number| error(&format!("acme/m{number}"), 401, now())));
    assert_eq!(codes(&served.deep()), ["model_failing"; 100]);
    let models = store.run(&["models", "--csv"]).ok();
    assert_eq!(models.matches(",failing,").count(), 150, "{models}");
    eventually("a sample for each", || {
        served.get("/metrics").body.matches("gwhealth_warning{").count() == 150
    });
}

#[test]
fn an_unknown_route_is_unknown_also_beside_an_unknown_provider() {
    let (store, _worker) = gateway();
    let config = store.config_with("nobody/large", &[]);
    assert_eq!(store.deep()["status"], "degraded");
    eventually("exit code 3", || store.run(&["probe", "--config", &config, "--route", "typo"]).code == 3);
}

#[test]
fn availability_counts_neither_retries_nor_a_requests_own_fault() {
    let (store, _worker) = gateway();
    let routed = |event| with(event, json!({ "route": "chat" }));
    store.record(
        repeat_n([error("acme/retried", 500, now()), answer("acme/retried", now())], 20)
            .flatten()
            .map(routed),
    );
    let too_long = with(fallback(now()), json!({ "fallbackReason": "context_window" }));
    store.record(repeat_n([answer(PRIMARY, now()), too_long], 10).flatten().map(routed));
    let models = store.run(&["models", "--json"]).ok();
    let primary: Value = serde_json::from_str(models.lines().next().unwrap()).unwrap();
    assert_eq!((&primary["modelId"], &primary["availability"]), (&json!(PRIMARY), &json!(1.0)));
    let page = store.run(&["report", "--html", "-"]).ok();
    let (_, headline) = page.split_once("Availability").unwrap();
    assert!(headline[..200].contains("100%"), "{}", &headline[..200]);
}
