//! Applies the steps of one second to the routes, models and workers that they concern.

use super::detector::Detector;
use super::series::{Effect, Series};
use super::subjects::{
    ANY_ROUTE, Calls, Fallback, MAX_ROUTES, Model, Owner, Subject, Subjects, index_of, name_of,
};
use super::thresholds::{
    CALM, FALLEN_BACK, LATELY, LOST, MOST_CALLS, MOST_DEPLOYMENT_CALLS, PINNED, REJECTED, SOME_CALLS, TRIES,
};
use super::traffic::{Action, SilentCalls, Step, Traffic};
use super::usual::{Measure, milliseconds};
use super::why::{PINNED_REASON, Why, is_of_the_gateway, is_refusal};
use crate::clock::Micros;
use crate::event::Kind;

/// One second's events, as they are applied.
pub(super) struct Second<'a> {
    subjects: &'a mut Subjects,
    /// The subjects whose findings may have changed.
    touched: &'a mut Vec<Subject>,
    /// The errors of this second that a worker may explain, and those of failing workers.
    errors: i64,
    excused: i64,
    /// Whether a worker that is not failing had an error.
    have_others_failed: bool,
}

impl<'a> Second<'a> {
    pub(super) fn apply(
        traffic: &Traffic<'_>,
        steps: &[Step],
        subjects: &'a mut Subjects,
        touched: &'a mut Vec<Subject>,
    ) {
        // A model that answers no worker at all has errors of its own, whichever worker fails.
        let has_worker = matches!(subjects.unsettled.first(), Some(Subject::Worker(_)));
        let errors = if has_worker { -errors_of_down_models(traffic, steps, subjects) } else { 0 };
        let repeated = if has_worker { repeated_failures(traffic, steps, subjects) } else { 0 };
        let mut second = Self { subjects, touched, errors, excused: 0, have_others_failed: false };
        for &Step { at, action } in steps {
            match action {
                Action::WorkerFailed { worker, errors, lost } => {
                    second.worker_failed(worker, at, errors, lost, repeated)
                }
                Action::WorkerAnswered { worker, n } => {
                    second.subjects.peers.add_good(worker, at, n);
                    second.touched.push(Subject::Worker(worker));
                }
                Action::Events { series, n } => second.events(&traffic.series[series], at, n),
                Action::Measure { series } => second.measure(&traffic.series[series]),
                Action::Heartbeat { index } => second.heartbeat(&traffic.silent[index]),
            }
        }
    }

    fn worker_failed(&mut self, worker: usize, at: Micros, errors: i64, lost: i64, repeated: i64) {
        let peers = &mut self.subjects.peers;
        let is_own = errors + lost > repeated || peers.workers[worker].trouble().is_some();
        peers.add_bad(worker, at, lost.max((errors + TRIES - 1) / TRIES), errors, is_own);
        self.errors += errors;
        if peers.workers[worker].trouble().is_some() {
            self.excused += errors;
        } else {
            self.have_others_failed |= errors > 0;
        }
        self.touched.push(Subject::Worker(worker));
    }

    fn events(&mut self, series: &Series<'_>, at: Micros, n: i64) {
        self.subjects.is_wired |= series.key.kind != Kind::Error;
        self.touched.push(Subject::Route(series.route));
        if series.key.ends_request() {
            series.routes().for_each(|route| self.requests_ended(route, series, n));
        }
        let told = |time: Micros| time > at - LATELY;
        let is_told_elsewhere =
            series.key.route.is_none() && told(self.subjects.routes[ANY_ROUTE].told_outcome);
        let route = &mut self.subjects.routes[series.route];
        match series.effect {
            Effect::Error => {
                explain(&mut route.why_errors, &route.lost, series, n);
                let is_told = told(route.told_outcome) || is_told_elsewhere;
                if series.is_asked_for && !is_told && !route.expects_fallback(series.key, at) {
                    route.lost.add_tries(&LOST, at, n);
                }
                self.calls_failed(series, at, n);
            }
            Effect::Invalid if told(route.told_rejection) => {}
            Effect::Invalid | Effect::Rejected => {
                explain(&mut route.why_rejected, &route.rejected, series, n);
                route.rejected.add_bad(&REJECTED, at, n);
            }
            Effect::Lost => {
                explain(&mut route.why_lost, &route.lost, series, n);
                route.lost.settle_tries(|_| 0);
                route.lost.add_bad(&LOST, at, n);
                // The gateway's own failure may be spread over routes too quiet to show it.
                // A route in a model's incident is left out, since that incident counts its requests.
                if is_of_the_gateway(series.word)
                    && route.lost.trouble().is_none()
                    && !matches!(route.incident, Some(Owner::Model(_)))
                    && series.route != ANY_ROUTE
                {
                    let any = &mut self.subjects.routes[ANY_ROUTE];
                    explain(&mut any.why_lost, &any.lost, series, n);
                    any.lost.add_bad(&LOST, at, n);
                    self.subjects.unsettled.insert(Subject::Route(ANY_ROUTE));
                    self.touched.push(Subject::Route(ANY_ROUTE));
                }
            }
            Effect::FallenBack | Effect::Redirected | Effect::Answered => self.answered(series, at, n),
        }
    }

