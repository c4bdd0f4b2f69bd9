//! Takes one minute after another, and says at any moment what is wrong.

use std::cell::LazyCell;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::alarms::Weight;
use super::apply::Second;
use super::code::WarningCode as Code;
use super::defaults::Defaults;
use super::incident::Incident;
use super::message;
use super::open::OpenIncidents;
use super::review::Review;
use super::subjects::{Subjects, name_of, route_name};
use super::traffic::{Minute, Traffic};
use super::warning::Warning;
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};
use crate::text::words::dollars;

/// Raise this with any change to the rules or to what a [`Judge`] holds. Saved judges of another are not used.
pub(crate) const RULES_VERSION: i64 = 2;
const CHECKSUM_BYTES: usize = 8;

/// Its state depends only on what it was fed, so it can be saved after any minute and taken up again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Judge {
    subjects: Subjects,
    open: OpenIncidents,
    /// The time of the last review, and when the next is due if nothing happens.
    reviewed: Micros,
    deadline: Option<Micros>,
    last_minute: Micros,
    steps_since_settling: usize,
}

/// What is wrong at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub warnings: Vec<Warning>,
    pub notices: Vec<Warning>,
    /// The incidents that are open, or that are unobserved and may open again.
    pub incidents: Vec<Incident>,
}

/// Whether a model has enough history to be judged by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Judged {
    pub speed: bool,
    pub cache: bool,
}

impl Judge {
    /// Takes the events of a minute up to `until`, and adds the incidents that are over for good to `settled`.
    pub(crate) fn feed(
        &mut self,
        minute: &Minute<'_>,
        until: Micros,
        defaults: &Defaults,
        settled: &mut Vec<Incident>,
    ) {
        self.advance(minute.start - 1, defaults, settled);
        let period = if self.subjects.is_crowded() { HOUR } else { DAY };
        if std::mem::replace(&mut self.last_minute, minute.start) / period != minute.start / period {
            self.subjects.forget_idle(minute.start, defaults);
        }
        let counts = minute.settled(defaults);
        let traffic = Traffic::new(minute, &counts, &mut self.subjects, defaults);
        if !traffic.is_exact {
            self.open.inexact_until = minute.start + MINUTE;
        }
        let steps = &traffic.steps[..traffic.steps.partition_point(|step| step.at <= until)];
        let (mut touched, mut change) = (Vec::new(), defaults.next_change(self.reviewed));
        // Evidence is weighed only after a whole second, since the order within one is not known.
        for second in steps.chunk_by(|one, other| one.at / SECOND == other.at / SECOND) {
            if [change, self.deadline].into_iter().flatten().any(|due| due < second[0].at) {
                self.advance(second[0].at - 1, defaults, settled);
                change = defaults.next_change(second[0].at - 1);
            }
            let was_wired = self.subjects.is_wired;
            Second::apply(&traffic, second, &mut self.subjects, &mut touched);
            let mut review =
                Review { at: second[second.len() - 1].at, deadline: self.deadline, ..Review::default() };
            touched.sort_unstable();
            touched.dedup();
            touched.drain(..).for_each(|subject| self.subjects.weigh_events(subject, defaults, &mut review));
            self.deadline = review.deadline;
            if review.has_news || !review.recovered.is_empty() || was_wired != self.subjects.is_wired {
                self.review(review, defaults, settled);
            }
        }
        if let Some(last) = steps.last() {
            self.review(Review { at: last.at, ..Review::default() }, defaults, settled);
        }
        self.open.take_counts(&mut self.subjects);
        // Settling visits all that is unsettled, so it waits for as many steps. The cost then grows with the events alone.
        self.steps_since_settling += steps.len();
        if self.steps_since_settling >= self.subjects.unsettled.len() {
            self.subjects.settle();
            self.steps_since_settling = 0;
        }
    }

