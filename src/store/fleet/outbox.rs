//! What waits to be shipped to a fleet. Each commit adds to the open batch, and a closed batch never changes.
//!
//! So a batch can be sent again and again under one number, and while PostgreSQL is away the counts merge.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::LazyLock;

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use crate::clock::{MINUTE, Micros, micros};
use crate::event::Kind;
use crate::store::Result;
use crate::store::file::paths::FileId;
use crate::store::read::view::View;
use crate::store::schema::counts::marks;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::policy::CAP;
use crate::store::schema::tables::{Column, EventTable};
use crate::store::write::counts::MinuteWrite;
use crate::store::write::placed::{Placed, PlacedRow};

/// The source of what a store held before it first shipped. A fleet takes that once, whichever copy sends it.
pub(crate) const HISTORY: i64 = 0;
pub(crate) const TABLES: [&str; 4] = ["_outbox_counts", "_outbox_events", "_outbox_records", "_outbox"];
const HISTORY_RECORDS: i64 = 20_000;
/// History enters the outbox in steps of this many minutes, until it has so many rows.
const HISTORY_STEP: (i64, usize) = (10, 1000);
/// A generous guess, by which the outbox is held to a quarter of the store's size limit.
const ROW_BYTES: i64 = 256;

/// The tables whose rows are shipped, with their kind. Routine answers are only counted.
pub(crate) const SHIPPED: [(EventTable, Kind); 3] = [
    (EventTable::Errors, Kind::Error),
    (EventTable::Fallbacks, Kind::Decision),
    (EventTable::Unanswered, Kind::Unanswered),
];

/// The outbox of a store that ships.
pub(crate) struct FleetOutbox<'a> {
    sql: &'a Connection,
    pub open_batch: i64,
    history_minute: i64,
}

impl<'a> FleetOutbox<'a> {
    pub(crate) fn find(sql: &'a Connection) -> Result<Option<Self>> {
        let mut query = sql.prepare_cached("SELECT batch, history_minute FROM _shipping")?;
        let outbox =
            |row: &rusqlite::Row<'_>| Ok(Self { sql, open_batch: row.get(0)?, history_minute: row.get(1)? });
        Ok(query.query_row([], outbox).optional()?)
    }

    /// Makes a store ship, beginning with all that it holds.
    pub(crate) fn find_or_start(sql: &'a Connection, metadata: &StoreMetadata, now: Micros) -> Result<Self> {
        if let Some(outbox) = Self::find(sql)? {
            return Ok(outbox);
        }
        let mut outbox = Self { sql, open_batch: now, history_minute: i64::MAX / MINUTE };
        sql.execute(
            "INSERT INTO _shipping (batch, history_minute) VALUES (?, ?)",
            [now, outbox.history_minute],
        )?;
        sql.execute("INSERT INTO _outbox (batch, source) VALUES (?, ?)", [now, HISTORY])?;
        sql.execute(
            "INSERT INTO _outbox_records SELECT ?, kind, key, body FROM _records ORDER BY at_us DESC LIMIT ?",
            [now, HISTORY_RECORDS],
        )?;
        for (table, kind) in SHIPPED {
            let copy = format!(
                "INSERT INTO _outbox_events (batch, kind, at_us, seq, series, worker, client, {})
                 SELECT ?, ?, at_us, seq, series, (SELECT name FROM _worker_names WHERE id = worker), {}, {}
                 FROM {} ORDER BY at_us DESC, seq DESC LIMIT ?",
                Column::list(),
                table.select_client(),
                table.select_all(),
                table.name()
            );
            sql.execute(&copy, (now, kind, CAP + 1))?;
        }
        outbox.add_history(now, metadata, now)?;
        outbox.open_next(now)?;
        Ok(outbox)
    }

    /// Adds the next older minutes to the history's batch. Says whether there were any.
    pub(crate) fn add_history(&mut self, batch: i64, metadata: &StoreMetadata, now: Micros) -> Result<bool> {
        let view = View::live(self.sql, metadata.clone());
        let oldest = view.counted()?.map_or(i64::MAX, |counted| counted.start / MINUTE);
        let (mut write, mut rows, mut written) = (self.counts(batch)?, 0, Ok(()));
        while self.history_minute > oldest && rows < HISTORY_STEP.1 {
            let start = self.history_minute.min(now / MINUTE) - HISTORY_STEP.0;
            view.minutes(&(start * MINUTE..self.history_minute * MINUTE), |at, series, tally| {
                written = std::mem::replace(&mut written, Ok(()))
                    .and_then(|()| write.add(at / MINUTE, series, tally));
                rows += 1;
            })?;
            self.history_minute = start;
        }
        written?;
        self.set_history_minute(if self.history_minute > oldest { self.history_minute } else { 0 })?;
        Ok(rows > 0)
    }

    pub(crate) fn set_history_minute(&mut self, minute: i64) -> Result<()> {
        self.history_minute = minute;
        self.sql.prepare_cached("UPDATE _shipping SET history_minute = ?")?.execute([minute])?;
        Ok(())
    }

    /// Closes the open batch. Numbers follow the clock, so a store that is restored does not use one twice.
    pub(crate) fn open_next(&mut self, now: Micros) -> Result<()> {
        let closed = self.open_batch;
        self.open_batch = now.max(closed + 1);
        self.sql.prepare_cached("UPDATE _shipping SET batch = ?")?.execute([self.open_batch])?;
        let mut open = self.sql.prepare_cached("INSERT INTO _outbox (batch, source) VALUES (?, ?)")?;
        open.execute([self.open_batch, self.source()])?;
        self.remove_if_empty(closed)
    }