    /// Tells the models and deployments with errors on this route that those were tries of the requests that ended.
    fn requests_ended(&mut self, route: usize, series: &Series<'_>, n: i64) {
        let mut trying = std::mem::take(&mut self.subjects.routes[route].trying);
        for subject in trying.drain(..) {
            let Some(calls) = self.subjects.calls_mut(subject) else { continue };
            // Tries that cost a client its answer weigh more.
            calls
                .most
                .settle_tries(|tries| if series.effect == Effect::Lost { n.max((tries + 1) / 2) } else { n });
            self.touched.push(subject);
        }
        self.subjects.routes[route].trying = trying;
    }

    fn calls_failed(&mut self, series: &Series<'_>, at: Micros, all: i64) {
        let Some((model, deployment)) = series.called else { return };
        let n =
            if self.subjects.models[model].is_down() { all } else { all - self.excuse(series.route, all) };
        for subject in [Subject::Model(model), Subject::Deployment { model, deployment }] {
            let Some(Calls { most, some, why, last_error }) =
                self.subjects.calls_mut(subject).filter(|_| n > 0)
            else {
                return;
            };
            // Where answers come between refusals, as when only some hosts have a bad key, one more shows nothing.
            let is_partial = is_refusal(&why.word) && some.is_mixed_since(at - CALM[1]);
            explain(why, most, series, n);
            *last_error = at;
            let is_new = most.streak.as_ref().is_none_or(|streak| streak.tries == 0);
            most.add_bad(
                if subject == Subject::Model(model) { &MOST_CALLS } else { &MOST_DEPLOYMENT_CALLS },
                at,
                n,
            );
            some.add_bad(&SOME_CALLS, at, n);
            most.streak
                .iter_mut()
                .for_each(|streak| streak.is_refused |= is_refusal(series.word) && !is_partial);
            let trying = &mut self.subjects.routes[series.route].trying;
            if is_new && trying.len() < MAX_ROUTES {
                trying.push(subject);
            }
            self.touched.push(subject);
        }
        let model = &mut self.subjects.models[model];
        if model.is_down() {
            model.outage_until = at;
        }
        model.stuck.retry(at);
    }

    /// How many of these errors are those of failing workers, and so count against no model.
    fn excuse(&self, route: usize, n: i64) -> i64 {
        // A route that no worker answers, and on which the others may have failed too, has a fault beyond theirs.
        let streak = &self.subjects.routes[route].lost.streak;
        if self.have_others_failed && streak.as_ref().is_some_and(|streak| streak.is_certain) {
            return 0;
        }
        // Nothing says which errors were theirs, so each series is let off its share, rounded up.
        let errors = self.errors.max(1);
        ((n * self.excused + errors - 1) / errors).min(n)
    }

