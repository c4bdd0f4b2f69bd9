//! A period's sums for each route, model and deployment.
//!
//! A pass adds each tally once, to its source. The sources are only summed up for the rows that are asked for.

use std::collections::BTreeMap;

use serde::Serialize;

use super::scan::{Scan, Source};
use super::subject::Subject;
use super::usage::Usage;
use crate::clock::Span;
use crate::counts::{Counts, Tally, latency};
use crate::event::Kind;
use crate::verdict::Incident;

/// `tried`, `answers` and `failures` are requests for the gateway or a route, and calls for a model or a deployment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub tried: i64,
    pub answers: i64,
    /// Those with no answer, less those that were at fault themselves.
    pub failures: i64,
    /// Failed calls.
    pub errors: i64,
    /// Requests for it that a fallback answered.
    pub fallbacks: i64,
    /// Calls for it that a fallback answered without ending their requests.
    pub fallback_steps: i64,
    /// Requests for it that nothing answered.
    pub unanswered: i64,
    /// Whether it has lost requests that the gateway did not report, so that `unanswered` is too low.
    pub has_uncounted_losses: bool,
    /// Whether `failures` is too low for the same reason.
    pub lacks_failures: bool,
}

/// The percentiles of a time, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

/// Counts by latency bucket, as a plain array from the lowest one in use: quick to add to, and small.
#[derive(Clone, Default)]
pub(crate) struct Buckets {
    first: u16,
    counts: Vec<i64>,
}

#[derive(Clone, Default)]
pub(crate) struct Latencies {
    pub duration: Buckets,
    pub first_token: Buckets,
}

pub(crate) struct Table<'a> {
    /// The place of a source is its [`Source::index`].
    pub sources: Vec<Source<'a>>,
    sums: Vec<Sums>,
    /// Whether the gateway has shown that it reports how requests end.
    knows_unanswered: bool,
    names_routes: bool,
    /// The incidents that show lost requests, of a gateway that has reported none.
    uncounted: Vec<Incident>,
}

/// One source's whole period.
#[derive(Default)]
struct Sums {
    usage: Usage,
    calls: Latencies,
    /// How long clients waited, where that is reported.
    waits: Buckets,
}

/// What went wrong for a subject.
#[derive(Default)]
struct Setbacks {
    errors: i64,
    fallbacks: i64,
    fallback_steps: i64,
    unanswered: i64,
}

impl Totals {
    /// The share that it answered, from 0 to 1.
    pub(crate) fn availability(&self) -> Option<f64> {
        let judged = self.answers + self.failures;
        (judged > 0 && !self.lacks_failures).then(|| self.answers as f64 / judged as f64)
    }
}

impl<'a> Table<'a> {
    pub(crate) fn new(scan: &Scan<'_>) -> Self {
        let mut keys = scan.series.values().map(|series| &series.key);
        let knows_unanswered = keys.clone().any(|key| key.kind == Kind::Unanswered || key.is_step);
        let names_routes = keys.any(|key| key.route.is_some());
        Self { sources: Vec::new(), sums: Vec::new(), knows_unanswered, names_routes, uncounted: Vec::new() }
    }

    /// It must be given all the tallies of one pass.
    pub(crate) fn add(&mut self, source: Source<'a>, tally: &Tally) {
        if source.index == self.sources.len() {
            self.sources.push(source);
            self.sums.push(Default::default());
        }
        let Sums { usage, calls, waits } = &mut self.sums[source.index];
        usage.add(tally);
        calls.duration.add(tally.duration.iter());
        calls.first_token.add(tally.first_token.iter());
        waits.add(tally.request.iter());
        self.knows_unanswered |= !tally.request.is_empty();
    }

    /// Whether only its incidents can tell errors that retries hid from errors that cost clients their answers.
    pub(super) fn needs_incidents(&self) -> bool {
        let has_errors = self.sources.iter().any(|source| source.key.kind == Kind::Error);
        self.names_routes && !self.knows_unanswered && has_errors
    }

    /// Takes note of an incident, once all the tallies of `span` are added.
    pub(super) fn add_incident(&mut self, incident: &Incident, span: &Span) {
        let is_within = incident.start < span.end && incident.end >= span.start;
        if is_within && incident.is_of_losses() && self.needs_incidents() {
            self.uncounted.push(incident.clone());
        }
    }

