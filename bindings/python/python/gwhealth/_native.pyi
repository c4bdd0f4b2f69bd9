from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TypeAlias, final

_Path: TypeAlias = str | PathLike[str]
_Chain: TypeAlias = tuple[str, str | None, Sequence[str]]

VERSION: str

class StoreError(Exception):
    """A query could not be run."""

def default_path() -> Path:
    """Where a store is when none is named."""

def run(arguments: Sequence[str]) -> int: ...
def pause() -> None: ...
def resume() -> None: ...

@final
class Diagnostic:
    def __new__(cls, fields: Sequence[tuple[str, object]]) -> Diagnostic: ...
    def json(self) -> str: ...

class Worker:
    @property
    def fault(self) -> str | None:
        """Why the last attempt to write failed, if it did."""

    def record_decision(
        self,
        model_id: str,
        *,
        provider: str | None = None,
        requested_model_id: str | None = None,
        fallback_reason: str | None = None,
        timestamp: datetime | float | None = None,
    ) -> None:
        """Records that `model_id` answered a request. It neither waits nor raises for a store fault."""

    def _record_error(
        self,
        model_id: str | None,
        provider: str | None,
        diagnostic: Diagnostic,
        timestamp: datetime | float | None,
    ) -> None: ...
    def _open(
        self,
        db: _Path,
        tracks: Sequence[str],
        chain: _Chain | None,
        worker: str | None,
        auth_mode: str | None,
    ) -> Path: ...
    def _start(self, reopen: bool) -> None: ...
    def _announce(self, chain: _Chain) -> None: ...
    def _flush(self, timeout: float) -> bool: ...
    def _stop(self, timeout: float, close: bool) -> bool: ...

@final
class Health:
    def __new__(cls, db: _Path, config: _Path | None) -> Health: ...
    def deep(self) -> tuple[int, bytes]: ...
    def query(self, sql: str, params: str) -> str: ...

@final
class Access:
    def __new__(cls, token: str | None, require_token: bool) -> Access: ...
    def admits(self, peer: str | None, headers: Sequence[Sequence[bytes]]) -> bool: ...
