//! One post's spans, in either of OTLP's two encodings.

use std::borrow::Cow;

use super::attributes::Attributes;
use super::span::Span;
use super::{json, protobuf};

/// Each span takes memory, however few bytes it has in the post.
pub(super) const MAX_SPANS: usize = 100_000;
/// How deep lists and maps may lie within an attribute's value.
pub(super) const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Protobuf,
    Json,
}

/// Why a post cannot be read. It never quotes the post.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("the body is not an OTLP ExportTraceServiceRequest in the encoding that its Content-Type names")]
    Malformed,
    #[error("an attribute's value nests more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("one post may hold {MAX_SPANS} spans")]
    TooManySpans,
}

/// The parts of a span that are read, still borrowed from the post.
#[derive(Default)]
pub(super) struct WireSpan<'a> {
    /// An id that is absent or malformed is 0.
    pub trace_id: u128,
    pub id: u64,
    pub parent_id: u64,
    pub kind: u64,
    pub flags: u64,
    pub start_nanos: u64,
    pub end_nanos: u64,
    pub status_code: u64,
    pub status_message: Cow<'a, str>,
    pub trace_state: Cow<'a, str>,
    pub attributes: Attributes<'a>,
}

/// What is left of a post once it has been read.
#[derive(Default)]
pub(crate) struct Export {
    pub(super) spans: Vec<Span>,
    /// Spans with no valid ids, which can neither be joined nor told from a repeat.
    pub rejected: usize,
    pub is_sampled: bool,
}

impl Export {
    pub(super) fn add(&mut self, span: &WireSpan<'_>) -> Result<(), DecodeError> {
        if span.trace_id == 0 || span.id == 0 {
            self.rejected += 1;
        } else {
            let reduced = Span::new(span);
            self.is_sampled |= reduced.call.is_some() && span.is_sampled();
            self.spans.push(reduced);
        }
        if self.spans.len() + self.rejected > MAX_SPANS { Err(DecodeError::TooManySpans) } else { Ok(()) }
    }
}

impl Encoding {
    pub(crate) const fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    pub(crate) fn decode(self, body: &[u8]) -> Result<Export, DecodeError> {
        match self {
            Self::Protobuf => protobuf::decode(body),
            Self::Json => json::decode(body),
        }
    }

    /// An `ExportTraceServiceResponse`.
    pub(crate) fn success(self, rejected: usize) -> Vec<u8> {
        const CAUSE: &str = "a span needs a trace id of 16 bytes and a span id of 8, which JSON gives in hex";
        match (self, rejected) {
            (Self::Protobuf, 0) => Vec::new(),
            (Self::Json, 0) => b"{}".into(),
            (Self::Protobuf, _) => protobuf::partial_success(rejected, CAUSE),
            (Self::Json, _) => json::partial_success(rejected, CAUSE),
        }
    }

    /// A `google.rpc.Status`.
    pub(crate) fn failure(self, message: &str) -> Vec<u8> {
        match self {
            Self::Protobuf => protobuf::status(message),
            Self::Json => json::status(message),
        }
    }
}
