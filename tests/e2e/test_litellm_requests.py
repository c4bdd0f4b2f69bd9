"""What clients get when the fault is the proxy's own, or is in no call, and the verdict that follows.

One real proxy, with its default retries and cooldowns, serves all these tests. The last one restarts it.
"""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from litellm_gateway import CLOSED_PORT, PAGE, Gateway, model_entry
from mock_provider import MockProvider
from support import wait_for

PRICES = {"input_cost_per_token": 1e-6, "cache_read_input_token_cost": 1e-7, "output_cost_per_token": 1e-5}
CLOSED = f"http://127.0.0.1:{CLOSED_PORT}"
GUARDRAILS = ("pre_call", "during_call", "post_call")
DATABASE_FAULTS = ("never-connected", "database-down", "lookup-failing")
BLAMING_A_MODEL = {"model_failing", "model_degraded", "deployment_failing"}
OWN_CREDENTIALS = {
    "organization": {"organization": "org-MARKER"},
    "extra-headers": {"extra_headers": {"Authorization": "Bearer MARKER-other"}},
}
MALFORMED = {
    "tool": {"tools": [{"type": "function"}]},
    "streamed-tool": {"tools": [{"type": "function"}], "stream": True},
    "schema": {"response_format": {"type": "json_schema", "json_schema": 5}},
    "bridged-input": {"api": "responses", "input": [5]},
}
SHORT_DEADLINES = {
    "body": {"extra": {"timeout": 0.2}},
    "header": {"headers": {"x-litellm-timeout": "0.2"}},
    "stream": {"stream": True, "headers": {"x-litellm-stream-timeout": "0.2"}},
    "messages": {"api": "messages", "headers": {"x-litellm-timeout": "0.2"}},
}


def config(mock):
    entry = functools.partial(model_entry, mock)
    plain = ["main", "held", "dropped", "restarted", "spent", "blocked", "keyed"]
    models = [
        *(entry(name, f"good-{name}") for name in (*plain, *GUARDRAILS, *DATABASE_FAULTS)),
        entry("budgeted", "cached-budgeted", max_budget=1e-6, budget_duration="3h", **PRICES),
        *(entry("cooling", "spent-cooling", api_key=f"MARKER-{key}") for key in "ab"),
        entry("eu", "good-regional", behaves_as="e503-eu"),
        entry("wild/*", "*"),
        entry("us", "good-regional"),
        entry("priced", "cached-priced", **PRICES),
        entry("substituted", "good-substituted"),
        entry("caching", "cached-caching"),
        entry("chat-only", "chatonly-local"),
        entry("known-chat", "gpt-4o", behaves_as="chatonly-known"),
        entry("plan", "good-plan", api_key="MARKER/as/e402-plan"),
        *(entry("equals", f"good-{name}") for name in "abc"),
        *(entry(f"clients-{name}", f"good-clients-{name}") for name in OWN_CREDENTIALS),
        *(entry(f"operators-{name}", f"e401-{name}", **each) for name, each in OWN_CREDENTIALS.items()),
        *(entry(f"malformed-{name}", f"good-malformed-{name}", "anthropic") for name in MALFORMED),
        *(entry(f"hurried-{name}", f"hang-{name}") for name in (*SHORT_DEADLINES, "backed")),
        entry("patient", "hang-patient"),
        entry("strict", "hang-strict", stream_timeout=0.2),
    ]

    def guardrail(name, mode, base):
        params = {"guardrail": "generic_guardrail_api", "mode": mode, "api_base": base}
        return {"guardrail_name": name, "litellm_params": params}

    def passage(name):
        return {"path": f"/{name}", "target": f"{mock.origin}/as/{name}/v1", "include_subpath": True}

    return {
        "model_list": models,
        "credential_list": [
            {
                "credential_name": "teams-key",
                "credential_values": {"api_key": "MARKER-teams"},
                "credential_info": {},
            }
        ],
        "guardrails": [
            *(guardrail(mode, mode, CLOSED) for mode in GUARDRAILS),
            guardrail("blocking", "pre_call", mock.origin),
        ],
        "router_settings": {
            "fallbacks": [
                {"eu": ["us"]},
                {"plan": [{"model": "plan", "api_key": "MARKER-paid"}]},
                {"hurried-backed": ["us"]},
            ],
        },
        "litellm_settings": {
            "callbacks": ["litellm_stage.callback", "gwhealth.litellm"],
            "enable_model_config_credential_overrides": True,
        },
        "general_settings": {"pass_through_endpoints": [passage("good-passage"), passage("e503-passage")]},
    }


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("litellm")
    shutil.copy(Path(__file__).with_name("litellm_stage.py"), folder)
    with MockProvider() as mock, Gateway(folder, mock, config(mock), workers=1) as gateway:
        yield gateway


