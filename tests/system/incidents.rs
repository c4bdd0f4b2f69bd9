//! Staged outages, and what `report` tells of them.

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::*;

/// 2026-04-22 05:00 UTC. Scenes count seconds from here.
pub const T: f64 = 1_776_834_000.0;

pub fn every(step: usize, seconds: Range<i32>) -> impl Iterator<Item = f64> {
    seconds.step_by(step).map(|second| T + f64::from(second))
}

pub fn started(worker: &str, model: &str, at: f64) -> Value {
    json!({ "type": "started", "worker": worker, "modelId": model, "fallbacks": [BACKUP], "tracks": ["errors", "routing"], "timestamp": at })
}

pub fn healthy(step: usize, seconds: Range<i32>) -> Vec<Value> {
    every(step, seconds).map(|at| answer(PRIMARY, at)).collect()
}

fn failing(status: u16, step: usize, seconds: Range<i32>) -> Vec<Value> {
    every(step, seconds).map(|at| error(PRIMARY, status, at)).collect()
}

/// Rate limits from 05:03:20 to 05:19:35, with a fallback for each.
pub fn storm() -> Vec<Value> {
    let storm = every(5, 200..1180).flat_map(|at| [error(PRIMARY, 429, at), fallback(at + 1.0)]).collect();
    [vec![started("w1", PRIMARY, T - 3600.0)], healthy(5, -3600..200), storm, healthy(5, 1180..3600)].concat()
}

pub fn staged(events: Vec<Value>) -> Store {
    let store = Store::new();
    store.record(events);
    store
}

fn report(store: &Store, arguments: &[&str]) -> Value {
    serde_json::from_str(&store.run(&[&["report", "--json"], arguments].concat()).ok()).unwrap()
}

/// Each incident as one line, with its times as those of a clock.
fn told(store: &Store, arguments: &[&str]) -> Vec<String> {
    let line = |incident: &Value| {
        let [start, end, recovered] = ["start", "end", "recoveredAt"]
            .map(|key| incident[key].as_str().map_or("never", |at| &at[11..19]));
        let [kind, model, errors, reason, others] = ["kind", "modelId", "errors", "topReason", "fellBackTo"]
            .map(|key| incident[key].to_string().replace('"', ""));
        format!("{kind} {model} {start}-{end} {errors} {reason} {others} {recovered}")
    };
    report(store, arguments)["incidents"].as_array().unwrap().iter().map(line).collect()
}

fn notes(store: &Store, arguments: &[&str]) -> String {
    report(store, arguments)["notes"].to_string()
}

#[test]
fn a_storm_is_told_with_its_fallback_recovery_and_workers() {
    let reload = json!({ "type": "configured", "worker": "w1", "modelId": PRIMARY, "fallbacks": [], "timestamp": T + 1500.0 });
    let store = staged([storm(), vec![reload]].concat());
    assert_eq!(
        told(&store, &[]),
        ["fallback acme/large 05:03:20-05:19:36 196 rate_limit [backup/small] 05:19:40"]
    );
    let story = "
1. acme/large fell back (rate_limit)
   When      2026-04-22 05:03:20 to 05:19:36 UTC (16m)
   Errors    196 rate_limit
   Traffic   196 requests to backup/small (rate_limit)
   Recovery  answering again at 05:19:40, 16m after the start
   Workers   05:25:00 w1 was reconfigured: acme/large with no fallback
";
    let text = store.run(&["report"]).ok();
    assert!(text.contains(story) && text.contains("2026-04-21 05:59 to 2026-04-22 06:00 UTC"), "{text}");

    // A worker that starts months later does not hide it.
    store.worker("w2").finish();
    assert_eq!(told(&store, &[]).len(), 1);

    let cut = ["--since", "2026-04-22 05:10", "--until", "2026-04-22 05:15"];
    assert_eq!(
        told(&store, &cut),
        ["fallback acme/large 05:10:00-05:14:56 60 rate_limit [backup/small] never"]
    );
    assert!(store.run(&[&["report"], &cut[..]].concat()).ok().contains("may have begun before"));
    assert!(notes(&store, &["--since", "1h"]).contains("no_data"));
}

#[test]
fn the_counts_tell_the_same_story_once_details_are_gone() {
    let later = every(1, 7200..9400).map(|at| error("other/model", 500, at));
    let store = staged(storm().into_iter().chain(later).collect());
    store.run(&["retention", "--details", "1m", "--counts", "36000d"]).ok();
    assert_eq!(store.number("SELECT count(*) FROM errors WHERE model_id = 'acme/large'"), 0);
    assert_eq!(
        told(&store, &[])[0],
        "fallback acme/large 05:03:00-05:19:00 196 rate_limit [backup/small] 05:19:00"
    );
    assert!(notes(&store, &[]).contains("counts_only"));
    let listed = store.run(&["errors", "--model", PRIMARY, "--json"]);
    assert!(listed.stdout.is_empty() && listed.stderr.contains("196 more errors"), "{listed:?}");
}

