//! Lets a reader's connection see an older store as a current one, since a reader must not migrate it.
//!
//! TEMP names take precedence over the file's own. A table that the store lacks is empty, and a column has its default.

use std::fmt::Write;

use rusqlite::Connection;

use super::migrations::{LATEST, initialize};
use super::policy::Policy;
use crate::store::Result;
use crate::store::file::transaction::read_transaction;
use crate::store::file::version::version;

/// Each table that was renamed, with its earlier name.
const RENAMED: [(&str, &str); 1] = [("_minutes", "_counts")];

/// A column that a migration works out from an older one.
struct Derived {
    table: &'static str,
    column: &'static str,
    from: &'static str,
    value: &'static str,
}

const DERIVED: [Derived; 3] = [
    Derived { table: "_series", column: "kind", from: "is_error", value: "is_error" },
    Derived {
        table: "_series",
        column: "sums",
        from: "duration_ms",
        value: "json_array(duration_ms, 0, first_token_ms, 0)",
    },
    Derived {
        table: "_announcements",
        column: "is_start",
        from: "life",
        value: "life NOT NULL AND at_us = coalesce((SELECT started_us FROM main._lives WHERE id = life),
                                                   min(at_us) OVER (PARTITION BY life))",
    },
];

#[derive(Default)]
pub(crate) struct FormatAdapter {
    /// The number of migrations of the older store that the connection is adapted to.
    adapted_to: Option<usize>,
}

impl FormatAdapter {
    /// Runs `read` in one transaction. A writer may migrate the store between any two.
    pub(crate) fn read<T>(&mut self, sql: &Connection, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut read = Some(read);
        loop {
            let (mut older, mut statements) = (None, String::new());
            let outcome = read_transaction(sql, || {
                older = Some(version(sql)?).filter(|&found| found < LATEST);
                if older != self.adapted_to {
                    statements = drop_temporaries(sql)?
                        + &older.map(|_| temporaries(sql)).transpose()?.unwrap_or_default();
                }
                read.take_if(|_| older == self.adapted_to).map(|read| read()).transpose()
            });
            if let Some(outcome) = outcome? {
                return Ok(outcome);
            }
            // This is outside the transaction, whose end would undo it.
            sql.execute_batch(&statements)?;
            self.adapted_to = older;
        }
    }
}

fn drop_temporaries(sql: &Connection) -> Result<String> {
    let statements = "SELECT coalesce(group_concat('DROP ' || type || ' temp.' || name || ';', ''), '') FROM sqlite_temp_schema";
    Ok(sql.query_one(statements, [], |row| row.get(0))?)
}

/// The statements that add whatever a new store has and this one lacks.
fn temporaries(sql: &Connection) -> Result<String> {
    let current = Connection::open_in_memory()?;
    initialize(&current, Policy::default(), false, 0)?;
    let mut tables =
        current.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '_*'")?;
    let mut statements = String::new();
    for table in tables.query_map([], |row| row.get::<_, String>(0))? {
        let table = table?;
        let (wanted, mut found, mut source) = (columns(&current, &table)?, columns(sql, &table)?, &*table);
        if let Some((_, earlier)) = RENAMED.into_iter().find(|renamed| found.is_empty() && renamed.0 == table)
        {
            (found, source) = (columns(sql, earlier)?, earlier);
        }
        let has = |name: &str| found.iter().any(|(column, _)| column == name);
        let mut lacking = String::new();
        for (column, default) in wanted.iter().filter(|(column, _)| !has(column)) {
            let derived =
                DERIVED.iter().find(|one| (one.table, one.column) == (&table, column) && has(one.from));
            let _ =
                write!(lacking, ", {} AS \"{column}\"", derived.map_or(&**default, |derived| derived.value));
        }
        if found.is_empty() {
            let _ = write!(statements, "CREATE TEMP VIEW {table} AS SELECT {} WHERE FALSE;", &lacking[1..]);
        } else if !lacking.is_empty() {
            let _ = write!(statements, "CREATE TEMP VIEW {table} AS SELECT *{lacking} FROM main.{source};");
        }
    }
    Ok(statements)
}

/// The name and the default value of each column of a table in the file, if it is there.
fn columns(sql: &Connection, table: &str) -> Result<Vec<(String, String)>> {
    let mut query =
        sql.prepare("SELECT name, coalesce(dflt_value, 'NULL') FROM pragma_table_info(?, 'main')")?;
    Ok(query.query_map([table], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
}
