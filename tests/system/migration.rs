//! Stores of formats 1 and 2, as the released commands left them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const FORMAT: i64 = 3;
const FIXTURES: [&str; 6] = [
    "format-1/clean",
    "format-1/snapshot",
    "format-1/killed",
    "format-2/clean",
    "format-2/snapshot",
    "format-2/killed",
];

/// Everything that format 1 showed, under the names that it had.
const CONTENTS: &str = "
    SELECT at, at_us, worker, model_id, provider, reason, status, failure, error_code, item_types FROM errors ORDER BY at_us;
    SELECT at, at_us, worker, model_id, provider, requested_model_id, fallback_reason FROM decisions ORDER BY at_us;
    SELECT minute, model_id, provider, reason, n FROM error_counts ORDER BY 1, 2, 3, 4;
    SELECT minute, model_id, provider, requested_model_id, fallback_reason, n FROM decision_counts ORDER BY 1, 2, 3, 4, 5;
    SELECT at, worker, model_id, provider, fallbacks FROM announcements ORDER BY at_us;
    SELECT * FROM workers ORDER BY started_at;
    SELECT id, model_id, reason, total, hex(newest) FROM _series ORDER BY id;
    SELECT details_us, counts_us, max_bytes, shed, pruned FROM _store";

fn copy_of(fixture: &str) -> Store {
    let store = Store::new();
    for file in fs::read_dir(Path::new(ROOT).join("tests/stores").join(fixture)).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), store.folder.path().join(file.file_name())).unwrap();
    }
    store
}

fn bytes(store: &Store) -> Vec<(String, Vec<u8>)> {
    store.file_names().into_iter().map(|name| (name.clone(), fs::read(store.file(&name)).unwrap())).collect()
}

/// What the read commands print.
fn readings(store: &Store) -> Vec<String> {
    let period = ["--since", "2026-04-19", "--until", "2026-04-23", "--json"];
    let commands = ["errors", "decisions", "unanswered", "workers", "timeline", "models", "routes"];
    let mut printed: Vec<_> =
        commands.map(|command| store.run(&[&[command], &period[..]].concat()).ok()).into();
    printed.push(store.run(&["retention"]).ok());
    let report: Value = serde_json::from_str(&store.run(&[&["report"], &period[..]].concat()).ok()).unwrap();
    assert_eq!(json!([report["answers"], report["fallbacks"], report["errors"]]), json!([600, 30, 32]));
    let incident = |incident: &&Value| incident["modelId"] == PRIMARY && incident["fallbacks"] == 30;
    assert_eq!(report["incidents"].as_array().unwrap().iter().filter(incident).count(), 1, "{report}");
    printed
}

fn format(store: &Store) -> i64 {
    store.number("PRAGMA user_version") / 100
}

#[test]
fn read_commands_read_it_whole_and_change_no_byte() {
    for store in FIXTURES.map(copy_of) {
        let before = bytes(&store);
        let printed = readings(&store);
        assert_eq!(printed[..4].iter().map(|rows| rows.lines().count()).collect::<Vec<_>>(), [32, 600, 0, 2]);
        assert_eq!(printed[7], "details   3000d\ncounts    4000d\nmax-size  64MiB\n");
        assert_eq!(store.deep()["lastRoutingDecision"]["modelId"], PRIMARY);
        assert!(bytes(&store) == before);
        store.run(&["snapshot", "copy.db"]).ok();
        assert_eq!(sql(&store.file("copy.db"), "SELECT count(*) FROM decisions"), "600");
    }
}

#[test]
fn sixteen_writers_at_once_migrate_it_with_everything_intact() {
    let fresh = Store::new();
    fresh.record([]);
    let schema = "SELECT type, name, sql FROM sqlite_schema ORDER BY 1, 2";
    for fixture in FIXTURES {
        let (store, contents) = (copy_of(fixture), copy_of(fixture).sql(CONTENTS));
        let printed = readings(&store);
        std::thread::scope(|scope| drop([(); 16].map(|()| scope.spawn(|| store.record([])))));
        // Merges the counts into hours.
        store.run(&["retention", "--max-size", "64MiB"]).ok();
        assert_eq!((format(&store), store.sql(schema)), (FORMAT, fresh.sql(schema)));
        assert_eq!((store.sql(CONTENTS), &readings(&store)[..5]), (contents, &printed[..5]), "{fixture}");
    }
}

