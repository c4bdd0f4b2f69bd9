//! The events as a Rust host gives them, and the one form that they all take inside.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use strum::IntoEnumIterator;

use super::field::{Field, Form, Numbers};
use super::host::Value;
use super::key::{Key, Kind, SeriesKey};
use super::routing::Routing;
use super::tracks::Tracks;
use super::waiting::Waiting;
use crate::clock::{Clock, Micros, SECOND, SKEW, unix_micros};
use crate::diagnostic::{Diagnostic, Reason};
use crate::log;

/// A time before the year 2000 comes from a monotonic clock, and no report would ever show it.
pub(super) const EARLIEST: Micros = 946_684_800 * SECOND;
/// A call of more than seven days is more likely a timestamp in the wrong place.
pub(super) const MAX_MILLIS: u32 = 7 * 86_400_000;
/// The reason of a request that ended with no attempt at all.
pub(crate) const UNAVAILABLE: &str = "unavailable";

/// Says that a model's answer was complete. Pass names from your own config, never one that only a client typed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decision<'a> {
    /// The model that answered.
    pub model_id: &'a str,
    /// Its provider; by default the part of `model_id` before the first `/`.
    pub provider: Option<&'a str>,
    /// The model that the config meant to answer; by default the configured one.
    pub requested_model_id: Option<&'a str>,
    /// One word for why another model answered, such as a diagnostic's `reason`.
    pub fallback_reason: Option<&'a str>,
    /// When it happened; by default now. A time in the future, or before 2000, counts as now.
    pub timestamp: Option<SystemTime>,
    /// What the client asked for, under the name that your config gives it.
    pub route: Option<&'a str>,
    /// Which key, region or server of the model was called.
    pub deployment: Option<&'a str>,
    /// How long this one call took.
    pub duration: Option<Duration>,
    /// How long its first content took.
    pub first_token: Option<Duration>,
    /// Whether the request goes on after this call, as after a tool step.
    pub is_step: bool,
    /// The model that the provider's reply names. Anything but a short id is stored as `other`.
    pub served_model_id: Option<&'a str>,
    /// The call's tokens and cost.
    pub usage: Usage,
    /// How long the client waited in all, retries included. It is ignored on a step.
    pub request_duration: Option<Duration>,
    /// Who made the request, such as a team. Only a fallback keeps it.
    pub client: Option<&'a str>,
}

/// What one answered call used. Leave out what the provider did not report: that is unknown, not 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The prompt's tokens, including the cached ones.
    pub input_tokens: Option<u64>,
    /// The prompt's tokens that were read from the provider's cache.
    pub cached_tokens: Option<u64>,
    /// The answer's tokens.
    pub output_tokens: Option<u64>,
    /// What the call cost, by your own figure.
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub(crate) fn add_to(self, numbers: Numbers) -> Numbers {
        let tokens = |count: Option<u64>| count.map_or(Value::Missing, |count| Value::Number(count as f64));
        numbers
            .with_value(Field::InputTokens, tokens(self.input_tokens))
            .with_value(Field::CachedTokens, tokens(self.cached_tokens))
            .with_value(Field::OutputTokens, tokens(self.output_tokens))
            .with_value(Field::CostUsd, self.cost_usd.map_or(Value::Missing, Value::Number))
    }
}

impl<'a> Decision<'a> {
    /// `model_id` answered.
    pub fn new(model_id: &'a str) -> Self {
        Self { model_id, ..Self::default() }
    }

    pub(crate) fn key(&self) -> SeriesKey<'a> {
        let Self { provider, requested_model_id, fallback_reason: reason, route, deployment, .. } = *self;
        let served_model_id = self.served_model_id;
        let key = Key {
            provider,
            requested_model_id,
            reason,
            route,
            deployment,
            served_model_id,
            ..Key::default()
        };
        Key { model_id: Some(self.model_id), is_step: self.is_step, ..given(key) }
    }
}

/// Says that one call to a provider failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorEvent<'a> {
    /// The model that was called.
    pub model_id: Option<&'a str>,
    /// Its provider; by default the part of `model_id` before the first `/`.
    pub provider: Option<&'a str>,
    /// What failed.
    pub diagnostic: Diagnostic,
    /// When it happened; by default now. A time in the future, or before 2000, counts as now.
    pub timestamp: Option<SystemTime>,
    /// What the client asked for, under the name that your config gives it.
    pub route: Option<&'a str>,
    /// Which key, region or server of the model was called.
    pub deployment: Option<&'a str>,
    /// How long this one call took.
    pub duration: Option<Duration>,
    /// How long the provider, or your cooldown, says to wait before trying again.
    pub retry_after: Option<Duration>,
    /// Who made the request, such as a team.
    pub client: Option<&'a str>,
}

