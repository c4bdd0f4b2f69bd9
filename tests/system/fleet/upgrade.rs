//! A schema and a store as release 0.2 left them.

use std::fs;

use super::*;

const COUNTS: &str = "SELECT host, sum(n) FROM gwhealth.decision_counts GROUP BY 1 ORDER BY 1";

#[test]
fn the_last_releases_schema_is_read_and_migrated_whole_even_if_that_is_interrupted() {
    let postgres = Postgres::start();
    let dump = fs::read_to_string(format!("{ROOT}/tests/stores/fleet-0.2/dump.sql")).unwrap();
    postgres.sql(&format!(
        "DROP SCHEMA gwhealth; GRANT CREATE ON DATABASE postgres TO gw; SET ROLE gw; {dump} RESET ROLE;
         SET client_min_messages = error; CREATE PUBLICATION everything FOR ALL TABLES;
         CREATE VIEW public.operators_own AS SELECT * FROM gwhealth.decisions"
    ));
    // Every released column of every view.
    let columns = postgres.sql(
        "SELECT format('SELECT %s FROM gwhealth.%s v WHERE host = ''b'' ORDER BY v::text;', string_agg(column_name, ', ' ORDER BY ordinal_position), table_name)
         FROM information_schema.columns WHERE table_schema = 'gwhealth' AND table_name ~ '^(errors|decisions|unanswered|workers|.*[a-z]_counts)$'
           AND table_name !~ '^_' GROUP BY table_name",
    );
    let rows = || {
        let mut rows: Vec<_> = postgres.sql(&columns).lines().map(String::from).collect();
        rows.sort();
        rows
    };
    let named = |host: &Host, arguments: &[&str]| {
        let mut command = host.command(arguments);
        command.env("GWHEALTH_NAME", "prod");
        command
    };
    let read = || {
        let reader = Host::new(&postgres.url(), "reader");
        let output =
            |command| run(&mut named(&reader, &[command, "--json", "--since", "2026-04-19"]), "").ok();
        let report: Value = serde_json::from_str(&output("report")).unwrap();
        json!([report["errors"], output("errors").lines().count(), output("decisions").lines().count()])
    };
    let (before, version) = (rows(), || postgres.number("SELECT max(number) FROM gwhealth._migrations"));
    assert_eq!((read(), version(), before.len() > 100), (json!([50, 50, 25]), 3, true));

    // The host and its session are killed at the end of the migration, before it commits.
    let host = Host::new(&postgres.url(), "a");
    fs::copy(format!("{ROOT}/tests/stores/fleet-0.2/waiting.db"), &host.store.db).unwrap();
    let mut lock = Process::spawn(&mut postgres.psql(postgres.port));
    lock.write("BEGIN; LOCK gwhealth._migrations IN SHARE MODE; SELECT 'locked';\n");
    assert_eq!(lock.read_line(), "locked");
    let killed = Process::spawn(&mut named(&host, &["serve", "--listen", "127.0.0.1:0"]));
    let kill = "SELECT count(pg_terminate_backend(pid)) FROM pg_locks WHERE NOT granted AND relation = 'gwhealth._migrations'::regclass";
    eventually("the migration", || postgres.number(kill) > 0);
    drop(killed);
    lock.finish();

    run(&mut named(&host, &["record", "--timeout", "60s"]), "").ok();
    assert!(version() > 3);
    for _ in 0..2 {
        assert_eq!((rows(), read()), (before.clone(), json!([60, 60, 30])));
        assert_eq!(postgres.sql(COUNTS), "a|300\nb|300");
        assert_eq!(
            postgres.sql(
                "SELECT count(cost_usd), (SELECT count(*) FROM gwhealth.gaps) FROM gwhealth.decision_counts"
            ),
            "0|0"
        );
        run(&mut named(&host, &["retention", "--details", "3000d"]), "").ok();
    }

    // This is how a host of that release ships: here one answer of the first series of decisions.
    let shipped = postgres.sql(
        "UPDATE gwhealth._gateways SET merge_due = now();
         SELECT outcome, must_merge FROM gwhealth._gateways g, gwhealth._hosts h, gwhealth._ship(g.id, g.epoch, h.id, '{7,1,0}', '{}',
           ARRAY[gwhealth._us(date_trunc('minute', now()))],
           ARRAY[set_byte('\\x00', 0, 2 * (SELECT min(series) FROM gwhealth._names WHERE kind = 0))], '{\"\"}', '{\"\"}', '', '{}', '[]', '{}')
         WHERE h.name = 'b'",
    );
    assert_eq!((&*shipped, &*postgres.sql(COUNTS)), ("stored|f", "a|300\nb|301"));
}
