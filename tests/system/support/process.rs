//! Child processes that never outlive their test.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{eventually, lines};

pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command.stdout(Stdio::piped()).stderr(Stdio::null()))
    }

    /// Leaves standard output and error as the command has them.
    pub fn spawn_with(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn send(&mut self, events: impl IntoIterator<Item = Value>) {
        self.write(&lines(events));
    }

    pub fn write(&mut self, text: &str) {
        self.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The next line of standard output; empty at its end.
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Closes its input and returns its exit code.
    pub fn finish(mut self) -> Option<i32> {
        self.0.stdin.take();
        self.wait()
    }

    pub fn wait(&mut self) -> Option<i32> {
        eventually("a process to end", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    pub fn memory(&self, field: &str) -> u64 {
        memory(self.pid(), field)
    }
}

/// A figure of `/proc/PID/status`, in KiB.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find(|line| line.starts_with(field))
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An operator's `sqlite3`, left in a transaction until it is dropped.
pub struct Shell(Process);

impl Shell {
    pub fn holding_write_lock(db: &Path) -> Self {
        Self::start(Command::new("sqlite3").arg(db), "BEGIN IMMEDIATE;")
    }

    pub fn pinning_wal(db: &Path) -> Self {
        Self::start(Command::new("sqlite3").arg("-readonly").arg(db), "BEGIN; SELECT 1 FROM workers WHERE 0;")
    }

    fn start(command: &mut Command, sql: &str) -> Self {
        let mut shell = Process::spawn(command);
        shell.write(&format!(".bail on\n.timeout 60000\n{sql}\nSELECT 'holding';\n"));
        assert_eq!(shell.read_line(), "holding");
        Self(shell)
    }
}
