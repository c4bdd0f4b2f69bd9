//! `models`, `errors`, `decisions` and `workers`.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::incidents::{T, healthy, staged, started, storm};
use crate::support::*;

pub fn rows(store: &Store, arguments: &[&str]) -> Vec<Value> {
    let lines = store.run(&[arguments, &["--json"]].concat()).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn column(store: &Store, arguments: &[&str], key: &str) -> Vec<String> {
    rows(store, arguments).iter().map(|row| row[key].to_string().replace('"', "")).collect()
}

#[test]
fn filters_and_limits_agree_with_sql_across_pages() {
    let mut random = fastrand::Rng::with_seed(7);
    let events = (0..20_000).map(|_| {
        // Many share a time, so that pages end in the midst of one.
        let (at, model) = (T + f64::from(random.u8(..200)), [PRIMARY, BACKUP][random.usize(..2)]);
        let mut event = [error(model, [429, 500][random.usize(..2)], at), answer(model, at), fallback(at)]
            [random.usize(..3)]
        .take();
        event["worker"] = ["w1", "w2"][random.usize(..2)].into();
        event
    });
    let store = staged(events.collect());
    for (arguments, source) in [
        ("errors", "errors"),
        ("errors --model acme/large --status 429", "errors WHERE model_id = 'acme/large' AND status = 429"),
        ("errors --reason server --worker w2", "errors WHERE reason = 'server' AND worker = 'w2'"),
        ("decisions", "decisions"),
        ("decisions --provider backup", "decisions WHERE provider = 'backup'"),
        ("decisions --fallbacks --requested-model acme/large", "decisions WHERE fallback_reason NOT NULL"),
        (
            "decisions --since 2026-04-22T05:01:00Z --until 2026-04-22T05:02:00Z",
            "decisions WHERE at >= '2026-04-22 05:01' AND at < '2026-04-22 05:02'",
        ),
    ] {
        let arguments: Vec<_> = arguments.split(' ').collect();
        let expected =
            store.sql(&format!("SELECT replace(at, ' ', 'T') || 'Z' FROM {source} ORDER BY at_us"));
        assert!(column(&store, &arguments, "timestamp").join("\n") == expected, "{arguments:?}");
        let all = rows(&store, &arguments);
        for limit in [1, 5000] {
            let newest = rows(&store, &[&arguments[..], &["--limit", &limit.to_string()]].concat());
            assert!(newest == all[all.len().saturating_sub(limit)..], "{arguments:?} {limit}");
        }
    }
}

#[test]
fn an_error_is_listed_with_its_whole_diagnostic() {
    let event = json!({
        "type": "error", "modelId": PRIMARY, "status": 400, "stage": "follow_up", "endpoint": "responses", "stream": true,
        "body": { "error": { "type": "invalid_request_error", "code": "context_length_exceeded", "param": "input" } },
        "request": { "tools": [{}, {}], "tool_choice": "required", "input": [{ "type": "reasoning", "encrypted_content": "x" }, { "type": "function_call" }] },
    });
    let store = staged(vec![event.clone()]);
    let diagnostic: Value =
        serde_json::from_str(&run(&mut store.command(&["diagnose"]), lines([event])).ok()).unwrap();
    let row = &rows(&store, &["errors"])[0];
    for (key, value) in diagnostic
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| !["provider", "model"].contains(&key.as_str()))
    {
        assert_eq!(&row[key], value, "{key}");
    }
}

