"""The hooks that together give an exact count. LiteLLM's failure log reports only a request's first."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from litellm.integrations.custom_logger import CustomLogger

from .._log import log, logger
from .failure import is_any
from .proxy import Proxy
from .trail import Trail, attempt_of, router_metadata

# The proxy ends a stream with one of these for reasons of its own: a guardrail, a budget, a client that left.
PROXY_ERRORS = {
    "BlockedPiiEntityError",
    "BudgetExceededError",
    "GuardrailRaisedException",
    "HTTPException",
    "ModifyResponseException",
    "ProxyException",
    "RejectedRequestError",
}

# By call id, within one HTTP request. So a client that repeats an id confuses nothing, an abandoned request
# is forgotten with its task, and LiteLLM's health checks, which are no such request, are never seen.
_trails: ContextVar[dict[object, Trail]] = ContextVar("gwhealth_trails")


def _trail_of(call: Mapping[str, Any]) -> Trail | None:
    return _trails.get({}).get(call.get("litellm_call_id"))


class Callback(CustomLogger):  # type: ignore[misc]
    """Records each failed attempt and each answer. It changes no request, and fails none."""

    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self._proxy = proxy
        self._logged: set[tuple[str, type]] = set()

    async def async_pre_call_hook(self, *_: Any, **__: Any) -> None:
        _trails.set({})

    async def async_pre_call_deployment_hook(self, kwargs: Mapping[str, Any], call_type: str | None) -> None:
        earlier, trails = sys.exc_info()[1], _trails.get(None)
        with self._guard("attempt"):
            if trails is not None and (attempt := attempt_of(kwargs, call_type, self._proxy.routes, earlier)):
                trail = _trail_of(kwargs) or Trail(self._proxy.recorder, router_metadata(kwargs))
                trails.setdefault(kwargs["litellm_call_id"], trail).begin(attempt)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, call_type: str | None, **_: Any
    ) -> None:
        with self._guard("failed attempt"):
            trail = _trail_of(request_data)
            if trail and (attempt := attempt_of(request_data, call_type, self._proxy.routes)):
                trail.fail(attempt, exception)

    async def async_post_call_failure_hook(
        self, request_data: Mapping[str, Any], original_exception: Exception, *_: Any, **__: Any
    ) -> None:
        with self._guard("failed request"):
            trail = _trail_of(request_data)
            if trail and not is_any(original_exception, *PROXY_ERRORS):
                trail.end_streams(original_exception)

    async def async_log_success_event(self, kwargs: Mapping[str, Any], *_: Any, **__: Any) -> None:
        with self._guard("answer"):
            if (trail := _trail_of(kwargs)) and not kwargs.get("cache_hit"):
                trail.answer(
                    (kwargs.get("standard_logging_object") or {}).get("model_id"), self._proxy.routes
                )

    @contextlib.contextmanager
    def _guard(self, event: str) -> Iterator[None]:
        """Logs each kind of fault once, by its type alone, since its text could hold a prompt."""
        try:
            yield
        except Exception as error:
            if (event, type(error)) not in self._logged:
                self._logged.add((event, type(error)))
                fields = {"event": event, "error": type(error).__name__}
                log(logger, logging.ERROR, "cannot record; this LiteLLM version may be unsupported", fields)
