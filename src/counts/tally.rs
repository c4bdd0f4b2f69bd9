//! What is known of one series' events in one minute.

use super::{Counts, latency};
use crate::clock::{MINUTE, Micros, SECOND};
use crate::event::{Details, Field, Kind};

/// Providers do not cache a shorter prompt reliably, so its miss means nothing.
const LONG_PROMPT_TOKENS: i64 = 4096;
/// Reading the prompt and starting up take about as long as this many tokens of output.
const PACE_START_TOKENS: i64 = 200;

/// A sum over the events that reported a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sum {
    pub total: i64,
    /// How many events reported it.
    pub n: i64,
}

impl Sum {
    #[inline]
    fn add(&mut self, number: Option<i64>) {
        if let Some(total) = number {
            self.merge(Self { total, n: 1 });
        }
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        (self.total, self.n) = (self.total.saturating_add(other.total), self.n + other.n);
    }
}

macro_rules! tally {
    (buckets { $($(#[$bucket_doc:meta])* $buckets:ident,)+ } sums { $($(#[$sum_doc:meta])* $sum:ident,)+ }) => {
        /// Only `n` is sure to be known for a minute that is older than the details, or that comes from store format 1.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub(crate) struct Tally {
            pub n: i64,
            pub first: Option<Micros>,
            pub last: Option<Micros>,
            /// The events, counted by the second of the minute.
            pub seconds: Counts,
            /// The latest time at which an event said to try again.
            pub retry_at: Option<Micros>,
            $($(#[$bucket_doc])* pub $buckets: Counts,)+
            $($(#[$sum_doc])* pub $sum: Sum,)+
        }

        impl Tally {
            /// The names of [`buckets`](Self::buckets), which are also their columns.
            pub(crate) const BUCKETS: &[&str] = &[$(stringify!($buckets)),+];
            /// The names of [`sums`](Self::sums).
            pub(crate) const SUMS: &[&str] = &[$(stringify!($sum)),+];

            pub(crate) fn buckets(&self) -> [&Counts; Self::BUCKETS.len()] {
                [$(&self.$buckets),+]
            }

            pub(crate) fn buckets_mut(&mut self) -> [&mut Counts; Self::BUCKETS.len()] {
                [$(&mut self.$buckets),+]
            }

            pub(crate) fn sums(&self) -> [Sum; Self::SUMS.len()] {
                [$(self.$sum),+]
            }

            pub(crate) fn sums_mut(&mut self) -> [&mut Sum; Self::SUMS.len()] {
                [$(&mut self.$sum),+]
            }
        }
    };
}

// Stores hold these by their place, so a new one goes last in its list.
tally! {
    buckets {
        /// Answers by [`latency`] bucket. A failure's time says nothing of how fast a model answers.
        duration,
        first_token,
        /// Requests by the latency bucket of their client's whole wait.
        request,
        /// Answers by the latency bucket of `duration * 1000 / (output tokens + 200)`.
        pace,
        /// Errors by the number of their `ErrorCode`, where it is known.
        error_codes,
        /// Errors by their HTTP status, where they have one.
        statuses,
    }
    sums {
        duration_ms,
        first_token_ms,
        request_ms,
        input_tokens,
        cached_tokens,
        output_tokens,
        /// The cost, in billionths of a dollar.
        cost,
        /// The input tokens of the calls that also reported their cached ones. The cache's share is a share of this.
        cacheable_tokens,
        /// Counts the long prompts whose cached tokens were reported. The total is how many of them hit the cache.
        cache_hits,
        /// The output tokens of the calls that also reported their duration.
        timed_tokens,
        /// The duration of those same calls.
        timed_ms,
    }
}

impl Tally {
    /// Counts an event, with the times of its call if it is an answer.
    pub(crate) fn add(&mut self, at: Micros, duration_ms: Option<u32>, first_token_ms: Option<u32>) {
        self.n += 1;
        self.include(Some(at), Some(at));
        self.seconds.add((at % MINUTE / SECOND) as u16, 1);
        add_time(&mut self.duration, &mut self.duration_ms, duration_ms.map(Into::into));
        add_time(&mut self.first_token, &mut self.first_token_ms, first_token_ms.map(Into::into));
    }

    /// Counts an event with all that it reported.
    pub(crate) fn add_event(&mut self, at: Micros, kind: Kind, Details { diagnostic, numbers }: &Details) {
        let duration = numbers.get(Field::DurationMs).filter(|_| kind == Kind::Decision);
        self.add(at, duration.map(|ms| ms as u32), numbers.get(Field::FirstTokenMs).map(|ms| ms as u32));
        add_time(&mut self.request, &mut self.request_ms, numbers.get(Field::RequestMs));
        self.retry_at = self.retry_at.max(numbers.get(Field::RetryAfterMs).map(|ms| at + ms * 1000));
        if let Some(diagnostic) = diagnostic {
            let (code, status) = (diagnostic.error_code as u16, diagnostic.status.unwrap_or(0));
            self.error_codes.add(code, (code != 0).into());
            self.statuses.add(status, (100..600).contains(&status).into());
        }

        let [input, cached, output] =
            [Field::InputTokens, Field::CachedTokens, Field::OutputTokens].map(|field| numbers.get(field));
        self.input_tokens.add(input);
        self.cached_tokens.add(cached);
        self.output_tokens.add(output);
        self.cost.add(numbers.get(Field::CostUsd));
        if let Some((input, cached)) = input.zip(cached) {
            self.cacheable_tokens.add(Some(input));
            self.cache_hits.add((input >= LONG_PROMPT_TOKENS).then_some((cached > 0).into()));
        }
        if let Some((ms, tokens)) = duration.zip(output) {
            self.timed_tokens.add(output);
            self.timed_ms.add(duration);
            self.pace.add(latency::bucket((ms * 1000 / (tokens + PACE_START_TOKENS)) as u32), 1);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.n += other.n;
        self.include(other.first, other.last);
        self.seconds.merge(&other.seconds);
        self.merge_measures(other);
    }

    /// Adds what the events reported, but not their count or their times.
    pub(crate) fn merge_measures(&mut self, other: &Self) {
        self.retry_at = self.retry_at.max(other.retry_at);
        self.buckets_mut().into_iter().zip(other.buckets()).for_each(|(own, other)| own.merge(other));
        self.sums_mut().into_iter().zip(other.sums()).for_each(|(own, other)| own.merge(other));
    }

    /// Subtracts `part`, which this tally must include.
    pub(crate) fn without(&self, part: &Self) -> Self {
        let mut rest =
            Self { n: self.n - part.n, seconds: self.seconds.without(&part.seconds), ..self.clone() };
        rest.buckets_mut().into_iter().zip(part.buckets()).for_each(|(own, part)| *own = own.without(part));
        for (own, part) in rest.sums_mut().into_iter().zip(part.sums()) {
            *own = Sum { total: (own.total - part.total).max(0), n: (own.n - part.n).max(0) };
        }
        rest
    }

    /// Keeps only every eighth bound of its latency buckets, which is enough for metrics.
    pub(crate) fn coarsen(&mut self) {
        for times in [&mut self.duration, &mut self.first_token, &mut self.request, &mut self.pace] {
            *times = latency::by_doubling(times).collect();
        }
    }

    /// Empties the tally, and keeps its allocations.
    pub(crate) fn clear(&mut self) {
        (self.n, self.first, self.last, self.retry_at) = (0, None, None, None);
        self.seconds.clear();
        self.buckets_mut().into_iter().for_each(Counts::clear);
        self.sums_mut().into_iter().for_each(|sum| *sum = Sum::default());
    }

    /// A JSON array of each sum's total and count, up to the last sum that was reported.
    pub(crate) fn pack_sums(&self) -> String {
        let sums = self.sums();
        let used = sums.iter().rposition(|sum| *sum != Sum::default()).map_or(0, |last| last + 1);
        let numbers = sums.map(|Sum { total, n }| [total, n]);
        serde_json::to_string(numbers[..used].as_flattened()).unwrap_or_default()
    }

    /// Adds what [`pack_sums`](Self::pack_sums) wrote.
    pub(crate) fn add_packed_sums(&mut self, json: &str) {
        let numbers: Vec<i64> = serde_json::from_str(json).unwrap_or_default();
        for (sum, &[total, n]) in self.sums_mut().into_iter().zip(numbers.as_chunks().0) {
            sum.merge(Sum { total, n });
        }
    }

    fn include(&mut self, first: Option<Micros>, last: Option<Micros>) {
        self.first = self.first.into_iter().chain(first).min();
        self.last = self.last.max(last);
    }
}

#[inline]
fn add_time(buckets: &mut Counts, sum: &mut Sum, ms: Option<i64>) {
    if let Some(ms) = ms {
        buckets.add(latency::bucket(ms as u32), 1);
    }
    sum.add(ms);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Numbers;

    fn details(numbers: impl IntoIterator<Item = (Field, i64)>) -> Details {
        let with = |all: Numbers, (field, number)| all.with(field, Some(number));
        Details { diagnostic: None, numbers: numbers.into_iter().fold(Numbers::default(), with) }
    }

    #[test]
    fn a_ratio_covers_only_the_calls_that_reported_both_its_parts() {
        use Field::*;
        let mut tally = Tally::default();
        for numbers in [
            &[(InputTokens, 5000), (CachedTokens, 4000), (OutputTokens, 300), (DurationMs, 2000)][..],
            &[(InputTokens, 4096), (CachedTokens, 0), (OutputTokens, 50)],
            &[(InputTokens, 4095), (CachedTokens, 0), (DurationMs, 70)],
            &[(InputTokens, 9000)],
        ] {
            tally.add_event(0, Kind::Decision, &details(numbers.iter().copied()));
        }
        let found =
            [tally.input_tokens, tally.cacheable_tokens, tally.cache_hits, tally.timed_tokens, tally.cost];
        assert_eq!(found.map(|sum| (sum.total, sum.n)), [(22_191, 4), (13_191, 3), (1, 2), (300, 1), (0, 0)]);
        assert_eq!(tally.pace, Counts::from_iter([(latency::bucket(4000), 1)]));
    }

    #[test]
    fn parts_add_up_to_the_whole_and_come_off_it() {
        let mut random = fastrand::Rng::with_seed(23);
        for _ in 0..200 {
            let (mut whole, mut parts) = (Tally::default(), [Tally::default(), Tally::default()]);
            for _ in 0..random.usize(..40) {
                let numbers = Field::NUMBERS.iter().map(|&field| (field, random.i64(-300_000..600_000)));
                let (details, at) = (details(numbers.filter(|number| number.1 >= 0)), random.i64(0..MINUTE));
                whole.add_event(at, Kind::Decision, &details);
                parts[random.usize(..2)].add_event(at, Kind::Decision, &details);
            }
            let [mut sum, other] = parts.clone();
            sum.merge(&other);
            assert_eq!(sum, whole);
            let (rest, mut unpacked) = (whole.without(&other), Tally::default());
            assert_eq!(
                (rest.n, rest.buckets(), rest.sums()),
                (parts[0].n, parts[0].buckets(), parts[0].sums())
            );
            parts.iter().for_each(|part| unpacked.add_packed_sums(&part.pack_sums()));
            assert_eq!(unpacked.sums(), whole.sums());
        }
    }
}
