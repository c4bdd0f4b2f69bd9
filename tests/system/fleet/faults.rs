//! A PostgreSQL that answers but cannot do the work must neither be harmed nor raise a false alarm.

use std::collections::BTreeSet;
use std::fs;

use super::*;

const WAITING: &str = "SELECT pid FROM pg_stat_activity WHERE usename = 'gw' AND wait_event = 'relation'";

#[test]
fn statements_end_on_the_server_before_a_host_connects_again() {
    let (postgres, receiver) = (Postgres::start(), Receiver::answering("200 OK"));
    let (_pgbouncer, port) = postgres.pgbouncer();
    let hosts = [Host::new(&postgres.url(), "direct"), Host::new(&Postgres::url_at(port), "pooled")];
    let mut workers = hosts.each_ref().map(|host| {
        let mut record = host.command(&["record", "--timeout", "60s"]);
        start_worker(record.env("GWHEALTH_NOTIFY", receiver.target("webhook")))
    });
    workers.iter_mut().for_each(|worker| worker.send(answers(1)));
    eventually("both hosts", || shipped_answers(&postgres) == 2);

    let mut lock = Process::spawn(&mut postgres.psql(postgres.port));
    lock.write("BEGIN; LOCK gwhealth._notify_leases; SELECT 'locked';\n");
    assert_eq!(lock.read_line(), "locked");
    let (mut seen, mut ended) = (BTreeSet::new(), BTreeSet::new());
    eventually("the server to end each host's wait", || {
        let waiting: BTreeSet<_> = postgres.sql(WAITING).lines().map(String::from).collect();
        assert!(waiting.len() <= hosts.len(), "{waiting:?}");
        ended.extend(seen.difference(&waiting).cloned());
        seen = waiting;
        ended.len() >= hosts.len()
    });
    lock.finish();

    before_each_shipment(&postgres, "PERFORM pg_sleep(600)");
    workers.iter_mut().for_each(|worker| worker.send(answers(1)));
    eventually("the server to end a slow statement", || {
        fs::read_to_string(postgres.file("log")).unwrap().contains("due to statement timeout")
    });
    before_each_shipment(&postgres, "NULL");
    assert_eq!((workers.map(Process::finish), shipped_answers(&postgres)), ([Some(0); 2], 4));
}

#[test]
fn only_a_session_of_its_own_keeps_a_hosts_limits_and_statements() {
    let postgres = Postgres::start();
    let (_pgbouncer, port) = postgres.pgbouncer();
    Host::new(&postgres.url(), "first").record(answers(1));
    postgres.sql("CREATE TABLE gwhealth.sessions (host bigint, name text, time_limit text, is_prepared boolean); GRANT ALL ON gwhealth.sessions TO gw");
    before_each_shipment(
        &postgres,
        "INSERT INTO gwhealth.sessions SELECT new.host, current_setting('application_name'),
           current_setting('statement_timeout'), EXISTS (SELECT FROM pg_prepared_statements)",
    );
    Host::new(&postgres.url(), "direct").record(answers(1));
    Host::new(&(Postgres::url_at(port) + "?application_name=ours"), "pooled").record(answers(1));
    assert_eq!(
        postgres.sql("SELECT DISTINCT * FROM gwhealth.sessions ORDER BY host"),
        "2|gwhealth|8s|t\n3|ours|8s|f"
    );
}

fn before_each_shipment(postgres: &Postgres, statement: &str) {
    postgres.sql(&format!(
        "CREATE OR REPLACE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN new; END $$;
         DO $$ BEGIN
           IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgname = 'fault') THEN
             CREATE TRIGGER fault BEFORE INSERT ON gwhealth._shipments FOR EACH ROW EXECUTE FUNCTION fault();
           END IF;
         END $$"
    ));
}

#[test]
fn a_fleet_that_cannot_be_written_is_unreachable_rather_than_down() {
    let mut postgres = Postgres::start();
    let (host, watcher) = (Host::new(&postgres.url(), "a"), Host::new(&postgres.url(), "watcher"));
    let mut worker = host.worker();
    worker.send(answers(1));
    eventually("the first shipment", || shipped_answers(&postgres) == 1);
    let served = Served::start(&mut host.command(&["serve"]));
    let assert_told = |cause: &str, readers: &[&dyn Fn() -> Value]| {
        eventually(cause, || {
            readers.iter().all(|read| {
                let report = read();
                assert!(!codes(&report).contains(&"gateway_down"), "{report}");
                codes(&report).contains(&"fleet_unreachable") && report.to_string().contains(cause)
            })
        });
    };
    let (own, other) = (|| served.deep(), || watcher.json(&["probe"]));

    before_each_shipment(&postgres, "RAISE disk_full");
    assert_told("its disk is full", &[&own, &other]);
    // The host still tells of its own outage.
    let lost = json!({ "type": "unanswered", "requestedModelId": PRIMARY, "reason": "server" });
    worker.send((0..40).flat_map(|_| [error(PRIMARY, 503, now()), lost.clone()]));
    eventually("the outage", || codes(&own()).contains(&"outage"));

    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = on; SELECT pg_reload_conf()");
    assert_told("it is read-only", &[&own, &other]);
    postgres.sql("ALTER SYSTEM RESET default_transaction_read_only; SELECT pg_reload_conf()");
    postgres.restart_as_standby();
    assert_told("it is read-only", &[&own, &other]);

    // Only this host can know that its shipments are refused for another reason.
    postgres.sql("SELECT pg_promote()");
    postgres.sql("REVOKE INSERT ON gwhealth._shipments FROM gw");
    assert_told("nothing that this host records arrives", &[&own]);

    postgres.sql("GRANT INSERT ON gwhealth._shipments TO gw; DROP TRIGGER fault ON gwhealth._shipments");
    eventually("the fleet again", || own()["scope"] == "fleet" && own()["recentErrorCount"] == 40);
}

