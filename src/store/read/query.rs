//! A host's own SQL, run through our SQLite: a second copy of SQLite in the process would drop our locks.

use std::time::{Duration, Instant};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{Connection, params_from_iter};
use serde_json::Value;

use super::reader::Reader;
use crate::store::{Result, StoreError};

/// A query pins the WAL for as long as it runs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ROWS: usize = 1_000_000;

/// The result of a query.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// The columns' names.
    pub columns: Vec<String>,
    /// One value for each column in each row.
    pub rows: Vec<Vec<Value>>,
}

impl Reader {
    /// Takes the reader, since its connection is of no use to others afterwards.
    pub(crate) fn query(self, sql: &str, params: &[Value]) -> Result<Table> {
        self.with_connection(|connection| {
            run(connection, sql, params).map_err(|error| StoreError::Query(error.to_string()))
        })
    }
}

fn run(
    connection: &mut Connection,
    sql: &str,
    params: &[Value],
) -> Result<Table, Box<dyn std::error::Error>> {
    let start = Instant::now();
    connection.progress_handler(10_000, Some(move || start.elapsed() > QUERY_TIMEOUT))?;
    connection.authorizer(Some(|asked: AuthContext<'_>| match asked.action {
        AuthAction::Attach { .. } | AuthAction::Pragma { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    }))?;
    let mut statement = connection.prepare(sql)?;
    let columns: Vec<String> = statement.column_names().map(Into::into).collect();
    if columns.is_empty() || !statement.readonly() {
        return Err("only a SELECT can be run".into());
    }
    let mut found = statement.query(params_from_iter(params.iter().map(to_sql)))?;
    let mut rows = Vec::new();
    while let Some(row) = found.next()? {
        if rows.len() == MAX_ROWS {
            return Err("it gives more than a million rows; add a LIMIT".into());
        }
        rows.push(
            (0..columns.len()).map(|column| row.get_ref(column).map(to_json)).collect::<Result<_, _>>()?,
        );
    }
    Ok(Table { columns, rows })
}

fn to_sql(value: &Value) -> SqlValue {
    match value {
        Value::Null => SqlValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), SqlValue::Integer),
        Value::String(text) => text.clone().into(),
        Value::Array(_) | Value::Object(_) => value.to_string().into(),
    }
}

fn to_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}