    /// A fleet takes a source's batches only in order, so no two copies of a store may share one.
    /// Nothing on a disk tells it from its clone, so each process draws its own.
    fn source(&self) -> i64 {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let file = self.sql.path().and_then(|path| FileId::at(Path::new(path)));
        SEED.hash_one((std::process::id(), format!("{file:?}"))) as i64 | 1
    }

    /// Drops the oldest single events of a long wait. They are still counted.
    fn trim_events(&self, max_bytes: i64) -> Result<()> {
        let one_batch = SHIPPED.len() as i64 * (CAP + 1);
        let mut trim = self.sql.prepare_cached(
            "DELETE FROM _outbox_events WHERE batch <= (SELECT batch FROM _outbox_events ORDER BY batch DESC LIMIT 1 OFFSET ?)",
        )?;
        Ok(trim.execute([(max_bytes / 8 / ROW_BYTES).max(one_batch)]).map(drop)?)
    }

    pub(crate) fn is_empty(&self, batch: i64) -> Result<bool> {
        let mut query = self.sql.prepare_cached(
            "SELECT 1 FROM _outbox_counts WHERE batch = ?1 UNION ALL SELECT 1 FROM _outbox_events WHERE batch = ?1
             UNION ALL SELECT 1 FROM _outbox_records WHERE batch = ?1",
        )?;
        Ok(!query.exists([batch])?)
    }

    pub(crate) fn remove_if_empty(&self, batch: i64) -> Result<()> {
        if self.is_empty(batch)? {
            self.sql.prepare_cached("DELETE FROM _outbox WHERE batch = ?")?.execute([batch])?;
        }
        Ok(())
    }

    /// Adds a batch's counts and its newest rows.
    pub(crate) fn add(&self, placed: &Placed<'_>) -> Result<()> {
        let mut counts = self.counts(self.open_batch)?;
        // Older minutes are left out, since the history's batch will bring them.
        for count in placed.minutes().filter(|count| count.minute >= self.history_minute) {
            counts.add(count.minute, count.series, count.tally)?;
        }
        for (table, kind) in SHIPPED {
            let mut rows: Vec<_> = placed.rows(table).collect();
            if rows.is_empty() {
                continue;
            }
            rows.sort_unstable_by_key(|row| Reverse(row.moment));
            let columns = format!("batch, kind, at_us, seq, series, worker, client, {}", Column::list());
            let mut insert = self.sql.prepare_cached(&format!(
                "INSERT INTO _outbox_events ({columns}) VALUES ({})",
                marks(&columns)
            ))?;
            for PlacedRow { moment, series, worker, client, values } in
                rows.into_iter().take(CAP as usize + 1)
            {
                let common = [self.open_batch, kind as i64, moment.at, moment.seq, series].map(Value::from);
                let names = [worker, client].map(|name| name.map(|name| name.text.to_owned()).into());
                let values =
                    Column::all().map(|column| values.get(column).filter(|_| table.has(column)).into());
                insert.execute(params_from_iter(common.into_iter().chain(names).chain(values)))?;
            }
            let mut trim = self.sql.prepare_cached(
                "DELETE FROM _outbox_events WHERE batch = ?1 AND kind = ?2 AND (at_us, seq) < (
                   SELECT at_us, seq FROM _outbox_events WHERE batch = ?1 AND kind = ?2
                   ORDER BY at_us DESC, seq DESC LIMIT 1 OFFSET ?3)",
            )?;
            trim.execute((self.open_batch, kind, CAP))?;
        }
        Ok(())
    }

    /// Ends shipping, and forgets what waited.
    pub(crate) fn discard(self) -> Result<()> {
        let mut tables = TABLES.into_iter().chain(["_shipping"]);
        Ok(tables.try_for_each(|table| self.sql.execute_batch(&format!("DELETE FROM {table}")))?)
    }

    fn counts(&self, batch: i64) -> Result<MinuteWrite<'a>> {
        MinuteWrite::new(self.sql, "_outbox_counts", Some(batch))
    }
}

/// Closes the open batch before a writer's first commit. The store may be a copy, whose original has shipped that batch.
pub(crate) fn open(sql: &Connection, metadata: &StoreMetadata, must_ship: bool, now: Micros) -> Result<()> {
    match FleetOutbox::find(sql)? {
        Some(mut outbox) => {
            outbox.open_next(now).and_then(|()| outbox.trim_events(metadata.policy.max_bytes))
        }
        None if must_ship => FleetOutbox::find_or_start(sql, metadata, now).map(drop),
        None => Ok(()),
    }
}

/// Gives up an outbox that nobody has emptied for as long as counts are kept, or that grew too large meanwhile.
/// If the store ships again, the fleet notes the gap.
pub(crate) fn prune(sql: &Connection, metadata: &StoreMetadata) -> Result<()> {
    let Some(outbox) = FleetOutbox::find(sql)? else { return Ok(()) };
    // Each new writer opens a batch, so the oldest one says how long the wait has been. A long history is no wait.
    let mut oldest = sql.prepare_cached("SELECT min(batch) FROM _outbox WHERE source <> ? OR piece = 0")?;
    let waited = metadata.aged
        - oldest.query_one([HISTORY], |row| row.get::<_, Option<i64>>(0))?.unwrap_or(outbox.open_batch);
    let rows = "SELECT (SELECT count(*) FROM _outbox_counts) + (SELECT count(*) FROM _outbox_records)";
    let bytes = || sql.query_one(rows, [], |row| row.get::<_, i64>(0)).map(|rows| rows * ROW_BYTES);
    if waited > 15 * MINUTE
        && (waited > micros(metadata.policy.counts) || bytes()? > metadata.policy.max_bytes / 4)
    {
        outbox.discard()?;
    }
    Ok(())
}
