//! Reads what the workers announced, and how their runs ended, in the shape that the verdict takes.

use rusqlite::{OptionalExtension, Params};

use super::view::View;
use crate::clock::{HOUR, MINUTE, Micros, Span};
use crate::event::{Routing, Tracks};
use crate::store::Result;
use crate::store::schema::routing;
use crate::store::schema::run::LIVE_FOR;
use crate::store::schema::tables::EventTable;
use crate::verdict::{Announced, Defaults, Run, WorkerFault, WorkerHistory};

/// When a run is over, unless it is heard from again.
fn gone() -> String {
    format!("coalesce(stopped_us, seen_us + {LIVE_FOR})")
}

impl View<'_> {
    /// The models that were announced for a span. `config` stands in if no worker has ever announced any.
    pub(crate) fn defaults(&self, span: &Span, config: Option<&Routing>) -> Result<Defaults> {
        let (Span { start, end }, gone) = (span.clone(), gone());
        let alive = start - LIVE_FOR;
        let mut defaults = Defaults::default();
        if let Some(first) = self.first_announcement()? {
            // A run knows only its last announcement, so any earlier one in force is found from its start on.
            let mut earliest = self.sql.prepare_cached(
                "SELECT min(coalesce((SELECT max(at_us) FROM _announcements WHERE at_us < ?1), ?1),
                            coalesce((SELECT min(+started_us) FROM _lives WHERE seen_us >= ?2 AND announced_us >= ?1), ?1))",
            )?;
            let from: Micros = earliest.query_one([start, alive], |row| row.get(0))?;
            let older = format!(
                "SELECT model_id, provider, fallbacks, routes, announced_us, {gone} FROM _lives
                 WHERE seen_us >= ? AND announced_us < ? ORDER BY announced_us, seq"
            );
            self.add_announced(&mut defaults, &older, [alive, from])?;
            let newer = format!(
                "SELECT said.model_id, said.provider, said.fallbacks, said.routes, at_us,
                        coalesce(iif(announced_us > at_us, (SELECT at_us FROM _announcements AS next
                                     WHERE next.at_us > said.at_us AND next.life = said.life ORDER BY next.at_us LIMIT 1),
                                     {gone}), at_us)
                 FROM _announcements AS said LEFT JOIN _lives ON _lives.id = life
                 WHERE at_us >= ? AND at_us <= ? ORDER BY at_us, said.seq"
            );
            self.add_announced(&mut defaults, &newer, [from, end.max(first)])?;
        }
        if let Some(config) = config.filter(|_| defaults.is_empty()) {
            defaults = Defaults::configured(config);
        }
        let mut wired = self
            .sql
            .prepare_cached("SELECT min(+started_us) FROM _lives WHERE seen_us >= ? AND tracks & ?")?;
        defaults.wired = wired.query_one((alive, Tracks::ROUTING.0), |row| row.get(0))?;
        Ok(defaults)
    }

    fn add_announced(&self, defaults: &mut Defaults, query: &str, params: impl Params) -> Result<()> {
        let mut query = self.sql.prepare_cached(query)?;
        let mut rows = query.query(params)?;
        while let Some(row) = rows.next()? {
            let routing = routing::read(self.sql, row)?;
            if !routing.is_empty() {
                defaults.add(Announced { at: row.get(4)?, until: row.get(5)?, routing });
            }
        }
        Ok(())
    }

    /// The workers' incidents from `since` on, as they stood at `now`. Runs that start after `latest` are left out.
    pub(super) fn worker_faults(
        &self,
        since: Micros,
        now: Micros,
        latest: Micros,
    ) -> Result<Vec<WorkerFault>> {
        // A loss matters for an hour, and one incident may be a long row of them.
        let (mut from, mut margin) = (since, 2 * HOUR);
        loop {
            let history = WorkerHistory::new(self.runs_since(from - margin, latest)?, now);
            let mut faults = history.faults(|at| self.first_event_after(at))?;
            faults.retain(|fault| fault.incident.overlaps(&(since..Micros::MAX)));
            match faults.first().map(|fault| fault.incident.start) {
                Some(start) if start < from - margin + HOUR + MINUTE => (from, margin) = (start, 2 * margin),
                _ => return Ok(faults),
            }
        }
    }

    /// With the last one that ended before.
    fn runs_since(&self, since: Micros, latest: Micros) -> Result<Vec<Run>> {
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT started_us, seen_us, {}, stopped_us NOT NULL, model_id, host FROM _lives
             WHERE seen_us >= coalesce((SELECT max(seen_us) FROM _lives WHERE seen_us < ?1), ?1) AND +started_us <= ?2",
            gone()
        ))?;
        let is_mirror = self.is_mirror()?;
        let runs = query.query_map([since, latest], |row| {
            let (started, seen, gone, has_stopped, model_id, host) = row.try_into()?;
            Ok(Run { started, seen, gone, has_stopped, model_id, host: if is_mirror { host } else { None } })
        })?;
        Ok(runs.collect::<rusqlite::Result<_>>()?)
    }

    fn first_event_after(&self, at: Micros) -> Result<Option<Micros>> {
        let rows =
            EventTable::ALL.map(|table| format!("SELECT min(at_us) FROM {} WHERE at_us > ?1", table.name()));
        // The counts know of events whose rows are gone.
        let counted = format!(
            "SELECT minute * {MINUTE} + coalesce(last_us, {MINUTE} - 1) FROM _minutes
             WHERE minute >= ?1 / {MINUTE} AND minute * {MINUTE} + coalesce(last_us, 0) > ?1 ORDER BY minute LIMIT 1"
        );
        rows.iter().chain([&counted]).try_fold(None, |first: Option<Micros>, query| {
            let found = self.sql.prepare_cached(query)?.query_row([at], |row| row.get(0)).optional()?;
            Ok(first.into_iter().chain(found.unwrap_or(None)).min())
        })
    }
}
