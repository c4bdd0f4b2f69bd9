"""The real LiteLLM proxy with two workers and its default retries and cooldowns, against the mock provider.

scripts/e2e-litellm runs it. Starting LiteLLM is slow, so the scenarios share one proxy: each has model groups
of its own, and they run side by side. The other tests run in order; the last ones kill a worker and stop it.
"""

import json
import os
import re
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from litellm_gateway import CASES, PAGE, Gateway, Receiver, config
from litellm_proxy import MASTER_KEY, TOKEN
from litellm_scenarios import SCENARIOS, TIMED_SCENARIOS, a_stream_that_stays_frozen_is_stuck, one_request
from mock_provider import MockProvider
from support import wait_for


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with MockProvider() as mock, ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        receiver.messages = []
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        notify = f"webhook=http://127.0.0.1:{receiver.server_port}/MARKER-hook"
        folder = tmp_path_factory.mktemp("litellm")
        with Gateway(folder, mock, config(mock), workers=2, GWHEALTH_NOTIFY=notify) as gateway:
            gateway.messages = receiver.messages
            yield gateway


@pytest.fixture(scope="module")
def running(gateway, request):
    """Starts the scenarios and cases that were selected, and gives their futures by name."""
    selected = " ".join(item.name for item in request.session.items)
    runs = [run for run in SCENARIOS if f"[{run.__name__}]" in selected]
    runs += [a_stream_that_stays_frozen_is_stuck] * ("while_a_call_is_stuck" in selected)
    cases = [case for case in CASES if f"[{case.name}]" in selected]
    with ThreadPoolExecutor(len(runs) + 1) as scenarios, ThreadPoolExecutor(8) as pool:
        # LiteLLM 1.100 nests all recent failures, and a Gemini call that copies them can take minutes.
        first = {case.name: pool.submit(one_request, gateway, case) for case in cases if case.api == "gemini"}
        wait(first.values())
        futures = first | {run.__name__: scenarios.submit(run, gateway) for run in runs}
        rest = [case for case in cases if case.name not in first]
        yield futures | {case.name: pool.submit(one_request, gateway, case) for case in rest}


def test_the_report_is_wired_before_any_request(gateway):
    assert wait_for(lambda: gateway.health.deep()["workers"]["live"] == 2)
    command = re.search(r"^curl .*", PAGE, re.M)[0]
    report = json.loads(subprocess.check_output([*command.split(), "--silent", "--noproxy", "*"]))
    assert (report["verdict"], report["warnings"], report["recentErrorCount"]) == ("ok", [], 0)
    assert (report["modelId"], report["fallbacks"]) == ("openai/good-main", ["openai/good-backup"])
    assert report["recentErrorTrackingWired"]
    assert report["lastRoutingDecisionWired"]
    assert gateway.health.path.parent == gateway.folder / ".local/state/gwhealth"


def test_every_route_is_announced(gateway):
    routes = json.loads(gateway.health.query("SELECT routes FROM announcements")[0]["routes"])
    assert set(routes) == {entry["model_name"] for entry in config(gateway.mock)["model_list"]} | {"nickname"}
    assert routes["two-hops"]["fallbacks"] == ["openai/e429-middle", "openai/good-backup"]


@pytest.mark.parametrize("path", ["deep", "models", "ui", "metrics"])
def test_a_route_admits_local_callers_and_the_token(gateway, path):
    def get(**headers):
        return gateway.client.get(f"/health/{path}", headers=headers)

    local = [
        "curl",
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        str(gateway.client.base_url.join(f"/health/{path}")),
    ]
    assert subprocess.check_output(local)
    assert (get(Via="proxy").status_code, get(Via="proxy").content) == (401, b"")
    assert get(Via="proxy", Authorization=f"Bearer {TOKEN}").status_code == 200


def test_litellms_own_routes_still_work(gateway):
    assert [gateway.client.get(path).status_code for path in ("/routes", "/health/readiness")] == [200, 200]


@pytest.mark.parametrize("name", [case.name for case in CASES] + [run.__name__ for run in SCENARIOS])
def test_scenario(running, name):
    running[name].result()


@pytest.mark.parametrize("scenario", TIMED_SCENARIOS)
def test_timed_scenario(gateway, scenario):
    scenario(gateway)


def test_the_page_works_in_a_browser(gateway):
    visit = Path(__file__).parents[1] / "browser/visit.mjs"
    subprocess.run(["node", visit, str(gateway.client.base_url.join("/health/ui"))], check=True, timeout=300)


def test_a_killed_worker_is_replaced_while_a_call_is_stuck(gateway, running):
    holders = "SELECT worker FROM waiting WHERE route = 'freeze-stuck'"
    os.kill(
        gateway.health.query(f"SELECT pid FROM workers WHERE name NOT IN ({holders})")[0]["pid"],
        signal.SIGKILL,
    )
    gateway.await_starts(3)
    running[a_stream_that_stays_frozen_is_stuck.__name__].result()


def test_all_counts_equal_the_mocks(gateway, running):
    def ours(view):
        rows = gateway.health.query(f"SELECT model_id FROM {view}")
        counts = Counter(row["model_id"].partition("/")[2] for row in rows)
        # These calls may end before they reach the mock.
        del counts["refused"], counts["hang-timeout"]
        return counts

    def theirs(outcome):
        counts = Counter()
        for name, count in gateway.mock.counts()[outcome].items():
            region = re.fullmatch(r"\w+-(\d+)-\w+-\1", name)
            counts["*" if "MARKER" in name else f"regional-{region[1]}" if region else name] += count
        del counts["e401-ignored"], counts["hang-timeout"]
        return counts

    assert ours("errors") == theirs("failed")
    # One client left before its answer was complete.
    assert ours("decisions") == theirs("answered") - Counter(["endless"])
    assert len(gateway.health.query("SELECT DISTINCT worker FROM decisions")) == 2


def test_workers_stop_cleanly_and_nothing_has_leaked(gateway):
    served = "".join(gateway.get_health(path).text for path in ("deep", "models", "ui", "metrics"))
    # Older versions go on waiting for a hanging call whose client has left, and would not stop.
    gateway.mock.behave({"hang": "good", "hang-stream": "good"})
    gateway.mock.is_hanging_up = True
    gateway.process.terminate()
    gateway.process.wait(120)
    assert [row["state"] for row in gateway.health.query("SELECT state FROM workers")].count("stopped") == 2

    ours = [line for line in gateway.log().splitlines() if re.search(r" gwhealth\S* [A-Z]+ ", line)]
    errors = len(gateway.health.query("SELECT 1 FROM errors"))
    assert [sum(entry in line for line in ours) for entry in ("ai-provider-diagnostic", "call failed")] == [
        errors
    ] * 2
    assert any('"modelId": "openai/regional-500", "deployment": "west-500"' in line for line in ours)
    assert not [line for line in ours if "cannot" in line]
    stored = b"".join(file.read_bytes() for file in gateway.health.path.parent.iterdir() if file.is_file())
    for secret in ("MARKER", MASTER_KEY, TOKEN):
        assert (
            secret.encode() not in stored + (served + "".join(ours) + json.dumps(gateway.messages)).encode()
        )
