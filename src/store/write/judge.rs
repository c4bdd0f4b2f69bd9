//! Judges finished minutes ahead of the readers, and saves the judge with the incidents that closed.
//!
//! A writer claims a minute, works up to it outside the write lock, and then fills in its claim. A commit of
//! earlier events deletes the claim like any saved judge, so nothing is ever saved that lacks an event.

use rusqlite::Connection;

use super::batch::Batch;
use super::size::Size;
use crate::clock::{DAY, HOUR, MINUTE, Micros};
use crate::event::RunChange;
use crate::store::Result;
use crate::store::fleet::rows::SavedJudges;
use crate::store::read::judgement::CONFIG_ROWS;
use crate::store::read::replay::{Keys, PIECE_ROWS, Replay, finished};
use crate::store::read::view::View;
use crate::store::schema::counts::Coverage;
use crate::verdict::{Defaults, Incident, RULES_VERSION};

/// Readers are left no more than this many counts, or this much time.
const MAX_UNSAVED_ROWS: i64 = 1000;
const MAX_UNSAVED_TIME: Micros = 30 * MINUTE;
/// Counts from one saved judge to the next while catching up: under a second's work.
const CLAIM_ROWS: i64 = 300_000;
/// A stray event that is later than this is counted, but history is not judged again for it at any cost.
const MAX_LATE: Micros = DAY;
/// So many old events in one commit are an import, which is judged.
const IMPORT_EVENTS: i64 = 100;
/// After this, a claim's writer is taken to have died.
pub(crate) const CLAIM_TIMEOUT: Micros = MINUTE;
/// Saved judges lie further apart the older they are, up to this.
const MAX_GAP: Micros = 15 * DAY;
const MAX_SAVED: usize = 32;
/// The older ones may take this share of the store, and in a small store this many bytes.
const MAX_SHARE: i64 = 16;
const MIN_ROOM: i64 = 64 << 10;

/// A minute that this writer has claimed.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    end: Micros,
    at: Micros,
}

/// The work on a claim.
pub(super) struct Work {
    claim: Claim,
    start: Micros,
    replay: Replay,
    defaults: Defaults,
    keys: Keys,
}

/// Deletes what was worked out without the events from this time on.
pub(crate) fn invalidate(sql: &Connection, earliest: Micros) -> Result<()> {
    sql.prepare_cached("DELETE FROM _judges WHERE minute > ?")?.execute([earliest / MINUTE])?;
    Ok(())
}

/// Puts a fleet's judges and incidents in the place of a mirror's own.
pub(crate) fn replace(sql: &Connection, saved: &SavedJudges) -> Result<()> {
    sql.execute_batch("DELETE FROM _judges; DELETE FROM _incidents")?;
    for (at, state) in &saved.judges {
        // A `claimed_us` of 0 marks the one that the mirror starts from.
        sql.prepare_cached("INSERT INTO _judges (minute, rules, claimed_us, state) VALUES (?, ?, ?, ?)")?
            .execute((at / MINUTE, RULES_VERSION, at - saved.start, state))?;
    }
    add_incidents(sql, &saved.incidents)
}

fn add_incidents(sql: &Connection, closed: &[Incident]) -> Result<()> {
    let mut insert =
        sql.prepare_cached("INSERT INTO _incidents (closed_us, start_us, incident) VALUES (?, ?, ?)")?;
    for incident in closed {
        insert.execute((
            incident.settled_at.or(incident.closed_at),
            incident.start,
            serde_json::to_string(incident).unwrap_or_default(),
        ))?;
    }
    Ok(())
}

