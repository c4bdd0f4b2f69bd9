//! The packed columns of PostgreSQL's tables. `gwhealth._pairs` reads the same format for the views.
//!
//! A column is a row of (key, value) pairs with rising keys. Most pairs take one byte.

use std::collections::BTreeMap;

use super::postgres::Row;
use super::{FleetError, Result};
use crate::clock::{MINUTE, Micros};
use crate::counts::Tally;
use crate::event::{Field, Kind, Numbers};
use crate::store::{SingleEvent, Values};

/// One minute's tallies, by series.
pub(super) type Tallies = BTreeMap<i64, Tally>;

/// In `times`, past the seconds of a minute.
const FIRST: i64 = 60;
const LAST: i64 = 61;
/// In `latency`, past the last bucket.
const FIRST_TOKEN: i64 = 512;

#[derive(Default)]
pub(super) struct PackedMinute {
    pub start: Micros,
    counts: Vec<u8>,
    latency: Vec<u8>,
    times: Vec<u8>,
}

impl PackedMinute {
    /// What [`from_row`](Self::from_row) reads.
    pub(super) const COLUMNS: &str = "gwhealth._us(minute) AS start, counts, latency, times";

    pub(super) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            start: row.get("start")?,
            counts: row.get("counts")?,
            latency: row.get("latency")?,
            times: row.get("times")?,
        })
    }

    pub(super) fn new(start: Micros, tallies: &Tallies) -> Self {
        let [mut counts, mut latency, mut times] = [(); 3].map(|()| Pairs::default());
        for (&series, tally) in tallies {
            counts.push(series, tally.n);
            for (base, buckets) in [(0, &tally.duration), (FIRST_TOKEN, &tally.first_token)] {
                buckets
                    .iter()
                    .for_each(|(bucket, n)| latency.push(series << 10 | base | i64::from(bucket), n));
            }
            tally.seconds.iter().for_each(|(second, n)| times.push(series << 6 | i64::from(second), n));
            // A lone event's time is given once.
            let last = tally.last.filter(|_| tally.last != tally.first);
            for (field, at) in [(FIRST, tally.first), (LAST, last)] {
                at.into_iter().for_each(|at| times.push(series << 6 | field, at - start));
            }
        }
        Self { start, counts: counts.bytes, latency: latency.bytes, times: times.bytes }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn series(&self) -> impl Iterator<Item = i64> {
        Unpacked::new(&self.counts).map(|(series, _)| series)
    }

    pub(super) fn add_to(&self, tallies: &mut Tallies) {
        // Unpacked into one that has room already, so that each new tally allocates only once.
        let (mut latency, mut times, mut tally) =
            (Unpacked::new(&self.latency), Unpacked::new(&self.times), Tally::default());
        for (series, n) in Unpacked::new(&self.counts) {
            tally.clear();
            tally.n = n;
            while let Some((key, n)) = latency.next_if(|key| key >> 10 == series) {
                let buckets =
                    if key & FIRST_TOKEN == 0 { &mut tally.duration } else { &mut tally.first_token };
                buckets.add((key % FIRST_TOKEN) as u16, n);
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
}

/// Minutes as one array for each column, which is how the functions in PostgreSQL take them.
#[derive(Default)]
pub(super) struct MinuteColumns {
    pub starts: Vec<Micros>,
    pub counts: Vec<Vec<u8>>,
    pub latency: Vec<Vec<u8>>,
    pub times: Vec<Vec<u8>>,
}

impl MinuteColumns {
    pub(super) fn push(&mut self, minute: PackedMinute) {
        self.starts.push(minute.start);
        self.counts.push(minute.counts);
        self.latency.push(minute.latency);
        self.times.push(minute.times);
    }
}

/// Returns the events' column, and the names of workers that it refers to.
pub(super) fn pack_events(events: &[SingleEvent]) -> (Vec<u8>, Vec<String>) {
    let (mut packed, mut workers) = (Pairs::default(), indexmap::IndexSet::new());
    for (number, event) in (0_i64..).zip(events) {
        let worker = event.worker.as_ref().map(|worker| workers.insert_full(worker).0 as i64);
        let common = [Some(event.kind as i64), Some(event.at), Some(event.seq), Some(event.series), worker];
        let Values { diagnostic, numbers } = event.values;
        let diagnostic = (event.kind == Kind::Error).then_some(diagnostic);
        let values = [diagnostic, numbers.get(Field::DurationMs), numbers.get(Field::FirstTokenMs)];
        for (field, value) in (0..).zip(common.into_iter().chain(values)) {
            value.into_iter().for_each(|value| packed.push(number << 3 | field, value + 1));
        }
    }
    (packed.bytes, workers.into_iter().cloned().collect())
}

pub(super) fn unpack_events(packed: &[u8], workers: &[String]) -> Result<Vec<SingleEvent>> {
    let (mut pairs, mut events) = (Unpacked::new(packed).peekable(), Vec::new());
    while let Some(number) = pairs.peek().map(|(key, _)| key >> 3) {
        let mut fields = [None; 8];
        while let Some((key, value)) = pairs.next_if(|(key, _)| key >> 3 == number) {
            fields[key as usize & 7] = Some(value - 1);
        }
        let [Some(kind), Some(at), Some(seq), Some(series), worker, values @ ..] = fields else {
            return Err(FleetError::Malformed);
        };
        let kind = Kind::from_repr(kind as u8).ok_or(FleetError::Malformed)?;
        let worker = worker.and_then(|index| workers.get(index as usize).cloned());
        events.push(SingleEvent { kind, at, seq, series, worker, values: event_values(values) });
    }
    Ok(events)
}

pub(super) fn event_values([diagnostic, duration, first_token]: [Option<i64>; 3]) -> Values {
    let numbers = Numbers::default().with(Field::DurationMs, duration).with(Field::FirstTokenMs, first_token);
    Values { diagnostic: diagnostic.unwrap_or(0), numbers }
}

#[derive(Default)]
struct Pairs {
    bytes: Vec<u8>,
    last_key: i64,
}

impl Pairs {
    fn push(&mut self, key: i64, value: i64) {
        let step = key - std::mem::replace(&mut self.last_key, key);
        self.number(step << 1 | i64::from(value != 1));
        if value != 1 {
            self.number(value);
        }
    }

    /// As LEB128.
    fn number(&mut self, number: i64) {
        let mut rest = number as u64;
        while rest > 127 {
            self.bytes.push(rest as u8 | 128);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }
}

/// The pairs of a column.
#[derive(Clone, Copy)]
struct Unpacked<'a> {
    bytes: &'a [u8],
    last_key: i64,
}

impl<'a> Unpacked<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, last_key: 0 }
    }

    fn next_if(&mut self, wants: impl Fn(i64) -> bool) -> Option<(i64, i64)> {
        let mut rest = *self;
        let head = rest.number()?;
        rest.last_key = rest.last_key.wrapping_add(head >> 1);
        let value = if head & 1 == 0 { 1 } else { rest.number()? };
        wants(rest.last_key).then(|| {
            *self = rest;
            (rest.last_key, value)
        })
    }

    fn number(&mut self) -> Option<i64> {
        let (mut number, mut shift) = (0, 0_u32);
        loop {
            let byte = *self.bytes.split_off_first()?;
            number |= i64::from(byte & 127).wrapping_shl(shift);
            if byte < 128 {
                return Some(number);
            }
            shift = shift.wrapping_add(7);
        }
    }
}

impl Iterator for Unpacked<'_> {
    type Item = (i64, i64);

    fn next(&mut self) -> Option<Self::Item> {
        self.next_if(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_parts_add_up_to_the_whole() {
        let (mut random, start) = (fastrand::Rng::with_seed(17), 29_000_000 * MINUTE);
        for _ in 0..200 {
            let (mut whole, mut parts) = (Tallies::new(), [Tallies::new(), Tallies::new()]);
            for _ in 0..random.usize(..300) {
                let (series, at) =
                    (1 << random.u32(..31), start + (random.i64(0..MINUTE) >> random.u32(..27)));
                let [duration, first_token] =
                    [(); 2].map(|()| random.bool().then(|| random.u32(..) >> random.u32(..32)));
                for tallies in [&mut whole, &mut parts[random.usize(..2)]] {
                    tallies.entry(series).or_default().add(at, duration, first_token);
                }
            }
            let mut sum = Tallies::new();
            parts.iter().for_each(|part| PackedMinute::new(start, part).add_to(&mut sum));
            whole.values_mut().flat_map(Tally::sums_mut).for_each(|sum| *sum = Default::default());
            assert_eq!(sum, whole);
        }
    }

    #[test]
    fn events_survive_packing() {
        let event = |kind, worker: Option<&str>, values| SingleEvent {
            kind,
            at: 1 << 51,
            seq: 0,
            series: 7,
            worker: worker.map(Into::into),
            values: event_values(values),
        };
        let events = [
            event(Kind::Error, Some("a"), [Some((1 << 62) - 1), Some(0), None]),
            event(Kind::Decision, None, [None, None, Some(1)]),
            event(Kind::Unanswered, Some("b"), [None; 3]),
        ];
        let (packed, workers) = pack_events(&events);
        assert_eq!(unpack_events(&packed, &workers).unwrap(), events);
    }
}
