"""Follows one request through the router, so that each attempt is counted once whichever hooks report it."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._diagnostic import Evidence
from .._log import log
from .._native import reason_of, stored_name
from .answer import Answer
from .attempt import KINDS, Attempt, Key, router_metadata
from .failure import FILTERED, REQUEST_FAULTS, evidence_in_note, evidence_of, last_failure
from .host import guard, mode_of
from .routing import Deployment, Group
from .turnaway import BUDGET_SPENT, is_proxys_own
from .worker import Worker

SHAPE = ("messages", "input", "tools", "functions", "tool_choice")


class Caller(NamedTuple):
    """Whose key a request bears."""

    name: str | None = None
    team_id: str | None = None


class Fallback(NamedTuple):
    """The model that was meant to answer, and why it did not."""

    meant: str
    reason: str


class Failure(NamedTuple):
    key: Key
    model: str
    reason: str


UNKNOWN_MODEL = Fallback("other", "unknown_model")


class RoutedRequest:
    """A request's open attempts, and how the others ended."""

    def __init__(self, worker: Worker, caller: Caller, asked: object, group: Group | None) -> None:
        self._worker, self._caller, self.asked = worker, caller, asked
        self.group = group
        # Why every call is a fallback, if that is so.
        self.standing_fallback: Fallback | None = None
        self.open: dict[Key, Attempt] = {}
        self.first_started: float | None = None
        self._failures: list[Failure] = []
        self._answer: Answer | None = None
        self._answered_id: str | None = None
        self.ends_in_failure = False
        # Whether a call ran into its client's own short deadline.
        self.was_hurried = False

    @property
    def is_answered(self) -> bool:
        return self._answer is not None

    @property
    def failure_reason(self) -> str | None:
        """A request that any provider failed is not the client's fault."""
        reasons = [failure.reason for failure in self._failures]
        first = reasons[0] if reasons else None
        return next((reason for reason in reasons if reason != "invalid_request"), first)

    @property
    def meant(self) -> str | None:
        """The model that was meant to answer: in a pool, the one that was tried first."""
        if self.group and self._failures and self._failures[0].key.hop == 0 and not self.standing_fallback:
            return self._failures[0].model
        return self.group.model if self.group else None

    def begin(
        self,
        key: Key,
        deployment: Deployment,
        arguments: Mapping[str, Any],
        call_type: str,
        earlier: BaseException | None,
    ) -> Attempt:
        if self.open:
            self._end_passed_attempts(key, router_metadata(arguments), earlier)
        # An answer that another call follows did not reach the client.
        self.release(None)
        self._answer, self.ends_in_failure = None, False
        fallback = self._fallback(key.hop, deployment, arguments)
        names: dict[str, Any] = {
            "model_id": deployment.model,
            "route": self.group.route if self.group else None,
            "deployment": deployment.name,
            "provider": deployment.provider,
            "requested_model_id": fallback.meant if fallback else deployment.model,
            "fallback_reason": fallback.reason if fallback else None,
            "client": self._caller.name,
        }
        call = self._worker.recorder.call(**names)
        is_stream = arguments.get("stream") is True or call_type.endswith("_stream")
        attempt = Attempt(key, deployment, call, names, arguments, call_type, is_stream, earlier)
        self.open[key] = attempt
        self.first_started = self.first_started or attempt.started
        return attempt

    def answer(self, attempt: Attempt, served: object = None) -> None:
        if not self.open.pop(attempt.key, None):
            return
        # The call's timing ends here, and the answer is recorded once its request has ended too.
        attempt.call.cancel()
        deployment, first_token = attempt.deployment, attempt.first_token
        fields = attempt.names | {
            "duration_ms": (time.monotonic() - attempt.started) * 1000,
            "first_token_ms": first_token and (first_token - attempt.started) * 1000,
        }
        if attempt.lets_client_choose:
            fields["served_model_id"] = None
        elif isinstance(served, str):
            fields["served_model_id"] = served.removeprefix(f"{deployment.provider}/")
        if kind := KINDS.get(attempt.call_type):
            self._worker.answered_kinds.setdefault(deployment.id, set()).add(kind)
        self.release(None)
        self._answer = Answer(self._worker.recorder, fields, attempt.usage)
        self._answered_id = attempt.key.deployment_id

    def add_usage(self, deployment_id: object, usage: dict[str, Any]) -> None:
        """A stream's may come before its end, and any other's comes after the answer."""
        for attempt in self.open.values():
            if deployment_id in (attempt.key.deployment_id, None, ""):
                attempt.usage = usage
        if self._answer and deployment_id in (self._answered_id, None, ""):
            self._answer.add_usage(usage)

    def release(self, request_ms: float | None) -> None:
        if self._answer and not self._answer.is_released:
            self._answer.release(request_ms)
            if not self._answer.is_recorded:
                self._worker.hold(self._answer)

    def cancel(self, attempt: Attempt) -> None:
        if self.open.pop(attempt.key, None):
            attempt.call.cancel()

    def fail(self, attempt: Attempt, evidence: Evidence) -> None:
        if not self.open.pop(attempt.key, None):
            return
        deployment, arguments = attempt.deployment, attempt.arguments
        self.ends_in_failure = True
        if attempt.is_hurried and evidence.get("error_code") == "timeout":
            # No error is recorded, and a fallback that follows is the request's own doing.
            attempt.call.cancel()
            self._failures.append(Failure(attempt.key, deployment.model, "invalid_request"))
            self.was_hurried = True
            return
        shape = {name: arguments[name] for name in SHAPE if arguments.get(name) is not None}
        evidence = Evidence(endpoint=attempt.endpoint, stream=attempt.is_stream, request=shape) | evidence
        if self._is_wrong_kind(attempt) or (
            attempt.lets_client_choose and reason_of(**evidence) == "model_access"
        ):
            evidence["reason"] = "invalid_request"
        diagnostic = attempt.call.failed(**evidence)
        self._failures.append(Failure(attempt.key, deployment.model, diagnostic["reason"]))
        log(
            "WARN",
            "call failed",
            route=stored_name(attempt.names["route"] or deployment.group),
            modelId=stored_name(deployment.model),
            deployment=deployment.name and stored_name(deployment.name),
            reason=diagnostic["reason"],
            status=diagnostic["status"],
            errorCode=diagnostic["errorCode"],
        )

    def fail_with(self, attempt: Attempt, error: BaseException) -> None:
        """For an attempt whose failure no hook reported, such as a stream that broke."""
        if is_proxys_own(error):
            self.cancel(attempt)
        else:
            self.fail(attempt, evidence_of(error, attempt.earlier, attempt.is_stream))

    def _is_wrong_kind(self, attempt: Attempt) -> bool:
        """Whether embeddings were asked of a chat model, or the reverse."""
        deployment, asked = attempt.deployment, KINDS.get(attempt.call_type)
        if not asked or attempt.lets_client_choose:
            return False
        kinds = self._worker.answered_kinds.get(deployment.id, set())
        with guard:
            kinds = kinds | {KINDS.get(deployment.mode or mode_of(deployment.model) or "", "")} - {""}
        return bool(kinds) and asked not in kinds

    def _fallback(self, hop: int, deployment: Deployment, arguments: Mapping[str, Any]) -> Fallback | None:
        group = self.group
        if self.standing_fallback:
            return self.standing_fallback
        if group and not group.members:
            self.standing_fallback = Fallback(group.model, "unknown_route")
            return self.standing_fallback
        if group and (member := group.members.get(deployment.id)):
            has_fallbacks_key = hop > 0 and deployment.name == f"{member.name}:fallback"
            if deployment.order == group.first.order and not has_fallbacks_key:
                return None
        elif hop == 0:
            # The client named a deployment, or an auto-router chose a group, or the name is unknown.
            routes = self._worker.routes
            is_known = group or self.asked in (deployment.id, deployment.model)
            self.group = routes.group(deployment.group, self._caller.team_id)
            if not is_known and routes.is_default_fallback(deployment):
                self.standing_fallback = UNKNOWN_MODEL
            return self.standing_fallback
        if not group:
            return UNKNOWN_MODEL
        if self._failures and (first := self._failures[0]).key.hop == 0:
            return Fallback(first.model, first.reason)
        note = last_failure(router_metadata(arguments))
        if note.get("exception_type") in REQUEST_FAULTS:
            return Fallback(group.model, "invalid_request")
        is_spent = BUDGET_SPENT in str(note.get("exception_string"))
        return Fallback(group.model, "budget" if is_spent else "unavailable")

    def _end_passed_attempts(
        self, key: Key, metadata: Mapping[str, Any], error: BaseException | None
    ) -> None:
        """No hook tells of a stream that died before its content. The next attempt does."""
        passed = [
            each for each in self.open.values() if (each.key.hop, each.key.retry) != (key.hop, key.retry)
        ]
        for attempt in passed:
            if attempt.is_filtered:
                self.fail(attempt, FILTERED)
            elif error and error is not attempt.earlier:
                self.fail_with(attempt, error)
            else:
                self.fail(attempt, evidence_in_note(last_failure(metadata), attempt.is_stream))
