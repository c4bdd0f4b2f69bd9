"""What clients and providers do to the proxy, and what gwhealth must then say. Each has its own groups."""

import contextlib
import time
from http.client import HTTPConnection

from litellm_gateway import APIS
from litellm_proxy import PORT
from support import wait_for


def fallback(requested, reason, model="good-backup"):
    return [(f"openai/{model}", f"openai/{requested}", reason)]


def answer(model):
    return fallback(model, None, model)


def one_request(gateway, case):
    provider, api = APIS[case.api]
    model, reason = f"{provider}/{case.name}", case.error.get("reason")
    gateway.ask(case.name, api, **{"stream": True} if case.stream else {}, **case.fields)
    if case.error:
        assert gateway.failed(case.name)
        gateway.expect(
            "errors", ", ".join(case.error), case.name, {(*case.error.values(),): gateway.failed(case.name)}
        )
        [(reason,)] = gateway.rows("errors", "reason", case.name)
    if case.falls_back:
        gateway.expect_answers(case.name, [(f"{provider}/good-{case.name}", model, reason)])
    elif case.error:
        gateway.expect_unanswered(case.name, reason)
    else:
        gateway.expect_answers(case.name, [(model, model, None)])
        times = "final, request_ms >= duration_ms, first_token_ms IS NOT NULL, input_tokens > 0"
        has_token = case.stream and case.behaviour != "stopped"
        gateway.expect("decisions", times, case.name, [(1, 1, has_token, 1)])
        assert set(gateway.rows("decisions", "served_model_id", case.name)) <= {(case.name,), (None,)}


def a_stream_that_stays_frozen_is_stuck(gateway):
    with gateway.open_stream("freeze-stuck"):
        gateway.expect_warning("freeze-stuck", "calls_stuck", 200)
    gateway.expect("errors", "error_code, duration_ms > 120000", "freeze-stuck", [("timeout", 1)])


def an_outage_is_told_once_and_so_is_its_end(gateway):
    def changes():
        told = {message["id"]: message for message in gateway.messages}.values()
        changes = (change for message in told for change in message["changes"])
        return [
            (change["change"], change["code"]) for change in changes if change.get("route") == "good-told"
        ]

    gateway.mock.behave({"good-told": "e402"})
    assert 200 not in gateway.ask_many(4, "good-told")
    assert wait_for(changes) == [("opened", "outage")]
    gateway.mock.behave({"good-told": "good"})
    assert wait_for(lambda: gateway.ask("good-told").is_success)
    assert gateway.ask_many(20, "good-told") == {200: 20}
    wait_for(lambda: len(changes()) > 1, 120)
    assert changes() == [("opened", "outage"), ("recovered", "outage")]


def a_client_that_gives_up_on_silence_has_no_answer(gateway):
    def is_waiting(model):
        """By each worker's heartbeats, all three calls have been silent for ten seconds."""
        sql = "SELECT max(calls) AS calls FROM waiting WHERE route = ? GROUP BY worker"
        return sum(row["calls"] for row in gateway.health.query(sql, [model])) == 3

    calls = [
        ("hang", "chat", False),
        ("hang-stream", "chat", True),
        ("freeze", "chat", True),
        ("freeze-native", "messages", True),
    ]
    with contextlib.ExitStack() as connections:
        for model, api, stream in calls * 3:
            request = gateway.request(model, api, stream=stream)
            connection = connections.enter_context(contextlib.closing(HTTPConnection("127.0.0.1", PORT)))
            connection.request("POST", request.url.path, request.content, dict(request.headers))
        assert wait_for(lambda: all(is_waiting(model) for model, _, _ in calls), 120)
    for model, _, _ in calls:
        gateway.expect("errors", "reason, error_code", model, [("transport", "timeout")] * 3)
        gateway.expect_unanswered(model, "transport", 3)
        gateway.expect_warning(model, "outage")


def a_client_that_leaves_while_tokens_flow_is_no_error(gateway):
    with gateway.open_stream("endless"):
        time.sleep(3)
    assert gateway.ask("slow", stream=True).is_success
    gateway.expect("decisions", "duration_ms >= 2000, first_token_ms <= duration_ms", "slow", [(1, 1)])
    assert not gateway.rows("errors", "reason", "endless") + gateway.rows("unanswered", "reason", "endless")


def a_failing_region_is_named(gateway):
    for status in (500, 401):
        route, west = f"regions-{status}", f"west-{status}"

        def is_named(route=route, west=west):
            gateway.ask_many(8, route)
            return ("deployment_failing", west) in gateway.warnings(route)

        assert wait_for(is_named, 100), gateway.warnings(route)
        # Now and then LiteLLM picks the failing region for every try, and loses the request.
        lost = {("requests_lost", None)} if gateway.rows("unanswered", "reason", route) else set()
        assert gateway.warnings(route) - lost == {("deployment_failing", west)}
        gateway.expect_probe(route, 1)
        gateway.expect("errors", "deployment", route, {(west,): gateway.failed(f"e{status}-{status}-{west}")})


def requests_lost_to_a_cooldown_are_unanswered(gateway):
    assert gateway.ask_many(100, "cooling") == {429: 100}
    gateway.expect("unanswered", "requested_model_id", "cooling", {("openai/e429-cooling",): 100})
    assert gateway.rows("unanswered", "reason", "cooling")["unavailable",] > 0
    gateway.expect_warning("cooling", "outage")
    gateway.expect_probe("cooling", 2)


