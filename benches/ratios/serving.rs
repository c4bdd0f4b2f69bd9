//! HTTP paths, under `wrk` with 16 connections unless a row says otherwise.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::events::{MODELS, samples};
use crate::redis_server::RedisServer;
use crate::support::{GWHEALTH, Process, Store, free_port, run};
use crate::workers::{self, PACED_SECONDS};
use crate::{compare, medians, role};

/// Requests a second. With bodies, it posts them in turn.
pub fn wrk(url: &str, seconds: usize, bodies: &[String]) -> f64 {
    wrk_with(16, url, seconds, bodies)
}

fn wrk_with(connections: usize, url: &str, seconds: usize, bodies: &[String]) -> f64 {
    let (scratch, mut command) = (Store::new(), Command::new("wrk"));
    command.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s"), url]);
    if !bodies.is_empty() {
        let script = format!(
            "local requests, turn = {{}}, 0
             function init() for i, body in ipairs({{ [[{}]] }}) do
               requests[i] = wrk.format('POST', nil, {{ ['Content-Type'] = 'application/json' }}, body) end end
             function request() turn = turn % #requests + 1 return requests[turn] end",
            bodies.join(" ]], [[")
        );
        fs::write(scratch.file("post.lua"), script).unwrap();
        command.arg("-s").arg(scratch.file("post.lua"));
    }
    let output = run(&mut command, "").ok();
    assert!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "{output}");
    output.split_once("Requests/sec:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The process, and its URL with `path`.
fn rival(name: &str, target: &str, path: &str) -> (Process, String) {
    let port = free_port().to_string();
    let mut server = role(&["serve", name, target, &port], &[]);
    assert_eq!(server.read_line(), "ready");
    (server, format!("http://127.0.0.1:{port}{path}"))
}

pub fn ingest() {
    let (store, bodies) = (Store::new(), samples().take(500).map(|sample| sample.line()).collect::<Vec<_>>());
    let served = store.serve(&[]);
    let (_rival, url) = rival("insert", store.file("plain.db").to_str().unwrap(), "/v1/events");
    let urls = [served.url("/v1/events"), url];
    for connections in [16, 64] {
        let [ours, theirs] = medians(5, || urls.each_ref().map(|url| wrk_with(connections, url, 2, &bodies)));
        let path = format!("POST /v1/events, single events on {connections} connections");
        compare(&path, ours, ("axum, one INSERT a request", theirs), "2x");
    }
}

pub fn deep_under_load() {
    let (store, redis) = (Store::new(), RedisServer::start());
    let served = store.serve(&["--config", &store.config_with(MODELS[0], &MODELS[1..3])]);
    let (_rival, url) = rival("redis", &redis.socket, "/health/deep");
    let while_writing = |role, target: &str, url: &str| {
        let mut team = workers::start(4, role, target, 2500);
        workers::go(&mut team);
        wrk(url, PACED_SECONDS - 1, &[])
    };
    let [ours, theirs] = medians(5, || {
        let ours = while_writing("recorder-paced", store.db.to_str().unwrap(), &served.url("/health/deep"));
        [ours, while_writing("redis-paced", &redis.socket, &url)]
    });
    compare("/health/deep, 10,000 events/s written", ours, ("axum over Redis", theirs), "2.5x");
}

pub fn gateway() {
    let body = [r#"{"messages":[{"role":"user","content":"ping"}]}"#.to_owned()];
    let start = |flags: &[&str]| {
        let example = Path::new(GWHEALTH).with_file_name("examples/gateway");
        let mut gateway = Process::spawn(Command::new(example).arg("--calm").args(flags));
        let url = gateway.read_line().split(' ').nth(2).unwrap().to_owned() + "/v1/chat/completions";
        (gateway, url)
    };
    let mut gateways = [start(&[]), start(&["--no-recording"])];
    std::thread::sleep(Duration::from_secs(1));
    // The difference is far smaller than the noise between runs, so the sides take many short turns.
    let [on, off] = medians(45, || gateways.each_ref().map(|(_, url)| wrk(url, 1, &body)));
    for (gateway, _) in &mut gateways {
        gateway.signal(Signal::SIGINT);
        gateway.wait();
    }
    compare("The example gateway", on, ("recording off", off), "0.98x");
}
