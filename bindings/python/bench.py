"""Records the same varied decisions with gwhealth and with prometheus_client's multiprocess counter.

The rounds alternate, and ours includes the wait for the commit. The median round counts.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gwhealth

ROUNDS, EVENTS, TARGET = 9, 100_000, 3
MODELS = [f"{provider}/model-{n}" for provider in ("anthropic", "openai", "google") for n in range(4)]
REASONS = ["rate_limit", "server", "transport", "billing"]


def decisions() -> list[tuple[str, str, str]]:
    """The model, the requested one and the reason. One in ten is a fallback."""
    draw = random.Random(1)
    return [
        (draw.choice(MODELS), model, draw.choice(REASONS)) if draw.random() < 0.1 else (model, model, "")
        for model in draw.choices(MODELS, k=EVENTS)
    ]


def nanoseconds_each(work: Callable[[], None]) -> float:
    start = time.perf_counter_ns()
    work()
    return (time.perf_counter_ns() - start) / EVENTS


def compare(folder: str) -> None:
    # The client chooses its mode on import.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
    from prometheus_client import Counter

    counter = Counter("decisions", "Routing decisions", ["model", "requested", "reason"])
    events, db = decisions(), Path(folder, "health.db")

    def ours() -> None:
        for model, requested, reason in events:
            recorder.record_decision(model, requested_model_id=requested, fallback_reason=reason)
        recorder.flush(60)

    def theirs() -> None:
        for model, requested, reason in events:
            counter.labels(model, requested, reason).inc()

    with gwhealth.Recorder(db, ["routing"], MODELS[0]) as recorder:
        rounds = [(nanoseconds_each(ours), nanoseconds_each(theirs)) for _ in range(ROUNDS)]
    [stored] = gwhealth.Health(db).query("SELECT count(*) AS n FROM decisions")
    if stored["n"] != ROUNDS * EVENTS:
        sys.exit(f"only {stored['n']} of {ROUNDS * EVENTS} decisions were stored in full")
    our, their = map(statistics.median, zip(*rounds, strict=True))
    row = [f"{our:.0f} ns", f"{their:.0f} ns, prometheus_client", f"{their / our:.1f}x", f"{TARGET}x"]
    print("Python, recording a decision", *row, sep="\t")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(scratch)
