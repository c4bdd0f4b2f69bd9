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
        let [state, kind, model, errors, reason, others] =
            ["state", "kind", "modelId", "errors", "topReason", "fellBackTo"]
                .map(|key| incident[key].to_string().replace('"', ""));
        format!("{state} {kind} {model} {start}-{end} {errors} {reason} {others} {recovered}")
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
        ["recovered fallback acme/large 05:03:20-05:19:36 196 rate_limit [backup/small] 05:19:40"]
    );
    let story = "
1. acme/large fell back (rate_limit)
   When      2026-04-22 05:03:20 to 05:19:36 UTC (16m)
   Traffic   196 requests to backup/small (rate_limit)
   Cause     05:03:20 to 05:19:35 acme/large: 196 failed calls (rate_limit, HTTP 429)
   Recovery  answering again at 05:19:40, 16m after the start
   Workers   05:25:00 w1 was reconfigured: acme/large with no fallback
";
    let text = store.run(&["report"]).ok();
    assert!(text.contains(story) && text.contains("2026-04-21 05:59 to 2026-04-22 06:00 UTC"), "{text}");

    // A worker that starts and stops months later does not hide it, and that none runs now gets a note.
    store.run(&["retention", "--details", "36000d"]).ok();
    store.worker("w2").finish();
    assert_eq!(told(&store, &[]).len(), 1);
    assert!(notes(&store, &[]).contains("open_later"));
}

#[test]
fn a_period_cuts_neither_the_start_nor_the_id_and_knows_nothing_of_later() {
    let store = staged(storm());
    let cut = ["--since", "2026-04-22 05:10", "--until", "2026-04-22 05:15"];
    assert_eq!(
        told(&store, &cut),
        ["open fallback acme/large 05:03:20-05:14:56 140 rate_limit [backup/small] never"]
    );
    let [part, whole] = [&cut[..], &[]].map(|period| report(&store, period));
    assert_eq!((&part["incidents"][0]["id"], &part["errors"]), (&whole["incidents"][0]["id"], &json!(60)));
    assert!(store.run(&[&["report"], &cut[..]].concat()).ok().contains("it was still open at 05:15"));
    assert_eq!(report(&store, &["--since", "2026-04-22", "--until", "2026-04-22"])["errors"], 196);
    assert!(notes(&store, &["--since", "1h"]).contains("no_data"));
}

