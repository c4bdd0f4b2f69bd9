//! The marks in SQLite's header that say what a file is, and which format it has.

use rusqlite::Connection;

use crate::store::{Result, StoreError};

/// "gwhl", in the header of every store.
pub(crate) const APPLICATION_ID: i32 = 0x6777_686C;
/// `user_version` is 100 times the format, plus the number of migrations. Within a format, migrations only add,
/// so releases can share a store. Older workers refuse to open a store of a newer format.
const FORMAT: i32 = 1 + NEW_FORMATS.len() as i32;
/// The migrations that each began a new format.
const NEW_FORMATS: [usize; 2] = [2, 6];

pub(crate) fn user_version(migrations: usize) -> i32 {
    let format = 1 + NEW_FORMATS.iter().filter(|&&first| first <= migrations).count();
    (100 * format + migrations) as i32
}

/// The schema's version counter starts at a random tag, shifted so far that no migration reaches it.
pub(crate) const TAG_SHIFT: u32 = 12;

/// How many migrations a store of this `user_version` has had.
pub(crate) fn check_version(user_version: i32) -> Result<usize> {
    if (100..100 * (FORMAT + 1)).contains(&user_version) {
        Ok((user_version % 100) as usize)
    } else {
        Err(StoreError::Incompatible)
    }
}

pub(crate) fn version(sql: &Connection) -> Result<usize> {
    check_version(sql.prepare_cached("PRAGMA user_version")?.query_one([], |row| row.get(0))?)
}

pub(crate) fn use_wal(sql: &Connection) -> Result<()> {
    let mode: String = sql.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    if mode != "wal" {
        return Err(StoreError::UnsafeFilesystem("a filesystem with no shared memory"));
    }
    // The first read in WAL mode makes the `-wal` and `-shm`.
    version(sql).map(drop)
}
