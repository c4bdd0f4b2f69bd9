import email
import json
import logging
import random
import subprocess
import sys
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace

import pytest

import gwhealth
from support import count

BILLING = {"error": {"code": "insufficient_quota", "message": "MARKER"}}
THROTTLED = "X-Amzn-ErrorType", "ThrottlingException"


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError("MARKER")


def cycle():
    loop = []
    loop.extend([loop] * 300)
    return {"error": loop, "messages": loop}


@pytest.mark.parametrize(
    ("evidence", "key", "expected"),
    [
        ({"status": "429"}, "status", 429),
        ({"status": HTTPStatus.BAD_GATEWAY}, "status", 502),
        ({"status": True}, "status", "unrecognized"),
        ({"status": 10**30}, "status", "unrecognized"),
        ({"body": BILLING}, "reason", "billing"),
        ({"body": json.dumps(BILLING).encode()}, "reason", "billing"),
        ({"body": bytearray(json.dumps(BILLING).encode())}, "reason", "billing"),
        ({"body": {"odd": Hostile(), 1: float("nan"), "\ud800": "\udfff", **BILLING}}, "reason", "billing"),
        ({"body": json.dumps(BILLING).ljust(16384)}, "reason", "billing"),
        ({"body": json.dumps(BILLING).ljust(16385), "status": 429}, "reason", "rate_limit"),
        ({"body": cycle(), "request": cycle(), "status": 500}, "reason", "server"),
        ({"message": "Invalid API key \ud800"}, "reason", "authentication"),
        ({"headers": [THROTTLED]}, "reason", "rate_limit"),
        ({"headers": email.message_from_string(": ".join(THROTTLED))}, "reason", "rate_limit"),
        ({"request": {"messages": [SimpleNamespace(role="tool")]}}, "itemTypes", ["function_call_output"]),
        ({"request": json.dumps({"input": "x" * 100_000, "tools": [1, 2]})}, "toolCount", 2),
        ({"request": {"messages": [{"role": "user"}] * 1000, "tools": [{}] * 99}}, "itemCount", 256),
    ],
)
def test_evidence_is_read_in_any_form(evidence, key, expected):
    assert gwhealth.diagnose(**evidence)[key] == expected


def test_a_huge_request_loses_only_its_shape():
    diagnostic = gwhealth.diagnose(status=413, body=b"x" * 70_000_000, request=b"x" * 70_000_000)
    assert (diagnostic["status"], diagnostic["toolChoice"]) == (413, "unrecognized")


def test_it_agrees_with_the_command():
    request = {"input": [{"type": "reasoning", "encrypted_content": "x" * 99}], "tool_choice": "required"}
    fields = {"model_id": "xai/grok-4", "status": 400, "body": BILLING, "request": request, "stream": True}
    line = json.dumps({"type": "error", **fields})
    printed = subprocess.check_output([sys.executable, "-m", "gwhealth", "diagnose"], input=line, text=True)
    assert gwhealth.diagnose(**fields) == json.loads(printed)


def test_any_objects_are_counted_and_logged_once_and_never_kept(caplog):
    draw = random.Random(6)
    atoms = [None, True, -1, 429, 2**64, float("inf"), "MARKER \ud800", b"MARKER\xff", Hostile(), {1}, print]
    keys = ["error", "message", "type", "code", "messages", "tools", "MARKER", 1]

    def value(depth=0):
        kind = draw.randrange(3) if depth < 4 else 0
        if kind == 1:
            return [value(depth + 1) for _ in range(draw.randrange(4))]
        return {key: value(depth + 1) for key in draw.sample(keys, 3)} if kind else draw.choice(atoms)

    fields = [
        "status",
        "body",
        "message",
        "headers",
        "request",
        "failure",
        "stage",
        "endpoint",
        "stream",
        "reason",
    ]
    with gwhealth.Recorder() as recorder:
        found = [recorder.record_error("a/b", **{field: value() for field in fields}) for _ in range(300)]
        assert recorder.flush(60)
    assert count("errors") == 300
    assert [entry.gwhealth for entry in caplog.records if "ai-provider-diagnostic" in entry.message] == found
    assert "MARKER" not in caplog.text
    assert not any(b"MARKER" in file.read_bytes() for file in Path().iterdir())


def test_a_broken_log_handler_is_not_the_callers_problem(monkeypatch):
    # The base class raises NotImplementedError.
    monkeypatch.setattr(logging.getLogger("gwhealth"), "handlers", [logging.Handler()])
    assert gwhealth.diagnose(status=429)["reason"] == "rate_limit"
