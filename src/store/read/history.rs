//! What a look back needs: counts by the minute, workers, announcements, and a few details to sharpen times.

use std::ops::Range;
use std::sync::Arc;

use rusqlite::OptionalExtension;

use super::reader::Reader;
use super::view::View;
use crate::clock::{Clock, Micros};
use crate::event::{Kind, Routing, Tracks};
use crate::store::Result;
use crate::store::schema::routing;
use crate::store::schema::run::WorkerRun;
use crate::store::schema::series::Moment;
use crate::store::schema::tables::EventTable;
use crate::verdict::SilentCalls;

pub(crate) struct Announcement {
    pub at: Micros,
    pub run: Option<i64>,
    pub worker: Option<String>,
    pub routing: Arc<Routing>,
    /// Whether the worker's run began with this announcement.
    pub is_start: bool,
}

impl Reader {
    /// The time to judge workers by: now, unless no heartbeat can have reached the store since an earlier one.
    pub(crate) fn present(&self, clock: &Clock) -> Result<Micros> {
        if let Some(copied) = self.view(|view| Result::<_>::Ok(view.copied()))? {
            return Ok(copied);
        }
        Ok(self.probe(clock)?.present())
    }
}

impl View<'_> {
    /// When the store was copied, if this is a snapshot or a copy.
    pub(crate) fn copied(&self) -> Option<Micros> {
        self.is_copy.then(|| self.metadata.snapshot.unwrap_or(self.metadata.committed))
    }

    /// The times of the newest error or decision and of the newest start or announcement, neither after `limit`.
    pub(crate) fn last_events(&self, limit: Micros) -> Result<[Option<Micros>; 2]> {
        let newest = |columns: &[(&str, &str)]| {
            columns.iter().try_fold(None, |last: Option<Micros>, (table, time)| -> Result<_> {
                let query = format!("SELECT max({time}) FROM {table} WHERE {time} <= ?");
                Ok(last.max(self.sql.prepare_cached(&query)?.query_one([limit], |row| row.get(0))?))
            })
        };
        Ok([
            newest(&EventTable::ALL.map(|details| (details.name(), "at_us")))?,
            newest(&[("_announcements", "at_us"), ("_lives", "started_us")])?,
        ])
    }

    /// Whether there are signs that the gateway reports its decisions.
    pub(crate) fn knows_routing(&self) -> Result<bool> {
        let signs = format!(
            "SELECT 1 FROM _series WHERE kind = {} UNION ALL SELECT 1 FROM _lives WHERE tracks & {} LIMIT 1",
            Kind::Decision as u8,
            Tracks::ROUTING.0
        );
        Ok(self.number(&signs)?.is_some())
    }

    /// The heartbeats that listed a silence of two minutes, and each worker's next one after those, oldest first.
    pub(crate) fn silent_calls(&self, span: &Range<Micros>) -> Result<Vec<SilentCalls>> {
        let mut query = self.sql.prepare_cached(
            "SELECT at_us, worker, calls FROM _waiting WHERE at_us >= ? AND at_us < ? AND is_long ORDER BY at_us, seq",
        )?;
        let heartbeats = query.query_map([span.start, span.end], |row| {
            let waiting = serde_json::from_str(row.get_ref(2)?.as_str()?).unwrap_or_default();
            Ok(SilentCalls { at: row.get(0)?, worker: row.get(1)?, waiting })
        })?;
        Ok(heartbeats.collect::<rusqlite::Result<_>>()?)
    }

    /// The first event in a span, or with `backwards` the last, whose series and time `wants` accepts.
    pub(crate) fn find(
        &self,
        details: EventTable,
        span: &Range<Micros>,
        backwards: bool,
        mut wants: impl FnMut(i64, Moment) -> bool,
    ) -> Result<Option<Moment>> {
        let (table, order) = (details.name(), if backwards { "DESC" } else { "ASC" });
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT at_us, seq, series FROM {table} WHERE at_us >= ? AND at_us < ? ORDER BY at_us {order}, seq {order}"
        ))?;
        let mut rows = query.query([span.start, span.end])?;
        while let Some(row) = rows.next()? {
            let moment = Moment { at: row.get(0)?, seq: row.get(1)? };
            if wants(row.get(2)?, moment) {
                return Ok(Some(moment));
            }
        }
        Ok(None)
    }

    /// The runs that overlap a span, in the order of their starts.
    pub(crate) fn worker_runs(&self, span: &Range<Micros>) -> Result<Vec<WorkerRun>> {
        WorkerRun::select(
            self.sql,
            "seen_us >= ? AND +started_us < ? ORDER BY +started_us, seq",
            [span.start, span.end],
        )
    }

    /// The announcements in a span, the one before it, and the earlier ones of runs that were reconfigured, oldest first.
    pub(crate) fn announcements(&self, span: &Range<Micros>) -> Result<Vec<Announcement>> {
        let mut query = self.sql.prepare_cached(
            "WITH edge (at) AS (SELECT coalesce(max(at_us), ?1) FROM _announcements WHERE at_us < ?1),
                  reconfigured AS (SELECT id, started_us FROM _lives WHERE id IN (
                    SELECT life FROM _announcements WHERE at_us >= ?1 AND at_us < ?2 AND NOT is_start))
             SELECT model_id, provider, fallbacks, routes, at_us, life, worker, is_start FROM _announcements
             WHERE at_us >= (SELECT min(at) FROM (SELECT at FROM edge UNION ALL SELECT started_us FROM reconfigured))
               AND at_us < ?2 AND (at_us >= (SELECT at FROM edge) OR life IN (SELECT id FROM reconfigured))
             ORDER BY at_us, seq",
        )?;
        let announcements = query.query_map([span.start, span.end], |row| {
            Ok(Announcement {
                routing: routing::read(self.sql, row)?,
                at: row.get(4)?,
                run: row.get(5)?,
                worker: row.get(6)?,
                is_start: row.get(7)?,
            })
        })?;
        Ok(announcements.collect::<rusqlite::Result<_>>()?)
    }

    /// The first minute with counts, or the first worker's start.
    pub(crate) fn first_event(&self) -> Result<Option<Micros>> {
        let starts = self.number("SELECT min(started_us) FROM _lives")?;
        let announced = self.number("SELECT min(at_us) FROM _announcements")?;
        Ok(self.counted()?.map(|counted| counted.start).into_iter().chain(starts).chain(announced).min())
    }

    /// When any worker was last heard from.
    pub(crate) fn last_seen(&self) -> Result<Option<Micros>> {
        self.number("SELECT max(seen_us) FROM _lives")
    }

    /// Whether no event was ever shed or pruned.
    pub(crate) fn has_all_details(&self) -> Result<bool> {
        Ok(self.number("SELECT shed + pruned FROM _store")? == Some(0))
    }

    pub(crate) fn number(&self, query: &str) -> Result<Option<i64>> {
        Ok(self.sql.prepare_cached(query)?.query_row([], |row| row.get(0)).optional()?.flatten())
    }
}
