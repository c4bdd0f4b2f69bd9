//! Keeps the write-ahead log short, and the main file nearly whole.
//!
//! Every checkpoint holds the write lock: a host that closes its own SQLite drops the lock that keeps two of them apart.

use std::fs::File;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;

use super::paths::FileStats;
use crate::clock::is_due;
use crate::store::{Result, StoreError};

/// A writer starts the log afresh once it is this long.
const RESTART_BYTES: u64 = 8 << 20;
/// Writers stop committing once the log is this long, until the reader that pins it ends.
pub(crate) const BUDGET_BYTES: u64 = 64 << 20;
/// How soon new events reach the main file and the disk.
const COPY_BACK: Duration = Duration::from_secs(2);
/// A pinned reader fails every restart, so there is no use in trying at each commit.
const RESTART_RETRY: Duration = Duration::from_millis(200);

pub(crate) fn configure(sql: &Connection) -> Result<()> {
    // The limit cuts the file back at each restart, so its size tells when the next one is due.
    Ok(sql.execute_batch(&format!(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {RESTART_BYTES}"
    ))?)
}

/// Decides when one writer checkpoints.
#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Since when this writer has events in the log that no checkpoint is known to have copied.
    uncopied: Option<Instant>,
    main_modified: Option<SystemTime>,
    is_long: bool,
    failed_restart: Option<Instant>,
    syncing: Option<JoinHandle<()>>,
}

impl Checkpoints {
    pub(crate) fn committed_events(&mut self) {
        self.uncopied.get_or_insert_with(Instant::now);
    }

    /// Lets a write go ahead, unless the log is over its budget and cannot start afresh.
    pub(crate) fn admit(&mut self, sql: &Connection, stats: &FileStats) -> Result<()> {
        self.observe(stats);
        if stats.wal_bytes > BUDGET_BYTES && !checkpoint(sql, "RESTART") {
            Err(StoreError::WalFull)
        } else {
            Ok(())
        }
    }

    /// Whether a pending checkpoint will now be quick. Most of one is waiting for the log to reach the disk,
    /// so that is done first, on a thread that holds up no commit.
    pub(crate) fn prepare(&mut self, wal: &Path) -> bool {
        if self.syncing.is_some() {
            return self.syncing.take_if(|sync| sync.is_finished()).is_some();
        }
        let wal = wal.to_owned();
        let sync = move || drop(File::open(wal).and_then(|wal| wal.sync_data()));
        self.syncing = thread::Builder::new().name("gwhealth-sync".into()).spawn(sync).ok();
        self.syncing.is_none()
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.syncing.is_some() || self.is_due()
    }

    /// Checkpoints, unless another writer just did.
    pub(crate) fn run(&mut self, sql: &Connection, stats: &FileStats) {
        self.observe(stats);
        if !self.is_due() {
            return;
        }
        let is_done = checkpoint(sql, if self.is_long { "RESTART" } else { "PASSIVE" });
        self.failed_restart = (self.is_long && !is_done).then(Instant::now);
        (self.uncopied, self.is_long) = ((!is_done).then(Instant::now), false);
    }

    fn observe(&mut self, stats: &FileStats) {
        // Only a checkpoint changes the main file.
        if std::mem::replace(&mut self.main_modified, stats.main_modified) != stats.main_modified {
            self.uncopied = self.uncopied.map(|_| Instant::now());
        }
        self.is_long = stats.wal_bytes > RESTART_BYTES;
    }

    fn is_due(&self) -> bool {
        self.is_long && is_due(self.failed_restart, RESTART_RETRY)
            || self.uncopied.is_some_and(|since| since.elapsed() >= COPY_BACK)
    }
}

/// Leaves the main file whole by itself.
pub(crate) fn empty(sql: &Connection) {
    checkpoint(sql, "TRUNCATE");
}

/// Says whether the whole log was copied. A failure loses nothing, and the next commit reports what is wrong.
fn checkpoint(sql: &Connection, mode: &str) -> bool {
    sql.query_one(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.try_into())
        .is_ok_and(|(blocked, frames, copied): (bool, i64, i64)| !blocked && copied == frames)
}
