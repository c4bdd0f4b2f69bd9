"""The one LiteLLM proxy that the tests share: its model groups, and what can be expected of it."""

import contextlib
import functools
import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import yaml

from litellm_proxy import Proxy
from support import wait_for

PAGE = (Path(__file__).parents[2] / "docs/litellm.md").read_text()
CLOSED_PORT = 9
# The provider `custom_openai` has only chat completions, so LiteLLM bridges the other APIs to that.
APIS = {
    "chat": ("openai", "chat"),
    "claude": ("anthropic", "chat"),
    "native": ("anthropic", "messages"),
    "messages": ("custom_openai", "messages"),
    "responses": ("custom_openai", "responses"),
    "embeddings": ("openai", "embeddings"),
    "gemini": ("openai", "gemini"),
    "nativeresponses": ("openai", "responses"),
    "viaresponses": ("openai", "messages"),
    "text": ("text-completion-openai", "completions"),
}


@dataclass
class Case:
    """One request to a group of one deployment, which may have a fallback that answers."""

    behaviour: str
    # What each of its errors says, and the reason of the fallback or of the unanswered request.
    error: dict = field(default_factory=dict)
    api: str = "chat"
    stream: bool = False
    falls_back: bool = False
    # What the request has beside its prompt.
    fields: dict = field(default_factory=dict)

    @property
    def name(self):
        return f"{self.behaviour}-{self.api}{'-streamed' * self.stream}{'-backed' * self.falls_back}"


def http(reason, status):
    return {"reason": reason, "status": status, "failure": "http"}


def broken(reason, code):
    return {"reason": reason, "failure": "stream", "error_code": code}


def both(behaviour, error, *apis, **fields):
    """A reply is judged alike, whole or streamed."""
    return [Case(behaviour, error, api, stream, fields=fields) for api in apis for stream in (False, True)]


EMPTY = {"reason": "server", "error_code": "empty_response"}
CASES = [
    *(Case("good", api=api) for api in APIS),
    *(Case("good", api=api, stream=True) for api in APIS if api != "embeddings"),
    *both("refusal", {}, "chat"),
    *both("second", {}, "chat", n=2),
    *both("stopped", {}, "chat", "claude", "text", stop=["p"]),
    *both("stopped", {}, "native", "messages", stop_sequences=["p"]),
    *both("empty", EMPTY, "nativeresponses", "viaresponses", "text"),
    *both("blank", EMPTY, "native"),
    # A stop sequence excuses only a reply that is otherwise whole.
    *both("nochoices", {"reason": "server"}, "chat", stop=["p"]),
    *both("errorbody", {"reason": "server"}, "native", stop_sequences=["p"]),
    Case("html", EMPTY, "native", True, fields={"stop_sequences": ["p"]}),
    # LiteLLM calls these connection errors, as it does a request that it cannot translate.
    *(Case(behaviour, {"reason": "server"}, "claude") for behaviour in ("html", "blank")),
    *(
        Case(behaviour, api=api, stream=stream)
        for behaviour in ("tools", "thinking")
        for api in ("chat", "native")
        for stream in (False, True)
    ),
    *(
        Case(f"e{status}", http(reason, status), stream=stream, falls_back=True)
        for status, reason in ((429, "rate_limit"), (500, "server"), (401, "authentication"))
        for stream in (False, True)
    ),
    *(Case("e500", http("server", 500), api, falls_back=True) for api in ("messages", "responses", "native")),
    Case("e401", http("authentication", 401), "embeddings", falls_back=True),
    Case("failed", {"reason": "server"}, "nativeresponses"),
    Case("e500", http("server", 500), "gemini", falls_back=True),
    Case("e400", http("invalid_request", 400)),
    Case("e503", http("server", 503)),
    Case("broke", http("billing", 400), "native"),
    Case("e529", http("server", 529), "native"),
    *(Case("diesearly", {"failure": "stream"}, api, True, True) for api in ("chat", "messages")),
    *(Case("dieslate", broken("transport", "truncated"), api, True) for api in ("chat", "responses")),
    *(Case("errorevent", {"reason": "server", "failure": "stream"}, api, True) for api in ("chat", "native")),
    Case("errorearly", {"reason": "server", "failure": "stream"}, "native", True),
    *(
        Case("nofinish", broken("server", "truncated"), api, True)
        for api in ("chat", "claude", "native", "messages", "text")
    ),
    *(Case("empty", broken("server", "empty_response"), api, True) for api in ("chat", "native")),
    *(Case("empty", EMPTY, api) for api in ("chat", "native")),
]


def model_entry(mock, group, model, provider="openai", /, behaves_as=None, info=None, **params):
    base = mock.origin + (f"/as/{behaves_as}" if behaves_as else "") + "/v1" * (provider != "anthropic")
    params = {"model": f"{provider}/{model}", "api_base": base, "api_key": "MARKER-key"} | params
    return {"model_name": group, "litellm_params": params, "model_info": info or {}}