@contextlib.contextmanager
def staged(gateway, name, **params):
    gateway.client.post(f"/stage/{name}", params=params).raise_for_status()
    try:
        yield
    finally:
        gateway.client.post("/stage/reset").raise_for_status()


def bearing(key):
    return {"headers": {"Authorization": f"Bearer {key}"}}


def expect_outage(gateway, route, reason, count, words):
    """Clients get nothing, the words say why, and no model is blamed."""
    gateway.expect("unanswered", "reason, request_ms IS NOT NULL", route, {(reason, 1): count})
    message = gateway.expect_message(route, "outage")
    assert re.search(words, message), message
    assert "request" in message
    assert not re.search(r"\d calls?\b", message)
    gateway.expect_probe(route, 2)
    assert not gateway.rows("errors", "reason", route)
    assert not BLAMING_A_MODEL & dict(gateway.warnings(route)).keys()


def is_announced(gateway, route):
    [last] = gateway.health.query("SELECT routes FROM announcements ORDER BY at_us DESC LIMIT 1")
    return route in json.loads(last["routes"])


def record_history(gateway, route, **fields):
    """Gives a route's model the day of ordinary answers that it is then compared with."""
    [(model, deployment)] = gateway.rows("decisions", "model_id, deployment", route)
    event = {"type": "decision", "route": route, "modelId": model, "deployment": deployment, **fields}
    lines = "".join(json.dumps(event | {"timestamp": time.time() - 60 * n}) + "\n" for n in range(300, 1, -1))
    command = [sys.executable, "-m", "gwhealth", "record", "--db", gateway.health.path]
    subprocess.run(command, input=lines, text=True, check=True)


def test_callers_with_no_valid_key_raise_nothing(gateway):
    for key in ("sk-MARKER", "MARKER", ""):
        headers = {"Authorization": f"Bearer {key}".strip()}
        assert 200 not in gateway.ask_many(6, "main", headers=headers)
    assert gateway.ask_many(6, "MARKER-typo") == {400: 6}
    odd = {"model": "main", "litellm_call_id": [], "metadata": {"original_model_group": {}}, "messages": 7}
    for body in (json.dumps(odd), json.dumps({"model": ["main"]}), "[]", "{", '{"model": "\\ud800"}', ""):
        assert not gateway.client.post(
            "/v1/chat/completions", content=body, **bearing("sk-MARKER")
        ).is_success
    assert gateway.ask("main").is_success
    gateway.expect("decisions", "final", "main", [(1,)])
    assert gateway.health.query("SELECT * FROM unanswered") == []
    assert gateway.report()["verdict"] == "ok"


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_has_its_served_model_tokens_and_cost(gateway, stream):
    assert gateway.ask("priced", stream=stream).is_success
    columns = "served_model_id, input_tokens, cached_tokens, output_tokens, round(cost_usd, 6)"
    gateway.expect(
        "decisions", columns, "priced", {("cached-priced-2026-03-05", 5000, 4000, 100, 0.0024): 1 + stream}
    )


def test_a_model_with_no_price_has_no_cost(gateway):
    assert gateway.ask("main").is_success
    assert wait_for(lambda: set(gateway.rows("decisions", "cost_usd, cached_tokens", "main"))) == {
        (None, None)
    }


@pytest.mark.parametrize("fault", DATABASE_FAULTS)
def test_a_database_that_is_away_is_the_gateways_outage(gateway, fault):
    with staged(gateway, fault):
        assert 200 not in gateway.ask_many(8, fault, **bearing("sk-MARKER-virtual-key"))
    expect_outage(gateway, fault, "gateway", 8, "gateway itself")


