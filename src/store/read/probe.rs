//! What a probe needs to know. No query here grows with the store's history.

use rusqlite::{Connection, OptionalExtension};

use crate::clock::{HOUR, Micros, SECOND, SKEW};
use crate::event::OwnedKey;
use crate::store::Result;
use crate::store::file::transaction::read_transaction;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::policy::CAP;
use crate::store::schema::run::{LIVE_FOR, WorkerRun};
use crate::store::schema::series::{Moment, Series};

pub(crate) struct ProbeData {
    pub metadata: StoreMetadata,
    /// The last hour's errors and fallbacks are each counted up to one more than the cap.
    pub errors: i64,
    pub fallbacks: i64,
    /// The time of the oldest error that is counted.
    pub oldest_error: Micros,
    pub last_error: Option<Latest>,
    pub last_decision: Option<Latest>,
    /// The runs that never stopped and were heard from in the last hour or so, in the order of their starts.
    pub runs: Vec<WorkerRun>,
    pub has_had_workers: bool,
    read_at: Micros,
    valid_until: Micros,
}

pub(crate) struct Latest {
    pub moment: Moment,
    pub key: OwnedKey,
    pub status: Option<u16>,
}

impl ProbeData {
    pub(crate) fn read_alone(sql: &Connection, now: Micros) -> Result<Self> {
        read_transaction(sql, || Self::read(sql, now))
    }

    pub(crate) fn read(sql: &Connection, now: Micros) -> Result<Self> {
        let metadata = StoreMetadata::read(sql)?;
        let (errors, oldest_error) = count_last_hour(sql, "_errors", now)?;
        let (fallbacks, oldest_fallback) = count_last_hour(sql, "_fallbacks", now)?;
        // A stalled store judges its workers as of the last commit.
        let earliest_sign = now.min(metadata.committed) - HOUR - LIVE_FOR;
        Ok(Self {
            errors,
            fallbacks,
            oldest_error,
            last_error: latest(sql, &[("_errors", "nullif(diagnostic & 1023, 0)")], now)?,
            last_decision: latest(sql, &[("_answers", "NULL"), ("_fallbacks", "NULL")], now)?,
            runs: WorkerRun::select(
                sql,
                "seen_us >= ? AND stopped_us IS NULL ORDER BY +seq",
                [earliest_sign],
            )?,
            has_had_workers: sql.prepare_cached("SELECT 1 FROM _lives")?.exists([])?,
            metadata,
            read_at: now,
            valid_until: (oldest_error.min(oldest_fallback) + HOUR).min(now + SECOND),
        })
    }

    /// Whether this data still holds at `now`, given that nothing was committed since.
    pub(crate) fn hold_at(&self, now: Micros) -> bool {
        (self.read_at..self.valid_until).contains(&now)
    }
}

/// The count, and the time of the oldest event that it includes.
fn count_last_hour(sql: &Connection, table: &str, now: Micros) -> Result<(i64, Micros)> {
    let window = [now - HOUR, now + SKEW];
    let rows = format!("FROM {table} WHERE at_us > ?1 AND at_us <= ?2");
    // Skipping rows is quicker than counting them, and an incident is when speed matters.
    let mut past_cap =
        sql.prepare_cached(&format!("SELECT at_us {rows} ORDER BY at_us DESC LIMIT 1 OFFSET {CAP}"))?;
    if let Some(oldest) = past_cap.query_row(window, |row| row.get(0)).optional()? {
        return Ok((CAP + 1, oldest));
    }
    let mut count = sql.prepare_cached(&format!("SELECT count(*), coalesce(min(at_us), ?2) {rows}"))?;
    Ok(count.query_one(window, |row| row.try_into())?)
}

/// The newest event by its time. Events from the future were recorded before the clock was set back,
/// so they only count until another is recorded.
fn latest(sql: &Connection, tables: &[(&str, &str)], now: Micros) -> Result<Option<Latest>> {
    let newest_up_to = |limit: Micros| -> Result<Option<Latest>> {
        let mut newest: Option<Latest> = None;
        for (table, status) in tables {
            let mut query = sql.prepare_cached(&format!(
                "SELECT {}, at_us, seq, {status} FROM {table} CROSS JOIN _series ON id = series
                 WHERE at_us <= ? ORDER BY at_us DESC, seq DESC LIMIT 1",
                Series::columns()
            ))?;
            let found = query.query_row([limit], |row| {
                let moment = Moment { at: row.get(Series::WIDTH)?, seq: row.get(Series::WIDTH + 1)? };
                Ok(Latest { moment, key: Series::from_row(row)?.key, status: row.get(Series::WIDTH + 2)? })
            });
            newest = newest.into_iter().chain(found.optional()?).max_by_key(|latest| latest.moment);
        }
        Ok(newest)
    };
    match newest_up_to(Micros::MAX)? {
        Some(future) if future.moment.at > now + SKEW => {
            Ok(newest_up_to(now + SKEW)?.into_iter().chain([future]).max_by_key(|latest| latest.moment.seq))
        }
        newest => Ok(newest),
    }
}