impl<'a> ErrorEvent<'a> {
    /// A call to `model_id` failed.
    pub fn new(model_id: &'a str, diagnostic: Diagnostic) -> Self {
        Self { model_id: Some(model_id), diagnostic, ..Self::default() }
    }
}

/// Says that a client's request ended with no answer, after all retries and fallbacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unanswered<'a> {
    /// What the client asked for, under the name that your config gives it.
    pub route: Option<&'a str>,
    /// The model that the config meant to answer; by default the configured one.
    pub requested_model_id: Option<&'a str>,
    /// The last error's reason. `None`, for a request with no attempt at all, is stored as `unavailable`.
    pub reason: Option<Reason>,
    /// When it happened; by default now. A time in the future, or before 2000, counts as now.
    pub timestamp: Option<SystemTime>,
    /// Why it got no answer, where no model is to blame. It takes the place of `reason`.
    pub gateway_reason: Option<GatewayReason>,
    /// How long the client waited in all.
    pub request_duration: Option<Duration>,
    /// How long it is until a deployment can be tried again.
    pub retry_after: Option<Duration>,
    /// Who made the request, such as a team.
    pub client: Option<&'a str>,
}

/// Why a request got no answer, where no model is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum GatewayReason {
    /// The gateway itself failed: its database, a guardrail's service or an exception.
    Gateway,
    /// The client gave up before any content, while no call to a provider was to blame.
    Abandoned,
    /// The route was announced within the last day, and is gone.
    UnknownRoute,
    /// Every deployment has spent the budget that the gateway gives it.
    Budget,
    /// The gateway refused a known caller by its own rule. Such a request counts as rejected, not as lost.
    Refused,
}

/// Any event: a [`Decision`], an [`ErrorEvent`], an [`Unanswered`] request, or an event line.
pub struct Event<'a> {
    pub(crate) at: Option<Micros>,
    pub(crate) worker: Option<Cow<'a, str>>,
    pub(crate) client: Option<Cow<'a, str>>,
    pub(crate) what: What<'a>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "the large one is the usual one, and a box would cost every call"
)]
pub(crate) enum What<'a> {
    Counted(Key<Cow<'a, str>>, Details),
    Worker(RunChange),
}

/// What an event says beyond its names.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details {
    pub diagnostic: Option<Diagnostic>,
    pub numbers: Numbers,
}

/// A step in a worker's run.
#[derive(Clone, Debug)]
pub(crate) enum RunChange {
    Started {
        routing: Arc<Routing>,
        auth_mode: Option<Arc<str>>,
        tracks: Tracks,
    },
    Configured(Arc<Routing>),
    Heartbeat(Arc<[Waiting]>),
    /// Any sign of life, with the kinds of event that gave it.
    Seen(Tracks),
    Stopped,
}

impl<'a> Event<'a> {
    /// The diagnostic, if this is an error.
    pub fn diagnostic(&self) -> Option<Diagnostic> {
        match &self.what {
            What::Counted(_, details) => details.diagnostic,
            What::Worker(_) => None,
        }
    }

    /// Sets a field from a host's value. A field that this kind of event does not have is ignored.
    /// A bad value is dropped, which is logged once.
    pub fn set(&mut self, field: Field, value: Value<'a>) {
        match field.form() {
            Form::Name => self.set_name(field, value.name_or_number()),
            Form::Millis | Form::Tokens | Form::Usd | Form::Flag => self.set_scalar(field, value),
        }
    }

    pub(super) fn set_name(&mut self, field: Field, name: Option<Cow<'a, str>>) {
        match &mut self.what {
            What::Counted(key, _) if !field.is_on(key.kind) => {}
            What::Counted(key, _) if field == Field::ServedModelId => key.served_model_id = name,
            What::Counted(..) => self.client = name,
            What::Worker(_) => {}
        }
    }

    pub(super) fn set_scalar(&mut self, field: Field, value: Value<'_>) {
        match &mut self.what {
            What::Counted(key, _) if !field.is_on(key.kind) => {}
            What::Counted(key, _) if field == Field::Final => key.is_step = is_step(value),
            What::Counted(_, details) => details.numbers = details.numbers.with_value(field, value),
            What::Worker(_) => {}
        }
    }

