"""`/health/deep` for ASGI servers."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from . import _native
from ._health import Health
from ._recorder import Recorder

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

PATH = "/health/deep"


class HealthApp:
    """Serves the deep report to the bearer of the token and to direct local callers.

    It stands alone, or wraps `app` and passes on all else. A `recorder` gives the store, and is started
    and closed with the server. The token is by default `$GWHEALTH_TOKEN`.
    """

    def __init__(
        self,
        app: App | None = None,
        *,
        recorder: Recorder | None = None,
        health: Health | None = None,
        token: str | None = None,
        require_token: bool = False,
    ) -> None:
        self._app = app or _no_app
        self._recorder = recorder
        self._health = health or Health(recorder.path if recorder else None)
        self._access = _native.Access(token, require_token)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] in (PATH, scope.get("root_path", "") + PATH):
            await self._serve(scope, send)
        elif scope["type"] == "lifespan" and self._recorder:
            await self._app(scope, receive, _closing(self._recorder, send))
        else:
            await self._app(scope, receive, send)

    async def _serve(self, scope: Message, send: Send) -> None:
        peer = scope.get("client")
        if not self._access.admits(peer and peer[0], list(scope["headers"])):
            await _respond(send, 401, (b"www-authenticate", b"Bearer"))
        elif scope["method"] not in ("GET", "HEAD"):
            await _respond(send, 405, (b"allow", b"GET, HEAD"))
        else:
            status, report = await asyncio.to_thread(self._health._reader().deep)
            await _respond(send, status, (b"content-type", b"application/json"), report)


def _closing(recorder: Recorder, send: Send) -> Send:
    """After its shutdown uvicorn dies of the signal that it caught, so no exit handler would run."""

    async def send_on(message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            recorder.start()
        else:
            await asyncio.to_thread(recorder.close)
        await send(message)

    return send_on


async def _no_app(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await _respond(send, 404, (b"content-type", b"text/plain"))
    elif scope["type"] == "lifespan":
        for _ in ("startup", "shutdown"):
            await send({"type": (await receive())["type"] + ".complete"})


async def _respond(send: Send, status: int, header: tuple[bytes, bytes], body: bytes = b"") -> None:
    headers = [header, (b"cache-control", b"no-store"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