@pytest.mark.parametrize("mode", GUARDRAILS)
def test_a_guardrail_that_is_down_is_the_gateways_outage(gateway, mode):
    assert 200 not in gateway.ask_many(4, mode, guardrails=[mode])
    for _ in range(4):
        assert "error" in gateway.ask(mode, guardrails=[mode], stream=True).text
    expect_outage(gateway, mode, "gateway", 8, "gateway itself")
    assert set(gateway.rows("decisions", "final", mode)) <= {(0,)}


def test_a_guardrail_that_blocks_refuses(gateway):
    assert gateway.ask("blocked", guardrails=["blocking"]).is_client_error
    gateway.expect_unanswered("blocked", "refused")
    assert not gateway.warnings("blocked")


def test_clients_that_the_proxy_holds_are_lost(gateway):
    def give_up(team):
        with pytest.raises(httpx.ReadTimeout):
            gateway.ask("held", timeout=5, **bearing(f"sk-team-{team}"))

    # Half are held while their key is checked, which is before any hook.
    with staged(gateway, "teams"), ThreadPoolExecutor(8) as pool:
        list(pool.map(give_up, ["search", "slow"] * 4))
    expect_outage(gateway, "held", "abandoned", 8, "gave up|abandoned")
    assert gateway.ask("held").is_success
    waited = "SELECT request_ms, duration_ms FROM decisions WHERE route = 'held' AND final"
    [answer] = wait_for(lambda: gateway.health.query(waited))
    assert answer["request_ms"] >= answer["duration_ms"] + 7999


def test_a_route_that_a_reload_drops_is_an_outage(gateway):
    assert gateway.ask("dropped").is_success
    with staged(gateway, "drop", group="wild/*"):
        assert wait_for(lambda: not is_announced(gateway, "wild/*"))
        assert gateway.ask("wild/MARKER").is_client_error
    gateway.expect_unanswered("wild/*", "unknown_route")
    with staged(gateway, "drop", group="dropped"):
        assert gateway.ask_many(4, "dropped") == {400: 4}
        assert wait_for(lambda: not is_announced(gateway, "dropped"))
        assert gateway.ask_many(8, "dropped") == {400: 8}
    expect_outage(gateway, "dropped", "unknown_route", 12, "route was removed")


def test_a_team_whose_budget_is_spent_is_refused(gateway):
    with staged(gateway, "teams"):
        assert gateway.ask("spent", **bearing("sk-team-search")).is_success
        assert 200 not in gateway.ask_many(8, "spent", **bearing("sk-team-spent"))
        assert gateway.ask_many(8, "spent", **bearing("sk-MARKER")) == {401: 8}
    gateway.expect("unanswered", "reason, client", "spent", {("refused", "spent"): 8})
    assert dict(gateway.warnings("spent")).keys() <= {"requests_rejected"}


def test_a_deployment_whose_budget_is_spent_says_until_when(gateway):
    assert wait_for(lambda: not gateway.ask("budgeted").is_success)
    assert 200 not in gateway.ask_many(12, "budgeted")
    expect_outage(gateway, "budgeted", "budget", 13, "budget .* is spent.* resets at")
    assert 2.9 < hours_until_reset(gateway, "budgeted") <= 3


def test_a_group_that_is_cooling_down_says_until_when(gateway):
    # LiteLLM picks deployments at random and starts a cooldown in the background, so only the provider
    # knows which requests reached it.
    reasons = Counter()
    while reasons["unavailable",] < 6 and reasons.total() < 100:
        calls = gateway.failed("spent-cooling")
        assert gateway.ask("cooling").status_code == 429
        reasons["billing" if gateway.failed("spent-cooling") > calls else "unavailable",] += 1
    assert reasons["unavailable",] == 6
    gateway.expect("errors", "retry_after_ms", "cooling", {(10_800_000,): gateway.failed("spent-cooling")})
    gateway.expect("unanswered", "reason", "cooling", reasons)
    assert re.search(f"{reasons.total()} requests .* resets at", gateway.expect_message("cooling", "outage"))
    assert 2.9 < hours_until_reset(gateway, "cooling") <= 3.01


