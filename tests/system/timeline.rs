//! `gwhealth timeline`.

use std::process::Command;

use serde_json::{Value, json};

use crate::incidents::{T, every, healthy, staged, started, storm};
use crate::listings::{column, rows};
use crate::support::*;

#[test]
fn it_merges_bursts_incidents_and_workers() {
    let blip = vec![fallback(T + 2002.0), started("w1", BACKUP, T + 4000.0), answer("odd/one", T + 4020.0)];
    let store = staged([storm(), blip].concat());
    let expected = "TIME                     EVENT       WHAT HAPPENED
2026-04-22 05:03:20 UTC  errors      acme/large: 196 rate_limit errors in 17m
2026-04-22 05:03:20 UTC  opened      incident: acme/large fell back (rate_limit)
2026-04-22 05:03:21 UTC  fallback    acme/large → backup/small (rate_limit)
2026-04-22 05:19:40 UTC  recovered   acme/large answers again
2026-04-22 05:33:22 UTC  fallback    acme/large → backup/small (rate_limit)
2026-04-22 06:06:40 UTC  started     w1 started with backup/small (was acme/large)
2026-04-22 06:07:00 UTC  drift       backup/small → odd/one (no reason given)
";
    let period = ["timeline", "--since", "2026-04-22 05:00", "--until", "2026-04-23"];
    assert_eq!(store.run(&period).ok(), expected);
    assert_eq!(column(&store, &["timeline", "--model", "odd/one"], "type"), ["drift"]);
    assert_eq!(
        column(&store, &["timeline", "--worker", "w1"], "type"),
        ["started", "lost", "started", "stopped"]
    );
}

#[test]
fn a_flood_shows_amid_a_trickle() {
    let request = |at: f64| match (T + 600.0..T + 1200.0).contains(&at) || at as i64 % 120 == 90 {
        true => vec![error(PRIMARY, 429, at), fallback(at)],
        false => vec![answer(PRIMARY, at)],
    };
    let counts = column(&staged(every(1, 0..2400).flat_map(request).collect()), &["timeline"], "count");
    let bursts: Vec<i64> = counts.iter().filter_map(|count| count.parse().ok()).collect();
    assert!(
        bursts.len() == 3 && (600..=602).contains(&bursts[1]) && bursts.iter().sum::<i64>() == 615,
        "{bursts:?}"
    );
}

#[test]
fn a_limit_gives_the_end_of_the_whole() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut events: Vec<_> =
        (0..1500).map(|_| (random.i32(0..4000) * random.i32(1..70), random.usize(..4))).collect();
    events.sort_unstable();
    let event = |(second, kind): (i32, usize)| {
        let at = T + f64::from(second);
        [error(PRIMARY, 429, at), error(BACKUP, 500, at), fallback(at), answer(PRIMARY, at)][kind].take()
    };
    let store = staged(events.into_iter().map(event).collect());
    let whole = rows(&store, &["timeline"]);
    assert!(whole.len() > 200 && whole.is_sorted_by_key(|row| row["timestamp"].as_str()));
    for limit in [1, 7, 40, 150, 5000] {
        let newest = rows(&store, &["timeline", "--limit", &limit.to_string()]);
        assert_eq!(newest, whole[whole.len().saturating_sub(limit)..], "{limit}");
    }
}

#[test]
fn restarts_stay_restarts_once_their_workers_are_pruned() {
    let reload = json!({ "type": "configured", "worker": "w1", "modelId": PRIMARY, "timestamp": T + 1300.0 });
    let starts = every(600, 0..1201).map(|at| started("w1", PRIMARY, at));
    let recent = every(600, 2_000_000..2_001_000).map(|at| started("w1", PRIMARY, at));
    let store =
        staged(starts.chain([reload]).chain(recent).chain(healthy(60, 2_000_000..2_001_000)).collect());
    store.run(&["retention", "--details", "7d", "--counts", "10d"]).ok();
    assert_eq!(store.number("SELECT count(*) FROM workers WHERE started_at < '2026-04-23'"), 0);
    let told = column(&store, &["timeline", "--until", "2026-04-23"], "type");
    assert_eq!(told, ["started", "started", "started", "configured"]);
}

#[test]
fn follow_shows_late_commits_once_and_outlives_the_store() {
    let now = now().floor();
    let store = staged(vec![error(BACKUP, 500, now - 1.0)]);
    let mut follow = Process::spawn(
        Command::new("timeout")
            .args(["120", GWHEALTH, "timeline", "--follow", "--json", "--db"])
            .arg(&store.db),
    );
    let mut next = || {
        let entry: Value = serde_json::from_str(&follow.read_line()).unwrap();
        json!([entry["type"], entry["reason"], entry["count"]])
    };
    assert_eq!(next(), json!(["errors", "server", 1]));
    store.record((0..20).map(|second| fallback(now - 1200.0 + f64::from(10 * second))));
    assert_eq!(
        [next(), next()],
        [json!(["fallback", "rate_limit", null]), json!(["opened", "rate_limit", null])]
    );
    store.record((0..90).map(|second| answer(PRIMARY, now - 990.0 + f64::from(10 * second))));
    assert_eq!(next(), json!(["recovered", null, null]));
    store.record([error(BACKUP, 500, now - 1.0)]);
    assert_eq!(next(), json!(["errors", "server", 1]));
    store.file_names().iter().for_each(|name| std::fs::remove_file(store.file(name)).unwrap());
    store.record([error(PRIMARY, 429, now)]);
    assert_eq!(next(), json!(["errors", "rate_limit", 1]));
    drop(follow.0.stdout.take());
    assert_eq!(follow.wait(), Some(0));
}
