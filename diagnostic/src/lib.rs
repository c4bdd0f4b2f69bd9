#![doc = include_str!("../README.md")]

#[cfg(feature = "body")]
mod body;
mod cause;
mod codes;
mod envelope;
mod error;
mod evidence;
mod json;
mod json_evidence;
#[cfg(feature = "log-filter")]
mod log_filter;
mod parameter;
mod progress;
mod request;
mod scanner;
mod text;
mod vocabulary;
mod wrapped;

#[cfg(feature = "body")]
pub use body::{StreamEvent, WatchedBody};
pub use error::{LOG_TARGET, ProviderError};
pub use evidence::Evidence;
pub use json_evidence::JsonEvidence;
#[cfg(feature = "log-filter")]
pub use log_filter::PrivateOutput;
pub use request::RequestShape;
pub use scanner::StreamScanner;
use serde::{Serialize, Serializer};
pub use vocabulary::*;

/// The largest raw body that is inspected.
pub const MAX_BODY_BYTES: usize = 16 * 1024;
/// How deep a raw body may nest. The root is at depth one.
const MAX_DEPTH: usize = 8;
/// How many entries of a list in a body are inspected.
const MAX_ENTRIES: usize = 3;
/// The longest type, code or parameter that is inspected, in UTF-16 units.
const MAX_WORD_UNITS: usize = 128;
/// The longest message that is inspected, in UTF-16 units.
const MAX_MESSAGE_UNITS: usize = 1024;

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
    #[serde(serialize_with = "status_or_unrecognized")]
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

/// Builds the classifier's tables now. Otherwise the first failure waits for them.
pub fn warm_up() {
    codes::warm_up();
    text::warm_up();
}

/// The status that an error's text states, as in `Error code: 429`.
pub fn stated_status(message: &str) -> Option<u16> {
    text::Message::new(message).status
}

fn status_or_unrecognized<S: Serializer>(status: &Option<u16>, serializer: S) -> Result<S::Ok, S::Error> {
    match status {
        Some(status) => serializer.serialize_u16(*status),
        None => serializer.serialize_str("unrecognized"),
    }
}