#[test]
fn an_empty_account_has_no_fallback_and_no_recovery() {
    let store = staged([healthy(10, -600..30), failing(402, 10, 30..1800)].concat());
    assert_eq!(told(&store, &[]), ["errors acme/large 05:00:30-05:29:50 177 billing [] never"]);
    assert!(store.run(&["report"]).ok().contains("no fallback answered"));
}

#[test]
fn a_silent_drift_shows_against_the_default_of_its_time() {
    let drift: Vec<_> = every(10, 0..900).map(|at| answer(BACKUP, at)).collect();
    let traffic = [healthy(10, -900..0), drift, healthy(10, 900..1800)].concat();
    let expected = ["drift acme/large 05:00:00-05:14:50 0 drift [backup/small] 05:15:00"];
    let announced = |at| [vec![started("w1", PRIMARY, at)], traffic.clone()].concat();
    assert_eq!(told(&staged(announced(T - 900.0)), &[]), expected);
    assert_eq!(told(&staged(announced(T + 1800.0)), &[]), expected);

    let unannounced = staged(traffic.clone());
    assert_eq!(told(&unannounced, &[]), [""; 0]);
    assert!(notes(&unannounced, &[]).contains("default_unknown"));
    assert_eq!(told(&unannounced, &["--config", &unannounced.config()]), expected);

    let switch =
        |model, at| json!({ "type": "configured", "worker": "w1", "modelId": model, "timestamp": at });
    let meant = [announced(T - 900.0), vec![switch(BACKUP, T - 1.0), switch(PRIMARY, T + 899.0)]].concat();
    assert_eq!(told(&staged(meant), &[]), [""; 0]);
}

#[test]
fn a_rolling_change_of_model_is_no_drift() {
    let starts = vec![started("old", PRIMARY, T - 60.0), started("new", BACKUP, T)];
    let both = every(5, 0..1800).flat_map(|at| [answer(PRIMARY, at), answer(BACKUP, at)]).collect();
    assert_eq!(told(&staged([starts, both].concat()), &[]), [""; 0]);
}

#[test]
fn a_crash_loop_is_an_incident() {
    let lives = every(60, 0..300).flat_map(|at| {
        [started("w1", PRIMARY, at), json!({ "type": "heartbeat", "worker": "w1", "timestamp": at + 20.0 })]
    });
    let store = staged(lives.collect());
    assert_eq!(told(&store, &[]), ["crash_loop acme/large 05:00:20-05:03:20 0 worker_lost [] 05:04:00"]);
    assert!(store.run(&["report"]).ok().contains("Crash loop: 4 workers were lost"));
}

#[test]
fn few_requests_that_all_fail_are_an_incident_and_retries_are_not() {
    let quiet = [healthy(1800, -7200..0), failing(500, 2400, 0..7201), healthy(1800, 9000..12000)].concat();
    assert_eq!(told(&staged(quiet), &[]), ["errors acme/large 05:00:00-07:00:00 4 server [] 07:30:00"]);
    let just_begun = [healthy(1, -600..30), failing(402, 1, 30..33)].concat();
    assert_eq!(told(&staged(just_begun), &[]), ["errors acme/large 05:00:30-05:00:32 3 billing [] never"]);
    let retried = [healthy(600, -3600..0), failing(500, 2, 0..6), healthy(600, 70..3600)].concat();
    assert_eq!(told(&staged(retried), &[]), [""; 0]);
}

#[test]
fn two_requests_that_are_retried_and_fall_back_are_no_incident() {
    let retried = |at: i32| [failing(500, 2, at..at + 6), vec![fallback(T + f64::from(at + 6))]].concat();
    let store = staged([healthy(30, -3600..3600), retried(5), retried(65)].concat());
    assert_eq!(told(&store, &[]), [""; 0]);
}

#[test]
fn two_refusals_that_last_are_an_incident() {
    let events = |status| [healthy(60, -60..0), failing(status, 7200, 0..7201)].concat();
    assert_eq!(told(&staged(events(402)), &[]), ["errors acme/large 05:00:00-07:00:00 2 billing [] never"]);
    assert_eq!(told(&staged(events(500)), &[]), [""; 0]);
}

