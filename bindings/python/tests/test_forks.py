import pytest

from support import column, count, shell, states


def test_exit_flushes(python):
    python("""
        import gwhealth
        recorder = gwhealth.Recorder()
        for _ in range(5000):
            recorder.record_decision("a/b")
        """)
    assert (count("decisions"), states()) == (5000, ["stopped"])


def test_children_forked_under_load_outlive_their_parent(python):
    python("""
        import os, sys, threading, time
        import gwhealth

        recorder, health = gwhealth.Recorder(model_id="old/model"), gwhealth.Health()
        recorder.announce("new/model")
        parent_is_gone, parent = os.pipe()

        def load():
            for _ in range(1000):
                recorder.record_decision("parent")
                assert health.deep()["status"] == "ok"
                assert health.query("SELECT 1")

        loader = threading.Thread(target=load)
        loader.start()
        for _ in range(4):
            if os.fork() == 0:
                os.close(parent)
                for _ in range(2):
                    for _ in range(250):
                        recorder.record_decision("child")
                    assert recorder.flush(60)
                    os.read(parent_is_gone, 1)
                assert health.query("SELECT 1 FROM workers WHERE pid = ?", [os.getpid()])
                sys.exit()
        loader.join()
        """)
    assert shell("SELECT model_id, count(*) FROM decisions GROUP BY 1") == "child|2000\nparent|1000"
    assert (
        shell("SELECT state, model_id, count(DISTINCT name) FROM workers GROUP BY 1, 2")
        == "stopped|new/model|5"
    )
    assert shell("PRAGMA integrity_check") == "ok"


def test_threads_may_fork_at_once(python):
    python("""
        import os
        from concurrent.futures import ThreadPoolExecutor
        import gwhealth

        recorder = gwhealth.Recorder()

        def fork(_):
            recorder.record_decision("parent")
            if (pid := os.fork()) == 0:
                recorder.record_decision("child")
                os._exit(not recorder.close(20))
            return os.waitpid(pid, 0)[1]

        with ThreadPoolExecutor(4) as pool:
            assert not any(pool.map(fork, range(24)))
        """)
    assert count("decisions") == 48


def test_a_parent_that_daemonises_loses_nothing(python):
    python("""
        import os
        import gwhealth

        recorder = gwhealth.Recorder()
        for _ in range(3):
            for _ in range(100):
                recorder.record_decision("a/b")
            if os.fork():
                os._exit(0)
        recorder.record_decision("a/b")
        """)
    assert count("decisions") == 301


def test_a_helper_that_records_nothing_is_no_worker(python):
    python("""
        import multiprocessing, os, subprocess
        import gwhealth

        recorder = gwhealth.Recorder()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(abs, range(9))
        subprocess.run(["true"], preexec_fn=os.getpid)
        if os.fork() == 0:
            recorder.flush()
            os._exit(0)
        recorder.record_decision("a/b")
        """)
    assert (count("decisions"), states()) == (1, ["stopped"])


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("made", ["before", "within"])
def test_a_multiprocessing_child_loses_nothing(python, method, made):
    program = """
        import functools, multiprocessing, sys

        @functools.cache
        def recorder():
            import gwhealth
            return gwhealth.Recorder()

        def work():
            for _ in range(500):
                recorder().record_decision("a/b")

        if sys.argv[2] == "before":
            recorder()
        if __name__ == "__main__":
            for _ in range(2):
                multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
        """
    python(program, method, made)
    assert count("decisions") == 1000
    assert column("SELECT DISTINCT state FROM workers WHERE name IN (SELECT worker FROM decisions)") == [
        "stopped"
    ]


def test_a_child_forked_without_the_hooks_refuses_and_says_so(python):
    done = python("""
        import ctypes, os
        import gwhealth

        recorder = gwhealth.Recorder()
        recorder.record_decision("parent")
        assert recorder.flush(60)
        if ctypes.PyDLL(None).fork() == 0:
            recorder.record_decision("child")
            while not recorder.fault:
                recorder.flush(0.1)
            print(recorder.flush(1), recorder.fault, flush=True)
            os._exit(0)
        os.wait()
        recorder.record_decision("parent")
        """)
    assert done.stdout.startswith("False this process was forked")
    assert "this process was forked" in done.stderr
    assert column("SELECT model_id FROM decisions") == ["parent", "parent"]
