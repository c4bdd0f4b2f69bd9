"""The real hermes-agent with its default retries, against the mock provider. scripts/e2e-hermes runs it.

The tests share one profile and run in order, through a fallback, an outage and a recovery.
"""

import os
import re
import secrets
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

import gwhealth
from mock_provider import MockProvider
from support import require_only_loopback, wait_for

PAGE = (Path(__file__).parents[2] / "docs/hermes.md").read_text()
PRIMARY, BACKUP = "custom/primary", "custom/backup"
API_PORT, API_KEY = 8642, secrets.token_hex(24)


class Hermes:
    def __init__(self, folder, mock):
        require_only_loopback()
        self.folder, self.mock = folder, mock
        endpoint = {"provider": "custom", "base_url": mock.url, "api_key": "MARKER-key"}
        config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1]) | {
            "model": endpoint | {"default": "primary", "context_length": 128_000},
            "fallback_providers": [endpoint | {"model": "backup"}],
            # It would otherwise download these.
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "model_catalog": {"enabled": False},
            # No hook tells of the call that makes a title, so the mock's counts would differ.
            "auxiliary": {"title_generation": {"enabled": False}},
        }
        (folder / ".hermes").mkdir()
        (folder / ".hermes/config.yaml").write_text(yaml.safe_dump(config))
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.behave("cached", "good")

    def behave(self, primary, backup):
        self.mock.behave({"primary": primary, "backup": backup})

    def start(self, program, *arguments, **environment):
        command = [Path(sys.executable).with_name(program), *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment | environment, text=True, **pipes
        )

    def run(self, program, *arguments):
        return self.start(program, *arguments).communicate(timeout=300)[0]

    def ask(self):
        """One turn of the gateway."""
        return httpx.post(
            f"http://127.0.0.1:{API_PORT}/v1/chat/completions",
            json={"messages": [{"role": "user", "content": f"MARKER turn-{secrets.randbelow(10**9)}"}]},
            headers={"Authorization": f"Bearer {API_KEY}"},
            timeout=300,
            trust_env=False,
        ).text

    def ask_many(self, count):
        with ThreadPoolExecutor(4) as pool:
            return ["pong" in text for text in pool.map(lambda _: self.ask(), range(count))]

    @property
    def health(self):
        [path] = self.folder.glob(".local/state/gwhealth/hermes-*.db")
        return gwhealth.Health(path)

    def rows(self, sql):
        return [tuple(row.values()) for row in self.health.query(sql)]

    def expect(self, sql, expected):
        wait_for(lambda: self.rows(sql) == expected)
        assert self.rows(sql) == expected

    def expect_warning(self, code):
        def messages():
            return [
                warning["message"] for warning in self.health.deep()["warnings"] if warning["code"] == code
            ]

        assert wait_for(messages), self.health.deep()
        return " ".join(messages())


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with MockProvider() as mock:
        yield Hermes(tmp_path_factory.mktemp("hermes"), mock)


@pytest.fixture(scope="module")
def gateway(hermes):
    server = {"API_SERVER_ENABLED": "true", "API_SERVER_KEY": API_KEY, "API_SERVER_HOST": "127.0.0.1"}
    with hermes.start("hermes", "gateway", "run", API_SERVER_PORT=str(API_PORT), **server) as process:
        threading.Thread(target=process.stdout.read, daemon=True).start()
        try:
            listening = ["ss", "--no-header", "--listening", "--tcp", f"sport = :{API_PORT}"]
            assert wait_for(lambda: subprocess.check_output(listening), 300)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("arguments", [["chat", "-Q", "-q"], ["-z"]])
