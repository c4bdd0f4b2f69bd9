//! The deep report's fields, across real processes.

use std::fs;
use std::iter::repeat_n;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn four_workers_add_up_exactly() {
    let store = Store::new();
    store.config();
    let mut workers = ["w1", "w2", "w3", "w4"].map(|name| store.worker(name));
    let at = now().floor() - 1.0;
    for (number, worker) in workers.iter_mut().enumerate() {
        worker.send(
            repeat_n(error(PRIMARY, 429, at), 50 * (number + 1)).chain(repeat_n(fallback(at + 0.12), 7)),
        );
    }
    eventually("all events", || store.deep()["recentFallbackCount"] == 28);

    let mut report = store.deep();
    let spelled =
        |millis| chrono::DateTime::from_timestamp(at as i64, 0).unwrap().format("%FT%T").to_string() + millis;
    assert_eq!(codes(&report), ["model_failing", "routing_drift"]);
    for varying in ["latencyMs", "timestamp", "gatewayUptime", "gatewayUptimeSeconds", "warnings"] {
        report.as_object_mut().unwrap().remove(varying).unwrap();
    }
    let expected = json!({
        "status": "ok", "modelId": PRIMARY, "provider": "acme", "fallbacks": [BACKUP],
        "recentErrorCount": 500, "recentErrorTrackingWired": true, "recentErrorCountCapped": false,
        "lastRoutingDecision": { "modelId": BACKUP, "provider": "backup", "fallbackReason": "rate_limit", "timestamp": spelled(".120Z") },
        "lastRoutingDecisionWired": true, "recentFallbackCount": 28,
        "lastError": { "modelId": PRIMARY, "provider": "acme", "reason": "rate_limit", "status": 429, "timestamp": spelled(".000Z") },
        "workers": { "live": 4, "lost": 0, "modelIds": [PRIMARY] },
        "notices": [], "verdict": "warning", "scope": "host", "hosts": { "live": 1, "lost": 0 },
    });
    assert_eq!(report, expected);
}

#[test]
fn counts_stop_at_the_cap() {
    let store = Store::new();
    store.config();
    let counts = || {
        let report = store.deep();
        json!([
            report["recentErrorCount"],
            report["recentErrorCountCapped"],
            report["recentFallbackCount"],
            report["notices"][0]["code"] == "errors_capped"
        ])
    };
    let both = |times| repeat_n([error(PRIMARY, 500, now()), fallback(now())], times).flatten();
    store.record(both(1000));
    assert_eq!(counts(), json!([1000, false, 1000, false]));
    store.record(both(1));
    assert_eq!(counts(), json!([1000, true, 1000, true]));
}

#[test]
fn the_window_is_one_hour_to_the_microsecond() {
    let store = Store::new();
    let at = now().floor() - 10.0;
    store.record([error(PRIMARY, 500, at), fallback(at)]);
    let counted_at = |seconds: f64| {
        let report = store.deep_at(at + seconds);
        assert_eq!(report["recentErrorCount"], report["recentFallbackCount"]);
        assert_eq!(report["recentErrorTrackingWired"], report["recentErrorCount"] == 1);
        assert_eq!(report["lastRoutingDecisionWired"], report["recentErrorCount"] == 1);
        report["recentErrorCount"] == 1
    };
    assert_eq!(
        [-60.000_001, -60.0, 0.0, 3_599.999_999, 3600.0].map(counted_at),
        [false, true, true, true, false]
    );
}

#[test]
fn a_server_drops_an_error_from_the_window_with_no_new_commit() {
    let store = Store::new();
    let served = store.serve(&[]);
    store.record([error(PRIMARY, 500, now() - 3597.0), error(PRIMARY, 500, now())]);
    eventually("the older error to age out", || served.deep()["recentErrorCount"] == 1);
}

