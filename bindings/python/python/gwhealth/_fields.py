"""What an event may say beyond its names. A value that is left out, or `None`, is unknown."""

from typing import TypedDict

from ._diagnostic import Evidence


class AnswerFields(TypedDict, total=False):
    """What is known of an answered call."""

    final: bool | None
    served_model_id: str | None
    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    request_ms: float | None
    client: str | None


class FailureFields(Evidence, total=False):
    """What is known of a failed call."""

    retry_after_ms: float | None
    client: str | None
