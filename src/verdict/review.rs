//! Lets the detectors weigh their evidence, and lets time pass for them.

use super::defaults::Defaults;
use super::detector::Detector;
use super::stretch::Stretch;
use super::subjects::{ANY_ROUTE, Calls, Model, Route, Subject, Subjects, route_name};
use super::thresholds::{ANSWERS_BEFORE_REJECTIONS, IDLE, IDLE_WHEN_UNUSED, LASTING, LATELY};
use super::why::is_of_the_gateway;
use crate::clock::{Micros, SECOND};

/// What weighing some subjects at one moment has found.
#[derive(Default)]
pub(super) struct Review {
    pub at: Micros,
    /// Whether a trouble has begun, changed or ended.
    pub has_news: bool,
    /// When something changes if nothing happens.
    pub deadline: Option<Micros>,
    pub recovered: Vec<(Subject, Stretch)>,
}

impl Review {
    /// Wakes on a whole second, so that many faults which end together share one review.
    fn wake_at(&mut self, time: Option<Micros>) {
        let time = time.map(|time| (time.max(self.at + 1) + SECOND - 1) / SECOND * SECOND);
        self.deadline = self.deadline.into_iter().chain(time).min();
    }

    fn weigh(&mut self, subject: Subject, detector: &mut Detector, counts: impl Fn(&Stretch) -> bool) {
        self.has_news |= detector.weigh(self.at, counts);
        self.collect(subject, detector);
    }

    fn collect(&mut self, subject: Subject, detector: &mut Detector) {
        self.wake_at(detector.ends_at());
        self.recovered.extend(detector.recovered.take().map(|stretch| (subject, *stretch)));
    }

    fn expire(&mut self, detector: &mut Detector, idle: Option<Micros>) {
        let end = detector.expire(self.at, idle);
        self.wake_at(end);
    }
}

impl Subjects {
    fn weigh(&mut self, subject: Subject, defaults: &Defaults, review: &mut Review) {
        let at = review.at;
        if let Some(calls) = self.calls_mut(subject) {
            review.weigh(subject, &mut calls.most, |_| true);
            // A notice is part of no incident, so its end tells nothing.
            review.has_news |= calls.some.weigh(at, |_| true);
            calls.some.recovered = None;
            review.wake_at(calls.some.ends_at());
        }
        match subject {
            Subject::Worker(index) => {
                let was_failing = self.peers.workers[index].trouble().is_some();
                review.has_news |= self.peers.weigh(index, at);
                if let Some(trouble) = self.peers.workers[index].trouble().filter(|_| !was_failing) {
                    self.excuse_models(trouble.stretch.since);
                }
                review.collect(subject, &mut self.peers.workers[index].detector);
            }
            Subject::Route(index) => {
                let Some((key, route)) = self.routes.get_index_mut(index) else { return };
                let Route { lost, fallen_back, pinned, rejected, answers, model, .. } = route;
                review.weigh(subject, lost, |_| true);
                review.weigh(subject, fallen_back, |_| true);
                review.weigh(subject, pinned, |_| true);
                // Rejections count where there were few before. A name that nobody knows is a client's typing error.
                review.weigh(subject, rejected, |stretch| {
                    *answers - stretch.good - stretch.good_after >= ANSWERS_BEFORE_REJECTIONS
                        || stretch.is_total() && (*answers > 0 || is_announced(at, key, model, defaults))
                });
            }
            Subject::Model(index) => {
                let stuck = &mut self.models[index].stuck;
                let (has_news, recovered) = stuck.weigh(at);
                review.has_news |= has_news;
                review.recovered.extend(recovered.map(|stretch| (subject, stretch)));
                review.wake_at(stuck.next_change().filter(|&change| change > at));
            }
            Subject::Deployment { model, deployment } => {
                for usual in self.models[model].deployments[deployment].usual.values_mut() {
                    review.weigh(subject, &mut usual.detector, |_| true);
                    review.has_news |= usual.adapt();
                }
            }
        }
    }

    /// Forgets the failed calls that began with those of a worker. A model that fails too soon shows that again.
    fn excuse_models(&mut self, since: Micros) {
        for &subject in &self.unsettled {
            let Subject::Model(index) = subject else { continue };
            let model = &mut self.models[index];
            let deployments = model.deployments.values_mut().map(|deployment| &mut deployment.calls);
            for Calls { most, some, .. } in deployments.chain([&mut model.calls]) {
                [most, some].into_iter().for_each(|detector| detector.forget_since(since - LASTING));
            }
        }
    }

