//! Prunes by age and by size, in steps too small to hold up other writers.

use rusqlite::{Connection, OptionalExtension};

use super::access::optional;
use super::size::Size;
use super::{counts, judge};
use crate::clock::{DAY, HOUR, MINUTE, Micros, SKEW, micros};
use crate::store::Result;
use crate::store::fleet::outbox;
use crate::store::schema::counts::Coverage;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::run::LIVE_FOR;
use crate::store::schema::tables::{EventTable, NameTable};

/// This many rows are removed at once, which takes about a millisecond.
const STEP_ROWS: i64 = 2048;
/// The file's size is checked each time this many rows have been written.
const CHECK_ROWS: usize = 1024;
/// The longest jump of the clock that retention sits out.
const MAX_CLOCK_JUMP: Micros = 2 * DAY;

/// A table that is pruned from its old end.
struct PrunedTable {
    name: &'static str,
    /// The time column and its tie-breaker. Where that is no number, all rows of one time go together.
    key: (&'static str, &'static str),
    /// The time column's unit.
    unit: Micros,
    /// The newest rows, which always stay.
    keep: i64,
    holds_events: bool,
}

const fn table(
    name: &'static str,
    key: (&'static str, &'static str),
    unit: Micros,
    keep: i64,
) -> PrunedTable {
    PrunedTable { name, key, unit, keep, holds_events: false }
}

fn events(events: EventTable) -> PrunedTable {
    PrunedTable { holds_events: true, ..table(events.name(), BY_TIME, 1, events.always_kept()) }
}

const BY_TIME: (&str, &str) = ("at_us", "seq");
const MINUTES: PrunedTable = table("_minutes", ("minute", "series"), MINUTE, 0);
const WORKER_MINUTES: PrunedTable = table("_worker_minutes", ("minute", "worker"), MINUTE, 0);
const HOURS: PrunedTable = table("_hours", ("hour", "series"), HOUR, 0);
const RUNS: PrunedTable = table("_lives", ("seen_us", "seq"), 1, 0);
const INCIDENTS: PrunedTable = table("_incidents", ("closed_us", "seq"), 1, 0);
const WAITING: PrunedTable = table("_waiting", BY_TIME, 1, 0);
/// A worker that has run for months announced its model only once.
const ANNOUNCEMENTS: PrunedTable = table("_announcements", BY_TIME, 1, 100);

impl PrunedTable {
    /// Removes the oldest rows of the times `from..=to` that lie before `before`, and says whether there were any.
    fn trim(&self, sql: &Connection, (from, to): (Micros, Micros), before: Micros) -> Result<bool> {
        let (Self { name: table, key: (time, tie), .. }, from, to) = (self, from / self.unit, to / self.unit);
        let nth = |order: &str, offset: i64| {
            let query = format!(
                "SELECT {time}, {tie} FROM {table} WHERE {time} BETWEEN ? AND ?
                 ORDER BY {time} {order}, {tie} {order} LIMIT 1 OFFSET ?"
            );
            sql.prepare_cached(&query)?
                .query_row([from, to, offset], |row| {
                    Ok((row.get::<_, i64>(0)?, row.get(1).unwrap_or(i64::MIN)))
                })
                .optional()
        };
        let mut bound = ((before / self.unit).min(to), i64::MIN);
        if nth("ASC", 0)?.is_none_or(|oldest| oldest >= bound) {
            return Ok(false);
        }
        if self.keep > 0 {
            let Some(oldest_kept) = nth("DESC", self.keep - 1)? else { return Ok(false) };
            bound = bound.min(oldest_kept);
        }
        let step = nth("ASC", STEP_ROWS)?.map(|(time, tie)| (time + i64::from(tie == i64::MIN), tie));
        bound = bound.min(step.unwrap_or(bound));
        let mut delete = sql
            .prepare_cached(&format!("DELETE FROM {table} WHERE {time} >= ? AND ({time}, {tie}) < (?, ?)"))?;
        let removed = delete.execute([from, bound.0, bound.1])? as i64;
        if self.holds_events && removed > 0 {
            sql.prepare_cached("UPDATE _store SET pruned = pruned + ?")?.execute([removed])?;
        }
        Ok(removed > 0)
    }
}

