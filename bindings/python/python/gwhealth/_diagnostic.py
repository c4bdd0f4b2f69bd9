"""Reduces a provider's failure to a closed set of words and numbers."""

import json
import logging
from typing import TYPE_CHECKING, Literal, TypedDict

from . import _native
from ._log import log

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger("gwhealth.diagnostic")


class Evidence(TypedDict, total=False):
    """What is known of one failure, under the names of an `error` event."""

    status: int | str | None
    body: object
    message: str | None
    headers: object
    request: object
    failure: Literal["http", "stream", "transport"] | None
    stage: Literal["initial", "follow_up", "delegation"] | None
    endpoint: str | None
    stream: bool | None
    reason: str | None


class Diagnostic(TypedDict):
    """What failed. It holds no text from the provider or the request."""

    stage: str
    endpoint: str
    stream: bool
    provider: str
    model: str
    toolCount: int
    itemCount: int
    toolChoice: str
    itemTypes: list[str]
    opaqueState: bool
    failure: str
    status: int | Literal["unrecognized"]
    errorClass: str
    errorCode: str
    parameter: str
    reason: str


def diagnose(
    model_id: str | None = None, *, provider: str | None = None, **evidence: "Unpack[Evidence]"
) -> Diagnostic:
    """Says what failed, and logs one `ai-provider-diagnostic` warning. It stores nothing."""
    return publish(classify(model_id, provider, evidence))


def classify(model_id: str | None, provider: str | None, evidence: Evidence) -> _native.Diagnostic:
    known = Evidence.__annotations__.keys()
    if unknown := evidence.keys() - known:
        raise TypeError(f"unexpected keyword {min(unknown)!r}; the evidence is {', '.join(known)}")
    return _native.Diagnostic([("model_id", model_id), ("provider", provider), *evidence.items()])


def publish(classified: _native.Diagnostic) -> Diagnostic:
    diagnostic: Diagnostic = json.loads(classified.json())
    log(logger, logging.WARNING, "ai-provider-diagnostic", diagnostic)
    return diagnostic
