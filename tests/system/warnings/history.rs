//! The verdict depends only on the stored events, whenever they were committed and whatever was saved of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gwhealth::{Clock, Event, Health, Recorder};
use serde_json::{Value, json};

use super::{DAY, incidents, listed, with};
use crate::support::*;

/// An outage of a quiet route, and after it more counts than one probe judges.
fn outage_before_much_history() -> (Store, Process, f64) {
    let (store, start) = (Store::new(), now() - 7.0 * 3600.0);
    let routes = json!({ "rare": { "modelId": "acme/rare" } });
    let worker = store.worker_with(json!({ "type": "started", "worker": "w", "modelId": PRIMARY, "routes": routes, "tracks": ["routing"], "timestamp": start }));
    let lost = (1..9).map(|n| json!({ "type": "unanswered", "route": "rare", "reason": "server", "timestamp": start + f64::from(n) }));
    let busy = (0..120_000).map(|n| {
        let model = format!("lab/m{}", n % 300);
        with(answer(&model, start + 60.0 + f64::from(n) / 5.0), json!({ "requestedModelId": model }))
    });
    store.record(lost.chain(busy));
    (store, worker, start)
}

#[test]
fn neither_a_late_event_nor_lost_or_damaged_state_turns_an_outage_ok() {
    let (store, _worker, start) = outage_before_much_history();
    let running = store.health().build();
    let never_ok = |health: &Health| {
        eventually("the outage", || {
            let report = serde_json::to_value(health.deep()).unwrap();
            assert_ne!(report["verdict"], "ok");
            codes(&report) == ["outage"]
        });
    };
    never_ok(&running);
    store.record([answer(PRIMARY, start + 30.0)]);
    (0..3).for_each(|_| never_ok(&running));
    for damage in ["UPDATE _judges SET state = CAST(x'00' || state AS BLOB)", "DELETE FROM _judges"] {
        let sql = rusqlite::Connection::open(&store.db).unwrap();
        sql.busy_timeout(TIMEOUT).and_then(|()| sql.execute_batch(damage)).unwrap();
        never_ok(&store.health().build());
        assert_eq!(store.run(&PATIENT_PROBE).code, 2);
    }
}

/// Four hours in which each model has a few faults, by time.
fn troubled_hours(start: f64, random: &mut fastrand::Rng) -> Vec<(f64, Value)> {
    let chain = |model| json!({ "modelId": model, "fallbacks": [BACKUP] });
    let routes = json!({ "r0": chain(PRIMARY), "r1": chain("acme/other"), "r2": chain("acme/rare") });
    let mut events = vec![(start, with(chain(PRIMARY), json!({ "type": "configured", "routes": routes })))];
    for (route, model, gap) in [("r0", PRIMARY, 16.0), ("r1", "acme/other", 40.0), ("r2", "acme/rare", 600.0)]
    {
        let (mut at, mut fault) = (start, (0, start));
        while at < start + 4.0 * 3600.0 {
            at += gap * random.f64();
            if at > fault.1 {
                fault = (if fault.0 == 0 { random.u8(1..6) } else { 0 }, at + 2400.0 * random.f64());
            }
            let key = json!({ "route": route, "deployment": random.choice(["east", "west"]) });
            let took = json!({ "durationMs": random.u32(800..1200) * if fault.0 == 5 { 9 } else { 1 } });
            let lost = json!({ "type": "unanswered", "reason": "server" });
            let request = match fault.0 {
                1 => vec![error(model, 500, 0.0), error(BACKUP, 500, 0.0), lost],
                2 if random.bool() => {
                    vec![error(model, 429, 0.0), with(fallback(0.0), json!({ "requestedModelId": model }))]
                }
                3 if key["deployment"] == "west" => vec![error(model, 401, 0.0)],
                4 => vec![answer(BACKUP, 0.0)],
                _ => vec![with(answer(model, 0.0), took)],
            };
            events.extend((0..).zip(request).map(|(n, event)| (at + f64::from(n), with(event, key.clone()))));
        }
    }
    events.sort_by(|one, other| one.0.total_cmp(&other.0));
    events.into_iter().map(|(at, event)| (at, with(event, json!({ "timestamp": at })))).collect()
}

/// On a loaded machine the first probe of a store with nothing saved may miss its deadline.
fn judged(health: &Health) -> Value {
    let mut report = Value::Null;
    eventually("a verdict", || {
        report = serde_json::to_value(health.deep()).unwrap();
        !codes(&report).contains(&"store_unavailable")
    });
    report
}

fn commit<'a>(recorder: Recorder, events: impl Iterator<Item = &'a (f64, Value)>) {
    events.for_each(|(_, event)| recorder.record_waiting(Event::parse(&event.to_string()).unwrap()).unwrap());
    recorder.close(TIMEOUT).unwrap();
}

#[test]
fn the_report_is_the_live_verdict_whatever_the_order_and_time_of_commits() {
    let (mut warned_moments, start) = (0, (now() / DAY).floor() * DAY - DAY);
    for seed in 0..2 {
        let (store, mut random) = (Store::new(), fastrand::Rng::with_seed(seed));
        let (mut pending, mut committed) = (troubled_hours(start, &mut random), Vec::new());
        let seconds = Arc::new(AtomicU64::new(start as u64));
        let reads = seconds.clone();
        let clock = Clock::new(move || time(reads.load(Ordering::SeqCst) as f64 - 1e-6));
        let health = store.health().clock(clock.clone()).build();
        while !pending.is_empty() {
            let step = 60 * random.u64(1..25);
            let moment = (seconds.fetch_add(step, Ordering::SeqCst) + step) as f64;
            // Often some are held back: a few seconds' worth, or some of every age.
            let (lag, share) = random.choice([(0.0, 1.0), (0.0, 1.0), (40.0, 1.0), (0.0, 0.7)]).unwrap();
            let mut batch: Vec<_> =
                pending.extract_if(.., |(at, _)| *at < moment - lag && random.f64() < share).collect();
            random.shuffle(&mut batch);
            commit(store.recorder().clock(clock.clone()).start_relay(), batch.iter());
            committed.extend(batch);

            let live = judged(&health);
            let ids = live["warnings"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|warning| warning["incident"].as_str());
            let told = incidents(&store, &["--since", &start.to_string(), "--until", &moment.to_string()]);
            let open = told.iter().filter(|incident| incident["state"] == "open");
            let open: BTreeSet<_> = open.map(|incident| incident["id"].as_str().unwrap()).collect();
            assert_eq!(ids.collect::<BTreeSet<_>>(), open, "seed {seed} at {moment}: {live}");
            warned_moments += usize::from(!open.is_empty());

            if random.u8(..3) == 0 || pending.is_empty() {
                let in_order = Store::new();
                committed.sort_by(|one, other| one.0.total_cmp(&other.0));
                commit(in_order.recorder().start_relay(), committed.iter());
                let expected = judged(&in_order.health().clock(clock.clone()).build());
                assert_eq!(
                    [&live["warnings"], &live["notices"]].map(listed),
                    [&expected["warnings"], &expected["notices"]].map(listed)
                );
                assert_eq!(
                    told,
                    incidents(&in_order, &["--since", &start.to_string(), "--until", &moment.to_string()])
                );
            }
        }
        assert!((1..12).contains(&store.number("SELECT count(*) FROM _judges")));
        assert!(store.number("SELECT count(*) FROM _incidents") > 2);
    }
    assert!(warned_moments > 10);
}
