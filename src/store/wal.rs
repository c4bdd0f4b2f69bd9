//! Keeps the write-ahead log short.

use rusqlite::Connection;

use super::Result;

/// Past this a writer starts the log afresh. Under steady traffic no passive checkpoint ever catches up by itself.
pub(super) const RESTART_BYTES: u64 = 8 << 20;
/// Past this writers stop committing, until the reader that pins the log ends.
pub(super) const BUDGET_BYTES: u64 = 64 << 20;

pub(super) fn configure(sql: &Connection) -> Result<()> {
    // The limit cuts the file back at each restart, so its size tells when the next one is due.
    Ok(sql.execute_batch(&format!(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {RESTART_BYTES}"
    ))?)
}

/// Copies what it can into the main file, and waits for no reader. The caller holds the turn: a host that
/// closes its own SQLite drops the lock that keeps two checkpoints apart, and two at once lose commits.
pub(super) fn copy_back(sql: &Connection) {
    checkpoint(sql, "PRAGMA wal_checkpoint(PASSIVE)");
}

/// Makes the next commit start the log afresh. The caller holds the turn.
pub(super) fn restart(sql: &Connection) -> bool {
    checkpoint(sql, "PRAGMA wal_checkpoint(RESTART)")
}

/// Leaves the main file whole by itself. The caller holds the turn.
pub(super) fn empty(sql: &Connection) {
    checkpoint(sql, "PRAGMA wal_checkpoint(TRUNCATE)");
}

/// A checkpoint that fails loses nothing, and the next commit reports what is wrong.
fn checkpoint(sql: &Connection, pragma: &str) -> bool {
    sql.query_one(pragma, [], |row| row.get(0)).is_ok_and(|blocked: bool| !blocked)
}
