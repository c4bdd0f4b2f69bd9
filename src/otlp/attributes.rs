//! The only attributes that are read, under every sender's name for them. Prompts are in none of these.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;

/// What an attribute tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    Operation,
    Agent,
    Route,
    Model,
    /// A JSON object of a request's settings, of which only `model` is read.
    Settings,
    ServedModel,
    Provider,
    Deployment,
    Client,
    InputTokens,
    CachedTokens,
    OutputTokens,
    CostUsd,
    FirstTokenSeconds,
    FirstTokenMillis,
    FirstTokenNanos,
    FinishReason,
    Status,
    ErrorType,
    ErrorMessage,
    /// The span is one attempt of its parent's call, even if it names no model.
    AttemptNumber,
    /// The gateway answered from its own cache, and called no provider.
    CacheHit,
    /// This sender reports its own refusals like failed calls. Only a real call has `ReachedProvider`.
    ReportsRefusals,
    ReachedProvider,
    /// This sender reports no error for a cancelled call, but its span shows whatever came of the reply.
    HidesCancelling,
    /// This sender gives the status OK to any stream that it has followed, however that ended.
    HidesBrokenStream,
    SampledShare,
}

/// Of the keys for one fact, the first that a span has counts. The GenAI conventions' own need no comment.
#[rustfmt::skip]
const KEYS: &[(Fact, &str)] = &[
    (Fact::Operation, "gen_ai.operation.name"),
    (Fact::Operation, "openinference.span.kind"),
    (Fact::Operation, "llm.request.type"),                              // OpenLLMetry
    (Fact::Agent, "gen_ai.agent.name"),
    (Fact::Route, "litellm.model_group"),
    (Fact::Route, "route"),                                             // agentgateway
    (Fact::Route, "gen_ai.request.model"),
    (Fact::Model, "litellm.provider.model"),
    (Fact::Model, "gen_ai.request.model"),
    (Fact::Settings, "llm.invocation_parameters"),                      // OpenInference, Envoy
    (Fact::Settings, "embedding.invocation_parameters"),
    (Fact::ServedModel, "gen_ai.response.model"),
    (Fact::ServedModel, "llm.model_name"),                              // OpenInference, Envoy
    (Fact::ServedModel, "embedding.model_name"),
    (Fact::Provider, "bifrost.provider.name"),
    (Fact::Provider, "gen_ai.provider.name"),
    (Fact::Provider, "gen_ai.system"),
    (Fact::Provider, "llm.provider"),                                   // OpenInference, Envoy
    (Fact::Provider, "llm.system"),
    (Fact::Deployment, "bifrost.selected_key.name"),
    (Fact::Deployment, "gen_ai.selected_key_name"),                     // Bifrost
    (Fact::Deployment, "trace.metadata.openrouter.provider_name"),
    (Fact::Client, "metadata.user_api_key_team_alias"),                 // LiteLLM
    (Fact::Client, "bifrost.team.name"),
    (Fact::InputTokens, "gen_ai.usage.input_tokens"),
    (Fact::InputTokens, "gen_ai.usage.prompt_tokens"),
    (Fact::InputTokens, "llm.token_count.prompt"),                      // OpenInference, Envoy
    (Fact::CachedTokens, "gen_ai.usage.cache_read.input_tokens"),
    (Fact::CachedTokens, "gen_ai.usage.input_tokens.cached"),           // OpenRouter
    (Fact::CachedTokens, "llm.token_count.prompt_details.cache_read"),  // OpenInference, Envoy
    (Fact::OutputTokens, "gen_ai.usage.output_tokens"),
    (Fact::OutputTokens, "gen_ai.usage.completion_tokens"),
    (Fact::OutputTokens, "llm.token_count.completion"),                 // OpenInference, Envoy
    (Fact::CostUsd, "gen_ai.usage.cost"),                               // Bifrost
    (Fact::CostUsd, "gen_ai.usage.total_cost"),                         // OpenRouter
    (Fact::CostUsd, "gen_ai.cost.total_cost"),                          // LiteLLM
    (Fact::CostUsd, "litellm.cost.total"),
    (Fact::CostUsd, "operation.cost"),                                  // Pydantic AI
    (Fact::CostUsd, "agw.ai.usage.cost.total"),
    (Fact::FirstTokenSeconds, "gen_ai.response.time_to_first_chunk"),
    (Fact::FirstTokenSeconds, "gen_ai.client.operation.time_to_first_chunk"),
    (Fact::FirstTokenSeconds, "agw.ai.time_to_first_token"),
    (Fact::FirstTokenMillis, "trace.metadata.openrouter.first_token_ms"),
    (Fact::FirstTokenNanos, "gen_ai.response.time_to_first_token"),     // Bifrost
    (Fact::FinishReason, "gen_ai.response.finish_reasons"),
    (Fact::FinishReason, "gen_ai.response.finish_reason"),              // Bifrost, OpenRouter
    (Fact::FinishReason, "llm.finish_reason"),                          // OpenInference
    (Fact::Status, "http.response.status_code"),
    (Fact::Status, "http.status_code"),
    (Fact::Status, "http.status"),                                      // agentgateway
    (Fact::Status, "litellm.provider.error.code"),
    (Fact::Status, "span.metadata.status_code"),                        // OpenRouter
    (Fact::Status, "gen_ai.error.code"),                                // Bifrost
    (Fact::Status, "error.type"),                                       // Envoy
    (Fact::ErrorType, "gen_ai.error.code"),                             // Bifrost
    (Fact::ErrorType, "error.type"),
    (Fact::ErrorType, "gen_ai.error.type"),                             // Bifrost
    (Fact::ErrorType, "exception.type"),
    (Fact::ErrorMessage, "exception.message"),
    (Fact::ErrorMessage, "gen_ai.error"),                               // Bifrost
    (Fact::AttemptNumber, "span.metadata.attempt_index"),               // OpenRouter
    (Fact::CacheHit, "litellm.cache_hit"),
    (Fact::ReportsRefusals, "litellm.call_id"),
    (Fact::ReachedProvider, "server.address"),
    (Fact::ReachedProvider, "error.llm_provider"),                      // LiteLLM
    (Fact::ReachedProvider, "litellm.provider.error.llm_provider"),
    (Fact::HidesCancelling, "pydantic_ai.active_capabilities"),
    (Fact::HidesBrokenStream, "gen_ai.is_streaming"),                   // OpenLLMetry
    (Fact::SampledShare, "sampling.probability"),
];