#[test]
fn what_format_2_added_stays_too() {
    let store = copy_of("format-2/clean");
    let added = "SELECT at_us, route, deployment, duration_ms, first_token_ms FROM decisions ORDER BY 1;
                 SELECT at_us, route, deployment, duration_ms FROM errors ORDER BY 1;
                 SELECT * FROM latency_counts ORDER BY 1, 2, 3, 4, 5; SELECT * FROM announcements ORDER BY at_us";
    let seconds = |store: &Store| {
        let metrics = store.serve(&[]).get("/metrics").body;
        let sums = metrics.lines().filter(|line| line.starts_with("gwhealth_call_duration_seconds_sum"));
        sums.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let before = store.sql(added);
    store.record([]);
    assert_eq!((format(&store), store.sql(added), seconds(&store)), (FORMAT, before, 1200.0));
    // Ten of its fallbacks gave no reason.
    assert_eq!(
        store.run(&["decisions", "--fallbacks", "--since", "2026-04-19", "--json"]).ok().lines().count(),
        30
    );
    assert_eq!(store.sql("SELECT min(final), count(cost_usd), sum(n) FROM decision_counts"), "1|0|600");
}

#[test]
fn counts_stay_exact_once_only_hours_hold_them() {
    let counts = CONTENTS.split(';').filter(|query| query.contains("_counts")).collect::<Vec<_>>().join(";");
    for store in ["format-1/clean", "format-2/clean"].map(copy_of) {
        let before = store.sql(&counts);
        // A sign of life makes all its history old.
        store.record([json!({ "type": "started", "worker": "new" })]);
        store.run(&["retention", "--details", "1d", "--counts", "4000d"]).ok();
        assert_eq!((store.number("SELECT count(*) FROM _minutes"), store.sql(&counts)), (0, before));
    }
}

#[test]
fn a_migration_that_is_killed_leaves_one_format_or_the_other() {
    // Each gives its migration enough to copy that a kill can land in the middle.
    for (fixture, rows) in [
        (
            "format-1/clean",
            "_announcements SELECT 1776000000000000 + i, -i, i, 'w', 'acme/old', 'acme', '[]' FROM n",
        ),
        (
            "format-2/clean",
            "_answers SELECT 1776000000000000 + i, -i, id, 0, 1, 1 FROM n, _series
                            WHERE reason IS NULL AND model_id <> requested_model_id",
        ),
    ] {
        let store = copy_of(fixture);
        let many = format!(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) INSERT INTO {rows}"
        );
        run(Command::new("sqlite3").arg(&store.db).arg(many), "").ok();
        let contents = store.sql(CONTENTS);
        for delay in (0..12).map(|attempt| Duration::from_millis(5 << attempt)) {
            let writer = store.relay();
            std::thread::sleep(delay);
            drop(writer);
            assert!(store.sql(CONTENTS) == contents, "{fixture}");
            if format(&store) == FORMAT {
                break;
            }
        }
        assert_eq!((format(&store), store.sql("PRAGMA integrity_check")), (FORMAT, "ok".into()));
    }
}

#[test]
fn a_reader_that_stays_open_follows_the_migration() {
    for store in ["format-1/killed", "format-2/killed"].map(copy_of) {
        let health = store.health().build();
        assert_eq!(health.deep().last_routing_decision.unwrap().model_id, PRIMARY);
        store.record([json!({ "type": "decision", "modelId": "acme/new", "route": "chat" })]);
        assert_eq!(health.deep().last_routing_decision.unwrap().model_id, "acme/new");
    }
}
