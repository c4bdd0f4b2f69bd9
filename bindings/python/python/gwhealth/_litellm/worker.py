"""What one worker's requests share: the recorder, the routes, and the answers that wait for their cost."""

import asyncio
import contextlib
import fnmatch
import functools
import json
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._health import Health
from .._log import log
from .._native import StoreError
from .._recorder import Recorder
from .answer import Answer
from .host import guard, server
from .routing import Group, Routes, is_copy

# A request for a route that went longer ago is the client's mistake.
GONE_SECONDS = 24 * 3600
MAX_KNOWN_ROUTES = 20_000
# An announcement holds until its worker's next one, or until that worker was last seen.
EARLIER_ROUTES = """
SELECT routes, max(until) AS until FROM (
  SELECT routes, coalesce(
    lead(at_us) OVER (PARTITION BY worker ORDER BY at_us) / 1000000,
    (SELECT max(unixepoch(last_seen_at)) FROM workers WHERE name = worker)
  ) AS until FROM announcements
) WHERE until > ? AND routes IS NOT NULL GROUP BY routes ORDER BY until DESC LIMIT 50
"""
# After this many routed answers that no hook reported, the hooks are taken to be out of use.
MAX_UNSEEN_ANSWERS = 3


class _LoopRecorder(Recorder):
    """Starts on the event loop, which must not wait for a store that is locked."""

    _start_mode = "background"


class KnownRoute(NamedTuple):
    """A route's first model, and when the route was last known to exist."""

    model: str
    until: float


class Worker:
    """One worker of the proxy."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self.routes = Routes(None)
        # Whether requests are watched. A worker that claims no tracks makes every reader say `not_wired`.
        self.is_wired = False
        self.has_seen_call = False
        # The kinds of call that each deployment has answered, by its id.
        self.answered_kinds: dict[str, set[str]] = {}
        self._unseen_answers = 0
        self._known: dict[str, KnownRoute] = {}
        self._held: list[Answer] = []

    @functools.cached_property
    def recorder(self) -> Recorder:
        log("INFO", "recording to", db=str(self._health.path))
        models, auth_mode = {}, None
        with guard:
            self.routes = Routes(server().llm_router)
            models = self._models()
        with guard:
            auth_mode = "master_key" if server().master_key else "none"
        tracks: Any = ("errors", "routing") if self.is_wired else ()
        return _LoopRecorder(self._health.path, tracks, auth_mode=auth_mode, **models)

    def routes_with(self, info: Mapping[str, Any]) -> Routes:
        """Reads the router again at once if a call goes to a deployment that was just added."""
        view, id_ = self.routes.view, str(info.get("id"))
        is_new = info and id_ not in self.routes.deployments and not is_copy(info)
        if server().llm_router is not self.routes.router or (is_new and view and view.has(id_)):
            self.reload()
        return self.routes

    def group(self, name: object, team_id: str | None) -> Group | None:
        """What serves a name. A route that has gone within the last day is a group with no members."""
        if group := self.routes.group(name, team_id):
            return group
        if not isinstance(name, str):
            return None
        patterns = (route for route in self._known if "*" in route and fnmatch.fnmatchcase(name, route))
        route = name if name in self._known else next(patterns, None)
        if route is None or route in self.routes.chains:
            return None
        known = self._known[route]
        return Group(route, known.model, {}) if time.time() - known.until < GONE_SECONDS else None

    def serves(self, group: Group) -> bool:
        """Asks the router itself, which may have dropped the group since it was last read."""
        view = self.routes.view
        return view is not None and any(map(view.has, group.members))

    def reload(self) -> None:
        routes = Routes(server().llm_router)
        if not routes.is_same_as(self.routes):
            now = time.time()
            known = {name: KnownRoute(route.model_id, now) for name, route in self.routes.chains.items()}
            self._remember(known)
            self.routes = routes
            self.recorder.announce(**self._models())

    async def recall_routes(self) -> None:
        """Learns the routes of the workers before this one, since a restart may have dropped some."""
        with contextlib.suppress(StoreError):
            rows = await asyncio.to_thread(self._health.query, EARLIER_ROUTES, [time.time() - GONE_SECONDS])
            for row in rows:
                routes = json.loads(row["routes"])
                self._remember(
                    {name: KnownRoute(route["modelId"], row["until"]) for name, route in routes.items()}
                )

    def _remember(self, routes: Mapping[str, KnownRoute]) -> None:
        oldest_first = sorted([*self._known.items(), *routes.items()], key=lambda route: route[1].until)
        self._known = dict(oldest_first[-MAX_KNOWN_ROUTES:])

    def _models(self) -> dict[str, Any]:
        """Every route's chain, and the primary group's as the default."""
        chains = self.routes.chains
        named = os.environ.get("GWHEALTH_MODEL_GROUP") or server().general_settings.get("completion_model")
        group = self.routes.group(named)
        primary = chains.get(group.route) if group else None if named else next(iter(chains.values()), None)
        if not primary:
            log("WARN", "no model to announce; check model_list and GWHEALTH_MODEL_GROUP")
        return {"routes": chains, **(vars(primary) if primary else {})}

    def hold(self, answer: Answer) -> None:
        self._held.append(answer)

    def note_unseen_answer(self) -> None:
        self._unseen_answers += 1
        if self._unseen_answers >= MAX_UNSEEN_ANSWERS and not self.has_seen_call:
            guard.note("hooks", "its hooks report no calls")

    def beat(self) -> None:
        self.recorder.heartbeat()
        for answer in self._held:
            if answer.is_overdue:
                answer.record()
        self._held = [answer for answer in self._held if not answer.is_recorded]

    async def close(self) -> None:
        for answer in self._held:
            answer.record()
        if "recorder" in vars(self):
            await asyncio.to_thread(self.recorder.close)
