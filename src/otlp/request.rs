//! Turns a request's attempts into events.

use std::time::{Duration, SystemTime};

use super::names::KnownNames;
use super::span::{Blame, Call, Failure};
use super::unfinished::{Ending, Streak};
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
    /// Whether the span of the whole request has come and shows no failure.
    pub has_ended_well: bool,
}

impl Request<'_> {
    /// Tells how the last call ended, and learns its names if a provider has answered under them.
    fn judge(&self, call: &Call, route: Option<&str>, names: &mut KnownNames) -> Ending {
        if let Some(failure) = call.failure {
            return Ending::Failed(failure);
        }
        let is_unfinished = call.hides_failure && !call.shows_content;
        if call.shows_reply() || self.has_ended_well && !is_unfinished {
            names.learn_from(call, self.agent);
        }
        let mut unknown = Streak::default();
        let streak = names.streak(route).unwrap_or(&mut unknown);
        if call.shows_content {
            streak.end();
        }
        match if is_unfinished { streak.add(call) } else { Ending::Answered } {
            // A client that has seen only failures has lost its request.
            Ending::Left if self.attempts.len() > 1 && call.served_model.is_none() => {
                Ending::Failed(Failure::by_caller())
            }
            ending => ending,
        }
    }

    pub(super) fn count(&self, names: &mut KnownNames, record: Record<'_>) {
        let (Some(first), Some(last)) = (self.attempts.first(), self.attempts.last()) else { return };
        let route = self.agent.or(first.call.route.as_deref());
        let ending = self.judge(last.call, route, names);
        let last_failure = if let Ending::Failed(failure) = ending { Some(failure) } else { None };
        let route = names.fit(route);
        let requested_model_id = names.fit(first.call.model.as_deref());
        let client = last.call.client.as_deref();
        let (mut first_cause, mut last_cause) = (None, None);
        for Attempt { call, time, is_counted } in &self.attempts {
            let failure = call.failure.or(last_failure);
            let Some(Failure { blame: blame @ (Blame::Provider | Blame::EarlierCall), mut diagnostic }) =
                failure
            else {
                continue;
            };
            // A fallback keeps the provider's own reason, or a retired first choice would pass as the clients' fault.
            first_cause = first_cause.or(Some(diagnostic.reason));
            // A model that has never answered is more likely a client's typo than a loss of access.
            if diagnostic.reason == Reason::ModelAccess && !names.knows(call.model.as_deref()) {
                diagnostic.reason = Reason::InvalidRequest;
            }
            last_cause = Some(diagnostic.reason);
            if !is_counted && blame == Blame::Provider {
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
        let failure = last_failure.or(self.failure_after_answer.filter(|_| self.has_ended));
        if matches!(ending, Ending::Answered) {
            let Attempt { call, time, .. } = last;
            // A sender may copy the requested name into the reply's.
            let is_known = names.knows(call.model.as_deref());
            let is_fallback = (&call.model, &call.provider) != (&first.call.model, &first.call.provider);
            let is_final = self.has_ended && failure.is_none();
            record(Event::from(Decision {
                model_id: names.fit(call.model.as_deref()).unwrap_or(OTHER),
                provider: call.provider.as_deref().filter(|&provider| names.knows(Some(provider))),
                requested_model_id,
                fallback_reason: is_fallback
                    .then(|| first_cause.map_or(UNAVAILABLE, |reason| reason.as_str())),
                timestamp: Some(timestamp(time.end)),
                route,
                deployment: call.deployment.as_deref(),
                duration: length(time),
                first_token: call.first_token,
                is_step: !is_final,
                served_model_id: call.served_model.as_deref().filter(|_| is_known),
                usage: call.usage,
                request_duration: length(&self.time).filter(|_| is_final),
                client,
            }));
        }
        let Some(failure) = failure.filter(|_| self.has_ended) else { return };
        let cause = last_cause.filter(|_| last_failure.is_some());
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
        (Blame::Gateway | Blame::Agent | Blame::EarlierCall | Blame::Provider, ..) => {
            by_gateway(GatewayReason::Gateway)
        }
    })
}

fn timestamp(at: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH + duration(at)
}

fn length(time: &Span) -> Option<Duration> {
    (0 < time.start && time.start <= time.end).then(|| duration(time.end - time.start))
}
