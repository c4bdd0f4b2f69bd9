//! Creating and opening a store, and refusing what is not one.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use gwhealth::{Decision, StoreError};

use crate::support::*;

fn write_sql(store: &Store, sql: &str) {
    run(Command::new("sqlite3").args(["-cmd", ".timeout 10000"]).arg(&store.db).arg(sql), "").ok();
}

fn assert_refused_untouched(store: &Store, cause: &str) {
    let state = || (store.file_names(), fs::read(&store.db).ok());
    let before = state();
    for command in [
        &["record", "error"][..],
        &["serve", "--listen", "127.0.0.1:0"],
        &["retention", "--details", "1d"],
        &["probe"],
    ] {
        let ran = store.run(command);
        assert_eq!(ran.code, if command == ["probe"] { 3 } else { 1 }, "{ran:?}");
        assert!(format!("{ran:?}").contains(cause), "{ran:?}");
    }
    assert_eq!(state(), before);
}

#[test]
fn what_is_not_a_store_is_refused_untouched() {
    let [text, folder, journaled, logged] = [(); 4].map(|()| Store::new());
    fs::write(&text.db, "my notes\n".repeat(99)).unwrap();
    fs::create_dir(&folder.db).unwrap();
    write_sql(&journaled, "CREATE TABLE errors (x)");
    write_sql(&logged, "PRAGMA journal_mode = WAL; CREATE TABLE errors (x)");
    [text, folder].iter().for_each(|store| assert_refused_untouched(store, "not a gwhealth store"));
    [journaled, logged]
        .iter()
        .for_each(|store| assert_refused_untouched(store, "another program's database"));
}

#[test]
fn a_newer_store_is_shared_if_it_only_adds_and_otherwise_refused() {
    let store = Store::new();
    let recorder = store.recorder().start();
    recorder.flush(TIMEOUT).unwrap();
    write_sql(
        &store,
        "ALTER TABLE _errors ADD COLUMN added; CREATE TABLE _added (x); PRAGMA user_version = 350",
    );
    store.record([error(PRIMARY, 500, now())]);
    recorder.record_decision(Decision::new(PRIMARY));
    recorder.flush(TIMEOUT).unwrap();
    assert_eq!((store.number("PRAGMA user_version"), &store.deep()["recentErrorCount"]), (350, &1.into()));

    write_sql(&store, "PRAGMA user_version = 401");
    recorder.record_decision(Decision::new(PRIMARY));
    eventually("the refusal", || recorder.fault() == Some(StoreError::Incompatible));
    drop(recorder);
    write_sql(&store, "PRAGMA wal_checkpoint(TRUNCATE)");
    assert_refused_untouched(&store, "newer, incompatible");
    assert_eq!(store.number("SELECT count(*) FROM decisions"), 1);
}

#[test]
fn many_processes_create_one_store_even_if_some_are_killed() {
    for round in 0..5 {
        let store = Store::new();
        let mut relays: Vec<_> = (0..32).map(|_| store.relay()).collect();
        relays.drain(..round);
        relays.iter_mut().for_each(|relay| relay.send([error(PRIMARY, 500, now())]));
        assert!(relays.into_iter().all(|relay| relay.finish() == Some(0)));
        assert_eq!(
            store.sql("SELECT count(*), (SELECT reset_us FROM _store) FROM errors"),
            format!("{}|", 32 - round)
        );
    }
}

#[test]
fn an_empty_file_a_link_and_an_odd_name_all_become_stores() {
    let store = Store::new();
    fs::write(store.file("empty"), "").unwrap();
    symlink("target", store.file("link")).unwrap();
    for (given, made) in
        [("empty", "empty"), ("link", "target"), ("a b/?#%20é.db", "a b/?#%20é.db"), (":memory:", ":memory:")]
    {
        store.run(&["record", "error", "--db", given]).ok();
        assert_eq!(sql(&store.file(made), "SELECT count(*) FROM errors"), "1");
    }
}

#[test]
fn a_recorder_that_cannot_open_says_why_and_keeps_trying() {
    let store = Store::new();
    fs::write(&store.db, "in the way").unwrap();
    let recorder = store.recorder().start();
    recorder.record_decision(Decision::new(PRIMARY));
    assert_eq!(recorder.fault(), Some(StoreError::NotAStore));
    assert_eq!(recorder.flush(std::time::Duration::from_millis(50)), Err(StoreError::NotAStore));
    fs::remove_file(&store.db).unwrap();
    recorder.flush(TIMEOUT).unwrap();
    assert_eq!((recorder.fault(), store.number("SELECT count(*) FROM decisions")), (None, 1));
}

#[test]
fn dropping_the_last_handle_flushes_and_stops_the_worker() {
    let store = Store::new();
    let recorder = store.recorder().worker("w").start();
    let threads = [(); 4].map(|()| recorder.clone()).map(|recorder| {
        std::thread::spawn(move || (0..500).for_each(|_| recorder.record_decision(Decision::new(PRIMARY))))
    });
    drop(recorder);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    eventually("the end", || {
        store.sql("SELECT state, (SELECT count(*) FROM decisions) FROM workers") == "stopped|2000"
    });
}

#[test]
fn the_main_file_soon_holds_everything_by_itself() {
    let store = Store::new();
    let mut worker = store.worker("w");
    // A reader that holds the first checkpoint back only delays it.
    let reader = Shell::pinning_wal(&store.db);
    worker.send([error(PRIMARY, 500, now())]);
    std::thread::sleep(std::time::Duration::from_secs(4));
    drop(reader);
    eventually("a checkpoint", || {
        let copy = Store::new();
        fs::copy(&store.db, &copy.db).unwrap();
        run(Command::new("sqlite3").arg(&copy.db).arg("SELECT count(*) FROM errors"), "").stdout == "1\n"
    });
}

