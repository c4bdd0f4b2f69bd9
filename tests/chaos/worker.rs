//! A worker that keeps a ledger of its own, outside the store.
//!
//! Its events are numbered, and the number is in the event's time, so each row can be traced to one call.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use gwhealth::diagnostic::Evidence;
use gwhealth::{Decision, ErrorEvent, Recorder};

use crate::support::{now, time};

/// Every life has a model of its own among a few, so that counts can be checked apart from rows.
pub fn model(life: u64) -> String {
    format!("chaos/m{}", life % 64)
}

/// Seconds far enough back that no numbered event lies in the future.
pub fn origin() -> u64 {
    now() as u64 - 20
}

/// Records until standard input closes.
pub fn run(life: u64, seed: u64, ledger: &Path) {
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), File::create(ledger).unwrap());
    let mut note = |word: &str, value: u64| ledger.write_all(format!("{word} {value}\n").as_bytes()).unwrap();
    let (origin, model) = (origin(), model(life));
    note("origin", origin);
    let recorder = Recorder::builder().worker(&format!("life-{life}")).start();
    let diagnostic = Evidence::new().status(500).diagnose();
    let input = std::thread::spawn(|| std::io::read_to_string(std::io::stdin()));
    let mut offered = 0;
    while !input.is_finished() {
        // Now and then more than a queue holds.
        let count =
            if random.u32(..12_000) == 0 || life + offered == 0 { 600_000 } else { random.u64(1..20) };
        note("offered", offered + count);
        for number in offered..offered + count {
            let timestamp = Some(time(origin as f64) + Duration::from_micros(number));
            match number % 10 {
                0 => recorder.record_error(ErrorEvent { timestamp, ..ErrorEvent::new(&model, diagnostic) }),
                kind => {
                    let fallback_reason = (kind == 1).then_some("server");
                    recorder.record_decision(Decision {
                        timestamp,
                        fallback_reason,
                        ..Decision::new(&model)
                    });
                }
            }
        }
        offered += count;
        if random.bool() && recorder.flush(Duration::from_millis(200)).is_ok() {
            note("acknowledged", offered);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..30)));
    }
    if recorder.close(Duration::from_secs(60)).is_ok() {
        note("acknowledged", offered);
    }
}
