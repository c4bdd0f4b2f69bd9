//! The events as a Rust host gives them, and the one form that they all take inside.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::field::{Field, Numbers};
use super::host::Value;
use super::key::{Key, Kind, SeriesKey};
use super::routing::Routing;
use super::tracks::Tracks;
use super::waiting::Waiting;
use crate::clock::{Micros, SECOND, unix_micros};
use crate::diagnostic::{Diagnostic, Reason};
use crate::log;

/// The year 2000. An earlier time comes from a monotonic clock, and no report would ever show it.
pub(super) const EARLIEST: Micros = 946_684_800 * SECOND;
/// Seven days. A longer call is more likely a timestamp in the wrong place.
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
}

impl<'a> Decision<'a> {
    /// `model_id` answered.
    pub fn new(model_id: &'a str) -> Self {
        Self { model_id, ..Self::default() }
    }

    pub(crate) fn key(&self) -> SeriesKey<'a> {
        let Self { provider, requested_model_id, fallback_reason: reason, route, deployment, .. } = *self;
        let key = Key { provider, requested_model_id, reason, route, deployment, ..Key::default() };
        Key { model_id: Some(self.model_id), ..given(key) }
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
}

/// Any event: a [`Decision`], an [`ErrorEvent`], an [`Unanswered`] request, or an event line.
pub struct Event<'a> {
    pub(crate) at: Option<Micros>,
    pub(crate) worker: Option<Cow<'a, str>>,
    pub(crate) what: What<'a>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "the large one is the usual one, and a box would cost every call"
)]
pub(crate) enum What<'a> {
    Counted(Key<Cow<'a, str>>, Details),
    Worker(Change),
}

/// What an event says beyond its names.
#[derive(Clone, Copy, Default)]
pub(crate) struct Details {
    pub diagnostic: Option<Diagnostic>,
    pub numbers: Numbers,
}

/// A step in a worker's run.
#[derive(Clone, Debug)]
pub(crate) enum Change {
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
    pub fn set(&mut self, field: Field, value: Value<'_>) {
        if let What::Counted(key, details) = &mut self.what
            && field.is_on(key.kind)
        {
            details.numbers = details.numbers.with_value(field, value);
        }
    }

    pub(crate) fn counted(key: SeriesKey<'a>, details: Details, timestamp: Option<SystemTime>) -> Self {
        let at = timestamp.map(unix_micros).filter(|&at| at >= EARLIEST);
        Self { at, worker: None, what: What::Counted(key.map(|&name| name.into()), details) }
    }

    /// Its own time, unless that is missing or ahead.
    pub(crate) fn time(&self, now: Micros) -> Micros {
        self.at.map_or(now, |at| at.min(now))
    }

    /// Logs `gateway.started`, if that is what happened.
    pub(crate) fn log_start(&self) {
        if let What::Worker(Change::Started { routing, auth_mode, .. }) = &self.what {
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

/// To the nearest millisecond.
pub(crate) fn millis(time: Duration) -> u32 {
    ((time.as_micros() + 500) / 1000).min(MAX_MILLIS.into()) as u32
}

pub(super) fn unanswered_reason(reason: Option<Reason>) -> &'static str {
    reason.map_or(UNAVAILABLE, Reason::as_str)
}

/// An empty name is how many hosts spell "none".
fn given(key: SeriesKey<'_>) -> SeriesKey<'_> {
    Key::from_names(key.kind, key.names().map(|name| name.copied().filter(|name| !name.is_empty())))
}

impl From<Change> for Event<'_> {
    fn from(change: Change) -> Self {
        Self { at: None, worker: None, what: What::Worker(change) }
    }
}

impl<'a> From<Decision<'a>> for Event<'a> {
    fn from(decision: Decision<'a>) -> Self {
        let numbers = Numbers::default()
            .with_time(Field::DurationMs, decision.duration)
            .with_time(Field::FirstTokenMs, decision.first_token);
        Self::counted(decision.key(), Details { diagnostic: None, numbers }, decision.timestamp)
    }
}

impl<'a> From<ErrorEvent<'a>> for Event<'a> {
    fn from(error: ErrorEvent<'a>) -> Self {
        let ErrorEvent { model_id, provider, diagnostic, timestamp, route, deployment, duration } = error;
        let reason = Some(diagnostic.reason.as_str());
        let key = Key { kind: Kind::Error, model_id, provider, reason, route, deployment, ..Key::default() };
        let numbers = Numbers::default().with_time(Field::DurationMs, duration);
        let details = Details { diagnostic: Some(diagnostic), numbers };
        Self::counted(given(key), details, timestamp)
    }
}

impl<'a> From<Unanswered<'a>> for Event<'a> {
    fn from(Unanswered { route, requested_model_id, reason, timestamp }: Unanswered<'a>) -> Self {
        let reason = Some(unanswered_reason(reason));
        let key = Key { kind: Kind::Unanswered, route, requested_model_id, reason, ..Key::default() };
        Self::counted(given(key), Details::default(), timestamp)
    }
}