#[test]
fn a_host_that_opens_the_files_itself_loses_nothing() {
    let store = Store::new();
    let recorder = store.recorder().start();
    for round in 1..=3 {
        // Each close drops all of SQLite's own locks in this process.
        store.file_names().iter().for_each(|file| drop(fs::read(store.file(file))));
        store.health().build().query("SELECT count(*) FROM errors", &[]).unwrap();
        // A shell that believes itself the last user deletes the WAL as it leaves.
        write_sql(&store, "SELECT count(*) FROM decisions");
        recorder.record_decision(Decision::new(PRIMARY));
        recorder.flush(TIMEOUT).unwrap();
        assert_eq!(
            store.sql("SELECT count(*), (SELECT reset_us FROM _store) FROM decisions"),
            format!("{round}|")
        );
    }
}

#[test]
fn a_query_can_only_read() {
    let store = Store::new();
    store.record([error(PRIMARY, 429, now())]);
    let health = store.health().build();
    assert_eq!(
        health.query("SELECT status FROM errors WHERE model_id = ?", &[PRIMARY.into()]).unwrap().rows,
        [[429]]
    );
    let version =
        health.query("SELECT sqlite_version()", &[]).unwrap().rows[0][0].as_str().unwrap().to_owned();
    assert!(version.split('.').map(|part| part.parse::<u32>().unwrap()).ge([3, 51, 3]));
    let copy = format!("VACUUM INTO '{}'", store.file("copy").display());
    for sql in ["DELETE FROM _errors", "ATTACH 'other' AS other", "PRAGMA wal_checkpoint", "BEGIN", &copy] {
        assert!(matches!(health.query(sql, &[]), Err(StoreError::Query(_))), "{sql}");
    }
}

#[test]
fn files_are_private_to_user_and_group() {
    let store = Store::new();
    store.run(&["record", "error", "--db", "made/health.db"]).ok();
    for file in ["", "health.db", "health.db-wal", "health.db-shm", "health.db-lock"] {
        assert_eq!(fs::metadata(store.file("made").join(file)).unwrap().mode() & 0o027, 0, "{file}");
    }
}

#[test]
#[ignore = "needs root"]
fn no_other_user_locks_the_service_out() {
    const SERVICE: u32 = 61_001;
    const OPERATOR: u32 = 61_002;
    let store = Store::new();
    chown(store.folder.path(), Some(SERVICE), Some(SERVICE)).unwrap();
    fs::set_permissions(store.folder.path(), Permissions::from_mode(0o770)).unwrap();
    run(Command::new("cp").arg(GWHEALTH).arg(store.folder.path()), "").ok();
    let run_as = |user, program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        run(
            command.args(arguments).current_dir(store.folder.path()).uid(user).gid(SERVICE).env("HOME", "/"),
            "",
        )
    };
    let record = || run_as(SERVICE, "./gwhealth", &["record", "error", "--db", "health.db"]).ok();
    let count =
        || run_as(OPERATOR, "sqlite3", &["-readonly", "health.db", "SELECT count(*) FROM errors"]).ok();

    store.run(&["retention", "--details", "1d"]).ok();
    record();
    assert_eq!(count(), "1\n");
    assert!(
        run_as(OPERATOR, "./gwhealth", &["probe", "--json", "--db", "health.db"])
            .stdout
            .contains(r#""recentErrorCount":1"#)
    );
    record();
    // Root's shell removes -wal and -shm as it leaves, and the operator's then makes its own.
    write_sql(&store, "SELECT 1 FROM errors");
    assert_eq!((count(), fs::metadata(store.file("health.db-shm")).unwrap().uid()), ("2\n".into(), OPERATOR));
    record();
    assert_eq!(count(), "3\n");
}

#[test]
fn a_probe_beside_a_worker_that_opens_an_idle_store_just_waits() {
    let store = Store::new();
    store.record([error(PRIMARY, 500, now())]);
    for _ in 0..60 {
        let worker = Process::spawn(&mut store.command(&["record", "decision", "--model", PRIMARY]));
        let probed = store.run(&["probe", "--json"]);
        assert!(probed.code != 3 && !format!("{probed:?}").contains("denied"), "{probed:?}");
        assert_eq!(worker.finish(), Some(0));
    }
}

#[test]
fn a_filesystem_that_is_shared_or_has_no_locks_is_refused_with_a_remedy() {
    let (store, shim) = (Store::new(), Shim::build());
    for (fault, cause) in [
        ("FAKE_MAGIC=0x6a656a63", "Docker Desktop"),
        ("FAKE_MAGIC=0x01161970", "GFS2"),
        ("FAKE_MAGIC=0x7461636f", "OCFS2"),
        ("FAKE_MAGIC=0x01021997", "gVisor"),
        ("FAKE_NO_LOCKS=1", "does not support"),
    ] {
        let (name, value) = fault.split_once('=').unwrap();
        let record = |timeout| {
            let mut command = store.command(&["record", "--timeout", timeout, "error"]);
            command.env("LD_PRELOAD", shim.path()).env("FAKE_UNDER", store.folder.path()).env(name, value);
            command
        };
        let refused = run(&mut record("2s"), "");
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
        let can_work = name == "FAKE_MAGIC";
        let allowed =
            run(record(if can_work { "180s" } else { "2s" }).env("GWHEALTH_ALLOW_UNSAFE_FS", "1"), "");
        assert_eq!(allowed.code == 0, can_work, "{allowed:?}");
    }
}
