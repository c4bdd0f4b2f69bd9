"""Reads LiteLLM's own exceptions and replies, where they say more than the provider's status and body."""

from collections.abc import Mapping
from typing import Any

from .. import _exception
from .._diagnostic import Evidence

FILTERED = Evidence(reason="invalid_request", error_code="content_policy")
EMPTY = Evidence(status=200, error_code="empty_response")
TRUNCATED = Evidence(failure="stream", error_code="truncated")
# The router raises these by itself, before a call or after one that returned.
REQUEST_FAULTS = {
    "ContentPolicyViolationError": FILTERED,
    "ContextWindowExceededError": Evidence(reason="invalid_request", error_code="context_limit"),
}
# LiteLLM's Rust client raises only a RuntimeError when it gets no response.
NO_RESPONSE = {
    "could not reach the provider": None,
    "upstream network error": None,
    "upstream request timed out": "timeout",
}
NO_FINISH_REASON = "Stream ended before a finish_reason"
CONTENT_FIELDS = (
    "content",
    "tool_calls",
    "function_call",
    "reasoning_content",
    "thinking_blocks",
    "audio",
    "images",
)


def evidence_of(error: BaseException | None, earlier: BaseException | None, in_stream: bool) -> Evidence:
    if in_stream and NO_FINISH_REASON in str(error):
        return TRUNCATED
    for cause in _exception.causes_of(error, earlier):
        name, text = type(cause).__name__, str(cause.args[0]) if cause.args else ""
        if name == "RustUpstreamError" and len(cause.args) > 1 and cause.args[0]:
            return Evidence(status=cause.args[0], body=cause.args[1])
        if name == "RuntimeError" and (start := text.partition(":")[0]) in NO_RESPONSE:
            failure = Evidence(failure="stream" if in_stream else "transport")
            return failure | Evidence(reason="transport", error_code=NO_RESPONSE[start])
    evidence = _exception.evidence_of(error, earlier, in_stream)
    return evidence | REQUEST_FAULTS.get(type(error).__name__, Evidence())


def last_failure(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """The router's note of why it went on to this attempt."""
    notes = metadata.get("previous_models")
    return notes[-1] if isinstance(notes, list | tuple) and notes and isinstance(notes[-1], Mapping) else {}


def evidence_in_note(note: Mapping[str, Any], in_stream: bool) -> Evidence:
    """For versions whose router does not begin the next attempt while it handles the exception."""
    kind, text = str(note.get("exception_type")), str(note.get("exception_string") or "")
    if kind in REQUEST_FAULTS:
        return REQUEST_FAULTS[kind]
    if NO_FINISH_REASON in text:
        return TRUNCATED
    failure = Evidence(failure="stream" if in_stream else None)
    if kind == "Timeout":
        return failure | Evidence(reason="transport", error_code="timeout")
    if kind == "APIConnectionError":
        return failure | Evidence(reason="transport", error_code="truncated" if in_stream else None)
    return failure | Evidence(message=text)


def fault_of_reply(reply: Any) -> Evidence | None:
    """What is wrong with a whole reply of chat completions, Responses or Anthropic's messages."""
    if getattr(reply, "object", None) == "response" and getattr(reply, "status", None) == "failed":
        return Evidence(status=200, body={"error": reply.error or {"code": "server_error"}})
    if isinstance(reply, dict):
        stop, has_content = reply.get("stop_reason"), bool(reply.get("content"))
    elif choices := getattr(reply, "choices", None):
        stop, message = getattr(choices[0], "finish_reason", None), getattr(choices[0], "message", None)
        has_content = (
            message is None
            or any(getattr(message, field, None) for field in CONTENT_FIELDS)
            or any((getattr(message, "provider_specific_fields", None) or {}).values())
        )
    else:
        return None
    if stop in ("content_filter", "refusal"):
        return FILTERED
    return EMPTY if stop in ("stop", "end_turn") and not has_content else None


def model_of_reply(reply: object) -> object:
    """The provider's own name for the model, which the proxy later overwrites."""
    return reply.get("model") if isinstance(reply, dict) else getattr(reply, "model", None)
