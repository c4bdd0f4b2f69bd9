"""Reads the settings by which a client can make its own calls fail: credentials and deadlines."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

# For these LiteLLM does not copy the deployment, as it does for another key or address.
CREDENTIAL_FIELDS = ("organization", "aws_access_key_id", "azure_ad_token")
CREDENTIAL_HEADERS = frozenset(
    {"authorization", "api-key", "x-api-key", "x-goog-api-key", "openai-organization", "openai-project"}
)
DEADLINE_FIELDS = ("timeout", "request_timeout", "stream_timeout")


def credentials_in(arguments: Mapping[str, Any]) -> set[str]:
    """The values that tell a provider whose account to use, apart from `api_key`."""
    values = [arguments.get(name) for name in CREDENTIAL_FIELDS]
    for field in ("extra_headers", "headers"):
        if isinstance(headers := arguments.get(field), dict):
            values += [value for name, value in headers.items() if str(name).lower() in CREDENTIAL_HEADERS]
    return {value for value in values if isinstance(value, str) and value}


def clients_deadlines(data: Mapping[str, Any]) -> set[float]:
    """In seconds. The proxy sets the flag if the body or a header gave one, and adds the config's later."""
    if not data.get("client_side_timeout"):
        return set()
    return {_seconds(data.get(name)) for name in DEADLINE_FIELDS}


def deadline_of(arguments: Mapping[str, Any]) -> float:
    """The one that the router chose for a call, from the client's and the operator's."""
    return _seconds((arguments.get("stream") and arguments.get("stream_timeout")) or arguments.get("timeout"))


def _seconds(deadline: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return float(deadline)
    return math.inf
