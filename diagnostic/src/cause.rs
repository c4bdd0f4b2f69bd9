//! What one rule concludes: a code with its reason, or a reason alone.

use super::{ErrorCode, Reason};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Cause {
    pub code: ErrorCode,
    pub reason: Reason,
}

const fn cause(code: ErrorCode, reason: Reason) -> Cause {
    Cause { code, reason }
}

pub(super) const BAD_TOOL_SCHEMA: Cause = cause(ErrorCode::InvalidToolSchema, Reason::InvalidRequest);
pub(super) const UNSUPPORTED_FIELD: Cause = cause(ErrorCode::UnsupportedParameter, Reason::InvalidRequest);
pub(super) const NO_TOOL_OUTPUT: Cause = cause(ErrorCode::MissingToolOutput, Reason::InvalidRequest);
pub(super) const TOO_MUCH_CONTEXT: Cause = cause(ErrorCode::ContextLimit, Reason::InvalidRequest);
pub(super) const POLICY: Cause = cause(ErrorCode::ContentPolicy, Reason::InvalidRequest);
pub(super) const NO_MODEL: Cause = cause(ErrorCode::ModelAccess, Reason::ModelAccess);
pub(super) const RATE_LIMITED: Cause = cause(ErrorCode::RateLimit, Reason::RateLimit);
pub(super) const NO_QUOTA: Cause = cause(ErrorCode::QuotaExhausted, Reason::Billing);
pub(super) const BAD_CREDENTIALS: Cause = cause(ErrorCode::InvalidCredentials, Reason::Authentication);
pub(super) const OVERLOADED: Cause = cause(ErrorCode::Overloaded, Reason::Server);
pub(super) const TIMED_OUT: Cause = cause(ErrorCode::Timeout, Reason::Server);
pub(super) const TRUNCATED: Cause = cause(ErrorCode::Truncated, Reason::Server);
pub(super) const EMPTY_RESPONSE: Cause = cause(ErrorCode::EmptyResponse, Reason::Server);

pub(super) const SOME_REQUEST: Cause = cause(ErrorCode::Unrecognized, Reason::InvalidRequest);
pub(super) const SOME_AUTH: Cause = cause(ErrorCode::Unrecognized, Reason::Authentication);
pub(super) const SOME_ACCESS: Cause = cause(ErrorCode::Unrecognized, Reason::ModelAccess);
pub(super) const SOME_SERVER: Cause = cause(ErrorCode::Unrecognized, Reason::Server);
pub(super) const NO_CONNECTION: Cause = cause(ErrorCode::Unrecognized, Reason::Transport);

impl Cause {
    /// A code with the reason that goes with it.
    pub fn of_code(code: ErrorCode) -> Option<Self> {
        #[rustfmt::skip]
        const CODED: [Cause; 13] = [
            BAD_TOOL_SCHEMA, UNSUPPORTED_FIELD, NO_TOOL_OUTPUT, TOO_MUCH_CONTEXT, POLICY, NO_MODEL, RATE_LIMITED,
            NO_QUOTA, BAD_CREDENTIALS, OVERLOADED, TIMED_OUT, TRUNCATED, EMPTY_RESPONSE,
        ];
        CODED.into_iter().find(|cause| cause.code == code)
    }

    /// What a status says, if it is that of an error.
    pub fn of_status(status: u16) -> Option<Self> {
        Some(match status {
            401 => BAD_CREDENTIALS,
            402 => NO_QUOTA,
            403 | 404 | 410 => SOME_ACCESS,
            407 => SOME_AUTH,
            408 | 504 | 524 => TIMED_OUT,
            429 => RATE_LIMITED,
            529 => OVERLOADED,
            // Bedrock's failed model, Groq's full flex tier, and a cancelled call.
            424 | 498..=599 => SOME_SERVER,
            400..=497 => SOME_REQUEST,
            _ => return None,
        })
    }

    pub fn has_code(self) -> bool {
        self.code != ErrorCode::Unrecognized
    }

    pub fn without_code(self) -> Self {
        cause(ErrorCode::Unrecognized, self.reason)
    }
}
