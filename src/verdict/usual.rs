//! What is usual for a deployment: its speed, its hits of the cache, and the model that answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::code::WarningCode as Code;
use super::detector::Detector;
use super::subjects::MAX_ROUTES;
use super::thresholds::{
    HISTORY, HUGE_PROMPT_TOKENS, MIN_SLOW_MS, NEW_USUAL, PRESENT_ANSWERS, TIMES_SLOWER, UNUSUAL,
    USUAL_ANSWERS, USUAL_MISSES,
};
use crate::clock::Micros;
use crate::counts::{Counts, latency};

/// Nine in ten lie below the mean plus this many standard deviations.
const NINE_IN_TEN: f32 = 1.28;
/// A deployment's served models that are remembered.
const MAX_SERVED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Measure {
    FirstToken,
    /// The time that a call would take for 800 tokens of output.
    Pace,
    /// The time of a whole call, where neither of the above is reported.
    Duration,
    Cache,
    Served,
}

impl Measure {
    pub(super) fn code(self) -> Code {
        match self {
            Self::FirstToken | Self::Pace | Self::Duration => Code::ModelSlow,
            Self::Cache => Code::CacheMissed,
            Self::Served => Code::ModelSubstituted,
        }
    }
}

/// The mean and the variance of numbers, of which the old ones fade.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Average {
    weight: f32,
    pub mean: f32,
    variance: f32,
}

impl Average {
    pub(super) fn add(&mut self, values: impl Iterator<Item = (u16, i64)> + Clone, memory: f32) {
        let total: i64 = values.clone().map(|(_, n)| n).sum();
        for (value, n) in values {
            let weight = n as f32 * (HISTORY / total as f32).min(1.0);
            self.weight = (self.weight + weight).min(memory).max(weight);
            let (part, distance) = (weight / self.weight, f32::from(value) - self.mean);
            self.mean += part * distance;
            self.variance = (1.0 - part) * (self.variance + part * distance * distance);
        }
    }

    fn is_known(&self) -> bool {
        self.weight >= HISTORY - 0.01
    }

    /// The latency bucket that nine in ten stay under.
    pub(super) fn high(&self) -> f32 {
        self.mean + NINE_IN_TEN * self.variance.sqrt()
    }
}

/// The time that a latency bucket stands for. Their numbers are logarithms, so their mean is near the median.
pub(super) fn milliseconds(bucket: f32) -> f64 {
    latency::upper_bound(bucket as u16)
}

/// One measure of one deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Usual {
    pub detector: Detector,
    /// For each route, the latency bucket or the share of misses, since a batch job's prompts are not those of a chat.
    /// The first is the route that a message tells of.
    routes: Vec<(String, Average)>,
    pub present: Average,
    /// How many of the usual answers each served model gave.
    pub served: BTreeMap<String, f32>,
    /// The latest served model that was unusual or new.
    pub newcomer: Option<Box<Newcomer>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Newcomer {
    pub name: String,
    pub since: Micros,
    /// The usual one in whose place it came.
    pub replaces: String,
}

/// One series' answers in one minute.
#[derive(Clone, Copy)]
pub(super) enum Sample<'a> {
    Times { times: &'a Counts, prompt_tokens: i64 },
    Cache { hits: i64, misses: i64 },
    Served { name: &'a str, called: &'a str, n: i64 },
}

impl Usual {
    /// Whether it has enough history to judge by.
    pub(super) fn is_judged(&self) -> bool {
        self.averages().any(|usual| usual.is_known())
    }

    pub(super) fn averages(&self) -> impl Iterator<Item = Average> {
        self.routes.iter().map(|(_, usual)| *usual)
    }

    /// Finds a route's place, or makes one in that of the last.
    fn place_of(&mut self, route: &str) -> usize {
        self.routes.iter().position(|(name, _)| name == route).unwrap_or_else(|| {
            self.routes.truncate(MAX_ROUTES - 1);
            self.routes.reserve_exact(1);
            self.routes.push((route.into(), Average::default()));
            self.routes.len() - 1
        })
    }

    /// Takes a route's answers that came from `first` to `last`.
    pub(super) fn add(&mut self, route: &str, sample: Sample<'_>, first: Micros, last: Micros) {
        // A provider serves the same model whichever route asks.
        let place = self.place_of(if matches!(sample, Sample::Served { .. }) { "" } else { route });
        let usual = self.routes[place].1;
        let (bad, all) = self.count(usual, sample);
        if usual.is_known() {
            // Their order is not known, so the minute ends as most of its answers were.
            let last_bad = i64::from(2 * bad > all && bad > 1);
            if bad > 0 {
                self.detector.add_bad(&UNUSUAL, first, bad - last_bad);
            }
            if all > bad {
                self.detector.add_good(&UNUSUAL, last, all - bad, 0);
            }
            if last_bad > 0 {
                self.detector.add_bad(&UNUSUAL, last, last_bad);
            }
        }
        // A fault must not become the usual.
        let mut is_usual = self.detector.is_well();
        let is_told_of = usual.is_known() && (bad > 0 || is_usual);
        match sample {
            Sample::Times { times, .. } if is_told_of || place == 0 => {
                self.present.add(times.iter(), PRESENT_ANSWERS);
            }
            Sample::Times { .. } | Sample::Cache { .. } => {}
            Sample::Served { name, .. } => {
                self.note_newcomer(name, bad > 0, first);
                is_usual &= bad == 0 || !self.is_judged();
            }
        }
        if is_usual {
            self.learn(place, sample);
        }
        if is_told_of {
            self.routes[..=place].rotate_right(1);
        }
    }

