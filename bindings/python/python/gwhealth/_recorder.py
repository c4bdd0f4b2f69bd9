"""The handle that a gateway records through."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from . import _log, _native, _process

if TYPE_CHECKING:
    from typing_extensions import Self

Chain = tuple[str, str | None, list[str]]


@dataclass(frozen=True)
class Route:
    """The model that is meant to answer a route, and those that may answer in its place."""

    model_id: str
    fallbacks: Sequence[str] = ()
    provider: str | None = None


def _chain(route: Route | str) -> Chain:
    if isinstance(route, str):
        return route, None, []
    if not isinstance(route, Route):
        raise TypeError("each of routes must be a gwhealth.Route or a model's name")
    if isinstance(route.fallbacks, str):
        raise TypeError("fallbacks must be a list of model names")
    return route.model_id, route.provider, list(route.fallbacks)


def _models(
    model_id: str | None,
    provider: str | None,
    fallbacks: Sequence[str],
    routes: Mapping[str, Route | str] | None,
) -> tuple[Chain | None, dict[str, Chain]]:
    if not model_id and (provider or fallbacks):
        raise ValueError("provider and fallbacks need a model_id")
    default = _chain(Route(model_id, fallbacks, provider)) if model_id else None
    return default, {name: _chain(route) for name, route in (routes or {}).items()}


class Recorder(_native.Recorder):
    """One worker's way into the store, for all its threads and tasks.

    Recording does no I/O and never raises for a store fault or for odd provider data. A forked child goes on
    using the same object, as a worker of its own. At exit the recorder is flushed and closed.
    """

    path: Path
    """Where the store is."""
    _start_mode: Literal["wait", "background", "relay"] = "wait"

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        tracks: Sequence[Literal["errors", "routing"]] = (),
        model_id: str | None = None,
        *,
        provider: str | None = None,
        fallbacks: Sequence[str] = (),
        routes: Mapping[str, Route | str] | None = None,
        worker: str | None = None,
        auth_mode: str | None = None,
    ) -> None:
        """Starts the worker, and waits up to two seconds to learn whether the store opens."""
        if isinstance(tracks, str):
            raise TypeError('tracks must be a list, such as ["errors", "routing"]')
        models = _models(model_id, provider, fallbacks, routes)
        path = db or _native.default_path()
        self.path = self._open(path, list(tracks), models, worker, auth_mode, self._start_mode)
        _process.recorders.add(self)
        if self._start_mode == "wait":
            _log.flush()

    def announce(
        self,
        model_id: str | None = None,
        *,
        provider: str | None = None,
        fallbacks: Sequence[str] = (),
        routes: Mapping[str, Route | str] | None = None,
    ) -> None:
        """Announces the configured models again, as after a config reload. They replace all earlier ones."""
        self._announce(_models(model_id, provider, fallbacks, routes))

    def flush(self, timeout: float = 10) -> bool:
        """Waits until all that was recorded is committed. If it is not, `fault` may say why."""
        is_committed = self._flush(timeout)
        _log.flush(timeout)
        return is_committed

    def start(self) -> None:
        """Makes this process a live worker now, after a fork or a `close`. It does not wait."""
        self._start(reopen=True)

    def close(self, timeout: float = _process.EXIT_SECONDS) -> bool:
        """Flushes and marks the worker as stopped. Later events are ignored, until `start`."""
        is_committed = self._stop(timeout, close=True)
        _log.flush(timeout)
        return is_committed

    def __enter__(self) -> "Self":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        # The extension would otherwise wait for the same with the GIL held.
        self._stop(_process.EXIT_SECONDS, close=True)
