//! Muting, through the command, on one host and in a fleet.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const LAB: &str = "lab/new";

/// The route `lab` gets no answers.
fn failures() -> impl Iterator<Item = Value> {
    let failure = [
        json!({ "type": "error", "route": "lab", "modelId": LAB, "status": 503 }),
        json!({ "type": "unanswered", "route": "lab", "requestedModelId": LAB, "reason": "server" }),
    ];
    failure.into_iter().cycle().take(60)
}

fn muted_until<'a>(report: &'a Value, code: &str) -> Option<&'a str> {
    report["notices"].as_array().unwrap().iter().find(|notice| notice["code"] == code)?["mutedUntil"].as_str()
}

#[test]
fn a_muted_route_sets_no_verdict_and_is_told_once_its_mute_ends() {
    let (store, receiver) = (Store::new(), Receiver::answering("200 OK"));
    let mut worker = store.worker("w1");
    let muted = store.run(&["mute", "--route", "lab", "--forever", "--note", "not \u{1b}[2Jlaunched"]).ok();
    assert!(muted.starts_with("Muted route lab, until it is unmuted: not \\u{1b}[2Jlaunched\n"), "{muted}");
    let _watch = Process::spawn(
        store.command(&["watch"]).env("GWHEALTH_NOTIFY", receiver.target("webhook")).env("no_proxy", "*"),
    );
    worker.send(failures());
    eventually("the muted outage", || muted_until(&store.deep(), "outage") == Some("9999-12-31T23:59:59Z"));
    let report = store.deep();
    assert_eq!((&report["verdict"], codes(&report), store.run(&["probe"]).code), (&json!("ok"), vec![], 0));
    assert!(store.run(&["probe"]).stdout.starts_with("GWHEALTH OK - muted: outage, model_failing; model "));
    let recorded: Value = serde_json::from_str(&store.run(&["report", "--json"]).stdout).unwrap();
    assert_eq!(recorded["incidents"][0]["routes"], json!(["lab"]));

    // Another fault is told as usual, and shows that the notifier has looked.
    worker.send([
        json!({ "type": "error", "route": "chat", "modelId": PRIMARY, "status": 402, "reason": "billing" }),
    ]);
    receiver.wait_for("opened", PRIMARY);
    assert!(receiver.changes().iter().all(|change| change["modelId"] != LAB));
    assert!(!store.run(&["mute", "--route", "lab", "--for", "2s"]).ok().contains("unmuted"));
    assert_eq!(receiver.wait_for("opened", LAB)["code"], "outage");
    assert_eq!(store.run(&["mute"]).ok(), "Nothing is muted.\n");
}

#[test]
fn all_selectors_must_match_and_unmute_takes_the_same() {
    let store = Store::new();
    let mut worker = store.worker("w1");
    worker.send(failures());
    eventually("the outage", || store.deep()["verdict"] == "critical");
    for (selectors, is_muted) in [
        ("--route lab --code model_slow", false),
        ("--route chat", false),
        ("--deployment east", false),
        ("--host elsewhere", false),
        ("--route lab --code outage", true),
        ("--model lab/new", true),
        ("--all", true),
    ] {
        let command = |words: String| store.run(&words.split(' ').collect::<Vec<_>>()).ok();
        let said = command(format!("mute {selectors} --for 2h"));
        assert_eq!(said.ends_with("It matches 0 warnings now.\n"), !is_muted, "{said}");
        assert_eq!(muted_until(&store.deep(), "outage").is_some(), is_muted, "{selectors}");
        assert_eq!(store.deep_at(now() + 7300.0).to_string().matches("mutedUntil").count(), 0);
        assert_eq!(command("mute --json".into()).lines().count(), 1);
        assert!(command(format!("unmute {selectors}")).starts_with("Unmuted "));
    }
    assert_eq!(store.run(&["unmute", "--all"]).ok(), "No mute matches.\n");
    assert_eq!(store.deep()["verdict"], "critical");
}

#[test]
fn bad_input_is_refused_with_its_cause_and_mutes_made_at_once_are_all_kept() {
    let store = Store::new();
    assert!(store.run(&["mute", "--all", "--forever"]).stderr.contains("there is no store yet"));
    std::fs::write(store.file("notes.txt"), "These notes are no store, and are long enough to show it.")
        .unwrap();
    assert!(
        store
            .run(&["mute", "--all", "--forever", "--db", "notes.txt"])
            .stderr
            .contains("not a gwhealth store")
    );
    assert_eq!(store.file_names(), ["notes.txt"]);
    store.record([answer(PRIMARY, now())]);
    let long = format!("mute --all --forever --note {}", "é".repeat(201));
    for (words, cause) in [
        ("mute --for 2h", "--all"),
        ("mute --route a", "--for"),
        ("mute --route a --for soon", "soon"),
        ("mute --route a --for 0s", "a second or more"),
        ("mute --route= --forever", "1 to 200 characters"),
        ("mute --code outgae --forever", "outage"),
        ("mute --all --route a --forever", "cannot be used with"),
        ("unmute", "--all"),
        (&long, "1 to 200 characters"),
    ] {
        let ran = store.run(&words.split(' ').collect::<Vec<_>>());
        assert!(ran.code != 0 && ran.stderr.contains(cause), "{words}: {ran:?}");
    }
    std::fs::write(store.file("health.db-mutes"), b"\xff damaged").unwrap();
    std::thread::scope(|scope| {
        for number in 0..8 {
            let store = &store;
            scope.spawn(move || {
                store.run(&["mute", "--route", &format!("r{number}"), "--for", "500years"]).ok()
            });
        }
    });
    assert_eq!(store.run(&["mute"]).ok().lines().count(), 8);
}

#[test]
fn a_fleets_mute_reaches_every_host_and_holds_while_postgres_is_away() {
    let (mut postgres, [host, laptop]) = (Postgres::start(), [Store::new(), Store::new()]);
    let url = postgres.url();
    let command = |store: &Store, arguments: &[&str]| -> Command {
        let mut command = store.command(arguments);
        command
            .env("GWHEALTH_FLEET", &url)
            .env("XDG_STATE_HOME", store.file("state"))
            .env("HOME", store.folder.path());
        command
    };
    let mut worker = Process::spawn(&mut command(&host, &["record"]));
    worker.send([
        json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "tracks": ["errors", "routing"] }),
    ]);
    worker.send(failures());
    let served = Served::start(&mut command(&host, &["serve"]));
    let is = |scope: &str, verdict: &str| {
        let report = served.deep();
        report["scope"] == scope && report["verdict"] == verdict
    };
    eventually("the outage", || is("fleet", "critical"));
    run(&mut command(&laptop, &["mute", "--all", "--for", "1h", "--note", "升级"]), "").ok();
    eventually("the mute", || is("fleet", "ok"));
    assert!(run(&mut command(&host, &["mute"]), "").ok().ends_with(": 升级\n"));

    postgres.stop();
    eventually("the muted fault", || {
        is("host", "ok") && muted_until(&served.deep(), "fleet_unreachable").is_some()
    });
    assert!(
        run(&mut command(&laptop, &["unmute", "--all"]), "").stderr.contains("PostgreSQL cannot be reached")
    );
    postgres.resume();
    run(&mut command(&laptop, &["unmute", "--all"]), "").ok();
    eventually("the outage again", || is("fleet", "critical"));
}
