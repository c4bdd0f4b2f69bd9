"""The real LiteLLM proxy with two workers, against the mock provider. scripts/e2e-litellm runs it.

The tests share one proxy and run in order; the last ones kill a worker and stop it.
"""

import contextlib
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

import gwhealth
from mock_provider import MockProvider

PAGE = (Path(__file__).parents[2] / "docs/litellm.md").read_text()
MASTER_KEY, TOKEN = f"sk-{secrets.token_hex(24)}", secrets.token_hex(16)
PORT, CLOSED_PORT = 4000, 9
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
SINGLES = (
    "e429 e500 e401 e400 e429-mid e500-hop e500-doomed e503 e500-then flaky diesearly dieslate errorevent"
)
BRIDGED = ("good", "e500", "diesearly", "dieslate")
FALLBACKS = {
    **{
        name: ["backup"] for name in ("main", "e429", "e500", "e401", "e400", "refused", "timeout", "limited")
    },
    **{name: ["backup"] for name in ("diesearly", "dieslate", "errorevent")},
    **{f"{name}-bridged": ["good-bridged"] for name in BRIDGED[1:]},
    "e500-hop": ["e429-mid", "backup"],
    "e500-doomed": ["e503"],
    "e500-then": ["dieslate"],
    "diesearly-twice": ["diesearly", "backup"],
}


def config(mock):
    def entry(name, model, /, **params):
        base = {"model": f"openai/{model}", "api_base": mock.url, "api_key": "MARKER-key"}
        return {"model_name": name, "litellm_params": base | params}

    models = [
        entry("main", "good"),
        entry("backup", "good-backup"),
        entry("default", "good-default"),
        entry("pool", "good-a"),
        entry("pool", "good-b"),
        entry("ordered", "e500-first", order=1),
        entry("ordered", "good-second", order=2),
        entry("refused", "refused", api_base=f"http://127.0.0.1:{CLOSED_PORT}/v1"),
        entry("timeout", "slow-timeout", timeout=0.5),
        entry("limited", "good-limited") | {"model_info": {"max_input_tokens": 1}},
        entry("slow", "slow"),
        entry("wild/*", "*"),
        # This provider has only chat completions, so LiteLLM bridges the other APIs to that.
        *(entry(f"{name}-bridged", "", model=f"custom_openai/{name}-bridged") for name in BRIDGED),
        *(entry(name, name) for name in [*SINGLES.split(), "diesearly-twice"]),
    ]
    router = {
        "num_retries": 1,
        "disable_cooldowns": True,
        "enable_pre_call_checks": True,
        "fallbacks": [{name: targets} for name, targets in FALLBACKS.items()],
        "default_fallbacks": ["default"],
        "model_group_alias": {"nickname": "pool"},
    }
    documented = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    return documented | {"model_list": models, "router_settings": router}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


class Gateway:
    def __init__(self, folder, mock):
        self.folder, self.mock, self.log = folder, mock, folder / "litellm.log"
        (folder / "config.yaml").write_text(yaml.safe_dump(config(mock)))
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "GWHEALTH_TOKEN": TOKEN,
            "LITELLM_MASTER_KEY": MASTER_KEY,
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_TELEMETRY_DISABLED": "true",
            "INITIAL_RETRY_DELAY": "0.01",
            "JITTER": "0.01",
            **{f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE},
        }
        # With a shorter health check, uvicorn kills workers that are still starting on a busy machine.
        options = f"--host 127.0.0.1 --port {PORT} --num_workers 2 --timeout_worker_healthcheck 90"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("litellm"), "--config", "config.yaml", *options.split()],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # A new connection for each request, so that both workers get some.
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{PORT}",
            headers={"Authorization": f"Bearer {MASTER_KEY}", "Connection": "close"},
            timeout=120,
            trust_env=False,
        )

    def await_starts(self, count):
        def started():
            return self.log.read_text().count("Application startup complete") >= count

        wait_for(lambda: started() or self.process.poll() is not None, 600)
        assert started(), self.log.read_text()[-4000:]
        assert wait_for(lambda: self.log.read_text().count("gateway.started") >= count)
        self.health = gwhealth.Health(re.search(r'recording to \{"db": "(.*?)"', self.log.read_text())[1])

    def chat(self, model, headers=None, **fields):
        messages = [{"role": "user", "content": f"MARKER-prompt {secrets.token_hex(4)}"}]
        body = {"model": model, "messages": messages, **fields}
        return self.client.post("/chat/completions", json=body, headers=headers)

    def rows(self, view, columns):
        return Counter(tuple(row.values()) for row in self.health.query(f"SELECT {columns} FROM {view}"))

    def recorded(self):
        errors = self.rows("errors", "model_id, reason, status, failure")
        # Whether and when LiteLLM reports a stream that its client left is its own affair.
        decisions = "decisions WHERE model_id != 'openai/slow'"
        return errors, self.rows(decisions, "model_id, requested_model_id, fallback_reason")

    def assert_records(self, action, errors, decisions):
        """A row that comes late, and should not have come at all, fails the next test or the totals."""
        before = self.recorded()
        result = action()
        expected = [Counter(errors), Counter(decisions)]

        def added():
            return [now - then for now, then in zip(self.recorded(), before, strict=True)]

        wait_for(lambda: added() == expected)
        assert added() == expected
        return result

    def assert_counts_equal_the_mocks(self):
        def ours():
            # The mock never hears of a refused call, and does not know that it was too slow.
            rows = self.health.query("SELECT model_id FROM errors WHERE failure != 'transport'")
            return Counter(row["model_id"].partition("/")[2] for row in rows)

        def theirs():
            failed = Counter(self.mock.counts()["failed"])
            for name in [name for name in failed if "MARKER" in name]:
                failed["*"] += failed.pop(name)
            return failed

        wait_for(lambda: ours() == theirs())
        assert ours() == theirs()
        assert self.client.get("/health/deep").json()["recentErrorCount"] == self.recorded()[0].total()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"], "run scripts/e2e-litellm"
    with MockProvider() as mock:
        gateway = Gateway(tmp_path_factory.mktemp("litellm"), mock)
        try:
            gateway.await_starts(2)
            yield gateway
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(gateway.process.pid, signal.SIGKILL)
            gateway.process.wait()


