//! Runs the queries of `docs/sql.md` through the stock shell. `$GWHEALTH_SQLITE3` names another build of it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::incidents::{staged, started};
use crate::support::*;

const PAGE: &str = include_str!("../../docs/sql.md");

fn shell(db: &Path, query: &str) -> String {
    let program = std::env::var_os("GWHEALTH_SQLITE3").unwrap_or("sqlite3".into());
    run(Command::new(program).args(["-readonly", "-bail"]).arg(db), query).ok().trim_end().into()
}

fn by(worker: &str, mut event: Value) -> Value {
    event["worker"] = worker.into();
    event
}

#[test]
fn every_documented_query_gives_the_right_answer() {
    let start = (now() / 60.0).floor() * 60.0 - 1800.0;
    let minute = |n: u8| start + 60.0 * f64::from(n);
    let at =
        |n| chrono::DateTime::from_timestamp(minute(n) as i64, 0).unwrap().format("%F %T.000").to_string();
    let midnight = (now() / 86_400.0).floor() * 86_400.0;
    // Just after midnight, some of the last half hour's fallbacks are yesterday's too.
    let before_midnight = match (2..=4).filter(|&n| minute(n) < midnight).count() {
        0 => String::new(),
        n => format!("\n|backup/small|{n}|0|"),
    };
    let too_long = json!({ "error": { "code": "context_length_exceeded", "param": "messages" } });
    let events = [
        vec![error("long/ago", 500, start - 8.0 * 86_400.0), answer("long/ago", start - 2.0 * 86_400.0)],
        [json!(0.25), json!(1.5), json!(null)].map(|cost| json!({ "type": "decision", "route": "chat", "modelId": BACKUP,
            "requestedModelId": PRIMARY, "costUsd": cost, "timestamp": midnight - 86_400.0 })).into(),
        vec![
            started("w1", PRIMARY, minute(0)),
            started("w2", PRIMARY, minute(0)),
            started("w2", PRIMARY, minute(1)),
        ],
        [100, 100, 100, 100, 640].map(|ms| json!({ "type": "decision", "modelId": PRIMARY, "deployment": "east", "firstTokenMs": ms, "servedModelId": "large-2026", "inputTokens": 1000, "cachedTokens": ms, "timestamp": minute(1) })).into(),
        vec![by("w1", error(PRIMARY, 429, minute(2))); 3],
        vec![fallback(minute(2)), fallback(minute(3)), answer(BACKUP, minute(4))],
        vec![by(
            "w2",
            json!({ "type": "error", "modelId": BACKUP, "status": 400, "body": too_long, "timestamp": minute(5) }),
        )],
        vec![
            json!({ "type": "configured", "worker": "w1", "modelId": BACKUP, "timestamp": minute(6) }),
            answer(BACKUP, minute(7)),
        ],
        vec![
            json!({ "type": "unanswered", "route": "chat", "reason": "server", "client": "search", "timestamp": minute(8) }),
            json!({ "type": "heartbeat", "worker": "w1", "waiting": [{ "calls": 1, "longestMs": 130_000 }], "timestamp": minute(8) }),
        ],
    ];
    let store = staged(events.concat());
    let answers = [
        (
            "What failed in the last hour",
            "acme/large|rate_limit|429|3\nbackup/small|invalid_request|400|1".into(),
        ),
        ("Who answered in the last day", "acme/large|5|55.6\nbackup/small|4|44.4".into()),
        ("Each model's error rate", "acme/large|3|37.5\nbackup/small|1|20.0".into()),
        (
            "Where fallbacks went, and why",
            format!(
                "acme/large|backup/small|rate_limit|2|{}|{}\nacme/large|backup/small||1|{}|{}",
                at(2),
                at(3),
                at(4),
                at(4)
            ),
        ),
        ("What yesterday's fallbacks cost", format!("chat|backup/small|3|2|1.75{before_midnight}")),
        ("Which models were really served", "acme/large|large-2026|5|1040|5000".into()),
        ("Who got no answer", "chat|server|search|1".into()),
        ("Each deployment's slowest first tokens", "acme/large|east|640.0".into()),
        ("Whether one worker is to blame", "w1|3|rate_limit\nw2|1|invalid_request".into()),
        ("Workers that keep dying", format!("w2|1|{}", at(0))),
    ];
    store.run(&["snapshot", "copy.db"]).ok();
    for db in [store.db.clone(), store.file("copy.db")] {
        let found = PAGE.split("\n### ").skip(1).map(|section| {
            let query = section.split("```sql").nth(1).unwrap().split("```").next().unwrap();
            (section.lines().next().unwrap(), shell(&db, query))
        });
        assert_eq!(found.collect::<Vec<_>>(), answers);
        assert_eq!(shell(&db, "PRAGMA integrity_check;"), "ok");
        for view in
            shell(&db, "SELECT name FROM sqlite_master WHERE type = 'view' AND name NOT GLOB '_*';").lines()
        {
            let columns =
                shell(&db, &format!("SELECT group_concat(name, '`, `') FROM pragma_table_info('{view}');"));
            let is_documented = |line: &str| {
                line.starts_with(&format!("| `{view}`")) && line.ends_with(&format!("| `{columns}` |"))
            };
            assert!(PAGE.lines().any(is_documented), "{view}: {columns}");
            assert_ne!(shell(&db, &format!("SELECT * FROM {view};")), "");
        }
    }
}
