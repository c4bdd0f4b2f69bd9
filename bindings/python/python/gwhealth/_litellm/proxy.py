"""Joins the proxy that this process runs: its port, its event loop and its shutdown."""

import asyncio
import contextlib
import functools
import itertools
import os
from typing import Any

from .._asgi import HEARTBEAT_SECONDS, App, HealthApp, Message, Receive, Send
from .._health import Health
from .._native import litellm_path
from .exchange import Exchange
from .hooks import current_exchange
from .host import find, guard, server
from .worker import Worker

# The router is built just after the callbacks are imported, unless the models are all in a database.
ROUTER_POLLS, ROUTER_POLL_SECONDS = 200, 0.05
RELOAD_EVERY_HEARTBEATS = 5
# These end every whole stream with a finish reason. Some older providers never send one.
FINISHING_PROVIDERS = ("openai", "custom_openai", "text-completion-openai", "azure", "anthropic")


class Proxy:
    """This process of the proxy. Each part is joined by itself, so one that fails leaves the others."""

    def __init__(self, *, has_hooks: bool) -> None:
        config = ""
        with guard:
            config = server().user_config_file_path or ""
        self._health = Health(litellm_path(config))
        self._worker = Worker(self._health)
        self._has_hooks = has_hooks
        self._exchanges: set[Exchange] = set()
        self._task: asyncio.Task[None] | None = None

    def join(self) -> None:
        for part in (self._wrap_app, self._close_at_shutdown, _report_missing_finish_reasons):
            with guard:
                part()
        with contextlib.suppress(RuntimeError):
            self._task = asyncio.get_running_loop().create_task(self._run())

    async def _run(self) -> None:
        with guard:
            for _ in range(ROUTER_POLLS):
                if server().llm_router:
                    break
                await asyncio.sleep(ROUTER_POLL_SECONDS)
        with guard:
            self._worker.recorder.heartbeat()
            await self._worker.recall_routes()
        for beat in itertools.count(1):
            with guard:
                self._worker.beat()
                for exchange in self._exchanges:
                    exchange.check_client()
                if beat % RELOAD_EVERY_HEARTBEATS == 0:
                    self._worker.reload()
            self._health._reader().report_unwired(guard.trouble)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _wrap_app(self) -> None:
        """The app is running by now, so `add_middleware` would refuse. Outermost, a probe is also fastest."""
        app = server().app
        stack = app.middleware_stack or app.build_middleware_stack()
        watched = functools.partial(self.watch, stack) if self._has_hooks else stack
        kind = _HealthBehindRust if os.environ.get("LITELLM_RUST_FIRST") else HealthApp
        app.middleware_stack = kind(watched, health=self._health)
        self._worker.is_wired = self._has_hooks

    async def watch(self, app: App, scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await app(scope, receive, send)
            return
        # Code that imports the callback itself may have done so before the event loop ran.
        self._task = self._task or asyncio.create_task(self._run())
        exchange = Exchange(self._worker, scope, receive, send)
        self._exchanges.add(exchange)
        token = current_exchange.set(exchange)
        try:
            await app(scope, exchange.client.receive, exchange.send)
        finally:
            current_exchange.reset(token)
            self._exchanges.discard(exchange)
            with guard:
                exchange.close()

    def _close_at_shutdown(self) -> None:
        """After the shutdown uvicorn dies of its signal, and runs no exit handler."""
        shut_down = server().proxy_shutdown_event

        @functools.wraps(shut_down)
        async def shut_down_and_close(*arguments: Any, **keywords: Any) -> None:
            try:
                await shut_down(*arguments, **keywords)
            finally:
                with guard:
                    await self._worker.close()

        server().proxy_shutdown_event = shut_down_and_close


class _HealthBehindRust(HealthApp):
    """LiteLLM's Rust gateway passes on the client's address, but not the one that the client connected to."""

    async def _serve(self, path: str, scope: Message, receive: Receive, send: Send) -> None:
        await super()._serve(path, {**scope, "server": None}, receive, send)


def _report_missing_finish_reasons() -> None:
    """LiteLLM may end a cut stream with a "stop" of its own, which no hook can tell from a real one."""
    providers = {*FINISHING_PROVIDERS, *find("litellm", "openai_compatible_providers")}
    wrapper = find("litellm", "CustomStreamWrapper")
    finish = wrapper.finish_reason_handler

    @functools.wraps(finish)
    def report_and_finish(stream: Any, *arguments: Any, **keywords: Any) -> Any:
        with guard:
            exchange = current_exchange.get()
            has_reason = stream.received_finish_reason or stream.intermittent_finish_reason
            if exchange and not has_reason and stream.custom_llm_provider in providers:
                exchange.note_no_finish_reason()
        return finish(stream, *arguments, **keywords)

    wrapper.finish_reason_handler = report_and_finish
