from collections.abc import Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TypeAlias, final

from typing_extensions import Self, Unpack

from ._diagnostic import Diagnostic, Evidence
from ._fields import AnswerFields, FailureFields

_Path: TypeAlias = str | PathLike[str]
_Chain: TypeAlias = tuple[str, str | None, Sequence[str]]
_Models: TypeAlias = tuple[_Chain | None, Mapping[str, _Chain]]
_Reply: TypeAlias = tuple[int, list[tuple[bytes, bytes]], bytes]

VERSION: str

class StoreError(Exception):
    """A query could not be run."""

def default_path() -> Path:
    """Where a store is when none is named."""

def diagnose(
    model_id: str | None = None, *, provider: str | None = None, **evidence: Unpack[Evidence]
) -> Diagnostic:
    """Says what failed, and logs one `ai-provider-diagnostic` warning. It stores nothing."""

def reason_of(**evidence: Unpack[Evidence]) -> str: ...
def litellm_path(config: _Path) -> Path: ...
def hermes_path(home: _Path) -> Path: ...
def stored_name(name: str) -> str: ...
def push_log(entry: str) -> None: ...
def take_log() -> list[str]: ...
def run(arguments: Sequence[str]) -> int: ...
def pause() -> None: ...
def resume() -> None: ...

class Recorder:
    @property
    def fault(self) -> str | None:
        """Why the last attempt to write failed, if it did."""

    def call(
        self,
        model_id: str,
        *,
        route: str | None = None,
        deployment: str | int | None = None,
        provider: str | None = None,
        requested_model_id: str | None = None,
        fallback_reason: str | None = None,
        **fields: Unpack[AnswerFields],
    ) -> Call:
        """Starts timing one call to a provider. Use it in a `with` statement, in sync or async code."""

    def record_decision(
        self,
        model_id: str,
        *,
        route: str | None = None,
        deployment: str | int | None = None,
        provider: str | None = None,
        requested_model_id: str | None = None,
        fallback_reason: str | None = None,
        duration_ms: float | None = None,
        first_token_ms: float | None = None,
        timestamp: datetime | float | None = None,
        **fields: Unpack[AnswerFields],
    ) -> None:
        """Records that `model_id` answered a request. It neither waits nor raises for a store fault."""

    def record_error(
        self,
        model_id: str | None = None,
        *,
        route: str | None = None,
        deployment: str | int | None = None,
        provider: str | None = None,
        duration_ms: float | None = None,
        timestamp: datetime | float | None = None,
        **evidence: Unpack[FailureFields],
    ) -> Diagnostic:
        """Records one failed call to a provider. Like `diagnose`, it logs the diagnostic and returns it."""

    def record_unanswered(
        self,
        *,
        route: str | None = None,
        requested_model_id: str | None = None,
        reason: str | None = None,
        request_ms: float | None = None,
        retry_after_ms: float | None = None,
        client: str | None = None,
        timestamp: datetime | float | None = None,
    ) -> None:
        """Records that a client's request ended with no answer, after all retries and fallbacks."""

    def heartbeat(self) -> None:
        """Shows that the event loop runs. From then on, the worker needs one each second to stay live."""

    def _open(
        self,
        db: _Path,
        tracks: Sequence[str],
        models: _Models,
        worker: str | None,
        auth_mode: str | None,
        start: str,
    ) -> Path: ...
    def _start(self, reopen: bool) -> None: ...
    def _announce(self, models: _Models) -> None: ...
    def _flush(self, timeout: float) -> bool: ...
    def _stop(self, timeout: float, close: bool) -> bool: ...

@final
class Call:
    """Times one call to a provider, and records how it ends. Only its first ending counts."""

    @property
    def diagnostic(self) -> Diagnostic | None:
        """What failed, once the call has."""

    @property
    def is_silent(self) -> bool:
        """Whether a client that leaves now has given up on a silent call, which makes it an error."""

    def token(self) -> None:
        """Notes that content arrived. Call it for every piece of a stream, but not for keep-alives."""

    def set(self, **fields: Unpack[AnswerFields]) -> None:
        """Adds fields, such as the tokens and the cost, to the event that will end the call."""

    def answered(self, **fields: Unpack[AnswerFields]) -> None:
        """Records that the answer is complete."""

    def failed(self, **evidence: Unpack[FailureFields]) -> Diagnostic:
        """Records that the call failed. Like `diagnose`, it logs the diagnostic and returns it."""

    def cancel(self) -> None:
        """Ends the call and records nothing, as when the gateway itself no longer needs the answer."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class StreamScanner:
    @property
    def error(self) -> bytes | None: ...
    @property
    def is_finished(self) -> bool: ...
    def feed(self, chunk: bytes) -> bool: ...
    def finish(self) -> str | None: ...

@final
class Health:
    def __new__(cls, db: _Path, config: _Path | None) -> Self: ...
    def deep(self) -> bytes: ...
    def report_unwired(self, message: str | None) -> None: ...
    def query(self, sql: str, params: str) -> str: ...

@final
class Access:
    def __new__(cls, token: str | None, require_token: bool, trust_local: bool) -> Self: ...
    def admit(self, path: str, scope: Mapping[str, object]) -> Request | _Reply: ...

@final
class Request:
    def respond(self, health: Health) -> _Reply: ...
    def cancel(self) -> None: ...
