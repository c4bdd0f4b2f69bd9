//! What keeps the store and a worker bounded, and what always survives.

use std::fs;
use std::iter::repeat_n;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use gwhealth::diagnostic::Evidence;
use gwhealth::{Clock, Decision, ErrorEvent, ModelChain, Recorder};
use serde_json::json;

use crate::support::*;

const DAY: f64 = 86_400.0;

fn rows(store: &Store) -> String {
    store.sql("SELECT (SELECT count(*) FROM errors), sum(fallback_reason NOT NULL), sum(fallback_reason ISNULL) FROM decisions")
}

fn counts(store: &Store) -> String {
    store.sql("SELECT (SELECT sum(n) FROM error_counts), sum(n) FROM decision_counts")
}

fn size(store: &Store) -> u64 {
    fs::metadata(&store.db).unwrap().len()
}

/// A recorder whose clock is ahead by the returned number of seconds.
fn with_movable_clock(store: &Store) -> (Recorder, Arc<AtomicI64>) {
    let ahead = Arc::new(AtomicI64::new(0));
    let offset = ahead.clone();
    let clock = Clock::new(move || time(now() + offset.load(Ordering::SeqCst) as f64));
    (store.recorder().model(ModelChain::new(PRIMARY).with_fallbacks([BACKUP])).clock(clock).start(), ahead)
}

#[test]
fn the_policy_is_shown_and_set() {
    let store = Store::new();
    assert_eq!((store.run(&["retention"]).code, store.file_names().len()), (1, 0));
    store.record([]);
    assert_eq!(store.run(&["retention"]).ok(), "details   7d\ncounts    90d\nmax-size  512MiB\n");
    store.run(&["retention", "--details", "120d", "--max-size", "2 GiB"]).ok();
    assert_eq!(store.run(&["retention"]).ok(), "details   120d\ncounts    120d\nmax-size  2GiB\n");
    for bad in [["--counts", "1d"], ["--max-size", "10kB"], ["--details", "7"], ["--details", "0s"]] {
        assert_ne!(store.run(&[&["retention"], &bad[..]].concat()).code, 0, "{bad:?}");
    }
}

#[test]
fn one_setting_keeps_the_others_of_a_restored_snapshot() {
    let store = Store::new();
    store.run(&["retention", "--details", "30d", "--counts", "365d"]).ok();
    store.run(&["snapshot", "copy.db"]).ok();
    drop(store.worker("killed"));
    std::fs::rename(store.file("copy.db"), &store.db).unwrap();
    assert_eq!(
        store.run(&["retention", "--max-size", "1GiB"]).ok(),
        "details   30d\ncounts    365d\nmax-size  1GiB\n"
    );
}

#[test]
fn age_takes_details_first_and_counts_and_the_newest_workers_last() {
    let store = Store::new();
    let at_age = |days: f64| {
        let at = now() - days * DAY;
        let life = ["started", "stopped"]
            .map(|kind| json!({ "type": kind, "worker": format!("w{days}"), "timestamp": at }));
        let routine =
            json!({ "type": "decision", "worker": format!("w{days}"), "modelId": PRIMARY, "timestamp": at });
        repeat_n([error(PRIMARY, 500, at), fallback(at), routine], 3000).flatten().chain(life)
    };
    store.record(at_age(100.0).chain(at_age(10.0)).chain([answer(PRIMARY, now())]));
    // No daemon is needed: any writer prunes.
    eventually("pruning", || {
        store.record([json!({ "type": "heartbeat" })]);
        (rows(&store), counts(&store)) == ("1001|1001|1".into(), "3000|6001".into())
    });
    assert_eq!(store.sql("SELECT name FROM workers"), "w10");
    drop(store.recorder().clock(fixed_clock(now() + 7200.0)).start());
    assert_eq!(store.number("SELECT count(*) FROM _worker_names"), 0);
}

#[test]
fn a_dead_gateway_keeps_its_last_days_and_a_quiet_one_does_not() {
    let store = Store::new();
    store.record(repeat_n(answer(PRIMARY, now() - 200.0 * DAY), 50));
    store.record([json!({ "type": "heartbeat" })]);
    assert_eq!(store.number("SELECT count(*) FROM decisions"), 50);
    let _worker = store.worker_with(json!({ "type": "started", "timestamp": now() - 200.0 * DAY }));
    eventually("pruning", || store.number("SELECT count(*) FROM decisions") == 1);
}

#[test]
fn setting_the_policy_keeps_a_dead_gateways_last_days() {
    let store = Store::new();
    store.record(repeat_n([121.0, 120.0].map(|days| answer(PRIMARY, now() - days * DAY)), 50).flatten());
    for change in [["--details", "30d"], ["--max-size", "1GiB"]] {
        store.run(&[&["retention"], &change[..]].concat()).ok();
        assert_eq!((rows(&store), counts(&store)), ("0|0|100".into(), "|100".into()));
    }
    store.run(&["retention", "--details", "1h"]).ok();
    assert_eq!((rows(&store), counts(&store)), ("0|0|50".into(), "|100".into()));
}

#[test]
fn recording_survives_damage_to_what_judging_and_upkeep_read() {
    let store = Store::new();
    let traffic = |hours: f64| (0..2000).map(move |n| answer(PRIMARY, now() - hours * 3600.0 + f64::from(n)));
    store.record(
        [json!({ "type": "started", "modelId": PRIMARY, "timestamp": now() - DAY })]
            .into_iter()
            .chain(traffic(9.0)),
    );
    assert!(store.number("SELECT count(state) FROM _judges") > 0);
    let damage = [
        "UPDATE _judges SET state = substr(state, 1, 9) || x'ffffffff07' || substr(state, 15)",
        "UPDATE _judges SET state = 'text'",
        "UPDATE _announcements SET routes = 7",
        "DROP TABLE _incidents",
        "DROP TABLE _judges",
    ];
    for (round, edit) in (2..).zip(damage) {
        run(
            Command::new("sqlite3")
                .arg(&store.db)
                .arg(format!("{edit}; UPDATE _store SET maintained_us = 0")),
            "",
        )
        .ok();
        store.record(traffic(9.0 - f64::from(round)));
        assert_eq!(store.number("SELECT count(*) FROM decisions"), 2000 * i64::from(round), "{edit}");
    }
}