    /// Each subject with the indexes of its sources, of those that `wants` accepts.
    pub(crate) fn subjects(&self, wants: impl Fn(&Source<'_>) -> bool) -> BTreeMap<Subject<'a>, Vec<usize>> {
        let mut subjects = BTreeMap::<_, Vec<_>>::new();
        for source in self.sources.iter().filter(|source| wants(source)) {
            Subject::of(source).for_each(|subject| subjects.entry(subject).or_default().push(source.index));
        }
        subjects
    }

    pub(crate) fn totals(&self, subject: Subject<'_>, sources: &[usize]) -> Totals {
        let totals = self.sum(subject, sources.iter().map(|&index| (index, self.sums[index].usage.calls)));
        let has_uncounted_losses = self.uncounted.iter().any(|incident| incident.concerns(subject));
        let lacks_failures = has_uncounted_losses && subject.is_of_requests() && totals.answers > 0;
        Totals { has_uncounted_losses, lacks_failures, ..totals }
    }

    /// The totals of some other counts of its sources, such as those of one hour.
    pub(crate) fn sum(&self, subject: Subject<'_>, counts: impl Iterator<Item = (usize, i64)>) -> Totals {
        // `blamed` leaves out what was the request's own fault.
        let (mut answers, mut all, mut blamed) = (0, Setbacks::default(), Setbacks::default());
        for (index, n) in counts.filter(|&(_, n)| n > 0) {
            let source = &self.sources[index];
            answers += if subject.answered(source) { n } else { 0 };
            for (setbacks, n) in [(&mut all, n), (&mut blamed, if source.key.is_own_fault() { 0 } else { n })]
            {
                match source.key.kind {
                    Kind::Error => setbacks.errors += n,
                    Kind::Unanswered => setbacks.unanswered += n,
                    Kind::Decision if !subject.fell_back(source) => {}
                    Kind::Decision if source.key.is_step => setbacks.fallback_steps += n,
                    Kind::Decision => setbacks.fallbacks += n,
                }
            }
        }
        // A gateway that names routes may have had nothing to report yet, unless an incident shows otherwise.
        let knows_unanswered = self.knows_unanswered || self.names_routes && answers > 0;
        let failed = |setbacks: &Setbacks| match (subject.is_of_requests(), knows_unanswered) {
            (false, _) => setbacks.errors,
            (true, true) => setbacks.unanswered,
            (true, false) => (setbacks.errors - setbacks.fallbacks).max(0),
        };
        let Setbacks { errors, fallbacks, fallback_steps, unanswered } = all;
        Totals {
            tried: answers + failed(&all),
            answers,
            failures: failed(&blamed),
            errors,
            fallbacks,
            fallback_steps,
            unanswered,
            ..Totals::default()
        }
    }

    /// How long its answers took. A request took as long as its client waited, or else as its last call.
    pub(crate) fn latencies(&self, subject: Subject<'_>, sources: &[usize]) -> Latencies {
        let mut sum = Latencies::default();
        for &index in sources.iter().filter(|&&index| subject.answered(&self.sources[index])) {
            let Sums { calls, waits, .. } = &self.sums[index];
            let has_waits = subject.is_of_requests() && !waits.counts.is_empty();
            sum.duration.add(if has_waits { waits } else { &calls.duration }.iter());
            sum.first_token.add(calls.first_token.iter());
        }
        sum
    }

    /// What its answered calls used, steps included.
    pub(crate) fn usage(&self, subject: Subject<'_>, sources: &[usize]) -> Usage {
        let mut sum = Usage::default();
        for &index in sources.iter().filter(|&&index| subject.answered_calls(&self.sources[index])) {
            let usage = &self.sums[index].usage;
            sum.merge(usage);
            if let Some(served) = &self.sources[index].key.served_model_id {
                *sum.served.entry(served.clone()).or_default() += usage.calls;
            }
        }
        sum
    }
}

impl Latencies {
    /// Adds some of a subject's answers, by the rule of [`Table::latencies`].
    pub(crate) fn add(&mut self, subject: Subject<'_>, tally: &Tally) {
        let has_waits = subject.is_of_requests() && !tally.request.is_empty();
        self.duration.add(if has_waits { &tally.request } else { &tally.duration }.iter());
        self.first_token.add(tally.first_token.iter());
    }
}

impl Buckets {
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        let counts: Counts = self.iter().collect();
        let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|share| latency::percentile(&counts, share));
        Some(Percentiles { p50: p50?, p95: p95?, p99: p99? })
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = (u16, i64)> + Clone {
        self.counts.iter().enumerate().map(|(place, &n)| (self.first + place as u16, n))
    }

    /// The counts come lowest bucket first.
    fn add(&mut self, counts: impl DoubleEndedIterator<Item = (u16, i64)> + Clone) {
        let Some(((low, _), (high, _))) = counts.clone().next().zip(counts.clone().next_back()) else {
            return;
        };
        let end = self.first + self.counts.len() as u16;
        if low < self.first || high >= end {
            let first = if self.counts.is_empty() { low } else { low.min(self.first) };
            let mut wider = vec![0; usize::from(end.max(high + 1) - first)];
            self.iter().for_each(|(bucket, n)| wider[usize::from(bucket - first)] = n);
            *self = Self { first, counts: wider };
        }
        counts.for_each(|(bucket, n)| self.counts[usize::from(bucket - self.first)] += n);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_as_sparse_counts_do() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (mut buckets, mut whole) = (Buckets::default(), Counts::default());
            for _ in 0..random.usize(..6) {
                let part: Counts =
                    (0..random.usize(..4)).map(|_| (random.u16(..200), random.i64(1..9))).collect();
                buckets.add(part.iter());
                whole.merge(&part);
            }
            assert_eq!(buckets.iter().collect::<Counts>(), whole);
        }
    }
}
