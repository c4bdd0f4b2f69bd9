//! A store that is locked, pinned, deleted, replaced, corrupt or out of room, under running workers.

use std::fs::{self, OpenOptions};
use std::iter::repeat_n;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use gwhealth::diagnostic::Evidence;
use gwhealth::{Decision, ErrorEvent, ModelChain, StoreError, Tracks};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn has(report: &Value, code: &str) -> bool {
    codes(report).contains(&code)
}

#[test]
fn a_held_lock_is_a_stall_and_afterwards_everything_is_exact() {
    let store = Store::new();
    let served = store.serve(&[]);
    let recorder = store.recorder().model(ModelChain::new(PRIMARY)).tracks(Tracks::ALL).start();
    recorder.flush(TIMEOUT).unwrap();
    let (_idle, lock) = (store.worker("idle"), Shell::holding_write_lock(&store.db));
    let [server, billing] = [500, 402].map(|status| Evidence::new().status(status).diagnose());
    for number in 0..700_000 {
        recorder.record_decision(Decision::new(PRIMARY));
        if number % 5 == 0 {
            recorder.record_error(ErrorEvent::new(PRIMARY, server));
        }
    }
    recorder.record_error(ErrorEvent::new(BACKUP, billing));
    recorder.record_decision(Decision::new("acme/last"));
    assert_eq!(recorder.flush(Duration::from_secs(1)), Err(StoreError::Busy));

    let in_worker = || json!(store.health().build().deep());
    eventually("the stall", || {
        [served.deep(), store.deep(), in_worker()].iter().all(|report| has(report, "store_stalled"))
    });
    let much_later = store.deep_at(now() + 60.0);
    assert_eq!((&much_later["status"], &much_later["workers"]["live"]), (&json!("degraded"), &json!(2)));

    drop(lock);
    recorder.flush(TIMEOUT).unwrap();
    eventually("the recovery", || served.deep()["status"] == "ok");
    let report = served.deep();
    assert!(has(&report, "events_shed") && report["recentErrorCountCapped"] == true);
    assert_eq!(
        (&report["lastError"]["reason"], &report["lastRoutingDecision"]["modelId"]),
        (&json!("billing"), &json!("acme/last"))
    );
    assert_eq!(
        store.sql("SELECT (SELECT sum(n) FROM error_counts), sum(n) FROM decision_counts"),
        "140001|700001"
    );
    let rows = store.number("SELECT (SELECT count(*) FROM errors) + count(*) FROM decisions");
    assert_eq!(store.number("SELECT sum(shed) FROM workers"), 840_002 - rows);
}

#[test]
fn a_probe_finds_a_stall_that_no_worker_reports() {
    let store = Store::new();
    store.config();
    store.record([answer(PRIMARY, now())]);
    assert_eq!(codes(&store.deep_at(now() + 10.0)), [""; 0]);
    let _lock = Shell::holding_write_lock(&store.db);
    assert_eq!(codes(&store.deep_at(now() + 10.0)), ["store_stalled"]);
}

#[test]
fn record_waits_out_a_lock_and_sheds_nothing() {
    let store = Store::new();
    let (mut relay, lock) = (store.worker("w"), Shell::holding_write_lock(&store.db));
    let gave_up = store.run(&["record", "error", "--timeout", "3s"]);
    assert!(
        gave_up.code == 1 && gave_up.stderr.contains("not every event was committed: the store is locked"),
        "{gave_up:?}"
    );
    let feeder = std::thread::spawn(move || {
        relay.write(&"{\"type\":\"error\"}\n".repeat(200_000));
        relay.finish()
    });
    std::thread::sleep(Duration::from_secs(2));
    drop(lock);
    assert_eq!((feeder.join().unwrap(), store.number("SELECT count(*) FROM errors")), (Some(0), 200_000));
}

#[test]
fn a_writer_frozen_in_a_commit_is_a_stall() {
    let store = Store::new();
    let mut worker = store.worker("w");
    eventually("a freeze in a commit", || {
        worker.signal(Signal::SIGCONT);
        worker.write(&"{\"type\":\"error\"}\n".repeat(9000));
        worker.signal(Signal::SIGSTOP);
        has(&store.deep_at(now() + 10.0), "store_stalled")
    });
    drop(worker);
    store.record([answer(PRIMARY, now())]);
    assert!(!has(&store.deep_at(now() + 10.0), "store_stalled"));
    assert_eq!(store.sql("PRAGMA integrity_check"), "ok");
}