#[test]
fn a_flood_stays_within_the_size_and_never_evicts_errors() {
    let store = Store::new();
    store.run(&["retention", "--max-size", "1MiB"]).ok();
    store.record(repeat_n([error(PRIMARY, 500, now() - 9.0), fallback(now() - 9.0)], 3000).flatten());
    let flood = |line: &str| {
        std::thread::scope(|scope| {
            let writers = [(); 3]
                .map(|()| scope.spawn(|| run(&mut store.command(&["record"]), line.repeat(70_000)).ok()));
            eventually("the flood", || {
                assert!(size(&store) < (1 << 20) * 5 / 4, "{}", size(&store));
                writers.iter().all(|writer| writer.is_finished())
            });
        });
    };
    flood("{\"type\":\"decision\",\"modelId\":\"acme/last\"}\n");
    assert!(rows(&store).starts_with("3000|3000|"), "{}", rows(&store));
    flood("{\"type\":\"error\"}\n");
    assert!(rows(&store).ends_with("|1001|1"), "{}", rows(&store));
    assert_eq!(
        (counts(&store), &store.deep()["lastRoutingDecision"]["modelId"]),
        ("213000|213000".into(), &json!("acme/last"))
    );
}

#[test]
fn a_lowered_limit_shrinks_the_file() {
    let store = Store::new();
    run(&mut store.command(&["record"]), "{\"type\":\"error\"}\n".repeat(150_000)).ok();
    assert!(size(&store) > 3 << 20);
    store.run(&["retention", "--max-size", "1MiB"]).ok();
    assert!(size(&store) < (1 << 20) * 5 / 4);
    assert_eq!(store.sql("SELECT sum(n) FROM error_counts; PRAGMA integrity_check"), "150000\nok");
}

#[test]
fn endless_names_become_other_until_old_ones_fall_out_of_use() {
    let store = Store::new();
    let (recorder, ahead) = with_movable_clock(&store);
    let record =
        |model: &str| recorder.record_error(ErrorEvent::new(model, Evidence::new().status(500).diagnose()));
    (0..30_000).for_each(|number| record(&format!("junk/{number}")));
    recorder.flush(TIMEOUT).unwrap();
    let stored = |model: &str| {
        record(model);
        recorder.flush(TIMEOUT).unwrap();
        store.sql("SELECT model_id FROM errors ORDER BY at_us DESC LIMIT 1")
    };
    assert_eq!([stored("acme/new"), stored(PRIMARY)], ["other", PRIMARY]);
    assert!(store.number("SELECT count(DISTINCT model_id) FROM error_counts") <= 8001);
    ahead.store(3700, Ordering::SeqCst);
    assert_eq!(stored("acme/new"), "acme/new");
    assert_eq!(store.number("SELECT sum(n) FROM error_counts"), 30_003);
}

#[test]
fn a_clock_that_jumps_ahead_wipes_nothing() {
    let store = Store::new();
    store.run(&["retention", "--details", "2h", "--counts", "3h"]).ok();
    let (recorder, ahead) = with_movable_clock(&store);
    store.record(repeat_n(answer(PRIMARY, now() - 60.0), 100));
    ahead.store(DAY as i64, Ordering::SeqCst);
    recorder.record_decision(Decision::new(PRIMARY));
    recorder.close(TIMEOUT).unwrap();
    assert_eq!(store.sql("SELECT count(*), (SELECT sum(n) FROM decision_counts) FROM decisions"), "101|101");
}

#[test]
fn a_clock_that_is_set_back_pins_nothing_stale() {
    let store = Store::new();
    store.config();
    let (recorder, ahead) = with_movable_clock(&store);
    let step = |days: i64, model: &str| {
        ahead.store(days * DAY as i64, Ordering::SeqCst);
        recorder.record_decision(Decision::new(model));
        recorder.flush(TIMEOUT).unwrap();
        let report = store.deep();
        json!([report["lastRoutingDecision"]["modelId"], report["recentErrorCount"]])
    };
    step(1, PRIMARY);
    recorder.record_error(ErrorEvent::new(PRIMARY, Evidence::new().status(401).diagnose()));
    assert_eq!(step(1, BACKUP), json!([BACKUP, 0]));
    assert_eq!(step(0, PRIMARY), json!([PRIMARY, 0]));
    eventually("the next heartbeat", || store.deep()["workers"]["live"] == 1);
    assert_eq!((codes(&store.deep()), store.number("SELECT count(*) FROM decisions")), (vec![], 3));
}

#[test]
fn the_last_days_errors_outrank_old_history() {
    let store = Store::new();
    store.run(&["retention", "--max-size", "2MiB"]).ok();
    let old =
        (0..60_000).map(|n| answer(&format!("acme/m{}", n % 50), now() - 80.0 * DAY + f64::from(n) * 100.0));
    store.record(old);
    let oldest = || store.sql("SELECT min(minute) FROM decision_counts");
    let before = oldest();
    store.record(repeat_n(error(PRIMARY, 500, now()), 40_000));
    store.run(&["retention", "--max-size", "2MiB"]).ok();
    assert_eq!(store.number("SELECT count(*) FROM errors"), 40_000);
    assert!(oldest() > before && size(&store) < (2 << 20) * 5 / 4);
}