    /// How many of a sample's answers are unusual, and how many it has.
    fn count(&self, usual: Average, sample: Sample<'_>) -> (i64, i64) {
        match sample {
            Sample::Times { times, prompt_tokens } => {
                let times_slower = TIMES_SLOWER * (prompt_tokens as f32 / HUGE_PROMPT_TOKENS).max(1.0);
                let slower = usual.mean + times_slower.log2() * f32::from(latency::PER_DOUBLING);
                let limit = (slower.max(usual.high()) as u16).max(latency::bucket(MIN_SLOW_MS));
                (times.iter().filter(|&(bucket, _)| bucket > limit).map(|(_, n)| n).sum(), times.total())
            }
            Sample::Cache { hits, misses } => {
                (if usual.mean < USUAL_MISSES { misses } else { 0 }, hits + misses)
            }
            Sample::Served { name, called, n } => {
                let is_usual = |usual: &str| is_same_model(usual, name);
                (if is_usual(called) || self.served.keys().any(|usual| is_usual(usual)) { 0 } else { n }, n)
            }
        }
    }

    fn learn(&mut self, place: usize, sample: Sample<'_>) {
        let usual = &mut self.routes[place].1;
        match sample {
            Sample::Times { times, .. } => usual.add(times.iter(), USUAL_ANSWERS),
            Sample::Cache { hits, misses } => {
                usual.add([(0, hits), (1, misses)].into_iter().filter(|&(_, n)| n > 0), USUAL_ANSWERS);
            }
            Sample::Served { name, n, .. } => {
                usual.add([(0, n)].into_iter(), USUAL_ANSWERS);
                let (weight, has_room) = ((n as f32).min(HISTORY), self.served.len() < MAX_SERVED);
                match self.served.get_mut(name) {
                    Some(sum) => *sum += weight,
                    None if has_room => drop(self.served.insert(name.into(), weight)),
                    None => {}
                }
            }
        }
    }

    fn note_newcomer(&mut self, name: &str, is_unusual: bool, at: Micros) {
        let is_news = self.newcomer.as_ref().is_none_or(|known| known.name != name)
            && (is_unusual || self.detector.is_well() && !self.served.contains_key(name));
        let commonest = self.served.iter().max_by(|one, other| one.1.total_cmp(other.1));
        if let Some((usual, _)) = commonest.filter(|_| is_news && self.is_judged()) {
            self.newcomer =
                Some(Box::new(Newcomer { name: name.into(), since: at, replaces: usual.clone() }));
        }
    }

    /// Starts its history anew once what was unusual has lasted long enough. Says whether it did.
    pub(super) fn adapt(&mut self) -> bool {
        let has_lasted = self.detector.trouble().is_some_and(|trouble| trouble.stretch.length() >= NEW_USUAL);
        if has_lasted {
            *self = Self::default();
        }
        has_lasted
    }
}

/// Whether two names differ only in their provider, date or build.
pub(super) fn is_same_model(one: &str, other: &str) -> bool {
    one == other || family(one).eq(family(other))
}

/// The words of a model's name, without its provider and up to its date or build.
fn family(name: &str) -> impl Iterator<Item = String> {
    let is_build = |word: &str| {
        word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_digit())
            || ["latest", "preview"].contains(&word)
    };
    let words = name.rsplit('/').next().unwrap_or(name).split(['-', '_', '.', '@', ':']);
    words.take_while(move |word| !is_build(word)).map(str::to_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_or_a_build_makes_no_other_model() {
        for (one, other, is_same) in [
            ("openai/gpt-5.4", "gpt-5.4-2026-03-05", true),
            ("gpt-4-0613", "gpt-4-1106-preview", true),
            ("claude-opus-4-5@20251101", "claude-opus-4-5-latest", true),
            ("gemini-2.0-flash-001", "gemini-2.0-flash-002", true),
            ("claude-opus-4-5-20251101", "claude-opus-4-6", false),
            ("gpt-5.4-2026-03-05", "gpt-5.4-mini-2026-03-05", false),
            ("llama-3.1-405b", "llama-3.1-70b", false),
        ] {
            assert_eq!(is_same_model(one, other), is_same, "{one} {other}");
        }
    }
}
