//! Writes a batch's events: their series, their counts and their rows.

use rusqlite::Connection;

use super::batch::Batch;
use super::counts::{CountWrite, add_worker_minute};
use super::placed::{Placed, PlacedRow};
use super::retention::SizeGuard;
use crate::clock::Micros;
use crate::store::Result;
use crate::store::fleet::outbox::FleetOutbox;
use crate::store::read::view::View;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::tables::EventTable;

/// How many rows one INSERT may take, largest first. Many at once spare SQLite most of its work for each statement.
const STATEMENT_ROWS: [usize; 3] = [128, 8, 1];

pub(crate) struct EventWrite<'a> {
    pub sql: &'a Connection,
    pub batch: &'a Batch,
    pub guard: &'a mut SizeGuard,
    /// The name for events that name no worker.
    pub own_name: Option<&'a str>,
    pub now: Micros,
}

impl EventWrite<'_> {
    pub(crate) fn write(mut self, metadata: &mut StoreMetadata) -> Result<()> {
        let Self { sql, batch, own_name, now, .. } = self;
        let first_seq = metadata.take_seq(batch.events);
        let view = View::live(sql, metadata.clone());
        let placed = Placed::new(&view, batch, first_seq, own_name, now)?;
        if let Some(outbox) = FleetOutbox::find(sql)? {
            outbox.add(&placed)?;
        }
        let mut counts = CountWrite::new(sql)?;
        placed.minutes().try_for_each(|count| counts.add(count.minute, count.series, count.tally, false))?;
        counts.finish(now)?;
        placed
            .worker_minutes()
            .try_for_each(|count| add_worker_minute(sql, count.minute, count.worker, count.tally))?;
        self.guard.wrote(sql, batch.minutes().count() + batch.worker_minutes.len(), now)?;
        EventTable::ALL.into_iter().try_for_each(|table| self.insert(table, placed.rows(table)))?;

        let newest = batch.minutes().filter_map(|count| count.tally.last).max();
        metadata.active = metadata.active.max(newest.unwrap_or(0));
        let shed: i64 = batch.workers.values().map(|activity| activity.shed).sum();
        if shed > 0 {
            (metadata.shed, metadata.last_shed) = (metadata.shed + shed, Some(now));
        }
        Ok(())
    }

    fn insert<'r>(&mut self, table: EventTable, mut rows: impl Iterator<Item = PlacedRow<'r>>) -> Result<()> {
        let (columns, mut waiting) = (table.columns().collect::<Vec<_>>(), Vec::new());
        for size in STATEMENT_ROWS {
            waiting.extend(rows.by_ref().take(size.saturating_sub(waiting.len())));
            if waiting.len() < size {
                continue;
            }
            // OR FAIL needs no statement journal; a failure rolls back the whole write anyway.
            let mut insert =
                self.sql.prepare_cached(&format!("INSERT OR FAIL {}", table.insert_rows(size)))?;
            while waiting.len() >= size {
                let mut position = 0;
                for PlacedRow { moment, series, worker, client, values } in waiting.drain(..size) {
                    let common = [moment.at, moment.seq, series, worker.map_or(0, |name| name.id)].map(Some);
                    let client = table.has_client().then_some(client.map(|name| name.id));
                    for value in
                        common.into_iter().chain(client).chain(columns.iter().map(|&one| values.get(one)))
                    {
                        position += 1;
                        insert.raw_bind_parameter(position, value)?;
                    }
                }
                insert.raw_execute()?;
                self.guard.wrote(self.sql, size, self.now)?;
                waiting.extend(rows.by_ref().take(size));
            }
        }
        Ok(())
    }
}
