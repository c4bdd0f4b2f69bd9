"""Starts the real LiteLLM proxy, for the end-to-end tests and the benchmark."""

import contextlib
import functools
import os
import re
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import yaml

import gwhealth
from support import require_only_loopback, wait_for

MASTER_KEY, TOKEN = f"sk-{secrets.token_hex(24)}", secrets.token_hex(16)
PORT = 4000
# LiteLLM would otherwise download these.
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "LITELLM_MASTER_KEY": MASTER_KEY,
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_TELEMETRY_DISABLED": "true",
    **{f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE},
}


class Proxy:
    def __init__(self, folder, config, workers, **environment):
        require_only_loopback()
        self.folder, self.workers, self.log_file = folder, workers, folder / "litellm.log"
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.environment = environment | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "GWHEALTH_TOKEN": TOKEN,
            **ENVIRONMENT,
        }
        # A new connection for each request, so that every worker gets some.
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{PORT}",
            headers={"Authorization": f"Bearer {MASTER_KEY}", "Connection": "close"},
            timeout=120,
            trust_env=False,
        )

    def __enter__(self):
        # With a shorter health check, uvicorn kills workers that are still starting on a busy machine.
        options = (
            f"--host 127.0.0.1 --port {PORT} --num_workers {self.workers} --timeout_worker_healthcheck 90"
        )
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("litellm"), "--config", "config.yaml", *options.split()],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self.await_starts(self.workers)
        except BaseException:
            self.__exit__()
            raise
        return self

    @functools.cached_property
    def health(self):
        return gwhealth.Health(re.search(r'recording to \{"db": "(.*?)"', self.log())[1])

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def log(self):
        return self.log_file.read_text(errors="replace")

    def await_starts(self, count):
        def started():
            return self.log().count("Application startup complete") >= count and "running on" in self.log()

        wait_for(lambda: started() or self.process.poll() is not None, 600)
        assert started(), self.log()[-4000:]
        assert wait_for(self._is_listening), self.log()[-4000:]
        if "gwhealth" in (self.folder / "config.yaml").read_text():
            assert wait_for(lambda: self.log().count("gateway.started") >= count), self.log()[-4000:]

    def _is_listening(self):
        """LiteLLM's Rust gateway opens the port after the workers have started."""
        with contextlib.suppress(httpx.TransportError):
            return self.client.get("/health/liveliness").is_success
        return False

    def request(self, model, api="chat", timeout=120, headers=None, extra=(), **fields):
        """`extra` is for the body's fields that are named like these parameters."""
        prompt = f"MARKER-prompt {secrets.token_hex(4)}"
        messages = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 9}
        body = {"model": model} | (messages if api in ("chat", "messages") else {"input": prompt}) | fields
        body.update(extra)
        path = PATHS.get(api, f"/v1/{api}")
        if api == "completions":
            body["prompt"] = body.pop("input")
        if api == "gemini":
            method = "streamGenerateContent?alt=sse" if fields.get("stream") else "generateContent"
            path, body = (
                f"/v1beta/models/{model}:{method}",
                {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
            )
        return self.client.build_request("POST", path, json=body, headers=headers, timeout=timeout)

    def get_health(self, path):
        return self.client.get(f"/health/{path}", headers={"Authorization": f"Bearer {TOKEN}"})

    def ask(self, model, api="chat", **fields):
        return self.client.send(self.request(model, api, **fields))
