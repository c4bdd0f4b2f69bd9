//! Event lines in, rows of the views out.

use std::io::Write;
use std::iter::repeat_n;
use std::process::{Command, Stdio};

use gwhealth::diagnostic::*;
use gwhealth::{ErrorEvent, EventReader};
use nix::sys::signal::Signal;
use proptest::prelude::*;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::support::*;

const VIEWS: [&str; 6] =
    ["errors", "decisions", "workers", "announcements", "error_counts", "decision_counts"];

#[test]
fn the_views_show_what_was_recorded() {
    let store = Store::new();
    let at = "2026-04-22T07:03:28.120999+02:00";
    store.record([
        json!({ "type": "started", "worker": "w1", "modelId": PRIMARY, "fallbacks": [BACKUP], "authMode": "token", "timestamp": at }),
        json!({ "type": "error", "worker": "w1", "model_id": PRIMARY, "status": 429, "timestamp": at }),
        json!({ "type": "decision", "modelId": "bare", "requested_model_id": PRIMARY, "fallback_reason": "rate_limit", "timestamp": at }),
        json!({ "type": "stopped", "worker": "w1", "timestamp": 1_776_834_209 }),
    ]);
    let (at, minute) = ("2026-04-22 05:03:28.120|1776834208120999", "2026-04-22 05:03:00.000");
    let all = |view: &str| store.sql(&format!("SELECT * FROM {view}"));
    assert!(all("errors").starts_with(&format!("{at}|w1|acme/large|acme|rate_limit|429|initial|")));
    assert_eq!(all("decisions"), format!("{at}||bare||acme/large|rate_limit|||||1|||||||"));
    assert_eq!(all("announcements"), format!(r#"{at}|w1|acme/large|acme|["backup/small"]|"#));
    assert_eq!(all("error_counts"), format!("{minute}|acme/large|acme|rate_limit|1||"));
    assert_eq!(all("decision_counts"), format!("{minute}|bare||acme/large|rate_limit|1|||1||||||0|0|0|0"));
    assert_eq!(
        store.sql("SELECT name, state, started_at, last_seen_at, stopped_at, model_id, provider, auth_mode, shed FROM workers"),
        "w1|stopped|2026-04-22 05:03:28.120|2026-04-22 05:03:29.000|2026-04-22 05:03:29.000|acme/large|acme|token|0"
    );
    for view in ["errors", "decisions", "announcements"] {
        let plan = store.sql(&format!(
            "EXPLAIN QUERY PLAN SELECT * FROM {view} WHERE at_us > 1 ORDER BY at_us DESC LIMIT 9"
        ));
        assert!(!plan.contains("SCAN") && !plan.contains("TEMP B-TREE"), "{plan}");
    }
    assert!(store.sql(".schema").contains("-- One row for each failed call"));
}

#[test]
fn the_errors_view_spells_every_word_of_the_diagnostic() {
    fn nth<T: IntoEnumIterator>(number: usize) -> T {
        T::iter().nth(number % T::iter().count()).unwrap()
    }
    let diagnostics = (0..16).map(|number| {
        let mut made = Diagnostic::default();
        (made.stage, made.endpoint, made.tool_choice, made.failure) =
            (nth(number), nth(number), nth(number), nth(number));
        (made.error_class, made.error_code, made.parameter, made.reason) =
            (nth(number), nth(number), nth(number), nth(number));
        (made.stream, made.opaque_state, made.status) =
            (number % 2 == 0, number % 3 == 0, Some(599 - number as u16));
        (made.tool_count, made.item_count) = (64 - number as u8, 256 - number as u16);
        ItemType::iter().skip(number / 2).take(number).for_each(|kind| made.item_types.insert(kind));
        made
    });
    let store = Store::new();
    let recorder = store.recorder().start();
    diagnostics.clone().for_each(|diagnostic| recorder.record_error(ErrorEvent::new(PRIMARY, diagnostic)));
    recorder.flush(TIMEOUT).unwrap();
    let rows = store.sql(
        "SELECT json_object('stage', stage, 'endpoint', endpoint, 'stream', json(iif(stream, 'true', 'false')),
            'provider', 'other', 'model', 'other', 'toolCount', tool_count, 'itemCount', item_count, 'toolChoice', tool_choice,
            'itemTypes', json(item_types), 'opaqueState', json(iif(opaque_state, 'true', 'false')), 'failure', failure,
            'status', status, 'errorClass', error_class, 'errorCode', error_code, 'parameter', parameter, 'reason', reason)
         FROM errors ORDER BY status DESC",
    );
    let stored: Vec<Value> = rows.lines().map(|row| row.parse().unwrap()).collect();
    assert_eq!(stored, diagnostics.map(|diagnostic| json!(diagnostic)).collect::<Vec<_>>());
}

#[test]
fn bad_lines_are_named_by_number_and_the_rest_are_kept() {
    let store = Store::new();
    let mut input = [
        "\u{feff}{\"type\":\"error\",\"extra\":\"SECRET\"}\r",
        " \r",
        "SECRET",
        r#""SECRET""#,
        r#"{"type":"SECRET"}"#,
        r#"{"type":"decision"}"#,
        r#"{"type":"error","modelId":["SECRET"]}"#,
        r#"{"type":"error","timestamp":"SECRET"}"#,
        &error(PRIMARY, 500, now() + 600.0).to_string(),
        &format!(r#"{{"type":"error","request":"{}"}}"#, "x".repeat(64 << 20)),
        r#"{"type":"error","extra":1}"#,
    ]
    .join("\n")
    .into_bytes();
    input.extend(b"\n\xff\n{\"type\":\"error\"}");
    let ran = run(&mut store.command(&["record"]), input);
    let causes = [
        "3: not a JSON object",
        "4: not a JSON object",
        "5: type must be",
        "6: a decision needs modelId",
        "7: modelId must be a string",
        "8: timestamp must be",
        "9: timestamp is more than 60 s",
        "10: longer than 64 MiB",
        "12: not UTF-8",
    ];
    causes
        .iter()
        .for_each(|cause| assert!(ran.stderr.contains(&format!("line {cause}")), "{cause}: {ran:?}"));
    assert_eq!(
        (ran.code, ran.stderr.matches("extra").count(), ran.stderr.matches("SECRET").count()),
        (1, 1, 0)
    );
    assert_eq!(store.number("SELECT count(*) FROM errors"), 3);
}

#[test]
fn after_a_signal_the_exit_code_still_says_whether_all_was_committed() {
    for (line, code, errors) in [(r#"{"type":"error"}"#, 0, 1), ("bad", 1, 0)] {
        let store = Store::new();
        let mut worker = store.worker("w");
        worker.write(&format!("{line}\n"));
        worker.signal(Signal::SIGTERM);
        assert_eq!((worker.wait(), store.number("SELECT count(*) FROM errors")), (Some(code), errors));
        assert_eq!(store.sql("SELECT state FROM workers"), "stopped");
    }
    let store = Store::new();
    let (mut worker, lock) = (store.worker("w"), Shell::holding_write_lock(&store.db));
    let mut input = worker.0.stdin.take().unwrap();
    std::thread::spawn(move || while input.write_all(b"{\"type\":\"error\"}\n").is_ok() {});
    std::thread::sleep(std::time::Duration::from_secs(1));
    worker.signal(Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_secs(3));
    drop(lock);
    assert_eq!(worker.wait(), Some(1));
}

#[test]
fn odd_values_cost_no_answer_no_secret_and_no_memory() {
    let (store, secret) = (Store::new(), "sk-AbCdEf0123456789");
    let reasons = [json!(429), json!(false), json!({ "message": "boom" })];
    let decisions = reasons.map(|reason| json!({ "type": "decision", "modelId": PRIMARY, "fallbackReason": reason, secret: 1, "extra1": 1 }));
    let long = json!({ "type": "started", "tracks": vec!["errors"; 200_000] });
    let ran = run(&mut store.command(&["record"]), lines(decisions.into_iter().chain([long])));
    assert!(ran.stderr.contains("line 4: tracks is longer than 1 MiB"), "{ran:?}");
    assert!(ran.stderr.contains("extra1") && !ran.stderr.contains(secret), "{ran:?}");
    assert_eq!(store.sql("SELECT fallback_reason FROM decisions ORDER BY 1"), "\n429\nunrecognized");
}

#[test]
fn unfit_names_are_not_stored() {
    let store = Store::new();
    let longest = "é".repeat(100);
    store.record([
        json!({ "type": "decision", "modelId": longest, "worker": "a\nb", "provider": "p\u{9b}", "requestedModelId": "x".repeat(201), "fallbackReason": "Rate limit reached" }),
    ]);
    let row =
        store.sql("SELECT worker, model_id, provider, requested_model_id, fallback_reason FROM decisions");
    assert_eq!(row, format!("other|{longest}|other|other|unrecognized"));
}

#[test]
fn a_time_slightly_ahead_counts_as_now() {
    let store = Store::new();
    store.record([error(PRIMARY, 500, now() + 55.0)]);
    assert!(store.number("SELECT at_us FROM errors") as f64 <= now() * 1e6);
}

#[test]
fn flags_record_one_event() {
    let store = Store::new();
    assert_eq!(store.run(&["record", "error", "--timestamp", "soon"]).code, 1);
    assert_eq!(store.file_names(), [""; 0]);
    store.run(&["record", "error", "--model", "large", "--provider", "acme", "--status", "429"]).ok();
    store.run(&["record", "decision", "--model", BACKUP, "--fallback-reason", "rate_limit"]).ok();
    assert_eq!(
        store.sql("SELECT model_id, provider, reason, status FROM errors"),
        "large|acme|rate_limit|429"
    );
    assert_eq!(store.sql("SELECT model_id, fallback_reason FROM decisions"), "backup/small|rate_limit");
    assert_eq!(store.number("SELECT count(*) FROM workers"), 0);
    store.run(&["record", "error", "--stage", "follow_up", "--endpoint", "messages", "--stream"]).ok();
    let shapes = store.sql("SELECT stage, endpoint, stream FROM errors ORDER BY at_us");
    assert_eq!(shapes, "initial|unrecognized|0\nfollow_up|messages|1");
}

#[test]
fn every_start_is_a_new_life_and_is_logged_once() {
    let store = Store::new();
    let started = |age: f64| json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "authMode": "token", "timestamp": now() - age });
    let ran = run(&mut store.command(&["record"]), lines([started(300.0), started(200.0), started(100.0)]));
    assert_eq!(store.sql("SELECT state FROM workers ORDER BY started_at"), "lost\nlost\nstopped");
    let entries: Vec<Value> = ran.stderr.lines().map(|entry| entry.parse().unwrap()).collect();
    let fields =
        |entry: &Value| json!([entry["message"], entry["modelId"], entry["provider"], entry["authMode"]]);
    assert_eq!(
        entries.iter().map(fields).collect::<Vec<_>>(),
        vec![json!(["gateway.started", PRIMARY, "acme", "token"]); 3]
    );
}

#[test]
fn a_worker_that_is_killed_is_no_clean_stop() {
    let store = Store::new();
    let ends = [
        ("closes", "exec >&-; read _"),
        ("crashes", "exit 1"),
        ("exits", "exit 0"),
        ("killed", "kill -9 $$"),
        ("told", "kill $$"),
    ];
    for (name, end) in ends {
        let script = format!(r#"echo '{{"type":"started","worker":"{name}"}}'; read _; {end}"#);
        let mut worker = Process::spawn(Command::new("sh").args(["-c", &script]));
        let pipe = worker.0.stdout.take().unwrap();
        let mut relay =
            Process(store.command(&["record"]).stdin(pipe).stderr(Stdio::null()).spawn().unwrap());
        let is_there = format!("SELECT 1 FROM workers WHERE name = '{name}'");
        eventually("the start", || {
            store.health().build().query(&is_there, &[]).is_ok_and(|found| !found.rows.is_empty())
        });
        worker.write("\n");
        assert_eq!(relay.wait(), Some(0));
    }
    assert_eq!(store.sql("SELECT name FROM workers WHERE stopped_at IS NULL ORDER BY 1"), "crashes\nkilled");
}

#[test]
fn the_default_store_is_in_the_state_folder() {
    let store = Store::new();
    let mut command = store.command(&["record", "error"]);
    run(command.env_remove("GWHEALTH_DB").env_remove("XDG_STATE_HOME").env("HOME", store.folder.path()), "")
        .ok();
    assert_eq!(sql(&store.file(".local/state/gwhealth/health.db"), "SELECT count(*) FROM errors"), "1");
}

#[test]
fn the_stock_shell_reads_every_view_while_workers_write() {
    let store = Store::new();
    let workers = ["a", "b", "c"].map(|name| store.worker(name));
    std::thread::scope(|scope| {
        for mut worker in workers {
            scope.spawn(move || {
                worker.send(repeat_n([error(PRIMARY, 500, now()), fallback(now())], 20_000).flatten());
                assert_eq!(worker.finish(), Some(0));
            });
        }
        eventually("all events", || {
            VIEWS.iter().for_each(|view| drop(store.sql(&format!("SELECT * FROM {view} LIMIT 50"))));
            assert_eq!(
                store.number("SELECT count(*) - (SELECT coalesce(sum(n), 0) FROM error_counts) FROM errors"),
                0
            );
            store.number("SELECT count(*) FROM decisions") == 60_000
        });
    });
}

#[test]
fn no_marker_reaches_the_store_a_log_or_a_response() {
    const MARKER: &str = "PLANTED";
    let mut random = fastrand::Rng::with_seed(3);
    let mut planted = || {
        let text = format!("{MARKER}{} rate limit /home/{MARKER}", random.u32(..));
        let error =
            json!({ "type": text, "code": MARKER, "param": format!("tools[0].{MARKER}"), "message": text });
        let request = json!({ "model": MARKER, "tool_choice": MARKER, "tools": [{ "name": text }], "input": [{ "type": MARKER, "encrypted_content": text }] });
        let header = json!({ "authorization": text, "x-amzn-errortype": MARKER });
        let values = [
            json!(MARKER),
            json!(text),
            json!([text]),
            json!({ "error": error }),
            json!(error.to_string()),
            request,
            header,
        ];
        (random.choice(values).unwrap(), text)
    };
    let keys = [
        "failure", "status", "body", "message", "headers", "request", "stage", "endpoint", "stream",
        "reason", "unknown",
    ];
    let mut input = String::new();
    for _ in 0..200 {
        let (value, text) = planted();
        let mut failed: Value = keys.iter().map(|&key| (key, planted().0)).collect();
        (failed["type"], failed["modelId"]) = ("error".into(), PRIMARY.into());
        input += &lines([
            failed,
            json!({ "type": "decision", "modelId": BACKUP, "fallbackReason": text, &text: value }),
            json!({ "type": "started", "authMode": text }),
            json!({ "type": value, "timestamp": text }),
            json!({ "type": "started", "tracks": [value], "fallbacks": value }),
        ]);
        input += &format!("{{\"type\":\"error\",\"body\":\"{text}\n");
    }
    let store = Store::new();
    let served = store.serve(&[]);
    let mut seen = ["record", "diagnose"]
        .map(|command| format!("{:?}", run(&mut store.command(&[command]), &input)))
        .concat();
    seen += &served.post_events(&input).body;
    assert_eq!(served.deep()["recentErrorCount"], 400);
    for path in ["/health/deep", "/ready", "/health/models", "/health/ui", "/metrics"] {
        seen += &served.get(path).body;
    }
    seen += &served.log.lock().unwrap();
    for file in store.file_names() {
        seen += &String::from_utf8_lossy(&std::fs::read(store.file(&file)).unwrap());
    }
    assert!(!seen.contains(MARKER) && !seen.contains(store.folder.path().to_str().unwrap()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_line_is_an_event_a_bad_line_or_blank(
        lines in prop::collection::vec(r#"(\{"type":"(error|started|decision)"(,"(timestamp|modelId|tracks|body)":(-?[0-9]{1,22}(e[0-9]{1,3})?|"\PC{0,9}"|\[\]|null))*\})?[ \r]?|\PC{0,20}"#, 0..8),
    ) {
        let input = lines.join("\n");
        let (mut reader, mut read) = (EventReader::new(input.as_bytes()), 0);
        while reader.next_event().unwrap().is_some() {
            read += 1;
        }
        prop_assert_eq!(read, lines.iter().filter(|line| !line.trim_ascii().is_empty()).count());
    }
}
