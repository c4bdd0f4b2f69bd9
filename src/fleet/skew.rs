//! Moves a host's times onto PostgreSQL's clock, so that hosts whose clocks disagree tell one story.

use crate::clock::{MINUTE, Micros, SECOND};
use crate::counts::Tally;

/// Smaller differences are left alone, so that hosts with good clocks ship their times exactly.
const TOLERANCE: Micros = 2 * SECOND;

/// How far PostgreSQL is ahead in whole seconds, given that its clock said `server` between `asked` and `answered`.
/// It stays at `known` for as long as that can be true.
pub(super) fn offset(known: Micros, asked: Micros, server: Micros, answered: Micros) -> Micros {
    let fits =
        |offset: Micros| (server - answered - TOLERANCE..=server - asked + TOLERANCE).contains(&offset);
    let measured = (server - asked.midpoint(answered) + SECOND / 2).div_euclid(SECOND) * SECOND;
    [0, known].into_iter().find(|&offset| fits(offset)).unwrap_or(measured)
}

/// A minute's tally, `offset` later, by the starts of the one or two minutes that it then lies in.
/// Latency is not known by the second, so it goes with the larger part.
pub(super) fn shift(start: Micros, tally: &Tally, offset: Micros) -> Vec<(Micros, Tally)> {
    let (earlier, seconds) =
        ((start + offset).div_euclid(MINUTE) * MINUTE, offset.rem_euclid(MINUTE) / SECOND);
    let mut parts = [(earlier, Tally::default()), (earlier + MINUTE, Tally::default())];
    for (second, n) in tally.seconds.iter() {
        let second = i64::from(second) + seconds;
        let (_, part) = &mut parts[usize::from(second >= 60)];
        let at = earlier + second * SECOND;
        let exact = |time: Option<Micros>| {
            time.map(|time| time + offset).filter(|time| (at..at + SECOND).contains(time))
        };
        let (first, last) = (exact(tally.first), exact(tally.last));
        part.merge(&Tally {
            n,
            first: first.or(Some(at)),
            last: last.or(first).or(Some(at)),
            ..Tally::default()
        });
        part.seconds.add((second % 60) as u16, n);
    }
    // Old minutes have counts whose seconds are no longer known.
    parts[usize::from(seconds > 30)].1.n += tally.n - tally.seconds.total();
    let (_, larger) = &mut parts[usize::from(parts[1].1.n > parts[0].1.n)];
    larger.merge_measures(tally);
    larger.retry_at = tally.retry_at.map(|at| at + offset);
    parts.into_iter().filter(|(_, part)| part.n > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_changes_only_when_it_must() {
        let measure = |known, ahead: f64, round_trip: f64| {
            let server = ((ahead + round_trip / 2.0) * 1e6) as Micros;
            offset(known * SECOND, 0, server, (round_trip * 1e6) as Micros) / SECOND
        };
        assert_eq!([measure(0, 1.5, 0.01), measure(0, 29.7, 0.01), measure(0, -30.2, 0.01)], [0, 30, -30]);
        assert_eq!([measure(30, 28.9, 0.01), measure(30, 0.1, 0.01), measure(0, 4.0, 9.0)], [30, 0, 0]);
    }

    #[test]
    fn a_shifted_tally_has_the_counts_of_its_shifted_events() {
        let (mut random, start) = (fastrand::Rng::with_seed(3), 29_000_000 * MINUTE);
        for round in 0..300 {
            let offset = if round < 30 { 0 } else { random.i64(-200..200) * SECOND };
            let (mut tally, mut expected) = (Tally::default(), std::collections::BTreeMap::<_, Tally>::new());
            for _ in 0..random.usize(1..30) {
                let at = start + random.i64(0..MINUTE);
                tally.add(at, Some(100), None);
                expected.entry((at + offset) / MINUTE * MINUTE).or_default().add(at + offset, None, None);
            }
            let parts = shift(start, &tally, offset);
            let counted = |(start, tally): (&Micros, &Tally)| (*start, tally.n, tally.seconds.clone());
            assert!(
                parts.iter().map(|(start, part)| (start, part)).map(counted).eq(expected.iter().map(counted))
            );
            assert_eq!(parts[0].1.first, tally.first.map(|first| first + offset));
            assert_eq!(parts[parts.len() - 1].1.last, tally.last.map(|last| last + offset));
            assert_eq!(parts.iter().map(|(_, part)| part.duration.total()).sum::<i64>(), tally.n);
            assert!(offset != 0 || parts == [(start, tally)]);
        }
    }
}
