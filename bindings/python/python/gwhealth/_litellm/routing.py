"""Reads LiteLLM's router. Every name comes from its deployments, and none from a request."""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._native import stored_name
from .._recorder import Route
from .host import RouterView, guard, provider_of

# Under a wildcard, clients choose the names.
MAX_CACHED_GROUPS, MAX_CACHED_NAME = 4096, 256
# LiteLLM makes up an id for an entry that has none: a hash of its parameters, the key among them.
GENERATED_ID_LENGTH = 64


class Deployment(NamedTuple):
    """One entry of `model_list`. A wildcard's group and model are its patterns."""

    id: str
    name: str | None
    group: str
    model: str
    provider: str | None = None
    order: float = math.inf
    mode: str | None = None


class Group(NamedTuple):
    """What serves the name that a client asked for."""

    route: str
    # The model that is meant to answer.
    model: str
    # By id, with those that are meant to answer first.
    members: dict[str, Deployment]

    @property
    def first(self) -> Deployment:
        return next(iter(self.members.values()))


class Routes:
    """The deployments and groups of a `litellm.Router`, read once so that a request costs only look-ups."""

    def __init__(self, router: Any) -> None:
        self.router = router
        self.view = RouterView(router) if router else None
        self.deployments = _deployments(self.view.entries() if self.view else [])
        self._aliases: dict[str, object] = {}
        self._fallbacks: list[object] = []
        if self.view:
            with guard:
                self._aliases, self._fallbacks = self.view.aliases(), self.view.fallbacks()
        # The router changes its lists in place.
        self._settings = repr((self._aliases, self._fallbacks))
        self._groups: dict[tuple[str, str | None], Group | None] = {}

    def is_same_as(self, other: "Routes") -> bool:
        parts = ("router", "deployments", "_settings")
        return all(getattr(self, part) == getattr(other, part) for part in parts)

    def group(self, name: object, team_id: str | None = None) -> Group | None:
        if not (self.view and isinstance(name, str)):
            return None
        if (name, team_id) in self._groups:
            return self._groups[name, team_id]
        # A wildcard's entries come back with the client's text in them, so only their ids are used.
        ids = (entry["model_info"]["id"] for entry in self.view.entries_of(name, team_id))
        members = [self.deployments[id_] for id_ in ids if id_ in self.deployments]
        group = _group(name if name in self._aliases else None, members)
        if len(self._groups) >= MAX_CACHED_GROUPS:
            self._groups.clear()
        if len(name) <= MAX_CACHED_NAME:
            self._groups[name, team_id] = group
        return group

    def is_default_fallback(self, deployment: Deployment) -> bool:
        return any(member.id == deployment.id for member in self._fallbacks_of("*"))

    @functools.cached_property
    def chains(self) -> dict[str, Route]:
        """For each group and alias, in the config's order: its own models, and then its fallbacks'."""
        by_group: dict[str, list[Deployment]] = {}
        for deployment in self.deployments.values():
            by_group.setdefault(deployment.group, []).append(deployment)
        chains = {}
        for name in dict.fromkeys([*by_group, *self._aliases]):
            # A team's group is found only with the team's id.
            if group := self.group(name) or _group(name, by_group.get(name, [])):
                chain = [*group.members.values(), *self._fallbacks_of(name)]
                model, *fallbacks = dict.fromkeys(deployment.model for deployment in chain)
                chains[name] = Route(model, fallbacks, group.first.provider)
        return chains

    def _fallbacks_of(self, name: str) -> list[Deployment]:
        targets = []
        with guard:
            targets = self.view.targets(self._fallbacks, name) if self.view else []
        return [member for group in map(self.group, targets) if group for member in group.members.values()]


def is_copy(model_info: Mapping[str, Any]) -> bool:
    """LiteLLM copies a deployment for a call that brings other credentials."""
    return bool(model_info.get("original_model_id"))


def _group(route: str | None, members: list[Deployment]) -> Group | None:
    """The router picks among equals by its strategy, so their place in its list means nothing."""
    members = sorted(members, key=lambda member: (member.order, member.model, member.provider or ""))
    by_id = {member.id: member for member in members}
    return Group(route or members[0].group, members[0].model, by_id) if members else None


def _position(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """The config file's entries keep their order. A database gives its own in another on each worker."""
    info = entry["model_info"]
    return (entry["model_name"], str(info["id"])) if info.get("db_model") else ()


def _deployments(entries: Sequence[Mapping[str, Any]]) -> dict[str, Deployment]:
    entries = sorted((entry for entry in entries if not is_copy(entry["model_info"])), key=_position)
    in_group = Counter((entry["litellm_params"]["model"], entry["model_name"]) for entry in entries)
    groups_with = Counter(model for model, _ in in_group)
    deployments, seen = {}, Counter[tuple[str, str]]()
    for entry in entries:
        params, info, group = entry["litellm_params"], entry["model_info"], entry["model_name"]
        id_, model = str(info["id"]), params["model"]
        name = id_
        if len(id_) == GENERATED_ID_LENGTH or stored_name(id_) != id_:
            # Groups such as `eu` and `us` may be all that sets a model's deployments apart.
            is_told_by_group = groups_with[model] > 1 and in_group[model, group] == 1
            name = group if is_told_by_group else _place(params) or group
            seen[model, name] += 1
            name += f"#{seen[model, name]}" if seen[model, name] > 1 else ""
        provider = params.get("custom_llm_provider")
        with guard:
            provider = provider or provider_of(model)
        order = next((at for at in (params.get("order"), info.get("order")) if isinstance(at, int)), math.inf)
        deployments[id_] = Deployment(id_, name, group, model, provider, order, info.get("mode"))
    return deployments


def _place(params: Mapping[str, Any]) -> str | None:
    """Where a deployment is. Of a URL only the host and port are used, since the rest may hold a secret."""
    try:
        host = urlsplit(params.get("api_base") or "").netloc.rpartition("@")[2]
    except ValueError:
        host = None
    regions = (params.get(key) for key in ("region_name", "aws_region_name", "vertex_location"))
    place = next(filter(None, regions), host)
    return place if isinstance(place, str) and stored_name(place) == place else None