/// One step of pruning. Says whether there may be more to do.
pub(crate) fn step(sql: &Connection, metadata: &mut StoreMetadata, now: Micros) -> Result<bool> {
    // A clock that jumps ahead must not age history at a stroke, so this one catches up at double speed.
    let elapsed = (now - metadata.maintained).clamp(0, MINUTE);
    metadata.aged = (metadata.aged + 2 * elapsed).clamp(now - MAX_CLOCK_JUMP, now);
    metadata.maintained = now;
    // The last days of a gateway that has fallen silent are kept for whoever comes to look.
    let present = metadata.aged.min(metadata.active);
    let details = present.saturating_sub(micros(metadata.policy.details));
    let counts = present.saturating_sub(micros(metadata.policy.counts)).min(now - HOUR);
    let past = (0, now + SKEW);
    outbox::prune(sql, metadata)?;
    let mut more = counts::merge(sql, now)?;
    // A day of minutes stays whatever the details' age, and so do those that are not judged yet.
    more |= trim_minutes(sql, now, details.min(present - DAY).min(judge::judged_until(sql)?).max(counts))?;
    let aged = [
        // The newest runs stay as long as the counts, since they alone show when no worker ran.
        (PrunedTable { keep: 1000, ..RUNS }, details.min(now - HOUR - LIVE_FOR)),
        (RUNS, counts.min(now - HOUR - LIVE_FOR)),
        (WAITING, details),
        (HOURS, counts.min(Coverage::read(sql)?.dropped * MINUTE)),
        (ANNOUNCEMENTS, counts),
        (INCIDENTS, counts),
    ];
    for (table, before) in EventTable::ALL.map(|table| (events(table), details)).into_iter().chain(aged) {
        more |= table.trim(sql, past, before)?;
    }
    sql.prepare_cached("DELETE FROM _waiting WHERE NOT is_long AND at_us < ?")?.execute([now - HOUR])?;
    more |= drop_unused_names(sql, now)?;
    let size = Size::read(sql)?;
    if size.used > metadata.policy.max_bytes {
        more |= make_room(sql, now)?;
    }
    // Only a lowered limit leaves so much free space; otherwise freed pages are simply used again.
    if size.file > size.used && size.file - metadata.policy.max_bytes > metadata.policy.max_bytes / 8 {
        sql.prepare_cached("PRAGMA incremental_vacuum(256)")?
            .query_map([], |_| Ok(()))?
            .try_for_each(|step| step)?;
        more = true;
    }
    Ok(more)
}

/// Drops rows of `_minutes` that `_hours` can stand for. No count is lost by that.
fn trim_minutes(sql: &Connection, now: Micros, before: Micros) -> Result<bool> {
    let before = counts::release_oldest_hour(sql, before)?;
    Ok(MINUTES.trim(sql, (0, now + SKEW), before)? | WORKER_MINUTES.trim(sql, (0, now + SKEW), before)?)
}

/// Removes some of what matters least. Says whether there was anything left to remove.
fn make_room(sql: &Connection, now: Micros) -> Result<bool> {
    // Rows from the future were written before the clock was set back, so they are the oldest.
    let trim = |table: PrunedTable, before| -> Result<bool> {
        let future = (now + SKEW + table.unit.max(MINUTE), Micros::MAX);
        Ok(table.trim(sql, future, Micros::MAX)? || table.trim(sql, (0, now + SKEW), before)?)
    };
    let troubles = |before| -> Result<bool> {
        let [fallbacks, unanswered, errors] =
            [EventTable::Fallbacks, EventTable::Unanswered, EventTable::Errors].map(events);
        Ok(trim(WAITING, before)?
            || trim(fallbacks, before)?
            || trim(unanswered, before)?
            || trim(errors, before)?)
    };
    let minutes = |before| -> Result<bool> {
        Ok(trim(WORKER_MINUTES, before)?
            || trim(MINUTES, counts::release_oldest_hour(sql, before)?)?
            || counts::merge(sql, now)?)
    };
    let hours = |before: Micros| trim(HOURS, before.min(Coverage::read(sql)?.dropped * MINUTE));
    let runs = |before| trim(PrunedTable { keep: 1000, ..RUNS }, before);
    // The last day's errors and fallbacks outrank all older history.
    let has_removed = trim(events(EventTable::Answers), Micros::MAX)?
        || runs(now - LIVE_FOR)?
        || trim(PrunedTable { keep: 1000, ..ANNOUNCEMENTS }, Micros::MAX)?
        || minutes(now - DAY)?
        || troubles(now - DAY)?
        || hours(now - DAY)?
        || trim(INCIDENTS, now - DAY)?
        || troubles(Micros::MAX)?
        || minutes(now - HOUR)?
        || hours(now - HOUR)?
        || runs(Micros::MAX)?;
    if has_removed {
        sql.prepare_cached("UPDATE _store SET short_us = ?")?.execute([now])?;
    }
    Ok(has_removed || drop_unused_names(sql, now)?)
}