#[test]
fn the_newest_is_by_event_time_and_then_by_order() {
    let store = Store::new();
    let at = now().floor();
    store.record([answer("a/newest", at - 5.0), error("a/newest", 500, at - 5.0)]);
    store.record([fallback(at - 9.0), answer("a/late", at - 6.0), error("a/late", 429, at - 6.0)]);
    let newest = || ["lastRoutingDecision", "lastError"].map(|key| store.deep()[key]["modelId"].clone());
    assert_eq!(newest(), ["a/newest", "a/newest"]);
    store.record([fallback(at - 5.0), answer("a/late", at - 5.0), error("a/late", 429, at - 5.0)]);
    assert_eq!(newest(), ["a/late", "a/late"]);
}

#[test]
fn a_live_worker_wires_what_it_tracks_or_has_sent() {
    let store = Store::new();
    store.config();
    let wired =
        || ["recentErrorTrackingWired", "lastRoutingDecisionWired"].map(|key| store.deep()[key] == true);
    store.record([]);
    assert_eq!((wired(), codes(&store.deep())), ([false, false], vec!["not_wired"]));

    let mut worker = store.worker_with(json!({ "type": "started", "worker": "w", "tracks": ["errors"] }));
    assert_eq!((wired(), &store.deep()["recentErrorCount"]), ([true, false], &json!(0)));
    worker.send([
        json!({ "type": "decision", "worker": "w", "modelId": PRIMARY, "timestamp": now() - 7200.0 }),
    ]);
    eventually("the first decision", || wired() == [true, true]);

    assert_eq!(store.deep_at(now() + 16.0)["recentErrorTrackingWired"], false);
    assert_eq!(worker.finish(), Some(0));
    assert_eq!(wired(), [false, false]);
}

#[test]
fn the_status_follows_edits_to_the_config() {
    let store = Store::new();
    let _worker = store.worker("w");
    let config = store.config();
    let served = store.serve(&["--config", &config]);
    let state = || {
        let reply = served.get("/health/deep");
        assert!(reply.head.contains("cache-control: no-store") && !reply.body.contains("/tmp"), "{reply:?}");
        let report = reply.json();
        json!([reply.status, report["status"], report["modelId"], codes(&report)])
    };
    assert_eq!(state(), json!([200, "ok", PRIMARY, []]));
    store.config_with(PRIMARY, &["nobody/spare"]);
    assert_eq!(state(), json!([200, "ok", PRIMARY, ["config_drift", "fallback_provider_unknown"]]));
    store.config_with("nobody/large", &[]);
    assert_eq!(state(), json!([200, "degraded", "nobody/large", ["provider_unknown", "config_drift"]]));
    fs::write(&config, "{}").unwrap();
    assert_eq!(state(), json!([503, "fail", null, ["no_default_model"]]));
    fs::write(&config, "{ agents: ").unwrap();
    assert_eq!(state(), json!([503, "fail", null, ["config_unreadable"]]));
    fs::remove_file(&config).unwrap();
    assert_eq!(state(), json!([503, "fail", null, ["config_unreadable"]]));
    store.config();
    assert_eq!(state(), json!([200, "ok", PRIMARY, []]));
}

#[test]
fn a_config_that_hangs_is_told_as_such_while_the_store_is_still_read() {
    let (store, shim) = (Store::new(), Shim::build());
    let _worker = store.worker("w");
    fs::write(store.file("hang"), "").unwrap();
    let mut serve = store.command(&["serve", "--config", &store.config()]);
    let served = Served::start(serve.env("LD_PRELOAD", shim.path()).env("FAKE_HANG", store.file("hang")));
    eventually("the hang", || codes(&served.deep()) == ["config_unreadable"]);
    store.record([error(PRIMARY, 400, now())]);
    eventually("the error", || served.deep()["recentErrorCount"] == 1);
    assert_eq!(codes(&served.deep()), ["config_unreadable"]);
    fs::remove_file(store.file("hang")).unwrap();
    eventually("the config", || served.deep()["verdict"] == "ok");
}

