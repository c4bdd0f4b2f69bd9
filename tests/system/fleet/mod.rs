//! Many hosts, and a real PostgreSQL.

mod connecting;
mod demo;
mod exactness;
mod faults;
mod fields;
mod grafana;
mod history;
mod live;
mod stores;
mod upgrade;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// A store of its own, and a name.
struct Host {
    store: Store,
    name: String,
    url: String,
}

impl Host {
    fn new(url: &str, name: &str) -> Self {
        Self { store: Store::new(), name: name.into(), url: url.into() }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.store.command(arguments);
        command.env("GWHEALTH_FLEET", &self.url).env("GWHEALTH_HOST", &self.name).env_remove("GWHEALTH_NAME");
        command.env("XDG_STATE_HOME", self.store.file("state")).env("HOME", self.store.folder.path());
        command
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments), "")
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        let ran = run(self.command(arguments).arg("--json"), "");
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    #[track_caller]
    fn record(&self, events: impl IntoIterator<Item = Value>) {
        run(&mut self.command(&["record", "--timeout", "60s"]), lines(events)).ok();
    }

    /// A worker named as in every container.
    fn worker(&self) -> Process {
        start_worker(&mut self.command(&["record", "--timeout", "60s"]))
    }
}

fn start_worker(record: &mut Command) -> Process {
    let mut worker = Process::spawn(record);
    let tracks = ["errors", "routing"];
    worker.send([json!({ "type": "started", "worker": "pid-1", "modelId": PRIMARY, "fallbacks": [BACKUP], "tracks": tracks })]);
    worker
}

fn answers(count: usize) -> impl Iterator<Item = Value> {
    std::iter::repeat_n(json!({ "type": "decision", "modelId": PRIMARY, "durationMs": 900 }), count)
}

fn shipped_answers(postgres: &Postgres) -> i64 {
    let is_there = postgres.number("SELECT count(*) FROM pg_views WHERE viewname = 'decision_counts'") > 0;
    if is_there { postgres.number("SELECT sum(n) FROM gwhealth.decision_counts") } else { 0 }
}

/// Has PostgreSQL merge all shipments now, as it otherwise does within a minute and a quarter.
fn merge(host: &Host) {
    host.run(&["retention", "--details", "7d"]).ok();
}

fn mirror_of(reader: &Host) -> PathBuf {
    std::fs::read_dir(reader.store.file("state/gwhealth"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .min()
        .unwrap()
}
