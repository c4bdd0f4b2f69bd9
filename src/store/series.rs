//! One row for each distinct kind of event, with its total and its newest times.

use std::collections::HashSet;

use rusqlite::types::{FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row};

use super::Result;
use super::label::{Label, OwnedLabel};
use crate::clock::{HOUR, Micros, SKEW};

/// Models, providers and fallback reasons together. Past this, new ones become `other`.
const MOST_NAMES: usize = 2000;
const MOST_SERIES: usize = 8000;

/// Orders events by their time, and those of one time as they were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub at: Micros,
    pub seq: i64,
}

/// The three newest moments, newest first: enough to tell whether a model is failing, in any order of commits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Newest([Option<Moment>; 3]);

impl Newest {
    pub(crate) fn add(&mut self, moment: Moment) {
        let mut moving = Some(moment);
        for kept in &mut self.0 {
            if moving > *kept {
                std::mem::swap(kept, &mut moving);
            }
        }
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Moment> {
        self.0.into_iter().flatten()
    }

    /// Without those that were recorded before the clock was set back.
    pub(crate) fn up_to(self, now: Micros) -> impl Iterator<Item = Moment> {
        self.iter().filter(move |moment| moment.at <= now + SKEW)
    }

    fn to_bytes(self) -> Vec<u8> {
        self.iter().flat_map(|moment| [moment.at, moment.seq]).flat_map(i64::to_le_bytes).collect()
    }
}

impl FromIterator<Moment> for Newest {
    fn from_iter<I: IntoIterator<Item = Moment>>(moments: I) -> Self {
        let mut newest = Self::default();
        moments.into_iter().for_each(|moment| newest.add(moment));
        newest
    }
}

impl FromSql for Newest {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let pairs = value.as_blob()?.as_chunks::<8>().0.as_chunks::<2>().0;
        Ok(pairs
            .iter()
            .map(|&[at, seq]| Moment { at: i64::from_le_bytes(at), seq: i64::from_le_bytes(seq) })
            .collect())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Series {
    pub id: i64,
    pub label: OwnedLabel,
    /// Of all time.
    pub total: i64,
    pub newest: Newest,
}

impl Series {
    /// The columns that [`Series::from_row`] reads, first in a row.
    pub(super) const COLUMNS: &str =
        "id, is_error, model_id, provider, requested_model_id, reason, total, newest";

    pub(super) fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let label = OwnedLabel {
            is_error: row.get(1)?,
            model_id: row.get(2)?,
            provider: row.get(3)?,
            requested_model_id: row.get(4)?,
            reason: row.get(5)?,
        };
        Ok(Self { id: row.get(0)?, label, total: row.get(6)?, newest: row.get(7)? })
    }

    pub(super) fn in_use(sql: &Connection) -> Result<Vec<Self>> {
        let mut query = sql.prepare_cached(&format!("SELECT {} FROM _series WHERE in_use", Self::COLUMNS))?;
        Ok(query.query_map([], Self::from_row)?.collect::<rusqlite::Result<_>>()?)
    }
}

/// Finds or makes the series of labels, within one write.
pub(super) struct Ledger<'a> {
    sql: &'a Connection,
    now: Micros,
    /// Read when the first new label turns up.
    census: Option<Census>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(sql: &'a Connection, now: Micros) -> Self {
        Self { sql, now, census: None }
    }

    /// Adds events to a label's series, and returns its id.
    pub(super) fn add(
        &mut self,
        label: Label<'_>,
        events: i64,
        moments: impl Iterator<Item = Moment>,
    ) -> Result<i64> {
        let label = label.with_provider();
        let (id, newest) = match self.find(label)? {
            Some((id, newest, true)) => (id, newest),
            _ => self.admit(label)?,
        };
        let newest: Newest = newest.up_to(self.now).chain(moments).collect();
        let mut update = self
            .sql
            .prepare_cached("UPDATE _series SET total = total + ?, newest = ?, used_us = ? WHERE id = ?")?;
        update.execute((events, newest.to_bytes(), self.now, id))?;
        Ok(id)
    }

    fn find(&self, label: Label<'_>) -> Result<Option<(i64, Newest, bool)>> {
        let mut query = self.sql.prepare_cached(
            "SELECT id, newest, in_use FROM _series
             WHERE is_error = ? AND model_id IS ? AND provider IS ? AND requested_model_id IS ? AND reason IS ?",
        )?;
        Ok(query.query_row(columns(label), |row| row.try_into()).optional()?)
    }

    fn admit(&mut self, label: Label<'_>) -> Result<(i64, Newest)> {
        let mut census = self.census.take().map_or_else(|| Census::take(self.sql, self.now), Ok)?;
        let label = if census.series < MOST_SERIES {
            label.admitted(|name| census.admit(name))
        } else {
            label.nameless()
        };
        let found = self.find(label)?;
        census.series += usize::from(!matches!(found, Some((_, _, true))));
        self.census = Some(census);
        if let Some((id, newest, _)) = found {
            self.sql
                .prepare_cached("UPDATE _series SET in_use = 1 WHERE id = ? AND NOT in_use")?
                .execute([id])?;
            return Ok((id, newest));
        }
        let mut insert = self.sql.prepare_cached(
            "INSERT INTO _series (is_error, model_id, provider, requested_model_id, reason) VALUES (?, ?, ?, ?, ?)",
        )?;
        Ok((insert.insert(columns(label))?, Newest::default()))
    }
}

fn columns(label: Label<'_>) -> impl rusqlite::Params {
    (label.is_error, label.model_id, label.provider, label.requested_model_id, label.reason)
}

/// The names that are in use.
struct Census {
    names: HashSet<String>,
    series: usize,
}

/// What recent workers announced. These always have room, and never give way.
const ANNOUNCED: &str =
    "WITH recent AS (SELECT model_id, provider, fallbacks FROM _lives ORDER BY seen_us DESC LIMIT 64),
    announced(name) AS (SELECT model_id FROM recent UNION SELECT provider FROM recent
                        UNION SELECT value FROM recent, json_each(fallbacks))";

impl Census {
    fn take(sql: &Connection, now: Micros) -> Result<Self> {
        let census = Self::count(sql)?;
        if census.names.len() < MOST_NAMES && census.series < MOST_SERIES {
            return Ok(census);
        }
        let mut retire = sql.prepare_cached(&format!(
            "{ANNOUNCED} UPDATE _series SET in_use = 0
             WHERE in_use AND abs(? - used_us) > {HOUR} AND (model_id IN announced) IS NOT TRUE"
        ))?;
        if retire.execute([now])? == 0 { Ok(census) } else { Self::count(sql) }
    }

    fn count(sql: &Connection) -> Result<Self> {
        let mut announced =
            sql.prepare_cached(&format!("{ANNOUNCED} SELECT name FROM announced WHERE name NOT NULL"))?;
        let mut names =
            announced.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<HashSet<_>>>()?;
        let in_use = Series::in_use(sql)?;
        let series = in_use.len();
        for Series { label, .. } in in_use {
            names.extend(
                [label.model_id, label.provider, label.requested_model_id, label.reason]
                    .into_iter()
                    .flatten(),
            );
        }
        Ok(Self { names, series })
    }

    fn admit(&mut self, name: &str) -> bool {
        self.names.contains(name) || self.names.len() < MOST_NAMES && self.names.insert(name.into())
    }
}
