"""Finds what the provider really did, behind the exceptions that SDKs and LiteLLM wrap it in.

Classes are known by name, since the package depends on no HTTP client and a host may use several.
"""

import email.utils
import functools
import time
from collections.abc import Iterator
from typing import Any

from ._diagnostic import Evidence

MAX_CAUSES = 32
# Of the standard library, httpx, aiohttp, requests, and OpenAI's and Anthropic's SDKs.
TIMEOUTS = frozenset({"TimeoutError", "TimeoutException", "Timeout", "APITimeoutError"})
BROKEN_CONNECTIONS = frozenset(
    {
        "ConnectionError",
        "URLError",
        "IncompleteRead",
        "TransportError",
        "ClientConnectionError",
        "ClientPayloadError",
        "ChunkedEncodingError",
    }
)


def is_any(error: object, names: frozenset[str]) -> bool:
    kind: type = type(error)
    return not names.isdisjoint(_class_names(kind))


@functools.lru_cache(maxsize=256)
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def causes_of(error: BaseException | None, earlier: BaseException | None) -> list[Any]:
    """Nearest first. `earlier` was being handled when the call began, so it belongs to another call."""
    causes = [error] if error is not None and error is not earlier else []
    for cause in causes:
        for link in (getattr(cause, "original_exception", None), cause.__cause__, cause.__context__):
            if isinstance(link, BaseException) and link not in (earlier, *causes):
                causes.append(link)
        if len(causes) >= MAX_CAUSES:
            break
    return causes


def functions_of(error: BaseException | None) -> Iterator[str]:
    """The names of the functions that an exception has passed through."""
    # `traceback.walk_tb` would also work out each line's number, which takes most of its time.
    step = error.__traceback__ if error else None
    while step:
        yield step.tb_frame.f_code.co_name
        step = step.tb_next


def evidence_of(error: BaseException | None, earlier: BaseException | None, in_stream: bool) -> Evidence:
    """A wrapper's status may be invented, so the HTTP client's own exception comes first."""
    causes = causes_of(error, earlier)
    for cause in causes:
        if evidence := _response(cause, causes):
            return evidence
        if is_any(cause, BROKEN_CONNECTIONS):
            return _broken(causes, in_stream)
    if any(is_any(cause, TIMEOUTS) for cause in causes):
        return _broken(causes, in_stream)
    if in_stream:
        return Evidence(failure="stream") | _text(causes)
    return Evidence(status=getattr(error, "status_code", None)) | _text(causes)


def retry_after_ms(headers: Any) -> float | None:
    """Reads `Retry-After`, or OpenAI's more exact `Retry-After-Ms`. It raises for a malformed one."""

    def text(given: object) -> str:
        return given.decode("latin-1") if isinstance(given, bytes) else str(given)

    pairs = headers.items() if hasattr(headers, "items") else headers or ()
    waits = {text(name).lower(): text(value) for name, value in pairs}
    if "retry-after-ms" in waits:
        return float(waits["retry-after-ms"])
    if not (wait := waits.get("retry-after", "").strip()):
        return None
    if wait[0].isalpha():
        return max(email.utils.parsedate_to_datetime(wait).timestamp() - time.time(), 0) * 1000
    return float(wait) * 1000


def _response(cause: Any, causes: list[Any]) -> Evidence | None:
    # httpx and requests.
    if type(cause).__name__.endswith(("HTTPStatusError", "HTTPError")) and hasattr(cause, "response"):
        response = cause.response
        return Evidence(status=response.status_code, headers=response.headers) | _text(causes, response)
    # aiohttp and urllib.
    if type(cause).__name__ in ("ClientResponseError", "HTTPError") and hasattr(cause, "status"):
        return Evidence(status=cause.status, headers=cause.headers)
    return None


def _broken(causes: list[Any], in_stream: bool) -> Evidence:
    is_timeout = any(is_any(cause, TIMEOUTS) for cause in causes)
    return Evidence(
        failure="stream" if in_stream else "transport",
        reason="transport",
        error_code="timeout" if is_timeout else "truncated" if in_stream else None,
    )


def _text(causes: list[Any], response: Any = None) -> Evidence:
    # Asking for `content` would raise, or block, if the body of a streamed response is unread.
    if content := getattr(response, "_content", None):
        return Evidence(body=content)
    bodies = (getattr(cause, name, None) for cause in causes for name in ("provider_error_body", "body"))
    if body := next(filter(None, bodies), None):
        return Evidence(body=body)
    return Evidence(message=str(causes[-1]) if causes else None)
