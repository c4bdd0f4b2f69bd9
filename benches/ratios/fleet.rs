//! A hundred hosts at 50 requests a second over 20 models, beside a row a request in the same PostgreSQL.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};
use std::{fs, iter};

use gwhealth::{Decision, Event, Fleet, ModelChain, Recorder};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;

use crate::events::{MODELS, Sample, samples_over};
use crate::support::*;
use crate::{medians, percentile, row};

const HOSTS: usize = 100;
const RATE: usize = 50;
const MODEL_COUNT: usize = 20;
const RUN: Duration = Duration::from_secs(45);
const WARM_UP: Duration = Duration::from_secs(15);
const SHIPPED_WITHIN: Duration = Duration::from_millis(3500);
/// Each host records a fifth of a second's requests at once, so that one machine can stand for all.
const TICK: Duration = Duration::from_millis(200);
/// What a host would insert at once, if it did so as often as ours ship.
const BATCH: usize = 3 * RATE;
const PROBE_PERIOD: Duration = Duration::from_millis(100);
const WORKER_STARTS: usize = 190_000;
const WEEK: f64 = 7.0 * 86_400.0;
/// The last minute or so of shipments is left out, as its space is used again.
const HISTORY: &str = "relnamespace = 'gwhealth'::regnamespace AND relname <> '_shipments'";
const REQUESTS: &str = "relname = 'requests'";

pub fn hundred_hosts() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .unwrap();
    let postgres = Postgres::start();
    let command = |store: &Store, arguments: &[&str]| command(&postgres, store, arguments);
    write_history(&postgres);

    let hosts: Vec<_> =
        (0..HOSTS).map(|number| start_host(&postgres, &format!("litellm-7d9f8c6b54-{number:05}"))).collect();
    // The host's mirror is made first, however long that takes, as the probes are to be warm.
    run(&mut command(&hosts[0].1, &["workers", "--since", "1m"]), "").ok();
    let served = Served::start(&mut command(&hosts[0].1, &["serve"]));
    eventually("all hosts", || served.deep()["hosts"]["live"] == HOSTS);
    // Returns how many requests it recorded, once those have had the time to be shipped.
    let record_for = |time: Duration| {
        let (mut samples, start) = (samples_over(MODEL_COUNT), Instant::now());
        let (ticks, per_tick) = (time.div_duration_f64(TICK) as u32, RATE * TICK.as_millis() as usize / 1000);
        for tick in 0..ticks {
            thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
            for (host, _) in &hosts {
                samples.by_ref().take(per_tick).for_each(|sample| sample.record(host));
            }
        }
        hosts.iter().for_each(|(host, _)| host.flush(TIMEOUT).unwrap());
        thread::sleep(SHIPPED_WITHIN);
        (HOSTS * per_tick * ticks as usize) as f64
    };
    // Connections last for days, so what it costs to warm them up and to close them is left out.
    postgres.sql("VACUUM ANALYZE");
    let (_, delays) = beside(|| record_for(WARM_UP), || delay(&served, &hosts[1].0));
    merge(&postgres);
    let before = Usage::start(&postgres, HISTORY);
    let (requests, probes) = beside(|| record_for(RUN), || probe(&served));
    let connections =
        postgres.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'gwhealth'");
    drop(served);
    merge(&postgres);
    postgres.sql("VACUUM gwhealth._shipments, gwhealth._minutes");
    let ours = before.since(&postgres, HISTORY).map(|used| used / requests);
    thread::scope(|scope| {
        hosts.iter().for_each(|(host, _)| _ = scope.spawn(|| host.close(TIMEOUT).unwrap()))
    });
    let theirs = insert_at_once(&postgres, requests as usize);
    let [.., cpu_from_hosts] = insert_from_hosts(&postgres);

    let cold = first_read(&postgres, &["report", "--since", "24h"]);
    for (index, (what, unit, target)) in
        [("WAL", "B", "5x"), ("disk", "B", "10x"), ("PostgreSQL's CPU", "µs", "1x")].into_iter().enumerate()
    {
        let [ours, theirs] = [ours[index], theirs[index]];
        let alternative = format!("{theirs:.1} {unit}, batched INSERTs");
        row(
            &format!("Fleet: {what} a request"),
            format!("{ours:.1} {unit}"),
            alternative,
            Some(theirs / ours),
            target,
        );
    }
    row(
        "Fleet: PostgreSQL's CPU a request",
        format!("{:.1} µs", ours[2]),
        format!("{cpu_from_hosts:.1} µs, the same INSERTs from 100 hosts"),
        Some(cpu_from_hosts / ours[2]),
        "1x",
    );
    let single = |path: &str, figure: String, target: &str| {
        row(&format!("Fleet: {path}"), figure, String::new(), None, target)
    };
    single("connections of 100 hosts", connections.to_string(), "100");
    let [median, slow] = [0.5, 0.99].map(|share| percentile(probes.clone(), share) * 1e3);
    single("warm /health/deep, median and p99", format!("{median:.1} and {slow:.1} ms"), "50 ms");
    single("until another host sees an event, at worst", format!("{:.1} s", percentile(delays, 1.0)), "5 s");
    single("cold report of a day", format!("{cold:.2} s"), "3 s");
}

