//! `gwhealth probe`: its exit codes, its line and its ways to a report.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::iter::repeat_n;
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};

use crate::support::*;

/// `arguments` are split at spaces.
#[track_caller]
fn expect(store: &Store, arguments: &str, code: i32, says: &str) -> Ran {
    let ran = run(store.command(&["probe"]).args(arguments.split_whitespace()), "");
    let start = format!("GWHEALTH {} - ", ["OK", "WARNING", "CRITICAL", "UNKNOWN"][code as usize]);
    let is_right =
        ran.stdout.starts_with(&start) && ran.stdout.contains(says) && ran.stdout.lines().count() == 1;
    assert!(ran.code == code && is_right, "{arguments}: {ran:?}");
    ran
}

/// The URL of a server that gives these replies, one a connection.
fn replying(replies: Vec<(&'static str, String)>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/health/deep", listener.local_addr().unwrap());
    thread::spawn(move || {
        for ((head, body), stream) in replies.into_iter().zip(listener.incoming().flatten()) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(&stream, "HTTP/1.0 {head}\r\n\r\n{body}");
        }
    });
    url
}

fn proposal(status: &str, model: &str) -> String {
    json!({ "status": status, "modelId": model, "provider": "acme", "fallbacks": [], "recentErrorCount": 0 })
        .to_string()
}

#[test]
fn each_expectation_holds_or_breaks_alike_from_the_store_and_from_a_url() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.record(repeat_n(error(PRIMARY, 400, now()), 2));
    let served = store.serve(&["--config", &store.config()]);
    for source in ["--config gateway.json".into(), format!("--url {}", served.url("/health/deep"))] {
        let all = "--expect-model acme/large --expect-provider acme --expect-fallbacks backup/small --min-workers 1 --max-errors 2";
        assert_eq!(
            expect(&store, &format!("{source} {all}"), 0, "").stdout,
            "GWHEALTH OK - model acme/large, live workers 1, last hour: errors 2, fallbacks 0 \
             | errors=2;;2;0 fallbacks=0;;;0 workers=1;;1:;0 lost=0;;;0\n"
        );
        for (flags, says) in [
            ("--expect-model acme/small", "expected model acme/small, found acme/large"),
            ("--expect-provider backup", "expected provider backup, found acme"),
            (
                "--expect-fallbacks backup/small,b/c",
                "expected fallbacks backup/small,b/c, found backup/small",
            ),
            ("--expect-fallbacks=", "expected fallbacks none, found backup/small"),
            ("--min-workers 2", "at least 2 live workers, found 1"),
            ("--max-errors 1", "at most 1 errors, found 2"),
        ] {
            expect(&store, &format!("{source} {flags}"), 2, says);
        }
    }
}

#[test]
fn the_expected_model_is_held_against_live_workers_too() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.config_with("acme/new", &[]);
    expect(&store, "--config gateway.json", 1, "config_drift");
    let flags = "--config gateway.json --ignore config_drift --expect-model acme/new";
    expect(&store, flags, 2, "expected workers to run acme/new, found acme/large");

    store.config_with(PRIMARY, &["backup/new"]);
    let says = "config_drift: The default is configured with acme/large then backup/new, but with acme/large then backup/small";
    expect(&store, "--config gateway.json", 1, says);
    expect(&store, "--config gateway.json --expect-fallbacks backup/new", 2, says);
}

#[test]
fn warnings_are_1_and_an_outage_or_a_failed_status_is_2() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.record(repeat_n([error(PRIMARY, 401, now()), fallback(now())], 3).flatten());
    expect(&store, "", 1, "routing_drift: acme/large is falling back: 100% of 3 requests since");
    expect(&store, "--ignore routing_drift", 1, "model_failing");
    expect(&store, "--ignore routing_drift,model_failing", 0, "fallbacks=3;");
    store.record([error(BACKUP, 401, now())]);
    expect(&store, "", 2, "CRITICAL - outage");
    expect(&store, "--ignore outage", 1, "model_failing");
    expect(&store, "--config missing.json --ignore config_unreadable", 2, "status fail");
    let served = store.serve(&["--config", "missing.json"]);
    let ran = store.run(&["probe", "--json", "--url", &served.url("/health/deep")]);
    assert_eq!(
        (ran.code, &serde_json::from_str::<Value>(&ran.stdout).unwrap()["status"]),
        (2, &json!("fail"))
    );
}

#[test]
fn a_capped_count_cannot_vouch_for_a_higher_limit() {
    let store = Store::new();
    let _worker = store.worker("w1");
    store.record(repeat_n(error(PRIMARY, 400, now()), 1001));
    expect(&store, "--max-errors 1000", 2, "found over 1000");
    expect(&store, "--max-errors 5000", 3, "found over 1000");
}

