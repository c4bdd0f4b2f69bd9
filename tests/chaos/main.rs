//! Sixteen workers under random kills, freezes, restarts, lock holders and pinned readers.
//!
//! `CHAOS_SECONDS` and `CHAOS_SEED` set the run. Half of it has a store so small that it must prune.

mod audit;
#[path = "../system/support/mod.rs"]
mod support;
mod worker;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use serde_json::json;
use support::{Process, Shell, Store};

const WORKERS: usize = 16;

fn main() {
    if let [_, role, life, seed, ledger] = &env::args().collect::<Vec<_>>()[..]
        && role == "worker"
    {
        return worker::run(life.parse().unwrap(), seed.parse().unwrap(), ledger.as_ref());
    }
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seconds, seed) = (setting("CHAOS_SECONDS", 20), setting("CHAOS_SEED", 1));
    println!("seed {seed}");
    for max_size in [None, Some("2MiB")] {
        let mut run = Run { store: Store::new(), random: fastrand::Rng::with_seed(seed), lives: 0, kills: 0 };
        if let Some(size) = max_size {
            run.store.run(&["retention", "--max-size", size]).ok();
        }
        run.storm(Duration::from_secs(seconds) / 2);
        let summary = audit::audit(&run.store, run.lives, max_size.is_some());
        let size = max_size.unwrap_or("default");
        println!("size {size}: {} kills, {} lives, {summary}", run.kills, run.lives);
    }
    println!("chaos: 2 passed, 0 failed");
}

struct Run {
    store: Store,
    random: fastrand::Rng,
    lives: u64,
    kills: u64,
}

impl Run {
    fn storm(&mut self, length: Duration) {
        let mut workers: Vec<_> = (0..WORKERS).map(|_| self.start_worker()).collect();
        let (served, start) = (self.store.serve(&[]), Instant::now());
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

    fn next_life(&mut self) -> (u64, std::path::PathBuf) {
        self.lives += 1;
        (self.lives - 1, self.store.file(&format!("ledger-{}", self.lives - 1)))
    }

    fn start_worker(&mut self) -> Process {
        let (life, ledger) = self.next_life();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["worker".into(), life.to_string(), self.random.u64(..).to_string()]).arg(ledger);
        Process::spawn_with(command.env("GWHEALTH_DB", &self.store.db))
    }

    /// A life whose events are acknowledged by the exit of `gwhealth record`.
    fn pipe_events(&mut self) {
        let ((life, ledger), origin, count) = (self.next_life(), worker::origin(), self.random.u64(1..500));
        self.store.record((0..count).map(|number| {
            let (worker, timestamp) = (format!("life-{life}"), format!("{origin}.{number:06}"));
            json!({ "type": "error", "worker": worker, "modelId": worker::model(life), "timestamp": timestamp })
        }));
        fs::write(ledger, format!("origin {origin}\noffered {count}\nacknowledged {count}\n")).unwrap();
    }
}
