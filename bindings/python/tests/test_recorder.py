import json
import logging
import sqlite3
import subprocess
import sys
import threading
from datetime import datetime, timezone
from pathlib import Path

import pytest

import gwhealth
from support import column, count, eventually, shell, states, write_lock_held


def test_a_program_written_for_the_first_release_still_runs(python):
    done = python("""
        import gwhealth

        recorder = gwhealth.Recorder("health.db", tracks=["errors"], model_id="a/b", fallbacks=["c/d"])
        diagnostic = recorder.record_error(model_id="a/b", status=429, body='{"error":{}}')
        recorder.record_decision("c/d", fallback_reason=diagnostic["reason"])
        recorder.flush()
        print(gwhealth.Health("health.db").deep()["lastRoutingDecision"]["fallbackReason"])
        """)
    assert (done.stdout, states()) == ("rate_limit\n", ["stopped"])
    assert "ai-provider-diagnostic" in done.stderr


@pytest.mark.parametrize("value", [None, False, "", 0, 429, True, "rate_limit", {"a": 1}], ids=repr)
def test_a_reason_is_read_as_in_an_event_line(value):
    with gwhealth.Recorder() as recorder:
        recorder.record_decision("a/b", fallback_reason=value)
    line = json.dumps({"type": "decision", "modelId": "a/b", "fallbackReason": value})
    subprocess.run([sys.executable, "-m", "gwhealth", "record"], input=line, text=True, check=True)
    ours, lines = column("SELECT fallback_reason FROM decisions")
    assert (ours, bool(ours)) == (lines, bool(value))


def test_a_bad_timestamp_counts_as_now_and_is_logged_once(python):
    done = python("""
        import time
        import gwhealth

        recorder = gwhealth.Recorder()
        for timestamp in (time.monotonic(), time.time() * 1000, float("nan"), object()):
            recorder.record_decision("a/b", timestamp=timestamp)
        """)
    assert count("decisions WHERE at > datetime('now', '-10 minutes')") == 4
    assert done.stderr.count("without its timestamp") == 1