    /// Weighs a subject that has had events, and has it reviewed from now on if it is troubled.
    pub(super) fn weigh_events(&mut self, subject: Subject, defaults: &Defaults, review: &mut Review) {
        self.weigh(subject, defaults, review);
        let whole =
            if let Subject::Deployment { model, .. } = subject { Subject::Model(model) } else { subject };
        if !self.troubled.contains(&whole) && self.is_troubled(subject) {
            self.troubled.insert(whole);
        }
    }

    /// Weighs all that is troubled, and finds what is no longer observed.
    pub(super) fn review(&mut self, defaults: &Defaults, review: &mut Review) {
        self.is_wired |= defaults.wired.is_some_and(|wired| wired <= review.at);
        review.deadline = None;
        for subject in self.troubled.clone() {
            self.weigh(subject, defaults, review);
            match subject {
                Subject::Worker(index) => {
                    review.expire(&mut self.peers.workers[index].detector, Some(IDLE_WHEN_UNUSED))
                }
                Subject::Route(index) => self.expire_route(index, defaults, review),
                Subject::Model(model) | Subject::Deployment { model, .. } => {
                    for deployment in 0..self.models[model].deployments.len() {
                        self.weigh(Subject::Deployment { model, deployment }, defaults, review);
                    }
                    self.expire_model(model, defaults, review);
                }
            }
            if !self.is_troubled(subject) {
                self.troubled.remove(&subject);
            }
        }
    }

    fn expire_route(&mut self, index: usize, defaults: &Defaults, review: &mut Review) {
        let Some((key, route)) = self.routes.get_index_mut(index) else { return };
        let is_announced = index == ANY_ROUTE || is_announced(review.at, key, &route.model, defaults);
        route.was_announced |= is_announced;
        let is_removed = route.was_announced && !is_of_the_gateway(&route.why_lost.word);
        let idle = (!is_announced).then_some(if is_removed { LASTING } else { IDLE });
        review.expire(&mut route.lost, idle);
        review.expire(&mut route.fallen_back, idle);
        review.expire(&mut route.pinned, idle);
        review.expire(&mut route.rejected, Some(IDLE));
    }

    fn expire_model(&mut self, index: usize, defaults: &Defaults, review: &mut Review) {
        let first_choice = self.models[index].first_choice(review.at).and_then(|name| self.models.get(name));
        let is_needed = first_choice.map(|first| {
            first.calls.most.trouble().is_some_and(|trouble| trouble.is_total && !trouble.is_unobserved)
        });
        let Some((name, model)) = self.models.get_index_mut(index) else { return };
        let is_first_choice = defaults.is_first_choice(review.at, name);
        model.was_first_choice |= is_first_choice;
        let idle = match is_needed {
            // The next request will go to it, however long that takes.
            _ if is_first_choice => None,
            // It is a fallback, which matters for as long as its first choice is down.
            Some(true) => None,
            Some(false) => Some(IDLE_WHEN_UNUSED),
            // It was taken out of the config.
            None if model.was_first_choice => Some(LASTING),
            None => Some(IDLE),
        };
        review.expire(&mut model.calls.most, idle);
        review.expire(&mut model.calls.some, idle.or(Some(IDLE)));
        for deployment in model.deployments.values_mut() {
            let usual = deployment.usual.values_mut().map(|usual| &mut usual.detector);
            for detector in usual.chain([&mut deployment.calls.most, &mut deployment.calls.some]) {
                review.expire(detector, idle.or(Some(IDLE)));
            }
        }
    }
}

impl Model {
    /// The model in whose place it fails, if clients get it only as a fallback.
    pub(super) fn first_choice(&self, at: Micros) -> Option<&str> {
        self.stands_in_for.as_deref().filter(|_| self.requested < at - LATELY)
    }
}

pub(super) fn is_announced(at: Micros, key: &str, model: &str, defaults: &Defaults) -> bool {
    route_name(key)
        .map_or_else(|| defaults.is_first_choice(at, model), |name| defaults.has_route(at, name, model))
}
