//! A connection, together with what proves that its files are still the store.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::files::{FileId, Files, Identity, Survey, is_whole_shm};
use super::guard::{self, MAIN_IN_USE};
use super::locks::{Bytes, Hold};
use super::process::Pin;
use super::{Result, StoreError, schema};
use crate::sync::lock;

/// The first release with the fix for a checkpoint that could skip committed pages.
const LEAST_SQLITE: i32 = 3_051_003;
/// Where SQLite locks to say "I am writing" and "I am reading".
const SHM_WRITING: Bytes = Bytes(120, 1);
const SHM_READING: Bytes = Bytes(123, 5);

/// What the first bytes of a main file say it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Header {
    /// With a random tag, which shows when another store was copied over this one.
    Store(i32),
    /// A store that is not in WAL mode.
    Snapshot,
    Incompatible,
    Foreign,
    NoDatabase,
}

/// A store's main file, before or while SQLite has it open.
#[derive(Clone)]
pub(super) struct MainFile(Arc<Pin>);

impl MainFile {
    /// `None` when there is nothing at the path but perhaps an empty file.
    pub(super) fn find(files: &Files) -> Result<Option<Self>> {
        match fs::metadata(&files.main) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
            Ok(found) if !found.is_file() => Err(StoreError::NotAStore),
            Ok(found) if found.len() == 0 => Ok(None),
            Ok(found) => Ok(Some(Self(Pin::open(&files.main, FileId::of(&found))?))),
        }
    }

    pub(super) fn header(&self) -> Result<Header> {
        let mut bytes = [0; 72];
        let read = self.0.file.read_at(&mut bytes, 0)?;
        let number = |at: usize| i32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        Ok(match () {
            () if read < bytes.len() || !bytes.starts_with(b"SQLite format 3\0") => Header::NoDatabase,
            () if number(68) != schema::APPLICATION_ID => Header::Foreign,
            () if schema::check_version(number(60)).is_err() => Header::Incompatible,
            () if bytes[18] == 2 => Header::Store(number(40) >> schema::TAG_SHIFT),
            () => Header::Snapshot,
        })
    }

    /// Whether any connection has it open.
    pub(super) fn is_in_use(&self) -> bool {
        MAIN_IN_USE.are_held(&self.0.file)
    }
}

impl Header {
    pub(super) fn accept(self) -> Result<()> {
        match self {
            Self::Store(_) | Self::Snapshot => Ok(()),
            Self::Incompatible => Err(StoreError::Incompatible),
            Self::Foreign => Err(StoreError::Foreign),
            Self::NoDatabase => Err(StoreError::NotAStore),
        }
    }
}

/// Which files make up a store, and what is in the main one.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub files: Identity,
    pub header: Header,
}

impl Mark {
    /// Whether `found` has another database where this one was. One that is merely damaged is not another.
    pub(super) fn is_replaced_by(self, found: Self) -> bool {
        let is_other =
            found.header != self.header && !matches!(found.header, Header::NoDatabase | Header::Incompatible);
        found.files.main != self.files.main || is_other
    }

    pub(super) fn shares_wal_with(self, found: Self) -> bool {
        found.files.wal.is_some() && found.files.wal == self.files.wal
    }
}

/// How a connection reaches the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Write,
    Read,
    /// As `Read`, without writing to `-shm`. Not for a process that also writes, which would share that map.
    Inspect,
    /// There is no `-shm`, and none is made: the WAL is indexed in memory.
    WithoutShm,
    /// There is no WAL, and none is made.
    WithoutWal,
}

pub(super) struct Open {
    // First, so that it closes before the pinned files do.
    pub sql: Connection,
    pub files: Files,
    pub mark: Mark,
    main: MainFile,
    shm: Option<Arc<Pin>>,
}

impl Open {
    pub(super) fn connect(files: Files, main: MainFile, mode: Mode, patience: Duration) -> Result<Self> {
        if rusqlite::version_number() < LEAST_SQLITE {
            return Err(StoreError::OldSqlite);
        }
        let is_guarded = matches!(mode, Mode::Write | Mode::Read);
        // A snapshot leaves its journal mode first, for which SQLite needs the file to itself.
        let must_guard = is_guarded && main.header()? != Header::Snapshot;
        let _guard = must_guard
            .then(|| guard::before_opening(&files, &main.0, mode == Mode::Write, patience))
            .transpose()?;
        let mut identity = files.survey().identity;
        // SQLite would hand a new connection the replaced `-shm` that an older one still uses.
        if lock(&main.0.shm).upgrade().is_some_and(|shm| Some(shm.id) != identity.shm) {
            return Err(StoreError::Replaced);
        }
        let sql = open(&files, mode)?;
        sql.busy_timeout(patience)?;
        // Keeps `-wal` and `-shm` in place, so that no other user's shell gets to create them.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        sql.set_prepared_statement_cache_capacity(96);
        if mode == Mode::WithoutShm {
            sql.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        }
        sql.pragma_update(None, "temp_store", "MEMORY")?;
        schema::version(&sql)?;
        if mode == Mode::Write {
            schema::use_wal(&sql)?;
            identity = files.survey().identity;
        }
        let shm = identity.shm.filter(|_| is_guarded || mode == Mode::Inspect);
        let shm = shm.map(|id| Pin::open(&files.shm, id)).transpose()?;
        if let Some(shm) = &shm {
            *lock(&main.0.shm) = Arc::downgrade(shm);
        }
        if let Some(shm) = shm.as_ref().filter(|_| is_guarded) {
            guard::after_opening(&main.0, shm);
        }
        if identity.main != Some(main.0.id) {
            return Err(StoreError::Replaced);
        }
        Ok(Self { sql, files, mark: Mark { files: identity, header: main.header()? }, main, shm })
    }

    /// The files, if they are still the ones that were opened. SQLite itself would write on into deleted ones.
    pub(super) fn survey(&self) -> Option<Survey> {
        Some(self.files.survey()).filter(|survey| survey.identity == self.mark.files && self.main_is_intact())
    }

    pub(super) fn main_is_intact(&self) -> bool {
        self.main.header() == Ok(self.mark.header)
    }

    /// Whether SQLite can still touch its map of `-shm`, wherever that file is now.
    pub(super) fn shm_is_intact(&self) -> bool {
        self.shm.as_ref().and_then(|shm| shm.file.metadata().ok()).is_some_and(|shm| is_whole_shm(&shm))
    }

    pub(super) fn bar_rebuilding(&self) -> Result<Hold<'_>> {
        self.shm.as_ref().and_then(|shm| guard::bar_rebuilding(shm)).ok_or(StoreError::Busy)
    }

    pub(super) fn is_write_locked(&self) -> bool {
        self.shm.as_ref().is_some_and(|shm| SHM_WRITING.are_held(&shm.file))
    }

    /// Whether some reader is in a transaction, which keeps the WAL from starting afresh.
    pub(super) fn is_pinned(&self) -> bool {
        self.shm.as_ref().is_some_and(|shm| SHM_READING.are_held(&shm.file))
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