    pub(crate) fn counted(
        key: SeriesKey<'a>,
        details: Details,
        client: Option<&'a str>,
        timestamp: Option<SystemTime>,
    ) -> Self {
        let at = timestamp.map(unix_micros).filter(|&at| at >= EARLIEST);
        let client = client.filter(|name| !name.is_empty()).map(Into::into);
        Self { at, worker: None, client, what: What::Counted(key.map(|&name| name.into()), details) }
    }

    /// The event's own time, or `now` if that is missing or in the future.
    pub(crate) fn time(&self, now: Micros) -> Micros {
        self.at.map_or(now, |at| at.min(now))
    }

    /// Whether it says that a worker starts now, rather than in a history that is replayed.
    pub(crate) fn is_live_start(&self, clock: &Clock) -> bool {
        matches!(self.what, What::Worker(RunChange::Started { .. }))
            && self.at.is_none_or(|at| at > clock.now() - SKEW)
    }

    /// Logs `gateway.started`, if that is what happened.
    pub(crate) fn log_start(&self) {
        if let What::Worker(RunChange::Started { routing, auth_mode, .. }) = &self.what {
            let (routing, auth_mode) = (routing.clone(), auth_mode.clone());
            log::defer(move || {
                tracing::info!(
                                name: "gateway.started",
                                target: "gwhealth",
                                modelId = routing.chain().map(|chain| chain.model_id()),
                                provider = routing.chain().and_then(|chain| chain.provider()),
                                authMode = auth_mode.as_deref(),
                                "gateway.started"
                );
            });
        }
    }
}

/// Rounds to the nearest millisecond.
pub(crate) fn millis(time: Duration) -> u32 {
    ((time.as_micros() + 500) / 1000).min(MAX_MILLIS.into()) as u32
}

pub(super) fn unanswered_reason(own: Option<GatewayReason>, last_error: Option<Reason>) -> &'static str {
    own.map_or(last_error.map_or(UNAVAILABLE, Reason::as_str), Into::into)
}

/// Every reason that an unanswered request can have.
pub(crate) fn unanswered_reasons() -> impl Iterator<Item = &'static str> {
    Reason::iter().map(Reason::as_str).chain([UNAVAILABLE]).chain(GatewayReason::iter().map(Into::into))
}

/// Reads the value of [`Field::Final`].
pub(crate) fn is_step(is_final: Value<'_>) -> bool {
    if is_final.flag().is_none() && !is_final.is_none() {
        Field::Final.warn_once();
    }
    is_final.flag() == Some(false)
}

/// An empty name is how many hosts spell "none".
fn given(key: SeriesKey<'_>) -> SeriesKey<'_> {
    Key::from_names(key.kind, key.names().map(|name| name.copied().filter(|name| !name.is_empty())))
}

impl From<RunChange> for Event<'_> {
    fn from(change: RunChange) -> Self {
        Self { at: None, worker: None, client: None, what: What::Worker(change) }
    }
}

impl<'a> From<Decision<'a>> for Event<'a> {
    fn from(decision: Decision<'a>) -> Self {
        let times = Numbers::default()
            .with_time(Field::DurationMs, decision.duration)
            .with_time(Field::FirstTokenMs, decision.first_token)
            .with_time(Field::RequestMs, decision.request_duration);
        let details = Details { diagnostic: None, numbers: decision.usage.add_to(times) };
        Self::counted(decision.key(), details, decision.client, decision.timestamp)
    }
}

impl<'a> From<ErrorEvent<'a>> for Event<'a> {
    fn from(error: ErrorEvent<'a>) -> Self {
        let ErrorEvent { model_id, provider, diagnostic, route, deployment, .. } = error;
        let reason = Some(diagnostic.reason.as_str());
        let key = Key { kind: Kind::Error, model_id, provider, reason, route, deployment, ..Key::default() };
        let numbers = Numbers::default()
            .with_time(Field::DurationMs, error.duration)
            .with_time(Field::RetryAfterMs, error.retry_after);
        Self::counted(
            given(key),
            Details { diagnostic: Some(diagnostic), numbers },
            error.client,
            error.timestamp,
        )
    }
}

impl<'a> From<Unanswered<'a>> for Event<'a> {
    fn from(request: Unanswered<'a>) -> Self {
        let Unanswered { route, requested_model_id, .. } = request;
        let reason = Some(unanswered_reason(request.gateway_reason, request.reason));
        let key = Key { kind: Kind::Unanswered, route, requested_model_id, reason, ..Key::default() };
        let numbers = Numbers::default()
            .with_time(Field::RequestMs, request.request_duration)
            .with_time(Field::RetryAfterMs, request.retry_after);
        Self::counted(given(key), Details { diagnostic: None, numbers }, request.client, request.timestamp)
    }
}
