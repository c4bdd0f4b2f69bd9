//! A hundred hosts at 50 requests a second over 20 models, beside a row a request in the same PostgreSQL.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use gwhealth::{Decision, Fleet, ModelChain, Recorder};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::events::{MODELS, Sample, samples_over};
use crate::support::*;
use crate::{percentile, row};

const HOSTS: usize = 100;
const RATE: usize = 50;
const MODEL_COUNT: usize = 20;
const RUN: Duration = Duration::from_secs(45);
const WARM_UP: Duration = Duration::from_secs(6);
const SHIPPED_WITHIN: Duration = Duration::from_millis(3500);
/// Each host records a fifth of a second's requests at once, so that one machine can stand for all.
const TICK: Duration = Duration::from_millis(200);
/// What a host would insert at once, if it did so as often as ours ship.
const BATCH: usize = 3 * RATE;
/// The last minute or so of shipments is left out, as its space is used again.
const HISTORY: &str = "relnamespace = 'gwhealth'::regnamespace AND relname <> '_shipments'";

pub fn hundred_hosts() {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .unwrap();
    let postgres = Postgres::start();
    let command = |store: &Store, arguments: &[&str]| -> Command {
        let mut command = store.command(arguments);
        command.env("GWHEALTH_FLEET", postgres.url()).env("XDG_STATE_HOME", store.folder.path());
        command
    };
    let merge = || drop(run(&mut command(&Store::new(), &["retention", "--details", "7d"]), "").ok());
    let start_host = |name: &str| {
        let (store, fleet) = (Store::new(), Fleet::new(&postgres.url()).name("default").host(name));
        (store.recorder().fleet(fleet).worker("pid-1").model(ModelChain::new(MODELS[0])).start(), store)
    };
    write_history(&postgres, || start_host("past"), merge);

    let hosts: Vec<_> =
        (0..HOSTS).map(|number| start_host(&format!("litellm-7d9f8c6b54-{number:05}"))).collect();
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
    record_for(WARM_UP);
    merge();
    let (before, is_over) = (Usage::start(&postgres, HISTORY), AtomicBool::new(false));
    let (requests, (probes, delays)) = thread::scope(|scope| {
        let watching = scope.spawn(|| watch(&served, &hosts[1].0, &is_over));
        let requests = record_for(RUN);
        is_over.store(true, Ordering::SeqCst);
        (requests, watching.join().unwrap())
    });
    let connections =
        postgres.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'gwhealth'");
    drop(served);
    merge();
    postgres.sql("VACUUM gwhealth._shipments, gwhealth._minutes");
    let ours = before.since(&postgres, HISTORY).map(|used| used / requests);
    thread::scope(|scope| {
        hosts.iter().for_each(|(host, _)| _ = scope.spawn(|| host.close(TIMEOUT).unwrap()))
    });
    let theirs = insert_rows(&postgres, requests as usize).map(|used| used / requests);

    let cold = Instant::now();
    run(&mut command(&Store::new(), &["report", "--since", "24h"]), "").ok();
    let cold = cold.elapsed().as_secs_f64();
    for (index, (what, unit, target)) in
        [("WAL", "B", "5x"), ("disk", "B", "5x"), ("PostgreSQL's CPU", "µs", "1x")].into_iter().enumerate()
    {
        let [ours, theirs] = [ours[index], theirs[index]];
        let alternative = format!("{theirs:.0} {unit}, batched INSERTs");
        row(
            &format!("Fleet: {what} a request"),
            format!("{ours:.1} {unit}"),
            alternative,
            Some(theirs / ours),
            target,
        );
    }
    let single = |path: &str, figure: String, target: &str| {
        row(&format!("Fleet: {path}"), figure, String::new(), None, target)
    };
    single("connections of 100 hosts", connections.to_string(), "100");
    let [median, slow] = [0.5, 0.99].map(|share| percentile(probes.clone(), share) * 1e3);
    single("warm /health/deep, median and p99", format!("{median:.1} and {slow:.1} ms"), "50 ms");
    single("until another host sees an event, at worst", format!("{:.1} s", percentile(delays, 1.0)), "5 s");
    single("cold report of a day", format!("{cold:.2} s"), "3 s");
}

/// One minute of all hosts' traffic goes the usual way, and is then copied to each minute of the last 30 hours.
fn write_history(postgres: &Postgres, start_host: impl Fn() -> (Recorder, Store), merge: impl Fn()) {
    let (host, _store) = start_host();
    let (minute, requests) = ((now() / 60.0).floor() * 60.0 - 60.0, HOSTS * RATE * 60);
    for (number, sample) in samples_over(MODEL_COUNT).take(requests).enumerate() {
        host.record_waiting(sample.event(Some(time(minute + 60.0 * number as f64 / requests as f64))))
            .unwrap();
    }
    host.close(TIMEOUT).unwrap();
    merge();
    postgres.sql(
        "INSERT INTO gwhealth._minutes SELECT gateway, minute - age * interval '1 minute', version, counts, latency, times, sums, buckets, hosts
         FROM gwhealth._minutes, generate_series(1, 30 * 60) AS age",
    );
    // A running fleet judges its minutes as they pass.
    let (host, _store) = start_host();
    postgres.sql("UPDATE gwhealth._gateways SET merge_due = now()");
    let start = Instant::now();
    while postgres
        .number("SELECT count(state) FROM gwhealth._judges WHERE minute > now() - interval '20 minutes'")
        == 0
    {
        assert!(start.elapsed() < 10 * RUN, "the history was not judged");
        thread::sleep(TICK);
    }
    host.close(TIMEOUT).unwrap();
    // Or else it would be vacuumed at the expense of the requests that are measured.
    postgres.sql("VACUUM ANALYZE");
}

/// The seconds that probes took, and those that events took to get from one host to another's report.
fn watch(served: &Served, other_host: &Recorder, is_over: &AtomicBool) -> (Vec<f64>, Vec<f64>) {
    let (mut probes, mut delays, mut sent) = (Vec::new(), Vec::new(), None);
    while !is_over.load(Ordering::SeqCst) {
        let marker = format!("marker/{}", delays.len());
        let since = *sent
            .get_or_insert_with(|| (other_host.record_decision(Decision::new(&marker)), Instant::now()).1);
        thread::sleep(Duration::from_millis(100));
        let start = Instant::now();
        let report = served.get("/health/deep");
        probes.push(if report.json()["scope"] == "fleet" {
            start.elapsed().as_secs_f64()
        } else {
            f64::INFINITY
        });
        if served.get("/health/models?since=1m").body.contains(&marker) {
            delays.push(since.elapsed().as_secs_f64());
            sent = None;
        }
    }
    (probes, delays)
}

fn insert_rows(postgres: &Postgres, requests: usize) -> [f64; 3] {
    postgres.sql(
        "CREATE TABLE requests (at timestamptz, host text, route text, model_id text, deployment text, reason text,
                                status smallint, duration_ms integer, first_token_ms integer, request_ms integer,
                                served_model_id text, client text, input_tokens integer, cached_tokens integer,
                                output_tokens integer, cost_usd double precision);
         CREATE INDEX ON requests (at)",
    );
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
    let inserts: String = values
        .chunks(BATCH)
        .map(|rows| format!("INSERT INTO requests VALUES {};\n", rows.join(",")))
        .collect();
    let before = Usage::start(postgres, "relname = 'requests'");
    postgres.sql(&inserts);
    before.since(postgres, "relname = 'requests'")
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
