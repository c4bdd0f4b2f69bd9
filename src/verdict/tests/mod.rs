//! Staged traffic, and what a judge says of it.

mod causes;
mod fallbacks;
mod faults;
mod gateway;
mod invariants;
mod simulation;
mod unusual;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::*;
use crate::clock::{DAY, MINUTE, Micros, SECOND};
use crate::counts::{Tally, WorkerTally};
use crate::diagnostic::{ErrorCode, Evidence};
use crate::event::{Details, Field, Kind, ModelChain, OwnedKey, Routing, Waiting};

/// A midnight. Scenes count seconds from here.
const T: Micros = 20_000 * DAY;
const HOURS: f64 = 3600.0;
const NONE: [&str; 0] = [];
const MAIN: &str = "acme/large";
const SPARE: &str = "backup/small";
const FALLING_BACK: &str = "model_failing acme/large, routing_drift acme/large";

fn micros(seconds: f64) -> Micros {
    T + (seconds * SECOND as f64).round() as Micros
}

#[derive(Clone, Default)]
struct Event {
    key: OwnedKey,
    details: Details,
    worker: String,
}

fn event(kind: Kind, model: Option<&str>, reason: Option<&str>) -> Event {
    let key = OwnedKey {
        kind,
        model_id: model.map(Into::into),
        reason: reason.map(Into::into),
        ..OwnedKey::default()
    };
    Event { key, ..Event::default() }
}

fn answer(model: &str) -> Event {
    event(Kind::Decision, Some(model), None)
}

fn fallback(reason: &str) -> Event {
    event(Kind::Decision, Some(SPARE), Some(reason))
}

fn error(model: &str, reason: &str) -> Event {
    event(Kind::Error, Some(model), Some(reason))
}

fn unanswered(reason: &str) -> Event {
    event(Kind::Unanswered, None, Some(reason))
}

impl Event {
    fn on(mut self, deployment: &str) -> Self {
        self.key.deployment = Some(deployment.into());
        self
    }

    fn route(mut self, route: &str) -> Self {
        self.key.route = Some(route.into());
        self
    }

    fn meant(mut self, model: &str) -> Self {
        self.key.requested_model_id = Some(model.into()).filter(|_| self.key.kind != Kind::Error);
        self
    }

    fn by(self, worker: impl ToString) -> Self {
        Self { worker: worker.to_string(), ..self }
    }

    fn with(mut self, field: Field, number: i64) -> Self {
        self.details.numbers = self.details.numbers.with(field, Some(number));
        self
    }

    fn took(self, duration_ms: u32) -> Self {
        self.with(Field::DurationMs, duration_ms.into())
    }

    fn step(mut self) -> Self {
        self.key.is_step = true;
        self
    }

    fn served(mut self, model: &str) -> Self {
        self.key.served_model_id = Some(model.into());
        self
    }

    fn coded(mut self, error_code: ErrorCode) -> Self {
        self.details.diagnostic = Some(Evidence::new().error_code(error_code).diagnose());
        self
    }
}

fn falls_back(tries: usize) -> Vec<Event> {
    std::iter::repeat_n(error(MAIN, "server"), tries).chain([fallback("server")]).collect()
}

fn on_route(route: &str, events: impl IntoIterator<Item = Event>) -> Vec<Event> {
    events.into_iter().map(|event| event.route(route)).collect()
}

fn chain(models: &[&str]) -> ModelChain {
    ModelChain::new(models[0]).with_fallbacks(&models[1..])
}