def hours_until_reset(gateway, route):
    [outage] = [
        each
        for each in gateway.report()["warnings"]
        if (each["code"], each.get("route")) == ("outage", route)
    ]
    return (datetime.fromisoformat(outage["resetsAt"]).timestamp() - time.time()) / 3600


def test_the_same_model_in_another_group_is_a_fallback(gateway):
    assert gateway.ask_many(8, "eu") == {200: 8}
    gateway.expect("decisions", "deployment, fallback_reason", "eu", {("us", "server"): 8})
    assert "went to deployment us " in gateway.expect_message("eu", "routing_drift")
    assert gateway.warnings("eu") == {("routing_drift", None), ("deployment_failing", "eu")}
    gateway.expect_probe("eu", 1)


def test_answers_from_another_model_are_a_substitution(gateway):
    assert gateway.ask("substituted").is_success
    gateway.expect("decisions", "served_model_id", "substituted", [("good-substituted",)])
    record_history(gateway, "substituted", servedModelId="good-substituted")
    gateway.mock.behave({"good-substituted": "swapped"})
    assert gateway.ask_many(40, "substituted") == {200: 40}
    assert "cheap-mini" in gateway.expect_message("substituted", "model_substituted")


def test_a_cache_that_stops_hitting_is_told(gateway):
    assert gateway.ask("caching").is_success
    gateway.expect("decisions", "cached_tokens", "caching", [(4000,)])
    record_history(gateway, "caching", inputTokens=5000, cachedTokens=4000)
    gateway.mock.behave({"cached-caching": "uncached"})
    assert gateway.ask_many(40, "caching") == {200: 40}
    assert "cache" in gateway.expect_message("caching", "cache_missed")


def test_a_pass_through_is_a_route_named_by_its_path(gateway):
    def ask(name, **fields):
        return gateway.client.post(f"/{name}/MARKER/chat/completions", json={"model": "MARKER", **fields})

    assert [ask("good-passage", stream=stream).status_code for stream in (False, True)] == [200, 200]
    assert {ask("e503-passage").status_code for _ in range(6)} == {503}
    gateway.expect("decisions", "final, first_token_ms IS NOT NULL", "/good-passage", [(1, 0), (1, 1)])
    gateway.expect("errors", "reason, status", "/e503-passage", {("server", 503): 6})
    gateway.expect_unanswered("/e503-passage", "server", 6)
    assert "/e503-passage" in gateway.expect_message("/e503-passage", "outage")


@pytest.mark.parametrize("route", ["chat-only", "known-chat"])
def test_embeddings_of_a_chat_model_are_the_requests_own_fault(gateway, route):
    # LiteLLM's table of models has one of them, and the other is known by its answers.
    assert route == "known-chat" or gateway.ask(route).is_success
    assert gateway.ask_many(6, route, api="embeddings") == {403: 6}
    gateway.expect_unanswered(route, "invalid_request", 6)
    assert dict(gateway.warnings(route)).keys() <= {"requests_rejected"}


def test_the_operators_other_credentials_are_recorded(gateway):
    place = gateway.mock.origin.removeprefix("http://")
    with staged(gateway, "teams"):
        assert gateway.ask("keyed", **bearing("sk-team-keyed")).is_success
        assert gateway.ask("keyed", api_key="MARKER-clients", **bearing("sk-team-keyed")).is_success
    assert gateway.ask("plan").is_success
    gateway.expect("decisions", "deployment, fallback_reason", "plan", [(f"{place}:fallback", "billing")])
    gateway.expect("decisions", "deployment, fallback_reason", "keyed", [(f"{place}:keyed", None)])


def expect_no_trace(gateway, route):
    """A worker writes in order, so all that came before a later answer is in the store."""
    before = gateway.rows("decisions", "final", "us").total()
    assert gateway.ask("us").is_success
    gateway.expect("decisions", "final", "us", {(1,): before + 1})
    assert not gateway.rows("errors", "reason", route) + gateway.rows("unanswered", "reason", route)


