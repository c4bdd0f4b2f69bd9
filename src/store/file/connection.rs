//! A connection, together with what proves that its files are still the store.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::byte_lock::{ByteLock, ByteRange};
use super::guard;
use super::identity::{Header, MainFile, StoreIdentity};
use super::paths::{FileStats, Files, is_whole_shm};
use super::process::SharedFile;
use super::version::{use_wal, version};
use crate::store::{Result, StoreError};
use crate::sync::lock;

/// The first release with the fix for a checkpoint that could skip committed pages.
const MIN_SQLITE: i32 = 3_051_003;
/// Where SQLite locks to say "I am writing" and "I am reading".
const SHM_WRITING: ByteRange = ByteRange(120, 1);
const SHM_READING: ByteRange = ByteRange(123, 5);

/// How a connection reaches the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Write,
    Read,
    /// Reads without writing to `-shm`. A process that also writes must not use it, as both would share one map.
    Inspect,
    /// There is no `-shm`, and none is made: the WAL is indexed in memory.
    WithoutShm,
    /// There is no WAL, and none is made.
    WithoutWal,
}

pub(crate) struct OpenStore {
    // This field comes first, so that it closes before the pinned files do.
    pub sql: Connection,
    pub files: Files,
    pub store_identity: StoreIdentity,
    main: MainFile,
    shm: Option<Arc<SharedFile>>,
}

impl OpenStore {
    pub(crate) fn connect(files: Files, main: MainFile, mode: Mode, timeout: Duration) -> Result<Self> {
        if rusqlite::version_number() < MIN_SQLITE {
            return Err(StoreError::OldSqlite);
        }
        let is_guarded = matches!(mode, Mode::Write | Mode::Read);
        // A snapshot leaves its journal mode first, for which SQLite needs the file to itself.
        if main.header()? == Header::Snapshot {
            guard::release(&main.0)?;
        }
        let must_guard = is_guarded && main.header()? != Header::Snapshot;
        let _guard = must_guard
            .then(|| guard::before_opening(&files, &main.0, mode == Mode::Write, timeout))
            .transpose()?;
        let mut identity = files.stats().identity;
        // SQLite would hand a new connection the replaced `-shm` that an older one still uses.
        if lock(&main.0.shm).upgrade().is_some_and(|shm| Some(shm.id) != identity.shm) {
            return Err(StoreError::Replaced);
        }
        let sql = open(&files, mode)?;
        sql.busy_timeout(timeout)?;
        // Keeps `-wal` and `-shm` in place, so that no other user's shell gets to create them.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        sql.set_prepared_statement_cache_capacity(96);
        if mode == Mode::WithoutShm {
            sql.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        }
        sql.pragma_update(None, "temp_store", "MEMORY")?;
        version(&sql)?;
        if mode == Mode::Write {
            use_wal(&sql)?;
            identity = files.stats().identity;
        }
        let shm = identity.shm.filter(|_| is_guarded || mode == Mode::Inspect);
        let shm = shm.map(|id| SharedFile::open(&files.shm, id)).transpose()?;
        if let Some(shm) = &shm {
            *lock(&main.0.shm) = Arc::downgrade(shm);
        }
        if let Some(shm) = shm.as_ref().filter(|_| is_guarded) {
            guard::after_opening(&main.0, shm);
        }
        if identity.main != Some(main.0.id) {
            return Err(StoreError::Replaced);
        }
        Ok(Self {
            sql,
            files,
            store_identity: StoreIdentity { files: identity, header: main.header()? },
            main,
            shm,
        })
    }

    /// The files, if they are still the ones that were opened. SQLite itself would write on into deleted ones.
    pub(crate) fn stats(&self) -> Option<FileStats> {
        Some(self.files.stats())
            .filter(|stats| stats.identity == self.store_identity.files && self.main_is_intact())
    }

    pub(crate) fn main_is_intact(&self) -> bool {
        self.main.header() == Ok(self.store_identity.header)
    }

    /// Whether SQLite can still touch its map of `-shm`, wherever that file is now.
    pub(crate) fn shm_is_intact(&self) -> bool {
        self.shm.as_ref().and_then(|shm| shm.file.metadata().ok()).is_some_and(|shm| is_whole_shm(&shm))
    }

    pub(crate) fn block_rebuilding(&self) -> Result<ByteLock<'_>> {
        guard::block_rebuilding(self.shm.as_ref().ok_or(StoreError::Busy)?)
    }

    pub(crate) fn is_write_locked(&self) -> bool {
        self.shm.as_ref().is_some_and(|shm| SHM_WRITING.is_held(&shm.file))
    }

    /// Whether some reader is in a transaction, which keeps the WAL from starting afresh.
    pub(crate) fn is_pinned(&self) -> bool {
        self.shm.as_ref().is_some_and(|shm| SHM_READING.is_held(&shm.file))
    }
}

fn open(files: &Files, mode: Mode) -> rusqlite::Result<Connection> {
    let (access, options) = match mode {
        Mode::Write => (OpenFlags::SQLITE_OPEN_READ_WRITE, ""),
        Mode::Read => (OpenFlags::SQLITE_OPEN_READ_ONLY, ""),
        Mode::Inspect => (OpenFlags::SQLITE_OPEN_READ_ONLY, "readonly_shm=1"),
        Mode::WithoutShm => (OpenFlags::SQLITE_OPEN_READ_ONLY, "vfs=unix-none"),
        Mode::WithoutWal => (OpenFlags::SQLITE_OPEN_READ_ONLY, "immutable=1"),
    };
    let uri =
        format!("file:{}?{options}", percent_encode(files.main.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    Connection::open_with_flags(uri, access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}
