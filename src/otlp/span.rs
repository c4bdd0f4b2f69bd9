//! Reduces a span to its place in the trace and to what it says of a call. An error's text ends here.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

use super::attributes::{Attributes, Fact};
use super::export::WireSpan;
use crate::clock::Micros;
use crate::diagnostic::{Diagnostic, ErrorCode, Evidence, Reason, stated_status};
use crate::event::Usage;
use crate::event::name::{MAX_NAME_BYTES, OTHER};

const SERVER: u64 = 2;
const CLIENT: u64 = 3;
const CONSUMER: u64 = 5;
const STATUS_OK: u64 = 1;
const STATUS_ERROR: u64 = 2;
/// The flags that say that the parent is known to be in another process.
const REMOTE_PARENT: u64 = 0x300;
/// The diagnostic skips a longer message, but SDKs put the cause first and a stack trace after it.
const MAX_MESSAGE_BYTES: usize = 1024;
/// A caller that leaves a silent call sooner than this has probably just changed its mind.
const MIN_SILENT_NANOS: u64 = 2_000_000_000;

/// The operations that are not calls. Any other is one if it names a model, since gateways have their own words for calls.
#[rustfmt::skip]
const OPERATIONS: &[(Role, &[&str])] = &[
    (Role::Agent, &["invoke_agent", "AGENT"]),
    (Role::Tool, &["execute_tool", "retrieval", "TOOL", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR"]),
    (Role::Step, &["agent_step"]),
    (Role::Other, &["create_agent", "invoke_workflow", "CHAIN", "PROMPT", "UNKNOWN"]),
];
/// These operations are calls even if the span hides the model's name.
const CALLS: [&str; 6] = ["chat", "text_completion", "generate_content", "embeddings", "LLM", "EMBEDDING"];

/// The error types of a call that its own caller gave up on.
const CANCELLED: [&str; 4] = ["CancelledError", "GeneratorExit", "AbortError", "ClientDisconnect"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// A call to a provider, or a span that wraps such calls and repeats what they say.
    Call,
    /// One turn of an agent, which is one request.
    Agent,
    /// A part of a turn whose own calls are requests of their own.
    Tool,
    /// A step of the Vercel AI SDK, which reports no error for a stream that is aborted.
    Step,
    /// A gateway's span for a request that names a model.
    Request,
    /// An HTTP request that was throttled or failed at its server. Below a call, it is an attempt.
    FailedHttp,
    Other,
}

#[derive(Debug)]
pub(super) struct Span {
    pub trace_id: u128,
    pub id: u64,
    pub parent_id: u64,
    pub role: Role,
    /// Whether a request entered the sender here, so that no parent has to be waited for.
    pub is_entry: bool,
    pub start: Micros,
    pub end: Micros,
    /// `None` for most spans that are not about a model.
    pub call: Option<Box<Call>>,
}

/// What a span says of a call. Its names may still be a client's own text.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub agent: Option<Box<str>>,
    pub route: Option<Box<str>>,
    pub model: Option<Box<str>>,
    pub provider: Option<Box<str>>,
    pub served_model: Option<Box<str>>,
    pub deployment: Option<Box<str>>,
    pub client: Option<Box<str>>,
    /// Whether it embeds or reranks, so that a chat is no fallback for it.
    pub is_for_search: bool,
    pub usage: Usage,
    pub first_token: Option<Duration>,
    pub asks_for_tool: bool,
    /// Whether it shows a finish reason, tokens or the time of its first token, which a hanging call never does.
    pub shows_content: bool,
    /// Whether its sender may end a call with no error, although it was cancelled or its stream broke.
    pub hides_failure: bool,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub blame: Blame,
    pub diagnostic: Diagnostic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    /// A call was made, and it failed.
    Provider,
    /// The gateway turned the request away, or had no provider to call.
    Gateway,
    /// An agent's own code or tool failed.
    Agent,
    /// An agent failed with an error that is probably that of a call which was counted before a restart.
    EarlierCall,
    /// The caller gave up.
    Caller,
}

impl Failure {
    pub(super) fn by_caller() -> Self {
        Self { blame: Blame::Caller, diagnostic: Evidence::new().diagnose() }
    }

    pub(super) fn is_unexplained(self) -> bool {
        self.diagnostic.reason == Reason::Unrecognized
    }
}

impl Span {
    pub(super) fn new(wire: &WireSpan<'_>) -> Self {
        let is_entry = wire.parent_id == 0
            || matches!(wire.kind, SERVER | CONSUMER)
            || wire.flags & REMOTE_PARENT == REMOTE_PARENT;
        let role = wire.role(is_entry);
        let says_something = match role {
            Role::Call | Role::Agent | Role::Request | Role::FailedHttp => true,
            // A failed entry or tool can show what the spans of its call or its agent do not.
            Role::Tool => wire.has_failed(),
            Role::Step | Role::Other => is_entry && wire.has_failed(),
        };
        let micros = |nanos| (nanos / 1000) as Micros;
        Self {
            trace_id: wire.trace_id,
            id: wire.id,
            parent_id: wire.parent_id,
            role,
            is_entry,
            start: micros(wire.start_nanos),
            end: micros(wire.end_nanos),
            call: says_something.then(|| Box::new(Call::new(wire, role))),
        }
    }

    pub(super) fn failure(&self) -> Option<Failure> {
        self.call.as_ref()?.failure
    }

    /// An agent repeats the error of its call, whose span may have been counted before a restart.
    pub(super) fn blame_unseen_call(&mut self) {
        if let Some(Call { failure: Some(failure), .. }) = self.call.as_deref_mut()
            && failure.blame == Blame::Agent
            && !failure.is_unexplained()
        {
            failure.blame = Blame::EarlierCall;
        }
    }
}

impl WireSpan<'_> {
    fn role(&self, is_entry: bool) -> Role {
        let has = |fact| self.attributes.has(fact);
        let operation = self.attributes.text(Fact::Operation);
        let listed = operation.and_then(|name| OPERATIONS.iter().find(|(_, names)| names.contains(&name)));
        if let Some((role, _)) = listed {
            return *role;
        }
        if self.attributes.number(Fact::CacheHit) == Some(1.0) {
            return Role::Other;
        }
        let has_model = has(Fact::Model) || has(Fact::ServedModel);
        let shows_call = has(Fact::Provider) || has(Fact::ServedModel) || has(Fact::InputTokens);
        if operation.is_some_and(|name| CALLS.contains(&name))
            || has(Fact::AttemptNumber)
            || has_model && (operation.is_some() || shows_call || self.kind == CLIENT)
        {
            Role::Call
        } else if has_model && is_entry {
            Role::Request
        } else if self.kind == CLIENT && matches!(self.status(), Some(429 | 500..)) {
            Role::FailedHttp
        } else {
            Role::Other
        }
    }

    fn status(&self) -> Option<u16> {
        self.attributes
            .number(Fact::Status)
            .map(|status| status as u16)
            .filter(|status| (100..600).contains(status))
    }

    fn has_failed(&self) -> bool {
        self.status_code == STATUS_ERROR
            || matches!(self.status(), Some(400..))
            || self.attributes.text(Fact::FinishReason) == Some("error")
    }

    fn failure(&self, role: Role, model: &str) -> Failure {
        let attributes = &self.attributes;
        let message = attributes.text(Fact::ErrorMessage).unwrap_or(&self.status_message);
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let status = self.status().or_else(|| stated_status(message));
        let error_type = attributes.text(Fact::ErrorType).and_then(|path| path.rsplit('.').next());
        let mut evidence = Evidence::new().model(model).status(status.unwrap_or_default());
        if !message.is_empty() {
            evidence = evidence.message(message);
        }
        if let Some(error_type) = error_type {
            evidence = evidence.error_type(error_type);
        }
        let is_refusal = attributes.has(Fact::ReportsRefusals) && !attributes.has(Fact::ReachedProvider);
        let blame = match role {
            _ if status == Some(499) || error_type.is_some_and(|name| CANCELLED.contains(&name)) => {
                Blame::Caller
            }
            Role::Agent => Blame::Agent,
            Role::Request => Blame::Gateway,
            Role::Call if is_refusal => Blame::Gateway,
            Role::Call | Role::FailedHttp | Role::Tool | Role::Step | Role::Other => Blame::Provider,
        };
        Failure { blame, diagnostic: evidence.diagnose() }
    }

    /// Whether the span says that it stands for others, which were not sent.
    pub(super) fn is_sampled(&self) -> bool {
        // OpenTelemetry's samplers note the share that they drop, as in `ot=th:8`.
        let ours = self.trace_state.split(',').find_map(|entry| entry.trim().strip_prefix("ot="));
        let threshold = ours.and_then(|ours| ours.split(';').find_map(|part| part.strip_prefix("th:")));
        threshold.is_some_and(|threshold| threshold.contains(|digit| digit != '0'))
            || self.attributes.number(Fact::SampledShare).is_some_and(|share| share < 1.0)
    }
}

