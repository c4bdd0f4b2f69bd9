"""Follows one request through its attempts, so that each is counted once whichever hooks report it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._diagnostic import Evidence
from .._recorder import Recorder
from .failure import evidence_of
from .routing import Deployment, Routes

ENDPOINTS = {"acompletion": "chat_completions", "aresponses": "responses", "anthropic_messages": "messages"}
SHAPE = ("messages", "input", "tools", "functions", "tool_choice")
# The requested model and the reason, for a name that only a client supplied.
UNKNOWN_MODEL = "other", "unknown_model"


@dataclass
class Attempt:
    """One call to a deployment."""

    deployment: Deployment
    hop: int
    retry: int
    facts: Evidence
    # The exception that LiteLLM was handling when it made the call.
    earlier: BaseException | None

    @property
    def key(self) -> tuple[int, int, str]:
        """A call that LiteLLM bridges to another API passes the hooks twice, with the same key."""
        return self.hop, self.retry, self.deployment.id


def router_metadata(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """The router removes `original_model_group` from the field that it leaves to the client."""
    for name in ("litellm_metadata", "metadata"):
        if isinstance(metadata := call.get(name), Mapping) and "original_model_group" in metadata:
            return metadata
    return {}


def attempt_of(
    call: Mapping[str, Any], call_type: str | None, routes: Routes, earlier: BaseException | None = None
) -> Attempt | None:
    """None for a call that the router did not make, or that it made with a client's own provider key."""
    metadata = router_metadata(call)
    deployment = routes.deployment((call.get("model_info") or metadata.get("model_info") or {}).get("id"))
    if not (metadata and deployment):
        return None
    facts = Evidence(
        endpoint=ENDPOINTS.get(call_type or "", "unrecognized"),
        stream=call.get("stream") is True,
        request={key: call[key] for key in SHAPE if call.get(key) is not None},
    )
    hop, retry = (metadata.get(key) or 0 for key in ("attempted_fallbacks", "attempted_retries"))
    return Attempt(deployment, hop, retry, facts, earlier)


class Trail:
    """The attempts of one request that have not ended, and why the first one failed."""

    def __init__(self, recorder: Recorder, metadata: Mapping[str, Any]) -> None:
        self._recorder = recorder
        self._group = metadata["original_model_group"]
        self._team_id = metadata.get("user_api_key_team_id")
        self._open: dict[tuple[int, int, str], Attempt] = {}
        self._first_failure: tuple[Attempt, str] | None = None

    def begin(self, attempt: Attempt) -> None:
        if attempt.key not in self._open:
            # No hook tells of a stream that died before its first chunk. The next attempt does.
            self.end_streams(attempt.earlier)
            self._open[attempt.key] = attempt

    def fail(self, attempt: Attempt, error: BaseException) -> None:
        if begun := self._open.pop(attempt.key, None):
            self._record_error(begun, error, in_stream=False)

    def end_streams(self, error: BaseException | None) -> None:
        for attempt in [attempt for attempt in self._open.values() if attempt.facts["stream"]]:
            self._record_error(self._open.pop(attempt.key), error, in_stream=True)

    def answer(self, deployment_id: object, routes: Routes) -> None:
        matching = (attempt for attempt in self._open.values() if attempt.deployment.id == deployment_id)
        if attempt := next(matching, None) or next(reversed(self._open.values()), None):
            del self._open[attempt.key]
            _, model, provider, _ = attempt.deployment
            requested, reason = self._detour(attempt, routes) or (model, None)
            self._recorder.record_decision(
                model, provider=provider, requested_model_id=requested, fallback_reason=reason
            )

    def _detour(self, attempt: Attempt, routes: Routes) -> tuple[str, str] | None:
        """The model that was meant to answer and why it did not, unless this is one that was meant to."""
        answered, members = attempt.deployment, routes.group(self._group, self._team_id)
        if answered in members:
            if answered.order == members[0].order:
                return None
        elif attempt.hop == 0:
            # LiteLLM sends a name that it does not know to `default_fallbacks`, and counts no hop.
            is_known = members or self._group in (answered.id, answered.model)
            return None if is_known or answered not in routes.defaults() else UNKNOWN_MODEL
        if self._first_failure:
            failed, reason = self._first_failure
            if failed.hop == 0:
                return failed.deployment.model, reason
        return (members[0].model, "unavailable") if members else UNKNOWN_MODEL

    def _record_error(self, attempt: Attempt, error: BaseException | None, *, in_stream: bool) -> None:
        _, model, provider, _ = attempt.deployment
        evidence = attempt.facts | evidence_of(error, attempt.earlier, in_stream=in_stream)
        reason = self._recorder.record_error(model, provider=provider, **evidence)["reason"]
        self._first_failure = self._first_failure or (attempt, reason)