    /// Lets time pass up to and including `to`.
    pub(crate) fn advance(&mut self, to: Micros, defaults: &Defaults, settled: &mut Vec<Incident>) {
        while let Some(at) = self.next_review(defaults).filter(|&at| at <= to) {
            self.review(Review { at, ..Review::default() }, defaults, settled);
        }
    }

    /// When its findings may change if nothing happens.
    pub(crate) fn next_review(&self, defaults: &Defaults) -> Option<Micros> {
        let change = defaults.next_change(self.reviewed).filter(|_| !self.subjects.unsettled.is_empty());
        self.deadline.into_iter().chain(change).min()
    }

    fn review(&mut self, mut review: Review, defaults: &Defaults, settled: &mut Vec<Incident>) {
        review.at = review.at.max(self.reviewed);
        self.subjects.review(defaults, &mut review);
        let alarms = self.subjects.alarms(review.at, defaults);
        self.open.update(&review, &alarms, &mut self.subjects, settled);
        (self.reviewed, self.deadline) = (review.at, review.deadline);
    }

    pub(crate) fn findings(&self, now: Micros, defaults: &Defaults) -> Findings {
        let Self { subjects, open, reviewed, .. } = self;
        let (mut findings, incidents) = (Findings::default(), open.incidents(subjects));
        let announced = LazyCell::new(|| defaults.models(now));
        for alarm in subjects.alarms(*reviewed, defaults) {
            let mut warning = message::warning(&alarm, subjects, now);
            let owner = match alarm.weight {
                Weight::Warning => subjects.incident(alarm.subject),
                Weight::CauseOf(route) => subjects.routes[route].incident.as_ref(),
                Weight::Notice => {
                    // The failures of an announced model stay worth knowing, however long ago they were.
                    let is_announced = |model| announced.contains(name_of(&subjects.models, model));
                    let stays = alarm.trouble.is_total && alarm.model().is_some_and(is_announced);
                    if !alarm.trouble.is_unobserved || now - alarm.trouble.stretch.end < DAY || stays {
                        findings.notices.push(warning);
                    }
                    continue;
                }
            };
            let incident = owner.and_then(|owner| incidents.get(owner));
            let cost = incident.and_then(|incident| incident.counts.fallback_cost);
            if let Some(cost) = cost.filter(|_| alarm.code == Code::RoutingDrift) {
                warning.message += &format!(" The incident's fallbacks have cost {} so far.", dollars(cost));
            }
            findings
                .warnings
                .push(Warning { incident: incident.map(|incident| incident.id.clone()), ..warning });
        }
        if subjects.is_wired {
            findings.notices.extend(subjects.notices(now, defaults));
        }
        Findings { incidents: incidents.into_values().collect(), ..findings }
    }

    /// For each route that has had requests, the model that they are meant for. That may be empty.
    pub(crate) fn usual_models(&self) -> Vec<(String, String)> {
        let routes = self.subjects.routes.iter();
        routes.filter_map(|(key, route)| Some((route_name(key)?.into(), route.model.clone()))).collect()
    }

    /// The models that are judged for their speed or their cache.
    pub(crate) fn judged_models(&self) -> impl Iterator<Item = (&str, Judged)> {
        let judged = self.subjects.models.iter().map(|(name, model)| {
            let measures = model.deployments.values().flat_map(|deployment| &deployment.usual);
            let has =
                |code| measures.clone().any(|(measure, usual)| measure.code() == code && usual.is_judged());
            (name.as_str(), Judged { speed: has(Code::ModelSlow), cache: has(Code::CacheMissed) })
        });
        judged.filter(|(_, judged)| *judged != Judged::default())
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let state = postcard::to_allocvec(self).unwrap_or_default();
        [&Sha256::digest(&state)[..CHECKSUM_BYTES], &state].concat()
    }

    /// Returns `None` if the bytes are damaged.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (checksum, state) = bytes.split_at_checked(CHECKSUM_BYTES)?;
        (Sha256::digest(state)[..CHECKSUM_BYTES] == *checksum).then(|| postcard::from_bytes(state).ok())?
    }
}
