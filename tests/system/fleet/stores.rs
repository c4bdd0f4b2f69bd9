//! What a store's outbox must put up with: clones, processes that name no fleet, and a long wait.

use std::fs;

use gwhealth::{Event, Fleet};

use super::*;

#[test]
fn machines_cloned_from_one_disk_each_count() {
    let postgres = Postgres::start();
    let host = Host::new(&postgres.url(), "vm");
    // Clones have the same paths and inodes, so they take turns in the same files.
    let save_disk = || -> Vec<_> {
        let files = ["health.db", "health.db-wal", "health.db-shm", "health.db-lock"];
        files.map(|name| (name, fs::read(host.store.file(name)).unwrap())).into()
    };
    let boot = |disk: &[(&str, Vec<u8>)]| {
        disk.iter().for_each(|(name, bytes)| fs::write(host.store.file(name), bytes).unwrap());
    };
    host.record(answers(1));
    host.store.record(answers(2));
    let image = save_disk();

    host.store.record(answers(4).chain([error(PRIMARY, 500, now())]));
    let cut_off = save_disk();
    boot(&image);
    host.record(answers(8));
    boot(&cut_off);
    host.record(answers(16));
    let others = "SELECT (SELECT count(*) FROM gwhealth.errors), (SELECT count(*) FROM gwhealth.gaps)";
    assert_eq!((shipped_answers(&postgres), postgres.sql(others)), (31, "1|0".into()));
}

#[test]
fn a_process_that_names_no_fleet_leaves_the_store_in_its_own() {
    let postgres = Postgres::start();
    let host = Host::new(&postgres.url(), "a");
    let record = |name: &str, count| {
        run(host.command(&["record"]).env("GWHEALTH_NAME", name), lines(answers(count))).ok()
    };
    let shipped =
        || postgres.sql("SELECT gateway, sum(n) FROM gwhealth.decision_counts GROUP BY 1 ORDER BY 1");
    record("prod", 1);
    host.record(answers(2));
    record("prod", 4);
    assert_eq!((shipped(), &host.json(&["models"])["answers"]), ("prod|7".into(), &json!(7)));

    // A store of the last release does not know the name, but PostgreSQL does.
    run(Command::new("sqlite3").arg(&host.store.db), "UPDATE _store SET fleet = NULL").ok();
    host.record(answers(8));
    record("staging", 16);
    assert_eq!(
        (shipped(), postgres.number("SELECT count(*) FROM gwhealth.gaps")),
        ("prod|15\nstaging|31".into(), 0)
    );
}

#[test]
fn new_writers_do_not_let_a_waiting_outbox_crowd_out_the_store() {
    let (store, start) = (Store::new(), now() - 3600.0);
    store.run(&["retention", "--max-size", "2MiB"]).ok();
    let write = |minute: u32, models: u32, is_shipping: bool| {
        let at = start + f64::from(60 * minute);
        let fleet = is_shipping.then(|| Fleet::new(&Postgres::url_at(free_port())));
        let recorder = store.recorder().fleet(fleet).clock(fixed_clock(at)).start_relay();
        for number in 0..1000 {
            let line = error(&format!("acme/m{}", number % models), 500, at).to_string();
            recorder.record_waiting(Event::parse(&line).unwrap()).unwrap();
        }
        recorder.flush(TIMEOUT).unwrap();
        let _ = recorder.close(if is_shipping { std::time::Duration::ZERO } else { TIMEOUT });
    };
    (0..25).for_each(|minute| write(minute, 1, minute == 0));
    assert!(store.number("SELECT count(*) FROM _outbox_events") < 5000);
    assert_eq!(store.sql("SELECT count(*), (SELECT sum(n) FROM _outbox_counts) FROM errors"), "25000|25000");

    // Counts that outgrow their share are given up, however young the last writer is.
    (25..40).for_each(|minute| write(minute, 300, false));
    assert_eq!(store.number("SELECT count(*) FROM _outbox_counts"), 0);
}
