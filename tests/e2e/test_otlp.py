"""Real senders of traces, whose counts must be the mock provider's own. Run it with `scripts/e2e otlp`."""

import json
import os
import secrets
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest

from mock_provider import MockProvider
from otlp.stage import Sender, Serve
from support import require_only_loopback, wait_for

LITELLM_OFFLINE = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
ERRORS = "SELECT reason, status, count(*) FROM errors GROUP BY 1, 2"
UNANSWERED = "SELECT route, reason, count(*) FROM unanswered GROUP BY 1, 2"
FALLBACKS = """SELECT route, requested_model_id, model_id, fallback_reason, count(*) FROM decisions
               WHERE fallback_reason NOT NULL GROUP BY 1, 2, 3, 4"""


@pytest.fixture
def provider() -> Iterator[MockProvider]:
    require_only_loopback()
    with MockProvider() as mock:
        mock.behave({"large": "cached", "small": "good"})
        yield mock


def check_counts_and_privacy(serve: Serve, provider: MockProvider) -> None:
    def by_model(view: str) -> dict[str, int]:
        return dict(serve.rows(f"SELECT replace(model_id, 'openai/', ''), count(*) FROM {view} GROUP BY 1"))

    assert {"answered": by_model("decisions"), "failed": by_model("errors")} == provider.counts()
    assert "MARKER" not in serve.log
    for file in serve.folder.glob("health.db*"):
        assert b"MARKER" not in file.read_bytes(), file


@pytest.mark.parametrize("name", ["pydantic", "vercel", "opentelemetry", "openllmetry", "openinference"])
def test_an_sdk(name: str, provider: MockProvider, tmp_path: Path) -> None:
    with Serve(tmp_path) as serve, Sender(name, provider.url, serve.sender_environment()) as sender:
        for behaviour in ("cached", "e401", "e429", "e500"):
            provider.behave({"large": behaviour})
            for stream in (False, True):
                assert sender.ask("large", stream=stream) == (behaviour == "cached")
    check_counts_and_privacy(serve, provider)
    assert serve.rows(ERRORS) == [("authentication", 401, 2), ("rate_limit", 429, 2), ("server", 500, 2)]
    route = "support" if name == "pydantic" else "large"
    assert serve.rows(UNANSWERED) == [
        (route, reason, 2) for reason in ("authentication", "rate_limit", "server")
    ]
    answers = "SELECT route, final, served_model_id, input_tokens, output_tokens, request_ms >= duration_ms"
    assert serve.rows(f"{answers} FROM decisions") == [(route, 1, "large-2026-03-05", 5000, 100, 1)] * 2


