//! The tables of counts, and which times each of them covers.
//!
//! Commits write to `_minutes`. Finished minutes are added to the totals in `_series`, and finished hours are copied
//! to `_hours`. Old rows of `_minutes` are then dropped.

use std::sync::LazyLock;

use rusqlite::types::Value;
use rusqlite::{Connection, Row};

use crate::clock::{HOUR, MINUTE, Micros};
use crate::counts::{Counts, Tally, WorkerTally};
use crate::store::Result;

pub(crate) const MINUTES_PER_HOUR: i64 = HOUR / MINUTE;

/// What events reported. A minute, an hour and a series' running totals all end in these columns.
pub(crate) static MEASURE_COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("retry_us, sums, {}", Tally::BUCKETS.join(", ")));
pub(crate) static MINUTE_COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("minute, series, n, seconds, {}, first_us, last_us", *MEASURE_COLUMNS));
pub(crate) static HOUR_COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("hour, series, n, minutes, {}", *MEASURE_COLUMNS));
pub(crate) const WORKER_COLUMNS: &str = "answered, failed, lost, minute, worker";

/// Where the measures begin in the row of a minute or an hour, and how many there are.
const MEASURES_AT: usize = 4;
pub(crate) const MEASURES: usize = 2 + Tally::BUCKETS.len();

/// Which times each table of counts covers, in Unix minutes.
#[derive(Clone, Copy)]
pub(crate) struct Coverage {
    /// The totals in `_series` have all counts before this.
    pub totaled: i64,
    /// `_hours` has all counts before this. It is never after `totaled`.
    pub merged: i64,
    /// `_minutes` has all counts from this on. It starts an hour, and is never after `merged`.
    pub dropped: i64,
}

impl Coverage {
    pub(crate) fn read(sql: &Connection) -> Result<Self> {
        let mut query =
            sql.prepare_cached("SELECT totaled_minute, merged_minute, dropped_minute FROM _store")?;
        Ok(query.query_one([], |row| {
            Ok(Self { totaled: row.get(0)?, merged: row.get(1)?, dropped: row.get(2)? })
        })?)
    }

    pub(crate) fn save(self, sql: &Connection) -> Result<()> {
        let mut update = sql
            .prepare_cached("UPDATE _store SET totaled_minute = ?, merged_minute = ?, dropped_minute = ?")?;
        update.execute([self.totaled, self.merged, self.dropped])?;
        Ok(())
    }
}

/// A row of `_hours`.
#[derive(Default)]
pub(crate) struct HourTally {
    /// The events, counted by the minute of the hour.
    pub minutes: Counts,
    /// Only the measures of this tally are set.
    pub measures: Tally,
}

impl HourTally {
    pub(crate) fn add_minute(&mut self, minute: i64, tally: &Tally) {
        self.minutes.add((minute % MINUTES_PER_HOUR) as u16, tally.n);
        self.measures.merge_measures(tally);
    }

    /// Adds a row of [`HOUR_COLUMNS`].
    pub(crate) fn add_row(&mut self, row: &Row<'_>) -> rusqlite::Result<()> {
        self.minutes.add_packed(row.get_ref(3)?.as_str()?);
        add_measures(row, MEASURES_AT, &mut self.measures)
    }

    /// The values of [`HOUR_COLUMNS`].
    pub(crate) fn values(&self, hour: i64, series: i64) -> impl Iterator<Item = Value> {
        let counts = [hour.into(), series.into(), self.minutes.total().into(), self.minutes.pack().into()];
        counts.into_iter().chain(measure_values(&self.measures))
    }
}

/// The values of [`MINUTE_COLUMNS`].
pub(crate) fn minute_values(minute: i64, series: i64, tally: &Tally) -> impl Iterator<Item = Value> {
    let counts = [minute.into(), series.into(), tally.n.into(), tally.seconds.pack().into()];
    let times = [tally.first, tally.last].map(|at| at.map(|at| at - minute * MINUTE).into());
    counts.into_iter().chain(measure_values(tally)).chain(times)
}

/// The values of [`MEASURE_COLUMNS`].
pub(crate) fn measure_values(tally: &Tally) -> impl Iterator<Item = Value> {
    let buckets = tally.buckets().map(|counts| counts.pack().into());
    [tally.retry_at.into(), tally.pack_sums().into()].into_iter().chain(buckets)
}

/// Adds [`MEASURE_COLUMNS`], which begin at this column of the row.
pub(crate) fn add_measures(row: &Row<'_>, first: usize, tally: &mut Tally) -> rusqlite::Result<()> {
    tally.retry_at = tally.retry_at.max(row.get(first)?);
    tally.add_packed_sums(row.get_ref(first + 1)?.as_str()?);
    add_packed(row, first + 2, tally.buckets_mut())
}

/// Replaces `tally` with a row of [`MINUTE_COLUMNS`], and returns the row's minute and series.
pub(crate) fn read_minute(row: &Row<'_>, tally: &mut Tally) -> rusqlite::Result<(i64, i64)> {
    let (minute, series) = read_total(row, tally)?;
    let time = |column| row.get(column).map(|offset: Option<Micros>| Some(minute * MINUTE + offset?));
    (tally.first, tally.last) = (time(MEASURES_AT + MEASURES)?, time(MEASURES_AT + MEASURES + 1)?);
    tally.seconds.add_packed(row.get_ref(3)?.as_str()?);
    Ok((minute, series))
}

/// Replaces `tally` with the count and the measures of a minute or an hour, and returns the row's time and series.
pub(crate) fn read_total(row: &Row<'_>, tally: &mut Tally) -> rusqlite::Result<(i64, i64)> {
    tally.clear();
    tally.n = row.get(2)?;
    add_measures(row, MEASURES_AT, tally)?;
    Ok((row.get(0)?, row.get(1)?))
}

/// Adds a row of [`WORKER_COLUMNS`].
pub(crate) fn add_worker_row(row: &Row<'_>, tally: &mut WorkerTally) -> rusqlite::Result<()> {
    add_packed(row, 0, tally.parts_mut())
}

/// One `?` for each of a list of columns.
pub(crate) fn marks(columns: &str) -> String {
    format!("?{}", ", ?".repeat(columns.matches(',').count()))
}

fn add_packed<const N: usize>(row: &Row<'_>, first: usize, counts: [&mut Counts; N]) -> rusqlite::Result<()> {
    for (column, counts) in (first..).zip(counts) {
        counts.add_packed(row.get_ref(column)?.as_str()?);
    }
    Ok(())
}
