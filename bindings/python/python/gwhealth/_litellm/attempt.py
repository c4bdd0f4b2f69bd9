"""One call to a deployment, and how LiteLLM's hooks identify it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._native import Call
from .routing import Deployment

PASS_THROUGH = "pass_through_endpoint"
ENDPOINTS = {"acompletion": "chat_completions", "aresponses": "responses", "anthropic_messages": "messages"}
# Whether a call, or a model's `mode`, is for text or for embeddings. Other kinds overlap too much to tell.
KINDS = {
    **dict.fromkeys(
        [*ENDPOINTS, "atext_completion", "agenerate_content", "chat", "completion", "responses"], "text"
    ),
    **dict.fromkeys(["aembedding", "embedding"], "embedding"),
}


class Key(NamedTuple):
    """A call that LiteLLM bridges to another API passes the hooks twice, with the same key."""

    hop: int
    retry: int
    deployment_id: str


def router_metadata(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """The router removes `original_model_group` from the field that it leaves to the client."""
    for name in ("litellm_metadata", "metadata"):
        if isinstance(metadata := arguments.get(name), dict) and "original_model_group" in metadata:
            return metadata
    return {}


def model_info(arguments: Mapping[str, Any], metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    return arguments.get("model_info") or metadata.get("model_info") or {}


def key_of(metadata: Mapping[str, Any], info: Mapping[str, Any]) -> Key:
    hop, retry = metadata.get("attempted_fallbacks") or 0, metadata.get("attempted_retries") or 0
    return Key(hop, retry, str(info.get("id")))


@dataclass(slots=True)
class Attempt:
    """A call that has not ended."""

    key: Key
    deployment: Deployment
    call: Call
    # The names under which its answer is recorded.
    names: dict[str, Any]
    arguments: Mapping[str, Any]
    call_type: str
    is_stream: bool
    # The exception that LiteLLM was handling when it made the call.
    earlier: BaseException | None
    started: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    usage: dict[str, Any] | None = None
    # A filtered reply is an answer, unless the router goes on to a fallback.
    is_filtered: bool = False
    lacks_finish_reason: bool = False
    # Whether its client allowed it too little time for a timeout to say anything about the model.
    is_hurried: bool = False

    @property
    def endpoint(self) -> str:
        return ENDPOINTS.get(self.call_type, "unrecognized")

    @property
    def is_cache_hit(self) -> bool:
        details = getattr(self.arguments.get("litellm_logging_obj"), "caching_details", None)
        return bool(details and details.get("cache_hit"))

    @property
    def may_be_empty(self) -> bool:
        """A stop sequence can match at once, and most APIs report that as an ordinary end."""
        return bool(self.arguments.get("stop") or self.arguments.get("stop_sequences"))

    @property
    def lets_client_choose(self) -> bool:
        """Whether the client names the provider's model, as under a wildcard."""
        return "*" in self.deployment.model or self.call_type == PASS_THROUGH

    def note_token(self) -> None:
        self.first_token = self.first_token or time.monotonic()
        self.call.token()
