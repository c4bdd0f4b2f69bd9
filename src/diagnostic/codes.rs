//! Providers' error types and codes, matched exactly. To teach a new one, add it to its row.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::ErrorClass;
use super::verdict::*;

/// Codes that name one cause. They outrank the message and the status.
#[rustfmt::skip]
const SPECIFIC: &[(Verdict, &[&str])] = &[
    (TOOL_SCHEMA, &["invalid_function_parameters", "invalid_client_tool_schema", "invalid_tool_schema"]),
    (UNSUPPORTED, &["unsupported_parameter", "unsupported_value", "unknown_parameter", "UnsupportedParamsError"]),
    (TOOL_OUTPUT, &["missing_tool_output"]),
    (CONTEXT, &[
        "context_length_exceeded", "context_window_exceeded", "exceed_context_size_error", "prompt_too_long",
        "model_max_prompt_tokens_exceeded", "ContextWindowExceededError", "tokens_limit_reached",
        "context_exceeded",
    ]),
    (POLICY, &[
        "content_filter", "content_policy_violation", "content_filter_error", "moderation_blocked",
        "cyber_policy", "ResponsibleAIPolicyViolation", "ContentPolicyViolationError",
        "image_content_policy_violation", "data_inspection_failed", "DataInspectionFailed",
        "SensitiveContentDetected", "refusal",
    ]),
    (MODEL, &[
        "model_not_found", "permission_denied", "model_decommissioned", "model_deprecated",
        "model_not_available", "model_not_supported", "model_terms_required", "model_permission_blocked_org",
        "invalid_model", "model_permission_blocked_project", "unknown_model", "unavailable_model",
        "unsupported_model", "DeploymentNotFound", "ModelNotFound", "ModelNotOpen", "Model.AccessDenied",
        "key_model_access_denied", "team_model_access_denied", "user_model_access_denied",
        "org_model_access_denied", "unsupported_country_region_territory",
    ]),
    (RATE, &["rate_limit_exceeded", "RATE_LIMIT_EXCEEDED", "limit_requests", "limit_burst_rate"]),
    (QUOTA, &[
        "insufficient_quota", "insufficient_user_quota", "insufficient_balance", "insufficient_balance_error",
        "insufficient_credits", "insufficient_funds", "billing_hard_limit_reached", "billing_not_active",
        "billing_error", "budget_exceeded", "credit_limit", "credit_balance_exhausted", "payment_required",
        "exceeded_current_quota_error", "usage_limit_reached", "spend_limit_reached", "blocked_api_access",
        "Arrearage", "AccountOverdueError", "AllocationQuota.FreeTierOnly", "BILLING_DISABLED",
        "QUOTA_EXHAUSTED",
    ]),
    (CREDENTIALS, &[
        "invalid_api_key", "wrong_api_key", "expired_api_key", "InvalidApiKey", "token_expired",
        "token_invalidated", "token_revoked", "expired_key", "token_not_found_in_db",
        "invalid_authentication_error", "invalid_grant", "API_KEY_INVALID", "API_KEY_EXPIRED",
        "ACCESS_TOKEN_EXPIRED", "CREDENTIALS_MISSING", "UnrecognizedClientException", "ExpiredTokenException",
        "InvalidSignatureException", "IncompleteSignatureException", "MissingAuthenticationTokenException",
    ]),
    (OVERLOADED, &[
        "overloaded_error", "engine_overloaded_error", "engine_overloaded", "server_is_overloaded",
        "slow_down", "server_overloaded", "provider_overloaded", "ServerOverloaded",
        "MODEL_CAPACITY_EXHAUSTED", "NoCapacity", "no_capacity", "capacity_exceeded",
        "service_tier_capacity_exceeded", "queue_exceeded",
    ]),
    (TIMEOUT, &[
        "timeout_error", "timeout", "Timeout", "request_timeout", "RequestTimeOut", "gateway_timeout",
        "DEADLINE_EXCEEDED", "ModelTimeoutException", "modelTimeoutException",
    ]),
    // The message quotes the model's own output, so it must not be read.
    (SOME_REQUEST, &["tool_use_failed", "json_validate_failed", "output_parse_failed"]),
    (SOME_AUTH, &["account_deactivated", "ip_not_authorized", "ACCESS_TOKEN_SCOPE_INSUFFICIENT"]),
];

