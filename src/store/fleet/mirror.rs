//! Writes what was read from a fleet into a store of the ordinary format.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::Value;

use super::rows::{MirrorState, SavedJudges, ShippedRecord, SingleEvent};
use crate::clock::{HOUR, MINUTE, Micros};
use crate::counts::{Tally, WorkerTally};
use crate::event::OwnedKey;
use crate::store::read::view::View;
use crate::store::schema::counts::{Coverage, MINUTES_PER_HOUR, marks};
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::policy::Policy;
use crate::store::schema::series::{KEY_COLUMNS, key_values};
use crate::store::schema::tables::{EventTable, NameTable};
use crate::store::write::counts::{CountWrite, add_worker_minute};
use crate::store::write::interner::SeriesInterner;
use crate::store::write::judge;
use crate::store::write::names::reserve_name;
use crate::store::write::writer::{Write, Writer};
use crate::store::{Result, StoreError};

/// A mirror's events are numbered by their hosts, below this.
const FIRST_SEQ: i64 = 1 << 62;

/// How a kind of record is saved. All parameters but `:seq`, `:host` and `:seen_us` come from its body.
fn record_insert(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "worker" => {
            "INSERT INTO _lives (id, name, host, pid, started_us, seen_us, stopped_us, announced_us, model_id, provider,
                                  fallbacks, routes, auth_mode, tracks, shed)
             VALUES (:id, concat_ws('/', :host, :name), :host, :pid, :started_us, :seen_us, :stopped_us, :announced_us, :model_id,
                     :provider, :fallbacks, (SELECT id FROM _routes WHERE id = :routes), :auth_mode, :tracks, :shed)
             ON CONFLICT DO UPDATE SET
               (seen_us, stopped_us, announced_us, model_id, provider, fallbacks, routes, tracks, shed) =
               (:seen_us, :stopped_us, :announced_us, :model_id, :provider, :fallbacks, excluded.routes, :tracks, :shed)"
        }
        "announcement" => {
            "INSERT INTO _announcements (at_us, seq, life, worker, model_id, provider, fallbacks, routes, is_start)
             VALUES (:at_us, :seq, :life, concat_ws('/', :host, :worker), :model_id, :provider, :fallbacks,
                     (SELECT id FROM _routes WHERE id = :routes), :is_start) ON CONFLICT DO NOTHING"
        }
        "waiting" => {
            "INSERT INTO _waiting (at_us, seq, worker, calls, is_long)
             VALUES (:at_us, :seq, concat_ws('/', :host, :worker), :calls, :is_long) ON CONFLICT DO NOTHING"
        }
        "gap" => {
            "INSERT INTO _gaps (at_us, seq, host, since_us, reason)
             VALUES (:at_us, :seq, :host, :since_us, :reason) ON CONFLICT DO NOTHING"
        }
        _ => return None,
    })
}

/// A mirror's step from one state to the next.
#[derive(Clone, Copy)]
pub(crate) struct MirrorStep {
    pub before: Option<MirrorState>,
    pub after: MirrorState,
    /// Whether the mirror is emptied first.
    pub starts_over: bool,
}

/// One minute's change, by series.
pub(crate) struct MinuteUpdate {
    pub start: Micros,
    /// All that the fleet has merged of the minute, which includes whatever the mirror holds.
    pub merged: BTreeMap<i64, Tally>,
    /// What shipments that are not merged yet add to that.
    pub added: BTreeMap<i64, Tally>,
    /// Each host's share of both.
    pub hosts: Vec<(String, WorkerTally)>,
}

/// One write to a mirror. Series have PostgreSQL's ids.
pub(crate) struct MirrorWrite<'a> {
    sql: &'a Connection,
    metadata: &'a mut StoreMetadata,
    keys: &'a HashMap<i64, OwnedKey>,
    now: Micros,
    /// The mirror held the time from here on. What is added before it is new, and leaves the saved judges as they are.
    held_from: Micros,
    /// The earliest time since then at which this write changed something.
    earliest: Micros,
    has_new_judges: bool,
}

impl Writer {
    pub(crate) fn mirror_state(&mut self) -> Result<Option<MirrorState>> {
        self.read(MirrorState::read)
    }