#[test]
fn a_pinned_reader_cannot_grow_the_wal_past_its_budget() {
    let store = Store::new();
    let recorder = store.recorder().start();
    recorder.flush(TIMEOUT).unwrap();
    let reader = Shell::pinning_wal(&store.db);
    let wal_bytes = || fs::metadata(store.file("health.db-wal")).unwrap().len();
    let mut recorded = 0;
    while recorder.fault() != Some(StoreError::WalFull) {
        recorder.record_decision(Decision::new(PRIMARY));
        recorded += 1;
        let _ = recorder.flush(Duration::from_millis(100));
        assert!(wal_bytes() < 65 << 20);
    }
    assert!(has(&store.deep_at(now() + 10.0), "store_stalled"));
    drop(reader);
    recorder.flush(TIMEOUT).unwrap();
    assert_eq!(store.number("SELECT count(*) FROM decisions"), recorded);
    assert!(wal_bytes() <= 8 << 20);
}

/// Damages a store that has 500 errors, a live worker and a server. Returns it once it works again.
fn survives(damage: impl FnOnce(&Store)) -> Store {
    let store = Store::new();
    let config = store.config();
    store.record(repeat_n(error(BACKUP, 400, now()), 499));
    let (mut worker, served) = (store.worker("w"), store.serve(&["--config", &config]));
    worker.send([error(BACKUP, 400, now())]);
    eventually("the errors", || served.deep()["recentErrorCount"] == 500);
    damage(&store);
    let honest = || {
        let report = served.deep();
        let owns_up =
            ["store_unavailable", "store_stalled", "store_reset"].iter().any(|code| has(&report, code));
        assert!(owns_up || report["recentErrorCount"] == 500, "{report}");
        report
    };
    honest();
    worker.send([answer(PRIMARY, now())]);
    eventually("the recovery", || {
        worker.send([answer(PRIMARY, now())]);
        let report = honest();
        report["status"] == "ok"
            && report["workers"]["live"] == 1
            && report["lastRoutingDecision"]["modelId"] == PRIMARY
    });
    assert_eq!((worker.finish(), store.sql("PRAGMA integrity_check")), (Some(0), "ok".into()));
    store
}

fn was_reset(store: &Store) -> bool {
    has(&store.deep(), "store_reset")
}

fn kept_evidence(store: &Store) -> bool {
    store.file_names().iter().any(|name| name.starts_with("health.db.corrupt-"))
}

#[test]
fn a_deleted_store_is_replaced_and_says_so() {
    assert!(was_reset(&survives(|store| fs::remove_file(&store.db).unwrap())));
    let all = ["health.db", "health.db-wal", "health.db-shm", "health.db-lock"];
    let store = survives(|store| all.iter().for_each(|file| fs::remove_file(store.file(file)).unwrap()));
    assert!(was_reset(&store) && !has(&store.deep_at(now() + 3601.0), "store_reset"));
}

#[test]
fn a_store_that_is_moved_away_takes_its_last_events_along() {
    let store = survives(|store| fs::rename(&store.db, store.file("old.db")).unwrap());
    assert_eq!(
        (was_reset(&store), sql(&store.file("old.db"), "SELECT count(*) FROM errors")),
        (true, "500".into())
    );
}

#[test]
fn deleted_side_files_lose_nothing() {
    for files in
        [&["health.db-wal"][..], &["health.db-shm"], &["health.db-wal", "health.db-shm"], &["health.db-lock"]]
    {
        let store =
            survives(|store| files.iter().for_each(|file| fs::remove_file(store.file(file)).unwrap()));
        assert_eq!(store.number("SELECT count(*) FROM errors"), 500, "{files:?}");
    }
}

#[test]
fn an_emptied_shm_does_not_kill_the_worker() {
    let store = survives(|store| fs::write(store.file("health.db-shm"), "").unwrap());
    assert_eq!(store.number("SELECT count(*) FROM errors"), 500);
}

#[test]
fn another_store_moved_or_copied_into_place_is_taken_over_whole() {
    let other = Store::new();
    other.record([error("other/model", 400, now())]);
    other.sql(&format!("VACUUM INTO '{}'", other.file("snapshot.db").display()));
    for source in ["health.db", "snapshot.db"] {
        let moved = survives(|store| {
            fs::copy(other.file(source), store.file("next")).unwrap();
            fs::rename(store.file("next"), &store.db).unwrap();
        });
        let copied = survives(|store| {
            // Never empty in between, which would be a lost store instead.
            let (bytes, file) = (
                fs::read(other.file(source)).unwrap(),
                fs::File::options().write(true).open(&store.db).unwrap(),
            );
            std::io::Write::write_all(&mut &file, &bytes)
                .and_then(|()| file.set_len(bytes.len() as u64))
                .unwrap();
        });
        for store in [moved, copied] {
            assert!(was_reset(&store));
            assert_eq!(store.sql("SELECT model_id FROM errors"), "other/model", "{source}");
        }
    }
}

