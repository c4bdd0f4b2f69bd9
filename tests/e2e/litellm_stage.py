"""Loaded by the proxy under test, to stage what needs LiteLLM's database. `POST /stage/NAME` does so.

Prisma downloads its engine from outside the package registries, so the tests have no real database.
"""

import asyncio
import os
import sys

import httpx
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy._types import LiteLLM_TeamTableCachedObj, UserAPIKeyAuth
from litellm.types.router import Deployment
from prisma.engine.errors import EngineConnectionError

HELD_SECONDS = 8


class Holder(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        if str(data.get("model")).startswith("held"):
            await asyncio.sleep(HELD_SECONDS)


class UnreachableDatabase:
    """Each query fails as Prisma's do when its engine is gone."""

    def __getattr__(self, name):
        return self

    async def __call__(self, *_, **__):
        raise httpx.ConnectError("All connection attempts failed")


async def team_key(request, api_key):
    """The key `sk-team-NAME` is that team's, and the team `keyed` has credentials of its own."""
    if not api_key.startswith("sk-team-"):
        raise ValueError("no such key")
    team = api_key.removeprefix("sk-team-")
    await asyncio.sleep(HELD_SECONDS if team == "slow" else 0)
    credentials = {"model_config": {"defaultconfig": {"openai": {"litellm_credentials": "teams-key"}}}}
    return UserAPIKeyAuth(
        api_key=api_key, team_id=team, team_alias=team, team_metadata=credentials if team == "keyed" else {}
    )


async def failing_lookup(request, api_key):
    """Raises what this version's database client does."""
    try:
        from litellm.rust_bridge._rust import RustDatabaseFailure
    except ImportError:
        raise EngineConnectionError("the query engine is gone") from None
    failure = RustDatabaseFailure("connection refused")
    failure.kind, failure.unavailable = "connection", True
    raise failure


async def team_row(team_id, **_):
    return LiteLLM_TeamTableCachedObj(
        team_id=team_id, team_alias=team_id, max_budget=1, spend=2 * (team_id == "spent")
    )


async def stage(name: str, group: str = ""):
    router = proxy_server.llm_router
    members = [dict(entry) for entry in router.model_list if entry["model_name"] == group]
    if name == "reset":
        os.environ.pop("DATABASE_URL", None)
        proxy_server.prisma_client = proxy_server.user_custom_auth = None
    elif name in ("never-connected", "database-down"):
        os.environ["DATABASE_URL"] = "postgresql://127.0.0.1:9/litellm"
        proxy_server.prisma_client = UnreachableDatabase() if name == "database-down" else None
    elif name == "lookup-failing":
        proxy_server.user_custom_auth = failing_lookup
    elif name == "teams":
        proxy_server.user_custom_auth = team_key
        proxy_server.general_settings["custom_auth_run_common_checks"] = True
        sys.modules["litellm.proxy.auth.user_api_key_auth"].get_team_object = team_row
    elif name == "drop":
        for member in members:
            router.delete_deployment(member["model_info"]["id"])
    elif name == "update":
        router.delete_deployment(members[0]["model_info"]["id"])
        router.upsert_deployment(Deployment(**members[0]))


callback = Holder()
proxy_server.app.add_api_route("/stage/{name}", stage, methods=["POST"])
# First, since some of LiteLLM's routes match any path.
proxy_server.app.routes.insert(0, proxy_server.app.routes.pop())