/// A week in which a worker is replaced every three seconds, each after one answer.
pub fn after_worker_starts() {
    let (postgres, store, start) = (Postgres::start(), Store::new(), now() - WEEK);
    let fleet = Fleet::new(&postgres.url()).name("default").host("recycled");
    let (relay, life) = (store.recorder().fleet(fleet).start_relay(), WEEK / WORKER_STARTS as f64);
    let (live, _store) = start_host(&postgres, "live");
    for number in 0..WORKER_STARTS {
        let (worker, at) = (format!("pid-{number}"), start + life * number as f64);
        for (kind, at) in [("started", at), ("decision", at + 1.0), ("stopped", at + life)] {
            let event = json!({ "type": kind, "worker": worker, "modelId": MODELS[0], "timestamp": at });
            relay.record_waiting(Event::parse(&event.to_string()).unwrap()).unwrap();
        }
    }
    relay.close(10 * RUN).unwrap();
    assert_eq!(postgres.number("SELECT count(*) FROM gwhealth.workers"), WORKER_STARTS as i64 + 1);
    merge(&postgres);
    wait_for_judges(&postgres, "3 hours");
    let time = first_read(&postgres, &["probe"]);
    row("Fleet: first probe after 190,000 worker starts", format!("{time:.2} s"), String::new(), None, "1 s");
    live.close(TIMEOUT).unwrap();
}

fn command(postgres: &Postgres, store: &Store, arguments: &[&str]) -> Command {
    let mut command = store.command(arguments);
    command.env("GWHEALTH_FLEET", postgres.url()).env("XDG_STATE_HOME", store.folder.path());
    command
}

fn start_host(postgres: &Postgres, name: &str) -> (Recorder, Store) {
    let (store, fleet) = (Store::new(), Fleet::new(&postgres.url()).name("default").host(name));
    (store.recorder().fleet(fleet).worker("pid-1").model(ModelChain::new(MODELS[0])).start(), store)
}

fn merge(postgres: &Postgres) {
    run(&mut command(postgres, &Store::new(), &["retention", "--details", "8d"]), "").ok();
}

/// The median seconds that a command takes with no mirror yet.
fn first_read(postgres: &Postgres, arguments: &[&str]) -> f64 {
    let [time] = medians(3, || {
        let (store, start) = (Store::new(), Instant::now());
        run(&mut command(postgres, &store, arguments), "").ok();
        [start.elapsed().as_secs_f64()]
    });
    time
}

/// A running fleet judges its minutes as they pass. This lets a live host catch up to within `interval` of now.
fn wait_for_judges(postgres: &Postgres, interval: &str) {
    postgres.sql("UPDATE gwhealth._gateways SET merge_due = now()");
    let recent =
        format!("SELECT count(state) FROM gwhealth._judges WHERE minute > now() - interval '{interval}'");
    let start = Instant::now();
    while postgres.number(&recent) == 0 {
        assert!(start.elapsed() < 10 * RUN, "the history was not judged");
        thread::sleep(TICK);
    }
    // Or else it would be vacuumed at the expense of what is measured.
    postgres.sql("VACUUM ANALYZE");
}

/// One minute of all hosts' traffic goes the usual way, and is then copied to each minute of the last 30 hours.
fn write_history(postgres: &Postgres) {
    let (host, _store) = start_host(postgres, "past");
    let (minute, requests) = ((now() / 60.0).floor() * 60.0 - 60.0, HOSTS * RATE * 60);
    for (number, sample) in samples_over(MODEL_COUNT).take(requests).enumerate() {
        host.record_waiting(sample.event(Some(time(minute + 60.0 * number as f64 / requests as f64))))
            .unwrap();
    }
    host.close(TIMEOUT).unwrap();
    merge(postgres);
    postgres.sql(
        "INSERT INTO gwhealth._minutes SELECT gateway, minute - age * interval '1 minute', version, counts, latency, times, sums, buckets, hosts
         FROM gwhealth._minutes, generate_series(1, 30 * 60) AS age",
    );
    let (host, _store) = start_host(postgres, "past");
    wait_for_judges(postgres, "20 minutes");
    host.close(TIMEOUT).unwrap();
}

/// Runs `work`, and meanwhile takes one measurement after another.
fn beside<T>(work: impl FnOnce() -> T, measure: impl Fn() -> f64 + Sync) -> (T, Vec<f64>) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let measuring =
            scope.spawn(|| iter::from_fn(|| (!is_over.load(Ordering::SeqCst)).then(&measure)).collect());
        let outcome = work();
        is_over.store(true, Ordering::SeqCst);
        (outcome, measuring.join().unwrap())
    })
}

