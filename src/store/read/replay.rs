//! Feeds stored minutes to a judge, starting from one that a writer saved.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use rusqlite::{OptionalExtension, Row};

use super::view::View;
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND, Span};
use crate::counts::{Tally, WorkerTally};
use crate::event::OwnedKey;
use crate::store::Result;
use crate::store::schema::counts::Coverage;
use crate::store::schema::series::Series;
use crate::store::schema::tables::EventTable;
use crate::text::time::minute_of;
use crate::verdict::{Defaults, Incident, Judge, Minute, RULES_VERSION, SilentCalls};

/// Counts read in one transaction, and in one step of a writer: some milliseconds' work.
pub(crate) const PIECE_ROWS: i64 = 8192;
/// The events of a format 1 minute get their times from the details, if they are no more than this.
const MAX_SHARPENED: i64 = 2000;

static MINUTES_JUDGED: AtomicU64 = AtomicU64::new(0);

/// It grows while this process is busy judging, which tells a long replay from a store that hangs.
pub(crate) fn judging_progress() -> u64 {
    MINUTES_JUDGED.load(Ordering::Relaxed)
}

/// The end of the last minute for which no commit is on its way.
pub(crate) fn finished(now: Micros) -> Micros {
    minute_of(now - 10 * SECOND)
}

/// A judge, and how far it has got.
#[derive(Clone, Default)]
pub(crate) struct Replay {
    pub judge: Judge,
    /// It has had all minutes before this.
    pub at: Micros,
    /// The incidents that closed on the way, oldest first.
    pub closed: Vec<Incident>,
    /// Whether it compares the hosts of a fleet, rather than the workers of a host.
    pub of_hosts: bool,
}

/// By series.
pub(crate) type Keys = HashMap<i64, OwnedKey>;

impl View<'_> {
    /// The time of the newest saved judge that is not after `latest`.
    pub(crate) fn last_saved(&self, latest: Micros) -> Result<Option<Micros>> {
        self.saved_time("max", &(0..latest))
    }

    /// The time of the oldest saved judge from one time through another.
    pub(super) fn first_saved(&self, span: &Span) -> Result<Option<Micros>> {
        self.saved_time("min", span)
    }

    fn saved_time(&self, end: &str, span: &Span) -> Result<Option<Micros>> {
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT {end}(minute) * {MINUTE} FROM _judges
             WHERE minute BETWEEN ? AND ? AND rules = {RULES_VERSION} AND length(state) > 0"
        ))?;
        Ok(query.query_one([span.start / MINUTE, span.end / MINUTE], |row| row.get(0))?)
    }

    /// Starts from the judge that was saved at this time, or from an earlier one if that is damaged, or else from nothing.
    pub(crate) fn replay_from(&self, mut saved: Option<Micros>) -> Result<Replay> {
        let empty = Replay { of_hosts: self.is_mirror()?, ..Replay::default() };
        let mut query = self.sql.prepare_cached("SELECT state FROM _judges WHERE minute = ?")?;
        while let Some(at) = saved {
            let read = |row: &Row<'_>| Ok(row.get_ref(0)?.as_blob().ok().and_then(Judge::from_bytes));
            if let Some(judge) = query.query_one([at / MINUTE], read)? {
                return Ok(Replay { judge, at, ..empty });
            }
            saved = self.last_saved(at - MINUTE)?;
        }
        Ok(empty)
    }

    pub(super) fn is_mirror(&self) -> Result<bool> {
        Ok(self.sql.prepare_cached("SELECT 1 FROM _mirror")?.exists([])?)
    }

    /// The names of a series, unless it has been deleted.
    pub(super) fn key<'a>(&self, series: i64, keys: &'a mut Keys) -> Result<Option<&'a OwnedKey>> {
        Ok(match keys.entry(series) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(place) => Series::key_of(self.sql, series)?.map(|key| &*place.insert(key)),
        })
    }

    /// The start of the first minute from `from` on that has something to judge.
    pub(crate) fn next_minute(&self, from: Micros) -> Result<Option<Micros>> {
        let dropped = Coverage::read(self.sql)?.dropped * MINUTE;
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT min(at) FROM (
               SELECT min(minute) * {MINUTE} AS at FROM _minutes WHERE minute >= max(?1, ?2) / {MINUTE}
               UNION ALL SELECT min(hour) * {HOUR} FROM _hours WHERE hour >= ?1 / {HOUR} AND hour < ?2 / {HOUR}
               UNION ALL SELECT min(at_us) FROM _waiting WHERE at_us >= ?1 AND is_long)"
        ))?;
        let first: Option<Micros> = query.query_one([from, dropped], |row| row.get(0))?;
        Ok(first.map(|first| minute_of(first).max(from)))
    }

    /// How far about this many counts reach from the start of a span, and no further than a week.
    pub(crate) fn reach(&self, span: &Span, rows: i64) -> Result<Micros> {
        let Some(start) = self.next_minute(span.start)? else { return Ok(span.end) };
        let dropped = Coverage::read(self.sql)?.dropped * MINUTE;
        let (table, time, unit, rows, limit) = match start < dropped {
            true => ("_hours", "hour", HOUR, rows / 30, dropped),
            false => ("_minutes", "minute", MINUTE, rows, Micros::MAX),
        };
        let query = format!(
            "SELECT ({time} + 1) * {unit} FROM {table} WHERE {time} >= ? ORDER BY {time} LIMIT 1 OFFSET ?"
        );
        let end =
            self.sql.prepare_cached(&query)?.query_row([start / unit, rows], |row| row.get(0)).optional()?;
        Ok(end.unwrap_or(limit).min(limit).min(start + 7 * DAY).min(span.end))
    }

    /// How far back about this many counts reach from the end of a span. Its start, if it has no more.
    pub(crate) fn reach_back(&self, span: &Span, mut rows: i64) -> Result<Micros> {
        let dropped = Coverage::read(self.sql)?.dropped * MINUTE;
        // A minute of format 1 is read from its details, which cost more.
        let recent = format!("iif(last_us IS NULL, 1 + min(n, {MAX_SHARPENED}) / 8, 1)");
        for (table, time, unit, size, part) in [
            ("_minutes", "minute", MINUTE, &*recent, span.start.max(dropped)..span.end),
            ("_hours", "hour", HOUR, "length(minutes) / 2", span.start..span.end.min(dropped)),
        ] {
            let mut query = self.sql.prepare_cached(&format!(
                "SELECT {time}, {size} FROM {table} WHERE {time} >= ? AND {time} < ? ORDER BY {time} DESC"
            ))?;
            let mut found = query.query([part.start / unit, part.end / unit])?;
            while let Some(row) = found.next()? {
                rows -= row.get::<_, i64>(1)?;
                if rows < 0 {
                    return Ok((row.get::<_, i64>(0)? * unit).max(span.start));
                }
            }
        }
        Ok(span.start)
    }

    /// Feeds the minutes up to `end`, without their events after `until`. It lets no time pass after the last.
    pub(crate) fn feed(
        &self,
        replay: &mut Replay,
        end: Micros,
        until: Micros,
        defaults: &Defaults,
        keys: &mut Keys,
    ) -> Result<()> {
        let span = replay.at..end;
        let silent = self.silent_calls(&span)?;
        let mut workers = Workers::default();
        self.worker_minutes(&span, |minute, name, tally| {
            workers.entry(minute).or_default().push((name.into(), tally))
        })?;
        let mut feeder = Feeder { view: self, replay, until, defaults, keys, workers, silent: &silent };
        let (mut minute, mut counts, mut outcome) = (span.start, Vec::new(), Ok(()));
        self.minutes(&span, |start, series, tally| {
            if start != minute && outcome.is_ok() {
                outcome = feeder.feed(std::mem::replace(&mut minute, start), &mut counts);
            }
            counts.push((series, tally.clone()));
        })?;
        outcome?;
        feeder.feed(minute, &mut counts)?;
        feeder.feed(end, &mut counts)?;
        replay.at = end.max(replay.at);
        Ok(())
    }

    /// Feeds whole minutes, and lets time pass up to their end.
    pub(crate) fn finish(
        &self,
        replay: &mut Replay,
        end: Micros,
        defaults: &Defaults,
        keys: &mut Keys,
    ) -> Result<()> {
        self.feed(replay, end, end, defaults, keys)?;
        replay.judge.advance(end - 1, defaults, &mut replay.closed);
        Ok(())
    }

    fn sharpen(&self, minute: Micros, counts: &mut [(i64, Tally)]) -> Result<()> {
        let mut found = HashMap::<i64, Tally>::default();
        for table in EventTable::ALL {
            let query = format!("SELECT series, at_us FROM {} WHERE at_us >= ? AND at_us < ?", table.name());
            let mut query = self.sql.prepare_cached(&query)?;
            let mut rows = query.query([minute, minute + MINUTE])?;
            while let Some(row) = rows.next()? {
                found.entry(row.get(0)?).or_default().add(row.get(1)?, None, None);
            }
        }
        for (series, tally) in counts {
            if let Some(exact) = found.remove(series).filter(|exact| exact.n == tally.n) {
                (tally.first, tally.last, tally.seconds) = (exact.first, exact.last, exact.seconds);
            }
        }
        Ok(())
    }
}

