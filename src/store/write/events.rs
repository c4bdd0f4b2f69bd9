//! Writes a batch's events: their series, their counts and their rows.

use std::cmp::Reverse;

use rusqlite::{Connection, OptionalExtension};

use super::batch::Batch;
use super::counts::CountWrite;
use super::interner::{Addition, SeriesInterner};
use super::outbox::Outbox;
use super::retention::SizeGuard;
use crate::clock::{HOUR, Micros};
use crate::event::name::OTHER;
use crate::store::Result;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::series::Moment;
use crate::store::schema::tables::EventTable;

/// Rows an INSERT, largest first. Many at once spare SQLite most of its work for each statement.
const STATEMENT_ROWS: [usize; 3] = [128, 8, 1];
/// Worker names on events within an hour or two. Past this, new ones become `other`.
const MAX_WORKER_NAMES: i64 = 4096;

pub(crate) struct EventWrite<'a> {
    pub sql: &'a Connection,
    pub batch: &'a Batch,
    pub guard: &'a mut SizeGuard,
    /// The name for events that name no worker.
    pub own_name: Option<&'a str>,
    pub now: Micros,
}

/// What a batch's own numbers are called in the store.
struct Ids {
    first_seq: i64,
    series: Vec<i64>,
    workers: Vec<i64>,
}

impl EventWrite<'_> {
    pub(crate) fn write(mut self, metadata: &mut StoreMetadata) -> Result<()> {
        let batch = self.batch;
        let first_seq = metadata.take_seq(batch.events);
        let ids = Ids { first_seq, series: self.series(first_seq)?, workers: self.workers()? };
        if let Some(outbox) = Outbox::find(self.sql)? {
            outbox.add(batch, first_seq, &ids.series, &ids.workers)?;
        }
        let mut counts = CountWrite::new(self.sql)?;
        batch
            .minutes()
            .try_for_each(|(series, minute, tally)| counts.add(minute, ids.series[series], tally, false))?;
        counts.finish()?;
        self.guard.wrote(self.sql, batch.minutes().count(), self.now)?;
        EventTable::ALL.into_iter().try_for_each(|table| self.insert(table, &ids))?;

        let newest = batch.series.values().flat_map(|sum| sum.newest.iter()).map(|moment| moment.at).max();
        metadata.active = metadata.active.max(newest.unwrap_or(0));
        let shed: i64 = batch.workers.values().map(|activity| activity.shed).sum();
        if shed > 0 {
            (metadata.shed, metadata.last_shed) = (metadata.shed + shed, Some(self.now));
        }
        Ok(())
    }

    fn series(&self, first_seq: i64) -> Result<Vec<i64>> {
        let mut additions: Vec<_> = self.batch.series.values().map(|_| Addition::default()).collect();
        for (series, _, tally) in self.batch.minutes() {
            additions[series].latency.add_buckets(tally);
        }
        let mut interner = SeriesInterner::new(self.sql, self.now);
        let ids =
            self.batch.series.iter().zip(additions).map(|((key, sum), Addition { mut latency, .. })| {
                if sum.total == 0 {
                    return Ok(0);
                }
                (latency.duration.sum_ms, latency.first_token.sum_ms) = (sum.duration_ms, sum.first_token_ms);
                let newest = sum
                    .newest
                    .iter()
                    .map(|moment| Moment { seq: first_seq + moment.seq, ..moment })
                    .collect();
                interner.add(key.borrowed(), &Addition { events: sum.total, newest, latency })
            });
        ids.collect()
    }

    fn workers(&self) -> Result<Vec<i64>> {
        let ids = self.batch.workers.iter().map(|(name, activity)| {
            let name = if name.is_empty() { self.own_name } else { Some(&**name) };
            name.filter(|_| activity.has_rows).map_or(Ok(0), |name| self.worker_id(name))
        });
        ids.collect()
    }

    fn worker_id(&self, name: &str) -> Result<i64> {
        let mut find =
            self.sql.prepare_cached("SELECT id FROM _worker_names WHERE name = ? AND until_us >= ?")?;
        if let Some(id) = find.query_row((name, self.now), |row| row.get(0)).optional()? {
            return Ok(id);
        }
        let mut count = self.sql.prepare_cached("SELECT count(*) FROM _worker_names WHERE until_us >= ?")?;
        if name != OTHER && count.query_one([self.now], |row| row.get::<_, i64>(0))? >= MAX_WORKER_NAMES {
            return self.worker_id(OTHER);
        }
        // Reserved an hour ahead, so that most commits leave this table alone.
        let mut reserve = self.sql.prepare_cached(
            "INSERT INTO _worker_names (name, until_us) VALUES (?, ?)
             ON CONFLICT DO UPDATE SET until_us = excluded.until_us RETURNING id",
        )?;
        Ok(reserve.query_one((name, self.now + HOUR), |row| row.get(0))?)
    }

    fn insert(&mut self, table: EventTable, ids: &Ids) -> Result<()> {
        let (mut rest, columns) = (self.batch.rows(table), table.columns().collect::<Vec<_>>());
        for size in STATEMENT_ROWS {
            if rest.len() < size {
                continue;
            }
            // OR FAIL needs no statement journal; a failure rolls back the whole write anyway.
            let mut insert =
                self.sql.prepare_cached(&format!("INSERT OR FAIL {}", table.insert_rows(size)))?;
            while let Some(chunk) = rest.split_off(..size) {
                let mut position = 0;
                for Reverse(row) in chunk {
                    let (series, worker) =
                        (ids.series[usize::from(row.series)], ids.workers[usize::from(row.worker)]);
                    let common = [row.at, ids.first_seq + i64::from(row.number), series, worker].map(Some);
                    for value in
                        common.into_iter().chain(columns.iter().map(|&column| row.values.get(column)))
                    {
                        position += 1;
                        insert.raw_bind_parameter(position, value)?;
                    }
                }
                insert.raw_execute()?;
                self.guard.wrote(self.sql, size, self.now)?;
            }
        }
        Ok(())
    }
}
