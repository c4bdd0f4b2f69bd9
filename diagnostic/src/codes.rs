//! Providers' error types and codes, matched exactly.
//!
//! A code that is made of known words, such as `account_overdue`, needs no entry: `text` reads it.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::ErrorClass;
use super::cause::*;

/// Codes that name one cause. They outrank the message and the status.
#[rustfmt::skip]
const SPECIFIC: &[(Cause, &[&str])] = &[
    (BAD_TOOL_SCHEMA, &["invalid_function_parameters", "invalid_client_tool_schema", "invalid_tool_schema"]),
    (UNSUPPORTED_FIELD, &["unsupported_parameter", "unsupported_value", "unknown_parameter", "UnsupportedParamsError"]),
    (NO_TOOL_OUTPUT, &["missing_tool_output"]),
    (TOO_MUCH_CONTEXT, &[
        "context_length_exceeded", "exceed_context_size_error", "model_max_prompt_tokens_exceeded",
        "ContextWindowExceededError", "tokens_limit_reached", "model_context_window_exceeded",
    ]),
    (POLICY, &[
        "content_filter", "content_policy_violation", "moderation_blocked", "cyber_policy", "bio_policy",
        "misalignment_policy_violation", "image_content_policy_violation", "ResponsibleAIPolicyViolation",
        "ContentPolicyViolationError", "data_inspection_failed", "DataInspectionFailed",
        "sensitive_words_detected", "refusal",
    ]),
    (NO_MODEL, &[
        "model_not_found", "model_decommissioned", "model_not_supported", "model_terms_required",
        "model_permission_blocked_org", "model_permission_blocked_project", "DeploymentNotFound", "ModelNotOpen",
        "InvalidEndpoint.NotFound", "FTUFormNotFilled",
        "key_model_access_denied", "team_model_access_denied", "unsupported_country_region_territory",
    ]),
    (RATE_LIMITED, &["rate_limit_exceeded", "RATE_LIMIT_EXCEEDED", "slow_down", "limit_burst_rate", "RequestBurstTooFast"]),
    (NO_QUOTA, &[
        "insufficient_quota", "insufficient_user_quota", "billing_hard_limit_reached", "billing_not_active",
        "billing_error", "budget_exceeded", "credit_balance_exhausted", "payment_required",
        "exceeded_current_quota_error", "usage_limit_reached", "usage_not_included", "blocked_api_access",
        "Arrearage", "AllocationQuota.FreeTierOnly", "BILLING_DISABLED", "INVALID_PAYMENT_INSTRUMENT", "QUOTA_EXHAUSTED",
    ]),
    (BAD_CREDENTIALS, &[
        "invalid_api_key", "token_expired", "token_invalidated", "token_not_found_in_db", "invalid_grant",
        "invalid_client", "invalid_authentication_error", "API_KEY_INVALID", "UnrecognizedClientException",
        "ExpiredTokenException", "IncompleteSignature", "IncompleteSignatureException", "InvalidClientTokenId",
        "InvalidSignatureException", "SignatureDoesNotMatch", "MissingAuthenticationToken",
        "MissingAuthenticationTokenException",
    ]),
    (OVERLOADED, &[
        "overloaded_error", "engine_overloaded_error", "server_is_overloaded", "provider_overloaded",
        "MODEL_CAPACITY_EXHAUSTED", "queue_exceeded",
    ]),
    (TIMED_OUT, &[
        "timeout_error", "timeout", "Timeout", "APITimeoutError", "vector_store_timeout", "DEADLINE_EXCEEDED",
        "ModelTimeoutException", "modelTimeoutException",
    ]),
    (TRUNCATED, &["truncated"]),
    (EMPTY_RESPONSE, &["empty_response"]),
    // The message quotes the model's own output, so it must not be read.
    (SOME_REQUEST, &["tool_use_failed", "json_validate_failed", "output_parse_failed"]),
    // One request's image. The message may tell of a timeout or a refusal at the image's own host.
    (SOME_REQUEST, &[
        "invalid_image", "invalid_image_format", "invalid_base64_image", "invalid_image_url", "invalid_image_mode",
        "image_too_large", "image_too_small", "image_parse_error", "image_file_too_large", "empty_image_file",
        "unsupported_image_media_type", "unsupported_image_format", "failed_to_download_image",
        "image_download_failed", "image_file_not_found", "image_not_found",
    ]),
    (SOME_AUTH, &[
        "ip_not_authorized", "ACCESS_TOKEN_SCOPE_INSUFFICIENT", "CONSUMER_SUSPENDED", "AppIdNoAuthError",
        "NotAuthorized", "NotAuthorizedException", "RequestExpired", "RequestExpiredException",
    ]),
];

