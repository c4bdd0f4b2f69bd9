"""Takes each name that the callback uses from LiteLLM in turn, and prints as JSON what then happens.

One process does them all. It loads the callback afresh for each, as a proxy's worker does.
"""

import asyncio
import contextlib
import importlib
import json
import logging
import os
import sys
import types

import httpx
import litellm
from litellm.proxy import proxy_server
from litellm.proxy.common_utils.callback_utils import initialize_callbacks_on_proxy

import gwhealth._log

TOKEN = os.environ["GWHEALTH_TOKEN"]
HAS_REGISTRY = hasattr(litellm.Router, "registry")
SERVER, HOOKS = "litellm.proxy.proxy_server", "litellm.integrations.custom_logger"
NAMES = [
    HOOKS,
    f"{HOOKS}:CustomLogger",
    *(
        f"{HOOKS}:CustomLogger.async_{name}"
        for name in (
            "pre_call_hook",
            "pre_call_deployment_hook",
            "post_call_success_deployment_hook",
            "post_call_failure_deployment_hook",
            "post_call_failure_hook",
            "log_success_event",
        )
    ),
    SERVER,
    *(
        f"{SERVER}:{name}"
        for name in (
            "app",
            "app.middleware_stack",
            "user_config_file_path",
            "proxy_shutdown_event",
            "llm_router",
            "master_key",
            "general_settings",
        )
    ),
    *(
        f"litellm:{name}"
        for name in (
            "openai_compatible_providers",
            "CustomStreamWrapper",
            "CustomStreamWrapper.finish_reason_handler",
            "get_llm_provider",
            "BadRequestError",
            "model_cost",
        )
    ),
]
if HAS_REGISTRY:
    NAMES += ["litellm.router_api", "litellm.router_api:fallback_chain", f"{SERVER}:llm_router.settings"]
    NAMES += [f"{SERVER}:llm_router.registry.{name}" for name in ("all", "deployments", "aliases")]
else:
    NAMES += [
        f"litellm.router_utils.fallback_event_handlers{name}" for name in ("", ":get_fallback_model_group")
    ]
    NAMES += [
        f"{SERVER}:llm_router.{name}"
        for name in ("model_list", "get_model_list", "model_group_alias", "fallbacks")
    ]


class Without:
    """An object as the callback sees it once a name has gone. LiteLLM itself still has that name."""

    def __init__(self, real, path):
        vars(self).update(_real=real, _path=path)

    def __getattr__(self, name):
        first, *rest = self._path
        if name == first and not rest:
            raise AttributeError(name, name=name)
        return Without(getattr(self._real, name), rest) if name == first else getattr(self._real, name)

    def __setattr__(self, name, value):
        setattr(self._real, name, value)

    def __call__(self):
        return Without(self._real(), self._path)


def importer_without(name):
    lacking, _, path = name.partition(":")

    def import_module(module):
        if module == lacking and not path:
            raise ModuleNotFoundError(module, name=module)
        real = importlib.import_module(module)
        return Without(real, path.split(".")) if module == lacking else real

    return types.SimpleNamespace(import_module=import_module)


@contextlib.contextmanager
def fresh_callback(name):
    """Has the callback's modules loaded anew, and undoes what they did to the proxy."""
    for module in [module for module in sys.modules if module.startswith("gwhealth._litellm")]:
        del sys.modules[module]
    spec = importlib.util.find_spec("gwhealth._litellm")
    host_spec = importlib.util.spec_from_file_location(
        "gwhealth._litellm.host", spec.origin.replace("__init__", "host")
    )
    host = sys.modules[host_spec.name] = importlib.util.module_from_spec(host_spec)
    host_spec.loader.exec_module(host)
    host.importlib = importer_without(name)
    wrapper, callbacks = litellm.CustomStreamWrapper, list(litellm.callbacks)
    before = (
        proxy_server.app.middleware_stack,
        proxy_server.proxy_shutdown_event,
        wrapper.finish_reason_handler,
    )
    yield
    proxy_server.app.middleware_stack, proxy_server.proxy_shutdown_event, wrapper.finish_reason_handler = (
        before
    )
    litellm.callbacks = callbacks


async def try_without(name, log):
    os.environ["GWHEALTH_DB"] = f"{len(os.listdir())}.db"
    log.messages.clear()
    others = asyncio.all_tasks()
    transport = httpx.ASGITransport(proxy_server.app)
    with fresh_callback(name):
        initialize_callbacks_on_proxy(["gwhealth.litellm"], False, "config.yaml", {})
        ours = asyncio.all_tasks() - others
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            statuses = []
            for model, stream in (("good", False), ("good", True), ("failing", False)):
                request = {"model": model, "stream": stream, "messages": [{"role": "user", "content": "hi"}]}
                response = await client.post("/v1/chat/completions", json=request)
                statuses.append("pong" if "pong" in response.text else response.status_code)
            for _ in range(300):
                deep = await client.get("/health/deep", headers={"Authorization": f"Bearer {TOKEN}"})
                report = deep.json() if deep.status_code != 404 else gwhealth.Health().deep()
                told = [
                    warning["message"] for warning in report["warnings"] if warning["code"] == "not_wired"
                ]
                if report["workers"]["live"] and (
                    deep.status_code == 404 or not name or "missing" in str(told)
                ):
                    break
                await asyncio.sleep(0.1)
        for task in ours:
            task.cancel()
    gwhealth._log.flush()
    logged = [message for message in log.messages if "cannot record" in message]
    return {"statuses": statuses, "is_served": deep.status_code != 404, "told": told, "logged": logged}


class Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(record.getMessage())


async def main():
    log = Log()
    logging.getLogger("gwhealth").addHandler(log)
    entries = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": sys.argv[1], "api_key": "key"}}
        for name, model in (("good", "openai/good"), ("failing", "openai/e400"), ("bare", "gpt-4o"))
    ]
    proxy_server.llm_router = litellm.Router(entries, fallbacks=[{"good": ["failing"]}])
    proxy_server.app.middleware_stack = proxy_server.app.build_middleware_stack()
    outcomes = {name: await try_without(name, log) for name in ["", *NAMES]}
    print(json.dumps(outcomes))


asyncio.run(main())