/// Types that providers also put on other faults. They count when the message says nothing more.
#[rustfmt::skip]
const BROAD: &[(Verdict, &[&str])] = &[
    (RATE, &[
        "rate_limit_error", "rate_limit_reached_error", "rate_limited", "rate_limit", "too_many_requests",
        "too_many_requests_error", "too_many_tokens_error", "throttling_error", "RateLimitError",
        "RateLimitReached", "RESOURCE_EXHAUSTED", "ThrottlingException", "throttlingException", "Throttling",
        "Throttling.RateQuota", "ServiceQuotaExceededException", "request_quota_exceeded",
        "token_quota_exceeded", "rate-limit-exceeded", "Some resource has been exhausted",
    ]),
    (CREDENTIALS, &[
        "authentication_error", "authentication", "AuthenticationError", "UNAUTHENTICATED", "Unauthorized",
        "unauthorized", "UNAUTHORIZED", "authorized_error", "unauthenticated",
    ]),
    (SOME_REQUEST, &[
        "invalid_request_error", "invalid_request", "invalid_prompt", "bad_request_error", "BadRequestError",
        "BadRequest", "request_too_large", "payload_too_large", "unprocessable", "invalid-argument",
        "INVALID_ARGUMENT", "FAILED_PRECONDITION", "ValidationException", "validationException",
        "max_tokens_exceeded", "string_too_long", "invalid_image", "image_too_large",
        "unsupported_image_format",
    ]),
    (SOME_AUTH, &["auth_error"]),
    (SOME_ACCESS, &[
        "permission_error", "not_found_error", "not_found", "NotFoundError", "PermissionDeniedError",
        "PERMISSION_DENIED", "NOT_FOUND", "AccessDeniedException", "ResourceNotFoundException",
    ]),
    (SOME_SERVER, &[
        "server_error", "server", "api_error", "internal_error", "internal_server_error",
        "InternalServerError", "provider_unavailable", "service_unavailable", "service_unavailable_error",
        "unavailable_error", "INTERNAL", "UNAVAILABLE", "InternalServerException", "internalServerException",
        "ServiceUnavailableException", "serviceUnavailableException", "ModelErrorException",
        "ModelStreamErrorException", "modelStreamErrorException", "ModelNotReadyException",
    ]),
];

/// Public error types, by what they call the error.
#[rustfmt::skip]
const CLASSES: &[(ErrorClass, &[&str])] = &[
    (ErrorClass::InvalidRequest, &[
        "invalid_request_error", "bad_request_error", "BadRequestError", "request_too_large",
        "INVALID_ARGUMENT", "ValidationException", "validationException",
    ]),
    (ErrorClass::Authentication, &[
        "authentication_error", "invalid_authentication_error", "auth_error", "UNAUTHENTICATED",
        "UnrecognizedClientException", "ExpiredTokenException",
    ]),
    (ErrorClass::ModelAccess, &["permission_error", "PERMISSION_DENIED", "AccessDeniedException"]),
    (ErrorClass::RateLimit, &[
        "rate_limit_error", "rate_limit_reached_error", "rate_limited", "too_many_requests_error",
        "RESOURCE_EXHAUSTED", "ThrottlingException", "throttlingException",
    ]),
    (ErrorClass::Server, &[
        "server_error", "api_error", "overloaded_error", "engine_overloaded_error", "InternalServerError",
        "INTERNAL", "UNAVAILABLE", "InternalServerException", "internalServerException",
        "ServiceUnavailableException", "serviceUnavailableException",
    ]),
];

/// Numbered codes. Providers' numbers collide, so each table is used only for its own envelope.
pub(super) type Numbers = &'static [(Verdict, &'static [u16])];

pub(super) const CLOUDFLARE: Numbers = &[
    (MODEL, &[3041, 3042, 5007, 5016, 5018]),
    (QUOTA, &[3036, 4006]),
    (CONTEXT, &[5021]),
    (CREDENTIALS, &[9106, 9109, 10000]),
    (OVERLOADED, &[3040]),
    (TIMEOUT, &[3007]),
];

pub(super) const MINIMAX: Numbers = &[
    (RATE, &[1002, 1041, 2045]),
    (QUOTA, &[1008, 2056]),
    (CREDENTIALS, &[1004, 2049]),
    (POLICY, &[1026, 1027]),
    (TIMEOUT, &[1001]),
    (SOME_SERVER, &[1000, 1013, 1024, 1033]),
];

pub(super) const ZAI: Numbers = &[
    (CREDENTIALS, &[1000, 1001, 1002, 1003, 1004]),
    (QUOTA, &[1113, 1304, 1308, 1309, 1310]),
    (MODEL, &[1211, 1311]),
    (CONTEXT, &[1261]),
    (POLICY, &[1301]),
    (RATE, &[1302, 1303, 1313]),
    (OVERLOADED, &[1312]),
    (SOME_AUTH, &[1110, 1111, 1112, 1121]),
];

/// Everything that the tables say of one type or code.
#[derive(Clone, Copy, Default)]
pub(super) struct Meaning {
    pub specific: Option<Verdict>,
    pub broad: Option<Verdict>,
    pub class: Option<ErrorClass>,
}

static MEANINGS: LazyLock<HashMap<&str, Meaning>> = LazyLock::new(|| {
    let mut meanings = HashMap::<_, Meaning>::default();
    rows(SPECIFIC).for_each(|(word, verdict)| meanings.entry(word).or_default().specific = Some(verdict));
    rows(BROAD).for_each(|(word, verdict)| meanings.entry(word).or_default().broad = Some(verdict));
    rows(CLASSES).for_each(|(word, class)| meanings.entry(word).or_default().class = Some(class));
    meanings
});

fn rows<T: Copy, K: Copy>(table: &[(T, &[K])]) -> impl Iterator<Item = (K, T)> {
    table.iter().flat_map(|(value, keys)| keys.iter().map(|key| (*key, *value)))
}

pub(super) fn warm_up() {
    LazyLock::force(&MEANINGS);
}

pub(super) fn meaning(word: &str) -> Meaning {
    MEANINGS.get(word).copied().unwrap_or_default()
}

pub(super) fn numbered(table: Numbers, number: u16) -> Option<Verdict> {
    rows(table).find(|row| row.0 == number).map(|row| row.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_has_two_verdicts() {
        let mut seen = std::collections::HashSet::new();
        for (word, _) in rows(SPECIFIC).chain(rows(BROAD)) {
            assert!(seen.insert(word), "{word} is listed twice");
        }
    }
}
