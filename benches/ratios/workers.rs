//! The processes that write. Each says "ready", waits for a line, does its work and prints a figure.

use std::time::{Duration, Instant};
use std::{io, process, thread};

use gwhealth::{ModelChain, Recorder, Tracks};

use crate::events::{MODELS, Sample, samples};
use crate::redis_server::{client, zadd};
use crate::rivals::{INSERT, plain_database};
use crate::support::{Process, TIMEOUT, now};
use crate::{percentile, role};

/// How long the paced roles run.
pub const PACED_SECONDS: usize = 5;

/// Starts `count` processes in a role, and waits until all are ready.
pub fn start(count: usize, name: &str, target: &str, number: usize) -> Vec<Process> {
    start_with(&[], count, name, target, number)
}

pub fn start_with(
    variables: &[(&str, &str)],
    count: usize,
    name: &str,
    target: &str,
    number: usize,
) -> Vec<Process> {
    let mut team: Vec<_> =
        (0..count).map(|_| role(&[name, target, &number.to_string()], variables)).collect();
    team.iter_mut().for_each(|member| assert_eq!(member.read_line(), "ready"));
    team
}

pub fn go(team: &mut [Process]) {
    team.iter_mut().for_each(|member| member.write("go\n"));
}

/// Waits for every member's figure, and returns the largest.
pub fn worst(team: &mut [Process]) -> f64 {
    team.iter_mut().map(|member| member.read_line().parse().unwrap()).fold(0.0, f64::max)
}

/// `number` is a count of events, or for the paced roles events a second.
pub fn run(role: &str, target: &str, number: usize) {
    let pid = process::id();
    match role {
        "recorder" | "recorder-paced" => {
            let recorder =
                Recorder::builder().db(target).model(ModelChain::new(MODELS[0])).tracks(Tracks::ALL).start();
            recorder.flush(TIMEOUT).unwrap();
            if role == "recorder-paced" {
                // A worker that has run for a while has met its names, in both of its queues.
                for _ in 0..2 * number.min(1) {
                    samples().take(30_000).for_each(|sample| sample.record(&recorder));
                    recorder.flush(TIMEOUT).unwrap();
                }
                return perform_paced(number, |_, sample| sample.record(&recorder));
            }
            perform(|| {
                samples()
                    .take(number)
                    .for_each(|sample| recorder.record_waiting(sample.event(None)).unwrap());
                recorder.flush(TIMEOUT).unwrap();
                0.0
            });
        }
        "clock-paced" => perform_paced(number, |_, _| _ = std::hint::black_box(now())),
        "redis" => {
            let mut redis = client(target).get_connection().unwrap();
            perform(|| {
                let mut pipeline = redis::pipe();
                for (index, sample) in samples().take(number).enumerate() {
                    if pipeline.add_command(zadd(sample, pid, index)).ignore().len() == 256
                        || index + 1 == number
                    {
                        pipeline.exec(&mut redis).unwrap();
                        pipeline.clear();
                    }
                }
                0.0
            });
        }
        "redis-paced" => {
            let mut redis = client(target).get_connection().unwrap();
            redis::cmd("HSET").arg("workers").arg(pid).arg(MODELS[0]).exec(&mut redis).unwrap();
            perform_paced(number, |index, sample| zadd(sample, pid, index).exec(&mut redis).unwrap());
        }
        _ => {
            let sql = plain_database(target);
            let mut insert = sql.prepare(INSERT).unwrap();
            perform(|| {
                for sample in samples().take(number) {
                    let at = (now() * 1e6) as i64;
                    insert
                        .execute(rusqlite::params![
                            at,
                            sample.kind(),
                            pid,
                            sample.model,
                            sample.requested,
                            sample.reason(),
                            sample.status(),
                            sample.route,
                            sample.deployment,
                            sample.duration_ms,
                            sample.first_token_ms,
                            sample.request_ms,
                            sample.retry_after_ms(),
                            sample.served,
                            sample.client,
                            sample.input_tokens,
                            sample.cached_tokens,
                            sample.output_tokens,
                            sample.cost_usd,
                        ])
                        .unwrap();
                }
                0.0
            });
        }
    }
}

fn perform(work: impl FnOnce() -> f64) {
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
    println!("{}", work());
    let _ = io::read_to_string(io::stdin());
}

/// Makes `rate` calls a second, after a second to warm up. The figure is their p99, in seconds.
fn perform_paced(rate: usize, mut call: impl FnMut(usize, Sample)) {
    let mut paced = |seconds: usize| {
        let start = Instant::now();
        let times = samples().take(rate * seconds).enumerate().map(|(index, sample)| {
            thread::sleep(
                Duration::from_secs_f64(index as f64 / rate as f64).saturating_sub(start.elapsed()),
            );
            let before = Instant::now();
            call(index, sample);
            before.elapsed().as_secs_f64()
        });
        times.collect()
    };
    paced(1);
    perform(|| if rate == 0 { 0.0 } else { percentile(paced(PACED_SECONDS), 0.99) });
}
