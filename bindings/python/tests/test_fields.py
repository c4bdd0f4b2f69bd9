import email.utils
import time

import httpx
import pytest

import gwhealth
from gwhealth import _log
from support import shell

USAGE = {"input_tokens": 52000, "cached_tokens": 50100, "output_tokens": 310, "cost_usd": 0.021}
ANSWER = USAGE | {"served_model_id": "b-2026-03-05", "request_ms": 9400, "client": "search"}


@pytest.fixture
def recorder():
    with gwhealth.Recorder() as recorder:
        yield recorder


def stored(recorder, sql):
    assert recorder.flush(60)
    return shell(sql).splitlines()


def test_an_answer_has_its_fields_whichever_way_it_is_recorded(recorder):
    recorder.record_decision("a/b", fallback_reason="server", **ANSWER)
    recorder.call("a/b", fallback_reason="server").answered(**ANSWER)
    with recorder.call("a/b", fallback_reason="server", client="search", request_ms=9400) as call:
        call.set(**USAGE)
        call.set(served_model_id="b-2026-03-05", cost_usd=None)
    rows = stored(recorder, f"SELECT final, {', '.join(ANSWER)} FROM decisions")
    assert rows == ["1|52000|50100|310|0.021|b-2026-03-05|9400|search"] * 3


def test_a_step_is_not_final_and_what_is_left_out_is_unknown(recorder):
    recorder.record_decision("a/b", final=False, input_tokens=None)
    with recorder.call("a/b") as call:
        call.set(final=False)
    assert stored(recorder, f"SELECT final, {', '.join(ANSWER)} FROM decisions") == ["0|||||||"] * 2


@pytest.mark.parametrize(
    "reason", ["gateway", "abandoned", "unknown_route", "refused", "budget", "unavailable"]
)
def test_the_gateways_own_reasons(recorder, reason):
    recorder.record_unanswered(
        route="chat", reason=reason, request_ms=35, retry_after_ms=5000, client="search"
    )
    rows = stored(recorder, "SELECT reason, request_ms, retry_after_ms, client FROM unanswered")
    assert rows == [f"{reason}|35|5000|search"]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"retry_after_ms": 1500}, "1500"),
        ({"headers": {"Retry-After": "7"}}, "7000"),
        ({"headers": [(b"retry-after", b"7"), (b"retry-after-ms", b"6500")]}, "6500"),
        ({"headers": {"Retry-After": "7"}, "retry_after_ms": 1500}, "1500"),
        ({"headers": {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}}, "0"),
        ({"headers": {"Retry-After": "soon"}}, ""),
        ({"headers": 7}, ""),
    ],
)
def test_a_failure_says_when_to_try_again(recorder, keywords, expected):
    recorder.record_error("a/b", status=429, client="search", **keywords)
    recorder.call("a/b", client="search").failed(status=429, **keywords)
    assert stored(recorder, "SELECT retry_after_ms, client FROM errors") == [f"{expected}|search"] * 2


def test_the_guard_reads_retry_after_from_an_exception(recorder):
    headers = {"Retry-After": email.utils.formatdate(time.time() + 3600, usegmt=True)}
    response = httpx.Response(429, headers=headers, request=httpx.Request("POST", "http://provider"))
    with pytest.raises(httpx.HTTPStatusError), recorder.call("a/b"):
        response.raise_for_status()
    assert stored(recorder, "SELECT retry_after_ms BETWEEN 3500000 AND 3600000 FROM errors") == ["1"]


def test_a_bad_value_is_dropped_and_said_once(recorder, caplog):
    for _ in range(2):
        bad = {"cached_tokens": 11, "output_tokens": -1, "cost_usd": float("nan"), "request_ms": object()}
        recorder.record_decision("a/b", input_tokens=10, served_model_id="I am MARKER, a model", **bad)
    assert stored(recorder, f"SELECT {', '.join(ANSWER)} FROM decisions") == ["10||||other||"] * 2
    _log.flush()
    assert caplog.text.count("costUsd must be") == 1
    assert "MARKER" not in caplog.text


def test_a_misspelt_field_is_named(recorder):
    for record in (recorder.record_decision, recorder.call, recorder.record_error):
        with pytest.raises(TypeError, match="inputTokens"):
            record("a/b", inputTokens=1)
