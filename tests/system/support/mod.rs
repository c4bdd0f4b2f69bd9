//! A scratch store, and ways to run the command against it.

#![allow(
    dead_code,
    unused_imports,
    reason = "the benchmarks and the chaos run use other parts than the tests"
)]

mod nginx;
mod postgres;
mod process;
mod receiver;
mod shim;
mod traces;
mod web;

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use gwhealth::{Clock, Health, HealthBuilder, Recorder, RecorderBuilder};
pub use nginx::Nginx;
pub use postgres::{Postgres, Proxy};
pub use process::{Process, Shell, memory};
pub use receiver::{Post, Receiver};
use serde_json::{Value, json};
pub use shim::Shim;
use tempfile::TempDir;
pub use traces::{Span, json_export, protobuf_export};
pub use web::{Reply, Served, free_port, request};

pub const GWHEALTH: &str = env!("CARGO_BIN_EXE_gwhealth");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PRIMARY: &str = "acme/large";
pub const BACKUP: &str = "backup/small";
/// Only a failing test ever waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(180);
/// An unoptimised build needs longer than a probe's default to fetch and judge a long history.
pub const PATIENT_PROBE: [&str; 3] = ["probe", "--timeout", "180s"];

pub struct Store {
    pub folder: TempDir,
    pub db: PathBuf,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Store {
    /// A folder with no store in it yet.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { db: folder.path().join("health.db"), folder }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Writes a config with [`PRIMARY`] and [`BACKUP`], and returns its path.
    pub fn config(&self) -> String {
        self.config_with(PRIMARY, &[BACKUP])
    }

    pub fn config_with(&self, primary: &str, fallbacks: &[&str]) -> String {
        let model = json!({ "primary": primary, "fallbacks": fallbacks });
        let providers = json!({ "acme": {}, "backup": {} });
        let config =
            json!({ "agents": { "defaults": { "model": model } }, "models": { "providers": providers } });
        fs::write(self.file("gateway.json"), config.to_string()).unwrap();
        self.file("gateway.json").display().to_string()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(GWHEALTH);
        command
            .args(arguments)
            .env("GWHEALTH_DB", &self.db)
            .env_remove("GWHEALTH_TOKEN")
            .env_remove("GWHEALTH_FLEET")
            .env("TZ", "UTC");
        command.current_dir(self.folder.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments), "")
    }

    /// Records through a process of its own, which ends once all is committed.
    #[track_caller]
    pub fn record(&self, events: impl IntoIterator<Item = Value>) {
        run(&mut self.command(&["record"]), lines(events)).ok();
    }

    /// A `record` process that runs until its input is closed.
    pub fn relay(&self) -> Process {
        Process::spawn(&mut self.command(&["record"]))
    }

    /// A live worker process that announced [`PRIMARY`] and tracks both kinds.
    pub fn worker(&self, name: &str) -> Process {
        self.worker_with(json!({ "type": "started", "worker": name, "modelId": PRIMARY, "fallbacks": [BACKUP], "tracks": ["errors", "routing"] }))
    }

    pub fn worker_with(&self, started: Value) -> Process {
        let mut worker = self.relay();
        worker.send([started]);
        let is_there = format!("SELECT count(*) FROM workers WHERE pid = {}", worker.pid());
        eventually("the worker's start", || {
            self.health().build().query(&is_there, &[]).is_ok_and(|found| found.rows[0][0] == 1)
        });
        worker
    }

    /// The deep report from a `probe` process, with the config that was last written, if any.
    #[track_caller]
    pub fn deep(&self) -> Value {
        let has_config = self.file("gateway.json").exists();
        let config: &[_] = if has_config { &["--config", "gateway.json"] } else { &[] };
        in_time(|| {
            let ran = self.run(&[&["probe", "--json"], config].concat());
            serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
        })
    }

    /// The deep report as it would be at another time, in Unix seconds.
    pub fn deep_at(&self, seconds: f64) -> Value {
        let mut health = self.health().clock(fixed_clock(seconds));
        if self.file("gateway.json").exists() {
            health = health.config(gwhealth::ConfigFile::new(self.file("gateway.json")));
        }
        let health = health.build();
        in_time(|| serde_json::to_value(health.deep()).unwrap())
    }

    pub fn health(&self) -> HealthBuilder {
        Health::builder().db(&self.db)
    }

    pub fn recorder(&self) -> RecorderBuilder {
        Recorder::builder().db(&self.db)
    }

    pub fn serve(&self, arguments: &[&str]) -> Served {
        Served::start(self.command(&["serve"]).args(arguments))
    }

    /// The output of the stock `sqlite3 -readonly`, without its last line break.
    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        sql(&self.db, query)
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.sql(query).parse().unwrap()
    }
}

#[track_caller]
pub fn sql(db: &Path, query: &str) -> String {
    run(Command::new("sqlite3").args(["-readonly", "-cmd", ".timeout 10000"]).arg(db).arg(query), "")
        .ok()
        .trim_end()
        .into()
}

pub fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// Only root may name another user than itself.
pub fn as_user(command: &mut Command, uid: u32) -> &mut Command {
    if uid == nix::unistd::geteuid().as_raw() { command } else { command.uid(uid).gid(uid) }
}

/// Unix seconds.
#[allow(clippy::disallowed_methods, reason = "real processes go by the real clock")]
pub fn now() -> f64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64()
}

pub fn time(seconds: f64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros((seconds * 1e6).round() as u64)
}

pub fn fixed_clock(seconds: f64) -> Clock {
    Clock::new(move || time(seconds))
}

pub fn error(model: &str, status: u16, at: f64) -> Value {
    json!({ "type": "error", "modelId": model, "status": status, "timestamp": at })
}

pub fn answer(model: &str, at: f64) -> Value {
    json!({ "type": "decision", "modelId": model, "timestamp": at })
}

/// [`BACKUP`] answered for [`PRIMARY`].
pub fn fallback(at: f64) -> Value {
    json!({ "type": "decision", "modelId": BACKUP, "requestedModelId": PRIMARY, "fallbackReason": "rate_limit", "timestamp": at })
}

/// The codes of a deep report's warnings.
pub fn codes(report: &Value) -> Vec<&str> {
    report["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A probe has under a second, which a machine that is busy with other tests may not give it.
fn in_time(mut probe: impl FnMut() -> Value) -> Value {
    let mut report = Value::Null;
    eventually("a report in time", || {
        report = probe();
        !report.to_string().contains("the store did not answer in time")
    });
    report
}
