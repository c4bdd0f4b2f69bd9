//! Recording: how many events are committed, what a call costs, and how soon others see it.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use crate::events::samples;
use crate::redis_server::{RedisServer, zadd};
use crate::rivals::plain_database;
use crate::support::{Postgres, Proxy, Shell, Store, now};
use crate::workers::{self, PACED_SECONDS};
use crate::{compare, medians, percentile, row};

/// Only rows count, so shedding is no speed.
pub fn rows(store: &Store) -> usize {
    store.number(
        "SELECT (SELECT count(*) FROM _errors) + (SELECT count(*) FROM _fallbacks) + count(*) FROM _answers",
    ) as usize
}

fn throughput(processes: usize, role: &str, target: &str, events: usize) -> f64 {
    let mut team = workers::start(processes, role, target, events / processes);
    let start = Instant::now();
    workers::go(&mut team);
    workers::worst(&mut team);
    events as f64 / start.elapsed().as_secs_f64()
}

pub fn recorder() {
    for (processes, target) in [(4, "5x"), (16, "4x")] {
        let [ours, redis, inserts] = medians(3, || {
            let (store, redis) = (Store::new(), RedisServer::start());
            let plain = store.file("plain.db").display().to_string();
            plain_database(&plain);
            let rates = [
                throughput(processes, "recorder", store.db.to_str().unwrap(), 4_000_000),
                throughput(processes, "redis", &redis.socket, 800_000),
                throughput(processes, "insert", &plain, 128_000),
            ];
            assert_eq!((rows(&store), redis.events()), (4_000_000, 800_000));
            rates
        });
        let path = format!("Rust recorder, {processes} processes");
        compare(&path, ours, ("pipelined Redis", redis), target);
        compare(&path, ours, ("one INSERT an event", inserts), "2x");
    }
}

pub fn latency() {
    let (store, redis) = (Store::new(), RedisServer::start());
    // It takes connections and then says nothing.
    let postgres = Postgres::start();
    let silent = Proxy::to(postgres.port);
    silent.set(Proxy::HANG);
    let p99 = |role, target: &str, locks: bool, fleet: &str| {
        let mut team = workers::start_with(&[("GWHEALTH_FLEET", fleet)], 4, role, target, 1000);
        let _lock = locks.then(|| Shell::holding_write_lock(&store.db));
        workers::go(&mut team);
        workers::worst(&mut team) * 1e6
    };
    let (db, shipping) = (store.db.to_str().unwrap(), Store::new());
    let [zadd, clock, usual, locked, away] = medians(3, || {
        [
            p99("redis-paced", &redis.socket, false, ""),
            p99("clock-paced", "", false, ""),
            p99("recorder-paced", db, false, ""),
            p99("recorder-paced", db, true, ""),
            p99("recorder-paced", shipping.db.to_str().unwrap(), false, &silent.url()),
        ]
    });
    for (case, ours) in [("", usual), (", store locked", locked), (", PostgreSQL away", away)] {
        let path = format!("The caller's p99{case}");
        row(&path, format!("{ours:.1} µs"), format!("{zadd:.0} µs, Redis ZADD"), Some(zadd / ours), "50x");
    }
    row("The p99 of only reading the clock", format!("{clock:.1} µs"), String::new(), None, "");
    let delay = format!("{:.1} ms", visibility() * 1e3);
    row("Visible in another process, p99", delay, String::new(), None, "under 10 ms");
}

fn visibility() -> f64 {
    let store = Store::new();
    let mut team = workers::start(4, "recorder-paced", store.db.to_str().unwrap(), 1000);
    let sql = Connection::open_with_flags(&store.db, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let mut newer = sql.prepare("SELECT seq, at_us FROM _answers WHERE at_us > ? AND seq > ?").unwrap();
    let mut last_seq = store.number("SELECT seq FROM _store") + 100;
    let (mut delays, start) = (Vec::new(), Instant::now());
    workers::go(&mut team);
    while start.elapsed().as_secs() < PACED_SECONDS as u64 {
        let since = ((now() - 0.25) * 1e6) as i64;
        let found: Vec<(i64, i64)> =
            newer.query_map([since, last_seq], |row| row.try_into()).unwrap().flatten().collect();
        let seen = now();
        last_seq = found.iter().fold(last_seq, |last, (seq, _)| last.max(*seq));
        delays.extend(found.iter().map(|(_, at)| seen - *at as f64 / 1e6));
        std::thread::sleep(Duration::from_micros(250));
    }
    percentile(delays, 0.99)
}

pub fn lines() {
    const EACH: usize = 300_000;
    let inputs = Store::new();
    for sender in 0..4 {
        let events = || samples().take(EACH);
        let commands =
            events().enumerate().flat_map(|(index, sample)| zadd(sample, sender, index).get_packed_command());
        fs::write(
            inputs.file(&format!("lines-{sender}")),
            events().map(|sample| sample.line() + "\n").collect::<String>(),
        )
        .unwrap();
        fs::write(inputs.file(&format!("commands-{sender}")), commands.collect::<Vec<_>>()).unwrap();
    }
    let load = |command: &mut Command, input: &str| {
        let start = Instant::now();
        let loaders = [0, 1, 2, 3].map(|sender| {
            command
                .stdin(File::open(inputs.file(&format!("{input}-{sender}"))).unwrap())
                .stdout(Stdio::null())
                .spawn()
        });
        assert!(loaders.into_iter().all(|loader| loader.unwrap().wait().unwrap().success()));
        (4 * EACH) as f64 / start.elapsed().as_secs_f64()
    };
    let [ours, theirs] = medians(3, || {
        let (store, redis) = (Store::new(), RedisServer::start());
        let ours = load(&mut store.command(&["record"]), "lines");
        let theirs = load(Command::new("redis-cli").args(["-s", &redis.socket, "--pipe"]), "commands");
        assert_eq!((rows(&store), redis.events()), (4 * EACH, 4 * EACH as u64));
        [ours, theirs]
    });
    compare("gwhealth record, 4 processes", ours, ("redis-cli --pipe", theirs), "2x");
}
