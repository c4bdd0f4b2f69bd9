//! The incidents of a period: those that writers saved, and those of the time since.

mod affected;

use super::reader::Reader;
use super::replay::{Keys, PIECE_ROWS, finished};
use super::view::View;
use crate::clock::{Clock, MINUTE, Micros, SKEW, Span};
use crate::event::Routing;
use crate::store::{Result, StoreError};
use crate::text::time::minute_of;
use crate::verdict::Incident;

/// Saved incidents read in one transaction.
const PAGE: i64 = 1000;
/// A past moment is always judged anew if a saved judge lies within this many counts of it.
const QUICK_ROWS: i64 = 50_000;

/// Of a saved incident: when it closed, and its row.
type Position = (Micros, i64);

impl Reader {
    /// Visits the incidents that overlap a span of whole minutes, each in its state at the span's end, or now if
    /// that is earlier. `config` is used if no worker has ever announced a model.
    pub(crate) fn incidents(
        &self,
        span: &Span,
        clock: &Clock,
        config: Option<&Routing>,
        mut visit: impl FnMut(Incident),
    ) -> Result<()> {
        let now = clock.now();
        let (at, latest) = if span.end > now { (now, now + SKEW) } else { (span.end - 1, span.end - 1) };
        let (mut keys, mut outcome) = (Keys::default(), Ok(()));
        let mut visit = |mut incident: Incident| {
            if incident.overlaps(span) && outcome.is_ok() {
                outcome = self.view(|view| view.add_affected(&mut incident, -1, &mut keys));
                visit(incident);
            }
        };
        let (start, store_id, is_all_saved) = self.view(|view| {
            let start = view.starting_point(finished(now).min(latest + 1), config)?;
            Result::<_>::Ok((start, view.metadata.id.clone(), view.is_all_saved(start, at, config)?))
        })?;
        let saved_until = match is_all_saved {
            true => at + 1,
            false => self.replay(start, (at, latest), config, &store_id, &mut visit)?,
        };
        let mut after = (span.start, i64::MIN);
        loop {
            let page = self.view(|view| view.saved_incidents(after, saved_until, span.end))?;
            let Some(&(last, _)) = page.last() else { break };
            page.into_iter().filter_map(|(_, incident)| incident).for_each(&mut visit);
            after = last;
        }
        let faults = self.view(|view| view.worker_faults(span.start, at, latest))?;
        faults.into_iter().for_each(|fault| visit(fault.incident));
        outcome
    }

    /// Visits what closes after a saved judge, and what is open at the end. Returns where it began.
    fn replay(
        &self,
        start: Option<Micros>,
        (at, latest): (Micros, Micros),
        config: Option<&Routing>,
        store_id: &str,
        visit: &mut impl FnMut(Incident),
    ) -> Result<Micros> {
        let (end, mut keys) = (minute_of(latest) + MINUTE, Keys::default());
        let (mut replay, defaults) = self.view(|view| {
            // A late commit may have deleted it meanwhile.
            let replay = view.replay_from(view.last_saved(start.unwrap_or(0))?)?;
            view.defaults(&(replay.at..end), config).map(|defaults| (replay, defaults))
        })?;
        let began = replay.at;
        while replay.at < end {
            self.view(|view| {
                if view.metadata.id != store_id {
                    return Err(StoreError::Replaced);
                }
                let piece_end = view.reach(&(replay.at..end), PIECE_ROWS)?;
                view.feed(&mut replay, piece_end, latest, &defaults, &mut keys)
            })?;
            replay.closed.drain(..).for_each(&mut *visit);
        }
        replay.judge.advance(at, &defaults, &mut replay.closed);
        replay.closed.into_iter().chain(replay.judge.findings(at, &defaults).incidents).for_each(visit);
        Ok(began)
    }
}

impl View<'_> {
    /// Whether a long replay up to `at` can be spared, since what is saved shows that nothing was open then.
    fn is_all_saved(&self, start: Option<Micros>, at: Micros, config: Option<&Routing>) -> Result<bool> {
        let (start, newest) = (start.unwrap_or(0), self.last_saved(Micros::MAX)?);
        let Some(newest) = newest.filter(|&newest| newest > at) else { return Ok(false) };
        if self.reach_back(&(start..at), QUICK_ROWS)? == start {
            return Ok(false);
        }
        let mut straddles =
            self.sql.prepare_cached("SELECT 1 FROM _incidents WHERE closed_us > ?1 AND start_us <= ?1")?;
        let defaults = self.defaults(&(newest..newest), config)?;
        let open = self.replay_from(Some(newest))?.judge.findings(newest, &defaults).incidents;
        Ok(!straddles.exists([at])? && open.iter().all(|incident| incident.start > at))
    }

    /// The next page of those that closed before one time and started before another, with their positions.
    fn saved_incidents(
        &self,
        after: Position,
        closed_before: Micros,
        started_before: Micros,
    ) -> Result<Vec<(Position, Option<Incident>)>> {
        let mut query = self.sql.prepare_cached(
            "SELECT closed_us, seq, incident FROM _incidents WHERE (closed_us, seq) > (?, ?) AND closed_us < ?
               AND start_us < ? ORDER BY closed_us, seq LIMIT ?",
        )?;
        let page = query.query_map([after.0, after.1, closed_before, started_before, PAGE], |row| {
            Ok(((row.get(0)?, row.get(1)?), serde_json::from_str(row.get_ref(2)?.as_str()?).ok()))
        })?;
        Ok(page.collect::<rusqlite::Result<_>>()?)
    }

    /// The last few that closed within a span, oldest first.
    pub(super) fn newest_incidents(&self, closed: &Span, limit: usize) -> Result<Vec<Incident>> {
        let mut query = self.sql.prepare_cached(
            "SELECT incident FROM _incidents WHERE closed_us >= ? AND closed_us < ?
             ORDER BY closed_us DESC, seq DESC LIMIT ?",
        )?;
        let rows =
            query.query_map([closed.start, closed.end, limit as i64], |row| row.get::<_, String>(0))?;
        let rows = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        Ok(rows.iter().rev().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }
}
