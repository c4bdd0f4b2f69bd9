//! Adds counts to the store, and merges finished minutes into their hours and their series' totals.

use std::collections::BTreeMap;
use std::ops::Range;

use rusqlite::{CachedStatement, Connection, OptionalExtension, params_from_iter};

use super::totals::Totals;
use crate::clock::{HOUR, MINUTE, Micros};
use crate::counts::{Tally, WorkerTally};
use crate::store::Result;
use crate::store::schema::counts::{
    Coverage, HOUR_COLUMNS, HourTally, MINUTE_COLUMNS, MINUTES_PER_HOUR, WORKER_COLUMNS, add_worker_row,
    marks, minute_values, read_minute,
};

/// This many rows of `_minutes` are merged at once, which takes a few milliseconds.
const MERGE_ROWS: usize = 4096;

/// Tallies, keyed by hour and series.
type Hours = BTreeMap<(i64, i64), HourTally>;

/// Adds counts. A late one goes to whichever tables cover its minute.
pub(crate) struct CountWrite<'a> {
    sql: &'a Connection,
    coverage: Coverage,
    minutes: MinuteWrite<'a>,
    hours: Hours,
    totals: Totals,
}

impl<'a> CountWrite<'a> {
    pub(crate) fn new(sql: &'a Connection) -> Result<Self> {
        let minutes = MinuteWrite::new(sql, "_minutes", None)?;
        Ok(Self {
            sql,
            coverage: Coverage::read(sql)?,
            minutes,
            hours: Hours::new(),
            totals: Totals::default(),
        })
    }

    /// With `is_new`, the caller knows that the minute has no row of this series yet.
    pub(crate) fn add(&mut self, minute: i64, series: i64, tally: &Tally, is_new: bool) -> Result<()> {
        if minute < self.coverage.totaled {
            self.totals.add(minute, series, tally);
        }
        if minute < self.coverage.merged {
            self.hours.entry((minute / MINUTES_PER_HOUR, series)).or_default().add_minute(minute, tally);
        }
        match minute >= self.coverage.dropped {
            true if is_new => self.minutes.set(minute, series, tally),
            true => self.minutes.add(minute, series, tally),
            false => Ok(()),
        }
    }

    pub(crate) fn finish(self, now: Micros) -> Result<()> {
        self.totals.save(self.sql, now)?;
        add_hours(self.sql, self.hours)
    }
}

/// Adds tallies to `_minutes`, or to one batch of a table like it.
pub(crate) struct MinuteWrite<'a> {
    find: CachedStatement<'a>,
    save: CachedStatement<'a>,
    batch: Option<i64>,
    sum: Tally,
}

impl<'a> MinuteWrite<'a> {
    pub(crate) fn new(sql: &'a Connection, table: &str, batch: Option<i64>) -> Result<Self> {
        let (filter, column) = if batch.is_some() { (" AND batch = ?", ", batch") } else { ("", "") };
        let find = format!("SELECT {} FROM {table} WHERE minute = ? AND series = ?{filter}", *MINUTE_COLUMNS);
        let columns = MINUTE_COLUMNS.clone() + column;
        let save = format!("REPLACE INTO {table} ({columns}) VALUES ({})", marks(&columns));
        Ok(Self {
            find: sql.prepare_cached(&find)?,
            save: sql.prepare_cached(&save)?,
            batch,
            sum: Tally::default(),
        })
    }

    pub(crate) fn add(&mut self, minute: i64, series: i64, tally: &Tally) -> Result<()> {
        let (mut sum, key) = (std::mem::take(&mut self.sum), [minute, series].into_iter().chain(self.batch));
        match self.find.query_row(params_from_iter(key), |row| read_minute(row, &mut sum)).optional()? {
            Some(_) => {
                sum.merge(tally);
                self.set(minute, series, &sum)?;
            }
            None => self.set(minute, series, tally)?,
        }
        self.sum = sum;
        Ok(())
    }

    fn set(&mut self, minute: i64, series: i64, sum: &Tally) -> Result<()> {
        self.save.execute(params_from_iter(
            minute_values(minute, series, sum).chain(self.batch.map(Into::into)),
        ))?;
        Ok(())
    }
}

