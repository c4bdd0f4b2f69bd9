"""Entries for `logging`. Each has its fields in the message, and as the record's `gwhealth` attribute."""

import contextlib
import json
import logging
from collections.abc import Mapping

LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}

logger = logging.getLogger("gwhealth")


def log(to: logging.Logger, level: int, event: str, fields: Mapping[str, object]) -> None:
    # A broken handler must not fail the request that is being recorded.
    with contextlib.suppress(Exception):
        if to.isEnabledFor(level):
            to.log(level, "%s %s", event, json.dumps(fields), extra={"gwhealth": dict(fields)})


def relay(line: bytes) -> None:
    """Called by the extension with one of the core's entries."""
    entry = json.loads(line)
    fields = entry["fields"]
    log(logger, LEVELS.get(entry["level"], logging.DEBUG), fields.pop("message", ""), fields)
