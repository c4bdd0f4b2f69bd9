//! One minute's tallies as the packed columns of a row. The schema says what each column's keys mean.

use std::collections::BTreeMap;

use super::Result;
use super::pairs::{Pairs, Unpacked};
use super::postgres::Row;
use crate::clock::{MINUTE, Micros};
use crate::counts::{Sum, Tally, WorkerTally};
use crate::event::OwnedKey;

/// One minute's tallies, by series.
pub(super) type Tallies = BTreeMap<i64, Tally>;
/// How calls and requests ended in one minute, by host.
pub(super) type HostTallies = BTreeMap<i64, WorkerTally>;

/// These lie past the seconds of a minute in `times`.
const FIRST: i64 = 60;
const LAST: i64 = 61;
/// This lies past the last sum in `sums`.
const RETRY_AT: i64 = 63;
/// So many kinds of buckets are in `latency`. The others are in `buckets`.
const IN_LATENCY: usize = 2;
const _: () = assert!(Tally::SUMS.len() < 32 && Tally::BUCKETS.len() <= 16, "the keys have no room");

#[derive(Default)]
pub(super) struct PackedMinute {
    pub start: Micros,
    /// This is `None` for the sum of all hosts. Then `hosts` has each one's share.
    pub host: Option<i64>,
    counts: Vec<u8>,
    latency: Vec<u8>,
    times: Vec<u8>,
    sums: Vec<u8>,
    buckets: Vec<u8>,
    hosts: Vec<u8>,
}

impl PackedMinute {
    /// What [`from_row`](Self::from_row) reads of a table that is called `m`.
    pub(super) const COLUMNS: &str = "gwhealth._us(m.minute) AS start, m.*";

    pub(super) fn from_row(row: &Row) -> Result<Self> {
        let column = |name| row.optional(name).map(Option::unwrap_or_default);
        Ok(Self {
            start: row.get("start")?,
            host: row.optional("host")?,
            counts: column("counts")?,
            latency: column("latency")?,
            times: column("times")?,
            sums: column("sums")?,
            buckets: column("buckets")?,
            hosts: column("hosts")?,
        })
    }

    pub(super) fn new(start: Micros, tallies: &Tallies) -> Self {
        let [mut counts, mut latency, mut times, mut sums, mut buckets] = [(); _].map(|()| Pairs::default());
        for (&series, tally) in tallies {
            counts.push(series, tally.n);
            for (kind, counted) in (0..).zip(tally.buckets()) {
                let (column, base) = match kind < IN_LATENCY as i64 {
                    true => (&mut latency, series << 10 | kind << 9),
                    false => (&mut buckets, series << 14 | kind << 10),
                };
                counted.iter().for_each(|(bucket, n)| column.push(base | i64::from(bucket), n));
            }
            tally.seconds.iter().for_each(|(second, n)| times.push(series << 6 | i64::from(second), n));
            // A lone event's time is given once.
            let last = tally.last.filter(|_| tally.last != tally.first);
            for (field, at) in [(FIRST, tally.first), (LAST, last)] {
                at.into_iter().for_each(|at| times.push(series << 6 | field, at - start));
            }
            for (place, sum) in (0..).zip(tally.sums()).filter(|(_, sum)| sum.n > 0) {
                sums.push(series << 6 | place << 1, sum.total);
                // Usually every event reports a number or none does, and then the count takes no room.
                if sum.n != tally.n {
                    sums.push(series << 6 | place << 1 | 1, sum.n);
                }
            }
            tally.retry_at.into_iter().for_each(|at| sums.push(series << 6 | RETRY_AT, (at - start).max(0)));
        }
        let [counts, latency, times, sums, buckets] =
            [counts, latency, times, sums, buckets].map(|pairs| pairs.bytes);
        Self { start, host: None, counts, latency, times, sums, buckets, hosts: Vec::new() }
    }

