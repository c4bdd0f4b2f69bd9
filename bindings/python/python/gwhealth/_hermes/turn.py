"""One turn of the agent is one request. Each of its answered calls but the last is a step."""

import sys
import time
from collections.abc import Mapping
from typing import Any

from .._diagnostic import Evidence
from .._exception import evidence_of
from .._recorder import Recorder
from .models import Model, Models

EMPTY = Evidence(status=200, error_code="empty_response")
# hermes-agent raises nothing for these.
FAULTS_OF_REPLIES = {
    "ContentPolicyBlocked": Evidence(reason="invalid_request", error_code="content_policy"),
    "InvalidAPIResponse": EMPTY,
}


class Turn:
    """Follows the calls of one turn, which are made one after another."""

    def __init__(self, recorder: Recorder, models: Models, route: str) -> None:
        self._recorder, self._models, self._route = recorder, models, route
        self._started = self._call_started = time.monotonic()
        self._meant: Model | None = None
        self._called: Model | None = None
        self._names: dict[str, Any] = {}
        # The reason of the meant model's last failure, and of any model's.
        self._fallback_reason = "unavailable"
        self._failure: str | None = None
        # The latest answer, until it is known whether the turn ends with it.
        self._answer: dict[str, Any] | None = None

    def begin_call(self, event: Mapping[str, Any]) -> None:
        self._record_answer(request_ms=None)
        target = Model.of(event)
        entry = self._models.entry_for(target)
        called = self._called = entry or target
        # A turn can start on a fallback, as it does for a while after a rate limit.
        self._meant = self._meant or (self._models.chain[0] if entry else called)
        self._names = {"model_id": called.id, "route": self._route, "deployment": target.host}
        self._call_started, self._failure = time.monotonic(), None

    def fail_call(self, event: Mapping[str, Any]) -> None:
        error, status = event["error"], event.get("status_code")
        raised = sys.exc_info()[1]
        if type(raised).__name__ == error["type"]:
            self._fail(evidence_of(raised, None, in_stream=False))
        elif status or error["type"] not in FAULTS_OF_REPLIES:
            self._fail(Evidence(status=status, message=error["message"]))
        else:
            self._fail(FAULTS_OF_REPLIES[error["type"]])

    def answer_call(self, event: Mapping[str, Any]) -> None:
        reasoning = getattr(event.get("assistant_message"), "reasoning", None)
        if not (event["assistant_content_chars"] or event["assistant_tool_call_count"] or reasoning):
            self._fail(EMPTY)
            return
        usage = event.get("usage") or {}
        self._answer = self._decision() | {
            "served_model_id": event.get("response_model"),
            "input_tokens": usage.get("prompt_tokens"),
            "cached_tokens": usage.get("cache_read_tokens"),
            "output_tokens": usage.get("output_tokens"),
        }

    def end(self, result: Mapping[str, Any]) -> None:
        request_ms = (time.monotonic() - self._started) * 1000
        has_failed = result.get("failed") or result.get("partial")
        if result.get("interrupted"):
            self._record_answer(request_ms=None)
        elif self._answer and not has_failed:
            self._record_answer(request_ms)
        elif self._called and not (has_failed or self._failure):
            # No hook tells of an answer that reached the token limit.
            self._answer = self._decision()
            self._record_answer(request_ms)
        elif has_failed or self._failure:
            self._record_answer(request_ms=None)
            meant = self._meant or next(iter(self._models.chain), None)
            self._recorder.record_unanswered(
                route=self._route,
                requested_model_id=meant and meant.id,
                reason=self._failure or "gateway",
                request_ms=request_ms,
            )

    @property
    def _call_ms(self) -> float:
        return (time.monotonic() - self._call_started) * 1000

    def _decision(self) -> dict[str, Any]:
        return self._names | {
            "requested_model_id": self._meant and self._meant.id,
            "fallback_reason": None if self._called == self._meant else self._fallback_reason,
            "duration_ms": self._call_ms,
        }

    def _fail(self, evidence: Evidence) -> None:
        diagnostic = self._recorder.record_error(**self._names, duration_ms=self._call_ms, **evidence)
        self._failure = diagnostic["reason"]
        if self._called == self._meant:
            self._fallback_reason = self._failure

    def _record_answer(self, request_ms: float | None) -> None:
        if self._answer:
            self._recorder.record_decision(
                **self._answer, final=request_ms is not None, request_ms=request_ms
            )
            self._answer = None
