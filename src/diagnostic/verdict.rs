//! What one rule concludes: a code with its reason, or a reason alone.

use super::{ErrorCode, Reason};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Verdict {
    pub code: ErrorCode,
    pub reason: Reason,
}

const fn verdict(code: ErrorCode, reason: Reason) -> Verdict {
    Verdict { code, reason }
}

pub(super) const TOOL_SCHEMA: Verdict = verdict(ErrorCode::InvalidToolSchema, Reason::InvalidRequest);
pub(super) const UNSUPPORTED: Verdict = verdict(ErrorCode::UnsupportedParameter, Reason::InvalidRequest);
pub(super) const TOOL_OUTPUT: Verdict = verdict(ErrorCode::MissingToolOutput, Reason::InvalidRequest);
pub(super) const CONTEXT: Verdict = verdict(ErrorCode::ContextLimit, Reason::InvalidRequest);
pub(super) const POLICY: Verdict = verdict(ErrorCode::ContentPolicy, Reason::InvalidRequest);
pub(super) const MODEL: Verdict = verdict(ErrorCode::ModelAccess, Reason::ModelAccess);
pub(super) const RATE: Verdict = verdict(ErrorCode::RateLimit, Reason::RateLimit);
pub(super) const QUOTA: Verdict = verdict(ErrorCode::QuotaExhausted, Reason::Billing);
pub(super) const CREDENTIALS: Verdict = verdict(ErrorCode::InvalidCredentials, Reason::Authentication);
pub(super) const OVERLOADED: Verdict = verdict(ErrorCode::Overloaded, Reason::Server);
pub(super) const TIMEOUT: Verdict = verdict(ErrorCode::Timeout, Reason::Server);

pub(super) const SOME_REQUEST: Verdict = verdict(ErrorCode::Unrecognized, Reason::InvalidRequest);
pub(super) const SOME_AUTH: Verdict = verdict(ErrorCode::Unrecognized, Reason::Authentication);
pub(super) const SOME_ACCESS: Verdict = verdict(ErrorCode::Unrecognized, Reason::ModelAccess);
pub(super) const SOME_SERVER: Verdict = verdict(ErrorCode::Unrecognized, Reason::Server);
pub(super) const NO_CONNECTION: Verdict = verdict(ErrorCode::Unrecognized, Reason::Transport);

impl Verdict {
    /// What a status says, if it is that of an error.
    pub fn of_status(status: u16) -> Option<Self> {
        Some(match status {
            401 => CREDENTIALS,
            402 => QUOTA,
            403 | 404 | 410 => SOME_ACCESS,
            407 => SOME_AUTH,
            408 | 504 | 524 => TIMEOUT,
            429 => RATE,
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
        verdict(ErrorCode::Unrecognized, self.reason)
    }
}