#[test]
fn an_unavailable_store_gives_no_counts_and_meets_no_expectation_of_them() {
    let store = Store::new();
    store.record([answer(PRIMARY, now())]);
    store.config();
    fs::write(&store.db, "damaged".repeat(1000)).unwrap();
    let ran = expect(&store, "--config gateway.json --expect-model acme/large", 1, "store_unavailable");
    assert!(!ran.stdout.contains('|'));
    for flags in ["--max-errors 5", "--min-workers 1"] {
        expect(
            &store,
            &format!("--config gateway.json --ignore store_unavailable {flags}"),
            3,
            "cannot count",
        );
    }
    expect(&store, "--expect-model acme/large", 3, "store_unavailable");
    expect(&store, "--config gateway.json --max-errors 5 --expect-model a/b", 2, "expected model");
}

#[test]
fn what_it_cannot_tell_is_3() {
    let store = Store::new();
    expect(&store, "", 3, "there is no store yet");
    expect(&store, "--config config.yaml", 3, "LiteLLM needs no --config");
    assert!(store.file_names().is_empty());
    for usage in
        [&["--nonsense"][..], &["--ignore", "typo"], &["--wait", "soon"], &["--url", "a", "--config", "b"]]
    {
        assert_eq!(run(store.command(&["probe"]).args(usage), "").code, 3, "{usage:?}");
    }
    assert_eq!(store.run(&["probe", "--help"]).code, 0);
    let refused =
        expect(&store, &format!("--url http://me:secret@127.0.0.1:{}/", free_port()), 3, "cannot reach");
    assert!(!refused.stdout.contains("secret"));
    expect(&store, "--url /health/deep", 3, "the URL must be whole");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    expect(&store, &format!("--url http://{}/ --timeout 200ms", silent.local_addr().unwrap()), 3, "timeout");
    for (head, body, says) in [
        ("200 OK", r#"{"ok":true}"#, "no deep report"),
        ("503 Unavailable", "<html>", "no deep report"),
        ("502 Bad Gateway", "", "answered 502"),
        ("404 Not Found", "", "give the full URL"),
        ("302 Found\r\nLocation: /elsewhere", "", "answered 302"),
    ] {
        expect(&store, &format!("--url {}", replying(vec![(head, body.into())])), 3, says);
    }
}

#[test]
fn a_report_of_only_the_first_fields_is_read_and_its_names_stay_text() {
    let url = replying(vec![("200 OK", proposal("degraded", "a|b=1\n\u{1b}[2J"))]);
    expect(&Store::new(), &format!("--url {url}"), 1, "status degraded; model a?b=1??[2J,");
}

#[test]
fn wait_retries_until_all_holds_or_the_time_is_up() {
    let store = Store::new();
    let reload = [("502 Bad Gateway", ""), ("200 OK", "acme/old"), ("200 OK", PRIMARY)];
    let url = replying(reload.map(|(head, model)| (head, proposal("ok", model))).into());
    expect(&store, &format!("--url {url} --expect-model acme/large --wait 60s"), 0, "");

    let mut waiting = Process::spawn(&mut store.command(&["probe", "--min-workers", "2", "--wait", "60s"]));
    let _workers = [store.worker("w1"), store.worker("w2")];
    assert_eq!(waiting.wait(), Some(0));
    expect(&store, "--min-workers 3 --wait 500ms", 2, "found 2");
}

#[test]
fn https_checks_the_certificate_and_carries_the_token() {
    let store = Store::new();
    let _worker = store.worker("w1");
    fs::write(store.file("token"), "sesame\n").unwrap();
    let served = store.serve(&["--require-token", "--token-file", "token"]);
    let nginx = Nginx::in_front_of(&served);
    let url = nginx.url("/health/deep");
    let trusting = |url: &str, flags: &[&str], token: &str| {
        let mut probe = store.command(&["probe", "--url", url]);
        run(probe.args(flags).env("SSL_CERT_FILE", nginx.ca()).env("GWHEALTH_TOKEN", token), "")
    };
    trusting(&url, &[], "sesame").ok();
    trusting(&url, &["--token-file", "token"], "wrong").ok();
    let other_name = url.replace("127.0.0.1", "localhost");
    for (ran, says) in [
        (trusting(&url, &[], "wrong"), "refused access"),
        (trusting(&url, &["--token-file", "missing"], ""), "cannot read the token file"),
        (trusting(&other_name, &[], "sesame"), "certificate"),
    ] {
        assert!(ran.code == 3 && ran.stdout.contains(says), "{ran:?}");
    }
    expect(&store, &format!("--url {url} --token-file token"), 3, "certificate");
}
