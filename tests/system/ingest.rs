//! `POST /v1/events`.

use std::io::{Read, Write};
use std::iter::repeat_n;
use std::net::TcpStream;
use std::thread;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const EVENT: &str = "{\"type\":\"error\"}\n";
const LARGEST: usize = 64 << 20;

fn step(kind: &str, worker: &str, at: f64) -> Value {
    json!({ "type": kind, "worker": worker, "modelId": PRIMARY, "timestamp": at })
}

#[track_caller]
fn accept(served: &Served, events: impl IntoIterator<Item = Value>) {
    let reply = served.post_events(&lines(events));
    assert_eq!((reply.status, &reply.json()["rejected"]), (200, &json!([])), "{reply:?}");
}

#[test]
fn good_lines_are_committed_before_the_answer_and_bad_ones_are_named() {
    let store = Store::new();
    let served = store.serve(&[]);
    let reply =
        served.post_events(&format!("\u{feff}{EVENT}secret\r\n\r\n{{\"type\":\"decision\"}}\n{EVENT}"));
    served.process.signal(Signal::SIGKILL);
    let rejected = json!([
        { "line": 2, "error": "not a JSON object; each line must be one whole event, with no comment or markup" },
        { "line": 4, "error": "a decision needs modelId" },
    ]);
    assert_eq!((reply.status, reply.json()), (200, json!({ "accepted": 2, "rejected": rejected })));
    assert_eq!(store.number("SELECT count(*) FROM errors"), 2);
}

#[test]
fn a_line_that_is_no_json_object_is_explained_without_its_text() {
    let store = Store::new();
    let served = store.serve(&[]);
    for (line, cause) in [
        (r#"[{"type":"secret"}]"#, "a JSON list;"),
        ("# secret", "not a JSON object;"),
        (r#""secret""#, "not a JSON object;"),
        (r#"{"type":"secret","#, "the JSON is cut short;"),
        ("{\"type\":\"secret\"}\r{}", "a line ends in a bare CR;"),
        (r#"{"type":"secret",}"#, "not valid JSON: trailing comma at column 18"),
        (r#"{"status":secret}"#, "not valid JSON: expected value at column 11"),
    ] {
        let reply = served.post_events(line);
        assert!(reply.body.contains(cause) && !reply.body.contains("secret"), "{reply:?}");
    }
}

#[test]
fn a_body_of_only_bad_lines_is_400_with_a_bounded_list() {
    let store = Store::new();
    let served = store.serve(&[]);
    let reply = served.post_events(&"bad\n".repeat(1500));
    let receipt = reply.json();
    assert_eq!((reply.status, receipt["rejected"].as_array().unwrap().len()), (400, 1000));
    assert_eq!((&receipt["accepted"], &receipt["moreRejected"]), (&json!(0), &json!(500)));
    assert_eq!(served.post_events("\n").json(), json!({ "accepted": 0, "rejected": [] }));
}

#[test]
fn only_the_two_json_types_are_taken() {
    let store = Store::new();
    let served = store.serve(&[]);
    let post = |headers: &[&str], body: &str| {
        request(served.address, "POST /v1/events", &[&["Host: localhost"], headers].concat(), body).status
    };
    for kind in [
        "text/plain",
        "application/x-www-form-urlencoded",
        "application/jsonp",
        "text/plain; application/json",
    ] {
        assert_eq!(post(&[&format!("Content-Type: {kind}")], EVENT), 415, "{kind}");
    }
    assert_eq!(post(&[], EVENT), 415);
    assert_eq!(post(&["Content-Type: application/json", "Content-Encoding: gzip"], EVENT), 415);
    assert_eq!(served.get("/v1/events").status, 405);
    assert_eq!(post(&["Content-Type: Application/JSON; charset=utf-8"], &EVENT.repeat(2)), 200);
    assert_eq!(post(&["Content-Type: application/json"], "\u{feff}{\r\n  \"type\": \"error\"\r\n}\r\n"), 200);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 3);
}

#[test]
fn a_body_may_be_64_mib_and_a_sender_of_more_gets_to_read_its_refusal() {
    let store = Store::new();
    let served = store.serve(&[]);
    let largest = EVENT.to_owned() + &" ".repeat(LARGEST - EVENT.len());
    assert_eq!(served.post_events(&largest).json()["accepted"], 1);
    let declared = format!("Content-Length: {}\r\n\r\n{largest} ", LARGEST + 1);
    let chunked =
        format!("Transfer-Encoding: chunked\r\n\r\n{LARGEST:x}\r\n{largest}\r\n1\r\n \r\n0\r\n\r\n");
    for rest in [declared, chunked] {
        let mut stream = begin_post(&served, &rest);
        let mut reply = [0; 12];
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"HTTP/1.1 413");
    }
    assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
}

fn begin_post(served: &Served, rest: &str) -> TcpStream {
    let mut stream = TcpStream::connect(served.address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
        .write_all(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-ndjson\r\n")
        .unwrap();
    stream.write_all(rest.as_bytes()).unwrap();
    stream
}

#[test]
fn a_body_that_breaks_off_stores_nothing() {
    let store = Store::new();
    let served = store.serve(&[]);
    let mut stream = begin_post(&served, &format!("Content-Length: 999\r\n\r\n{EVENT}"));
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
    accept(&served, [answer(PRIMARY, now())]);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 0);
}

#[test]
fn under_a_held_lock_nothing_is_stored_then_or_later() {
    let store = Store::new();
    let served = store.serve(&[]);
    let events = [step("started", "w1", now()), error(PRIMARY, 500, now()), fallback(now())];
    let stored =
        "SELECT (SELECT count(*) FROM workers), (SELECT sum(n) FROM error_counts), count(*) FROM decisions";
    let shell = Shell::holding_write_lock(&store.db);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let reply = served.post_events(&lines(events.clone()));
                assert!(reply.status == 503 && reply.head.contains("retry-after: 1"), "{reply:?}");
            });
        }
    });
    drop(shell);
    accept(&served, events);
    assert_eq!(store.sql(stored), "1|1|1");
    let starts = || served.log.lock().unwrap().matches("gateway.started").count();
    eventually("the log entry", || starts() > 0);
    assert_eq!(starts(), 1);
}

