//! A writer's way into the store: it opens the files, runs transactions, and opens them again when it must.

use std::path::PathBuf;

use rusqlite::Connection;

use super::connection::{PreviousStore, WRITE_LOCK_TIMEOUT, WriteConnection};
use super::retention::SizeGuard;
use crate::clock::{Clock, Micros, SECOND};
use crate::store::file::checkpoint::Checkpoints;
use crate::store::file::lock_file::LockFile;
use crate::store::file::process::Slot;
use crate::store::file::transaction::{Transaction, read_transaction};
use crate::store::file::version::version;
use crate::store::read::view::View;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::{Result, StoreError};

/// The time between two rounds of upkeep, by whichever writer gets to them.
pub(super) const UPKEEP_INTERVAL: Micros = 5 * SECOND;

pub(super) struct WriteAccess {
    path: PathBuf,
    pub clock: Clock,
    pub checkpoints: Checkpoints,
    /// Opening the store sets this, and the writer clears it.
    pub was_opened: bool,
    /// A write sets this when a round of upkeep is due, and the upkeep clears it.
    pub is_upkeep_due: bool,
    connection: Slot<WriteConnection>,
    previous: PreviousStore,
    guard: SizeGuard,
}

/// What a write may use and change.
pub(crate) struct Write<'a> {
    pub sql: &'a Connection,
    pub lock: &'a LockFile,
    pub metadata: &'a mut StoreMetadata,
    pub guard: &'a mut SizeGuard,
    pub now: Micros,
}

impl WriteAccess {
    pub(super) fn new(path: PathBuf, clock: Clock) -> Self {
        Self {
            path,
            clock,
            checkpoints: Checkpoints::default(),
            was_opened: false,
            is_upkeep_due: false,
            connection: Slot::new(),
            previous: PreviousStore::default(),
            guard: SizeGuard::default(),
        }
    }

    /// Runs `read` on one state of the store, which is first created or mended if need be.
    pub(super) fn read<T>(&mut self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.connected(|connection, _| {
            if connection.stats().is_none() {
                let _write_lock = connection.lock.write_lock(WRITE_LOCK_TIMEOUT)?;
                return connection.abandon();
            }
            read_transaction(&connection.open.sql, || read(&connection.open.sql))
        })
    }

    pub(super) fn view<T>(&mut self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.read(|sql| read(&View::live(sql, StoreMetadata::read(sql)?)))
    }

    pub(super) fn write(&mut self, mut work: impl FnMut(Write<'_>) -> Result<()>) -> Result<()> {
        let (clock, mut guard) = (self.clock.clone(), std::mem::take(&mut self.guard));
        let written = self.connected(|connection, checkpoints| {
            let sql = &connection.open.sql;
            let _write_lock = connection.lock.write_lock(WRITE_LOCK_TIMEOUT)?;
            let Some(stats) = connection.stats() else { return connection.abandon() };
            checkpoints.admit(sql, &stats)?;
            let transaction = Transaction::write(sql)?;
            let _no_rebuild = connection.open.block_rebuilding()?;
            version(sql)?;
            let (mut metadata, now) = (StoreMetadata::read(sql)?, clock.now());
            guard.max_bytes = metadata.policy.max_bytes;
            work(Write { sql, lock: &connection.lock, metadata: &mut metadata, guard: &mut guard, now })?;
            metadata.committed = now;
            metadata.save(sql)?;
            transaction.commit()?;
            Ok(metadata)
        });
        self.guard = guard;
        let metadata = written?;
        self.is_upkeep_due |= (metadata.committed - metadata.maintained).abs() >= UPKEEP_INTERVAL
            || self.previous.policy != metadata.policy;
        self.previous.policy = metadata.policy;
        Ok(())
    }

    /// Copies the WAL into the main file, if that is due.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        if !self.checkpoints.is_pending() {
            return Ok(());
        }
        self.connected(|connection, checkpoints| {
            if checkpoints.prepare(&connection.open.files.wal) {
                let _write_lock = connection.lock.write_lock(WRITE_LOCK_TIMEOUT)?;
                let Some(stats) = connection.stats() else { return connection.abandon() };
                checkpoints.run(&connection.open.sql, &stats);
            }
            Ok(())
        })
    }

    /// Leaves the main file whole by itself.
    pub(super) fn close(self) {
        if let Ok(slot) = self.connection.enter()
            && let Some(connection) = slot.as_ref()
            && let Ok(_write_lock) = connection.lock.write_lock(WRITE_LOCK_TIMEOUT)
        {
            connection.save_wal();
        }
    }

    /// Runs `work` on an open store, and closes one that must be opened anew.
    pub(super) fn connected<T>(
        &mut self,
        work: impl FnOnce(&WriteConnection, &mut Checkpoints) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.connection.enter()?;
        let connection = match slot.take() {
            Some(connection) => connection,
            None => {
                self.was_opened = true;
                WriteConnection::open(&self.path, &mut self.previous, self.clock.now())?
            }
        };
        let outcome = contain(|| work(&connection, &mut self.checkpoints));
        match outcome {
            Err(StoreError::Replaced | StoreError::Panicked) => {}
            Err(StoreError::Corrupt) => self.previous.suspect = true,
            Err(StoreError::BadRow) if !self.previous.saw_bad_row => {
                (self.previous.suspect, self.previous.saw_bad_row) = (true, true);
            }
            _ => *slot = Some(connection),
        }
        outcome
    }
}

/// Turns a panic into an error, so that it ends one piece of work and not the thread that records.
pub(super) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(Err(StoreError::Panicked))
}

/// Runs a part of a commit that the events can do without. Only a fault that may have ended the transaction is passed on.
pub(super) fn optional<T: Default>(sql: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match contain(work) {
        Err(error) if !error.is_transient() && !sql.is_autocommit() => Ok(T::default()),
        outcome => outcome,
    }
}
