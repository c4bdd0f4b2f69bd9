//! Fixed latency buckets. Their bounds are 10 ms x 2^(i/8), so a bucket's middle is within 4.4% of all its times.
//!
//! The `latency_counts` view holds the same bounds.

use super::Counts;

/// The bounds double every so many buckets. Every eighth bound from 10 ms on is one of OpenTelemetry's.
pub(crate) const PER_DOUBLING: u16 = 8;
/// The upper bound of bucket 0, which leaves each whole millisecond under 10 a bucket of its own.
const LOWEST_BOUND_MS: f64 = 10.0 / 16.0;
/// The factor at index i is 2^(i/8).
#[allow(clippy::approx_constant, reason = "the square root of 2 is just one of the row")]
const FACTORS: [f64; PER_DOUBLING as usize] =
    [1.0, 1.090507733, 1.189207115, 1.296839555, 1.414213562, 1.542210825, 1.681792831, 1.834008086];

/// The first bucket whose upper bound is `ms` or more.
pub(crate) fn bucket(ms: u32) -> u16 {
    let ratio = (f64::from(ms) / LOWEST_BOUND_MS).max(1.0);
    let doublings = (ratio as u64).ilog2();
    let rest = ratio / (1_u64 << doublings) as f64;
    doublings as u16 * PER_DOUBLING + FACTORS.iter().filter(|&&factor| factor < rest).count() as u16
}

/// The longest time in a bucket, in milliseconds.
pub(crate) fn upper_bound(bucket: u16) -> f64 {
    LOWEST_BOUND_MS * f64::from(bucket / PER_DOUBLING).exp2() * FACTORS[usize::from(bucket % PER_DOUBLING)]
}

/// The time in whole milliseconds that this share of the counted calls took at most.
pub(crate) fn percentile(buckets: &Counts, share: f64) -> Option<f64> {
    let mut rank = (share * buckets.total() as f64).ceil() as i64;
    let (bucket, _) = buckets.iter().find(|&(_, n)| {
        rank -= n;
        rank <= 0
    })?;
    let bound = upper_bound(bucket);
    Some((bound / FACTORS[1].sqrt()).round().min(bound.floor()))
}

/// The same counts with only every eighth bound.
pub(crate) fn by_doubling(buckets: &Counts) -> impl Iterator<Item = (u16, i64)> {
    buckets.iter().map(|(bucket, n)| (bucket.next_multiple_of(PER_DOUBLING), n))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_lies_in_its_bucket_and_is_read_back_within_a_tenth() {
        let mut random = fastrand::Rng::with_seed(2);
        for ms in (0..3000).chain((0..3000).map(|_| random.u32(..) >> random.u32(..20))) {
            let (index, exact) = (bucket(ms), f64::from(ms));
            assert!(exact <= upper_bound(index) && (index == 0 || exact > upper_bound(index - 1)), "{ms}");
            let read = percentile(&Counts::from_iter([(index, 1)]), 0.5).unwrap();
            assert!((read - exact).abs() <= exact / 10.0, "{ms} was read as {read}");
        }
        assert_eq!([10, 20, 1280, 81_920].map(|ms| upper_bound(bucket(ms))), [10.0, 20.0, 1280.0, 81_920.0]);
    }

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let counts = Counts::from_iter([(bucket(5), 95), (bucket(9), 5)]);
        assert_eq!([0.5, 0.95, 0.96].map(|share| percentile(&counts, share)), [5.0, 5.0, 9.0].map(Some));
        assert_eq!(percentile(&Counts::default(), 0.5), None);
    }
}
