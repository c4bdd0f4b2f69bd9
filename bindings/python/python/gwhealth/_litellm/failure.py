"""Reads LiteLLM's own exceptions and replies, where they say more than the provider's status and body."""

import re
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
    "refusal",
    "tool_calls",
    "function_call",
    "reasoning_content",
    "thinking_blocks",
    "audio",
    "images",
)
# Any other end, such as a token limit, explains an empty reply.
ORDINARY_ENDS = ("stop", "end_turn", "completed")
# LiteLLM puts a request into the provider's form in functions with these names. They read no reply.
TRANSLATORS = re.compile(r"get_optional_params|validate_and_fix_|(transform|translate)_\w*request")
BAD_DATA = (AttributeError, LookupError, TypeError, ValueError)
NETWORK_ERRORS = _exception.BROKEN_CONNECTIONS | _exception.TIMEOUTS | {"HTTPError", "ClientResponseError"}


def evidence_of(error: BaseException | None, earlier: BaseException | None, in_stream: bool) -> Evidence:
    if in_stream and NO_FINISH_REASON in str(error):
        return TRUNCATED
    causes = _exception.causes_of(error, earlier)
    for cause in causes:
        name, text = type(cause).__name__, str(cause.args[0]) if cause.args else ""
        if name == "RustUpstreamError" and len(cause.args) > 1 and cause.args[0]:
            return Evidence(status=cause.args[0], body=cause.args[1])
        if name == "RuntimeError" and (start := text.partition(":")[0]) in NO_RESPONSE:
            failure = Evidence(failure="stream" if in_stream else "transport")
            return failure | Evidence(reason="transport", error_code=NO_RESPONSE[start])
    evidence = _exception.evidence_of(error, earlier, in_stream)
    if _is_untranslatable(causes):
        evidence["reason"] = "invalid_request"
    return evidence | REQUEST_FAULTS.get(type(error).__name__, Evidence())


def _is_untranslatable(causes: list[BaseException]) -> bool:
    """Whether LiteLLM tripped over the request before any call. It reports that as a connection error."""
    return not any(_exception.is_any(cause, NETWORK_ERRORS) for cause in causes) and any(
        isinstance(cause, BAD_DATA) and any(map(TRANSLATORS.search, _exception.functions_of(cause)))
        for cause in causes
    )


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


def fault_of_reply(reply: Any, endpoint: str, *, may_be_empty: bool) -> Evidence | None:
    """What is wrong with a whole reply of chat or text completions, Responses or Anthropic's messages."""
    if isinstance(reply, dict) and endpoint == "messages":
        # LiteLLM passes on any JSON as a message.
        if not (reply.get("content") or reply.get("stop_reason")):
            return Evidence(status=200, body=reply) if reply.get("error") else EMPTY
        choices = [(reply.get("stop_reason"), bool(reply.get("content")))]
    elif getattr(reply, "object", None) == "response":
        if (status := getattr(reply, "status", None)) == "failed":
            return Evidence(status=200, body={"error": reply.error or {"code": "server_error"}})
        choices = [(status, bool(getattr(reply, "output", None)))]
    elif isinstance(given := getattr(reply, "choices", None), list):
        choices = [(getattr(choice, "finish_reason", None), _has_content(choice)) for choice in given]
    else:
        return None
    if not choices:
        return EMPTY
    # The router looks only at the first choice when it decides on a fallback.
    if choices[0][0] in ("content_filter", "refusal"):
        return FILTERED
    is_empty = all(end in ORDINARY_ENDS and not has_content for end, has_content in choices)
    return EMPTY if is_empty and not may_be_empty else None


def _has_content(choice: object) -> bool:
    if (message := getattr(choice, "message", None)) is None:
        return bool(getattr(choice, "text", None))
    extras = getattr(message, "provider_specific_fields", None) or {}
    return any(getattr(message, field, None) for field in CONTENT_FIELDS) or any(extras.values())


def model_of_reply(reply: object) -> object:
    """The provider's own name for the model, which the proxy later overwrites."""
    return reply.get("model") if isinstance(reply, dict) else getattr(reply, "model", None)