    pub(super) fn with_hosts(self, tallies: &HostTallies) -> Self {
        let mut hosts = Pairs::default();
        for (&host, tally) in tallies {
            for (outcome, seconds) in (0..).zip(tally.parts()) {
                seconds
                    .iter()
                    .for_each(|(second, n)| hosts.push(host << 8 | outcome << 6 | i64::from(second), n));
            }
        }
        Self { hosts: hosts.bytes, ..self }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn series(&self) -> impl Iterator<Item = i64> {
        Unpacked::new(&self.counts).map(|(series, _)| series)
    }

    /// The hosts that have counts in this minute. One may come several times.
    pub(super) fn hosts(&self) -> impl Iterator<Item = i64> {
        self.host.into_iter().chain(Unpacked::new(&self.hosts).map(|(key, _)| key >> 8))
    }

    pub(super) fn add_to(&self, tallies: &mut Tallies) {
        let [mut latency, mut times, mut sums, mut buckets] =
            [&self.latency, &self.times, &self.sums, &self.buckets].map(|column| Unpacked::new(column));
        // Each series is unpacked into a tally that has room already, so that a new one allocates only once.
        let mut tally = Tally::default();
        for (series, n) in Unpacked::new(&self.counts) {
            tally.clear();
            tally.n = n;
            let mut kinds = tally.buckets_mut();
            while let Some((key, n)) = latency.next_if(|key| key >> 10 == series) {
                kinds[key as usize >> 9 & 1].add(key as u16 & 511, n);
            }
            // What only a newer release knows is passed over.
            while let Some((key, n)) = buckets.next_if(|key| key >> 14 == series) {
                kinds
                    .get_mut(key as usize >> 10 & 15)
                    .into_iter()
                    .for_each(|kind| kind.add(key as u16 & 1023, n));
            }
            while let Some((key, value)) = sums.next_if(|key| key >> 6 == series) {
                match (key & 63, tally.sums_mut().get_mut(key as usize >> 1 & 31)) {
                    (RETRY_AT, _) => tally.retry_at = Some(self.start.saturating_add(value)),
                    (part, Some(sum)) if part & 1 == 0 => **sum = Sum { total: value, n },
                    (_, Some(sum)) => sum.n = value,
                    (_, None) => {}
                }
            }
            while let Some((key, value)) = times.next_if(|key| key >> 6 == series) {
                match key & 63 {
                    FIRST | LAST => {
                        tally.last = Some(self.start + value % MINUTE);
                        tally.first = tally.first.or(tally.last);
                    }
                    second => tally.seconds.add(second as u16, value),
                }
            }
            tallies.entry(series).or_default().merge(&tally);
        }
    }

    /// `key_of` gives a series' names, which say whether its events count against a host.
    pub(super) fn add_hosts_to<'a>(
        &self,
        tallies: &mut HostTallies,
        key_of: impl Fn(i64) -> Option<&'a OwnedKey>,
    ) {
        for (key, n) in Unpacked::new(&self.hosts) {
            let mut outcomes = tallies.entry(key >> 8).or_default().parts_mut();
            outcomes
                .get_mut(key as usize >> 6 & 3)
                .into_iter()
                .for_each(|seconds| seconds.add(key as u16 & 63, n));
        }
        let Some(tally) = self.host.map(|host| tallies.entry(host).or_default()) else { return };
        let mut times = Unpacked::new(&self.times);
        for series in self.series() {
            let mut seconds = key_of(series).and_then(|key| tally.counts_for(key.borrowed()));
            while let Some((key, n)) = times.next_if(|key| key >> 6 == series) {
                seconds
                    .iter_mut()
                    .filter(|_| key & 63 < FIRST)
                    .for_each(|seconds| seconds.add(key as u16 & 63, n));
            }
        }
    }
}

/// Minutes as one array for each column, which is how the functions in PostgreSQL take them.
#[derive(Default)]
pub(super) struct MinuteColumns {
    pub starts: Vec<Micros>,
    pub counts: Vec<Vec<u8>>,
    pub latency: Vec<Vec<u8>>,
    pub times: Vec<Vec<u8>>,
    pub sums: Vec<Vec<u8>>,
    pub buckets: Vec<Vec<u8>>,
    pub hosts: Vec<Vec<u8>>,
}

impl MinuteColumns {
    pub(super) fn push(&mut self, minute: PackedMinute) {
        self.starts.push(minute.start);
        self.counts.push(minute.counts);
        self.latency.push(minute.latency);
        self.times.push(minute.times);
        self.sums.push(minute.sums);
        self.buckets.push(minute.buckets);
        self.hosts.push(minute.hosts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::Evidence;
    use crate::event::{Details, Field, Kind, Numbers};

    #[test]
    fn packed_parts_add_up_to_the_whole() {
        let (mut random, start) = (fastrand::Rng::with_seed(17), 29_000_000 * MINUTE);
        let keys = [Kind::Decision, Kind::Error, Kind::Unanswered]
            .map(|kind| OwnedKey { kind, ..OwnedKey::default() });
        let key_of = |series: i64| Some(&keys[series.ilog2() as usize % 3]);
        for _ in 0..100 {
            let (mut whole, mut parts) = (Tallies::new(), [Tallies::new(), Tallies::new()]);
            let mut hosts = HostTallies::from([0, 1].map(|host| (host, WorkerTally::default())));
            for _ in 0..random.usize(20..300) {
                let (series, at) =
                    (1 << random.u32(..31), start + (random.i64(0..MINUTE) >> random.u32(..27)));
                let numbers = Field::NUMBERS.iter().fold(Numbers::default(), |numbers, &field| {
                    numbers.with(field, random.bool().then(|| random.i64(0..1 << 29) >> random.u32(..30)))
                });
                let diagnostic =
                    random.bool().then(|| Evidence::new().status(random.u16(400..600)).diagnose());
                let (host, key) = (random.usize(..2), key_of(series).unwrap());
                for tallies in [&mut whole, &mut parts[host]] {
                    tallies.entry(series).or_default().add_event(
                        at,
                        key.kind,
                        &Details { diagnostic, numbers },
                    );
                }
                let seconds = hosts.get_mut(&(host as i64)).unwrap().counts_for(key.borrowed()).unwrap();
                seconds.add(((at - start) / 1_000_000) as u16, 1);
            }
            let [mut sum, mut merged] = [(); 2].map(|()| (Tallies::new(), HostTallies::new()));
            for (host, part) in (0..).zip(&parts) {
                let packed = PackedMinute { host: Some(host), ..PackedMinute::new(start, part) };
                packed.add_to(&mut sum.0);
                packed.add_hosts_to(&mut sum.1, key_of);
            }
            let packed = PackedMinute::new(start, &sum.0).with_hosts(&sum.1);
            packed.add_to(&mut merged.0);
            packed.add_hosts_to(&mut merged.1, |_| None);
            assert_eq!(merged, (whole, hosts));
        }
    }
}