/// Each worker's tally, by the minute.
type Workers = HashMap<Micros, Vec<(String, WorkerTally)>>;

struct Feeder<'a> {
    view: &'a View<'a>,
    replay: &'a mut Replay,
    until: Micros,
    defaults: &'a Defaults,
    keys: &'a mut Keys,
    workers: Workers,
    /// Those that are not fed yet.
    silent: &'a [SilentCalls],
}

impl Feeder<'_> {
    /// Feeds and clears a minute's counts, after any earlier minutes that have only silent calls.
    fn feed(&mut self, start: Micros, counts: &mut Vec<(i64, Tally)>) -> Result<()> {
        while let Some(earlier) =
            self.silent.first().map(|calls| minute_of(calls.at)).filter(|&at| at < start)
        {
            self.feed_minute(earlier, &[]);
        }
        for &(series, _) in &*counts {
            self.view.key(series, self.keys)?;
        }
        if counts.iter().any(|(_, tally)| tally.seconds.total() < tally.n)
            && counts.iter().map(|(_, tally)| tally.n).sum::<i64>() <= MAX_SHARPENED
        {
            self.view.sharpen(start, counts)?;
        }
        if !counts.is_empty() {
            self.feed_minute(start, counts);
        }
        counts.clear();
        Ok(())
    }

    fn feed_minute(&mut self, start: Micros, counts: &[(i64, Tally)]) {
        MINUTES_JUDGED.fetch_add(1, Ordering::Relaxed);
        let silent;
        (silent, self.silent) =
            self.silent.split_at(self.silent.partition_point(|calls| calls.at < start + MINUTE));
        let counts =
            counts.iter().filter_map(|(series, tally)| Some((self.keys.get(series)?.borrowed(), tally)));
        let workers = &self.workers.remove(&start).unwrap_or_default();
        let Replay { judge, closed, of_hosts, .. } = &mut *self.replay;
        let minute = Minute { start, counts: counts.collect(), workers, of_hosts: *of_hosts, silent };
        judge.feed(&minute, self.until, self.defaults, closed);
    }
}
