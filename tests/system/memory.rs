//! A worker's memory through a long stall with endless names, measured in a process of its own.

use std::env;
use std::process::Command;
use std::time::Duration;

use gwhealth::diagnostic::Diagnostic;
use gwhealth::{Decision, ErrorEvent, ModelChain, Recorder};

use crate::support::*;

#[test]
fn a_stalled_worker_stays_under_64_mib() {
    if env::var_os("STALLED_WORKER").is_some() {
        return stalled_worker();
    }
    let store = Store::new();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "memory::a_stalled_worker_stays_under_64_mib", "--nocapture"]);
    let output = run(command.env("STALLED_WORKER", "1").env("GWHEALTH_DB", &store.db), "").ok();
    let grown: u64 = output.split_once("grew by ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert!(grown < 64 << 10, "{grown} KiB");
    assert_eq!(
        store.sql("SELECT (SELECT sum(n) FROM error_counts), sum(n) FROM decision_counts"),
        "200000|800000"
    );
}

fn stalled_worker() {
    let before = memory(std::process::id(), "VmRSS");
    let recorder = Recorder::builder().start();
    recorder.flush(TIMEOUT).unwrap();
    let lock = Shell::holding_write_lock(recorder.path());
    let start = now() - 500_000.0;
    for number in 0..1_000_000 {
        let name = format!("{number:0>200}");
        let timestamp = Some(time(start + f64::from(number) / 2.0));
        let (provider, fallback_reason) = (Some(&*name), (number % 5 == 1).then_some(&name[160..]));
        match number % 5 {
            0 => recorder.record_error(ErrorEvent {
                provider,
                timestamp,
                ..ErrorEvent::new(&name, Diagnostic::default())
            }),
            _ => recorder.record_decision(Decision {
                provider,
                requested_model_id: provider,
                fallback_reason,
                timestamp,
                route: provider,
                deployment: provider,
                duration: Some(std::time::Duration::from_millis(number as u64)),
                ..Decision::new(&name)
            }),
        }
        if number % 1000 == 0 {
            recorder.announce(ModelChain::new(&name).with_fallbacks([&name; 64]));
        }
    }
    drop(lock);
    recorder.flush(Duration::from_secs(300)).unwrap();
    println!("grew by {} KiB", memory(std::process::id(), "VmHWM") - before);
}
