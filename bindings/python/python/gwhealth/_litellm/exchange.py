"""Watches one HTTP request from outside LiteLLM, since no hook says what the client really got."""

import sys
import time
from collections.abc import Mapping
from typing import Any

from .._asgi import Message, Receive, Send
from .._diagnostic import Evidence
from . import turnaway
from .answer import usage_of
from .attempt import PASS_THROUGH, Attempt, Key, key_of, model_info, router_metadata
from .client import Client
from .failure import FILTERED, TRUNCATED, evidence_of, fault_of_reply, model_of_reply
from .host import guard, seconds_until_budget_resets
from .overrides import clients_deadlines, credentials_in, deadline_of
from .request import Caller, Fallback, RoutedRequest
from .response import Response
from .routing import Deployment, Group, is_copy
from .worker import Worker

# A client that leaves sooner, or sets a shorter deadline, has not given the model a fair chance.
GIVEN_UP_AFTER_MS = 2000


class Exchange:
    """The calls that are made for one HTTP request, and what its client got."""

    def __init__(self, worker: Worker, scope: Message, receive: Receive, send: Send) -> None:
        self._worker, self._send = worker, send
        self.client, self._response = Client(scope, receive, self._note_disconnect), Response()
        self._caller = Caller()
        # The proxy checks a request again for each fallback that its own rate limit sends it to.
        self._asked: list[object] = []
        self._call_id: object = None
        self._credentials: tuple[object, object] = None, None
        self._clients_credentials: set[str] = set()
        self._short_deadlines: set[float] = set()
        # By call id. Beside the client's own, a guardrail or a cache may make calls.
        self._requests: dict[object, RoutedRequest] = {}
        self._stream: Attempt | None = None
        # Whether the proxy has ended the request with an error, and that error unless a provider caused it.
        self._has_failed = False
        self._error: BaseException | None = None
        self._is_counted = self._has_ended = self._has_left = self._is_sending_content = False

    # What LiteLLM's hooks report.

    def admit(self, key: object, data: Mapping[str, Any], call_type: object) -> None:
        if self._requests:
            return
        self._caller, self._call_id = _caller_of(key), data.get("litellm_call_id")
        self._credentials = data.get("api_key"), data.get("api_base")
        self._asked.append(data.get("model"))
        # The config's own come later, but one of the operator's callbacks may have added some by now.
        self._clients_credentials = set(filter(self.client.has_sent, credentials_in(data)))
        self._short_deadlines = {each for each in clients_deadlines(data) if each * 1000 < GIVEN_UP_AFTER_MS}
        if call_type == PASS_THROUGH:
            # The route's pattern is the operator's text, and the rest of the path is the client's.
            path = self.client.scope["route"].path.partition("/{")[0] or "/"
            target = Deployment(path, None, path, path)
            request = RoutedRequest(self._worker, self._caller, path, Group(path, path, {path: target}))
            self._requests[self._call_id] = request
            request.begin(Key(0, 0, path), target, {}, PASS_THROUGH, None)

    def begin(self, arguments: Mapping[str, Any], call_type: str) -> None:
        if not (metadata := router_metadata(arguments)):
            return
        self._worker.has_seen_call = True
        key = key_of(metadata, info := model_info(arguments, metadata))
        call_id = arguments.get("litellm_call_id")
        for request in list(self._requests.values()):
            # A call that is bridged to another API comes by again, at times under a new call id.
            if (outer := request.open.get(key)) and outer.call_type != call_type:
                self._requests.setdefault(call_id, request)
                return
        # A stream that runs on after the response, as a background job's does, cannot be followed.
        if self._has_ended and arguments.get("stream"):
            return
        if deployment := self._deployment(key, arguments, info):
            request = self._requests.get(call_id) or self._new_request(call_id, metadata)
            if key not in request.open:
                attempt = request.begin(key, deployment, arguments, call_type, sys.exc_info()[1])
                if self._short_deadlines:
                    attempt.is_hurried = deadline_of(arguments) in self._short_deadlines
                self._has_failed, self._error = False, None
                if attempt.is_stream:
                    self._stream = attempt

    def _deployment(
        self, key: Key, arguments: Mapping[str, Any], info: Mapping[str, Any]
    ) -> Deployment | None:
        """The operator's other credentials get a name, so that they are judged apart. A client's get none."""
        if self._clients_credentials and self._clients_credentials & credentials_in(arguments):
            self._is_counted = True
            return None
        deployments = self._worker.routes_with(info).deployments
        if not is_copy(info):
            return deployments.get(key.deployment_id)
        original = deployments.get(info["original_model_id"])
        credentials = arguments.get("api_key"), arguments.get("api_base")
        is_callers = any(
            given and given == used for given, used in zip(self._credentials, credentials, strict=True)
        )
        is_clients = any(isinstance(text, str) and self.client.has_sent(text) for text in credentials)
        if is_clients or not original or not (is_callers or key.hop):
            # What a client's own key or address does says nothing about the gateway.
            self._is_counted = True
            return None
        owner = (self._caller.name or "caller") if is_callers else "fallback"
        return original._replace(name=f"{original.name}:{owner}")

    def _new_request(self, call_id: object, metadata: Mapping[str, Any]) -> RoutedRequest:
        name, asked, team_id = metadata["original_model_group"], self._asked, self._caller.team_id
        limited = self._worker.group(asked[0], team_id) if asked and asked[0] != asked[-1] == name else None
        request = RoutedRequest(
            self._worker, self._caller, name, limited or self._worker.group(name, team_id)
        )
        if limited:
            request.standing_fallback = Fallback(limited.model, "gateway_rate_limit")
        self._requests[call_id] = request
        return request

    def end_with_reply(self, arguments: Mapping[str, Any], reply: object) -> None:
        if found := self._attempt(arguments):
            request, attempt = found
            fault = fault_of_reply(reply, attempt.endpoint, may_be_empty=attempt.may_be_empty)
            if fault is FILTERED and not self._has_ended:
                attempt.is_filtered = True
            elif fault and fault is not FILTERED:
                request.fail(attempt, fault)
            else:
                request.answer(attempt, model_of_reply(reply))
                if self._has_ended:
                    request.release(None)

    def end_with_error(self, arguments: Mapping[str, Any], error: BaseException) -> None:
        if found := self._attempt(arguments):
            request, attempt = found
            if turnaway.is_from_check(error):
                request.cancel(attempt)
            else:
                request.fail(attempt, evidence_of(error, attempt.earlier, in_stream=False))

    def _attempt(self, arguments: Mapping[str, Any]) -> tuple[RoutedRequest, Attempt] | None:
        request, metadata = self._requests.get(arguments.get("litellm_call_id")), router_metadata(arguments)
        attempt = request.open.get(key_of(metadata, model_info(arguments, metadata))) if request else None
        return (request, attempt) if request and attempt else None

    def note_usage(self, arguments: Mapping[str, Any], reply: object) -> None:
        request = self._requests.get(arguments.get("litellm_call_id")) or self._own
        if request and (logged := arguments.get("standard_logging_object")):
            request.add_usage(logged.get("model_id"), usage_of(logged, reply))

    def note_no_finish_reason(self) -> None:
        # LiteLLM's own mock streams have none.
        if self._stream and not self._stream.arguments.get("mock_response"):
            self._stream.lacks_finish_reason = True

    def fail(self, key: object, error: BaseException) -> None:
        self._has_failed = True
        if not self._asked:
            self._caller = _caller_of(key)
        # A pass-through's failure is reported in an exception that was never raised. The response says more.
        if (request := self._own) and error.__traceback__:
            for attempt in list(request.open.values()):
                request.fail_with(attempt, error)
        if not (request and request.ends_in_failure) or turnaway.is_from_check(error):
            self._error = error

    @property
    def _own(self) -> RoutedRequest | None:
        """The client's own request, as opposed to one that a guardrail or a cache made beside it."""
        if request := self._requests.get(self._call_id):
            return request
        # Some routes give the call another id than the one that they checked.
        names = self._asked or [self.client.model_asked() if self._requests else None]
        return next((request for request in self._requests.values() if request.asked in names), None)

    # What passes between LiteLLM and the client.

    async def send(self, message: Message) -> None:
        with guard:
            self._note_sent(message)
        try:
            await self._send(message)
        finally:
            self._is_sending_content = False

    def _note_sent(self, message: Message) -> None:
        response = self._response
        if message["type"] == "http.response.start":
            response.start(message)
            for attempt in self._own.open.values() if self._own else ():
                if attempt.call_type == PASS_THROUGH and not response.header(b"content-length"):
                    self._stream, attempt.is_stream = attempt, True
        elif message["type"] == "http.response.body":
            if response.status >= 400:
                response.read_error(message.get("body", b""))
            elif self._stream and response.read_stream(message.get("body", b"")):
                self._stream.note_token()
                self._is_sending_content = True
            if not message.get("more_body"):
                self._end(is_complete=not self._has_left)

    def check_client(self) -> None:
        """Called every second, so most requests end before anything listens for their disconnect."""
        if self._is_sending_content and self._stream:
            # The wait is for a slow client, and not for the provider.
            self._stream.call.token()
        if self._asked or self.client.asks_a_model:
            self.client.listen()

    def _note_disconnect(self) -> None:
        # Servers also report one when the response is over.
        if self._has_ended or self._has_left:
            return
        with guard:
            if self._response.has_whole_stream:
                self._end(is_complete=True)
                return
            self._has_left = True
            self._give_up()

    def _give_up(self) -> None:
        """Blames the calls if the client waited mostly for them, and otherwise the gateway."""
        request, response, now = self._own, self._response, time.monotonic()
        started = request.first_started if request else None
        waited_for_calls = started and (
            response.has_content or now - started >= started - self.client.arrived
        )
        if request and waited_for_calls and not request.is_answered:
            timeout = Evidence(failure="stream" if response.has_begun_stream else "transport")
            for attempt in list(request.open.values()):
                if attempt.call.is_silent and not (attempt.is_filtered or attempt.is_cache_hit):
                    request.fail(attempt, timeout | Evidence(reason="transport", error_code="timeout"))
            # One that leaves while content flows has been served so far.
            if request.failure_reason and not (response.has_content and request.open):
                self._count_unanswered(request.failure_reason)
        elif self.client.waited_ms >= GIVEN_UP_AFTER_MS and not response.has_content and self._group():
            self._count_unanswered("abandoned")

    def close(self) -> None:
        try:
            self._end(is_complete=False)
        finally:
            self.client.close()
            # Its traceback holds the request's frames.
            self._error = None

    def _end(self, *, is_complete: bool) -> None:
        """Ends the attempts that are still open, and counts the request, once the response is over."""
        if self._has_ended:
            return
        self._has_ended = True
        own, status = self._own, self._response.status
        try:
            if own:
                for attempt in list(own.open.values()):
                    self._end_attempt(own, attempt, is_complete=is_complete)
            if own and own.is_answered and is_complete and status < 400 and not self._has_failed:
                own.release(None if self._is_counted else self.client.waited_ms)
            elif not self._is_counted and (reason := self._reason()):
                self._count_unanswered(reason)
        finally:
            # Other calls were made beside the client's, or lost a race, and nothing says how they end.
            for request in self._requests.values():
                for attempt in list(request.open.values()):
                    request.cancel(attempt)
                request.release(None)

    def _end_attempt(self, request: RoutedRequest, attempt: Attempt, *, is_complete: bool) -> None:
        response, fault = self._response, None
        if attempt is self._stream:
            # LiteLLM writes the other APIs' events itself, but passes on any bytes as Anthropic's.
            must_close = attempt.endpoint == "messages"
            fault = response.stream_fault(must_close=must_close, may_be_empty=attempt.may_be_empty)
        has_error_event = bool(fault and fault["body"])
        if response.status >= 400 and attempt.call_type == PASS_THROUGH and not self._has_left:
            request.fail(attempt, response.error())
        elif attempt.is_cache_hit or response.status >= 400 or not (is_complete or has_error_event):
            request.cancel(attempt)
        elif has_error_event and attempt.endpoint == "chat_completions":
            # In a chat stream a provider's error reaches a hook, so an error event here is a guardrail's.
            request.cancel(attempt)
            self._count_unanswered("refused")
        elif fault or attempt.lacks_finish_reason:
            request.fail(attempt, fault or TRUNCATED)
        elif not request.is_answered:
            request.answer(attempt)

    def _reason(self) -> str | None:
        """Why the request went unanswered, or `None` if it is not to be counted."""
        own, error, status = self._own, self._error, self._response.status
        has_failed = self._has_failed or status >= 400
        if own and own.failure_reason and not own.is_answered and not turnaway.is_from_check(error):
            # A cache hit may follow a failure, and a client may leave while the retry's content flows.
            return own.failure_reason if has_failed or own.ends_in_failure else None
        if self._has_left or not (own or any(self._asked) or self.client.asks_a_model):
            return None
        if not has_failed:
            if not own and self.client.asks_a_model and self._response.header(b"x-litellm-model-id"):
                self._worker.note_unseen_answer()
            return None
        group = self._group()
        reason = turnaway.reason_for(
            error,
            status,
            bears_key=self.client.bears_key,
            is_admitted=bool(self._asked),
            has_route=bool(group),
        )
        if reason == "invalid_request" and group and not self._worker.serves(group):
            return "unknown_route"
        return reason

    def _group(self) -> Group | None:
        if own := self._own:
            return own.group
        if not (self._asked or self.client.asks_a_model):
            return None
        name = self._asked[0] if self._asked else self.client.model_asked()
        return self._worker.group(name, self._caller.team_id)

    def _count_unanswered(self, reason: str) -> None:
        if self._is_counted:
            return
        self._is_counted = True
        own, group = self._own, self._group()
        if not (group or reason == "gateway") or (own and own.was_hurried and reason == "invalid_request"):
            return
        retry_after_ms = self._response.retry_after_ms if reason == "unavailable" else None
        if reason == "budget" and group:
            with guard:
                providers = [member.provider for member in group.members.values()]
                seconds = seconds_until_budget_resets(group.members, providers)
                retry_after_ms = seconds and seconds * 1000
        self._worker.recorder.record_unanswered(
            route=group.route if group else None,
            requested_model_id=own.meant if own else group.model if group else None,
            reason=reason,
            request_ms=self.client.waited_ms,
            client=self._caller.name,
            retry_after_ms=retry_after_ms,
        )


def _caller_of(key: object) -> Caller:
    name = getattr(key, "team_alias", None) or getattr(key, "key_alias", None)
    return Caller(name, getattr(key, "team_id", None))