/// Most spans about a model have no more of the listed attributes than this.
const USUAL_ATTRIBUTES: usize = 16;

/// The rows of each key.
static ROWS: LazyLock<HashMap<&[u8], Vec<usize>>> = LazyLock::new(|| {
    let mut rows = HashMap::<_, Vec<_>>::default();
    for (row, (_, key)) in KEYS.iter().enumerate() {
        rows.entry(key.as_bytes()).or_default().push(row);
    }
    rows
});

/// An attribute's value. A list counts as its first entry, and a boolean as 0 or 1.
#[derive(Clone, Debug)]
pub(super) enum Value<'a> {
    Text(Cow<'a, str>),
    Number(f64),
}

/// The listed attributes of one span, each with its row.
#[derive(Default)]
pub(super) struct Attributes<'a>(Vec<(usize, Value<'a>)>);

impl<'a> Attributes<'a> {
    /// Asks for the value only if the key is listed.
    pub(super) fn add(&mut self, key: &[u8], value: impl FnOnce() -> Option<Value<'a>>) {
        let Some(rows) = ROWS.get(key) else { return };
        let Some(value) = value() else { return };
        self.0.reserve(USUAL_ATTRIBUTES.saturating_sub(self.0.len()));
        rows.iter().for_each(|&row| self.set(row, value.clone()));
    }

    /// Takes what an event tells of an exception. Other events hold prompts and answers.
    pub(super) fn add_event(&mut self, event: Self) {
        for (row, value) in event.0.into_iter().filter(|(row, _)| KEYS[*row].1.starts_with("exception.")) {
            self.set(row, value);
        }
    }

    fn set(&mut self, row: usize, value: Value<'a>) {
        match self.0.binary_search_by_key(&row, |found| found.0) {
            Ok(index) => self.0[index].1 = value,
            Err(index) => self.0.insert(index, (row, value)),
        }
    }

    fn values(&self, fact: Fact) -> impl Iterator<Item = &Value<'a>> {
        self.0.iter().filter(move |(row, _)| KEYS[*row].0 == fact).map(|(_, value)| value)
    }

    pub(super) fn has(&self, fact: Fact) -> bool {
        self.text(fact).is_some() || self.number(fact).is_some()
    }

    /// Python's `None` often arrives as text.
    pub(super) fn text(&self, fact: Fact) -> Option<&str> {
        self.values(fact).find_map(|value| match value {
            Value::Text(text) => Some(&**text).filter(|text| !matches!(*text, "" | "None")),
            Value::Number(_) => None,
        })
    }

    pub(super) fn number(&self, fact: Fact) -> Option<f64> {
        self.values(fact).find_map(|value| match value {
            Value::Text(text) if text.eq_ignore_ascii_case("true") => Some(1.0),
            Value::Text(text) => text.parse().ok(),
            Value::Number(number) => Some(*number),
        })
    }
}
