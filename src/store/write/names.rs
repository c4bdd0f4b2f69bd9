//! The names that only the details of events have: workers and clients. Each is stored once, and their number is bounded.

use rusqlite::{Connection, OptionalExtension};

use crate::clock::{HOUR, Micros};
use crate::event::name::OTHER;
use crate::store::Result;
use crate::store::schema::tables::NameTable;

/// One table takes this many names within an hour or two. Further ones become `other`.
const MAX_NAMES: i64 = 4096;

/// A name as it is stored.
#[derive(Clone, Copy)]
pub(crate) struct StoredName<'a> {
    pub id: i64,
    pub text: &'a str,
}

pub(crate) fn store_name<'a>(
    sql: &Connection,
    names: NameTable,
    text: &'a str,
    now: Micros,
) -> Result<StoredName<'a>> {
    let table = names.name();
    let mut find = sql.prepare_cached(&format!("SELECT id FROM {table} WHERE name = ? AND until_us >= ?"))?;
    if let Some(id) = find.query_row((text, now), |row| row.get(0)).optional()? {
        return Ok(StoredName { id, text });
    }
    let mut count = sql.prepare_cached(&format!("SELECT count(*) FROM {table} WHERE until_us >= ?"))?;
    if text != OTHER && count.query_one([now], |row| row.get::<_, i64>(0))? >= MAX_NAMES {
        return store_name(sql, names, OTHER, now);
    }
    // A name is reserved an hour ahead, so that most commits leave its table alone.
    Ok(StoredName { id: reserve_name(sql, names, text, now + HOUR)?, text })
}

/// Keeps a name for events up to a time, and returns its id.
pub(crate) fn reserve_name(sql: &Connection, names: NameTable, text: &str, until: Micros) -> Result<i64> {
    let mut reserve = sql.prepare_cached(&format!(
        "INSERT INTO {} (name, until_us) VALUES (?, ?)
         ON CONFLICT DO UPDATE SET until_us = max(until_us, excluded.until_us) RETURNING id",
        names.name()
    ))?;
    Ok(reserve.query_one((text, until), |row| row.get(0))?)
}