#[test]
fn ready_fails_only_with_no_model_and_no_worker() {
    let store = Store::new();
    let served = store.serve(&["--config", "missing.json"]);
    let stranger = || request(served.address, "GET /ready", &["Host: gateway.example"], "");
    assert_eq!((stranger().status, stranger().json()), (503, json!({ "ready": false })));
    let _worker = store.worker("w");
    assert_eq!((stranger().status, stranger().json()), (200, json!({ "ready": true })));
    assert_eq!(codes(&served.get("/ready").json()), ["config_unreadable"]);
    assert_eq!(request(served.address, "GET /health", &["Host: gateway.example"], "").body, r#"{"ok":true}"#);
}

#[test]
fn with_no_config_the_newest_live_announcement_gives_the_model() {
    let store = Store::new();
    let (_old, mut reloaded) = (store.worker("old"), store.worker("reloaded"));
    assert_eq!((&store.deep()["fallbacks"], codes(&store.deep())), (&json!([BACKUP]), vec![]));
    reloaded.send([json!({ "type": "configured", "worker": "reloaded", "modelId": "acme/next" })]);
    eventually("the announcement", || store.deep()["modelId"] == "acme/next");
    assert_eq!(store.deep()["notices"][0]["code"], "config_drift");
    assert_eq!(store.deep()["workers"]["modelIds"], json!([PRIMARY, "acme/next"]));
    assert_eq!(store.number("SELECT count(*) FROM announcements"), 3);

    reloaded.finish();
    assert_eq!(store.deep()["modelId"], PRIMARY);
    assert_eq!(store.deep_at(now() + 20.0)["status"], "fail");
}

#[test]
fn a_model_given_in_code_is_known_even_with_no_store() {
    let report = Store::new().health().model(gwhealth::ModelChain::new(PRIMARY)).build().deep();
    let report = serde_json::to_value(report).unwrap();
    assert_eq!((&report["status"], &report["modelId"]), (&json!("degraded"), &json!(PRIMARY)));
    assert_eq!(
        (codes(&report), &report["recentErrorTrackingWired"]),
        (vec!["store_unavailable"], &json!(false))
    );
}

#[test]
fn uptime_is_the_age_of_the_oldest_live_worker() {
    let store = Store::new();
    let at = now().floor();
    let _young = store.worker("young");
    let old = store.worker_with(json!({ "type": "started", "worker": "old", "timestamp": at - 687.0 }));
    let report = store.deep_at(at);
    assert_eq!((&report["gatewayUptime"], &report["gatewayUptimeSeconds"]), (&json!("11m27s"), &json!(687)));
    old.signal(Signal::SIGTERM);
    eventually("a clean end", || store.sql("SELECT state FROM workers WHERE name = 'old'") == "stopped");
    assert_eq!(store.deep_at(at + 1000.0)["gatewayUptime"], "0s");
}

#[test]
fn a_lost_worker_is_a_warning_until_another_starts_or_three_are_lost() {
    let store = Store::new();
    store.config();
    let later = |seconds| store.deep_at(now() + seconds);
    let is_warned = |seconds| codes(&later(seconds)).contains(&"worker_lost");
    // The second starts after the first, but before its death, and so does not replace it.
    let (first, second) = (store.worker("first"), store.worker("second"));
    drop(first);
    second.finish();
    assert_eq!(
        (later(16.0)["workers"]["lost"].as_u64(), is_warned(16.0), is_warned(3620.0)),
        (Some(1), true, false)
    );
    store.worker("replacement").finish();
    assert!(!is_warned(16.0));
    drop([store.worker("third"), store.worker("fourth")]);
    store.worker("replacement").finish();
    assert_eq!((later(16.0)["workers"]["lost"].as_u64(), is_warned(16.0)), (Some(3), true));
}

#[test]
fn heartbeats_keep_a_silent_worker_live_and_a_stopped_process_goes_missing() {
    let store = Store::new();
    let (_silent, frozen) = (store.worker("silent"), store.worker("frozen"));
    // A freeze in the middle of a write would be a stall.
    eventually("a freeze between two writes", || {
        frozen.signal(Signal::SIGCONT);
        frozen.signal(Signal::SIGSTOP);
        store.run(&["record", "--timeout", "2s", "decision", "--model", PRIMARY]).code == 0
    });
    let states = || store.sql("SELECT group_concat(state) FROM (SELECT state FROM workers ORDER BY name)");
    eventually("the loss", || states() == "lost,live");
    assert_eq!(codes(&store.deep()), ["worker_lost"]);
    frozen.signal(Signal::SIGCONT);
    eventually("its return", || states() == "live,live");
}
