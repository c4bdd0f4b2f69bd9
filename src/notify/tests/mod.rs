//! The pure parts together: situations in, messages out, on a clock that the test moves.

mod rules;
mod simulation;
mod texts;

use super::change::{ChangeKind, Message};
use super::outbox::{Failure, Outbox};
use super::situation::Situation;
use super::tracker::Limits;
use crate::clock::{HOUR, MINUTE, Micros, SECOND};
use crate::health::{DeepReport, Mute, Warning, apply_mutes};
use crate::verdict::{Incident, IncidentKind, IncidentState, WarningCode as Code};

const START: Micros = 1_776_834_180 * SECOND;
const STEP: Micros = 2 * SECOND;

/// What a deep report is made from.
#[derive(Clone, Default)]
struct Truth {
    warnings: Vec<Warning>,
    incidents: Vec<Incident>,
    mutes: Vec<Mute>,
    has_config: bool,
}

impl Truth {
    /// Raises a warning in the open incident of a model, or of the workers, or in a new one.
    fn raise(&mut self, model: &str, code: Code, now: Micros) -> &mut Warning {
        let is_of_workers = model == "workers";
        if self.incident(model).is_none() {
            let kind = if is_of_workers { IncidentKind::WorkersLost } else { IncidentKind::Errors };
            let (id, model_id) = (format!("{model}-{now}"), Some(model.into()));
            self.incidents.push(Incident { id, kind, model_id, start: now, ..Incident::default() });
        }
        let incident = self.incident(model).unwrap();
        incident.end = now;
        incident.codes.push(code);
        incident.codes.sort();
        let warning =
            Warning::new(code, now, format!("{model} fails.")).model(Some(model).filter(|_| !is_of_workers));
        let warning = Warning { incident: Some(incident.id.clone()), ..warning };
        self.warnings.push(warning);
        self.warnings.last_mut().unwrap()
    }

    fn lower(&mut self, model: &str, code: Code) {
        let id = self.incident(model).map(|incident| incident.id.clone());
        self.warnings.retain(|warning| warning.code != code || warning.incident != id);
    }

    fn close(&mut self, model: &str, state: IncidentState, now: Micros) {
        let incident = self.incident(model).unwrap();
        (incident.state, incident.end, incident.closed_at) = (state, now, Some(now));
        let id = Some(incident.id.clone());
        self.warnings.retain(|warning| warning.incident != id);
    }

    fn incident(&mut self, model: &str) -> Option<&mut Incident> {
        let mut open = self.incidents.iter_mut().filter(|incident| incident.state == IncidentState::Open);
        open.find(|incident| incident.model_id.as_deref() == Some(model))
    }

    fn situation(&self) -> Situation {
        let mut report = DeepReport { recent_error_tracking_wired: true, ..DeepReport::default() };
        self.warnings.iter().for_each(|warning| report.warn(warning.clone()));
        apply_mutes(&mut report, &self.incidents, &self.mutes);
        Situation::new(&report, &self.incidents, &self.mutes, self.has_config)
    }
}

/// A gateway, and one target.
#[derive(Default)]
struct Gateway {
    elapsed: Micros,
    truth: Truth,
    outbox: Outbox,
    is_pager: bool,
    failure: Option<Failure>,
    /// With the time that had elapsed.
    attempts: Vec<(Micros, Message)>,
}

impl Gateway {
    fn now(&self) -> Micros {
        START + self.elapsed
    }

    fn warn(&mut self, code: Code) {
        self.truth.warnings.push(Warning::new(code, self.now(), "Something is wrong."));
    }

    fn fail(&mut self, model: &str, code: Code) -> &mut Warning {
        self.truth.raise(model, code, START + self.elapsed)
    }

    fn close(&mut self, model: &str) {
        self.truth.close(model, IncidentState::Recovered, self.now());
    }

    fn mute(&mut self, selector: serde_json::Value) {
        let mut mute = selector;
        mute["since"] = "2026-01-01T00:00:00Z".into();
        self.truth.mutes.push(serde_json::from_value(mute).unwrap());
    }

    /// Returns what the target took meanwhile.
    fn run(&mut self, span: Micros) -> Vec<Message> {
        let situation = self.truth.situation();
        let situation = if self.is_pager { situation.only_critical() } else { situation };
        let (first, step) = (self.attempts.len(), if span > HOUR { MINUTE } else { STEP });
        for _ in 0..span / step {
            self.elapsed += step;
            let now = self.now();
            self.outbox.observe(&situation, Limits { is_urgent_only: false, max_faults: 100, seed: "" }, now);
            if let Some(message) = self.outbox.claim(Some(1), 10 * SECOND, now) {
                self.outbox.finish(&message.id, self.failure.map_or(Ok(()), Err), now);
                self.attempts.push((self.elapsed, message));
            }
        }
        // As if another process went on from here.
        self.outbox = serde_json::from_str(&serde_json::to_string(&self.outbox).unwrap()).unwrap();
        let taken = self.attempts[first..].iter().filter(|_| self.failure.is_none());
        taken.map(|(_, message)| message.clone()).collect()
    }

    /// As in `recovered outage, opened model_failing | reminder model_failing`.
    fn told(&mut self, span: Micros) -> String {
        let word = |kind: ChangeKind| serde_json::json!(kind).as_str().unwrap().to_owned();
        let line = |message: &Message| {
            Vec::from_iter(
                message.changes.iter().map(|change| format!("{} {}", word(change.kind), change.fault.code)),
            )
            .join(", ")
        };
        Vec::from_iter(self.run(span).iter().map(line)).join(" | ")
    }

    #[track_caller]
    fn one(&mut self, span: Micros) -> Message {
        let mut messages = self.run(span);
        assert_eq!(messages.len(), 1, "{messages:#?}");
        messages.remove(0)
    }
}