/// The seconds that a probe of the fleet takes.
fn probe(served: &Served) -> f64 {
    thread::sleep(PROBE_PERIOD);
    let start = Instant::now();
    if served.deep()["scope"] == "fleet" { start.elapsed().as_secs_f64() } else { f64::INFINITY }
}

/// The seconds that an event takes to get from one host to another's report.
fn delay(served: &Served, other_host: &Recorder) -> f64 {
    let (marker, start) = (format!("marker/{}", fastrand::u64(..)), Instant::now());
    other_host.record_decision(Decision::new(&marker));
    while !served.get("/health/models?since=1m").body.contains(&marker) {
        assert!(start.elapsed() < RUN, "the event did not arrive");
        thread::sleep(PROBE_PERIOD);
    }
    start.elapsed().as_secs_f64()
}

/// One statement for each batch of requests.
fn inserts(requests: usize) -> Vec<String> {
    let values = samples_over(MODEL_COUNT).take(requests).map(|sample| {
        let Sample { route, model, deployment, duration_ms, first_token_ms, request_ms, .. } = sample;
        let Sample { served, client, input_tokens, cached_tokens, output_tokens, cost_usd, .. } = sample;
        let reason = sample.error.map(|error| error.reason.as_str()).or(sample.fallback_reason);
        let reason = reason.map_or("NULL".into(), |reason| format!("'{reason}'"));
        let status = sample.status().map_or("NULL".into(), |status| status.to_string());
        format!("(clock_timestamp(), 'litellm-7d9f8c6b54-00000', '{route}', '{model}', '{deployment}', {reason}, {status}, {duration_ms}, {first_token_ms}, \
                 {request_ms}, '{served}', '{client}', {input_tokens}, {cached_tokens}, {output_tokens}, {cost_usd})")
    });
    let values: Vec<_> = values.collect();
    values.chunks(BATCH).map(|rows| format!("INSERT INTO requests VALUES {};\n", rows.join(","))).collect()
}

/// The rows at their cheapest: back to back on one connection, so that PostgreSQL's caches stay warm.
fn insert_at_once(postgres: &Postgres, requests: usize) -> [f64; 3] {
    postgres.sql(
        "CREATE TABLE requests (at timestamptz, host text, route text, model_id text, deployment text, reason text,
                                status smallint, duration_ms integer, first_token_ms integer, request_ms integer,
                                served_model_id text, client text, input_tokens integer, cached_tokens integer,
                                output_tokens integer, cost_usd double precision);
         CREATE INDEX ON requests (at)",
    );
    let (inserts, before) = (inserts(requests).concat(), Usage::start(postgres, REQUESTS));
    postgres.sql(&inserts);
    before.since(postgres, REQUESTS).map(|used| used / requests as f64)
}

/// The rows as a fleet would send them: each host on a connection of its own, as often as ours ship.
fn insert_from_hosts(postgres: &Postgres) -> [f64; 3] {
    let connect = |_| Process::spawn(postgres.psql(postgres.port).env("PGSSLMODE", "require"));
    let mut hosts: Vec<_> = (0..HOSTS).map(connect).collect();
    let mut insert_for = |rounds: usize| {
        for round in inserts(rounds * HOSTS * BATCH).chunks(HOSTS) {
            hosts.iter_mut().zip(round).for_each(|(host, insert)| host.write(insert));
            thread::sleep(Duration::from_secs((BATCH / RATE) as u64));
        }
        (rounds * HOSTS * BATCH) as f64
    };
    insert_for(2);
    let (before, requests) = (Usage::start(postgres, REQUESTS), insert_for(4));
    before.since(postgres, REQUESTS).map(|used| used / requests)
}

/// Bytes of WAL, bytes of some tables, and microseconds of processor time.
struct Usage([f64; 3]);

impl Usage {
    /// After a checkpoint, so that both sides pay for whole pages in the WAL.
    fn start(postgres: &Postgres, tables: &str) -> Self {
        postgres.sql("CHECKPOINT");
        Self::now(postgres, tables)
    }

    fn now(postgres: &Postgres, tables: &str) -> Self {
        let wal = postgres.number("SELECT pg_current_wal_insert_lsn() - '0/0'");
        let disk = postgres.number(&format!(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND {tables}"
        ));
        // Its own, and that of its children that have ended or still run.
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", postgres.pid())).unwrap_or_default();
        let ticks = |pid: &str| -> f64 {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse().unwrap_or(0.0)).sum()
        };
        let cpu = ticks(&postgres.pid().to_string()) + children.split_whitespace().map(ticks).sum::<f64>();
        Self([wal as f64, disk as f64, cpu * 1e4])
    }

    fn since(self, postgres: &Postgres, tables: &str) -> [f64; 3] {
        let now = Self::now(postgres, tables);
        std::array::from_fn(|index| now.0[index] - self.0[index])
    }
}