def config(mock):
    entry = functools.partial(model_entry, mock)
    closed = f"http://127.0.0.1:{CLOSED_PORT}"
    models = [
        entry("main", "good-main"),
        entry("backup", "good-backup"),
        entry("default", "good-default"),
        entry("pool", "good-a"),
        entry("pool", "good-b"),
        entry("pool", "good-b", api_key="MARKER-another-key"),
        entry("ordered", "e500-first", order=1),
        entry("ordered", "good-second", order=2),
        entry("two-hops", "e500-hop"),
        entry("middle", "e429-middle"),
        entry("refused", "refused", api_base=closed),
        entry("refused-native", "refused", "anthropic", api_base=closed),
        entry("timeout", "hang-timeout", timeout=0.5),
        entry("small", "good-small", info={"max_input_tokens": 1}),
        entry("rationed", "good-rationed", default_api_key_rpm_limit=1),
        entry("filtered", "filtered"),
        entry("wild/*", "*"),
        *(entry("cooling", "e429-cooling", api_key=f"MARKER-{key}") for key in "ab"),
        *(
            entry(
                f"regions-{status}",
                f"regional-{status}",
                behaves_as=f"{does}-{status}-{id_}",
                info={"id": id_},
            )
            for status in (500, 401)
            for does, id_ in (
                ("good", f"east-{status}"),
                ("good", f"north-{status}"),
                (f"e{status}", f"west-{status}"),
            )
        ),
        *(
            entry(name, name)
            for name in ("slow", "endless", "hang", "hang-stream", "freeze", "freeze-stuck", "flaky")
        ),
        entry("freeze-native", "freeze-native", "anthropic"),
        *(entry(name, name) for name in ("good-cached", "e401-ignored", "good-told")),
        *(entry(case.name, case.name, APIS[case.api][0]) for case in CASES),
        *(
            entry(f"{case.name}-2", f"good-{case.name}", APIS[case.api][0])
            for case in CASES
            if case.falls_back
        ),
    ]
    fallbacks = {
        # A group with no list of its own would use `default_fallbacks`.
        **{model["model_name"]: [] for model in models},
        **{name: ["backup"] for name in ("main", "refused", "timeout", "small", "rationed")},
        **{case.name: [f"{case.name}-2"] for case in CASES if case.falls_back},
        "two-hops": ["middle", "backup"],
    }
    router = {
        "enable_pre_call_checks": True,
        "fallbacks": [{name: targets} for name, targets in fallbacks.items()],
        "default_fallbacks": ["default"],
        "content_policy_fallbacks": [{"filtered": ["backup"]}],
        "model_group_alias": {"nickname": "pool"},
    }
    documented = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    documented["litellm_settings"] |= {
        "cache": True,
        "cache_params": {"type": "local", "mode": "default_off"},
    }
    return documented | {"model_list": models, "router_settings": router}


class Receiver(BaseHTTPRequestHandler):
    """Takes the notifications."""

    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Gateway(Proxy):
    def __init__(self, folder, mock, config, workers, **environment):
        super().__init__(folder, config, workers, **environment)
        self.mock = mock

    def rows(self, view, columns, route):
        rows = self.health.query(f"SELECT {columns} FROM {view} WHERE route = ?", [route])
        return Counter(tuple(row.values()) for row in rows)

    def expect(self, view, columns, route, expected):
        """A row that comes late, and should not have come at all, fails the totals at the end."""
        wait_for(lambda: self.rows(view, columns, route) == Counter(expected))
        assert self.rows(view, columns, route) == Counter(expected)

    def expect_answers(self, route, expected):
        self.expect("decisions", "model_id, requested_model_id, fallback_reason", route, expected)

    def expect_unanswered(self, route, reason, count=1):
        self.expect("unanswered", "reason", route, [(reason,)] * count)

    def failed(self, name):
        return self.mock.counts()["failed"].get(name, 0)

    def report(self):
        """A probe has under a second, which the busy proxy may not give it."""

        def in_time():
            response = self.get_health("deep")
            return "did not answer in time" not in response.text and response.json()

        return wait_for(in_time)

    def warnings(self, route):
        """The code and the deployment of each warning about a route or one of its models."""
        return {(warning["code"], warning.get("deployment")) for warning in self._warnings_of(route)}

    def _warnings_of(self, route):
        models = self.rows("errors", "model_id", route) + self.rows("decisions", "model_id", route)
        return [
            warning
            for warning in self.report()["warnings"]
            if warning.get("route") == route
            or (not warning.get("route") and (warning.get("modelId"),) in models)
        ]

    def expect_warning(self, route, code, seconds=60):
        assert wait_for(lambda: code in dict(self.warnings(route)), seconds), self.warnings(route)

    def expect_message(self, route, code):
        """The words of a route's warning, once it has been raised."""
        self.expect_warning(route, code)
        return " ".join(warning["message"] for warning in self._warnings_of(route) if warning["code"] == code)

    def expect_probe(self, route, exit_code):
        command = [sys.executable, "-m", "gwhealth", "probe", "--route", route, "--db", self.health.path]
        assert wait_for(lambda: subprocess.run(command, capture_output=True).returncode == exit_code)

    def ask_many(self, count, model, **fields):
        with ThreadPoolExecutor(4) as pool:
            return Counter(pool.map(lambda _: self.ask(model, **fields).status_code, range(count)))

    @contextlib.contextmanager
    def open_stream(self, model, api="chat"):
        """Gives the stream at its first content, and hangs up at the end of the block."""
        with contextlib.closing(
            self.client.send(self.request(model, api, stream=True), stream=True)
        ) as response:
            lines = response.iter_lines()
            assert any("pong" in line for line in lines)
            yield
