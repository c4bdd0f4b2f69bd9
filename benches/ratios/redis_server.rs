//! Redis, set up fairly: on a Unix socket, with its append-only file synced every second.

use std::process::Command;

use crate::events::Sample;
use crate::support::{Process, Store, eventually, now};

pub struct RedisServer {
    pub socket: String,
    _process: Process,
    _folder: Store,
}

impl RedisServer {
    pub fn start() -> Self {
        let folder = Store::new();
        let socket = folder.file("redis.sock").display().to_string();
        let mut command = Command::new("redis-server");
        command.args([
            "--port",
            "0",
            "--unixsocket",
            &socket,
            "--save",
            "",
            "--appendonly",
            "yes",
            "--appendfsync",
            "everysec",
        ]);
        let process = Process::spawn(
            command.args(["--auto-aof-rewrite-percentage", "0"]).current_dir(folder.folder.path()),
        );
        eventually("Redis", || client(&socket).get_connection().is_ok());
        Self { socket, _process: process, _folder: folder }
    }

    pub fn events(&self) -> u64 {
        let mut connection = client(&self.socket).get_connection().unwrap();
        let count = |key| redis::cmd("ZCARD").arg(key).query::<u64>(&mut connection).unwrap();
        ["errors", "fallbacks", "answers"].map(count).iter().sum()
    }
}

pub fn client(socket: &str) -> redis::Client {
    redis::Client::open(format!("redis+unix://{socket}")).unwrap()
}

/// One event in a sorted set by time. `sender` and `number` make the member unique.
pub fn zadd(sample: Sample, sender: u32, number: usize) -> redis::Cmd {
    let (reason, status) = (sample.reason().unwrap_or_default(), sample.status().unwrap_or_default());
    let Sample { route, model, deployment, requested, duration_ms, first_token_ms, .. } = sample;
    let Sample { request_ms, served, client, input_tokens, cached_tokens, output_tokens, cost_usd, .. } =
        sample;
    let call = format_args!("{sender}|{number}|{route}|{model}|{deployment}|{reason}|{duration_ms}|{client}");
    let member = match sample.retry_after_ms() {
        Some(retry_after_ms) => format!("{call}|{status}|{retry_after_ms}"),
        None => format!(
            "{call}|{requested}|{served}|{first_token_ms}|{request_ms}|{input_tokens}|{cached_tokens}|{output_tokens}|{cost_usd}"
        ),
    };
    let mut command = redis::cmd("ZADD");
    command.arg(sample.kind()).arg((now() * 1e6) as u64).arg(member);
    command
}
