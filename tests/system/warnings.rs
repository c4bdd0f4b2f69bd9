//! The verdict through a real store: the rules themselves have their tests in `src/verdict`.

use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gwhealth::{Clock, Event, Health, Recorder};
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

/// An outage of a quiet route, and after it more counts than one probe judges.
fn outage_before_much_history() -> (Store, Process, f64) {
    let (store, start) = (Store::new(), now() - 7.0 * 3600.0);
    let routes = json!({ "rare": { "modelId": "acme/rare" } });
    let worker = store.worker_with(json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "routes": routes, "tracks": ["routing"], "timestamp": start }));
    let lost = (1..9).map(|n| json!({ "type": "unanswered", "route": "rare", "reason": "server", "timestamp": start + f64::from(n) }));
    let busy = (0..120_000).map(|n| {
        let model = format!("lab/m{}", n % 300);
        with(answer(&model, start + 60.0 + f64::from(n) / 5.0), json!({ "requestedModelId": model }))
    });
    store.record(lost.chain(busy));
    (store, worker, start)
}

#[test]
fn neither_a_late_event_nor_lost_or_damaged_state_turns_an_outage_ok() {
    let (store, _worker, start) = outage_before_much_history();
    let running = store.health().build();
    let never_ok = |health: &Health| {
        eventually("the outage", || {
            let report = serde_json::to_value(health.deep()).unwrap();
            assert_ne!(report["verdict"], "ok");
            codes(&report) == ["outage"]
        });
    };
    never_ok(&running);
    store.record([answer(PRIMARY, start + 30.0)]);
    (0..3).for_each(|_| never_ok(&running));
    for damage in ["UPDATE _judges SET state = CAST(x'00' || state AS BLOB)", "DELETE FROM _judges"] {
        let sql = rusqlite::Connection::open(&store.db).unwrap();
        sql.busy_timeout(TIMEOUT).and_then(|()| sql.execute_batch(damage)).unwrap();
        never_ok(&store.health().build());
        assert_eq!(store.run(&["probe"]).code, 2);
    }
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

/// Four hours in which each model has a few faults, by time.
fn troubled_hours(start: f64, random: &mut fastrand::Rng) -> Vec<(f64, Value)> {
    let chain = |model| json!({ "modelId": model, "fallbacks": [BACKUP] });
    let routes = json!({ "r0": chain(PRIMARY), "r1": chain("acme/other"), "r2": chain("acme/rare") });
    let mut events = vec![(start, with(chain(PRIMARY), json!({ "type": "configured", "routes": routes })))];
    for (route, model, gap) in [("r0", PRIMARY, 16.0), ("r1", "acme/other", 40.0), ("r2", "acme/rare", 600.0)]
    {
        let (mut at, mut fault) = (start, (0, start));
        while at < start + 4.0 * 3600.0 {
            at += gap * random.f64();
            if at > fault.1 {
                fault = (if fault.0 == 0 { random.u8(1..6) } else { 0 }, at + 2400.0 * random.f64());
            }
            let key = json!({ "route": route, "deployment": random.choice(["east", "west"]) });
            let took = json!({ "durationMs": random.u32(800..1200) * if fault.0 == 5 { 9 } else { 1 } });
            let lost = json!({ "type": "unanswered", "reason": "server" });
            let request = match fault.0 {
                1 => vec![error(model, 500, 0.0), error(BACKUP, 500, 0.0), lost],
                2 if random.bool() => {
                    vec![error(model, 429, 0.0), with(fallback(0.0), json!({ "requestedModelId": model }))]
                }
                3 if key["deployment"] == "west" => vec![error(model, 401, 0.0)],
                4 => vec![answer(BACKUP, 0.0)],
                _ => vec![with(answer(model, 0.0), took)],
            };
            events.extend((0..).zip(request).map(|(n, event)| (at + f64::from(n), with(event, key.clone()))));
        }
    }
    events.sort_by(|one, other| one.0.total_cmp(&other.0));
    events.into_iter().map(|(at, event)| (at, with(event, json!({ "timestamp": at })))).collect()
}

/// On a loaded machine the first probe of a store with nothing saved may miss its deadline.
fn judged(health: &Health) -> Value {
    let mut report = Value::Null;
    eventually("a verdict", || {
        report = serde_json::to_value(health.deep()).unwrap();
        !codes(&report).contains(&"store_unavailable")
    });
    report
}

fn commit<'a>(recorder: Recorder, events: impl Iterator<Item = &'a (f64, Value)>) {
    events.for_each(|(_, event)| recorder.record_waiting(Event::parse(&event.to_string()).unwrap()).unwrap());
    recorder.close(TIMEOUT).unwrap();
}

#[test]
fn the_report_is_the_live_verdict_whatever_the_order_and_time_of_commits() {
    let (mut warned_moments, start) = (0, (now() / DAY).floor() * DAY - DAY);
    for seed in 0..2 {
        let (store, mut random) = (Store::new(), fastrand::Rng::with_seed(seed));
        let (mut pending, mut committed) = (troubled_hours(start, &mut random), Vec::new());
        let seconds = Arc::new(AtomicU64::new(start as u64));
        let reads = seconds.clone();
        let clock = Clock::new(move || time(reads.load(Ordering::SeqCst) as f64 - 1e-6));
        let health = store.health().clock(clock.clone()).build();
        while !pending.is_empty() {
            let step = 60 * random.u64(1..25);
            let moment = (seconds.fetch_add(step, Ordering::SeqCst) + step) as f64;
            // Often some are held back: a few seconds' worth, or some of every age.
            let (lag, share) = random.choice([(0.0, 1.0), (0.0, 1.0), (40.0, 1.0), (0.0, 0.7)]).unwrap();
            let mut batch: Vec<_> =
                pending.extract_if(.., |(at, _)| *at < moment - lag && random.f64() < share).collect();
            random.shuffle(&mut batch);
            commit(store.recorder().clock(clock.clone()).start_relay(), batch.iter());
            committed.extend(batch);

            let live = judged(&health);
            let ids = live["warnings"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|warning| warning["incident"].as_str());
            let told = incidents(&store, &["--since", &start.to_string(), "--until", &moment.to_string()]);
            let open = told.iter().filter(|incident| incident["state"] == "open");
            let open: BTreeSet<_> = open.map(|incident| incident["id"].as_str().unwrap()).collect();
            assert_eq!(ids.collect::<BTreeSet<_>>(), open, "seed {seed} at {moment}: {live}");
            warned_moments += usize::from(!open.is_empty());

            if random.u8(..3) == 0 || pending.is_empty() {
                let in_order = Store::new();
                committed.sort_by(|one, other| one.0.total_cmp(&other.0));
                commit(in_order.recorder().start_relay(), committed.iter());
                let expected = judged(&in_order.health().clock(clock.clone()).build());
                assert_eq!(
                    [&live["warnings"], &live["notices"]].map(listed),
                    [&expected["warnings"], &expected["notices"]].map(listed)
                );
                assert_eq!(
                    told,
                    incidents(&in_order, &["--since", &start.to_string(), "--until", &moment.to_string()])
                );
            }
        }
        assert!((1..12).contains(&store.number("SELECT count(*) FROM _judges")));
        assert!(store.number("SELECT count(*) FROM _incidents") > 2);
    }
    assert!(warned_moments > 10);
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
