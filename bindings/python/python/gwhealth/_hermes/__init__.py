"""Joins hermes-agent. Its hooks tell of each call, and a wrapper tells how each turn ended."""

import functools
import importlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .._guard import Guard
from .._health import Health
from .._native import hermes_path
from .._recorder import Recorder
from .models import Models
from .turn import Turn

FLUSH_SECONDS = 1

guard = Guard("hermes-agent")
current_turn: ContextVar[Turn | None] = ContextVar("gwhealth_turn", default=None)


class _CommandRecorder(Recorder):
    """A command is no worker, since nothing is down once its user has closed it."""

    _start_mode = "relay"


class Plugin:
    """This process of hermes-agent."""

    def __init__(self) -> None:
        self._health = Health(hermes_path(importlib.import_module("hermes_constants").get_hermes_home()))
        self._is_gateway = _is_gateway(sys.argv)
        self._is_wired = False
        self._models = Models({}, [])

    def join(self, context: Any) -> None:
        with guard:
            context.register_command(
                "gwhealth", self.describe, "Which model is answering, and what is failing"
            )
        with guard:
            for name, handle in (
                ("pre_api_request", Turn.begin_call),
                ("api_request_error", Turn.fail_call),
                ("post_api_request", Turn.answer_call),
            ):
                context.register_hook(name, functools.partial(_tell_turn, handle))
            # No hook fires for a turn in which every model has failed.
            _wrap("agent.conversation_loop", "run_conversation", self._watch)
            self._is_wired = True
        if self._is_gateway:
            self._read_config()
            with guard:
                # The gateway leaves through `os._exit`, which runs no exit handler.
                _wrap("gateway.status", "release_gateway_runtime_lock", self._close_first)

    @functools.cached_property
    def _recorder(self) -> Recorder:
        kind = Recorder if self._is_gateway else _CommandRecorder
        return kind(self._health.path, ("errors", "routing") if self._is_wired else ())

    def _read_config(self) -> None:
        """hermes-agent reads its config anew for each turn, too."""
        models = self._models
        with guard:
            config = importlib.import_module("hermes_cli.config").load_config_readonly()
            fallbacks = importlib.import_module("hermes_cli.fallback_config").get_fallback_chain(config)
            models = Models(config.get("model") or {}, fallbacks)
        recorder = self._recorder
        if self._is_gateway and models.ids and models.ids != self._models.ids:
            recorder.announce(models.ids[0], fallbacks=models.ids[1:])
        self._models = models

    def _watch(self, run: Callable[..., Any], agent: Any, /, *arguments: Any, **keywords: Any) -> Any:
        turn, result = None, {"failed": True}
        with guard:
            self._read_config()
            turn = Turn(self._recorder, self._models, agent.platform or "cli")
        token = current_turn.set(turn)
        try:
            result = run(agent, *arguments, **keywords)
            return result
        except (KeyboardInterrupt, InterruptedError, SystemExit):
            result = {"interrupted": True}
            raise
        finally:
            current_turn.reset(token)
            with guard:
                if turn:
                    turn.end(result)
                    # A command may leave through `os._exit` as soon as it has printed the answer.
                    if not (self._is_gateway or self._recorder.fault):
                        self._recorder._flush(FLUSH_SECONDS)

    def _close_first(self, release: Callable[[], None]) -> None:
        with guard:
            self._recorder.close()
        release()

    def describe(self, _arguments: str = "") -> str:
        """The answer to `/gwhealth`."""
        self._health._reader().report_unwired(guard.trouble)
        report = self._health.deep()
        lines = [f"gwhealth: {report['verdict']}"]
        if last := report["lastRoutingDecision"]:
            fallback = f", as a fallback ({last['fallbackReason']})" if last["fallbackReason"] else ""
            lines.append(f"The last answer came from {last['modelId']}{fallback}.")
        return "\n".join(lines + [warning["message"] for warning in report["warnings"]])


def register(context: Any) -> None:
    with guard:
        _plugin().join(context)
    guard.make_lasting()


# hermes-agent may load its plugins more than once.
_plugin = functools.cache(Plugin)


def _is_gateway(arguments: list[str]) -> bool:
    """Whether this is `hermes gateway run`, and not a command such as `hermes gateway status`."""
    if "gateway" not in arguments or "chat" in arguments:
        return arguments[0].endswith("gateway/run.py")
    words = [word for word in arguments[arguments.index("gateway") + 1 :] if not word.startswith("-")]
    return words[:1] in ([], ["run"])


def _wrap(module_name: str, name: str, wrapper: Callable[..., Any]) -> None:
    module = importlib.import_module(module_name)
    function = getattr(module, name)
    if getattr(function, "func", None) != wrapper:
        setattr(module, name, functools.update_wrapper(functools.partial(wrapper, function), function))


def _tell_turn(handle: Callable[[Turn, dict[str, Any]], None], **event: Any) -> None:
    if turn := current_turn.get():
        with guard:
            handle(turn, event)