/// A wired gateway that has announced `MAIN` and then `SPARE`, and a route `claude`.
struct Scene {
    events: Vec<(Micros, Event)>,
    silent: Vec<SilentCalls>,
    defaults: Defaults,
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self { events: Vec::new(), silent: Vec::new(), defaults: Defaults::default() };
        scene.defaults.wired = Some(0);
        let routing = Routing::from(chain(&[MAIN, SPARE])).with_route("claude", chain(&["c/big", "c/small"]));
        scene.announce(-1e7, -1e7, routing)
    }

    fn announce(mut self, at: f64, until: f64, routing: impl Into<Routing>) -> Self {
        self.defaults.add(Announced {
            at: micros(at),
            until: micros(until),
            routing: Arc::new(routing.into()),
        });
        self
    }

    /// One after another within a millisecond, as when lines are piped in.
    fn at(mut self, seconds: f64, events: impl IntoIterator<Item = Event>) -> Self {
        self.events.extend((0..).zip(events).map(|(place, event)| (micros(seconds) + 10 * place, event)));
        self
    }

    /// A request every `step` seconds. It is given its number.
    fn every(mut self, step: f64, from: f64, to: f64, mut request: impl FnMut(usize) -> Vec<Event>) -> Self {
        for number in 0..((to - from) / step).ceil() as usize {
            self = self.at(from + step * number as f64, request(number));
        }
        self
    }

    fn healthy(self, step: f64, from: f64, to: f64) -> Self {
        self.every(step, from, to, |_| vec![answer(MAIN)])
    }

    fn waiting(mut self, seconds: f64, longest_ms: Option<u32>) -> Self {
        let calls =
            longest_ms.map(|longest_ms| Waiting::new(answer(MAIN).on("east").key.borrowed(), 2, longest_ms));
        self.silent.push(SilentCalls {
            at: micros(seconds),
            worker: None,
            waiting: calls.into_iter().collect(),
        });
        self
    }

    fn feed(
        &self,
        judge: &mut Judge,
        closed: &mut Vec<Incident>,
        start: Micros,
        events: &[&(Micros, Event)],
        until: Micros,
    ) {
        let (mut counts, mut workers) =
            (BTreeMap::<&OwnedKey, Tally>::new(), BTreeMap::<String, WorkerTally>::new());
        for (at, event) in events.iter().filter(|event| event.0 <= until) {
            counts.entry(&event.key).or_default().add_event(*at, event.key.kind, &event.details);
            if let Some(seconds) =
                workers.entry(event.worker.clone()).or_default().counts_for(event.key.borrowed())
            {
                seconds.add((at % MINUTE / SECOND) as u16, 1);
            }
        }
        let [from, to] = [start, start + MINUTE].map(|at| self.silent.partition_point(|calls| calls.at < at));
        let counts = counts.iter().map(|(key, tally)| (key.borrowed(), tally)).collect();
        let minute = Minute {
            start,
            counts,
            workers: &Vec::from_iter(workers),
            of_hosts: false,
            silent: &self.silent[from..to],
        };
        judge.feed(&minute, until, &self.defaults, closed);
    }

    /// The judge at each of these times, as a reader has it, and the incidents that it has closed.
    fn judges(&self, times: &[Micros]) -> Vec<(Judge, Vec<Incident>)> {
        let mut minutes = BTreeMap::<Micros, Vec<&(Micros, Event)>>::new();
        self.events
            .iter()
            .for_each(|event| minutes.entry(event.0 - event.0 % MINUTE).or_default().push(event));
        self.silent.iter().for_each(|calls| _ = minutes.entry(calls.at - calls.at % MINUTE).or_default());
        let (mut judge, mut closed, mut minutes) =
            (Judge::default(), Vec::new(), minutes.into_iter().peekable());
        let judges = times.iter().map(|&now| {
            while let Some((start, events)) = minutes.next_if(|(start, _)| start + MINUTE <= now) {
                self.feed(&mut judge, &mut closed, start, &events, now);
            }
            let (mut judge, mut closed) = (Judge::from_bytes(&judge.to_bytes()).unwrap(), closed.clone());
            if let Some((start, events)) = minutes.peek().filter(|(start, _)| *start <= now) {
                self.feed(&mut judge, &mut closed, *start, events, now);
            }
            judge.advance(now, &self.defaults, &mut closed);
            (judge, closed)
        });
        judges.collect()
    }

    /// The findings at each of these times. The incidents are all so far, oldest first.
    fn watch(&self, times: &[Micros]) -> Vec<Findings> {
        let findings = self.judges(times).into_iter().zip(times).map(|((judge, closed), &now)| {
            let mut findings = judge.findings(now, &self.defaults);
            findings.incidents.extend(closed);
            findings.incidents.sort_by_key(|incident| incident.start);
            findings
        });
        findings.collect()
    }

    fn messages(&self, seconds: f64) -> Vec<String> {
        self.judge(seconds).warnings.into_iter().map(|warning| warning.message).collect()
    }

    fn judge(&self, seconds: f64) -> Findings {
        self.watch(&[micros(seconds)]).remove(0)
    }

    fn warned(&self, seconds: f64) -> String {
        spell(&self.judge(seconds).warnings)
    }

    /// Asserts the same warnings at many moments.
    #[track_caller]
    fn steady(&self, from: f64, to: f64, expected: &str) {
        let times: Vec<_> =
            (0..=60).map(|step| micros(from + (to - from) * f64::from(step) / 60.0) + 5000).collect();
        for (findings, at) in self.watch(&times).iter().zip(times) {
            assert_eq!(
                spell(&findings.warnings),
                expected,
                "at {}: {:?}",
                (at - T) / SECOND,
                findings.warnings
            );
        }
    }

    /// Each incident as its kind, model, state and times.
    fn told(&self, seconds: f64) -> Vec<String> {
        let line = |incident: &Incident| {
            let (kind, state) = (<&str>::from(incident.kind), <&str>::from(incident.state));
            let [start, end] = [incident.start, incident.end].map(|at| (at - T).div_euclid(SECOND));
            format!("{kind} {} {start}..{end} {state}", incident.model_id.as_deref().unwrap_or("-"))
        };
        self.judge(seconds).incidents.iter().map(line).collect()
    }
}

/// Each as its code and its names, gravest first.
fn spell(warnings: &[Warning]) -> String {
    let mut warnings: Vec<_> = warnings.iter().collect();
    warnings.sort_by_key(|warning| (warning.code, &warning.model_id));
    let spell = |Warning { code, model_id, route, deployment, worker, .. }: &Warning| {
        [model_id, route, deployment, worker]
            .into_iter()
            .flatten()
            .fold(code.to_string(), |line, name| line + " " + name)
    };
    warnings.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}
