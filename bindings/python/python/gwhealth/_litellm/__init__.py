"""The callback for the LiteLLM proxy. LiteLLM imports it in each worker, while that reads the config.

No module here imports LiteLLM as it loads, so the proxy starts whatever a new version has removed.
"""

import logging

from .._log import logger
from . import host
from .hooks import make_callback, make_idle_callback
from .proxy import Proxy


def _show_log() -> None:
    """LiteLLM sets up only its own loggers, which would leave ours silent below a warning."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
    if not logger.level:
        logger.setLevel(logging.INFO)


def _start() -> object:
    _show_log()
    callback = None
    with host.guard:
        callback = make_callback()
    with host.guard:
        Proxy(has_hooks=callback is not None).join()
    host.guard.make_lasting()
    return callback or make_idle_callback()


callback = _start()
