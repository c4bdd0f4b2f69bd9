//! A worker that keeps a ledger of its own, outside the store.
//!
//! Its events are numbered, and the number is in the event's time, so each row can be traced to one call.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use gwhealth::diagnostic::Evidence;
use gwhealth::{Decision, ErrorEvent, ModelChain, Recorder, Routing, Unanswered, Usage};
use serde_json::{Value, json};

use crate::support::{now, time};

const ROUTE: &str = "chat";

/// Every run has a model of its own among a few, so that counts can be checked apart from rows.
pub fn model(run: u64) -> String {
    format!("chaos/m{}", run % 64)
}

/// Seconds far enough back that no numbered event lies in the future.
pub fn origin() -> u64 {
    now() as u64 - 20
}

/// The output tokens of a run's first so many events.
pub fn output_tokens(events: u64, is_of_lines: bool) -> u64 {
    let is_decision = |number: &u64| !number.is_multiple_of(10) && (is_of_lines || number % 20 != 2);
    (0..events).filter(is_decision).map(|number| details(number).1).sum()
}

/// The audit works these out again from each row's time.
fn details(number: u64) -> (&'static str, u64) {
    (["even", "odd"][number as usize % 2], number % 1000 + 1)
}

/// Each number is a multiple of the call's duration, so the audit can check the sums against one another.
fn usage(ms: u64) -> Usage {
    Usage {
        input_tokens: Some(9 * ms),
        cached_tokens: Some(7 * ms),
        output_tokens: Some(ms),
        cost_usd: Some(ms as f64 * 3e-9),
    }
}

/// A numbered event as a line.
pub fn line(run: u64, origin: u64, number: u64) -> Value {
    let (deployment, duration_ms) = details(number);
    let Usage { input_tokens, cached_tokens, output_tokens, cost_usd } = usage(duration_ms);
    json!({
        "type": if number.is_multiple_of(10) { "error" } else { "decision" },
        "worker": format!("run-{run}"), "timestamp": format!("{origin}.{number:06}"), "route": ROUTE,
        "modelId": model(run), "deployment": deployment, "durationMs": duration_ms, "requestMs": duration_ms,
        "inputTokens": input_tokens, "cachedTokens": cached_tokens, "outputTokens": output_tokens, "costUsd": cost_usd,
        "servedModelId": deployment, "client": deployment,
    })
}

/// Records until standard input closes.
pub fn run(run: u64, seed: u64, ledger: &Path) {
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), File::create(ledger).unwrap());
    let mut note = |word: &str, value: u64| ledger.write_all(format!("{word} {value}\n").as_bytes()).unwrap();
    let (origin, model) = (origin(), model(run));
    note("origin", origin);
    let routing = Routing::default().with_route(ROUTE, ModelChain::new(&model));
    let recorder = Recorder::builder().worker(&format!("run-{run}")).model(routing).start();
    // It stays silent, and so shows in the heartbeats of a run that lasts.
    let silent = recorder.call(Decision::new(&model));
    let diagnostic = Evidence::new().status(500).diagnose();
    let input = std::thread::spawn(|| std::io::read_to_string(std::io::stdin()));
    let mut offered = 0;
    while !input.is_finished() {
        // Now and then more than a queue holds.
        let count = if random.u32(..12_000) == 0 || run + offered == 0 { 600_000 } else { random.u64(1..20) };
        note("offered", offered + count);
        for number in offered..offered + count {
            let timestamp = Some(time(origin as f64) + Duration::from_micros(number));
            let (deployment, duration_ms) = details(number);
            let (route, deployment, duration) =
                (Some(ROUTE), Some(deployment), Some(Duration::from_millis(duration_ms)));
            match number % 20 {
                0 | 10 => recorder.record_error(ErrorEvent {
                    timestamp,
                    route,
                    deployment,
                    duration,
                    client: deployment,
                    ..ErrorEvent::new(&model, diagnostic)
                }),
                2 => recorder.record_unanswered(Unanswered {
                    timestamp,
                    route,
                    requested_model_id: Some(&model),
                    ..Unanswered::default()
                }),
                kind => recorder.record_decision(Decision {
                    timestamp,
                    route,
                    deployment,
                    duration,
                    first_token: duration,
                    request_duration: duration,
                    usage: usage(duration_ms),
                    served_model_id: deployment,
                    client: deployment,
                    fallback_reason: (kind % 10 == 1).then_some("server"),
                    ..Decision::new(&model)
                }),
            }
        }
        recorder.heartbeat();
        offered += count;
        if random.bool() && recorder.flush(Duration::from_millis(200)).is_ok() {
            note("acknowledged", offered);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..30)));
    }
    silent.cancel();
    if recorder.close(Duration::from_secs(60)).is_ok() {
        note("acknowledged", offered);
    }
}