def is_up(interface):
    return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))


def http(model, reason, status, times=2):
    return [(f"openai/{model}", reason, status, "http")] * times


def broken(model, reason="transport"):
    return [(f"openai/{model}", reason, None, "stream")]


def answer(model, requested=None, reason=None):
    return [(f"openai/{model}", f"openai/{requested or model}", reason)]


def unreachable(model):
    return [(f"openai/{model}", "transport", None, "transport")] * 2


def backup(requested, reason):
    return answer("good-backup", requested, reason)


WHOLE_OR_STREAMED = {
    "main": ([], answer("good")),
    "e429": (http("e429", "rate_limit", 429), backup("e429", "rate_limit")),
    "e500": (http("e500", "server", 500), backup("e500", "server")),
    "e401": (http("e401", "authentication", 401, 1), backup("e401", "authentication")),
    "e400": (http("e400", "invalid_request", 400, 1), backup("e400", "invalid_request")),
    "refused": (unreachable("refused"), backup("refused", "transport")),
    "flaky": (http("flaky", "server", 500, 1), answer("flaky")),
    "e500-hop": (
        http("e500-hop", "server", 500) + http("e429-mid", "rate_limit", 429),
        backup("e500-hop", "server"),
    ),
    "e500-doomed": (http("e500-doomed", "server", 500) + http("e503", "server", 503), []),
    "ordered": (http("e500-first", "server", 500), answer("good-second", "e500-first", "server")),
    "limited": ([], backup("good-limited", "unavailable")),
    "MARKER-typo": ([], [("openai/good-default", "other", "unknown_model")]),
    "wild/good-MARKER": ([], answer("*")),
    "wild/e401-MARKER": (http("*", "authentication", 401, 1), answer("good-default", "*", "authentication")),
}
STREAMED = {
    "diesearly": (broken("diesearly") * 2, backup("diesearly", "transport")),
    "diesearly-twice": (
        broken("diesearly-twice") * 2 + broken("diesearly") * 2,
        backup("diesearly-twice", "transport"),
    ),
    "dieslate": (broken("dieslate"), []),
    "errorevent": (broken("errorevent", "server"), []),
    "e500-then": (http("e500-then", "server", 500) + broken("dieslate"), []),
}
CASES = [
    *((model, stream, *rows) for model, rows in WHOLE_OR_STREAMED.items() for stream in (False, True)),
    *((model, True, *rows) for model, rows in STREAMED.items()),
]


def test_the_report_is_wired_before_any_request(gateway):
    assert wait_for(lambda: gateway.health.deep()["workers"]["live"] == 2)
    command = re.search(r"^curl .*", PAGE, re.M)[0]
    report = json.loads(subprocess.check_output([*command.split(), "--silent", "--noproxy", "*"]))
    assert (report["status"], report["warnings"], report["recentErrorCount"]) == ("ok", [], 0)
    assert (report["modelId"], report["fallbacks"]) == ("openai/good", ["openai/good-backup"])
    assert report["recentErrorTrackingWired"]
    assert report["lastRoutingDecisionWired"]
    assert gateway.health.path.parent == gateway.folder / ".local/state/gwhealth"
    assert gateway.health.path.name.startswith("litellm-")


def test_a_forwarded_caller_needs_the_token(gateway):
    forwarded = {"X-Forwarded-For": "127.0.0.1"}
    refusal = gateway.client.get("/health/deep", headers=forwarded)
    assert (refusal.status_code, refusal.content) == (401, b"")
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert gateway.client.get("/health/deep", headers=forwarded | bearer).status_code == 200


def test_litellms_own_route_listings_still_work(gateway):
    assert [gateway.client.get(path).status_code for path in ("/routes", "/openapi.json")] == [200, 200]


