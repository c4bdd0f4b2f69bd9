//! Creates and migrates the tables.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;

use super::policy::Policy;
use crate::clock::{MINUTE, Micros, micros};
use crate::store::Result;
use crate::store::file::paths::{FILE_MODE, Files, remove, suffixed};
use crate::store::file::transaction::Transaction;
use crate::store::file::version::{APPLICATION_ID, TAG_SHIFT, use_wal, user_version, version};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/001_first.sql"),
    include_str!("../../../migrations/002_routes.sql"),
    include_str!("../../../migrations/003_verdict.sql"),
    include_str!("../../../migrations/004_receipts.sql"),
    include_str!("../../../migrations/005_fleet.sql"),
    include_str!("../../../migrations/006_requests.sql"),
];
/// How many migrations an up-to-date store has had.
pub(super) const LATEST: usize = MIGRATIONS.len();

/// Builds a store under another name and then moves it into place, so that nobody ever sees half of one.
/// The caller holds the write lock.
pub(crate) fn create(files: &Files, policy: Policy, is_reset: bool, now: Micros) -> Result<()> {
    let draft = suffixed(&files.main, "-new");
    for leftover in ["", "-wal", "-shm"] {
        remove(&suffixed(&draft, leftover))?;
    }
    let draft = tempfile::Builder::new()
        .prefix(draft.file_name().unwrap_or_default())
        .rand_bytes(0)
        .permissions(Permissions::from_mode(FILE_MODE))
        .tempfile_in(files.folder())?;
    files.give_to_folder_owner(draft.as_file())?;

    let sql = Connection::open(draft.path())?;
    initialize(&sql, policy, is_reset, now)?;
    use_wal(&sql)?;
    sql.close().map_err(|(_, error)| error)?;

    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path().persist(&files.main).map_err(|failed| failed.error)?)
}

/// Makes a store of an empty database.
pub(crate) fn initialize(sql: &Connection, policy: Policy, is_reset: bool, now: Micros) -> Result<()> {
    sql.execute_batch(&format!(
        "PRAGMA page_size = 4096; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY;
         PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {}",
        user_version(0)
    ))?;
    migrate(sql)?;
    let tag = fastrand::i32(1..i32::MAX >> TAG_SHIFT);
    sql.pragma_update(None, "schema_version", tag << TAG_SHIFT)?;
    sql.execute(
        "INSERT INTO _store (id, created_us, committed_us, aged_us, details_us, counts_us, max_bytes, reset_us, totaled_minute)
         VALUES (lower(hex(randomblob(8))), ?1, ?1, ?1, ?2, ?3, ?4, ?5, ?6)",
        (now, micros(policy.details), micros(policy.counts), policy.max_bytes, is_reset.then_some(now), now / MINUTE),
    )?;
    Ok(())
}

/// An up-to-date store needs no write lock.
pub(crate) fn migrate(sql: &Connection) -> Result<()> {
    if version(sql)? >= LATEST {
        return Ok(());
    }
    let transaction = Transaction::write(sql)?;
    // Read again, now that nobody else can be migrating.
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version(sql)?) {
        sql.execute_batch(migration)?;
        sql.pragma_update(None, "user_version", user_version(number))?;
    }
    transaction.commit()
}
