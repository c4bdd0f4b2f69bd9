//! Opens a store for writing, whatever state its files are in.

use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};

use super::connection::{Header, MainFile, Mark, Mode, Open};
use super::facts::Facts;
use super::files::{FileId, Files, Survey, remove};
use super::locks::LockFile;
use super::process::{self, Held};
use super::retention::Policy;
use super::{Result, StoreError, schema, wal};
use crate::clock::Micros;

/// How long one attempt waits for other writers. Callers try again.
pub(super) const TURN_PATIENCE: Duration = Duration::from_millis(100);
/// Writers take turns, so SQLite's own lock is only ever held for long by an outsider.
const SQLITE_PATIENCE: Duration = Duration::from_millis(5);

/// A writer's hold on the store.
pub(super) struct Link {
    pub open: Open,
    pub lock: LockFile,
}

/// What a writer remembers of the store that it had open.
#[derive(Default)]
pub(super) struct Memory {
    mark: Option<Mark>,
    pub policy: Policy,
    /// SQLite called the store corrupt, which has yet to be confirmed.
    pub suspect: bool,
    /// Events may have been lost with replaced files, and the store does not say so yet.
    reset: bool,
}

impl Held for Link {
    fn is_stale(&self) -> bool {
        self.survey().is_none()
    }

    fn writes(&self) -> bool {
        true
    }
}

impl Link {
    pub(super) fn establish(path: &Path, memory: &mut Memory, now: Micros) -> Result<Self> {
        let _kept = process::take_kept();
        process::close_stale(true);
        let files = Files::at(path);
        // Not even a lock file is left beside what was never ours.
        if let Some(main) = MainFile::find(&files)?
            && memory.mark.is_none()
            && !files.lock.exists()
        {
            main.header()?.accept()?;
        }
        files.prepare_folder()?;
        let lock = LockFile::create(&files)?;
        let turn = lock.take_turn(TURN_PATIENCE)?;
        if !lock.is_at(&files.lock) {
            return Err(StoreError::Replaced);
        }
        let noted = lock.noted();
        let was_ours =
            memory.mark.is_some() || noted.is_some_and(|noted| noted.files.main == FileId::at(&files.main));
        memory.reset |= clear_strays(&files, noted.or(memory.mark), now)?;

        let open = match open(path, memory, now) {
            Err(StoreError::Corrupt | StoreError::NotAStore) if was_ours => {
                files.quarantine(now)?;
                tracing::warn!(target: "gwhealth", "the store was corrupt; it is kept beside the new one");
                memory.reset = true;
                open(path, memory, now)
            }
            opened => opened,
        }?;
        memory.reset |=
            memory.mark.is_some_and(|old| old.is_replaced_by(open.mark) || !old.shares_wal_with(open.mark));
        // Before the note, which until then tells readers the same.
        if memory.reset {
            open.sql.execute("UPDATE _store SET reset_us = ?", [now])?;
        }
        if noted != Some(open.mark) {
            lock.note(open.mark)?;
        }
        (memory.mark, memory.reset) = (Some(open.mark), false);
        drop(turn);
        Ok(Self { open, lock })
    }

    pub(super) fn survey(&self) -> Option<Survey> {
        self.open.survey().filter(|_| self.lock.is_at(&self.open.files.lock))
    }

    /// Gives up files that were replaced. The caller holds the turn.
    pub(super) fn abandon<T>(&self) -> Result<T> {
        self.salvage();
        Err(StoreError::Replaced)
    }

    /// Saves the WAL's commits into the main file, even from a deleted WAL, unless another writer has already
    /// moved on. The caller holds the turn.
    pub(super) fn salvage(&self) {
        let open = &self.open;
        if self.lock.noted() == Some(open.mark)
            && open.main_is_intact()
            && open.shm_is_intact()
            && let Ok(_bar) = open.bar_rebuilding()
        {
            wal::empty(&open.sql);
        }
    }
}

/// Removes a `-wal` or `-shm` that does not belong with the other files. Says whether events may be lost.
fn clear_strays(files: &Files, known: Option<Mark>, now: Micros) -> Result<bool> {
    let survey = files.survey();
    let Some(main) = MainFile::find(files)? else {
        files.orphan_sidecars(now)?;
        return Ok(known.is_some());
    };
    let found = Mark { files: survey.identity, header: main.header()? };
    let Some(known) = known.filter(|_| found.header != Header::Incompatible) else { return Ok(false) };
    let (same_wal, is_replaced) = (known.shares_wal_with(found), known.is_replaced_by(found));
    if same_wal && is_replaced {
        files.orphan_sidecars(now)?;
    }
    let lost_wal = !same_wal && found.files.shm.is_some() && found.files.shm == known.files.shm;
    if lost_wal || same_wal && found.files.shm.is_none() {
        remove(&files.shm)?;
    }
    // Left by another user's shell while the service was down.
    let is_anothers = || access(&files.wal, AccessFlags::W_OK) == Err(nix::Error::EACCES);
    if !same_wal && !is_replaced && survey.wal_bytes == 0 && is_anothers() {
        files.orphan_sidecars(now)?;
    }
    Ok(is_replaced || lost_wal)
}

fn open(path: &Path, memory: &mut Memory, now: Micros) -> Result<Open> {
    process::close_stale(true);
    let files = Files::at(path);
    if MainFile::find(&files)?.is_none() {
        schema::create(&files, memory.policy, memory.reset, now)?;
    }
    let main = MainFile::find(&files)?.ok_or(StoreError::Replaced)?;
    main.header()?.accept()?;
    let open = Open::connect(files, main, Mode::Write, SQLITE_PATIENCE)?;
    // SQLite quietly opens a file that it may not write read-only.
    if open.sql.is_readonly(rusqlite::MAIN_DB)? {
        return Err(StoreError::Denied);
    }
    if memory.suspect {
        Facts::read_alone(&open.sql, now)?;
        if open.sql.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? != "ok" {
            return Err(StoreError::Corrupt);
        }
    }
    memory.suspect = false;
    wal::configure(&open.sql)?;
    schema::migrate(&open.sql)?;
    Ok(open)
}
