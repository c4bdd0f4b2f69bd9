//! Reduces a provider's failure to a closed set of words and numbers that cannot hold its text.

mod vocabulary;

use serde::Serialize;
use serde_json::value::RawValue;
pub use vocabulary::*;

/// What failed, in words from a closed vocabulary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diagnostic {
    /// Where in a conversation the request was made.
    pub stage: Stage,
    /// The API that was called.
    pub endpoint: Endpoint,
    /// Whether the request asked for a stream.
    pub stream: bool,
    /// A coarse tag for the provider.
    pub provider: ProviderTag,
    /// A coarse tag for the model.
    pub model: ModelTag,
    /// The request's tools, up to 64.
    pub tool_count: u8,
    /// The request's input items, up to 256.
    pub item_count: u16,
    /// What the request said of tool use.
    pub tool_choice: ToolChoice,
    /// The kinds among the first 256 input items.
    pub item_types: ItemTypes,
    /// Whether one of those items held encrypted state.
    pub opaque_state: bool,
    /// How the request failed.
    pub failure: Failure,
    /// The HTTP status, from 100 to 599.
    pub status: Option<u16>,
    /// What the provider called the error.
    pub error_class: ErrorClass,
    /// What went wrong.
    pub error_code: ErrorCode,
    /// The request field that the provider objected to.
    pub parameter: Parameter,
    /// The one word to group by.
    pub reason: Reason,
}

/// The fields of an `error` event line, still raw.
#[derive(Default)]
pub(crate) struct LineEvidence<'a> {
    pub model_id: Option<&'a str>,
    pub provider: Option<&'a str>,
    pub failure: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
    pub body: Option<&'a RawValue>,
    pub message: Option<&'a RawValue>,
    pub headers: Option<&'a RawValue>,
    pub request: Option<&'a RawValue>,
    pub stage: Option<&'a RawValue>,
    pub endpoint: Option<&'a RawValue>,
    pub stream: Option<&'a RawValue>,
    pub reason: Option<&'a RawValue>,
}

impl LineEvidence<'_> {
    pub(crate) fn diagnose(&self) -> Diagnostic {
        let status = self.status.and_then(|raw| raw.get().parse().ok());
        let status = status.filter(|status| (100..600).contains(status));
        let reason = match status {
            Some(401) => Reason::Authentication,
            Some(402) => Reason::Billing,
            Some(403 | 404) => Reason::ModelAccess,
            Some(429) => Reason::RateLimit,
            Some(408 | 500..) => Reason::Server,
            Some(400..) => Reason::InvalidRequest,
            _ => Reason::Unrecognized,
        };
        Diagnostic { status, reason, ..Diagnostic::default() }
    }
}