/// For a batch that has just been written. Returns the time of its earliest event.
pub(super) fn invalidate_for(view: &View<'_>, batch: &Batch) -> Result<Option<Micros>> {
    let times =
        || batch.minutes().map(|count| count.minute * MINUTE).chain(batch.steps().map(|step| step.at));
    let Some(earliest) = times().min() else { return Ok(None) };
    let announces =
        |change: &RunChange| matches!(change, RunChange::Started { .. } | RunChange::Configured(_));
    let announced = batch.steps().filter(|step| announces(&step.change)).map(|step| step.at).min();
    // The first announcement also speaks for the time before it, as far back as is quick to judge again.
    let from = match announced {
        Some(at) if view.first_announcement()? >= announced => view.reach_back(&(0..at), CONFIG_ROWS)?,
        _ => earliest,
    };
    let now = view.metadata.committed;
    let (from, limit) = (from.min(earliest), now - MAX_LATE);
    let late: i64 =
        batch.minutes().filter(|count| count.minute * MINUTE < limit).map(|count| count.tally.n).sum();
    if from >= limit || late >= IMPORT_EVENTS || is_easy_to_judge(view, from, now)? {
        invalidate(view.sql, from)?;
    } else {
        times().filter(|&at| at >= limit).min().map_or(Ok(()), |at| invalidate(view.sql, at))?;
    }
    Ok(Some(earliest))
}

/// Whether judging again from this time is quick, and costs no incident its exact times.
fn is_easy_to_judge(view: &View<'_>, from: Micros, now: Micros) -> Result<bool> {
    let start = view.last_saved(from)?.unwrap_or(0);
    let has_seconds = Coverage::read(view.sql)?.dropped * MINUTE <= start;
    Ok(has_seconds && view.reach_back(&(start..now), CONFIG_ROWS)? == start)
}

/// The time before which all minutes are judged.
pub(super) fn judged_until(sql: &Connection) -> Result<Micros> {
    let mut query =
        sql.prepare_cached("SELECT coalesce(max(minute), 0) FROM _judges WHERE length(state) > 0")?;
    Ok(query.query_one([], |row| row.get::<_, i64>(0))? * MINUTE)
}

/// The minute to work up to next, if there is enough to do and nobody else is at it.
pub(super) fn plan(view: &View<'_>, now: Micros) -> Result<Option<Claim>> {
    let end = finished(now);
    let start = view.last_saved(end)?.unwrap_or(0);
    let Some(first) = view.next_minute(start)?.filter(|&first| first < end) else { return Ok(None) };
    let is_little = end - first < MAX_UNSAVED_TIME && view.reach(&(first..end), MAX_UNSAVED_ROWS)? == end;
    if is_little || is_taken(view.sql, now)? {
        return Ok(None);
    }
    // Stops on the way leave something to go back to when an event comes late.
    let stop =
        [end - HOUR, end - 5 * MINUTE].into_iter().find(|&stop| stop - first > end - stop).unwrap_or(end);
    Ok(Some(Claim { end: view.reach(&(first..stop), CLAIM_ROWS)?, at: now }))
}

/// Whether another writer, or a newer version, has already claimed this work.
fn is_taken(sql: &Connection, now: Micros) -> Result<bool> {
    let mut query = sql.prepare_cached(
        "SELECT 1 FROM _judges WHERE rules > ? OR length(state) IS NULL AND abs(? - claimed_us) < ?",
    )?;
    Ok(query.exists([RULES_VERSION, now, CLAIM_TIMEOUT])?)
}

impl Claim {
    /// Says whether it got it.
    pub(super) fn take(self, sql: &Connection) -> Result<bool> {
        if is_taken(sql, self.at)? {
            return Ok(false);
        }
        // Later ones are from before the clock was set back.
        sql.prepare_cached("DELETE FROM _judges WHERE rules < ? OR length(state) IS NULL OR minute >= ?")?
            .execute([RULES_VERSION, self.end / MINUTE])?;
        sql.prepare_cached("INSERT INTO _judges (minute, rules, claimed_us) VALUES (?, ?, ?)")?.execute([
            self.end / MINUTE,
            RULES_VERSION,
            self.at,
        ])?;
        Ok(true)
    }

    pub(super) fn begin(self, view: &View<'_>) -> Result<Work> {
        let replay = view.replay_from(view.last_saved(self.end)?)?;
        let defaults = view.defaults(&(replay.at..self.end), None)?;
        Ok(Work { claim: self, start: replay.at, replay, defaults, keys: Keys::default() })
    }
}

