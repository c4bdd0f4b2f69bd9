//! Turns a request's attempts into events.

use std::time::{Duration, SystemTime};

use super::names::KnownNames;
use super::span::{Blame, Call, Failure};
use crate::clock::{Micros, Span, duration};
use crate::diagnostic::Reason;
use crate::event::name::OTHER;
use crate::event::{Decision, ErrorEvent, Event, GatewayReason, UNAVAILABLE, Unanswered};

/// Takes each event as it is made.
pub(super) type Record<'a> = &'a mut dyn FnMut(Event<'_>);

pub(super) struct Attempt<'a> {
    pub call: &'a Call,
    pub time: Span,
    /// Whether its error was counted earlier, while the request was still open.
    pub is_counted: bool,
}

/// The attempts for one answer. All but the last have failed.
pub(super) struct Request<'a> {
    pub attempts: Vec<Attempt<'a>>,
    /// The agent whose turn this is, which then names the route.
    pub agent: Option<&'a str>,
    /// How long the client waited.
    pub time: Span,
    /// False for a step of an agent's turn, and while another attempt may follow.
    pub has_ended: bool,
    /// An agent can fail although its last call was answered.
    pub failure_after_answer: Option<Failure>,
}

impl Request<'_> {
    pub(super) fn count(&self, names: &mut KnownNames, record: Record<'_>) {
        let (Some(first), Some(last)) = (self.attempts.first(), self.attempts.last()) else { return };
        if last.call.failure.is_none() {
            names.learn_from(last.call, self.agent);
        }
        let route = names.fit(self.agent.or(first.call.route.as_deref()));
        let requested_model_id = names.fit(first.call.model.as_deref());
        let client = last.call.client.as_deref();
        let mut causes = Vec::new();
        for Attempt { call, time, is_counted } in &self.attempts {
            let Some(Failure { blame: Blame::Provider, mut diagnostic }) = call.failure else { continue };
            // A model that has never answered is more likely a client's typo than a loss of access.
            if diagnostic.reason == Reason::ModelAccess && !names.knows(call.model.as_deref()) {
                diagnostic.reason = Reason::InvalidRequest;
            }
            causes.push(diagnostic.reason);
            if !is_counted {
                record(Event::from(ErrorEvent {
                    model_id: names.fit(call.model.as_deref()),
                    provider: call.provider.as_deref().filter(|&provider| names.knows(Some(provider))),
                    diagnostic,
                    timestamp: Some(timestamp(time.end)),
                    route,
                    deployment: call.deployment.as_deref(),
                    duration: length(time),
                    client,
                    ..ErrorEvent::default()
                }));
            }
        }
        let failure = last.call.failure.or(self.failure_after_answer.filter(|_| self.has_ended));
        if let Attempt { call: call @ Call { failure: None, .. }, time, .. } = last {
            let is_fallback = (&call.model, &call.provider) != (&first.call.model, &first.call.provider);
            let is_final = self.has_ended && failure.is_none();
            record(Event::from(Decision {
                model_id: names.fit(call.model.as_deref()).unwrap_or(OTHER),
                provider: call.provider.as_deref(),
                requested_model_id,
                fallback_reason: is_fallback
                    .then(|| causes.first().map_or(UNAVAILABLE, |reason| reason.as_str())),
                timestamp: Some(timestamp(time.end)),
                route,
                deployment: call.deployment.as_deref(),
                duration: length(time),
                first_token: call.first_token,
                is_step: !is_final,
                served_model_id: call.served_model.as_deref(),
                usage: call.usage,
                request_duration: length(&self.time).filter(|_| is_final),
                client,
            }));
        }
        let Some(failure) = failure.filter(|_| self.has_ended) else { return };
        let cause = causes.last().copied().filter(|_| last.call.failure.is_some());
        let Some(unanswered) = unanswered(failure, cause) else { return };
        let (timestamp, request_duration) = (Some(timestamp(self.time.end)), length(&self.time));
        record(
            Unanswered { route, requested_model_id, timestamp, request_duration, client, ..unanswered }
                .into(),
        );
    }
}

/// Why a request that ended with `failure` got no answer, given the reason of its last failed call.
fn unanswered(failure: Failure, cause: Option<Reason>) -> Option<Unanswered<'static>> {
    let by_gateway = |reason| Unanswered { gateway_reason: Some(reason), ..Unanswered::default() };
    let by_call = |reason| Unanswered { reason, ..Unanswered::default() };
    let Failure { blame, diagnostic } = failure;
    Some(match (blame, cause, diagnostic.status) {
        (_, Some(_), _) => by_call(cause),
        (Blame::Caller, ..) => by_gateway(GatewayReason::Abandoned),
        // Anyone can send a wrong key, and that tells nothing of the gateway's health.
        (Blame::Gateway, _, Some(401)) => return None,
        (Blame::Gateway, ..) if diagnostic.reason == Reason::Billing => by_gateway(GatewayReason::Refused),
        (Blame::Gateway, _, Some(429 | 503)) => by_call(None),
        (Blame::Gateway, _, Some(403)) => by_gateway(GatewayReason::Refused),
        (Blame::Gateway, _, Some(400..500)) => by_call(Some(Reason::InvalidRequest)),
        (Blame::Gateway | Blame::Agent | Blame::Provider, ..) => by_gateway(GatewayReason::Gateway),
    })
}

fn timestamp(at: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH + duration(at)
}

fn length(time: &Span) -> Option<Duration> {
    (0 < time.start && time.start <= time.end).then(|| duration(time.end - time.start))
}
