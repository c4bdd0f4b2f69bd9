//! Creates and migrates the tables.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;

use super::files::{FILE_MODE, Files, remove, suffixed};
use super::retention::Policy;
use super::transaction::Transaction;
use super::{Result, StoreError};
use crate::clock::{Micros, micros};

/// "gwhl", in the header of every store.
pub(super) const APPLICATION_ID: i32 = 0x6777_686C;
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/001_first.sql")];
/// `user_version` is this plus the number of migrations. They only add, so every release with the same hundred
/// can share a store. A change that older workers could not live with takes the next hundred.
const FORMAT: i32 = 100;

/// The schema's version counter starts at a random tag, shifted so far that no migration reaches it.
pub(super) const TAG_SHIFT: u32 = 12;

/// How many migrations a store of this `user_version` has had.
pub(super) fn check_version(user_version: i32) -> Result<usize> {
    if (FORMAT..FORMAT + 100).contains(&user_version) {
        Ok((user_version - FORMAT) as usize)
    } else {
        Err(StoreError::Incompatible)
    }
}

pub(super) fn version(sql: &Connection) -> Result<usize> {
    check_version(sql.prepare_cached("PRAGMA user_version")?.query_one([], |row| row.get(0))?)
}

pub(super) fn use_wal(sql: &Connection) -> Result<()> {
    let mode: String = sql.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    if mode != "wal" {
        return Err(StoreError::UnsafeFilesystem("a filesystem with no shared memory"));
    }
    // The first read in WAL mode makes the `-wal` and `-shm`.
    version(sql).map(drop)
}

/// Builds a store under another name and then moves it into place, so that nobody ever sees half of one.
/// The caller holds the turn.
pub(super) fn create(files: &Files, policy: Policy, is_reset: bool, now: Micros) -> Result<()> {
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
    sql.execute_batch(&format!(
        "PRAGMA page_size = 4096; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY;
         PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"
    ))?;
    migrate(&sql)?;
    let tag = fastrand::i32(1..i32::MAX >> TAG_SHIFT);
    sql.pragma_update(None, "schema_version", tag << TAG_SHIFT)?;
    sql.execute(
        "INSERT INTO _store (id, created_us, committed_us, aged_us, details_us, counts_us, max_bytes, reset_us)
         VALUES (lower(hex(randomblob(8))), ?1, ?1, ?1, ?2, ?3, ?4, ?5)",
        (now, micros(policy.details), micros(policy.counts), policy.max_bytes, is_reset.then_some(now)),
    )?;
    use_wal(&sql)?;
    sql.close().map_err(|(_, error)| error)?;

    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path().persist(&files.main).map_err(|failed| failed.error)?)
}

/// An up-to-date store needs no write lock.
pub(super) fn migrate(sql: &Connection) -> Result<()> {
    if version(sql)? >= MIGRATIONS.len() {
        return Ok(());
    }
    let transaction = Transaction::write(sql)?;
    // Read again, now that nobody else can be migrating.
    for (number, migration) in (1..).zip(MIGRATIONS).skip(version(sql)?) {
        sql.execute_batch(migration)?;
        sql.pragma_update(None, "user_version", FORMAT + number)?;
    }
    transaction.commit()
}
