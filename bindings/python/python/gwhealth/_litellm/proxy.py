"""Joins the proxy that this process runs: its config, its port, its start and its shutdown."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server

from .._asgi import PATH, HealthApp
from .._health import Health
from .._log import log, logger
from .._native import default_path
from .._recorder import Recorder
from .routing import Routes

# The router is built just after the callbacks are imported, unless the models are all in a database.
ROUTER_POLLS, ROUTER_POLL_SECONDS = 200, 0.05
RELOAD_SECONDS = 5


class Proxy:
    """This worker of the proxy."""

    def __init__(self) -> None:
        if not hasattr(CustomLogger, "async_post_call_failure_deployment_hook"):
            raise RuntimeError(
                "this LiteLLM does not report each failed attempt; upgrade it to 1.108 or later"
            )
        _show_log()
        self._path = _store_path()
        self._announced: dict[str, Any] = {}
        _add_route(self._path)
        self._close_at_shutdown()
        with contextlib.suppress(RuntimeError):
            self._follower = asyncio.get_running_loop().create_task(self._follow_config())

    @property
    def routes(self) -> Routes:
        return Routes(proxy_server.llm_router)

    @functools.cached_property
    def recorder(self) -> Recorder:
        self._announced = self._configured()
        log(logger, logging.INFO, "recording to", {"db": str(self._path)})
        if not self._announced:
            log(
                logger, logging.WARNING, "no model to announce; check model_list and GWHEALTH_MODEL_GROUP", {}
            )
        auth_mode = "master_key" if proxy_server.master_key else "none"
        return Recorder(self._path, ("errors", "routing"), auth_mode=auth_mode, **self._announced)

    def _configured(self) -> dict[str, Any]:
        """The primary group's first model, and all that can answer in its place."""
        named = os.environ.get("GWHEALTH_MODEL_GROUP") or proxy_server.general_settings.get(
            "completion_model"
        )
        chain = self.routes.chain(named or self.routes.first_group() or "")
        if not chain:
            return {}
        model, *fallbacks = dict.fromkeys(deployment.model for deployment in chain)
        return {"model_id": model, "provider": chain[0].provider, "fallbacks": fallbacks}

    async def _follow_config(self) -> None:
        for _ in range(ROUTER_POLLS):
            if proxy_server.llm_router:
                break
            await asyncio.sleep(ROUTER_POLL_SECONDS)
        recorder = self.recorder
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            if (configured := self._configured()) and configured != self._announced:
                recorder.announce(**configured)
                self._announced = configured

    def _close_at_shutdown(self) -> None:
        """No hook tells of the shutdown, and after it uvicorn dies of its signal, running no exit handler."""
        shut_down = proxy_server.proxy_shutdown_event

        @functools.wraps(shut_down)
        async def shut_down_and_close(*arguments: Any, **keywords: Any) -> None:
            try:
                await shut_down(*arguments, **keywords)
            finally:
                if "recorder" in vars(self):
                    await asyncio.to_thread(self.recorder.close)

        proxy_server.proxy_shutdown_event = shut_down_and_close


def _add_route(store: Path) -> None:
    require_token = os.environ.get("GWHEALTH_REQUIRE_TOKEN", "") not in ("", "0")
    app = HealthApp(health=Health(store), require_token=require_token)

    # LiteLLM's list of routes wants a function, and what a function returns is run as an ASGI app.
    async def health_deep(_request: object) -> HealthApp:
        return app

    proxy_server.app.add_route(PATH, health_deep, include_in_schema=False)
    # First, since some of LiteLLM's routes match any path.
    proxy_server.app.routes.insert(0, proxy_server.app.routes.pop())


def _store_path() -> Path:
    """One store is one gateway, so by default each config file has its own."""
    if os.environ.get("GWHEALTH_DB"):
        return default_path().absolute()
    config = os.fsencode(os.path.abspath(proxy_server.user_config_file_path or ""))
    return default_path().with_name(f"litellm-{hashlib.sha256(config).hexdigest()[:12]}.db")


def _show_log() -> None:
    """LiteLLM sets up only its own loggers, which would leave ours silent below a warning."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
    if not logger.level:
        logger.setLevel(logging.INFO)
