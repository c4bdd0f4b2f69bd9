//! What a host knows of one failure, gathered for diagnosis.

use std::fmt;

use http::HeaderMap;
use serde_json::Value;

use super::cause::{Cause, NO_CONNECTION, SOME_SERVER, TRUNCATED};
use super::envelope::Findings;
use super::json::{Json, within};
use super::*;

/// Bedrock names an error's type only in one of these.
const TYPE_HEADERS: [&str; 2] = ["x-amzn-errortype", ":exception-type"];

#[rustfmt::skip]
const MODEL_TAGS: &[(ModelTag, &[&str])] = &[
    (ModelTag::GptOss, &["gpt-oss-120b", "@cf/openai/gpt-oss-120b"]),
    (ModelTag::Grok, &[
        "grok", "grok-2", "grok-2-latest", "grok-3", "grok-3-latest", "grok-3-fast", "grok-3-mini", "grok-4",
        "grok-4-latest", "grok-4-0709", "grok-4-fast", "grok-4-fast-reasoning", "grok-4-fast-non-reasoning",
        "grok-4-1-fast", "grok-4-1-fast-reasoning", "grok-4-1-fast-non-reasoning", "grok-4.20", "grok-4.3",
        "grok-code-fast-1",
    ]),
];

/// What is known of one failed request. Every part is optional, and the order does not matter.
///
/// ```
/// use gwhealth_diagnostic::{ErrorCode, Evidence, Reason};
///
/// let body = br#"{"error":{"type":"invalid_request_error","message":"Your credit balance is too low."}}"#;
/// let diagnostic = Evidence::new().status(400).body(body).diagnose();
/// assert_eq!(diagnostic.reason, Reason::Billing);
/// assert_eq!(diagnostic.error_code, ErrorCode::QuotaExhausted);
/// ```
#[derive(Clone, Copy, Default)]
#[must_use]
pub struct Evidence<'a> {
    body: Body<'a>,
    message: Option<&'a str>,
    error_type: Option<&'a str>,
    facts: Facts,
}

