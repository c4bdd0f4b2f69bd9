"""Reads LiteLLM's router. Every name comes from its deployments, and none from a request."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import litellm
from litellm.router_utils.fallback_event_handlers import get_fallback_model_group


class Deployment(NamedTuple):
    """One entry of `model_list`. A wildcard's model is its pattern."""

    id: str
    model: str
    provider: str | None
    order: float


class Routes:
    """The deployments and groups of a `litellm.Router`, or of none."""

    def __init__(self, router: Any) -> None:
        self._router = router

    def deployment(self, deployment_id: object) -> Deployment | None:
        if not (self._router and isinstance(deployment_id, str)):
            return None
        entry = self._router.get_model_info(id=deployment_id)
        if not entry:
            return None
        params = entry["litellm_params"]
        provider = params.get("custom_llm_provider") or _provider_of(params["model"])
        order = litellm.utils.get_deployment_order(entry)
        return Deployment(deployment_id, params["model"], provider, float("inf") if order is None else order)

    def group(self, name: object, team_id: str | None = None) -> list[Deployment]:
        """The deployments that serve a name, those that are meant to answer first."""
        if not (self._router and isinstance(name, str)):
            return []
        entries = self._router.get_model_list(model_name=name, team_id=team_id) or []
        # A wildcard's entries come back with the client's text in them, so each is looked up again.
        found = (self.deployment(entry["model_info"]["id"]) for entry in entries)
        return sorted(filter(None, found), key=lambda deployment: deployment.order)

    def first_group(self) -> str | None:
        return self._router.model_list[0]["model_name"] if self._router and self._router.model_list else None

    def chain(self, name: str) -> list[Deployment]:
        """A group's deployments, then those of its fallbacks."""
        members = self.group(name)
        return members and members + self._fallbacks_of(name)

    def defaults(self) -> list[Deployment]:
        """The deployments of `default_fallbacks`."""
        return self._fallbacks_of("*")

    def _fallbacks_of(self, name: str) -> list[Deployment]:
        targets, _ = get_fallback_model_group(self._router.fallbacks or [], name)
        names = [target.get("model") if isinstance(target, Mapping) else target for target in targets or []]
        return [deployment for target in names for deployment in self.group(target)]


@functools.lru_cache(maxsize=1024)
def _provider_of(model: str) -> str | None:
    prefix, slash, _ = model.partition("/")
    if slash:
        return prefix
    try:
        provider: str = litellm.get_llm_provider(model)[1]
    except litellm.BadRequestError:
        return None
    return provider