@pytest.mark.parametrize("setup", ["", "import logging; logging.basicConfig()"])
def test_an_unread_log_holds_up_neither_recording_nor_the_exit(setup):
    program = f"""{setup}
import gwhealth
recorder = gwhealth.Recorder()
for _ in range(2000):
    recorder.record_error("a/b", status=500)
recorder.flush(60)"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert count("errors") == 2000


def test_dropped_log_entries_are_counted(python):
    done = python("""
        import logging, threading
        import gwhealth

        entered, released, told = (threading.Event() for _ in range(3))

        class Slow(logging.Handler):
            def emit(self, record):
                entered.set()
                released.wait(60)
                if "dropped" in record.gwhealth:
                    print(record.gwhealth["dropped"])
                    told.set()

        logging.getLogger("gwhealth").addHandler(Slow())
        gwhealth.diagnose()
        entered.wait(60)
        for _ in range(10_007):
            gwhealth.diagnose()
        released.set()
        told.wait(60)
        """)
    assert done.stdout == "7\n"


def test_every_field_reaches_the_store():
    with gwhealth.Recorder(
        model_id="m", provider="p", fallbacks=["f"], worker="w", auth_mode="token"
    ) as recorder:
        recorder.record_decision("a", provider="b", requested_model_id="c", fallback_reason="d")
        recorder.record_error("e", provider="f", status=500, stage="follow_up")
        recorder.announce("n", fallbacks=("g", "h"))
    assert (
        shell("SELECT worker, model_id, provider, requested_model_id, fallback_reason FROM decisions")
        == "w|a|b|c|d"
    )
    assert shell("SELECT model_id, provider, reason, stage FROM errors") == "e|f|server|follow_up"
    assert shell("SELECT model_id, fallbacks FROM announcements ORDER BY at_us") == 'm|["f"]\nn|["g","h"]'
    assert column("SELECT auth_mode FROM workers") == ["token"]

    at = datetime.now(timezone.utc).replace(microsecond=0, second=0)
    with recorder:
        recorder.record_decision("then", timestamp=at)
        recorder.record_error("then", timestamp=at.timestamp())
    for view in ("decisions", "errors"):
        assert column(f"SELECT at_us FROM {view} WHERE model_id = 'then'") == [at.timestamp() * 1e6]


def test_tracks_set_the_wired_flags():
    with gwhealth.Recorder(tracks=["errors"], model_id="a/b"):
        report = gwhealth.Health().deep()
    assert (report["recentErrorTrackingWired"], report["lastRoutingDecisionWired"]) == (True, False)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: gwhealth.Recorder(tracks=["decisions"]), "errors.*routing"),
        (lambda: gwhealth.Recorder(tracks="errors"), "tracks"),
        (lambda: gwhealth.Recorder(model_id="a", fallbacks="b"), "fallbacks"),
        (lambda: gwhealth.Recorder(fallbacks=["b"]), "need a model_id"),
        (lambda: gwhealth.Recorder().record_error(code=500), "'code'"),
        (lambda: gwhealth.Recorder(routes={"chat": ["a", "b"]}), "Route"),
    ],
)
def test_a_programmers_mistake_is_named(mistake, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        mistake()


@pytest.mark.parametrize("name", ["\ud800", b"bytes", object(), "x" * 201, "two\nlines"], ids=type)
def test_an_unfit_name_is_counted_as_other(name):
    with gwhealth.Recorder() as recorder:
        recorder.record_decision(name, provider=name, requested_model_id=name, fallback_reason=name)
        recorder.record_error(name, provider=name, status=429)
    assert shell("SELECT model_id, provider, requested_model_id, fallback_reason FROM decisions") == (
        "other|other|other|unrecognized"
    )
    assert shell("SELECT model_id, provider, reason FROM errors") == "other|other|rate_limit"


def test_threads_count_exactly():
    def work():
        for _ in range(2000):
            recorder.record_decision("a/b")

    with gwhealth.Recorder() as recorder:
        threads = [threading.Thread(target=work) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert recorder.flush(60)
    assert count("decisions") == 16000


def test_a_closed_recorder_ignores_events_until_it_is_started():
    recorder = gwhealth.Recorder()
    assert recorder.close(60)
    recorder.record_decision("ignored")
    recorder.announce("new/model")
    recorder.start()
    recorder.record_decision("kept")
    del recorder
    assert column("SELECT model_id FROM decisions") == ["kept"]
    assert shell("SELECT state, model_id FROM workers ORDER BY started_at") == "stopped|\nstopped|new/model"


def test_starting_is_logged(caplog):
    with caplog.at_level(logging.INFO), gwhealth.Recorder(model_id="a/b", auth_mode="token"):
        [entry] = caplog.records
    assert entry.getMessage().startswith("gateway.started ")
    assert entry.gwhealth == {"modelId": "a/b", "provider": "a", "authMode": "token"}


def test_a_store_fault_is_logged_and_raises_nothing(caplog, tmp_path):
    Path("health.db").write_text("my notes\n" * 100)
    recorder = gwhealth.Recorder()
    recorder.record_decision("a/b")
    assert not recorder.flush(0.05)
    assert "not a gwhealth store" in recorder.fault
    assert "not a gwhealth store" in caplog.text
    assert not recorder.close(0)
    assert str(tmp_path) not in caplog.text


def test_other_threads_run_while_a_flush_waits():
    with gwhealth.Recorder() as recorder:
        outcomes = []
        flusher = threading.Thread(target=lambda: outcomes.append(recorder.flush(60)))
        with write_lock_held():
            recorder.record_decision("a/b")
            flusher.start()
            eventually(lambda: recorder.fault)
            assert not outcomes
        flusher.join()
    assert (outcomes, count("decisions")) == ([True], 1)


def test_the_hosts_own_sqlite_hides_no_commit():
    with gwhealth.Recorder() as recorder:
        for expected in range(100, 600, 100):
            for _ in range(100):
                recorder.record_decision("a/b")
            assert recorder.flush(60)
            # Each of these would delete the WAL on closing, if it believed itself the last user.
            assert shell("SELECT count(*) FROM decisions") == str(expected)
            connection = sqlite3.connect("health.db", timeout=60)
            assert connection.execute("SELECT count(*) FROM decisions").fetchall() == [(expected,)]
            connection.close()
            for file in ("health.db", "health.db-shm"):
                Path(file).read_bytes()
        assert "store_reset" not in str(gwhealth.Health().deep())
    assert shell("SELECT count(*) FROM decisions; PRAGMA integrity_check") == "500\nok"


def test_the_hosts_own_sqlite_may_read_while_two_processes_write(python):
    python("""
        import contextlib, os, sqlite3, threading
        import gwhealth

        recorder = gwhealth.Recorder()
        os.fork()

        def write():
            for _ in range(3000):
                recorder.record_decision("a/b")
                assert recorder.flush(60)

        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive():
            connection = sqlite3.connect("health.db", timeout=60)
            # Its own locks are as void as ours, so its read may fail.
            with contextlib.suppress(sqlite3.Error):
                connection.execute("SELECT count(*) FROM workers").fetchall()
            connection.close()
        """)
    assert shell("SELECT count(*) FROM decisions; PRAGMA integrity_check") == "6000\nok"


def test_a_fork_leaves_the_hosts_own_sqlite_no_moment_to_delete_the_wal(python):
    python("""
        import os, sqlite3
        import gwhealth

        recorder = gwhealth.Recorder()
        if os.fork() == 0:
            os._exit(0)
        connection = sqlite3.connect("health.db")
        connection.execute("SELECT count(*) FROM workers").fetchall()
        connection.close()
        recorder.record_decision("a/b")
        assert recorder.flush(60)
        """)
    assert shell("SELECT count(*), (SELECT reset_us FROM _store) FROM decisions") == "1|"


@pytest.mark.parametrize(
    "sql",
    ["DELETE FROM errors", "ATTACH 'other.db' AS other", "SELEC 1", "SELECT ?", "SELECT 1 AS a, 2 AS a"],
)
def test_a_query_can_only_read(sql):
    with gwhealth.Recorder(), pytest.raises(gwhealth.StoreError):
        gwhealth.Health().query(sql)


def test_reading_creates_no_store():
    Path("gateway.json").write_text('{agents: {defaults: {model: "a/b"}}, models: {providers: {a: {}}}}')
    health = gwhealth.Health(config="gateway.json")
    assert (health.deep()["status"], health.deep()["modelId"]) == ("degraded", "a/b")
    with pytest.raises(gwhealth.StoreError, match="no store yet"):
        health.query("SELECT 1")
    assert not health.path.exists()
