//! One row for each distinct kind of event, with its total and its newest times.

use std::sync::LazyLock;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row};

use crate::clock::{Micros, SKEW};
use crate::counts::Tally;
use crate::event::{Kind, NAME_FIELDS, OwnedKey, SeriesKey};
use crate::store::Result;
use crate::store::error::decodable;

/// Orders events by their time, and those of one time as they were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub at: Micros,
    pub seq: i64,
}

/// The three newest times, newest first. More than one is kept, in case the clock is set back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Newest([Option<Micros>; 3]);

impl Newest {
    pub(crate) fn add(&mut self, at: Micros) {
        let mut moving = Some(at);
        for kept in &mut self.0 {
            if moving > *kept {
                std::mem::swap(kept, &mut moving);
            }
        }
    }

    /// Leaves out the times that were recorded before the clock was set back.
    pub(crate) fn up_to(self, now: Micros) -> impl Iterator<Item = Micros> {
        self.0.into_iter().flatten().filter(move |&at| at <= now + SKEW)
    }

    /// Each time is stored with a second number, which nothing reads.
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        self.0.into_iter().flatten().flat_map(|at| [at, 0]).flat_map(i64::to_le_bytes).collect()
    }
}

impl FromSql for Newest {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let mut newest = Self::default();
        value.as_blob()?.as_chunks().0.iter().step_by(2).for_each(|&at| newest.add(i64::from_le_bytes(at)));
        Ok(newest)
    }
}

impl ToSql for Kind {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        (*self as u8).to_sql(to)
    }
}

impl FromSql for Kind {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_repr(u8::column_result(value)?).ok_or(FromSqlError::InvalidType)
    }
}

pub(crate) static KEY_COLUMNS: LazyLock<String> =
    LazyLock::new(|| format!("kind, is_step, {}", NAME_FIELDS.join(", ")));

#[derive(Clone, Debug)]
pub(crate) struct Series {
    pub id: i64,
    pub key: OwnedKey,
    /// How many events the series has ever had. In its row, this and `newest` lack the newest minutes.
    pub total: i64,
    pub newest: Newest,
}

impl Series {
    /// How many [`columns`](Self::columns) there are.
    pub(crate) const WIDTH: usize = 5 + NAME_FIELDS.len();

    /// What [`Series::from_row`] reads, first in a row.
    pub(crate) fn columns() -> String {
        format!("id, total, newest, {}", *KEY_COLUMNS)
    }

    pub(crate) fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let mut names = NAME_FIELDS.map(|_| None);
        for (column, name) in (5..).zip(&mut names) {
            *name = row.get(column)?;
        }
        Ok(Self {
            id: row.get(0)?,
            total: row.get(1)?,
            newest: row.get(2)?,
            key: OwnedKey { is_step: row.get(4)?, ..OwnedKey::from_names(row.get(3)?, names) },
        })
    }

    /// Adds the tally of the minute that starts at this time.
    pub(crate) fn add(&mut self, start: Micros, tally: &Tally) {
        self.total += tally.n;
        self.newest.add(tally.last.unwrap_or(start));
    }

    /// The names of a series, unless it has been deleted.
    pub(crate) fn key_of(sql: &Connection, id: i64) -> Result<Option<OwnedKey>> {
        let mut query =
            sql.prepare_cached(&format!("SELECT {} FROM _series WHERE id = ?", Self::columns()))?;
        Ok(query.query_row([id], Self::from_row).optional()?.map(|series| series.key))
    }

    pub(crate) fn in_use(sql: &Connection) -> Result<Vec<Self>> {
        let mut query =
            sql.prepare_cached(&format!("SELECT {} FROM _series WHERE in_use", Self::columns()))?;
        decodable(query.query_map([], Self::from_row)?)
    }
}

/// The values of [`KEY_COLUMNS`].
pub(crate) fn key_values<'a>(key: &'a SeriesKey<'_>) -> impl Iterator<Item = Option<&'a dyn ToSql>> {
    let names = key.names().map(|name| name.map(|name| name as &dyn ToSql));
    [Some(&key.kind as &dyn ToSql), Some(&key.is_step)].into_iter().chain(names)
}
