"""Loaded by LiteLLM as a callback. Sums gwhealth's and prometheus's CPU time, for `GET /stopwatch`.

Ours includes watching the response and writing the log. A suspended hook counts for neither.
"""

import functools
import inspect
import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from litellm.integrations.custom_logger import CustomLogger
from litellm.integrations.prometheus import PrometheusLogger
from litellm.proxy.proxy_server import app

from gwhealth import _litellm, _log
from gwhealth._litellm.exchange import Exchange
from gwhealth._litellm.worker import Worker

nanoseconds = {"gwhealth": 0, "prometheus": 0}
callback = CustomLogger()


def timed(owner: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        start = time.thread_time_ns()
        try:
            return function(*arguments, **keywords)
        finally:
            nanoseconds[owner] += time.thread_time_ns() - start

    return run


@types.coroutine
def timed_steps(owner: str, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    while True:
        start = time.thread_time_ns()
        try:
            awaited = coroutine.send(None)
        except StopIteration as stop:
            return stop.value
        finally:
            nanoseconds[owner] += time.thread_time_ns() - start
        yield awaited


def timed_hook(owner: str, hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    async def run(*arguments: Any, **keywords: Any) -> Any:
        return await timed_steps(owner, hook(*arguments, **keywords))

    return run


for owner, kind in (("gwhealth", type(_litellm.callback)), ("prometheus", PrometheusLogger)):
    for name, hook in list(vars(kind).items()):
        if hasattr(CustomLogger, name) and inspect.iscoroutinefunction(hook):
            setattr(kind, name, timed_hook(owner, hook))
for holder, name in (
    (Exchange, "__init__"),
    (Exchange, "_note_sent"),
    (Exchange, "close"),
    (Worker, "beat"),
    (_log, "_emit"),
):
    setattr(holder, name, timed("gwhealth", getattr(holder, name)))

app.add_api_route("/stopwatch", lambda: nanoseconds)
# First, since some of LiteLLM's routes match any path.
app.routes.insert(0, app.routes.pop())