    fn answered(&mut self, series: &Series<'_>, at: Micros, n: i64) {
        if let Some((model, deployment)) = series.called {
            for subject in [Subject::Model(model), Subject::Deployment { model, deployment }] {
                let Some(Calls { most, some, .. }) = self.subjects.calls_mut(subject) else { continue };
                most.add_good(&MOST_CALLS, at, n, series.longest);
                some.add_good(&SOME_CALLS, at, n, 0);
                self.touched.push(subject);
            }
            self.subjects.models[model].stuck.answer(at, series.key.deployment);
        }
        if series.key.is_step {
            return;
        }
        for index in series.routes() {
            let route = &mut self.subjects.routes[index];
            route.answers += n;
            if series.effect == Effect::FallenBack {
                route.lost.excuse_tries(at, series.longest);
            }
            route.lost.give_up_tries(&LOST, at);
            route.lost.add_good(&LOST, at, n, series.longest);
            route.rejected.add_good(&REJECTED, at, n, 0);
            match series.effect {
                Effect::FallenBack if index == series.route => {
                    explain(&mut route.why_fallen_back, &route.fallen_back, series, n);
                    route.fallen_back.add_bad(&FALLEN_BACK, at, n);
                    if series.word == PINNED_REASON {
                        route.pinned.add_bad(&PINNED, at, n);
                    }
                    let (model, deployment) =
                        (series.key.model_id.unwrap_or_default(), series.key.deployment);
                    route.last_fallback = Some(Box::new(Fallback {
                        at,
                        model: model.into(),
                        deployment: deployment.map(Into::into),
                    }));
                }
                Effect::Answered => {
                    route.fallen_back.add_good(&FALLEN_BACK, at, n, series.longest);
                    route.pinned.add_good(&PINNED, at, n, 0);
                }
                _ => {}
            }
            self.touched.push(Subject::Route(index));
        }
    }

    fn measure(&mut self, series: &Series<'_>) {
        let Some((model, deployment)) = series.called else { return };
        for (measure, sample) in series.samples() {
            let usual = self.subjects.models[model].deployments[deployment].usual.entry(measure).or_default();
            usual.add(series.key.route.unwrap_or_default(), sample, series.first, series.last);
            if usual.detector.earliest().is_some() {
                self.subjects.unsettled.insert(Subject::Model(model));
            }
        }
        self.touched.push(Subject::Deployment { model, deployment });
    }

    fn heartbeat(&mut self, SilentCalls { at, worker, waiting }: &SilentCalls) {
        let Subjects { models, unsettled, .. } = self.subjects;
        for calls in waiting {
            unsettled.insert(Subject::Model(index_of(models, calls.model_id.as_deref().unwrap_or_default())));
        }
        for &subject in &*unsettled {
            let Subject::Model(index) = subject else { continue };
            let name = name_of(models, index);
            let own: Vec<_> = waiting
                .iter()
                .filter(|calls| calls.model_id.as_deref().unwrap_or_default() == name)
                .collect();
            let usual = usual_silence(&models[index]);
            models[index].stuck.list(*at, worker.as_deref().unwrap_or_default(), usual, &own);
            self.touched.push(subject);
        }
    }
}

fn errors_of_down_models(traffic: &Traffic<'_>, steps: &[Step], subjects: &Subjects) -> i64 {
    let errors = steps.iter().filter_map(|step| {
        let Action::Events { series, n } = step.action else { return None };
        let Series { effect, called, .. } = traffic.series[series];
        (effect == Effect::Error && subjects.models[called?.0].is_down()).then_some(n)
    });
    errors.sum()
}

/// Counts the errors and lost requests of models that have answered no worker since their last error.
/// They say nothing against a worker, which may be the only one to call that model.
fn repeated_failures(traffic: &Traffic<'_>, steps: &[Step], subjects: &Subjects) -> i64 {
    let failures = steps.iter().filter_map(|step| {
        let Action::Events { series, n } = step.action else { return None };
        let Series { effect, called, route, word, .. } = traffic.series[series];
        let model = match effect {
            Effect::Error => &subjects.models[called?.0],
            Effect::Lost if !is_of_the_gateway(word) => subjects.models.get(&subjects.routes[route].model)?,
            _ => return None,
        };
        model.calls.most.streak.is_some().then_some(n)
    });
    failures.sum()
}

/// Notes the reason of bad events. It starts anew if the detector has forgotten the earlier ones.
fn explain(why: &mut Why, detector: &Detector, series: &Series<'_>, n: i64) {
    if detector.earliest().is_none() {
        why.restart();
    }
    why.add(series.word, n, series.tally.retry_at);
}

/// The silence that nine in ten of a model's calls stay under. One that is not streamed is silent until its end.
fn usual_silence(model: &Model) -> Micros {
    let waits = model.deployments.values().flat_map(|deployment| &deployment.usual);
    let waits = waits
        .filter(|(measure, _)| matches!(measure, Measure::FirstToken | Measure::Duration | Measure::Pace));
    let is_streamed = waits.clone().any(|(measure, _)| *measure == Measure::FirstToken);
    let waits = waits.filter(|(measure, _)| !is_streamed || **measure != Measure::Pace);
    let waits = waits.flat_map(|(_, usual)| usual.averages());
    waits.map(|usual| milliseconds(usual.high()) as Micros * 1000).max().unwrap_or(0)
}
