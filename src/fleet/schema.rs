//! Creates and migrates the schema `gwhealth`.

use std::time::Duration;

use super::postgres::Connection;
use super::{FleetError, Result};

/// An older release can still ship to a newer schema. A migration that ends this takes the next hundred.
const MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/postgres/001_tables.sql"),
    include_str!("../../migrations/postgres/002_views.sql"),
    include_str!("../../migrations/postgres/003_functions.sql"),
    include_str!("../../migrations/postgres/004_requests.sql"),
    include_str!("../../migrations/postgres/005_mutes.sql"),
];
/// A migration may have to index a large table.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// An up-to-date schema needs no lock, and no right but to read it.
pub(super) fn migrate(connection: &Connection) -> Result<()> {
    if version(connection)? >= MIGRATIONS.len() {
        return Ok(());
    }
    // All of it is one statement, so a host that stalls cannot hold the lock. A role that owns only the schema may not
    // even ask for CREATE SCHEMA IF NOT EXISTS.
    let steps = (1..).zip(MIGRATIONS).map(|(number, migration)| {
        format!(
            "IF NOT EXISTS (SELECT FROM gwhealth._migrations WHERE number = {number}) THEN
               EXECUTE $migration${migration}$migration$;
               INSERT INTO gwhealth._migrations VALUES ({number});
             END IF;"
        )
    });
    let migration = format!(
        "DO $migrate$ BEGIN
           PERFORM pg_advisory_xact_lock(1735878764, 0);
           IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'gwhealth') THEN CREATE SCHEMA gwhealth; END IF;
           CREATE TABLE IF NOT EXISTS gwhealth._migrations (number bigint PRIMARY KEY, applied timestamptz DEFAULT now());
           {}
         END $migrate$",
        steps.collect::<String>()
    );
    connection.run_slow(&migration, MIGRATION_TIMEOUT)
}

/// How many migrations the schema has had.
pub(super) fn version(connection: &Connection) -> Result<usize> {
    let tables = "SELECT to_regclass('gwhealth._sources_pkey') IS NOT NULL AS has_keys FROM pg_tables
                  WHERE schemaname = 'gwhealth' AND tablename = '_migrations'";
    let Some(tables) = connection.query(tables, &[])?.pop() else { return Ok(0) };
    // pg_restore adds the keys after the rows, and this one last. A shipment before that could make it fail.
    if !tables.get::<bool>("has_keys")? {
        return Err(FleetError::Unreachable("the schema gwhealth is still being restored".into()));
    }
    let row = connection.query("SELECT max(number) AS version FROM gwhealth._migrations", &[])?.pop();
    match row.ok_or(FleetError::Malformed)?.get::<i64>("version")? {
        version @ 0..100 => Ok(version as usize),
        _ => Err(FleetError::Incompatible),
    }
}
