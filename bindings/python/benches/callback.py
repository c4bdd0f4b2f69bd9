"""Runs the real LiteLLM proxy with both gwhealth's callback and LiteLLM's `prometheus`, and compares them.

`stopwatch.py` sums the time inside each, within the proxy. The median of several rounds counts.
"""

import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from litellm_proxy import MASTER_KEY, TOKEN, Proxy
from mock_provider import MockProvider

ROUNDS, REQUESTS, PROBES = 5, 30, 300
CONVERSATION = [{"role": role, "content": "word " * 100} for role in ("user", "assistant") * 5][:-1]
# The path, the group, whether it streams, and the target.
ROWS = [
    ("an answer", "good-1", False, 5),
    ("a streamed answer", "good-1", True, 5),
    ("an answer, 200 deployments", "good-200", False, 5),
    ("a failure", "e500-1", False, 2),
    ("a failure, 200 deployments", "e500-200", False, 2),
]


def config(mock: MockProvider) -> dict[str, Any]:
    models = [
        {
            "model_name": f"{behaviour}-{size}",
            "litellm_params": {"model": f"openai/{behaviour}", "api_base": mock.url, "api_key": f"key-{n}"},
        }
        for behaviour in ("good", "e500")
        for size in (1, 200)
        for n in range(size)
    ]
    return {
        "model_list": models,
        "litellm_settings": {"callbacks": ["gwhealth.litellm", "prometheus", "stopwatch.callback"]},
        # So that each failed request is one failed call.
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }


def microseconds_in_hooks(proxy: Proxy, group: str, stream: bool) -> tuple[float, float]:
    before = proxy.client.get("/stopwatch").json()
    for _ in range(REQUESTS):
        proxy.ask(group, stream=stream, messages=CONVERSATION)
    # Both do some of their work after the response.
    time.sleep(0.6)
    after = proxy.client.get("/stopwatch").json()
    ours, theirs = ((after[name] - before[name]) / REQUESTS / 1000 for name in ("gwhealth", "prometheus"))
    return ours, theirs


def milliseconds_to_get(proxy: Proxy, path: str) -> float:
    start = time.perf_counter()
    proxy.client.get(path).raise_for_status()
    return (time.perf_counter() - start) * 1000


def compare_probes(proxy: Proxy) -> None:
    """A trickle of answers keeps the store changing, so that no report can be reused."""
    is_done = threading.Event()

    def write() -> None:
        while not is_done.wait(0.05):
            proxy.ask("good-1", headers={"Authorization": f"Bearer {MASTER_KEY}"})

    writer = threading.Thread(target=write)
    writer.start()
    paths = ("/health/deep", "/health/readiness")
    times = [[milliseconds_to_get(proxy, path) for path in paths] for _ in range(PROBES)]
    is_done.set()
    writer.join()
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    row = [f"{ours:.2f} ms", f"{theirs:.2f} ms, its /health/readiness", f"{theirs / ours:.1f}x", "1x"]
    print("LiteLLM, /health/deep", *row, sep="\t")


def compare(folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("stopwatch.py"), folder)
    with MockProvider() as mock, Proxy(folder, config(mock), workers=1) as proxy:
        del proxy.client.headers["Connection"]
        for path, group, stream, target in ROWS:
            rounds = [microseconds_in_hooks(proxy, group, stream) for _ in range(ROUNDS)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            row = [
                f"{ours:.0f} µs",
                f"{theirs:.0f} µs, its prometheus",
                f"{theirs / ours:.1f}x",
                f"{target}x",
            ]
            print(f"LiteLLM hooks, {path}", *row, sep="\t", flush=True)
        [stored] = proxy.health.query("SELECT (SELECT count(*) FROM decisions) + count(*) AS n FROM errors")
        if stored["n"] != len(ROWS) * ROUNDS * REQUESTS:
            sys.exit(f"{stored['n']} of {len(ROWS) * ROUNDS * REQUESTS} calls were stored")
        proxy.client.headers["Authorization"] = f"Bearer {TOKEN}"
        compare_probes(proxy)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch))
