import contextlib
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

import gwhealth
from support import blocks, column, count, eventually, shell, states

WSGI = """
import gwhealth

recorder = gwhealth.Recorder(tracks=["errors", "routing"], model_id="a/b")
recorder.record_decision("preloaded")

def app(environ, start_response):
    recorder.record_error("a/b", status=429)
    recorder.record_decision("c/d", fallback_reason="rate_limit")
    start_response("200 OK", [])
    return []
"""


@contextlib.contextmanager
def serving(source, command):
    """Gives a client, and then stops the server as an orchestrator would."""
    Path("gateway.py").write_text(source)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [sys.executable, "-m", *command.format(fd=listener.fileno()).split(), "gateway:app"]
        environment = os.environ | {"HOME": os.getcwd()}
        server = subprocess.Popen(arguments, pass_fds=[listener.fileno()], env=environment)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # This process has closed its listener, or it would be taken for a relay.
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client
    finally:
        server.terminate()
        server.wait(60)


def live_pids():
    with contextlib.suppress(gwhealth.StoreError):
        return set(column("SELECT pid FROM workers WHERE state = 'live'"))
    return set()


@pytest.mark.parametrize("worker_class", ["sync", "gthread"])
def test_gunicorn_with_preload_counts_exactly(worker_class):
    def send(requests):
        with ThreadPoolExecutor(6) as pool:
            assert all(pool.map(lambda _: client.get("/").is_success, range(requests)))

    with serving(WSGI, f"gunicorn --preload -w 3 -k {worker_class} -b fd://{{fd}}") as client:
        eventually(lambda: len(live_pids()) == 3)
        assert states() == ["stopped", "live", "live", "live"]
        send(200)
        eventually(lambda: count("decisions") == 201)
        os.kill(live_pids().pop(), signal.SIGKILL)
        eventually(lambda: count("workers") == 5)
        client.headers["Connection"] = "close"
        send(200)
    assert (count("errors"), count("decisions"), states().count("stopped")) == (400, 401, 4)
    assert shell("PRAGMA integrity_check") == "ok"


def test_the_manuals_app_follows_the_access_rule_and_stops_cleanly(monkeypatch):
    monkeypatch.setenv("GWHEALTH_TOKEN", "secret")
    with serving(blocks("python")[-1], "uvicorn --fd {fd}") as client:
        response = client.get("/health/deep")
        assert (response.status_code, response.json()["modelId"]) == (200, "openai/gpt-5.4")
        assert response.headers["Cache-Control"] == "no-store"
        for foreign in ({"Host": "example.com"}, {"Origin": "https://example.com"}, {"X-Real-IP": "::1"}):
            refusal = client.get("/health/deep", headers=foreign | {"Authorization": "Bearer wrong"})
            assert (refusal.status_code, refusal.content) == (401, b"")
            assert client.get("/health/deep", headers=foreign | {"Authorization": "Bearer secret"}).is_success
        for path, kind in (
            ("models", "application/json"),
            ("ui?since=1h", "text/html"),
            ("metrics", "text/plain"),
        ):
            assert client.get(f"/health/{path}").headers["Content-Type"].startswith(kind)
            assert client.get(f"/health/{path}", headers={"Via": "proxy"}).status_code == 401
        assert client.head("/health/deep").is_success
        assert client.get("/openapi.json").is_success
    assert states() == ["stopped"]


def test_the_app_stands_alone():
    source = "import gwhealth\napp = gwhealth.HealthApp(token='secret', require_token=True)"
    with serving(source, "uvicorn --lifespan on --fd {fd}") as client:
        assert client.get("/health/deep").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        response = client.get("/health/deep")
        assert (response.status_code, response.json()["status"]) in [(503, "fail"), (200, "degraded")]
        assert (client.post("/health/deep").status_code, client.get("/").status_code) == (405, 404)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another user")
@pytest.mark.parametrize(("trust_local", "status"), [(False, b"401"), (True, b"200")])
def test_another_local_user_is_admitted_only_when_trusted(trust_local, status):
    source = f"""import gwhealth
app = gwhealth.HealthApp(recorder=gwhealth.Recorder(model_id="a/b"), trust_local={trust_local})"""
    with serving(source, "uvicorn --fd {fd}") as client:
        assert client.get("/health/deep").is_success
        curl = ["curl", "-qs", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}"]
        url = str(client.base_url.join("/health/deep"))
        assert subprocess.run([*curl, url], user=65534, cwd="/", capture_output=True).stdout == status


def test_a_worker_is_live_only_while_its_event_loop_runs():
    source = """import os, time
import gwhealth

async def hang(scope, receive, send):
    if scope["type"] == "lifespan":
        return await gwhealth.HealthApp()(scope, receive, send)
    while not os.path.exists("released"):
        time.sleep(0.1)
    await gwhealth.HealthApp()(scope, receive, send)

app = gwhealth.HealthApp(hang, recorder=gwhealth.Recorder(model_id="a/b"))"""
    with serving(source, "uvicorn --fd {fd}") as client, ThreadPoolExecutor() as pool:
        assert client.get("/health/deep").json()["workers"]["live"] == 1
        pool.submit(client.get, "/")
        try:
            eventually(lambda: gwhealth.Health().deep()["workers"]["live"] == 0)
        finally:
            Path("released").touch()
        eventually(lambda: gwhealth.Health().deep()["workers"]["live"] == 1)
