"""What `scripts/demo --otlp` runs."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mock_provider import MockProvider
from otlp.stage import Sender, Serve

MODELS = ("large", "small")
# Each act: its title, how the two models behave, and the verdict that it ends with.
ACTS = (
    ("Both models answer.", ("good", "good"), "ok"),
    ("The first choice fails, and the fallback answers.", ("e500", "good"), "warning"),
    ("The fallback fails too.", ("e500", "e429"), "critical"),
)
PAUSE_SECONDS, MAX_ACT_SECONDS = 0.1, 300


def play(serve: Serve, provider: MockProvider, agent: Sender) -> None:
    for title, behaviours, verdict in ACTS:
        print(f"\n{title}", flush=True)
        provider.behave(dict(zip(MODELS, behaviours, strict=True)))
        deadline = time.monotonic() + MAX_ACT_SECONDS
        while (report := serve.deep())["verdict"] != verdict or not report["lastRoutingDecision"]:
            if time.monotonic() > deadline:
                sys.exit(f"The verdict did not become {verdict}: {report}")
            agent.ask(*MODELS)
            time.sleep(PAUSE_SECONDS)
        print(f"  verdict: {verdict}")
        for warning in report["warnings"]:
            print(f"  {warning['code']}: {warning['message']}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="gwhealth-otlp-") as folder,
        MockProvider() as provider,
        Serve(Path(folder)) as serve,
        Sender("pydantic", provider.url, serve.sender_environment()) as agent,
    ):
        print(f"A Pydantic AI agent runs with OTEL_EXPORTER_OTLP_ENDPOINT={serve.url}")
        print(f"Watch it at {serve.url}/health/ui. Traces show a change after about 12 s.")
        play(serve, provider, agent)
        print(flush=True)
        subprocess.run([*serve.command, "report"], env=serve.environment, check=True)
        print(
            "\nBoth models answer again, and the page shows the recovery. Ctrl-C ends the demo.", flush=True
        )
        provider.behave(dict.fromkeys(MODELS, "good"))
        while True:
            agent.ask(*MODELS)
            time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