def test_a_command_records_its_turn_and_leaves_nothing_down(hermes, arguments):
    assert "pong" in hermes.run("hermes", *arguments, "MARKER")
    columns = "route, model_id, fallback_reason, served_model_id, input_tokens, cached_tokens, output_tokens"
    assert hermes.rows(f"SELECT DISTINCT {columns}, request_ms >= duration_ms FROM decisions") == [
        ("cli", PRIMARY, None, "primary-2026-03-05", 5000, 4000, 100, 1)
    ]
    assert hermes.rows("SELECT count(*) FROM decisions") == [(hermes.mock.counts()["answered"]["primary"],)]
    assert "GWHEALTH OK" in hermes.run("gwhealth", "probe")


def test_the_gateway_announces_its_models(hermes, gateway):
    assert wait_for(lambda: hermes.health.deep()["workers"]["live"] == 1)
    report = hermes.health.deep()
    assert (report["verdict"], report["modelId"], report["fallbacks"]) == ("ok", PRIMARY, [BACKUP])


def test_a_tool_step_is_no_finished_turn(hermes, gateway):
    hermes.behave(["tools", "good"], "good")
    assert hermes.ask_many(1) == [True]
    hermes.expect("SELECT final FROM decisions WHERE route = 'api_server' ORDER BY at_us", [(0,), (1,)])


def test_a_silent_fallback_is_told(hermes, gateway):
    hermes.behave("e402", "good")
    assert all(hermes.ask_many(4))
    fallbacks = f"SELECT requested_model_id, fallback_reason FROM decisions WHERE model_id = '{BACKUP}'"
    hermes.expect(fallbacks, [(PRIMARY, "billing")] * 4)
    assert "billing" in hermes.expect_warning("model_failing")
    assert BACKUP in hermes.expect_warning("routing_drift")
    assert hermes.health.deep()["verdict"] == "warning"


def test_the_chat_command_says_who_answered(hermes):
    program = """from hermes_cli import plugins
plugins.discover_plugins()
print(plugins.get_plugin_command_handler("gwhealth")(""))"""
    said = hermes.run("python", "-c", program)
    assert f"gwhealth: warning\nThe last answer came from {BACKUP}, as a fallback (billing)." in said


def test_an_outage_is_critical(hermes, gateway):
    hermes.behave("e402", "e401")
    assert not any(hermes.ask_many(6))
    hermes.expect("SELECT route, requested_model_id FROM unanswered", [("api_server", PRIMARY)] * 6)
    assert "request" in hermes.expect_warning("outage")
    assert hermes.health.deep()["verdict"] == "critical"


def test_a_recovery_ends_the_outage(hermes, gateway):
    hermes.behave("good", "good")
    assert all(hermes.ask_many(12))
    assert wait_for(lambda: hermes.health.deep()["verdict"] != "critical"), hermes.health.deep()
    last = hermes.health.deep()["lastRoutingDecision"]
    assert (last["modelId"], last["fallbackReason"]) == (PRIMARY, None)


def test_the_counts_are_the_mocks_and_nothing_has_leaked(hermes, gateway):
    gateway.terminate()
    gateway.wait(120)
    assert hermes.rows("SELECT state FROM workers") == [("stopped",)]
    for view, outcome in (("decisions", "answered"), ("errors", "failed")):
        ours = Counter(
            model.removeprefix("custom/") for (model,) in hermes.rows(f"SELECT model_id FROM {view}")
        )
        assert ours == hermes.mock.counts()[outcome]
    assert not [file for file in hermes.health.path.parent.iterdir() if b"MARKER" in file.read_bytes()]


@pytest.mark.parametrize(
    "name", ["agent.conversation_loop:run_conversation", "hermes_cli.config:load_config_readonly"]
)
def test_a_missing_name_is_told_and_stops_nothing(hermes, name):
    module, _, function = name.partition(":")
    program = f"""import {module} as module, sys, types
sys.argv = ["hermes", "gateway", "run"]
from gwhealth.hermes import register
commands = []
del module.{function}
register(types.SimpleNamespace(register_hook=print, register_command=lambda *given: commands.append(given)))
print(commands[0][1](""))"""
    assert f"{function} is missing" in hermes.run("python", "-c", program)
