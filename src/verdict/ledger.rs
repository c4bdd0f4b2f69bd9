//! A route's or a model's exact counts by the minute, kept until an incident takes them or none can need them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::incident::{Cause, IncidentCounts, Spell, add_counts};
use super::thresholds::{OVERWHELMING, SHORTEST_STREAK};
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

impl Place {
    fn whole(&self) -> Self {
        Self { model: self.model.clone(), deployment: String::new() }
    }
}

/// What failed in one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Failures {
    pub errors_by_reason: BTreeMap<String, i64>,
    /// There is one for each word.
    pub spells: Vec<Spell>,
}

impl Failures {
    pub(super) fn merge(&mut self, other: &Self) {
        add_counts(&mut self.errors_by_reason, &other.errors_by_reason);
        for spell in &other.spells {
            match self.spells.binary_search_by(|own| own.word.cmp(&spell.word)) {
                Ok(index) => self.spells[index].merge(spell),
                Err(index) => self.spells.insert(index, spell.clone()),
            }
        }
    }

    fn errors(&self) -> i64 {
        self.errors_by_reason.values().sum()
    }

    fn total(&self) -> i64 {
        self.spells.iter().map(|spell| spell.failures).sum()
    }

    fn commonest(&self) -> Option<&Spell> {
        self.spells.iter().min_by_key(|spell| -spell.failures)
    }

    fn word(&self) -> Option<&str> {
        self.commonest().map(|spell| spell.word.as_str())
    }

    /// A warning may say `since` when the place has been failing.
    fn into_cause(mut self, place: Place, since: Option<Micros>) -> Cause {
        let first = self.spells.iter().map(|spell| spell.start).min().unwrap_or(0);
        let end = self.spells.iter().map(|spell| spell.end).max().unwrap_or(0);
        let resets_at = self.spells.iter().filter_map(|spell| spell.resets_at).max();
        if self.spells.len() > 1 {
            // A cooldown follows from the failed calls, so their word says more. It goes to the last of them.
            let cooldown = self.spells.extract_if(.., |spell| spell.word == UNAVAILABLE).last();
            if let Some((cooldown, last)) = cooldown.zip(self.spells.iter_mut().max_by_key(|spell| spell.end))
            {
                (last.end, last.resets_at) = (end, last.resets_at.max(cooldown.resets_at));
            }
        }
        let named = |name: String| Some(name).filter(|name| !name.is_empty());
        Cause {
            model_id: named(place.model),
            deployment: named(place.deployment),
            // Stray errors before its fault began do not date it.
            start: since.map_or(first, |since| since.clamp(first, end)),
            end,
            errors: self.errors(),
            word: self.word().unwrap_or_default().into(),
            status: self.commonest().and_then(Spell::status),
            resets_at,
            errors_by_reason: self.errors_by_reason,
            spells: self.spells,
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

    /// The places that were `warned` of, and others that failed enough. Those are models only with `blames_models`.
    pub(super) fn causes(
        &self,
        began: Micros,
        warned: &BTreeMap<Place, Micros>,
        blames_models: bool,
    ) -> Vec<Cause> {
        let mut by_model = BTreeMap::<&str, Failures>::new();
        self.failures
            .iter()
            .for_each(|(place, failures)| by_model.entry(&place.model).or_default().merge(failures));
        let mut by_place = BTreeMap::<Place, Failures>::new();
        for (place, failures) in &self.failures {
            // A deployment is a cause of its own if it fails in another way than the rest of its model.
            let is_own = warned.contains_key(place) || failures.word() != by_model[&*place.model].word();
            by_place.entry(if is_own { place.clone() } else { place.whole() }).or_default().merge(failures);
        }
        let all: i64 = by_place.values().map(Failures::total).sum();
        let lost = self.counts.unanswered - self.counts.rejected;
        let causes = by_place.into_iter().filter_map(|(place, failures)| {
            let [own, of_model] = [&place, &place.whole()].map(|place| warned.get(place).copied());
            let n = failures.total();
            let is_common = (blames_models || place.model.is_empty()) && n * OVERWHELMING >= all;
            // The many errors of an older fault must not hide what fails a whole model, or costs clients their answers.
            let explains_losses = lost >= SHORTEST_STREAK && n * OVERWHELMING >= lost;
            let is_grave = n >= SHORTEST_STREAK
                && (of_model.is_some() || place.model.is_empty() || blames_models && explains_losses);
            (own.is_some() || is_common || is_grave).then(|| failures.into_cause(place, own.or(of_model)))
        });
        let mut causes: Vec<_> = causes.collect();
        causes.sort_by_key(|cause| -cause.errors);
        causes.truncate(MAX_CAUSES);
        // The earliest cause's errors are not stray once the incident `began`, though its own warning may come hours later.
        if let Some(earliest) = causes.iter_mut().min_by_key(|cause| cause.start) {
            let first = earliest.spells.iter().map(|spell| spell.start).min().unwrap_or(began);
            earliest.start = earliest.start.min(first.max(began));
        }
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
