//! Each event once, whatever fails. What cannot be made up for is told.

use std::fs;

use super::*;

const PER_HOST: &str = "SELECT host, sum(n) FROM gwhealth.decision_counts GROUP BY 1 ORDER BY 1";

#[test]
fn counts_survive_lost_answers_a_crash_of_postgres_and_killed_workers() {
    let mut postgres = Postgres::start();
    let proxy = Proxy::to(postgres.port);
    let hosts = ["a", "b", "c"].map(|name| Host::new(&proxy.url(), name));
    // Recorded before the variable was set, and some of it long ago.
    hosts[0].store.record((0..300).map(|step| answer(PRIMARY, now() - f64::from(step) * 7200.0)));
    proxy.set(Proxy::LOSE_ANSWERS);
    let mut workers = hosts.each_ref().map(Host::worker);
    let round = |workers: &mut [Process; 3]| {
        let before = hosts[2].store.health().build().query("SELECT sum(n) FROM decision_counts", &[]);
        let before = before.ok().and_then(|table| table.rows[0][0].as_i64()).unwrap_or(0);
        workers
            .iter_mut()
            .for_each(|worker| worker.send([error(PRIMARY, 500, now())].into_iter().chain(answers(50))));
        eventually("a commit", || {
            hosts[2].store.db.exists()
                && hosts[2].store.sql("SELECT total(n) FROM decision_counts") == format!("{}.0", before + 50)
        });
    };
    round(&mut workers);
    eventually("the first shipments", || shipped_answers(&postgres) == 450);

    postgres.stop();
    round(&mut workers);
    // Its disk survives, so its successor ships what it left.
    workers[2] = hosts[2].worker();
    hosts[1].store.record(answers(7));
    let refused = run(&mut hosts[1].command(&["record", "--timeout", "5s"]), lines(answers(1)));
    assert!(refused.code == 1 && refused.stderr.contains("wait there to be shipped"), "{refused:?}");
    round(&mut workers);
    postgres.resume();
    round(&mut workers);

    assert_eq!(workers.map(Process::finish), [Some(0); 3]);
    for _ in 0..2 {
        assert_eq!(postgres.sql(PER_HOST), "a|500\nb|208\nc|200");
        assert_eq!(
            postgres
                .sql("SELECT (SELECT count(*) FROM gwhealth.errors), (SELECT count(*) FROM gwhealth.gaps)"),
            "12|0"
        );
        let model = hosts[0].json(&["models", "--since", "30d", "--model", PRIMARY]);
        assert_eq!((&model["answers"], &model["errors"]), (&json!(908), &json!(12)));
        merge(&hosts[0]);
    }
    assert_eq!(hosts[1].store.number("SELECT count(*) FROM _outbox_counts"), 0);
}

#[test]
fn restoring_either_side_counts_nothing_twice_and_tells_what_is_lost() {
    let postgres = Postgres::start();
    let (host, reader) = (Host::new(&postgres.url(), "a"), Host::new(&postgres.url(), "reader"));
    let gaps = || postgres.sql("SELECT reason FROM gwhealth.gaps ORDER BY at");
    let read = || reader.json(&["models", "--model", PRIMARY])["answers"].as_i64().unwrap();
    host.store.record(answers(1));
    host.store.run(&["snapshot", "before.db"]).ok();
    host.record(answers(2));
    // This copy has events in its outbox, which the original goes on to ship.
    host.store.record(answers(4));
    host.store.run(&["snapshot", "waiting.db"]).ok();
    host.record(answers(8));
    assert_eq!((read(), gaps()), (15, String::new()));

    let restore = |name: &str| {
        let copy = Host::new(&postgres.url(), "a");
        fs::copy(host.store.file(name), &copy.store.db).unwrap();
        copy
    };
    restore("waiting.db").record(answers(16));
    assert_eq!((read(), gaps()), (31, String::new()));
    restore("before.db").record(answers(32));
    assert_eq!((read(), gaps()), (63, "not_shipped".into()));

    let backup = postgres.backup();
    host.record(answers(64));
    assert_eq!(read(), 127);
    postgres.sql(&backup);
    host.record(answers(128));
    assert_eq!((read(), gaps()), (191, "not_shipped\npostgres_restored".into()));
    assert!(codes(&reader.json(&["probe"])).contains(&"fleet_gap"));
    assert!(reader.run(&["report"]).ok().contains("PostgreSQL lost some"));

    // A database that has nothing of a host gets all that the host still has.
    postgres.sql("DROP SCHEMA gwhealth CASCADE; CREATE SCHEMA gwhealth AUTHORIZATION gw");
    host.record(answers(256));
    assert_eq!(
        (read(), gaps()),
        (host.store.number("SELECT sum(n) FROM decision_counts"), "postgres_emptied".into())
    );
}

#[test]
fn retention_applies_to_the_fleet_and_single_events_are_bounded() {
    let postgres = Postgres::start();
    let host = Host::new(&postgres.url(), "a");
    host.store.record((0..5000).map(|step| error(BACKUP, 500, now() - 600.0 + f64::from(step) / 10.0)));
    host.record([30.0, 3.0, 0.0].map(|days| error(PRIMARY, 500, now() - days * 86_400.0)));
    let kept = |model: &str| {
        let filter = format!("WHERE model_id = '{model}'");
        postgres.sql(&format!("SELECT count(*), (SELECT sum(n) FROM gwhealth.error_counts {filter}) FROM gwhealth.errors {filter}"))
    };
    assert_eq!([kept(PRIMARY), kept(BACKUP)], ["3|3", "1001|5000"]);
    let laptop = Host::new(&postgres.url(), "laptop");
    laptop.run(&["retention", "--details", "1d", "--counts", "10d"]).ok();
    assert_eq!([kept(PRIMARY), kept(BACKUP)], ["1|2", "1001|5000"]);
    assert!(host.run(&["retention"]).ok().contains("10d") && !laptop.store.db.exists());
    assert!(host.run(&["retention", "--scope", "host"]).ok().contains("90d"));

    postgres.sql("UPDATE gwhealth._gateways SET max_bytes = 1000");
    laptop.run(&["retention", "--details", "1d"]).ok();
    assert!(postgres.number("SELECT count(*) FROM gwhealth.errors") < 20);
}
