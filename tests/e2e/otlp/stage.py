"""A `gwhealth serve` that takes traces, and real senders that are told of it only by two variables."""

import json
import os
import secrets
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path
from typing import Any, Self

HERE = Path(__file__).parent


class Serve:
    """Runs the binary that `$GWHEALTH` names, with no config."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.db, self.token = folder, folder / "health.db", secrets.token_hex(16)
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.command = [os.environ["GWHEALTH"], "--db", str(self.db)]
        self.process = subprocess.Popen(
            [*self.command, "serve", "--listen", "127.0.0.1:0"],
            env=self.environment | {"GWHEALTH_TOKEN": self.token},
            stderr=subprocess.PIPE,
            text=True,
        )
        assert self.process.stderr
        self.url = f"http://{json.loads(self.process.stderr.readline())['address']}"
        self.log = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """A clean stop, which counts the spans that still wait."""
        self.process.terminate()
        self.log = self.process.communicate()[1]

    def sender_environment(self) -> dict[str, str]:
        return self.environment | {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {self.token}",
        }

    def deep(self) -> Any:
        bearer = {"Authorization": f"Bearer {self.token}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return json.load(opener.open(urllib.request.Request(f"{self.url}/health/deep", headers=bearer)))
        except urllib.error.HTTPError as failing:
            return json.load(failing)

    def rows(self, query: str) -> list[Any]:
        with closing(sqlite3.connect(f"file:{self.db}?mode=ro", uri=True)) as store:
            return store.execute(query).fetchall()


class Sender:
    """`vercel`, or one of the senders in `send.py`."""

    def __init__(self, name: str, provider_url: str, environment: dict[str, str]) -> None:
        program = (
            ["node", HERE / "send.mjs"] if name == "vercel" else [sys.executable, HERE / "send.py", name]
        )
        self.process = subprocess.Popen(
            [*program, provider_url],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The sender posts its last spans as it ends."""
        self.process.communicate()

    def ask(self, *models: str, **options: object) -> bool:
        """Makes one request, and says whether it was answered."""
        assert self.process.stdout
        print(json.dumps({"models": models} | options), file=self.process.stdin, flush=True)
        return {"answered\n": True, "failed\n": False}[self.process.stdout.readline()]
