//! URLs, TLS, PgBouncer and the schema's creation.

use std::{fs, thread};

use super::*;

#[test]
fn hosts_that_start_together_behind_pgbouncer_create_the_schema_once() {
    let postgres = Postgres::start();
    let (_pgbouncer, port) = postgres.pgbouncer();
    let url = Postgres::url_at(port) + "?schema=public&connection_limit=10&pool_timeout=60&pgbouncer=true";
    let hosts: Vec<_> = (0..8).map(|_| Host::new(&url, "same-name")).collect();
    thread::scope(|scope| hosts.iter().for_each(|host| _ = scope.spawn(|| host.record(answers(10)))));
    assert_eq!(postgres.sql("SELECT count(DISTINCT host), sum(n) FROM gwhealth.decision_counts"), "8|80");
    merge(&hosts[0]);
    assert_eq!(Host::new(&url, "reader").json(&["models"])["answers"], 80);

    // Another gateway shares the schema, and nothing else.
    let other = Host::new(&url, "other");
    let refused = run(other.command(&["report"]).env("GWHEALTH_NAME", "staging"), "");
    assert!(refused.code == 1 && refused.stderr.contains("GWHEALTH_NAME"), "{refused:?}");
    run(other.command(&["record"]).env("GWHEALTH_NAME", "staging"), lines(answers(3))).ok();
    let by_gateway = "SELECT gateway, sum(n) FROM gwhealth.decision_counts GROUP BY 1 ORDER BY 1";
    assert_eq!(postgres.sql(by_gateway), "default|80\nstaging|3");

    postgres.sql("INSERT INTO gwhealth._migrations VALUES (100)");
    assert!(other.run(&["report"]).stderr.contains("upgrade gwhealth"));
}

#[test]
fn tls_and_passwords_are_checked_and_the_url_is_never_repeated() {
    let postgres = Postgres::start();
    let (url, port, password) = (postgres.url(), postgres.port, Postgres::PASSWORD);
    let [ca, other, own] =
        ["ca.pem", "other.pem", "data/server.crt"].map(|name| postgres.file(name).display().to_string());
    let by_name = url.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
    let mut shipped = 0;
    for (url, refusal) in [
        (format!("{url}?sslmode=verify-full&sslrootcert={ca}"), None),
        (format!("{url}?sslmode=verify-full&sslrootcert={own}"), None),
        (format!("{url}?sslmode=require&channel_binding=require"), None),
        (format!("{by_name}&sslmode=verify-ca&sslrootcert={ca}"), None),
        (format!("{by_name}&sslmode=verify-full&sslrootcert={ca}"), Some("another host name")),
        (format!("{url}?sslmode=require&sslrootcert={other}"), Some("not trusted")),
        (format!("{url}?sslmode=verify-full"), Some("not trusted")),
        (format!("{url}?sslcert={other}&sslaccept=strict"), Some("not trusted")),
        (url.replace(password, "hunter2-wrong"), Some("password is wrong")),
        (format!("{url}-hunter2"), Some("does not exist")),
        (url.replace("postgresql", "mysql"), Some("must start with postgresql://")),
        (format!("{url}?target_session_attrs=hunter2"), Some("target_session_attrs")),
    ] {
        let host = Host::new(&url, "a");
        let recorded = run(&mut host.command(&["record"]), lines(answers(1)));
        let probed = host.run(&["probe", "--json"]);
        shipped += i64::from(refusal.is_none());
        assert_eq!(
            (recorded.code, shipped_answers(&postgres)),
            (refusal.is_some().into(), shipped),
            "{url} {recorded:?}"
        );
        assert_eq!(probed.stdout.contains("fleet_unreachable"), refusal.is_some(), "{url} {probed:?}");
        assert!(
            refusal.is_none_or(|cause| recorded.stderr.contains(cause) && probed.stdout.contains(cause)),
            "{recorded:?}"
        );
        let files =
            host.store.file_names().into_iter().filter_map(|name| fs::read(host.store.file(&name)).ok());
        let told = format!(
            "{recorded:?}{probed:?}{}",
            String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>())
        );
        assert!(!["hunter2", "127.0.0.1", "localhost"].iter().any(|secret| told.contains(secret)), "{url}");
    }

    let host = Host::new("postgresql://", "a");
    fs::write(host.store.file(".pgpass"), format!("127.0.0.1:{port}:*:gw:{password}")).unwrap();
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port.to_string()),
        ("PGUSER", "gw"),
        ("PGDATABASE", "postgres"),
    ];
    run(host.command(&["record"]).envs(variables), lines(answers(1))).ok();
    assert_eq!(shipped_answers(&postgres), shipped + 1);

    let stopped = Host::new("mysql://x", "a").run(&["serve", "--listen", "127.0.0.1:0"]);
    assert!(stopped.code == 1 && stopped.stderr.contains("GWHEALTH_FLEET"), "{stopped:?}");
}

#[test]
fn a_client_certificate_comes_from_pem_files_or_from_prismas_identity() {
    let mut postgres = Postgres::start();
    postgres.require_client_certificate();
    let [chain, key, identity] =
        ["client.pem", "client.key", "client.p12"].map(|name| postgres.file(name).display().to_string());
    for (options, refusal) in [
        (format!("sslcert={chain}&sslkey={key}"), None),
        (format!("sslidentity={identity}&sslpassword=hunter2"), None),
        (format!("sslidentity={identity}&sslpassword=hunter3"), Some("sslpassword")),
        ("ssl=true".into(), Some("may not connect")),
    ] {
        let host = Host::new(&format!("{}?{options}", postgres.url()), "a");
        let recorded = run(&mut host.command(&["record"]), lines(answers(1)));
        assert_eq!(recorded.code, i32::from(refusal.is_some()), "{options} {recorded:?}");
        assert!(
            recorded.stderr.contains(refusal.unwrap_or("")) && !recorded.stderr.contains("hunter"),
            "{recorded:?}"
        );
    }
    assert_eq!(shipped_answers(&postgres), 2);
}