#[test]
fn a_corrupt_store_is_kept_as_evidence() {
    let overwritten = survives(|store| fs::write(&store.db, "garbage".repeat(9999)).unwrap());
    assert!(was_reset(&overwritten) && kept_evidence(&overwritten));
    assert!(was_reset(&survives(|store| fs::write(&store.db, "").unwrap())));

    let store = Store::new();
    store.config();
    store.record(repeat_n(error(PRIMARY, 500, now()), 900));
    let page = store.number(
        "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = '_errors'",
    );
    OpenOptions::new().write(true).open(&store.db).unwrap().write_all_at(&[0xAA; 64], page as u64).unwrap();
    assert_eq!(codes(&store.deep()), ["store_unavailable"]);
    let _worker = store.worker("w");
    assert!(was_reset(&store) && kept_evidence(&store));
}

#[test]
fn a_row_that_cannot_be_decoded_is_no_corruption() {
    for edit in
        ["UPDATE _lives SET pid = 'x', stopped_us = NULL", "UPDATE _series SET used_us = 'x', total = 'x'"]
    {
        let store = Store::new();
        store.record([json!({ "type": "started", "modelId": PRIMARY }), error(BACKUP, 500, now())]);
        run(Command::new("sqlite3").arg(&store.db).arg(edit), "").ok();
        let served = store.serve(&[]);
        let mut worker = store.worker("w");
        worker.send([answer(PRIMARY, now())]);
        assert_eq!(worker.finish(), Some(0), "{edit}");
        assert!(!served.deep().to_string().contains("corrupt") && !kept_evidence(&store), "{edit}");
        assert_eq!(store.sql("SELECT count(*) FROM errors UNION ALL SELECT count(*) FROM decisions"), "1\n1");
    }
}

#[test]
fn only_the_newest_corrupt_stores_are_kept() {
    let store = Store::new();
    fs::write(store.file("health.db.corrupt-keep"), "renamed").unwrap();
    for round in 0..6 {
        store.record([error(PRIMARY, 500, now())]);
        fs::write(&store.db, round.to_string().repeat(999)).unwrap();
    }
    let kept =
        store.file_names().into_iter().filter(|name| name.contains(".corrupt-") && !name.ends_with("-wal"));
    let first_bytes: Vec<_> = kept.map(|name| fs::read(store.file(&name)).unwrap()[0]).collect();
    assert_eq!(first_bytes, b"234r");
}

#[test]
fn a_replacement_keeps_the_policy() {
    let store = Store::new();
    store.run(&["retention", "--max-size", "8MiB"]).ok();
    let _worker = store.worker("w");
    fs::remove_file(&store.db).unwrap();
    eventually("the replacement", || store.run(&["retention"]).stdout.contains("8MiB"));
}

#[test]
fn a_full_or_read_only_disk_is_a_stall_and_loses_nothing() {
    const SCRIPT: &str = r#"
        set -e; PATH=$PATH:/usr/sbin; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
        await() { for _ in $(seq 600); do "$GWHEALTH" probe --json --db disk/health.db 2>&1 | grep -q "$1" && return; sleep 0.1; done; echo "no $1"; exit 1; }
        ip link set lo up && mkdir disk view && mount -t tmpfs -o size=4m tmpfs disk && mkfifo events
        "$GWHEALTH" record --db disk/health.db <events & exec 3>events
        echo '{"type":"started","modelId":"a/b","tracks":["errors"]}' >&3 && await '"status":"ok"'
        cat /dev/zero >disk/filler 2>/dev/null || true
        yes '{"type":"error"}' | head -900 >&3 && await store_stalled
        rm disk/filler && await '"status":"ok".*"recentErrorCount":900'
        "$GWHEALTH" serve --db disk/health.db --listen 127.0.0.1:8787 2>serve.log 3>&- & server=$!
        exec 3>&- && wait %1
        post() { curl -s --retry-connrefused --retry "$1" --json '{"type":"error"}' 127.0.0.1:8787/v1/events; }
        post 20 && { cat /dev/zero >disk/filler 2>/dev/null || true; }
        while post 0 | grep -q accepted; do :; done
        await store_stalled && grep -q 'cannot write' serve.log
        rm disk/filler && until grep -q 'writing to the store again' serve.log; do sleep 0.1; done
        kill $server && wait $server
        mount --bind disk view && mount -o remount,bind,ro view
        "$GWHEALTH" record error --db view/health.db 2>&1 | tail -1
        ls disk"#;
    let store = Store::new();
    let mut command = Command::new("unshare");
    command.args(["-rmn", "bash", "-c", SCRIPT]).env("GWHEALTH", GWHEALTH).current_dir(store.folder.path());
    let output = run(&mut command, "").ok();
    assert!(output.contains("its disk is read-only") && !output.contains("corrupt"), "{output}");
}