/// Removes names, retired series and routes that no row refers to.
fn drop_unused_names(sql: &Connection, now: Micros) -> Result<bool> {
    // Before this time there are only the few rows that always stay, so looking through them is quick.
    let mut horizon = now;
    for PrunedTable { name, keep, .. } in EventTable::ALL.map(events) {
        let mut first =
            sql.prepare_cached(&format!("SELECT at_us FROM {name} ORDER BY at_us LIMIT 1 OFFSET {keep}"))?;
        horizon = horizon.min(first.query_row([], |row| row.get(0)).optional()?.unwrap_or(now));
    }
    let referred = |column: &str| {
        let tables = EventTable::ALL.into_iter().filter(|table| column != "client" || table.has_client());
        let select = |table: EventTable| {
            format!("SELECT {column} FROM {} WHERE at_us < ?1 AND {column} NOT NULL", table.name())
        };
        tables.map(select).collect::<Vec<_>>().join(" UNION ALL ")
    };
    let [workers, clients] =
        [(NameTable::Workers, "worker"), (NameTable::Clients, "client")].map(|(names, column)| {
            let (table, referred) = (names.name(), referred(column));
            format!(
                "DELETE FROM {table} WHERE id IN
               (SELECT id FROM {table} WHERE until_us < ?1 AND id NOT IN ({referred}) LIMIT {STEP_ROWS})"
            )
        });
    let series = format!(
        "DELETE FROM _series WHERE id IN
           (SELECT id FROM _series WHERE NOT in_use AND used_us < ?1
              AND used_us < coalesce((SELECT min(minute) * {MINUTE} FROM _minutes), ?1)
              AND used_us < coalesce((SELECT min(hour) * {HOUR} FROM _hours), ?1)
              AND id NOT IN ({}) LIMIT {STEP_ROWS})",
        referred("series")
    );
    let routes =
        "DELETE FROM _routes WHERE NOT EXISTS (SELECT 1 FROM _lives WHERE _lives.routes = _routes.id)
                    AND NOT EXISTS (SELECT 1 FROM _announcements WHERE _announcements.routes = _routes.id)";
    let removed = sql.prepare_cached(&workers)?.execute([horizon])?
        + sql.prepare_cached(&clients)?.execute([horizon])?
        + sql.prepare_cached(&series)?.execute([horizon])?
        + sql.prepare_cached(routes)?.execute([])?;
    Ok(removed > 0)
}

/// Makes room in step with writing, so that no flood outruns the size limit.
#[derive(Default)]
pub(crate) struct SizeGuard {
    pub max_bytes: i64,
    unchecked: usize,
}

impl SizeGuard {
    pub(crate) fn wrote(&mut self, sql: &Connection, rows: usize, now: Micros) -> Result<()> {
        self.unchecked += rows;
        if self.unchecked >= CHECK_ROWS {
            // A few steps outpace the writing. What a lowered limit leaves over is for `step`.
            for _ in 0..4 * (std::mem::take(&mut self.unchecked) / CHECK_ROWS) {
                if Size::read(sql)?.used <= self.max_bytes || !optional(sql, || make_room(sql, now))? {
                    break;
                }
            }
        }
        Ok(())
    }
}