def test_pydantic_ais_fallbacks_with_gzip(provider: MockProvider, tmp_path: Path) -> None:
    with Serve(tmp_path) as serve:
        environment = serve.sender_environment() | {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip"}
        with Sender("pydantic", provider.url, environment) as sender:
            for large, small in (("good", "good"), ("e429", "good"), ("e429", "e500")):
                provider.behave({"large": large, "small": small})
                for stream in (False, True):
                    assert sender.ask("large", "small", stream=stream) == (small == "good")
    check_counts_and_privacy(serve, provider)
    assert serve.rows(FALLBACKS) == [("support", "openai/large", "openai/small", "rate_limit", 2)]
    assert serve.rows(UNANSWERED) == [("support", "server", 2)]


def test_the_vercel_sdks_streamed_retry_is_one_request(provider: MockProvider, tmp_path: Path) -> None:
    with Serve(tmp_path) as serve, Sender("vercel", provider.url, serve.sender_environment()) as sender:
        assert sender.ask("flaky", stream=True, retries=1)
    check_counts_and_privacy(serve, provider)
    assert serve.rows(FALLBACKS) + serve.rows(UNANSWERED) == []


@pytest.mark.parametrize(
    ("name", "behaviour", "options", "code"),
    [
        ("pydantic", "hang", {"patience": 1}, "timeout"),
        ("vercel", "freeze", {"stream": True, "patience": 1}, "timeout"),
        ("openllmetry", "dieslate", {"stream": True}, "truncated"),
    ],
)
def test_an_outage_whose_spans_show_no_error(
    name: str, behaviour: str, options: dict[str, object], code: str, provider: MockProvider, tmp_path: Path
) -> None:
    with Serve(tmp_path) as serve, Sender(name, provider.url, serve.sender_environment()) as sender:
        assert sender.ask("large")
        provider.behave({"large": behaviour})
        for _ in range(8):
            assert not sender.ask("large", **options)
    assert serve.rows("SELECT count(*) FROM decisions") == [(1,)]
    assert serve.rows("SELECT DISTINCT model_id, error_code FROM errors") == [("openai/large", code)]
    assert serve.rows("SELECT DISTINCT reason FROM unanswered") == [("server",)]


def ask_litellm(key: str, model: str, stream: bool = False) -> int | None:
    """The status, or `None` while the proxy does not listen."""
    body = {"model": model, "stream": stream, "messages": [{"role": "user", "content": "MARKER-prompt"}]}
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        "http://127.0.0.1:4000/v1/chat/completions", json.dumps(body).encode(), headers
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            reply.read()
            return reply.status
    except urllib.error.HTTPError as refusal:
        return refusal.code
    except urllib.error.URLError:
        return None


@pytest.mark.parametrize("variables", [{}, {"LITELLM_OTEL_V2": "true"}], ids=["v1", "v2"])
def test_the_litellm_proxy(variables: dict[str, str], provider: MockProvider, tmp_path: Path) -> None:
    def group(name: str, model: str) -> object:
        parameters = {"model": f"openai/{model}", "api_base": provider.url, "api_key": "MARKER-key"}
        return {"model_name": name, "litellm_params": parameters}

    config = {
        "model_list": [group("chat", "large"), group("backup", "small")],
        "litellm_settings": {"callbacks": ["otel"]},
        "router_settings": {"fallbacks": [{"chat": ["backup"]}], "num_retries": 1},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    key = f"sk-{secrets.token_hex(24)}"
    variables = variables | {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_OFFLINE}
    variables |= {
        "LITELLM_MASTER_KEY": key,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_TELEMETRY_DISABLED": "true",
    }
    litellm = Path(os.environ["LITELLM_PYTHON"]).with_name("litellm")
    with Serve(tmp_path) as serve, (tmp_path / "litellm.log").open("w") as log:
        proxy = subprocess.Popen(
            [litellm, "--config", "config.yaml", "--host", "127.0.0.1", "--port", "4000"],
            cwd=tmp_path,
            env=serve.sender_environment() | variables | {"HF_HUB_OFFLINE": "1"},
            stdout=log,
            stderr=log,
        )
        try:
            assert wait_for(lambda: ask_litellm(key, "chat") or proxy.poll(), 600) == 200
            assert ask_litellm(key, "chat", stream=True) == 200
            assert ask_litellm(key, "MARKER-typed") == 400
            assert ask_litellm("MARKER-wrong-key", "chat") in (400, 401)
            provider.behave({"large": "e500"})
            assert ask_litellm(key, "chat") == 200
            provider.behave({"small": "e500"})
            assert ask_litellm(key, "chat") == 500
            assert wait_for(lambda: ("chat", "server", 1) in serve.rows(UNANSWERED))
        finally:
            proxy.terminate()
            proxy.wait()
    check_counts_and_privacy(serve, provider)
    assert serve.rows(FALLBACKS) == [("chat", "openai/large", "openai/small", "server", 1)]
    assert serve.rows("SELECT route, reason FROM unanswered WHERE reason != 'invalid_request'") == [
        ("chat", "server")
    ]
    assert serve.rows("SELECT * FROM decisions WHERE served_model_id IN ('chat', 'backup')") == []
