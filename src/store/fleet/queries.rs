//! What a store has to tell about a fleet.

use crate::clock::{Micros, Span};
use crate::store::Result;
use crate::store::read::view::View;
use crate::store::schema::policy::CAP;
use crate::store::schema::tables::EventTable;

/// Events of a host before `at` may be missing from the fleet.
#[derive(Clone)]
pub(crate) struct Gap {
    pub at: Micros,
    host: String,
    reason: String,
}

/// When and where in a fleet an event happened.
#[derive(Clone)]
pub(crate) struct HostEvent {
    pub at: Micros,
    pub series: i64,
    pub host: String,
}

impl Gap {
    pub(crate) fn sentence(&self) -> String {
        let cause = match self.reason.as_str() {
            "postgres_restored" => "PostgreSQL lost some that it had stored",
            "postgres_emptied" => {
                let (host, rest) = (&self.host, "Hosts that still run ship again what their stores hold");
                return format!(
                    "Events of departed hosts may be missing: PostgreSQL had lost all that {host} shipped. {rest}."
                );
            }
            "store_replaced" => "its store was deleted, corrupt or restored",
            _ => "its store did not keep all that waited to be shipped",
        };
        format!("Events of host {} may be missing: {cause}.", self.host)
    }
}

impl View<'_> {
    /// The name of the fleet that the store is in, once a process has given one.
    pub(crate) fn fleet_name(&self) -> Result<Option<String>> {
        Ok(self.sql.prepare_cached("SELECT fleet FROM _store")?.query_one([], |row| row.get(0))?)
    }

    /// Whether this mirror's verdict starts from nothing, though the fleet has a history before it.
    pub(crate) fn lacks_earlier_history(&self) -> Result<bool> {
        Ok(self.number("SELECT 1 FROM _mirror WHERE NOT is_judged AND from_us > 0")?.is_some())
    }

    pub(crate) fn ships(&self) -> Result<bool> {
        Ok(self.number("SELECT 1 FROM _shipping")?.is_some())
    }

    /// The gaps that may reach into a span, oldest first.
    pub(crate) fn gaps(&self, span: &Span) -> Result<Vec<Gap>> {
        let mut query = self.sql.prepare_cached(
            "SELECT at_us, host, reason FROM _gaps WHERE at_us >= ? AND coalesce(since_us, at_us) < ? ORDER BY at_us",
        )?;
        let gaps = query.query_map([span.start, span.end], |row| {
            Ok(Gap { at: row.get(0)?, host: row.get(1)?, reason: row.get(2)? })
        })?;
        Ok(gaps.collect::<rusqlite::Result<_>>()?)
    }

    /// A table's newest events, newest first.
    pub(crate) fn newest_by_host(&self, table: EventTable) -> Result<Vec<HostEvent>> {
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT at_us, series, substr(name, 1, instr(name || '/', '/') - 1)
             FROM {} CROSS JOIN _worker_names ON id = worker ORDER BY at_us DESC LIMIT {CAP}",
            table.name()
        ))?;
        let events = query
            .query_map([], |row| Ok(HostEvent { at: row.get(0)?, series: row.get(1)?, host: row.get(2)? }))?;
        Ok(events.collect::<rusqlite::Result<_>>()?)
    }
}