impl Call {
    fn new(wire: &WireSpan<'_>, role: Role) -> Self {
        let attributes = &wire.attributes;
        let agent = attributes.text(Fact::Agent).map(bounded);
        if role == Role::Agent && !wire.has_failed() {
            return Self { agent, ..Self::default() };
        }
        let (provider, served_model) = (attributes.text(Fact::Provider), attributes.text(Fact::ServedModel));
        let model = attributes.text(Fact::Model).map(Cow::from).or_else(|| model_in_settings(attributes));
        let model = model.as_deref().or(served_model);
        let route = attributes.text(Fact::Route).or(model);
        // LiteLLM puts the client's name for the route in place of the provider's name for the model.
        let is_route =
            |served: &&str| Some(*served) == route && !model.is_some_and(|model| model.ends_with(served));
        let model_id = model.map(|model| match provider {
            Some(provider) if !model.contains('/') => [provider, "/", model].concat().into(),
            _ => Cow::from(model),
        });
        let time = |fact, unit: f64| Duration::try_from_secs_f64(attributes.number(fact)? * unit).ok();
        let mentions = |fact, word: &str| {
            let text = attributes.text(fact).unwrap_or_default().as_bytes();
            text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        };
        let hides_failure = attributes.has(Fact::HidesCancelling)
            || attributes.number(Fact::HidesBrokenStream) == Some(1.0) && wire.status_code == STATUS_OK;
        let mut call = Self {
            agent,
            route: route.map(bounded),
            model: model_id.as_deref().map(bounded),
            provider: provider.map(bounded),
            served_model: served_model.filter(|served| !is_route(served)).map(bounded),
            deployment: attributes.text(Fact::Deployment).map(bounded),
            client: attributes.text(Fact::Client).map(bounded),
            is_for_search: mentions(Fact::Operation, "embed") || mentions(Fact::Operation, "rerank"),
            usage: usage(attributes),
            first_token: (time(Fact::FirstTokenSeconds, 1.0))
                .or_else(|| time(Fact::FirstTokenMillis, 1e-3))
                .or_else(|| time(Fact::FirstTokenNanos, 1e-9)),
            asks_for_tool: mentions(Fact::FinishReason, "tool"),
            shows_content: false,
            hides_failure,
            failure: wire.has_failed().then(|| wire.failure(role, model_id.as_deref().unwrap_or_default())),
        };
        call.shows_content = attributes.has(Fact::FinishReason)
            || call.usage != Usage::default()
            || call.first_token.is_some();
        if role == Role::Call {
            let is_silent = hides_failure && !call.shows_content && served_model.is_none();
            call.failure = match call.failure {
                // A caller that leaves in mid-answer was being answered.
                Some(Failure { blame: Blame::Caller, .. }) if call.has_begun() => None,
                None if is_silent && wire.end_nanos.saturating_sub(wire.start_nanos) >= MIN_SILENT_NANOS => {
                    Some(call.failure_with(ErrorCode::Timeout))
                }
                failure => failure,
            };
        }
        call
    }