#[test]
fn a_recovery_parts_two_storms() {
    let scene = [failing(429, 5, 0..290), healthy(1, 295..296), failing(503, 5, 7200..7500)].concat();
    let expected = [
        "errors acme/large 05:00:00-05:04:45 58 rate_limit [] 05:04:55",
        "errors acme/large 07:00:00-07:04:55 60 server [] never",
    ];
    let store = staged(scene);
    assert_eq!(told(&store, &[]), expected);
    assert!(notes(&store, &[]).contains("Nothing was recorded for 1h 55m"));
}

#[test]
fn with_errors_alone_only_a_change_of_pace_is_an_incident() {
    let store = staged(failing(500, 240, -72_000..14_000));
    assert_eq!(told(&store, &[]), [""; 0]);
    assert!(notes(&store, &[]).contains("routing_not_wired"));
    store.record(failing(429, 2, 250..470));
    assert_eq!(told(&store, &[]), ["errors acme/large 05:04:00-05:08:00 112 rate_limit [] never"]);
}

#[test]
fn errors_with_no_model_are_weighed_against_all_answers() {
    let nameless =
        |step, seconds| every(step, seconds).map(|at| json!({ "type": "error", "timestamp": at })).collect();
    assert_eq!(told(&staged([healthy(5, 0..7200), nameless(300, 0..7200)].concat()), &[]), [""; 0]);
    let store = staged([healthy(5, -600..0), nameless(5, 0..600), healthy(5, 600..900)].concat());
    assert_eq!(told(&store, &[]), ["errors null 05:00:00-05:09:55 120 unrecognized [] 05:10:00"]);
}

/// Random traffic with a background of failures: first alone, then with an outage at a random time.
#[test]
fn outages_are_found_to_the_minute_and_background_never_is() {
    for (seed, step, hours, background) in
        [(1, 30, 24, 0.02), (2, 10, 24, 0.03), (3, 2, 6, 0.04), (4, 1, 3, 0.01), (5, 5, 12, 0.0)]
    {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = random.i32(1800..7200) / 30 * 30;
        let outage = T + f64::from(start)..T + f64::from(start + random.i32(20..60) * 30);
        let mut day = |outage: &Range<f64>| {
            let requests = every(step, 0..hours * 3600).flat_map(|at| match () {
                () if outage.contains(&at) || random.f64() < background => {
                    vec![error(PRIMARY, 503, at), fallback(at)]
                }
                () => vec![answer(PRIMARY, at)],
            });
            staged(requests.collect())
        };
        assert_eq!(told(&day(&(0.0..0.0)), &[]), [""; 0], "seed {seed}");
        let found = report(&day(&outage), &[]);
        let [incident] = &found["incidents"].as_array().unwrap()[..] else { panic!("seed {seed}: {found}") };
        for (key, truth) in [("start", outage.start), ("recoveredAt", outage.end)] {
            let at = chrono::DateTime::parse_from_rfc3339(incident[key].as_str().unwrap()).unwrap();
            assert!((at.timestamp() as f64 - truth).abs() <= 60.0, "seed {seed}: {key} {truth} {incident}");
        }
    }
}

#[test]
fn a_partial_outage_on_a_busy_gateway_is_found() {
    let request = |at: f64| match (T + 600.0..T + 1800.0).contains(&at) && at as i64 % 7 == 0 {
        true => error(PRIMARY, 503, at),
        false => answer(PRIMARY, at),
    };
    let found = told(&staged(every(1, 0..3600).map(request).collect()), &[]);
    assert!(
        found.len() == 1
            && found[0].starts_with("errors acme/large 05:10:0")
            && found[0].contains("-05:29:5"),
        "{found:?}"
    );
}

#[test]
fn an_answer_amid_a_partial_outage_is_no_recovery() {
    let store = staged([failing(503, 10, 0..600), healthy(10, 5..600)].concat());
    assert_eq!(told(&store, &[]), ["errors acme/large 05:00:00-05:09:50 60 server [] never"]);
    store.record(healthy(5, 600..660));
    assert_eq!(told(&store, &[]), ["errors acme/large 05:00:00-05:09:50 60 server [] 05:09:55"]);
}

#[test]
fn a_long_crash_loop_is_summed_up_with_the_incident_around_it() {
    let restarts = every(5, 300..900).map(|at| started("w2", PRIMARY, at)).collect();
    let store = staged([storm(), restarts].concat());
    let found = report(&store, &[]);
    let [incident] = &found["incidents"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        (&incident["workersLost"], incident["workerEvents"].as_array().unwrap().len()),
        (&json!(119), 50)
    );
    assert!(store.run(&["report"]).ok().contains("119 lost from 05:05:00 to 05:14:50: w2"));
}
