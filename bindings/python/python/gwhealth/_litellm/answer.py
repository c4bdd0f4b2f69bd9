"""An answered call. It is recorded once its client has been served, and LiteLLM has logged its cost."""

import time
from collections.abc import Mapping
from typing import Any

from .._recorder import Recorder

# LiteLLM logs in the background, and for some calls never.
USAGE_SECONDS = 3


def usage_of(logged: Mapping[str, Any], reply: object) -> dict[str, Any]:
    """Reads LiteLLM's standard logging object, which has 0 for what it does not know."""
    details = (logged["metadata"].get("usage_object") or {}).get("prompt_tokens_details") or {}
    input_tokens = logged.get("prompt_tokens") or None
    return {
        "input_tokens": input_tokens,
        "cached_tokens": details.get("cached_tokens") if input_tokens else None,
        "output_tokens": logged.get("completion_tokens") or None,
        "cost_usd": logged.get("response_cost") or None,
        # The proxy writes the group's name over the reply's own model.
        "served_model_id": getattr(reply, "_hidden_params", {}).get("provider_response_model"),
    }


class Answer:
    """Holds only names and numbers, so no prompt stays in memory while it waits."""

    def __init__(self, recorder: Recorder, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        self._recorder, self._fields, self._usage = recorder, fields, usage
        self.is_released = False
        self.is_recorded = False

    @property
    def is_overdue(self) -> bool:
        return bool(time.time() - self._fields["timestamp"] > USAGE_SECONDS)

    def add_usage(self, usage: dict[str, Any]) -> None:
        self._usage = usage
        if self.is_released:
            self.record()

    def release(self, request_ms: float | None) -> None:
        """Only the answer that the client got has its request's time. Any other is a step."""
        self.is_released = True
        self._fields |= {"final": request_ms is not None, "request_ms": request_ms, "timestamp": time.time()}
        if self._usage is not None:
            self.record()

    def record(self) -> None:
        if not self.is_recorded:
            self.is_recorded = True
            self._recorder.record_decision(**(self._usage or {}) | self._fields)