    /// Takes from the span that wraps this call what this one does not say.
    pub(super) fn inherit_names(&mut self, whole: &Self) {
        if self.model.is_none() {
            (self.model, self.provider) = (whole.model.clone(), whole.provider.clone());
            (self.route, self.is_for_search) = (whole.route.clone(), whole.is_for_search);
        }
        self.is_for_search |= whole.is_for_search;
        self.agent = self.agent.take().or_else(|| whole.agent.clone());
        self.client = self.client.take().or_else(|| whole.client.clone());
    }

    /// As [`inherit_names`](Self::inherit_names), for the one call that gave the answer.
    pub(super) fn inherit_reply(&mut self, whole: &Self) {
        if !self.shows_reply() {
            (self.usage, self.served_model) = (whole.usage, whole.served_model.clone());
            self.asks_for_tool |= whole.asks_for_tool;
        }
        self.usage.cost_usd = self.usage.cost_usd.or(whole.usage.cost_usd);
        self.first_token = self.first_token.or(whole.first_token);
        self.shows_content |= whole.shows_content;
    }

    pub(super) fn failure_with(&self, code: ErrorCode) -> Failure {
        let evidence = Evidence::new().model(self.model.as_deref().unwrap_or_default()).error_code(code);
        Failure { blame: Blame::Provider, diagnostic: evidence.diagnose() }
    }

    /// Whether a reply has surely begun. Some senders copy the requested model's name before any has.
    fn has_begun(&self) -> bool {
        let is_copy =
            |served| [&self.model, &self.route].into_iter().flatten().any(|name| name.ends_with(served));
        self.first_token.is_some() || self.served_model.as_deref().is_some_and(|served| !is_copy(served))
    }

    /// Whether the span holds something that only a provider's reply gives.
    pub(super) fn shows_reply(&self) -> bool {
        self.usage != Usage::default()
            || self.has_begun()
            || self.served_model.is_some() && (self.shows_content || !self.hides_failure)
    }
}

fn usage(attributes: &Attributes<'_>) -> Usage {
    let tokens = |fact| attributes.number(fact).filter(|count| *count >= 0.0).map(|count| count as u64);
    let cached_tokens = tokens(Fact::CachedTokens);
    // Anthropic counts cached tokens apart, and some senders pass that on.
    let with_cached =
        |input: u64| cached_tokens.filter(|&cached| cached > input).unwrap_or(0).saturating_add(input);
    Usage {
        input_tokens: tokens(Fact::InputTokens).map(with_cached),
        cached_tokens,
        output_tokens: tokens(Fact::OutputTokens),
        cost_usd: attributes.number(Fact::CostUsd),
    }
}

fn model_in_settings<'a>(attributes: &'a Attributes<'_>) -> Option<Cow<'a, str>> {
    #[derive(Deserialize)]
    struct Settings<'a> {
        #[serde(borrow)]
        model: Cow<'a, str>,
    }
    serde_json::from_str(attributes.text(Fact::Settings)?).ok().map(|Settings { model }| model)
}

fn bounded(name: &str) -> Box<str> {
    if name.len() > MAX_NAME_BYTES { OTHER } else { name }.into()
}
