//! `gwhealth serve` as a process: starting, stopping, and what clients and a bad disk can do to it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;

use crate::support::*;

fn connect(served: &Served, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(served.address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// All that the server sends until it closes the connection.
fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_signal_lets_a_request_finish_and_waits_for_no_stuck_client() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let store = Store::new();
        let mut served = store.serve(&[]);
        let head = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
                    Content-Length: 16\r\nExpect: 100-continue\r\n\r\n";
        let [mut under_way, _stuck] = [(); 2].map(|()| {
            let mut stream = connect(&served, head);
            stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
            stream
        });
        served.process.signal(signal);
        eventually("the port to close", || TcpStream::connect(served.address).is_err());
        under_way.write_all(br#"{"type":"error"}"#).unwrap();
        assert!(rest(under_way).starts_with("HTTP/1.1 200"));
        assert_eq!(served.process.wait(), Some(0));
        assert_eq!(store.number("SELECT count(*) FROM errors"), 1);
    }
}

#[test]
fn a_thousand_slow_and_idle_clients_hold_up_no_probe_and_are_dropped() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let store = Store::new();
    let mut limited = Command::new("prlimit");
    limited.args(["--nofile=256:", GWHEALTH, "serve", "--config", &store.config(), "--db"]).arg(&store.db);
    let served = Served::start(&mut limited);
    let openings = ["", "GET /health/deep HTTP/1.1\r\nHo", "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"];
    let clients: Vec<_> = openings.iter().cycle().take(1000).map(|text| connect(&served, text)).collect();
    assert_eq!(served.deep()["status"], "ok");
    assert_eq!(clients.into_iter().map(rest).filter(|reply| reply.ends_with(r#"{"ok":true}"#)).count(), 333);
}

#[test]
fn oversized_and_malformed_heads_are_refused() {
    let store = Store::new();
    let served = store.serve(&[]);
    let padded =
        |size| request(served.address, "GET /health", &[&format!("X: {}", "x".repeat(size))], "").status;
    assert_eq!([30 << 10, 40 << 10, 1 << 20].map(padded), [200, 431, 431]);
    assert_eq!(request(served.address, "GET /health", &["X: x"; 200], "").status, 431);
    assert!(rest(connect(&served, "\u{16}\u{3}\u{1}nonsense\r\n\r\n")).starts_with("HTTP/1.1 400"));
    assert_eq!((served.get("/nowhere").status, served.get("/health").status), (404, 200));
}

#[test]
fn while_the_store_hangs_probes_are_answered_and_events_are_refused() {
    let (store, other) = (Store::new(), Store::new());
    let mut served = store.serve(&["--config", &store.config()]);
    other.record([answer(PRIMARY, now())]);
    // While a lease is held, every `open` of the file blocks in the kernel.
    let lease = r#"$| = 1; $SIG{IO} = "IGNORE"; open F, "+<", shift; fcntl F, 1024, 1 or die; print "held\n"; <STDIN>"#;
    let mut holder = Process::spawn(Command::new("perl").args(["-e", lease]).arg(&other.db));
    assert_eq!(holder.read_line(), "held");
    fs::rename(&other.db, &store.db).unwrap();

    let probed: serde_json::Value = serde_json::from_str(&store.run(&["probe", "--json"]).stdout).unwrap();
    assert_eq!(
        probed["warnings"][0]["message"],
        "The store cannot be read: the store did not answer in time."
    );
    let report = served.get("/health/deep").json();
    assert_eq!((report["modelId"].as_str(), codes(&report)), (Some(PRIMARY), vec!["store_unavailable"]));
    assert_eq!((served.get("/health").status, served.get("/ready").status), (200, 200));
    // By now the thread that writes has run into it as well.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let reply = served.post_events(r#"{"type":"error"}"#);
    assert!(reply.status == 503 && reply.head.contains("retry-after"), "{reply:?}");

    drop(holder);
    eventually("a commit", || served.post_events(&lines([answer(PRIMARY, now())])).status == 200);
    served.process.signal(Signal::SIGTERM);
    assert_eq!(served.process.wait(), Some(0));
    assert_eq!(store.number("SELECT count(*) FROM errors"), 0);
}

#[test]
fn it_says_why_it_cannot_start() {
    let (store, other) = (Store::new(), Store::new());
    let served = other.serve(&[]);
    for address in [&served.address.to_string(), "8787"] {
        let ran = store.run(&["serve", "--listen", address]);
        assert!(ran.code == 1 && ran.stderr.contains(&format!("cannot listen on {address}")), "{ran:?}");
    }
    assert!(store.file_names().is_empty());
    fs::write(&store.db, "notes").unwrap();
    let ran = store.run(&["serve", "--listen", "127.0.0.1:0"]);
    assert!(ran.code == 1 && ran.stderr.contains("not a gwhealth store"), "{ran:?}");
}

#[test]
fn bash_completes_commands_and_flags_and_other_shells_get_a_script() {
    let store = Store::new();
    let complete = |words: &str, last: &str| {
        let script = store.run(&["completions", "bash"]).ok();
        let call = format!(
            "COMP_WORDS=({words} {last}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _gwhealth gwhealth {last} x; echo $COMPREPLY"
        );
        run(&mut Command::new("bash"), script + &call).ok()
    };
    assert_eq!(complete("gwhealth", "pro"), "probe\n");
    assert_eq!(complete("gwhealth probe", "--expect-m"), "--expect-model\n");
    for shell in ["zsh", "fish"] {
        assert!(store.run(&["completions", shell]).ok().contains("require-token"));
    }
}