    /// Takes a step, unless another process was quicker. Says whether it did.
    pub(crate) fn update_mirror(
        &mut self,
        MirrorStep { before, after, starts_over }: MirrorStep,
        policy: Policy,
        keys: &HashMap<i64, OwnedKey>,
        mut fill: impl FnMut(&mut MirrorWrite<'_>) -> Result<()>,
    ) -> Result<bool> {
        let (mut is_done, mut is_old) = (false, false);
        self.write(|Write { sql, metadata, now, .. }| {
            let place = |state| MirrorState { pulled: 0, notify_fault: None, ..state };
            is_done = MirrorState::read(sql)?.map(place) == before.map(place);
            if !is_done {
                return Ok(());
            }
            if starts_over {
                empty(sql, now)?;
                metadata.active = 0;
            }
            if metadata.policy != policy {
                metadata.policy = policy;
                policy.save(sql)?;
            }
            metadata.seq = metadata.seq.max(FIRST_SEQ);
            let held_from = before.filter(|_| !starts_over).map_or(Micros::MAX, |held| held.from);
            let mut write = MirrorWrite { held_from, ..MirrorWrite::new(sql, metadata, keys, now) };
            fill(&mut write)?;
            is_old = write.has_new_judges || write.earliest < now - HOUR;
            if !write.has_new_judges {
                judge::invalidate(sql, write.earliest)?;
            }
            after.save(sql)
        })?;
        if is_done {
            self.committed_events(is_old);
        }
        Ok(is_done)
    }
}

fn empty(sql: &Connection, now: Micros) -> Result<()> {
    let deletes = "SELECT group_concat('DELETE FROM ' || name, ';') FROM sqlite_schema
                   WHERE type = 'table' AND name GLOB '_*' AND name <> '_store'";
    sql.execute_batch(&sql.query_one(deletes, [], |row| row.get::<_, String>(0))?)?;
    // A mirror never has the rows of routine answers, which readers learn from `pruned`.
    sql.execute_batch("UPDATE _store SET id = lower(hex(randomblob(8))), pruned = 1, reset_us = NULL")?;
    // Past hours are then summed up as their minutes are written, rather than by reading those again.
    Coverage { totaled: now / MINUTE, merged: (now - MINUTE) / HOUR * MINUTES_PER_HOUR, dropped: 0 }.save(sql)
}

impl<'a> MirrorWrite<'a> {
    pub(crate) fn new(
        sql: &'a Connection,
        metadata: &'a mut StoreMetadata,
        keys: &'a HashMap<i64, OwnedKey>,
        now: Micros,
    ) -> Self {
        Self {
            sql,
            metadata,
            keys,
            now,
            held_from: Micros::MAX,
            earliest: Micros::MAX,
            has_new_judges: false,
        }
    }

    /// The mirror is judged anew from the last of these on, or with none from its start.
    pub(crate) fn replace_judges(&mut self, saved: &SavedJudges) -> Result<()> {
        self.has_new_judges = true;
        judge::replace(self.sql, saved)
    }

    pub(crate) fn add_minutes(&mut self, minutes: impl Iterator<Item = MinuteUpdate>) -> Result<()> {
        let mut newest = BTreeMap::<i64, Micros>::new();
        let (view, mut counts) = (self.view(), CountWrite::new(self.sql)?);
        for MinuteUpdate { start, mut merged, added, hosts } in minutes {
            let is_new = start < self.held_from;
            if !merged.is_empty() && !is_new {
                view.minutes(&(start..start + MINUTE), |_, series, held| {
                    merged.entry(series).and_modify(|tally| *tally = without(tally, held));
                })?;
                self.sql
                    .prepare_cached("DELETE FROM _worker_minutes WHERE minute = ?")?
                    .execute([start / MINUTE])?;
            }
            hosts
                .iter()
                .try_for_each(|(host, tally)| add_worker_minute(self.sql, start / MINUTE, host, tally))?;
            added.iter().for_each(|(&series, tally)| merged.entry(series).or_default().merge(tally));
            merged.retain(|_, tally| tally.n > 0);
            for (&series, tally) in &merged {
                counts.add(start / MINUTE, series, tally, is_new)?;
                let last = newest.entry(series).or_default();
                *last = tally.last.unwrap_or(start).max(*last);
                self.count(tally.n, start);
            }
        }
        let (mut interner, mut newest_answer) = (SeriesInterner::new(self.sql, self.now), None);
        for (series, last) in newest {
            let key = self.add_series(series)?;
            interner.id(key.borrowed())?;
            self.metadata.active = self.metadata.active.max(last);
            newest_answer =
                newest_answer.max((EventTable::of(key) == EventTable::Answers).then_some((last, series)));
        }
        counts.finish(self.now)?;
        // No host ships that row, but the deep report tells of it.
        if let Some(answer) = newest_answer {
            self.sql
                .prepare_cached("REPLACE INTO _answers (at_us, seq, series, worker) VALUES (?, 0, ?, 0)")?
                .execute(answer)?;
            self.keep_newest(EventTable::Answers, 1)?;
        }
        Ok(())
    }

