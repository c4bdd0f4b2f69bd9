import asyncio
import json
import time

import httpx
import pytest

import gwhealth
from support import blocks, column, count, shell


@pytest.fixture
def recorder():
    with gwhealth.Recorder() as recorder:
        yield recorder


def http_error(status, body):
    response = httpx.Response(status, json=body, request=httpx.Request("POST", "http://provider"))
    return httpx.HTTPStatusError("MARKER", request=response.request, response=response)


def test_the_manuals_example(python):
    assert python(blocks("python")[0]).stdout == blocks("text")[0]


def test_a_block_that_ends_is_an_answer_with_both_times(recorder):
    with recorder.call("a/b", route="chat", deployment=2) as call:
        time.sleep(0.02)
        call.token()
        time.sleep(0.02)
        call.token()
    recorder.flush(60)
    times = "first_token_ms >= 20, duration_ms - first_token_ms >= 19"
    assert shell(f"SELECT route, model_id, deployment, {times} FROM decisions") == "chat|a/b|2|1|1"
    assert call.diagnostic is None


class Unreadable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "in_stream", "expected"),
    [
        (
            http_error(429, {"error": {"code": "insufficient_quota"}}),
            False,
            "billing|429|http|quota_exhausted",
        ),
        (httpx.ConnectError("MARKER"), False, "transport||transport|unrecognized"),
        (httpx.ReadTimeout("MARKER"), True, "transport||stream|timeout"),
        (httpx.RemoteProtocolError("MARKER"), True, "transport||stream|truncated"),
        (TimeoutError(), False, "transport||transport|timeout"),
        (Unreadable(), False, "unrecognized||http|unrecognized"),
    ],
)
def test_an_exception_is_diagnosed_and_passed_on(recorder, error, in_stream, expected):
    def work():
        with call:
            if in_stream:
                call.token()
            raise error

    call = recorder.call("a/b", route="chat")
    with pytest.raises(type(error)):
        work()
    recorder.flush(60)
    assert shell("SELECT reason, status, failure, error_code FROM errors WHERE route = 'chat'") == expected
    assert (call.diagnostic["reason"], count("decisions")) == (expected.partition("|")[0], 0)


def test_a_fallback_is_not_blamed_for_the_failure_being_handled(recorder):
    try:
        raise http_error(401, {})
    except httpx.HTTPError:
        with pytest.raises(KeyError), recorder.call("c/d") as call:
            raise KeyError from None
    assert call.diagnostic["status"] == "unrecognized"


def test_only_the_first_ending_counts(recorder):
    def fail_and_raise():
        with recorder.call("failed") as call:
            assert call.failed(status=500)["reason"] == "server"
            raise KeyError

    with pytest.raises(KeyError):
        fail_and_raise()
    with recorder.call("cancelled") as call:
        call.cancel()
    with recorder.call("answered") as call:
        call.answered()
    recorder.flush(60)
    assert column("SELECT model_id FROM errors UNION ALL SELECT model_id FROM decisions") == [
        "failed",
        "answered",
    ]


def test_a_cancelled_task_is_an_error_only_after_silence(recorder):
    async def stream(model, is_flowing):
        with recorder.call(model) as call:
            while True:
                await asyncio.sleep(0.01)
                if is_flowing:
                    call.token()

    async def leave():
        tasks = asyncio.gather(stream("silent", False), stream("flowing", True))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(tasks, 2.3)

    asyncio.run(leave())
    recorder.flush(60)
    assert (shell("SELECT model_id, error_code FROM errors"), count("decisions")) == ("silent|timeout", 0)


def test_events_without_the_guard_and_routes_reach_the_store():
    routes = {"chat": gwhealth.Route("a/b", fallbacks=["c/d"]), "small": "e/f"}
    with gwhealth.Recorder(routes=routes) as recorder:
        recorder.record_decision("a/b", route="chat", deployment="east", duration_ms=52.4, first_token_ms="6")
        recorder.record_error("a/b", route="chat", deployment="west", duration_ms=85, error_code="truncated")
        recorder.record_unanswered(route="small", requested_model_id="e/f", reason="unavailable")
    assert shell("SELECT route, deployment, duration_ms, first_token_ms FROM decisions") == "chat|east|52|6"
    assert shell("SELECT route, deployment, duration_ms, error_code FROM errors") == "chat|west|85|truncated"
    assert shell("SELECT route, requested_model_id, reason FROM unanswered") == "small|e/f|unavailable"
    announced = json.loads(shell("SELECT routes FROM announcements"))
    assert (announced["chat"]["fallbacks"], announced["small"]["modelId"]) == (["c/d"], "e/f")