def test_a_healthy_pool_is_no_drift(gateway):
    for name in ["pool", "nickname"] * 12:
        assert gateway.chat(name).status_code == 200
    assert wait_for(lambda: gateway.recorded()[1].total() == 24)
    assert set(gateway.recorded()[1]) == {*answer("good-a"), *answer("good-b")}
    assert gateway.health.deep()["warnings"] == []


@pytest.mark.parametrize(
    ("model", "stream", "errors", "decisions"), CASES, ids=[f"{case[0]}-{case[1]}" for case in CASES]
)
def test_each_attempt_is_recorded_once(gateway, model, stream, errors, decisions):
    gateway.assert_records(lambda: gateway.chat(model, stream=stream), errors, decisions)
    gateway.assert_counts_equal_the_mocks()


def test_a_timeout_has_no_invented_status(gateway):
    rows = unreachable("slow-timeout"), backup("slow-timeout", "transport")
    gateway.assert_records(lambda: gateway.chat("timeout"), *rows)


@pytest.mark.parametrize("path", ["messages", "responses"])
@pytest.mark.parametrize(("name", "stream"), [("e500", False), *((name, True) for name in BRIDGED)])
def test_a_bridged_api_is_counted_once(gateway, path, name, stream):
    prompt = {"messages": [{"role": "user", "content": "MARKER"}], "max_tokens": 9}
    body = {"model": f"{name}-bridged", "stream": stream} | (
        prompt if path == "messages" else {"input": "MARKER"}
    )
    gateway.client.post(f"/v1/{path}", json=body)

    def answers():
        sql = "SELECT 1 FROM decisions WHERE model_id = 'custom_openai/good-bridged'"
        return len(gateway.health.query(sql)) - gateway.mock.counts()["answered"].get("good-bridged", 0)

    assert wait_for(lambda: answers() == 0)
    gateway.assert_counts_equal_the_mocks()


def test_embeddings_are_counted(gateway):
    gateway.assert_records(
        lambda: gateway.client.post("/v1/embeddings", json={"model": "e401", "input": "MARKER"}),
        *WHOLE_OR_STREAMED["e401"],
    )


def test_a_client_that_leaves_is_no_error(gateway):
    errors = gateway.recorded()[0]
    body = {"model": "slow", "messages": [{"role": "user", "content": "MARKER"}], "stream": True}
    headers = {"x-litellm-call-id": "left"}
    with gateway.client.stream("POST", "/chat/completions", json=body, headers=headers) as response:
        next(response.iter_lines())
    assert gateway.chat("slow", headers=headers).status_code == 200
    time.sleep(1)
    assert gateway.recorded()[0] == errors


def crowd(gateway):
    """Many at once, all with one call id, and with the tag that marks LiteLLM's health checks."""
    headers, metadata = {"x-litellm-call-id": "same"}, {"tags": ["litellm-internal-health-check"]}
    cases = [case for case in CASES if case[0] != "limited"] * 2

    def send_all():
        with ThreadPoolExecutor(8) as pool:
            list(
                pool.map(
                    lambda case: gateway.chat(case[0], headers, stream=case[1], metadata=metadata), cases
                )
            )

    gateway.assert_records(send_all, *([row for case in cases for row in case[kind]] for kind in (2, 3)))
    gateway.assert_counts_equal_the_mocks()


def test_counts_are_exact_in_a_crowd_and_after_a_kill(gateway):
    crowd(gateway)
    assert len(gateway.rows("errors", "worker")) == 2
    os.kill(gateway.health.query("SELECT pid FROM workers")[0]["pid"], signal.SIGKILL)
    gateway.assert_counts_equal_the_mocks()
    gateway.await_starts(3)
    crowd(gateway)


def test_health_checks_and_bad_keys_are_ignored(gateway):
    def noise():
        failed = gateway.mock.counts()["failed"]["e401"]
        gateway.client.get("/health", params={"model": "e401"})
        gateway.client.get("/health", params={"model": "backup"})
        assert gateway.mock.counts()["failed"]["e401"] > failed
        assert gateway.chat("main", headers={"Authorization": "Bearer sk-MARKER"}).is_client_error
        gateway.chat("e401", api_key="MARKER-own-key", disable_fallbacks=True)
        gateway.chat("main")
        time.sleep(1)

    gateway.assert_records(noise, [], answer("good"))


def test_workers_stop_cleanly_and_nothing_has_leaked(gateway):
    report = gateway.client.get("/health/deep").text
    gateway.process.terminate()
    gateway.process.wait(120)
    assert gateway.rows("workers", "stopped_at IS NOT NULL") == {(1,): 2, (0,): 1}

    ours = [line for line in gateway.log.read_text().splitlines() if re.search(r" gwhealth\S* [A-Z]+ ", line)]
    assert sum("ai-provider-diagnostic" in line for line in ours) == gateway.recorded()[0].total()
    assert not [line for line in ours if "cannot" in line]
    stored = b"".join(file.read_bytes() for file in gateway.health.path.parent.iterdir())
    for secret in ("MARKER", MASTER_KEY, TOKEN):
        assert secret.encode() not in stored + report.encode() + "".join(ours).encode()