/// Types that providers also put on other faults. They count when the message says nothing more.
#[rustfmt::skip]
const BROAD: &[(Cause, &[&str])] = &[
    (RATE_LIMITED, &[
        "rate_limit_error", "rate_limit_reached_error", "rate_limited", "rate_limit", "too_many_requests",
        "too_many_requests_error", "too_many_tokens_error", "throttling_error", "RateLimitError",
        "RateLimitReached", "RESOURCE_EXHAUSTED", "ThrottlingException", "throttlingException", "Throttling",
        "Throttling.RateQuota", "ServiceQuotaExceededException", "request_quota_exceeded",
        "token_quota_exceeded", "Some resource has been exhausted",
    ]),
    (BAD_CREDENTIALS, &[
        "authentication_error", "authentication", "AuthenticationError", "UNAUTHENTICATED", "Unauthorized",
        "unauthorized", "UNAUTHORIZED", "authorized_error", "unauthenticated",
    ]),
    (SOME_REQUEST, &[
        "invalid_request_error", "invalid_request", "invalid_prompt", "bad_request_error", "BadRequestError",
        "BadRequest", "request_too_large", "payload_too_large", "unprocessable", "invalid-argument",
        "INVALID_ARGUMENT", "FAILED_PRECONDITION", "ValidationException", "validationException",
        "max_tokens_exceeded", "token_limit_exceeded", "string_too_long", "precondition_failed",
    ]),
    (SOME_AUTH, &["auth_error"]),
    // OpenRouter also gives it when a guardrail blocks one prompt.
    (NO_MODEL, &["permission_denied"]),
    (SOME_ACCESS, &[
        "permission_error", "not_found_error", "not_found", "NotFoundError", "PermissionDeniedError",
        "PERMISSION_DENIED", "NOT_FOUND", "AccessDeniedException", "ResourceNotFoundException",
        "data_residency_mismatch",
    ]),
    (SOME_SERVER, &[
        "server_error", "server", "api_error", "internal_error", "internal_server_error",
        "InternalServerError", "provider_unavailable", "service_unavailable", "service_unavailable_error",
        "INTERNAL", "UNAVAILABLE", "InternalServerException", "internalServerException",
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
pub(super) type Numbers = &'static [(Cause, &'static [u16])];

pub(super) const CLOUDFLARE: Numbers = &[
    (NO_MODEL, &[3041, 3042, 5007, 5016, 5018]),
    (NO_QUOTA, &[3036, 4006]),
    (BAD_CREDENTIALS, &[10000]),
    (OVERLOADED, &[3040]),
    (TIMED_OUT, &[3007]),
];

pub(super) const MINIMAX: Numbers = &[
    (RATE_LIMITED, &[1002, 1039, 1041, 2045]),
    (NO_QUOTA, &[1008, 2056]),
    (BAD_CREDENTIALS, &[1004, 2049]),
    (NO_MODEL, &[2061]),
    (POLICY, &[1026, 1027]),
    (TIMED_OUT, &[1001]),
    (SOME_SERVER, &[1000, 1024, 1033]),
];

pub(super) const ZAI: Numbers = &[
    (BAD_CREDENTIALS, &[1000, 1001, 1002, 1003, 1004]),
    (NO_QUOTA, &[1113, 1308, 1309, 1310, 1314, 1316, 1317, 1318, 1319, 1320, 1321]),
    (NO_MODEL, &[1211, 1311]),
    (TOO_MUCH_CONTEXT, &[1261]),
    (POLICY, &[1301]),
    (RATE_LIMITED, &[1302, 1313]),
    (OVERLOADED, &[1305]),
];

/// Everything that the tables say of one type or code.
#[derive(Clone, Copy, Default)]
pub(super) struct Meaning {
    pub specific: Option<Cause>,
    pub broad: Option<Cause>,
    pub class: Option<ErrorClass>,
}

static MEANINGS: LazyLock<HashMap<&str, Meaning>> = LazyLock::new(|| {
    let mut meanings = HashMap::<_, Meaning>::default();
    rows(SPECIFIC).for_each(|(word, cause)| meanings.entry(word).or_default().specific = Some(cause));
    rows(BROAD).for_each(|(word, cause)| meanings.entry(word).or_default().broad = Some(cause));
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

pub(super) fn numbered(table: Numbers, number: u16) -> Option<Cause> {
    rows(table).find(|row| row.0 == number).map(|row| row.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_has_two_causes() {
        let mut seen = std::collections::HashSet::new();
        for (word, _) in rows(SPECIFIC).chain(rows(BROAD)) {
            assert!(seen.insert(word), "{word} is listed twice");
        }
    }
}
