//! The shipper's side of the outbox: who ships, what comes next, and what may go once it is stored.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rusqlite::{Connection, OptionalExtension};

use super::outbox::{FleetOutbox, HISTORY, TABLES};
use super::rows::{Record, SingleEvent};
use crate::clock::{Micros, SKEW};
use crate::counts::Tally;
use crate::event::{OwnedKey, SeriesKey};
use crate::store::Result;
use crate::store::read::view::View;
use crate::store::schema::counts::{MINUTE_COLUMNS, read_minute};
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::policy::Policy;
use crate::store::schema::series::Series;
use crate::store::schema::tables::{Column, Values};
use crate::store::write::placed::SeriesMinute;
use crate::store::write::writer::{Write, Writer};

/// One piece has at most this many rows of counts, which take about a megabyte of memory.
const PIECE_ROWS: i64 = 1000;
/// One piece has at most this many records, which PostgreSQL stores well within its time for a statement.
const PIECE_RECORDS: i64 = 20_000;

/// Part of a closed batch. The first piece has all its events.
#[derive(Default)]
pub(crate) struct Piece {
    /// Its source, batch and number.
    pub mark: [i64; 3],
    /// The mark of the last piece that was stored, if any was.
    pub last_mark: Vec<i64>,
    pub store_id: String,
    /// The fleet that the store is in, if a process has named one.
    pub fleet: Option<String>,
    pub policy: Policy,
    /// The counts, newest first.
    pub counts: Vec<SeriesMinute>,
    pub events: Vec<SingleEvent>,
    pub records: Vec<Record>,
    pub keys: BTreeMap<i64, OwnedKey>,
    pub routes: BTreeMap<i64, String>,
}

/// What became of a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Shipped {
    Stored,
    /// The fleet has nothing of this store, so it starts over with its history.
    Unknown,
    /// The fleet has lost earlier pieces, and knows it now. This one must be sent again.
    Rewound,
    /// The fleet has had another history of this store.
    Overlaps,
}

/// The right to ship. Shipping twice does no harm, so it only keeps a host to one connection.
#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub holder: i64,
    /// Whether its holder has a connection anyway. The store keeps this in the holder's lowest bit.
    pub also_reads: bool,
    pub until: Micros,
}

impl Lease {
    /// How long the lease has left. One from the far future was taken before the clock was set back.
    pub(crate) fn left(self, now: Micros) -> Micros {
        if self.until - now > SKEW { 0 } else { (self.until - now).max(0) }
    }

    fn read(sql: &Connection) -> Result<Self> {
        let mut query = sql.prepare_cached("SELECT holder, lease_us FROM _shipping")?;
        let (holder, until): (i64, _) =
            query.query_row([], |row| row.try_into()).optional()?.unwrap_or_default();
        Ok(Self { holder: holder >> 1, also_reads: holder & 1 == 1, until })
    }

    fn save(self, sql: &Connection) -> Result<()> {
        sql.prepare_cached("UPDATE _shipping SET holder = ?, lease_us = ?")?
            .execute([self.holder << 1 | i64::from(self.also_reads), self.until])?;
        Ok(())
    }
}

impl Writer {
    pub(crate) fn fleet_name(&mut self) -> Result<Option<String>> {
        self.read(|sql| View::live(sql, StoreMetadata::read(sql)?).fleet_name())
    }

    /// Puts the store in the fleet of this name. A store that was in another starts over, with all that it holds.
    pub(crate) fn join_fleet(&mut self, name: &str) -> Result<()> {
        self.write(|Write { sql, metadata, now, .. }| {
            let is_moving = sql.prepare_cached("SELECT 1 FROM _store WHERE fleet <> ?")?.exists([name])?;
            FleetOutbox::find(sql)?.filter(|_| is_moving).map_or(Ok(()), FleetOutbox::discard)?;
            sql.prepare_cached("UPDATE _store SET fleet = ?")?.execute([name])?;
            FleetOutbox::find_or_start(sql, metadata, now).map(drop)
        })
    }

    pub(crate) fn lease(&mut self) -> Result<Lease> {
        self.read(Lease::read)
    }

    /// Changes the lease as `decide` says, given the present one. Says whether it did.
    pub(crate) fn set_lease(&mut self, decide: impl Fn(Lease, Micros) -> Option<Lease>) -> Result<bool> {
        let mut is_set = false;
        self.write(|Write { sql, metadata, now, .. }| {
            FleetOutbox::find_or_start(sql, metadata, now)?;
            is_set = decide(Lease::read(sql)?, now).map(|lease| lease.save(sql)).transpose()?.is_some();
            Ok(())
        })?;
        Ok(is_set)
    }

    /// Closes the open batch, unless an earlier one still waits. Says whether it did.
    pub(crate) fn close_batch(&mut self) -> Result<bool> {
        let mut is_closed = false;
        self.write(|Write { sql, metadata, now, .. }| {
            let mut outbox = FleetOutbox::find_or_start(sql, metadata, now)?;
            let mut waiting =
                sql.prepare_cached("SELECT 1 FROM _outbox WHERE batch < ? AND (source <> ? OR piece = 0)")?;
            is_closed = !waiting.exists([outbox.open_batch, HISTORY])?;
            if is_closed { outbox.open_next(now) } else { Ok(()) }
        })?;
        Ok(is_closed)
    }

