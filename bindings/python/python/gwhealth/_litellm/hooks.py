"""The hooks that together give an exact count. LiteLLM's failure log reports only a request's first."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from .exchange import Exchange
from .host import find, guard

LOGGER = "litellm.integrations.custom_logger", "CustomLogger"

# Set for each HTTP request. So a client that repeats a call id confuses nothing, and LiteLLM's background
# health checks are never seen.
current_exchange: ContextVar[Exchange | None] = ContextVar("gwhealth_exchange", default=None)


class Hooks:
    """Passes what LiteLLM reports to the request's exchange. It changes no request, and fails none."""

    async def async_pre_call_hook(
        self, user_api_key_dict: object, cache: object, data: Mapping[str, Any], call_type: object, **_: Any
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.admit(user_api_key_dict, data, call_type)

    async def async_pre_call_deployment_hook(
        self, kwargs: Mapping[str, Any], call_type: str | None, *_: Any, **__: Any
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.begin(kwargs, call_type or "")

    async def async_post_call_success_deployment_hook(
        self, request_data: Mapping[str, Any], response: object, *_: Any, **__: Any
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.end_with_reply(request_data, response)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, *_: Any, **__: Any
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.end_with_error(request_data, exception)

    async def async_post_call_failure_hook(
        self,
        request_data: Mapping[str, Any],
        original_exception: Exception,
        user_api_key_dict: object,
        *_: Any,
        **__: Any,
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.fail(user_api_key_dict, original_exception)

    async def async_log_success_event(
        self, kwargs: Mapping[str, Any], response_obj: object, *_: Any, **__: Any
    ) -> None:
        if exchange := current_exchange.get():
            with guard:
                exchange.note_usage(kwargs, response_obj)


class _Idle:
    """LiteLLM takes any callable for a callback, and some versions then call a logger's hooks on it."""

    __name__ = "gwhealth"

    async def __call__(self, *_: object, **__: object) -> None:
        pass

    def __getattr__(self, name: str) -> object:
        if name.startswith("async_"):
            return self
        raise AttributeError(name)


def make_idle_callback() -> object:
    with guard:
        return find(*LOGGER)()
    return _Idle()


def make_callback() -> object:
    """Raises `AttributeError` if this LiteLLM lacks one of the hooks, as those before 1.100 do."""
    base = find(*LOGGER)
    hooks = {name: hook for name, hook in vars(Hooks).items() if name.startswith("async_")}
    for name in hooks:
        getattr(base, name)
    # LiteLLM calls some hooks only if the callback's own class defines them.
    return type("Callback", (base,), hooks)()