/// Adds to the counts of one worker, or in a mirror of one host.
pub(crate) fn add_worker_minute(
    sql: &Connection,
    minute: i64,
    worker: &str,
    tally: &WorkerTally,
) -> Result<()> {
    let mut sum = tally.clone();
    sql.prepare_cached(&format!(
        "SELECT {WORKER_COLUMNS} FROM _worker_minutes WHERE minute = ? AND worker = ?"
    ))?
    .query_row((minute, worker), |row| add_worker_row(row, &mut sum))
    .optional()?;
    let [answered, failed, lost] = sum.parts().map(|counts| counts.pack());
    sql.prepare_cached(&format!("REPLACE INTO _worker_minutes ({WORKER_COLUMNS}) VALUES (?, ?, ?, ?, ?)"))?
        .execute((answered, failed, lost, minute, worker))?;
    Ok(())
}

/// Adds some finished minutes to the totals, and copies some of finished hours. Says whether there are more.
pub(crate) fn merge(sql: &Connection, now: Micros) -> Result<bool> {
    let before = Coverage::read(sql)?;
    let (mut totals, mut hours, mut end) = (Totals::default(), Hours::new(), now / MINUTE);
    if before.totaled > end {
        // The store was migrated, or the clock set back. The totals then take all that there is.
        let mut newest = sql.prepare_cached("SELECT coalesce(max(minute), 0) FROM _minutes")?;
        end = end.max(before.merged).max(newest.query_one([], |row| row.get::<_, i64>(0))? + 1);
    }
    let totaled =
        some_minutes(sql, before.totaled..end, |minute, series, tally| totals.add(minute, series, tally))?;
    // An hour is merged a minute after its end, so that commits on their way do not count as late.
    let hours_end = ((now - MINUTE) / HOUR * MINUTES_PER_HOUR).min(totaled).max(before.merged);
    let merged = some_minutes(sql, before.merged..hours_end, |minute, series, tally| {
        hours.entry((minute / MINUTES_PER_HOUR, series)).or_default().add_minute(minute, tally);
    })?;
    totals.save(sql, now)?;
    add_hours(sql, hours)?;
    Coverage { totaled, merged, ..before }.save(sql)?;
    Ok(totaled < end || merged < hours_end)
}

/// Visits the counts of the first few of these minutes, and returns the minute that comes next.
fn some_minutes(
    sql: &Connection,
    minutes: Range<i64>,
    mut visit: impl FnMut(i64, i64, &Tally),
) -> Result<i64> {
    let mut query = sql.prepare_cached(&format!(
        "SELECT {} FROM _minutes WHERE minute >= ? AND minute < ? ORDER BY minute",
        *MINUTE_COLUMNS
    ))?;
    let (mut rows, mut tally) = (query.query([minutes.start, minutes.end])?, Tally::default());
    let (mut count, mut last_minute) = (0, 0);
    while let Some(row) = rows.next()? {
        let (minute, series) = read_minute(row, &mut tally)?;
        if count >= MERGE_ROWS && minute != last_minute {
            return Ok(minute);
        }
        visit(minute, series, &tally);
        (count, last_minute) = (count + 1, minute);
    }
    Ok(minutes.end)
}

/// Lets `_hours` stand for the oldest hour of `_minutes`, if that is merged and ends by `before`.
/// Returns the time before which rows of `_minutes` may be deleted.
pub(crate) fn release_oldest_hour(sql: &Connection, before: Micros) -> Result<Micros> {
    let mut coverage = Coverage::read(sql)?;
    let oldest: Option<i64> =
        sql.prepare_cached("SELECT min(minute) FROM _minutes")?.query_one([], |row| row.get(0))?;
    let end = oldest.map(|minute| (minute / MINUTES_PER_HOUR + 1) * MINUTES_PER_HOUR);
    if let Some(end) =
        end.filter(|&end| end > coverage.dropped && end <= coverage.merged.min(before / MINUTE))
    {
        coverage.dropped = end;
        coverage.save(sql)?;
    }
    Ok(coverage.dropped * MINUTE)
}

fn add_hours(sql: &Connection, hours: Hours) -> Result<()> {
    let columns = &*HOUR_COLUMNS;
    for ((hour, series), mut sum) in hours {
        sql.prepare_cached(&format!("SELECT {columns} FROM _hours WHERE hour = ? AND series = ?"))?
            .query_row([hour, series], |row| sum.add_row(row))
            .optional()?;
        sql.prepare_cached(&format!("REPLACE INTO _hours ({columns}) VALUES ({})", marks(columns)))?
            .execute(params_from_iter(sum.values(hour, series)))?;
    }
    Ok(())
}
