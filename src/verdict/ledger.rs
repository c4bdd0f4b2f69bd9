//! A route's or a model's exact counts by the minute, kept until an incident takes them or none can need them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::incident::{Cause, IncidentCounts, add_counts, commonest};
use super::thresholds::OVERWHELMING;
use super::why::is_of_the_gateway;
use crate::clock::{MINUTE, Micros};
use crate::event::UNAVAILABLE;

/// Past this many minutes the oldest are merged, which loses no count.
const MAX_MINUTES: usize = 60;
const MAX_CAUSES: usize = 50;

/// A model and its deployment, each empty if it is not named. With neither it is the gateway itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub model: String,
    pub deployment: String,
}

/// What failed in one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Failures {
    pub start: Micros,
    pub end: Micros,
    pub errors_by_reason: BTreeMap<String, i64>,
    /// This also has the requests that failed there without a call.
    pub by_word: BTreeMap<String, i64>,
    pub by_status: BTreeMap<u16, i64>,
    pub resets_at: Option<Micros>,
}

impl Failures {
    pub(super) fn merge(&mut self, other: &Self) {
        self.start = if self.by_word.is_empty() { other.start } else { self.start.min(other.start) };
        (self.end, self.resets_at) = (self.end.max(other.end), self.resets_at.max(other.resets_at));
        add_counts(&mut self.errors_by_reason, &other.errors_by_reason);
        add_counts(&mut self.by_word, &other.by_word);
        add_counts(&mut self.by_status, &other.by_status);
    }

    fn errors(&self) -> i64 {
        self.errors_by_reason.values().sum()
    }

    fn total(&self) -> i64 {
        self.by_word.values().sum()
    }

    fn into_cause(mut self, place: Place) -> Cause {
        if self.by_word.len() > 1 {
            // A cooldown follows from the failed calls, so their word says more.
            self.by_word.remove(UNAVAILABLE);
        }
        let named = |name: String| Some(name).filter(|name| !name.is_empty());
        Cause {
            model_id: named(place.model),
            deployment: named(place.deployment),
            start: self.start,
            end: self.end,
            errors: self.errors(),
            word: commonest(&self.by_word).cloned().unwrap_or_default(),
            status: commonest(&self.by_status).copied(),
            resets_at: self.resets_at,
            errors_by_reason: self.errors_by_reason,
            ..Cause::default()
        }
    }
}

/// What became of some routes' requests, and what failed on the way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Harm {
    /// Its errors are left empty, since they are in `failures`.
    pub counts: IncidentCounts,
    pub failures: BTreeMap<Place, Failures>,
}

impl Harm {
    pub(super) fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        for (place, failures) in &other.failures {
            self.failures.entry(place.clone()).or_default().merge(failures);
        }
    }

    /// Takes the failures of each place from `other`, where that knows of more errors.
    pub(super) fn complete(&mut self, other: Self) {
        for (place, failures) in other.failures {
            if self.failures.get(&place).is_none_or(|known| known.errors() < failures.errors()) {
                self.failures.insert(place, failures);
            }
        }
    }

    pub(super) fn has_gateway_failures(&self) -> bool {
        self.counts.unanswered_by_reason.keys().any(|reason| is_of_the_gateway(reason))
    }

    pub(super) fn has_harmed_requests(&self) -> bool {
        self.counts.unanswered > self.counts.rejected || self.counts.fallbacks > 0
    }

    /// Its counts with the errors of one model, or with all errors.
    pub(super) fn counts(&self, model: Option<&str>) -> IncidentCounts {
        let mut counts = self.counts.clone();
        for (place, failures) in &self.failures {
            if model.is_none_or(|model| place.model == model || place.model.is_empty()) {
                add_counts(&mut counts.errors_by_reason, &failures.errors_by_reason);
            }
        }
        IncidentCounts { errors: counts.errors_by_reason.values().sum(), ..counts }
    }

    /// The places that were `warned` of, and with `blames_models` the others that had a tenth of the failures.
    pub(super) fn causes(&self, warned: &BTreeMap<Place, Micros>, blames_models: bool) -> Vec<Cause> {
        let mut words = BTreeMap::<&str, BTreeMap<String, i64>>::new();
        self.failures.iter().for_each(|(place, failures)| {
            add_counts(words.entry(&place.model).or_default(), &failures.by_word)
        });
        let mut by_place = BTreeMap::<Place, Failures>::new();
        for (place, failures) in &self.failures {
            // A deployment is a cause of its own if it fails in another way than the rest of its model.
            let is_own = warned.contains_key(place)
                || commonest(&failures.by_word) != commonest(&words[&*place.model]);
            let deployment = if is_own { place.deployment.clone() } else { String::new() };
            by_place.entry(Place { model: place.model.clone(), deployment }).or_default().merge(failures);
        }
        let all: i64 = by_place.values().map(Failures::total).sum();
        by_place.retain(|place, failures| {
            // Stray errors before its fault began do not date it.
            failures.start =
                warned.get(place).map_or(failures.start, |&since| since.clamp(failures.start, failures.end));
            warned.contains_key(place)
                || (blames_models || place.model.is_empty()) && failures.total() * OVERWHELMING >= all
        });
        let mut causes: Vec<_> =
            by_place.into_iter().map(|(place, failures)| failures.into_cause(place)).collect();
        causes.sort_by_key(|cause| -cause.errors);
        causes.truncate(MAX_CAUSES);
        causes
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger(Vec<(Micros, Harm)>);

impl Ledger {
    pub(super) fn entry(&mut self, minute: Micros) -> &mut Harm {
        if self.0.last().is_none_or(|(last, _)| *last != minute) {
            self.0.push((minute, Harm::default()));
        }
        if self.0.len() > MAX_MINUTES {
            let (_, oldest) = self.0.remove(0);
            self.0[0].1.merge(&oldest);
        }
        let last = self.0.len() - 1;
        &mut self.0[last].1
    }

    /// The minutes from that of `start` through that of `end`.
    pub(super) fn between(&self, start: Micros, end: Micros) -> impl Iterator<Item = &Harm> {
        self.0.iter().filter(move |(minute, _)| lies_in(*minute, start, end)).map(|(_, harm)| harm)
    }

    /// Moves those minutes into `sum`.
    pub(super) fn move_to(&mut self, sum: &mut Harm, start: Micros, end: Micros) {
        self.0
            .extract_if(.., |(minute, _)| lies_in(*minute, start, end))
            .for_each(|(_, harm)| sum.merge(&harm));
    }

    pub(super) fn keep_from(&mut self, start: Micros) {
        self.0.retain(|(minute, _)| lies_in(*minute, start, Micros::MAX));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn lies_in(minute: Micros, start: Micros, end: Micros) -> bool {
    start < minute + MINUTE && minute <= end
}