def a_healthy_pool_is_no_drift(gateway):
    for name in ("pool", "nickname"):
        assert gateway.ask_many(40, name) == {200: 40}
        gateway.expect("decisions", "model_id = requested_model_id, fallback_reason", name, {(1, None): 40})
        assert not gateway.warnings(name)
    place = gateway.mock.origin.removeprefix("http://")
    named = {("openai/good-a", place), ("openai/good-b", place), ("openai/good-b", f"{place}#2")}
    assert set(gateway.rows("decisions", "model_id, deployment", "pool")) == named


def a_fallback_names_the_first_failure(gateway):
    for name in ("two-hops", "ordered", "flaky", "refused", "timeout"):
        assert gateway.ask(name).is_success
    gateway.expect_answers("two-hops", fallback("e500-hop", "server"))
    gateway.expect_answers("ordered", fallback("e500-first", "server", "good-second"))
    gateway.expect_answers("flaky", answer("flaky"))
    gateway.expect_answers("refused", fallback("refused", "transport"))
    gateway.expect_answers("timeout", fallback("hang-timeout", "transport"))


def no_status_is_invented(gateway):
    gateway.ask("refused-native", "messages")
    gateway.expect_unanswered("refused-native", "transport")
    assert set(gateway.rows("errors", "status, failure", "refused-native")) == {(None, "transport")}


def the_proxys_own_rate_limit_is_a_fallback(gateway):
    assert all(gateway.ask("rationed").is_success for _ in range(6))
    own = gateway.mock.counts()["answered"]["good-rationed"]
    assert own < 6
    limited = fallback("good-rationed", "gateway_rate_limit")
    gateway.expect_answers("rationed", answer("good-rationed") * own + limited * (6 - own))


def a_requests_own_fault_counts_against_no_model(gateway):
    for _ in range(6):
        assert gateway.ask("small").is_success
        assert gateway.ask("wild/good-MARKER").is_success
    # Now and then a race inside LiteLLM 1.100 makes this fallback fail.
    rescued = sum(gateway.ask("filtered").is_success for _ in range(6))
    assert rescued
    gateway.expect_answers("filtered", fallback("filtered", "invalid_request") * rescued)
    gateway.expect_answers("small", fallback("good-small", "invalid_request") * 6)
    assert gateway.ask_many(3, "wild/typo-MARKER", disable_fallbacks=True) == {404: 3}
    gateway.expect("errors", "model_id, reason", "wild/*", {("openai/*", "invalid_request"): 3})
    gateway.expect_unanswered("wild/*", "invalid_request", 3)
    assert not gateway.warnings("filtered") | gateway.warnings("small") | gateway.warnings("wild/*")


def an_unknown_name_is_not_stored(gateway):
    assert gateway.ask_many(6, "MARKER-typo") == {200: 6}
    gateway.expect_answers("default", [("openai/good-default", "other", "unknown_model")] * 6)
    assert not gateway.warnings("default")


def a_cache_hit_is_no_call(gateway):
    for stream in (False, True) * 5:
        same = {"messages": [{"role": "user", "content": f"MARKER {stream}"}], "cache": {"use-cache": True}}
        assert gateway.ask("good-cached", stream=stream, **same).is_success
        time.sleep(0.3)
    calls = gateway.mock.counts()["answered"]["good-cached"]
    assert calls < 10
    gateway.expect_answers("good-cached", answer("good-cached") * calls)


def health_checks_and_bad_keys_are_ignored(gateway):
    gateway.client.get("/health", params={"model": "e401-ignored"})
    assert gateway.failed("e401-ignored")
    assert gateway.ask("e401-ignored", headers={"Authorization": "Bearer sk-MARKER"}).is_client_error
    assert gateway.ask("e401-ignored", api_key="MARKER-own-key").is_client_error
    # A client may choose its call id, and wear the tag of LiteLLM's health checks.
    disguise = {
        "headers": {"x-litellm-call-id": "same"},
        "metadata": {"tags": ["litellm-internal-health-check"]},
    }
    assert gateway.ask_many(8, "main", **disguise) == {200: 8}
    gateway.expect_answers("main", answer("good-main") * 8)
    assert not gateway.rows("errors", "reason", "e401-ignored") + gateway.rows(
        "unanswered", "reason", "e401-ignored"
    )


SCENARIOS = [
    a_client_that_gives_up_on_silence_has_no_answer,
    a_failing_region_is_named,
    requests_lost_to_a_cooldown_are_unanswered,
    a_healthy_pool_is_no_drift,
    a_fallback_names_the_first_failure,
    no_status_is_invented,
    the_proxys_own_rate_limit_is_a_fallback,
    a_requests_own_fault_counts_against_no_model,
    an_unknown_name_is_not_stored,
    a_cache_hit_is_no_call,
    health_checks_and_bad_keys_are_ignored,
]
# These go by rules of a few seconds, so they run once the burst of the others is over.
TIMED_SCENARIOS = [
    an_outage_is_told_once_and_so_is_its_end,
    a_client_that_leaves_while_tokens_flow_is_no_error,
]
