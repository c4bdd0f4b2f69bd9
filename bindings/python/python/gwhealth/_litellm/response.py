"""What a client was sent. LiteLLM logs a stream that is frozen, cut, empty or failed as a success."""

from .._asgi import Message
from .._diagnostic import Evidence
from .._exception import retry_after_ms
from .._native import StreamScanner

MAX_ERROR_BYTES = 64 << 10


class Response:
    """Follows the messages of one ASGI response."""

    def __init__(self) -> None:
        self.status = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._error_body = b""
        self._scanner: StreamScanner | None = None
        self.has_content = False

    def start(self, message: Message) -> None:
        self.status, self._headers = message["status"], message.get("headers", [])

    def header(self, name: bytes) -> bytes:
        return next((value for key, value in self._headers if key.lower() == name), b"")

    @property
    def is_event_stream(self) -> bool:
        return self.header(b"content-type").startswith(b"text/event-stream")

    @property
    def retry_after_ms(self) -> float | None:
        return retry_after_ms(self._headers)

    @property
    def has_begun_stream(self) -> bool:
        return self._scanner is not None

    @property
    def has_whole_stream(self) -> bool:
        """SDKs hang up as soon as they have read the closing event."""
        return self._scanner is not None and self._scanner.is_finished

    def read_stream(self, chunk: bytes) -> bool:
        """Takes the next piece of a streamed answer, and says whether it held content."""
        if self._scanner is None and self.is_event_stream:
            self._scanner = StreamScanner()
        has_content = self._scanner.feed(bytes(chunk)) if self._scanner else bool(chunk)
        self.has_content |= has_content
        return has_content

    def read_error(self, chunk: bytes) -> None:
        self._error_body += chunk[: MAX_ERROR_BYTES - len(self._error_body)]

    def error(self) -> Evidence:
        """The response as a provider's own failure, which it is on a pass-through route."""
        return Evidence(status=self.status, body=self._error_body, headers=dict(self._headers))

    def stream_fault(self, *, must_close: bool, may_be_empty: bool) -> Evidence | None:
        """Ends the stream, and says if it sent an error event, was cut or was empty."""
        if not (scanner := self._scanner):
            return None
        code, error = scanner.finish(), scanner.error
        if scanner.is_finished:
            code = None if may_be_empty else code
        elif must_close and not (code or error):
            # The scanner passes a format that it does not know, but this API's client can read only its own.
            code = "empty_response"
        return Evidence(failure="stream", body=error, error_code=code) if code or error else None
