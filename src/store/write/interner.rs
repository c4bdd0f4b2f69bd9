//! Gives each series its row, and bounds the names that are in use.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use rusqlite::{Connection, OptionalExtension, params_from_iter};

use crate::clock::{DAY, HOUR, MINUTE, Micros};
use crate::event::{NAME_FIELDS, SeriesKey};
use crate::store::Result;
use crate::store::schema::counts::marks;
use crate::store::schema::run::WorkerRun;
use crate::store::schema::series::{KEY_COLUMNS, Series, key_values};
use crate::text::time::minute_of;

/// Models, providers, routes, deployments and fallback reasons share this limit. Past it, new ones become `other`.
const MAX_NAMES: usize = 8000;
const MAX_SERIES: usize = 20_000;
/// Served models come from outside. They have limits of their own, and so never take the room of other names:
/// so many in a day for each model, and only while the series in use are fewer than half their limit.
const MAX_SERVED_MODELS: usize = 64;
const MAX_SERIES_FOR_SERVED: usize = MAX_SERIES / 2;

static FIND: LazyLock<String> = LazyLock::new(|| {
    let names = NAME_FIELDS.map(|name| format!("{name} IS ?")).join(" AND ");
    format!("SELECT id, in_use, used_us FROM _series WHERE kind = ? AND is_step = ? AND {names}")
});

struct StoredSeries {
    id: i64,
    is_in_use: bool,
    used: Micros,
}

/// Finds or makes the series of keys, within one write.
pub(crate) struct SeriesInterner<'a> {
    sql: &'a Connection,
    now: Micros,
    /// The budget is read when the first new key turns up.
    budget: Option<NameBudget>,
    /// The last day's served models of each model that has had a new key.
    served: HashMap<String, HashSet<String>>,
}

impl<'a> SeriesInterner<'a> {
    pub(crate) fn new(sql: &'a Connection, now: Micros) -> Self {
        Self { sql, now, budget: None, served: HashMap::new() }
    }

    /// The id of a key's series, which is marked as used.
    pub(crate) fn id(&mut self, key: SeriesKey<'_>) -> Result<i64> {
        let StoredSeries { id, used, .. } = self.find_or_admit(key.with_provider())?;
        // It is marked up to the end of the minute, so that most commits leave its row alone.
        let until = minute_of(self.now) + MINUTE;
        if used != until {
            self.sql.prepare_cached("UPDATE _series SET used_us = ? WHERE id = ?")?.execute([until, id])?;
        }
        Ok(id)
    }

    fn find_or_admit(&mut self, key: SeriesKey<'_>) -> Result<StoredSeries> {
        match self.find(key)? {
            Some(found) if found.is_in_use => Ok(found),
            _ if !self.admit_served(key)? => self.find_or_admit(key.with_other_served()),
            _ => self.admit(key),
        }
    }

    fn find(&self, key: SeriesKey<'_>) -> Result<Option<StoredSeries>> {
        let mut query = self.sql.prepare_cached(&FIND)?;
        let found = query.query_row(params_from_iter(key_values(&key)), |row| {
            Ok(StoredSeries { id: row.get(0)?, is_in_use: row.get(1)?, used: row.get(2).unwrap_or(0) })
        });
        Ok(found.optional()?)
    }

    fn admit_served(&mut self, key: SeriesKey<'_>) -> Result<bool> {
        let Some(served) = key.served_model_id.filter(|_| key != key.with_other_served()) else {
            return Ok(true);
        };
        let known = match self.served.entry(key.model_id.unwrap_or_default().into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut query = self.sql.prepare_cached(
                    "SELECT served_model_id FROM _series WHERE model_id = ? AND served_model_id NOT NULL AND used_us > ?",
                )?;
                let names = query.query_map((key.model_id, self.now - DAY), |row| row.get(0))?;
                entry.insert(names.collect::<rusqlite::Result<_>>()?)
            }
        };
        Ok(known.contains(served) || known.len() < MAX_SERVED_MODELS && known.insert(served.into()))
    }

    fn admit(&mut self, key: SeriesKey<'_>) -> Result<StoredSeries> {
        let mut budget = self.budget.take().map_or_else(|| NameBudget::read(self.sql, self.now), Ok)?;
        let key = if budget.series < MAX_SERIES_FOR_SERVED { key } else { key.with_other_served() };
        let key =
            if budget.series < MAX_SERIES { key.admitted(|name| budget.admit(name)) } else { key.nameless() };
        let found = self.find(key)?;
        budget.series += usize::from(!found.as_ref().is_some_and(|found| found.is_in_use));
        self.budget = Some(budget);
        if let Some(found) = found {
            self.sql
                .prepare_cached("UPDATE _series SET in_use = 1 WHERE id = ? AND NOT in_use")?
                .execute([found.id])?;
            return Ok(found);
        }
        let insert = format!("INSERT INTO _series ({}) VALUES ({})", *KEY_COLUMNS, marks(&KEY_COLUMNS));
        let id = self.sql.prepare_cached(&insert)?.insert(params_from_iter(key_values(&key)))?;
        Ok(StoredSeries { id, is_in_use: true, used: 0 })
    }
}

/// The names that are in use.
struct NameBudget {
    names: HashSet<String>,
    series: usize,
}

impl NameBudget {
    /// When the budget is used up, series that have been idle for an hour give way, unless their model is announced.
    /// Idle series of served models give way sooner.
    fn read(sql: &Connection, now: Micros) -> Result<Self> {
        let announced = announced_names(sql)?;
        let budget = Self::count(sql, announced.clone())?;
        let is_used_up = budget.names.len() >= MAX_NAMES || budget.series >= MAX_SERIES;
        if !is_used_up && budget.series < MAX_SERIES_FOR_SERVED {
            return Ok(budget);
        }
        let mut retire = sql.prepare_cached(&format!(
            "UPDATE _series SET in_use = 0 WHERE in_use AND abs(? - used_us) > {HOUR} AND (served_model_id NOT NULL
               OR ? AND (model_id IN (SELECT value FROM json_each(?)) AND deployment IS NULL) IS NOT TRUE)"
        ))?;
        let kept = serde_json::to_string(&announced).unwrap_or_default();
        if retire.execute((now, is_used_up, kept))? == 0 { Ok(budget) } else { Self::count(sql, announced) }
    }

    fn count(sql: &Connection, mut names: HashSet<String>) -> Result<Self> {
        let in_use = Series::in_use(sql)?;
        for series in &in_use {
            let key = SeriesKey { served_model_id: None, ..series.key.borrowed() };
            for &name in key.names().into_iter().flatten() {
                if !names.contains(name) {
                    names.insert(name.into());
                }
            }
        }
        Ok(Self { names, series: in_use.len() })
    }

    fn admit(&mut self, name: &str) -> bool {
        self.names.contains(name) || self.names.len() < MAX_NAMES && self.names.insert(name.into())
    }
}

/// What recent workers announced. These names always have room.
fn announced_names(sql: &Connection) -> Result<HashSet<String>> {
    let mut runs = WorkerRun::select(sql, "TRUE ORDER BY seen_us DESC LIMIT 64", [])?;
    runs.dedup_by(|one, other| one.routing == other.routing);
    let routes = runs.iter().flat_map(|run| run.routing.routes().keys()).map(String::as_str);
    let chains = runs.iter().flat_map(|run| run.routing.chains());
    Ok(chains
        .flat_map(|chain| chain.models().chain(chain.provider()))
        .chain(routes)
        .map(Into::into)
        .collect())
}