@pytest.mark.parametrize("name", OWN_CREDENTIALS)
def test_credentials_beside_the_key_are_recorded_only_if_they_are_the_operators(gateway, name):
    route = f"clients-{name}"
    assert gateway.ask(route, extra_headers={"X-Trace": "MARKER"}).is_success
    gateway.expect("decisions", "final", route, [(1,)])
    gateway.mock.behave({f"good-{route}": "e401"})
    assert gateway.ask(route, **OWN_CREDENTIALS[name]).status_code == 401
    expect_no_trace(gateway, route)
    # A prompt that quotes the operator's settings does not make them the client's.
    quoting = [{"role": "user", "content": json.dumps(OWN_CREDENTIALS[name])}]
    assert gateway.ask(f"operators-{name}", messages=quoting).status_code == 401
    gateway.expect_unanswered(f"operators-{name}", "authentication")


@pytest.mark.parametrize("name", MALFORMED)
def test_a_request_that_litellm_cannot_translate_is_its_own_fault(gateway, name):
    route = f"malformed-{name}"
    assert 200 not in gateway.ask_many(6, route, num_retries=0, **MALFORMED[name])
    assert f"good-{route}" not in gateway.mock.counts()["answered"]
    gateway.expect_unanswered(route, "invalid_request", 6)
    assert set(gateway.rows("errors", "reason", route)) <= {("invalid_request",)}
    assert dict(gateway.warnings(route)).keys() <= {"requests_rejected"}


@pytest.mark.parametrize("name", SHORT_DEADLINES)
def test_a_clients_short_deadline_is_ignored(gateway, name):
    assert gateway.ask(f"hurried-{name}", num_retries=1, **SHORT_DEADLINES[name]).status_code == 408
    expect_no_trace(gateway, f"hurried-{name}")


def test_a_fallback_after_a_short_deadline_is_the_requests_own_doing(gateway):
    # The fallback has the same deadline, which a busy machine may miss.
    assert wait_for(lambda: gateway.ask("hurried-backed", num_retries=0, extra={"timeout": 1.5}).is_success)
    gateway.expect("decisions", "fallback_reason", "hurried-backed", [("invalid_request",)])
    expect_no_trace(gateway, "hurried-backed")


@pytest.mark.parametrize(("route", "seconds"), [("patient", 2), ("strict", 3)])
def test_a_longer_deadline_or_the_operators_counts(gateway, route, seconds):
    assert gateway.ask(route, stream=True, num_retries=0, extra={"timeout": seconds}).status_code == 408
    gateway.expect("errors", "reason, error_code", route, [("transport", "timeout")])
    gateway.expect_unanswered(route, "transport")


def test_order_among_equals_is_no_change_of_config(gateway):
    chains = "SELECT DISTINCT routes -> 'equals' FROM announcements"
    with staged(gateway, "update", group="equals"), staged(gateway, "drop", group="blocked"):
        assert wait_for(lambda: not is_announced(gateway, "blocked"))
    assert len(gateway.health.query(chains)) == 1


def test_nothing_has_leaked_or_gone_wrong(gateway):
    ours = [line for line in gateway.log().splitlines() if re.search(r" gwhealth\S* [A-Z]+ ", line)]
    assert not [line for line in ours if "cannot record" in line or "MARKER" in line]
    assert not [file for file in gateway.health.path.parent.iterdir() if b"MARKER" in file.read_bytes()]


def test_after_a_restart_behind_the_rust_gateway(gateway):
    """Where this LiteLLM has no Rust gateway, the switch does nothing and the rest still holds."""
    gateway.__exit__()
    # With no callback, the Rust gateway would answer this config's `/v1/messages` by itself.
    changed = {
        "model_list": [model_entry(gateway.mock, "claude", "good-claude", "anthropic")],
        "general_settings": {"master_key": "os.environ/LITELLM_MASTER_KEY"},
        "litellm_settings": {"callbacks": ["gwhealth.litellm"]},
    }
    with Gateway(gateway.folder, gateway.mock, changed, workers=1, LITELLM_RUST_FIRST="true") as restarted:
        command = [*re.search(r"^curl .*", PAGE, re.M)[0].split(), "--silent", "--fail", "--noproxy", "*"]
        assert wait_for(lambda: subprocess.run(command, capture_output=True).returncode == 0)
        assert restarted.ask("claude", "messages").is_success
        restarted.expect("decisions", "final", "claude", [(1,)])
        assert restarted.ask_many(8, "restarted") == {400: 8}
        expect_outage(restarted, "restarted", "unknown_route", 8, "route was removed")
