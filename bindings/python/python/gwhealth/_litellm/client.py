"""What a client sent, and when it left. LiteLLM does not listen for that until a stream has begun."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Callable

from .._asgi import Message, Receive

# The paths that ask a model, for a request that failed before any hook could say so.
MODEL_PATH = re.compile(
    r"(/(completions|embeddings|messages|responses|rerank|moderations|generations|speech)"
    r"|:(g|streamG)enerateContent)$"
)


class Client:
    """Stands between the server's `receive` and the app, which still gets every message."""

    def __init__(self, scope: Message, receive: Receive, on_disconnect: Callable[[], None]) -> None:
        self.scope, self._receive = scope, receive
        self.arrived = time.monotonic()
        self._on_disconnect: Callable[[], None] | None = on_disconnect
        self._readers = 0
        self._has_read_body = False
        self._body: list[bytes] = []
        self._task: asyncio.Task[Message] | None = None

    @property
    def waited_ms(self) -> float:
        return (time.monotonic() - self.arrived) * 1000

    @property
    def asks_a_model(self) -> bool:
        return bool(MODEL_PATH.search(self.scope["path"]))

    @property
    def bears_key(self) -> bool:
        """Whether a header holds what may be one of LiteLLM's virtual keys."""
        return any(value.rpartition(b" ")[2].startswith(b"sk-") for _, value in self.scope["headers"])

    def model_asked(self) -> object:
        """The name in the path or the body. It parses the body, so it is for when no hook has given one."""
        in_path = self.scope.get("path_params", {})
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            name = in_path.get("model_name") or in_path.get("model")
            return name or json.loads(b"".join(self._body)).get("model")
        return None

    def has_sent(self, text: str) -> bool:
        """Whether this key or address is in the request, and so is the client's own."""
        body, wanted = b"".join(self._body), text.encode(errors="replace")
        in_body = wanted in body or wanted.replace(b"/", rb"\/") in body
        # A compressed body cannot be searched, so it may hold anything.
        return in_body or any(
            wanted in value or name == b"content-encoding" for name, value in self.scope["headers"]
        )

    async def receive(self) -> Message:
        return await (asyncio.shield(self._task) if self._task else self._read())

    def listen(self) -> None:
        """Waits for the disconnect, the only message that can follow the body, unless the app does."""
        if self._on_disconnect and self._has_read_body and not (self._readers or self._task):
            self._task = asyncio.create_task(self._read())

    def close(self) -> None:
        self._on_disconnect, self._body = None, []
        if self._task:
            self._task.cancel()

    async def _read(self) -> Message:
        self._readers += 1
        try:
            message = await self._receive()
        finally:
            self._readers -= 1
        if message["type"] == "http.disconnect":
            # One that leaves while it still sends was not waiting for the gateway.
            if self._on_disconnect and self._has_read_body:
                self._on_disconnect()
            return message
        self._has_read_body = not message.get("more_body")
        # Of an upload, only the start is kept. Its form fields come before its file.
        if not self._body or self._body[0][:64].lstrip().startswith(b"{"):
            self._body.append(message.get("body", b""))
        return message