#[test]
fn of_several_servers_the_one_that_can_be_written_is_used() {
    let (mut first, second) = (Postgres::start(), Postgres::start());
    first.restart_as_standby();
    let url = first.url().replace("/postgres", &format!(",127.0.0.1:{}/postgres", second.port));
    for options in ["", "?target_session_attrs=primary", "?target_session_attrs=any"] {
        Host::new(&(url.clone() + options), "a").record(answers(1));
    }
    assert_eq!(shipped_answers(&second), 3);
    assert_eq!(Host::new(&url, "reader").json(&["models"])["answers"], 3);
}

#[test]
fn a_published_latin1_serializable_database_works_like_any_other() {
    let postgres = Postgres::start();
    postgres.sql(
        "CREATE DATABASE legacy OWNER gw ENCODING LATIN1 TEMPLATE template0;
         ALTER DATABASE legacy SET default_transaction_isolation = serializable;
         \\connect legacy
         SET client_min_messages = error; CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let (_pgbouncer, port) = postgres.pgbouncer();
    let urls =
        [postgres.url() + "?ssl=true", Postgres::url_at(port)].map(|url| url.replace("/postgres", "/legacy"));
    let hosts: Vec<_> =
        (0..6).map(|number| Host::new(&urls[number % 2], &format!("主机-{number}"))).collect();
    let model = "通义千问/qwen-é";
    let events = || [30.0, 0.0].map(|days| error(model, 500, now() - days * 86_400.0));
    std::thread::scope(|scope| hosts.iter().for_each(|host| _ = scope.spawn(|| host.record(events()))));
    let errors = || hosts[1].json(&["models", "--since", "60d", "--model", model])["errors"].clone();
    assert_eq!(errors(), 12);
    hosts[0].run(&["retention", "--details", "1d", "--counts", "10d"]).ok();
    assert_eq!(postgres.number("\\connect legacy\nSELECT sum(n) FROM gwhealth.error_counts"), 6);
    assert!(hosts[0].run(&["errors", "--host", "主机-3"]).ok().contains(model));
    let log = fs::read_to_string(postgres.file("log")).unwrap();
    assert!(!log.contains("could not serialize"), "{log}");
}

#[test]
fn a_restore_into_a_new_database_is_waited_for_and_what_is_missing_is_told() {
    let postgres = Postgres::start();
    let (running, departed) = (Host::new(&postgres.url(), "running"), Host::new(&postgres.url(), "departed"));
    departed.record(answers(100));
    running.record(answers(1));
    postgres.tool("pg_dump -Fc -n gwhealth -f dump");
    let gaps = || postgres.sql("SELECT reason FROM gwhealth.gaps ORDER BY at");

    // A host that comes in the middle of it waits.
    postgres.sql("DROP SCHEMA gwhealth CASCADE");
    postgres.tool("pg_restore --section pre-data --section data dump");
    let waited = run(&mut running.command(&["record", "--timeout", "3s"]), lines(answers(2)));
    assert!(waited.code == 1 && waited.stderr.contains("still being restored"), "{waited:?}");
    postgres.tool("pg_restore --section post-data dump");
    running.record(answers(4));
    assert_eq!((shipped_answers(&postgres), gaps()), (107, String::new()));

    // A host that comes first cannot know that there will be a restore.
    postgres.sql("DROP SCHEMA gwhealth CASCADE; CREATE SCHEMA gwhealth AUTHORIZATION gw");
    running.record(answers(8));
    assert_eq!((shipped_answers(&postgres), gaps()), (15, "postgres_emptied".into()));
    assert!(running.run(&["report"]).ok().contains("departed hosts may be missing"));
    postgres.tool("pg_restore --clean --if-exists --single-transaction dump");
    running.record(answers(16));
    assert_eq!((shipped_answers(&postgres), gaps()), (117, "postgres_restored".into()));
}