impl Work {
    /// Whether nothing has been committed since that it lacks.
    pub(super) fn holds(&self, view: &View<'_>) -> Result<bool> {
        let mut query =
            view.sql.prepare_cached("SELECT 1 FROM _judges WHERE minute = ? AND claimed_us = ?")?;
        Ok(query.exists([self.claim.end / MINUTE, self.claim.at])?)
    }

    /// Judges a few more minutes. Says whether the claim still holds.
    pub(super) fn step(&mut self, view: &View<'_>) -> Result<bool> {
        let holds = self.holds(view)?;
        if holds {
            let end = view.reach(&(self.replay.at..self.claim.end), PIECE_ROWS)?;
            view.finish(&mut self.replay, end, &self.defaults, &mut self.keys)?;
        }
        Ok(holds)
    }

    /// The judge to save, once it has reached the claim.
    pub(super) fn result(&self) -> Option<Vec<u8>> {
        (self.replay.at >= self.claim.end).then(|| self.replay.judge.to_bytes())
    }

    /// Lets another writer start at once.
    pub(super) fn give_up(&self, sql: &Connection) -> Result<()> {
        let mut delete = sql.prepare_cached("DELETE FROM _judges WHERE minute = ? AND claimed_us = ?")?;
        Ok(delete.execute([self.claim.end / MINUTE, self.claim.at]).map(drop)?)
    }

    pub(super) fn save(&self, sql: &Connection, state: &[u8]) -> Result<()> {
        let mut fill =
            sql.prepare_cached("UPDATE _judges SET state = ? WHERE minute = ? AND claimed_us = ?")?;
        if fill.execute((state, self.claim.end / MINUTE, self.claim.at))? == 0 {
            return Ok(());
        }
        sql.prepare_cached("DELETE FROM _incidents WHERE closed_us >= ?")?.execute([self.start])?;
        add_incidents(sql, &self.replay.closed)?;
        let mut saved = sql.prepare_cached(
            "SELECT minute, length(state) FROM _judges WHERE claimed_us <> 0 ORDER BY minute DESC",
        )?;
        let saved = saved.query_map([], |row| Ok((row.get::<_, i64>(0)? * MINUTE, row.get(1)?)))?;
        for at in surplus(
            &saved.collect::<rusqlite::Result<Vec<_>>>()?,
            (Size::read(sql)?.used / MAX_SHARE).max(MIN_ROOM),
        ) {
            sql.prepare_cached("DELETE FROM _judges WHERE minute = ?")?.execute([at / MINUTE])?;
        }
        Ok(())
    }
}

/// Of the saved judges' times and sizes, newest first, the times of those that can go.
fn surplus(saved: &[(Micros, i64)], mut room: i64) -> Vec<Micros> {
    let Some(&(newest, _)) = saved.first() else { return Vec::new() };
    let (mut last_kept, mut kept, mut surplus) = (newest, 1, Vec::new());
    for (index, &(at, size)) in saved.iter().enumerate().skip(1) {
        let max_gap = (3 * (newest - last_kept) + 3 * MINUTE).min(MAX_GAP);
        let is_needed = saved.get(index + 1).is_none_or(|older| last_kept - older.0 > max_gap);
        if is_needed && size <= room && kept < MAX_SAVED {
            (last_kept, kept, room) = (at, kept + 1, room - size);
        } else {
            surplus.push(at);
        }
    }
    surplus
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_judges_are_kept_and_one_is_never_far() {
        let mut saved = Vec::new();
        for now in (1..20_000).map(|step| step * 5 * MINUTE) {
            saved.insert(0, (now, 1));
            let surplus = surplus(&saved, i64::MAX);
            saved.retain(|(at, _)| !surplus.contains(at));
            let is_near = |pair: &[(Micros, i64)]| {
                pair[0].0 - pair[1].0 <= (3 * (now - pair[0].0) + 5 * MINUTE).min(MAX_GAP)
            };
            assert!(saved.len() <= 24 && saved.windows(2).all(is_near), "{saved:?}");
        }
        assert_eq!(surplus(&[(9 * DAY, 500), (5 * DAY, 500), (DAY, 500)], 600), [DAY]);
    }
}
