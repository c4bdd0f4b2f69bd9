"""Notifying and shipping are each done by one process of a store. A child takes over from its parent."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from support import eventually

# The parent has had the duty for a while when it forks, and then dies with no clean-up.
PROGRAM = """
    import os, sys, time
    import gwhealth

    def wait_for(name):
        deadline = time.monotonic() + 120
        while not os.path.exists(name) and time.monotonic() < deadline:
            time.sleep(0.1)

    routes = {"x": "c/d", "y": "e/f"}
    recorder = gwhealth.Recorder(tracks=["errors", "routing"], model_id="a/b", routes=routes)
    recorder.record_error("c/d", route="x", status=401)
    wait_for("fork")
    if os.fork():
        os._exit(0)
    recorder.record_error("e/f", route="y", status=401)
    wait_for("exit")
    """


def run_through_a_fork(python, models):
    """`models` gives those that have been heard of."""

    def direct():
        try:
            eventually(lambda: "c/d" in models())
            Path("fork").touch()
            eventually(lambda: "e/f" in models())
        finally:
            Path("fork").touch()
            Path("exit").touch()

    director = threading.Thread(target=direct)
    director.start()
    python(PROGRAM)
    director.join()
    assert models() == ["c/d", "e/f"]


def test_notifications_go_on_in_a_child(python, monkeypatch):
    messages = {}

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages[message["id"]] = message["changes"]
            self.send_response(204)
            self.end_headers()

    def models():
        changes = [change for changes in list(messages.values()) for change in changes]
        return [change["modelId"] for change in changes if change.get("modelId") in ("c/d", "e/f")]

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("GWHEALTH_NOTIFY", f"webhook=http://127.0.0.1:{receiver.server_port}/")
        run_through_a_fork(python, models)
        receiver.shutdown()


@pytest.fixture
def postgres():
    """The URL of a server of this test's own. It refuses to run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        pytest.skip("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = os.geteuid() or 65534
        os.chown(folder, user, -1)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([programs / "initdb", "-D.", "-Ugw", "-Atrust", "--no-sync"], check=True, **options)
        start = [programs / "postgres", "-D.", "-F", "-h127.0.0.1", f"-p{port}", f"-k{folder}"]
        with subprocess.Popen(start, **options) as server:
            try:
                yield f"postgresql://gw@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)


def test_shipping_goes_on_in_a_child(python, monkeypatch, postgres):
    def models():
        command = ["psql", "-XAt", postgres, "-c", "SELECT model_id FROM gwhealth.errors ORDER BY 1"]
        return subprocess.run(command, capture_output=True, text=True).stdout.split()

    monkeypatch.setenv("GWHEALTH_FLEET", postgres)
    run_through_a_fork(python, models)