#[test]
fn names_stay_text_in_every_format() {
    let names = ["=1+1", "a,\"b\"", "模型/大", "x\u{202e}y"];
    let store = staged(names.iter().map(|name| answer(name, T)).collect());
    let listed: Vec<_> = rows(&store, &["decisions"]).iter().map(|row| row["modelId"].clone()).collect();
    assert_eq!(listed, names);
    let csv = store.run(&["decisions", "--csv"]).ok();
    assert!(csv.contains(",'=1+1,") && csv.contains(r#","a,""b""","#), "{csv}");
    let table = r#"TIME                     WORKER  ANSWERED BY  REQUESTED  FALLBACK REASON
2026-04-22 05:00:00 UTC  -       =1+1         -          -
2026-04-22 05:00:00 UTC  -       a,"b"        -          -
2026-04-22 05:00:00 UTC  -       模型/大      -          -
2026-04-22 05:00:00 UTC  -       x\u{202e}y   -          -
"#;
    assert_eq!(store.run(&["decisions"]).ok(), table);
}

#[test]
fn a_terminal_gets_colour_and_the_newest_rows() {
    let store = staged(storm());
    let on_terminal = |no_colour: &str| {
        let mut script = Command::new("script");
        script.args(["-qec", &format!("'{GWHEALTH}' errors"), "/dev/null"]).env_clear();
        run(script.env("GWHEALTH_DB", &store.db).env("TERM", "xterm").env("NO_COLOR", no_colour), "").ok()
    };
    let shown = on_terminal("");
    assert!(shown.matches("\x1b[31mrate_limit").count() == 50 && shown.contains("newest 50"), "{shown}");
    assert!(!on_terminal("1").contains('\x1b'));
}

#[test]
fn times_are_read_and_shown_in_the_local_zone() {
    let store = staged(healthy(60, 0..600));
    let in_berlin =
        |arguments: &[&str]| run(store.command(arguments).env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"), "");
    let table = in_berlin(&["decisions", "--since", "2026-04-22 07:03", "--until", "2026-04-22 07:04"]).ok();
    assert!(table.lines().count() == 2 && table.contains("2026-04-22 07:03:00 UTC+02:00"), "{table}");
    assert!(in_berlin(&["report"]).ok().contains("to 2026-04-22 07:10 UTC+02:00"));
    assert!(in_berlin(&["errors", "--since", "2026-03-29 02:30"]).stderr.contains("skipped"));
    assert!(in_berlin(&["errors", "--since", "soon"]).stderr.contains("2h ago"));
    assert!(
        in_berlin(&["errors", "--since", "1h", "--until", "2h"]).stderr.contains("ends before it starts")
    );
    for command in ["report", "timeline", "models", "workers", "decisions"] {
        store.run(&[command, "--since", "100000years", "--until", "9999-12-31"]).ok();
    }
}

#[test]
fn a_pager_pins_nothing_and_a_closed_pipe_is_no_error() {
    let store = staged(healthy(1, 0..20_000));
    for format in [&["--json"][..], &["--csv"], &[]] {
        let mut command = store.command(&[&["decisions"], format].concat());
        let mut listing = Process::spawn_with(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        listing.read_line();
        store.record([answer(PRIMARY, T)]);
        let checkpoint =
            ["-cmd", ".timeout 30000", store.db.to_str().unwrap(), "PRAGMA wal_checkpoint(TRUNCATE)"];
        assert_eq!(run(Command::new("sqlite3").args(checkpoint), "").ok(), "0|0|0\n");
        drop(listing.0.stdout.take());
        let mut complaints = String::new();
        listing.0.stderr.take().unwrap().read_to_string(&mut complaints).unwrap();
        assert_eq!((listing.wait(), complaints.as_str()), (Some(0), ""));
    }
}

#[test]
fn models_are_the_same_by_command_and_by_route() {
    let store = Store::new();
    let (_worker, now) = (store.worker("w1"), now());
    store.record((0..1500).flat_map(|_| [error(PRIMARY, 429, now - 20.0), fallback(now - 19.0)]));
    store.record([
        answer(PRIMARY, now - 600.0),
        answer(PRIMARY, now - 7200.0),
        error("lone/model", 500, now - 5.0),
    ]);
    let listed = rows(&store, &["models"]);
    let brief = |row: &Value| {
        json!(["modelId", "role", "state", "answers", "errors", "fallbacks"].map(|key| &row[key]))
    };
    let expected = [
        json!([PRIMARY, "default", "failing", 1, 1500, 1500]),
        json!([BACKUP, "fallback", "ok", 1500, 0, 0]),
        json!(["lone/model", null, "unknown", 0, 1, 0]),
    ];
    assert_eq!(listed.iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(column(&store, &["models", "--since", "3h", "--provider", "acme"], "answers"), ["2"]);

    let served = store.serve(&[]);
    assert_eq!(served.get("/health/models").json()["models"], json!(listed));
    assert_eq!(served.get("/health/models?since=soon").status, 400);
    let refused = request(served.address, "GET /health/models", &["Host: example.com"], "");
    assert_eq!((refused.status, refused.body.as_str()), (401, ""));
}

#[test]
fn workers_are_listed_by_life() {
    let store = staged(vec![started("w1", PRIMARY, T), started("w1", BACKUP, T + 60.0)]);
    store.run(&["retention", "--details", "36000d"]).ok();
    let _worker = store.worker("w2");
    assert_eq!(column(&store, &["workers"], "state"), ["lost", "stopped", "live"]);
    assert_eq!(column(&store, &["workers", "--state", "lost"], "modelId"), [PRIMARY]);
    assert_eq!(column(&store, &["workers", "--since", "now"], "name"), ["w2"]);
}

/// Ten turns of an agent. Each has two tool steps, and the last is answered on a paid key after a refusal.
pub fn agent_turns(at: f64) -> Vec<Value> {
    let call = |more: Value| {
        let mut event = json!({
            "type": "decision", "route": "agent", "modelId": PRIMARY, "requestedModelId": PRIMARY, "deployment": "plan", "timestamp": at,
            "servedModelId": "large-2026-03-05", "inputTokens": 1000, "cachedTokens": 750, "outputTokens": 100, "durationMs": 2000,
        });
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    };
    let steps = vec![call(json!({ "final": false })); 20];
    let ends = vec![call(json!({ "requestMs": 10_240 })); 9];
    let last = vec![
        json!({ "type": "error", "route": "agent", "modelId": PRIMARY, "deployment": "plan", "status": 429, "retryAfterMs": 60_000, "client": "ops", "timestamp": at }),
        call(
            json!({ "requestMs": 10_240, "deployment": "key", "fallbackReason": "rate_limit", "costUsd": 0.25, "client": "ops" }),
        ),
        json!({ "type": "unanswered", "route": "agent", "reason": "gateway", "client": "search", "requestMs": 35, "timestamp": at }),
        json!({ "type": "unanswered", "route": "agent", "reason": "refused", "timestamp": at }),
    ];
    [vec![started("w1", PRIMARY, at - 1.0)], steps, ends, last].concat()
}

#[test]
fn routes_are_measured_by_requests_and_models_by_calls() {
    let store = staged(agent_turns(now() - 5.0));
    let pick = |row: &Value, keys: &str| Value::from_iter(keys.split(' ').map(|key| row[key].clone()));
    let (route, model) = (&rows(&store, &["routes"])[0], &rows(&store, &["models"])[0]);
    assert_eq!(pick(route, "answers errors fallbacks unanswered"), json!([10, 1, 1, 2]));
    assert_eq!(pick(model, "answers errors fallbacks"), json!([30, 1, 1]));
    let per_mille = |row: &Value| (row["availability"].as_f64().unwrap() * 1000.0).round();
    assert_eq!([per_mille(route), per_mille(model)], [909.0, 968.0]);
    let seconds = |row: &Value| (row["durationMs"]["p50"].as_f64().unwrap() / 1000.0).round();
    assert_eq!([seconds(route), seconds(model)], [10.0, 2.0]);
    for row in [route, model] {
        assert_eq!(
            pick(
                row,
                "inputTokens cachedTokens outputTokens cacheShare outputTokensPerSecond costUsd partialSums servedModels"
            ),
            json!([30_000, 22_500, 3000, 0.75, 50.0, 0.25, ["costUsd"], { "large-2026-03-05": 30 }])
        );
    }
    assert_eq!(pick(&model["deployments"][1], "deployment costUsd"), json!(["plan", null]));
    assert!(model["notJudged"].as_array().unwrap().contains(&json!("cache")), "{model}");
    assert!(store.run(&["routes"]).ok().contains("≥$0.25"));
    let report: Value = serde_json::from_str(&store.run(&["report", "--json"]).ok()).unwrap();
    assert_eq!(pick(&report, "answers fallbacks"), json!([10, 1]));

    let fallbacks = rows(&store, &["decisions", "--fallbacks"]);
    let listed: Vec<_> =
        fallbacks.iter().map(|row| pick(row, "final servedModelId costUsd requestMs client")).collect();
    assert_eq!(listed, [json!([true, "large-2026-03-05", 0.25, 10_240, "ops"])]);
    assert_eq!(column(&store, &["errors", "--client", "ops"], "retryAfterMs"), ["60000"]);
    assert_eq!(column(&store, &["unanswered", "--client", "search"], "reason"), ["gateway"]);
    assert_eq!(column(&store, &["unanswered", "--reason", "refused"], "requestMs"), ["null"]);
}

#[test]
fn a_silent_drift_is_a_fallback_in_the_listing_too() {
    let store = staged(vec![started("w1", PRIMARY, T), answer(PRIMARY, T + 1.0), answer(BACKUP, T + 2.0)]);
    assert_eq!(column(&store, &["decisions", "--fallbacks"], "modelId"), [BACKUP]);
}
