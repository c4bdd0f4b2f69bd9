"""Says why a request got no answer, when no call to a provider is to blame."""

from typing import Any

from .._exception import BROKEN_CONNECTIONS, TIMEOUTS, causes_of, functions_of, is_any
from . import host

# The proxy ends a request with one of these by a rule of its own.
REFUSALS = frozenset(
    {
        "BlockedPiiEntityError",
        "BudgetExceededError",
        "GuardrailRaisedException",
        "ModifyResponseException",
        "RejectedRequestError",
    }
)
PROXY_ERRORS = REFUSALS | {"HTTPException", "ProxyException"}
# Guardrails, rate limits and the operator's own callbacks run in these. No provider's error passes them.
CHECKS = frozenset(
    {
        "apply_guardrail",
        "async_moderation_hook",
        "async_post_call_success_deployment_hook",
        "async_post_call_success_hook",
        "async_pre_call_deployment_hook",
        "async_pre_call_hook",
        "pre_call_hook",
    }
)
NO_DATABASE = frozenset({"NoDatabaseConnected", "NoDatabaseConnectionError"})
SERVICE_FAILURES = BROKEN_CONNECTIONS | TIMEOUTS | {"EngineError", "RustDatabaseFailure"}
# The router's words when every deployment of a group has spent its budget.
BUDGET_SPENT = "crossed budget"


def is_from_check(error: BaseException | None) -> bool:
    return not CHECKS.isdisjoint(functions_of(error))


def is_proxys_own(error: BaseException) -> bool:
    return is_any(error, PROXY_ERRORS) or is_from_check(error)


def reason_for(
    error: BaseException | None, status: int, *, bears_key: bool, is_admitted: bool, has_route: bool
) -> str | None:
    """`None` is for a request that says nothing about the gateway, such as one with no valid key."""
    causes = causes_of(error, None)
    if any(map(_lacks_database, causes)):
        # With no database by design, that is how LiteLLM refuses a wrong key.
        return "gateway" if host.has_database() else None
    if status == 401 and bears_key and not is_admitted and host.has_database() and not host.is_connected():
        # With nowhere to look keys up, LiteLLM calls every one invalid.
        return "gateway"
    if any(map(_is_service_failure, causes)):
        return "gateway"
    if not has_route:
        return None
    is_checked = is_from_check(error)
    if is_any(error, REFUSALS) or _kind(error).endswith(("budget_exceeded", "model_access_denied")):
        return "refused"
    if isinstance(error, ValueError) and BUDGET_SPENT in str(error):
        return "budget"
    # A stream's error comes after its 200, and LiteLLM may fail while it refuses a key.
    own_status = _status(error)
    if status < 400 or (status >= 500 and not is_admitted):
        status = own_status or 500
    if status >= 500:
        return "gateway"
    if not (is_admitted or is_checked):
        return None
    if is_checked or status in (401, 403):
        return "refused"
    return "unavailable" if status in (408, 429) else "invalid_request"


def _kind(error: object) -> str:
    kind = getattr(error, "type", None)
    return kind if isinstance(kind, str) else ""


def _status(error: object) -> int | None:
    status = str(getattr(error, "status_code", None) or getattr(error, "code", None))
    return int(status) if status.isdecimal() else None


def _lacks_database(cause: BaseException) -> bool:
    return _kind(cause) == "no_db_connection" or is_any(cause, NO_DATABASE)


def _is_service_failure(cause: Any) -> bool:
    """Whether something that the proxy needs has failed: its database, a guardrail's service, a key check."""
    if is_any(cause, SERVICE_FAILURES):
        return True
    if type(cause).__name__.endswith("HTTPStatusError"):
        return bool(cause.response.status_code >= 500 or cause.response.status_code == 429)
    return False