    /// The oldest piece. The history goes first with its workers, and then gives way to newer batches.
    pub(crate) fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.read(|sql| {
            let mut next = sql.prepare_cached(
                "SELECT source, _outbox.batch, piece, last_mark FROM _outbox, _shipping WHERE _outbox.batch < _shipping.batch
                 ORDER BY source = ? AND piece > 0, _outbox.batch LIMIT 1",
            )?;
            let next = next.query_row([HISTORY], |row| row.try_into()).optional()?;
            next.map(|(source, batch, number, last_mark): (_, _, _, String)| {
                let last_mark = serde_json::from_str(&last_mark).unwrap_or_default();
                Piece { mark: [source, batch, number], last_mark, ..Piece::default() }.fill(sql)
            })
            .transpose()
        })
    }

    /// Acts on the answer of the fleet that a piece went to, unless another process has already done so.
    pub(crate) fn settle(&mut self, piece: &Piece, shipped: Shipped, fleet: Option<&str>) -> Result<()> {
        let [source, batch, number] = piece.mark;
        let json = |mark: &[i64]| serde_json::Value::from(mark).to_string();
        self.write(|Write { sql, metadata, now, .. }| {
            let Some(mut outbox) = FleetOutbox::find(sql)? else { return Ok(()) };
            let mut is_next = sql.prepare_cached("SELECT 1 FROM _outbox WHERE batch = ? AND piece = ?")?;
            if !is_next.exists([batch, number])? {
                return Ok(());
            }
            sql.prepare_cached("UPDATE _store SET fleet = ? WHERE fleet IS NULL")?.execute([fleet])?;
            let mut set_mark = sql.prepare_cached("UPDATE _shipping SET last_mark = ?")?;
            let delete = |table: &str| {
                sql.prepare_cached(&format!("DELETE FROM {table} WHERE batch = ?"))?.execute([batch])
            };
            match shipped {
                Shipped::Unknown => {
                    return outbox.discard().and(FleetOutbox::find_or_start(sql, metadata, now).map(drop));
                }
                Shipped::Rewound => return Ok(set_mark.execute([json(&[])]).map(drop)?),
                Shipped::Overlaps => {
                    TABLES.into_iter().try_for_each(|table| delete(table).map(drop))?;
                    return outbox.set_history_minute(0);
                }
                Shipped::Stored => set_mark.execute([json(&piece.mark)])?,
            };
            delete("_outbox_events")?;
            if let Some(Record { kind, key, .. }) = piece.records.last() {
                sql.prepare_cached("DELETE FROM _outbox_records WHERE batch = ? AND (kind, key) <= (?, ?)")?
                    .execute((batch, kind, key))?;
            }
            if let Some(SeriesMinute { minute, series, .. }) = piece.counts.last() {
                sql.prepare_cached(
                    "DELETE FROM _outbox_counts WHERE batch = ? AND (minute, series) >= (?, ?)",
                )?
                .execute((batch, minute, series))?;
            }
            sql.prepare_cached("UPDATE _outbox SET piece = piece + 1 WHERE batch = ?")?.execute([batch])?;
            if source == HISTORY && outbox.is_empty(batch)? {
                outbox.add_history(batch, metadata, now)?;
            }
            outbox.remove_if_empty(batch)
        })
    }
}

impl Piece {
    fn fill(mut self, sql: &Connection) -> Result<Self> {
        let [source, batch, _] = self.mark;
        self.policy = StoreMetadata::read(sql)?.policy;
        (self.store_id, self.fleet) = sql
            .prepare_cached("SELECT coalesce(first_id, id), fleet FROM _store")?
            .query_one([], |row| row.try_into())?;
        self.counts = rows(
            sql,
            &format!(
                "SELECT {} FROM _outbox_counts WHERE batch = ? ORDER BY minute DESC, series DESC LIMIT {PIECE_ROWS}",
                *MINUTE_COLUMNS
            ),
            batch,
            |row| {
                let mut tally = Tally::default();
                read_minute(row, &mut tally).map(|(minute, series)| SeriesMinute { minute, series, tally })
            },
        )?;
        let events = format!(
            "SELECT kind, at_us, seq, series, worker, client, {} FROM _outbox_events WHERE batch = ?",
            Column::list()
        );
        self.events = rows(sql, &events, batch, |row| {
            Ok(SingleEvent {
                kind: row.get(0)?,
                at: row.get(1)?,
                seq: row.get(2)?,
                series: row.get(3)?,
                worker: row.get(4)?,
                client: row.get(5)?,
                values: Values::from_row(row, 6)?,
            })
        })?;
        // Announcements come before workers, which need their routes.
        let records = format!(
            "SELECT kind, key, body FROM _outbox_records WHERE batch = ? ORDER BY kind, key LIMIT {PIECE_RECORDS}"
        );
        self.records = rows(sql, &records, batch, |row| {
            let body = serde_json::from_str(row.get_ref(2)?.as_str()?).unwrap_or_default();
            Ok(Record { kind: row.get(0)?, key: row.get(1)?, body })
        })?;
        for id in
            self.counts.iter().map(|count| count.series).chain(self.events.iter().map(|event| event.series))
        {
            if let Entry::Vacant(entry) = self.keys.entry(id) {
                let key = Series::key_of(sql, id)?;
                entry.insert(key.unwrap_or_else(|| SeriesKey::default().nameless().into()));
            }
        }
        // A heartbeat need not repeat its routes, since its worker's announcement brought them.
        let announced =
            self.records.iter().filter(|record| record.kind == "announcement" || source == HISTORY);
        for id in announced.filter_map(|record| record.body.get("routes")?.as_i64()) {
            if !self.routes.contains_key(&id) {
                self.routes.extend(rows(sql, "SELECT routes FROM _routes WHERE id = ?", id, |row| {
                    Ok((id, row.get(0)?))
                })?);
            }
        }
        Ok(self)
    }
}

fn rows<T>(
    sql: &Connection,
    query: &str,
    param: i64,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(sql.prepare_cached(query)?.query_map([param], read)?.collect::<rusqlite::Result<_>>()?)
}