#[derive(Clone, Copy, Default)]
enum Body<'a> {
    #[default]
    Unread,
    Raw(&'a [u8]),
    Decoded(&'a Value),
    /// A decoded body that a host has written out again, so the limits on raw bodies do not apply.
    Encoded(&'a str),
}

/// The parts that are reduced as soon as they are given.
#[derive(Clone, Copy, Debug, Default)]
struct Facts {
    request: RequestShape,
    stage: Option<Stage>,
    endpoint: Option<Endpoint>,
    stream: Option<bool>,
    provider: Option<ProviderTag>,
    provider_of_model: ProviderTag,
    model: ModelTag,
    failure: Failure,
    status: Option<u16>,
    reason: Reason,
    error_code: ErrorCode,
}

impl<'a> Evidence<'a> {
    /// An HTTP failure of which nothing is known yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The response's status. One outside 100 to 599 is unrecognized.
    pub fn status(mut self, status: impl TryInto<u16>) -> Self {
        self.facts.status = status.try_into().ok().filter(|status| (100..600).contains(status));
        self
    }

    /// How the request failed.
    pub fn failure(mut self, failure: Failure) -> Self {
        self.facts.failure = failure;
        self
    }

    /// The response's body as it was received. Past 16 KiB or a depth of eight it is not inspected.
    pub fn body(mut self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.body = Body::Raw(body.as_ref());
        self
    }

    /// The response's body, decoded already.
    pub fn json(mut self, body: &'a Value) -> Self {
        self.body = Body::Decoded(body);
        self
    }

    pub(crate) fn encoded_json(mut self, body: &'a str) -> Self {
        self.body = Body::Encoded(body);
        self
    }

    /// An error event of a stream: its data, such as [`StreamScanner`] finds, or its whole frame.
    pub fn stream_event(self, data: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.failure(Failure::Stream).body(data)
    }

    /// An error's plain text, such as an SDK's, inspected like a provider's message.
    pub fn message(mut self, message: &'a str) -> Self {
        self.message = Some(message);
        self
    }

    /// One of the response's headers. Only those that name an error's type are looked at.
    pub fn header(self, name: &str, value: &'a str) -> Self {
        if is_type_header(name) { self.error_type(value) } else { self }
    }

    /// The error's type or code, where it is given apart from the body.
    pub fn error_type(mut self, name: &'a str) -> Self {
        self.error_type = within(name.trim(), MAX_WORD_UNITS);
        self
    }

    /// The response's headers.
    pub fn headers(self, headers: &'a HeaderMap) -> Self {
        let texts = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        texts.fold(self, |evidence, (name, value)| evidence.header(name, value))
    }

    /// The request's body as it was sent. Only its shape is kept.
    pub fn request(self, request: impl AsRef<[u8]>) -> Self {
        self.shape(RequestShape::from_bytes(request.as_ref()))
    }

    /// The request's body, decoded. Only its shape is kept.
    pub fn request_json(self, request: &Value) -> Self {
        self.shape(RequestShape::from_json(request))
    }

    /// The request's shape, taken earlier.
    pub fn shape(mut self, shape: RequestShape) -> Self {
        self.facts.request = shape;
        self
    }

    /// Where in a conversation the request was made.
    pub fn stage(mut self, stage: Stage) -> Self {
        self.facts.stage = Some(stage);
        self
    }

    /// The API that was called. It overrides what the request suggests.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.facts.endpoint = Some(endpoint);
        self
    }

    /// Whether a stream was asked for. It overrides what the request says.
    pub fn stream(mut self, stream: bool) -> Self {
        self.facts.stream = Some(stream);
        self
    }

    /// The reason, where the gateway has classified the failure already.
    pub fn reason(mut self, reason: Reason) -> Self {
        self.facts.reason = reason;
        self
    }

    /// What went wrong, where the gateway knows, as for a stream that was cut or empty.
    ///
    /// The reason follows from it, unless one is given too.
    pub fn error_code(mut self, code: ErrorCode) -> Self {
        self.facts.error_code = code;
        self
    }

    /// The model's name, bare or as `provider/model`. Only coarse tags are kept.
    pub fn model(mut self, id: &str) -> Self {
        let (provider, name) = id.split_once('/').unwrap_or(("", id));
        let tag = MODEL_TAGS.iter().find(|(_, names)| names.contains(&id) || names.contains(&name));
        self.facts.model = tag.map_or(ModelTag::Other, |tag| tag.0);
        self.facts.provider_of_model = provider_tag(provider);
        self
    }

    /// The provider's name. Only a coarse tag is kept.
    pub fn provider(mut self, name: &str) -> Self {
        self.facts.provider = Some(provider_tag(name));
        self
    }

    /// The same evidence without the parts that it borrows.
    #[cfg(feature = "body")]
    pub(super) fn detached(&self) -> Evidence<'static> {
        Evidence { facts: self.facts, ..Evidence::default() }
    }

    /// Says what failed. It cannot fail, and logs nothing.
    pub fn diagnose(&self) -> Diagnostic {
        let Facts { request, failure, status, .. } = self.facts;
        let findings = self.findings();
        let cause = Cause::of_code(self.facts.error_code).or_else(|| self.cause(&findings));
        let error_code = cause.map_or(ErrorCode::Unrecognized, |cause| cause.code);
        let reason = match (self.facts.reason, failure, error_code) {
            (
                Reason::Unrecognized,
                Failure::Transport,
                ErrorCode::Unrecognized | ErrorCode::Timeout | ErrorCode::Truncated,
            ) => Reason::Transport,
            (Reason::Unrecognized, ..) => cause.map_or(Reason::Unrecognized, |cause| cause.reason),
            (given, ..) => given,
        };
        let endpoint = self.facts.endpoint.unwrap_or(request.endpoint);
        let usual_stage = if endpoint == Endpoint::Models { Stage::Unrecognized } else { Stage::Initial };
        Diagnostic {
            stage: self.facts.stage.unwrap_or(usual_stage),
            endpoint,
            stream: self.facts.stream.unwrap_or(request.stream || failure == Failure::Stream),
            provider: self.facts.provider.unwrap_or(self.facts.provider_of_model),
            model: self.facts.model,
            tool_count: request.tool_count,
            item_count: request.items.count,
            tool_choice: request.tool_choice,
            item_types: request.items.types,
            opaque_state: request.items.opaque_state,
            failure,
            status,
            error_class: findings.class.unwrap_or_default(),
            error_code,
            parameter: findings.parameter.unwrap_or_default(),
            reason,
        }
    }

    fn cause(&self, findings: &Findings) -> Option<Cause> {
        let Facts { failure, status, .. } = self.facts;
        let reports_error = findings.has_error || self.message.is_some();
        let began_well = failure == Failure::Stream || status == Some(200) && reports_error;
        match findings.cause(status) {
            Some(NO_CONNECTION) if failure == Failure::Stream && !findings.has_error => Some(TRUNCATED),
            // The provider accepted the request, so a fault that it does not explain is its own.
            None | Some(NO_CONNECTION) if began_well => Some(SOME_SERVER),
            cause => cause,
        }
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        if let Some(name) = self.error_type {
            findings.read_type(name);
        }
        match self.body {
            Body::Unread => {}
            Body::Raw(frames) if is_event_stream(frames) => {
                let closed = [frames, b"\n\n"].concat();
                findings.read_body(&Json::raw(StreamScanner::new().feed(&closed).unwrap_or_default()));
            }
            Body::Raw(bytes) => findings.read_body(&Json::raw(bytes)),
            Body::Decoded(value) => findings.read_body(&Json::decoded(value)),
            Body::Encoded(text) => findings.read_body(&Json::encoded(text.as_bytes())),
        }
        if let Some(message) = self.message {
            findings.read_message(message);
        }
        findings
    }
}

impl fmt::Debug for Evidence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Evidence").field("facts", &self.facts).finish_non_exhaustive()
    }
}

fn is_event_stream(body: &[u8]) -> bool {
    body.len() <= MAX_BODY_BYTES && (body.starts_with(b"event:") || body.starts_with(b"data:"))
}

pub(crate) fn is_type_header(name: &str) -> bool {
    TYPE_HEADERS.iter().any(|known| name.eq_ignore_ascii_case(known))
}

fn provider_tag(name: &str) -> ProviderTag {
    match name {
        "grok" | "xai" => ProviderTag::Grok,
        "openai" => ProviderTag::Openai,
        "cloudflare" => ProviderTag::Cloudflare,
        _ => ProviderTag::Other,
    }
}
