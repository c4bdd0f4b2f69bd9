//! Sixteen workers under random kills, freezes, restarts, lock holders and pinned readers,
//! beside a `serve` that is killed while it takes posts.
//!
//! `CHAOS_SECONDS` and `CHAOS_SEED` set the run. Half of it has a store so small that it must prune.

mod audit;
#[path = "../system/support/mod.rs"]
mod support;
mod worker;

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use serde_json::Value;
use support::{Process, Served, Shell, Store, eventually, lines, request};

const WORKERS: usize = 16;

fn main() {
    if let [_, role, run, seed, ledger] = &env::args().collect::<Vec<_>>()[..]
        && role == "worker"
    {
        return worker::run(run.parse().unwrap(), seed.parse().unwrap(), ledger.as_ref());
    }
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seconds, seed) = (setting("CHAOS_SECONDS", 20), setting("CHAOS_SEED", 1));
    println!("seed {seed}");
    for max_size in [None, Some("2MiB")] {
        let mut chaos =
            Chaos { store: Store::new(), random: fastrand::Rng::with_seed(seed), runs: 0, kills: 0 };
        if let Some(size) = max_size {
            chaos.store.run(&["retention", "--max-size", size]).ok();
        }
        chaos.run(Duration::from_secs(seconds) / 2);
        let summary = audit::audit(&chaos.store, chaos.runs, max_size.is_some());
        let size = max_size.unwrap_or("default");
        println!("size {size}: {} kills, {} runs, {summary}", chaos.kills, chaos.runs);
    }
    println!("chaos: 2 passed, 0 failed");
}

struct Chaos {
    store: Store,
    random: fastrand::Rng,
    runs: u64,
    kills: u64,
}

impl Chaos {
    fn run(&mut self, length: Duration) {
        let mut workers: Vec<_> = (0..WORKERS).map(|_| self.start_worker()).collect();
        let (mut served, start) = (self.store.serve(&[]), Instant::now());
        let mut shells: Vec<(Instant, Shell)> = Vec::new();
        let mut leaving = Vec::new();
        while start.elapsed() < length {
            let victim = self.random.usize(..WORKERS);
            let until = Instant::now() + Duration::from_millis(self.random.u64(..3000));
            match self.random.u32(..100) {
                0..45 => {
                    workers[victim] = self.start_worker();
                    self.kills += 1;
                }
                45..52 => {
                    let mut old = std::mem::replace(&mut workers[victim], self.start_worker());
                    old.0.stdin.take();
                    leaving.push(old);
                }
                52..57 => {
                    workers[victim].signal(Signal::SIGSTOP);
                    thread::sleep(Duration::from_millis(self.random.u64(..300)));
                    workers[victim].signal(Signal::SIGCONT);
                }
                57..60 if shells.is_empty() => {
                    shells.push((until, Shell::holding_write_lock(&self.store.db)))
                }
                60..65 if shells.is_empty() => shells.push((until, Shell::pinning_wal(&self.store.db))),
                65..70 if shells.is_empty() => self.pipe_events(),
                71..76 if shells.is_empty() => served = self.post_events(served),
                70 => {
                    self.kills += WORKERS as u64;
                    workers.clear();
                    workers.extend((0..WORKERS).map(|_| self.start_worker()));
                }
                _ => assert!(!support::codes(&served.deep()).contains(&"store_reset")),
            }
            shells.retain(|(until, _)| *until > Instant::now());
            leaving.retain_mut(|worker: &mut Process| worker.0.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_millis(self.random.u64(..200)));
        }
        drop(shells);
        for worker in workers.into_iter().chain(leaving) {
            assert_eq!(worker.finish(), Some(0));
        }
    }

    fn next_run(&mut self) -> (u64, std::path::PathBuf) {
        self.runs += 1;
        (self.runs - 1, self.store.file(&format!("ledger-{}", self.runs - 1)))
    }

    fn start_worker(&mut self) -> Process {
        let (run, ledger) = self.next_run();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["worker".into(), run.to_string(), self.random.u64(..).to_string()]).arg(ledger);
        Process::spawn_with(command.env("GWHEALTH_DB", &self.store.db))
    }

    /// A run whose events are acknowledged by the exit of `gwhealth record`.
    fn pipe_events(&mut self) {
        let events = self.acknowledged_run();
        self.store.record(events);
    }

    /// A run whose post is cut off by a kill, and is then sent again with the same key. Returns the new server.
    fn post_events(&mut self, served: Served) -> Served {
        let (body, key) = (lines(self.acknowledged_run()), format!("Idempotency-Key: {}", self.runs));
        let headers = ["Host: localhost", "Content-Type: application/x-ndjson", &key];
        let mut stream = TcpStream::connect(served.address).unwrap();
        let head =
            format!("POST /v1/events HTTP/1.1\r\n{}\r\nContent-Length: {}", headers.join("\r\n"), body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        thread::sleep(Duration::from_millis(self.random.u64(..100)));
        drop(served);
        let served = self.store.serve(&[]);
        eventually("the post's answer", || {
            request(served.address, "POST /v1/events", &headers, &body).status == 200
        });
        served
    }

    /// The events of a run that the caller sees through to their commit.
    fn acknowledged_run(&mut self) -> Vec<Value> {
        let ((run, ledger), origin, count) = (self.next_run(), worker::origin(), self.random.u64(1..500));
        fs::write(ledger, format!("lines 1\norigin {origin}\noffered {count}\nacknowledged {count}\n"))
            .unwrap();
        (0..count).map(|number| worker::line(run, origin, number)).collect()
    }
}
