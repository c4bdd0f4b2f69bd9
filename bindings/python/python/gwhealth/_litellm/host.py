"""Looks up LiteLLM's modules and objects. Each look-up may fail, so it is made under `guard`."""

import functools
import importlib
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._guard import Guard

guard = Guard("LiteLLM")


def find(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


@functools.cache
def server() -> Any:
    return importlib.import_module("litellm.proxy.proxy_server")


def has_database() -> bool:
    """Whether one is configured. It may never have connected."""
    is_named = os.environ.get("DATABASE_URL") or os.environ.get("DATABASE_HOST")
    return bool(is_named or server().general_settings.get("database_url"))


def is_connected() -> bool:
    return server().prisma_client is not None


class RouterView:
    """A `litellm.Router`, read through its registry where it has one, and else through its older members."""

    def __init__(self, router: Any) -> None:
        self._router = router
        self._registry = router.registry() if hasattr(router, "registry") else None

    def entries(self) -> Sequence[Mapping[str, Any]]:
        return list(self._registry.all() if self._registry else self._router.model_list)

    def entries_of(self, name: str, team_id: str | None) -> Sequence[Mapping[str, Any]]:
        find_entries = self._registry.deployments if self._registry else self._router.get_model_list
        return find_entries(name, team_id=team_id) or []

    def has(self, id_: str) -> bool:
        return bool((self._registry.has_deployment if self._registry else self._router.has_model_id)(id_))

    def aliases(self) -> dict[str, object]:
        return dict((self._registry.aliases() if self._registry else self._router.model_group_alias) or {})

    def fallbacks(self) -> list[object]:
        return list((self._router.settings() if self._registry else self._router).fallbacks or [])

    def targets(self, fallbacks: list[object], name: str) -> list[object]:
        """The names that a group falls back to."""
        if self._registry:
            choose = find("litellm.router_api", "fallback_chain")
        else:
            choose = find("litellm.router_utils.fallback_event_handlers", "get_fallback_model_group")
        targets = choose(list(fallbacks), name)[0] or []
        return [target.get("model") if isinstance(target, Mapping) else target for target in targets]


@functools.lru_cache(maxsize=4096)
def provider_of(model: str) -> str | None:
    prefix, slash, _ = model.partition("/")
    if slash:
        return prefix
    find_provider, unknown = find("litellm", "get_llm_provider"), find("litellm", "BadRequestError")
    try:
        return str(find_provider(model)[1])
    except unknown:
        return None


def mode_of(model: str) -> str | None:
    """What LiteLLM's table of models says that this one is for, such as `chat` or `embedding`."""
    table = find("litellm", "model_cost")
    modes = (table.get(name, {}).get("mode") for name in (model, model.partition("/")[2]))
    return next(filter(None, modes), None)


def seconds_until_budget_resets(ids: Iterable[str], providers: Iterable[str | None]) -> float | None:
    """When the first budget of these deployments or providers starts again, if the router's limiter knows."""
    in_seconds = find("litellm.litellm_core_utils.duration_parser", "duration_in_seconds")
    limiters = [each for each in find("litellm", "callbacks") if hasattr(each, "provider_budget_config")]
    ends = []
    for limiter in limiters:
        cache = limiter.dual_cache.in_memory_cache
        for kind, names, budgets in (
            ("deployment", ids, limiter.deployment_budget_config or {}),
            ("provider", providers, limiter.provider_budget_config or {}),
        ):
            for name in budgets.keys() & names:
                budget = budgets[name]
                spent = cache.get_cache(f"{kind}_spend:{name}:{budget.budget_duration}") or 0
                start = cache.get_cache(f"{kind}_budget_start_time:{name}")
                if start and budget.max_budget and float(spent) >= budget.max_budget:
                    ends.append(float(start) + in_seconds(budget.budget_duration))
    return max(min(ends) - time.time(), 0) if ends else None