    /// Adds single events, leaving out those that the mirror has already.
    pub(crate) fn add_events(&mut self, events: &[SingleEvent]) -> Result<()> {
        let (mut workers, mut clients, mut tables) = (HashMap::new(), HashMap::new(), HashMap::new());
        let until = events.iter().map(|event| event.at).max().unwrap_or(0);
        let id_of = |table, known: &mut HashMap<String, i64>, name: &Option<String>| -> Result<_> {
            let Some(name) = name else { return Ok(None) };
            if !known.contains_key(name) {
                known.insert(name.clone(), reserve_name(self.sql, table, name, until)?);
            }
            Ok(Some(known[name]))
        };
        for event in events {
            if let Entry::Vacant(entry) = tables.entry(event.series) {
                let table = EventTable::of(self.add_series(event.series)?);
                entry.insert((table, format!("INSERT OR IGNORE {}", table.insert_rows(1))));
            }
            let (table, insert) = &tables[&event.series];
            let worker = id_of(NameTable::Workers, &mut workers, &event.worker)?.unwrap_or(0);
            let client = id_of(NameTable::Clients, &mut clients, &event.client)?;
            let common = [event.at, event.seq, event.series, worker].map(Some);
            let params = common
                .into_iter()
                .chain(table.has_client().then_some(client))
                .chain(table.columns().map(|column| event.values.get(column)));
            self.sql.prepare_cached(insert)?.execute(rusqlite::params_from_iter(params))?;
        }
        Ok(())
    }

    pub(crate) fn keep_newest(&mut self, table: EventTable, rows: i64) -> Result<()> {
        let table = table.name();
        let trim = format!(
            "DELETE FROM {table} WHERE at_us < (SELECT at_us FROM {table} ORDER BY at_us DESC LIMIT 1 OFFSET ?)"
        );
        Ok(self.sql.prepare_cached(&trim)?.execute([rows - 1]).map(drop)?)
    }

    pub(crate) fn add_routes(&mut self, id: i64, routes: &str) -> Result<()> {
        Ok(self
            .sql
            .prepare_cached("INSERT OR IGNORE INTO _routes (id, routes) VALUES (?, ?)")?
            .execute((id, routes))
            .map(drop)?)
    }

    /// Adds or replaces a record. Its routes must be there already.
    pub(crate) fn add_record(&mut self, record: &ShippedRecord) -> Result<()> {
        let &ShippedRecord { ref kind, ref key, ref host, at, .. } = record;
        let body: foldhash::HashMap<&str, Value> =
            serde_json::from_str(&record.body).map_err(|_| StoreError::BadRow)?;
        let Some(insert) = record_insert(kind) else { return Ok(()) };
        let mut insert = self.sql.prepare_cached(insert)?;
        for index in 1..=insert.parameter_count() {
            let value = match insert.parameter_name(index).unwrap_or_default().trim_start_matches(':') {
                "seq" => key.as_str().into(),
                "host" => host.as_str().into(),
                "seen_us" => ValueRef::Integer(at),
                column => match body.get(column) {
                    Some(Value::String(text)) => text.as_str().into(),
                    other => other.and_then(Value::as_i64).map_or(ValueRef::Null, ValueRef::Integer),
                },
            };
            insert.raw_bind_parameter(index, value)?;
        }
        let is_saved = insert.raw_execute()? > 0;

        self.metadata.active = self.metadata.active.max(at);
        if is_saved && matches!(kind.as_str(), "announcement" | "waiting") {
            // The first announcement also speaks for the time before it.
            let is_first = kind == "announcement" && self.view().first_announcement()? == Some(at);
            self.count(1, if is_first { at.min(self.held_from) } else { at });
        }
        Ok(())
    }

    /// Readers tell news and late events by the store's sequence.
    fn count(&mut self, events: i64, at: Micros) {
        self.metadata.take_seq(events);
        if at >= self.held_from {
            self.earliest = self.earliest.min(at);
        }
    }

    pub(crate) fn keys(&self) -> &'a HashMap<i64, OwnedKey> {
        self.keys
    }

    pub(crate) fn view(&self) -> View<'a> {
        View::live(self.sql, self.metadata.clone())
    }

    fn add_series(&self, id: i64) -> Result<&'a OwnedKey> {
        let key = self.keys.get(&id).ok_or(StoreError::BadRow)?;
        let insert = format!(
            "INSERT OR IGNORE INTO _series ({}, id) VALUES ({}, ?)",
            *KEY_COLUMNS,
            marks(&KEY_COLUMNS)
        );
        let id = Some(&id as &dyn rusqlite::ToSql);
        self.sql
            .prepare_cached(&insert)?
            .execute(rusqlite::params_from_iter(key_values(&key.borrowed()).chain([id])))?;
        Ok(key)
    }
}

/// What `whole` has beyond its `part`.
fn without(whole: &Tally, part: &Tally) -> Tally {
    let n = whole.n - part.n;
    // Of an old minute only the count is left.
    if part.first.is_none() {
        return Tally { n, ..Tally::default() };
    }
    whole.without(part)
}
