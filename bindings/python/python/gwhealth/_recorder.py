"""The handle that a gateway records through."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from . import _native, _process
from ._diagnostic import Diagnostic, Evidence, classify, publish

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def _chain(
    model_id: str, provider: str | None, fallbacks: Sequence[str]
) -> tuple[str, str | None, list[str]]:
    if isinstance(fallbacks, str):
        raise TypeError("fallbacks must be a list of model names")
    return model_id, provider, list(fallbacks)


class Recorder(_native.Worker):
    """One worker's way into the store, for all its threads and tasks.

    Recording does no I/O and never raises for a store fault or for odd provider data. A forked child goes on
    using the same object, as a worker of its own. At exit the recorder is flushed and closed.
    """

    path: Path
    """Where the store is."""

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        tracks: Sequence[Literal["errors", "routing"]] = (),
        model_id: str | None = None,
        *,
        provider: str | None = None,
        fallbacks: Sequence[str] = (),
        worker: str | None = None,
        auth_mode: str | None = None,
    ) -> None:
        """Starts the worker, and waits up to two seconds to learn whether the store opens."""
        if isinstance(tracks, str):
            raise TypeError('tracks must be a list, such as ["errors", "routing"]')
        if not model_id and (provider or fallbacks):
            raise ValueError("provider and fallbacks need a model_id")
        chain = _chain(model_id, provider, fallbacks) if model_id else None
        self.path = self._open(db or _native.default_path(), list(tracks), chain, worker, auth_mode)
        _process.workers.add(self)

    def record_error(
        self,
        model_id: str | None = None,
        *,
        provider: str | None = None,
        timestamp: datetime | float | None = None,
        **evidence: "Unpack[Evidence]",
    ) -> Diagnostic:
        """Records one failed call to a provider. Like `diagnose`, it logs the diagnostic and returns it."""
        classified = classify(model_id, provider, evidence)
        self._record_error(model_id, provider, classified, timestamp)
        return publish(classified)

    def announce(self, model_id: str, *, provider: str | None = None, fallbacks: Sequence[str] = ()) -> None:
        """Announces the configured model again, as after a config reload."""
        self._announce(_chain(model_id, provider, fallbacks))

    def flush(self, timeout: float = 10) -> bool:
        """Waits until all that was recorded is committed. If it is not, `fault` may say why."""
        return self._flush(timeout)

    def start(self) -> None:
        """Makes this process a live worker now, after a fork or a `close`. It does not wait."""
        self._start(reopen=True)

    def close(self, timeout: float = _process.EXIT_SECONDS) -> bool:
        """Flushes and marks the worker as stopped. Later events are ignored, until `start`."""
        return self._stop(timeout, close=True)

    def __enter__(self) -> "Self":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        # The extension would otherwise wait for the same with the GIL held.
        self.close()