#[test]
fn an_open_outage_is_the_one_that_the_probe_warns_of() {
    let (store, now) = (Store::new(), now());
    let request = |age: i32| {
        let names = json!({ "route": "chat", "deployment": "east", "requestedModelId": PRIMARY, "timestamp": now - f64::from(age) });
        let events = match age {
            300.. => vec![json!({ "type": "decision", "modelId": PRIMARY })],
            _ => vec![
                json!({ "type": "error", "modelId": PRIMARY, "status": 402 }),
                json!({ "type": "unanswered", "reason": "billing" }),
            ],
        };
        events.into_iter().map(move |mut event| {
            event.as_object_mut().unwrap().extend(names.as_object().unwrap().clone());
            event
        })
    };
    store.record((1..900).rev().step_by(5).flat_map(request));
    let _worker = store.worker("w1");
    let (deep, found) = (store.deep(), report(&store, &[]));
    let [incident] = &found["incidents"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(deep["warnings"][0]["incident"], incident["id"]);
    assert_eq!(
        json!(
            ["state", "verdict", "routes", "unanswered", "unansweredByReason", "recoveredAt"]
                .map(|key| &incident[key])
        ),
        json!(["open", "critical", ["chat"], 60, { "billing": 60 }, null])
    );
    let text = store.run(&["report"]).ok();
    assert!(text.contains("60 unanswered requests") && text.contains("route chat"), "{text}");
}

#[test]
fn the_counts_tell_the_same_story_once_details_are_gone() {
    let later = every(1, 7200..9400).map(|at| error("other/model", 500, at));
    let store = staged(storm().into_iter().chain(later).collect());
    let before = report(&store, &[]);
    store.run(&["retention", "--details", "1m", "--counts", "36000d"]).ok();
    assert_eq!(store.number("SELECT count(*) FROM errors WHERE model_id = 'acme/large'"), 0);
    let figures = |found: &Value| {
        json!([found["answers"], found["errors"], found["fallbacks"], found["incidents"][0]["errors"]])
    };
    assert_eq!(figures(&report(&store, &[])), figures(&before));
    // A stray event from long ago must not have them judged again from counts that have no seconds.
    let times = |found: &Value| json!([found["incidents"][0]["start"], found["incidents"][0]["exactTimes"]]);
    store.record([answer(PRIMARY, 1e9)]);
    assert_eq!(times(&report(&store, &[])), times(&before));
    let listed = store.run(&["errors", "--model", PRIMARY, "--json"]);
    assert!(listed.stdout.is_empty() && listed.stderr.contains("196 more errors"), "{listed:?}");
}

#[test]
fn a_silent_drift_shows_only_where_the_default_is_known() {
    let drift: Vec<_> = every(10, 0..900).map(|at| answer(BACKUP, at)).collect();
    let traffic = [healthy(10, -900..0), drift, healthy(10, 900..1800)].concat();
    let expected = ["recovered drift acme/large 05:00:00-05:14:50 0 drift [backup/small] 05:15:00"];
    assert_eq!(
        told(&staged([vec![started("w1", PRIMARY, T - 900.0)], traffic.clone()].concat()), &[]),
        expected
    );

    let unannounced = staged(traffic);
    assert_eq!(told(&unannounced, &[]), [""; 0]);
    assert!(notes(&unannounced, &[]).contains("default_unknown"));
    assert_eq!(told(&unannounced, &["--config", &unannounced.config()]), expected);
}

#[test]
fn notes_tell_of_silences_and_of_missing_decisions() {
    let store = staged([failing(429, 5, 0..290), failing(503, 5, 7200..7500)].concat());
    let notes = notes(&store, &[]);
    assert!(
        notes.contains("Nothing was recorded for 1h 55m") && notes.contains("routing_not_wired"),
        "{notes}"
    );
}

#[test]
fn a_long_crash_loop_is_summed_up() {
    let restarts = every(5, 300..900).map(|at| started("w2", PRIMARY, at)).collect();
    let store = staged([storm(), restarts].concat());
    let incident = &report(&store, &[])["incidents"][0];
    assert_eq!(
        (&incident["workersLost"], incident["workerEvents"].as_array().unwrap().len()),
        (&json!(119), 50)
    );
    let text = store.run(&["report"]).ok();
    assert!(text.contains("119 lost from 05:05:00 to 05:14:50: w2") && text.contains("Crash loop"), "{text}");
}

/// So many counts are read by the hour and in many pieces, with the default changing in the midst of an hour.
#[test]
fn a_busy_period_adds_up_exactly() {
    let request = |(number, at): (usize, f64)| {
        let model = format!("lab/m{}", number % 240);
        json!({ "type": "decision", "modelId": model, "requestedModelId": model, "timestamp": at })
    };
    let switch = json!({ "type": "configured", "worker": "w1", "modelId": BACKUP, "timestamp": T + 5400.0 });
    let defaults = every(60, 30..30_000).map(|at| answer(if at < T + 5400.0 { PRIMARY } else { BACKUP }, at));
    let busy = every(1, 0..54_000).enumerate().map(request);
    let store = staged(Vec::new());
    let keep = || store.run(&["retention", "--counts", "36000d"]).ok();
    keep();
    store.record([started("w1", PRIMARY, T), switch].into_iter().chain(defaults).chain(busy));
    // Also merges the finished hours.
    keep();
    let found = report(&store, &["--since", "2026-04-22 05:07", "--until", "2026-04-22 19:51"]);
    assert_eq!(json!([found["answers"], found["fallbacks"]]), json!([53_040 + 493, 0]));
}