#[test]
fn many_senders_add_up_exactly_and_each_gets_its_own_receipt() {
    let store = Store::new();
    let served = &store.serve(&[]);
    thread::scope(|scope| {
        for size in 1..=16 {
            scope.spawn(move || {
                (0..10).for_each(|_| {
                    assert_eq!(served.post_events(&EVENT.repeat(size)).json()["accepted"], size)
                });
            });
        }
    });
    assert_eq!(store.number("SELECT count(*) FROM errors"), 1360);
}

#[test]
fn remote_workers_are_live_stopped_or_lost_also_across_a_restart() {
    let store = Store::new();
    let mut served = store.serve(&[]);
    let start = now() - 100.0;
    accept(&served, ["beats", "fails", "silent", "stops"].map(|name| step("started", name, start)));
    served.process.signal(Signal::SIGTERM);
    assert_eq!(served.process.wait(), Some(0));
    let served = store.serve(&[]);
    let at = now();
    accept(
        &served,
        [step("heartbeat", "beats", at), step("error", "fails", at), step("stopped", "stops", at)],
    );
    accept(&served, [step("heartbeat", "stops", at), step("heartbeat", "never started", at)]);
    assert_eq!(store.deep_at(at)["workers"], json!({ "live": 2, "lost": 1, "modelIds": [PRIMARY] }));
    assert_eq!(store.sql("SELECT name FROM workers WHERE state = 'stopped'"), "stops");
    assert_eq!(store.deep_at(at + 16.0)["workers"], json!({ "live": 0, "lost": 3, "modelIds": [] }));
}

#[test]
fn another_host_cannot_stop_a_local_worker_of_the_same_name() {
    let store = Store::new();
    let served = store.serve(&[]);
    accept(&served, [step("started", "w1", now())]);
    let _local = [store.worker("w1"), store.worker_with(json!({ "type": "started" }))];
    accept(&served, [json!({ "type": "stopped", "worker": "w1" }), json!({ "type": "stopped" })]);
    assert_eq!(store.sql("SELECT name, pid FROM workers WHERE state = 'stopped'"), "w1|");
}

#[test]
fn steps_in_lives_past_the_limit_are_rejected_by_line() {
    let store = Store::new();
    let events = repeat_n(json!({ "type": "stopped" }), 10_001).chain([error(PRIMARY, 500, now())]);
    let receipt = store.serve(&[]).post_events(&lines(events)).json();
    assert_eq!((&receipt["accepted"], &receipt["rejected"][0]["line"]), (&json!(10_001), &json!(10_001)));
}

