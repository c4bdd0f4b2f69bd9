//! Opens a store for writing, whatever state its files are in.

use std::path::Path;
use std::time::Duration;

use crate::clock::Micros;
use crate::log;
use crate::store::file::checkpoint;
use crate::store::file::connection::{Mode, OpenStore};
use crate::store::file::identity::{MainFile, StoreIdentity};
use crate::store::file::lock_file::LockFile;
use crate::store::file::paths::{FileId, FileStats, Files};
use crate::store::file::process::{self, OpenResource};
use crate::store::file::recovery::remove_stray_files;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::migrations::{create, migrate};
use crate::store::schema::policy::Policy;
use crate::store::{Result, StoreError};

/// How long one attempt waits for other writers. Callers try again.
pub(crate) const WRITE_LOCK_TIMEOUT: Duration = Duration::from_millis(100);
/// Writers hold our write lock first, so SQLite's own lock is only ever held for long by an outsider.
const SQLITE_TIMEOUT: Duration = Duration::from_millis(5);

/// A writer's connection, with the lock file.
pub(crate) struct WriteConnection {
    pub open: OpenStore,
    pub lock: LockFile,
}

/// What a writer remembers of the store that it had open.
#[derive(Default)]
pub(crate) struct PreviousStore {
    store_identity: Option<StoreIdentity>,
    pub policy: Policy,
    /// SQLite called the store corrupt, which has yet to be confirmed.
    pub suspect: bool,
    /// A row that cannot be decoded may be the first sign of corruption. That is checked once, since it takes long.
    pub saw_bad_row: bool,
    /// Events may have been lost with replaced files, and the store does not say so yet.
    reset: bool,
}

impl OpenResource for WriteConnection {
    fn is_stale(&self) -> bool {
        self.stats().is_none()
    }

    fn writes(&self) -> bool {
        true
    }
}

impl WriteConnection {
    pub(crate) fn open(path: &Path, previous: &mut PreviousStore, now: Micros) -> Result<Self> {
        let _kept = process::take_kept();
        process::close_stale(true);
        let files = Files::at(path);
        // Not even a lock file is left beside what was never ours.
        if let Some(main) = MainFile::find(&files)?
            && previous.store_identity.is_none()
            && !files.lock.exists()
        {
            main.header()?.accept()?;
        }
        files.prepare_folder()?;
        let lock = LockFile::create(&files)?;
        let write_lock = lock.write_lock(WRITE_LOCK_TIMEOUT)?;
        if !lock.is_at(&files.lock) {
            return Err(StoreError::Replaced);
        }
        let saved = lock.saved_identity();
        let was_ours = previous.store_identity.is_some()
            || saved.is_some_and(|saved| saved.files.main == FileId::at(&files.main));
        previous.reset |= remove_stray_files(&files, saved.or(previous.store_identity), now)?;

        let open = match open(path, previous, now) {
            Err(StoreError::Corrupt | StoreError::NotAStore) if was_ours => {
                files.quarantine(now)?;
                log::defer(
                    || tracing::warn!(target: "gwhealth", "the store was corrupt; it is kept beside the new one"),
                );
                previous.reset = true;
                open(path, previous, now)
            }
            opened => opened,
        }?;
        previous.reset |= previous.store_identity.is_some_and(|old| {
            old.is_replaced_by(open.store_identity) || !old.shares_wal_with(open.store_identity)
        });
        // The reset is saved before the lock file is updated. Until then, the lock file tells readers of it.
        if previous.reset {
            open.sql.execute("UPDATE _store SET reset_us = ?", [now])?;
        }
        if saved != Some(open.store_identity) {
            // A store that was put back has lower counters than were seen under its id.
            let is_restored = saved.is_some_and(|saved| saved.is_replaced_by(open.store_identity));
            if is_restored || StoreMetadata::read(&open.sql)?.snapshot.is_some() {
                open.sql.execute("UPDATE _store SET id = lower(hex(randomblob(8)))", [])?;
            }
            lock.save_identity(open.store_identity)?;
        }
        (previous.store_identity, previous.reset) = (Some(open.store_identity), false);
        drop(write_lock);
        Ok(Self { open, lock })
    }

    pub(crate) fn stats(&self) -> Option<FileStats> {
        self.open.stats().filter(|_| self.lock.is_at(&self.open.files.lock))
    }

    /// Gives up files that were replaced. The caller holds the write lock.
    pub(crate) fn abandon<T>(&self) -> Result<T> {
        self.save_wal();
        Err(StoreError::Replaced)
    }

    /// Saves the WAL's commits into the main file, even from a deleted WAL, unless another writer has already
    /// moved on. The caller holds the write lock.
    pub(crate) fn save_wal(&self) {
        let open = &self.open;
        if self.lock.saved_identity() == Some(open.store_identity)
            && open.main_is_intact()
            && open.shm_is_intact()
            && let Ok(_no_rebuild) = open.block_rebuilding()
        {
            checkpoint::empty(&open.sql);
        }
    }
}

fn open(path: &Path, previous: &mut PreviousStore, now: Micros) -> Result<OpenStore> {
    process::close_stale(true);
    let files = Files::at(path);
    if MainFile::find(&files)?.is_none() {
        create(&files, previous.policy, previous.reset, now)?;
    }
    let main = MainFile::find(&files)?.ok_or(StoreError::Replaced)?;
    main.header()?.accept()?;
    let open = OpenStore::connect(files, main, Mode::Write, SQLITE_TIMEOUT)?;
    // SQLite quietly opens a file that it may not write read-only.
    if open.sql.is_readonly(rusqlite::MAIN_DB)? {
        return Err(StoreError::Denied);
    }
    if previous.suspect
        && open.sql.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? != "ok"
    {
        return Err(StoreError::Corrupt);
    }
    checkpoint::configure(&open.sql)?;
    migrate(&open.sql)?;
    previous.suspect = false;
    Ok(open)
}