#[test]
fn a_whole_number_may_be_written_with_a_point() {
    let store = Store::new();
    accept(
        &store.serve(&[]),
        [json!({ "type": "heartbeat", "waiting": [{ "calls": 30.0, "longestMs": 190_000.0 }] })],
    );
    assert_eq!(store.sql("SELECT calls, longest_ms FROM waiting"), "30|190000");
}

fn post_with_key(served: &Served, key: &str, body: &str) -> Reply {
    let headers =
        ["Host: localhost", "Content-Type: application/x-ndjson", &format!("Idempotency-Key: {key}")];
    request(served.address, "POST /v1/events", &headers, body)
}

#[test]
fn a_repeated_post_stores_nothing_and_gets_the_first_answer_also_after_a_kill() {
    let store = Store::new();
    let (served, body) = (store.serve(&[]), format!("{EVENT}bad\n{EVENT}"));
    let first = post_with_key(&served, "secret-key", &body);
    assert_eq!((first.status, &first.json()["accepted"]), (200, &json!(2)));
    drop(served);
    let served = store.serve(&[]);
    let other = post_with_key(&served, "secret-key", EVENT);
    assert!(other.status == 422 && other.body.contains("another body") && !other.head.contains("replayed"));
    let again = post_with_key(&served, "secret-key", &body);
    assert_eq!((again.status, &again.body), (200, &first.body));
    assert!(again.head.contains("idempotent-replayed: true") && !first.head.contains("replayed"));
    assert_eq!(post_with_key(&served, "", EVENT).status, 400);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 2);
    for name in store.file_names() {
        assert!(!String::from_utf8_lossy(&std::fs::read(store.file(&name)).unwrap()).contains("secret-key"));
    }
}

#[test]
fn a_post_that_stored_nothing_leaves_its_key_free() {
    let store = Store::new();
    let served = store.serve(&[]);
    let statuses = ["bad", "\n", EVENT, "bad"].map(|body| post_with_key(&served, "key", body).status);
    assert_eq!(statuses, [400, 200, 200, 422]);
    assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
}

#[test]
fn a_client_that_half_closes_gets_its_response() {
    let store = Store::new();
    let served = store.serve(&["--config", &store.config()]);
    let post = begin_post(&served, &format!("Content-Length: {}\r\n\r\n{EVENT}", EVENT.len()));
    let mut get = TcpStream::connect(served.address).unwrap();
    get.write_all(b"GET /health/deep HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    [&post, &get].iter().for_each(|stream| stream.shutdown(std::net::Shutdown::Write).unwrap());
    for stream in [post, get] {
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }
    assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
}

#[test]
fn a_key_counts_once_among_many_senders_and_servers_and_a_failed_post_does_not_use_it_up() {
    let store = Store::new();
    let servers = [store.serve(&[]), store.serve(&[])];
    let shell = Shell::holding_write_lock(&store.db);
    assert_eq!(post_with_key(&servers[0], "0", EVENT).status, 503);
    drop(shell);
    thread::scope(|scope| {
        for served in servers.iter().cycle().take(8) {
            scope.spawn(move || {
                for key in 0..20 {
                    eventually("an answer", || post_with_key(served, &key.to_string(), EVENT).status == 200);
                }
            });
        }
    });
    assert_eq!(store.number("SELECT count(*) FROM errors"), 20);
}

#[test]
fn after_a_reset_a_remote_worker_is_back_with_its_next_heartbeat() {
    let store = Store::new();
    accept(&store.serve(&[]), ["beats", "stops", "dies"].map(|name| step("started", name, now())));
    let served = store.serve(&[]);
    let reload = json!({ "type": "configured", "worker": "beats", "modelId": BACKUP });
    accept(&served, [reload, step("stopped", "stops", now()), step("heartbeat", "dies", now())]);
    std::fs::remove_file(&store.db).unwrap();
    accept(&served, ["beats", "stops"].map(|name| step("heartbeat", name, now())));
    assert_eq!(store.sql("SELECT name, state, model_id FROM workers"), format!("beats|live|{BACKUP}"));
    assert_eq!(served.deep()["modelId"], BACKUP);
}
