//! Why a store could not be opened, read or written.

use std::io;

use rusqlite::{ErrorCode, ffi};

use crate::log::Once;

const NEEDS_WRITER: [i32; 3] =
    [ffi::SQLITE_READONLY_RECOVERY, ffi::SQLITE_READONLY_CANTINIT, ffi::SQLITE_READONLY_CANTLOCK];

/// Why a store could not be opened, read or written. No message holds a path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StoreError {
    #[error(
        "there is no store yet; the gateway's first worker creates it. If the gateway is running, \
         name its store with --db or GWHEALTH_DB"
    )]
    Missing,
    #[error("the path is not a gwhealth store, and was left untouched")]
    NotAStore,
    #[error("the path is another program's database, not a gwhealth store, and was left untouched")]
    Foreign,
    #[error(
        "the store is from a newer, incompatible version of gwhealth, and was left untouched; upgrade gwhealth"
    )]
    Incompatible,
    #[error("the store is on {}, where SQLite's WAL can corrupt; {}", .0, remedy(.0))]
    UnsafeFilesystem(&'static str),
    #[error(
        "the store's filesystem or kernel does not support open file description locks; use a local disk"
    )]
    NoLocks,
    #[error("the linked SQLite is older than 3.51.3 and can lose commits; build with the bundled one")]
    OldSqlite,
    #[error("the store is locked by another process")]
    Busy,
    #[error("a reader has held the store open until its WAL reached the budget; end that reader")]
    WalFull,
    #[error("the store is corrupt")]
    Corrupt,
    #[error(
        "a row of the store is not as gwhealth wrote it; undo any edit, or move the store away to start anew"
    )]
    BadRow,
    #[error("the store's files were deleted or replaced while in use")]
    Replaced,
    #[error("the store's disk is full")]
    DiskFull,
    #[error("permission to use the store was denied, or its disk is read-only")]
    Denied,
    #[error("this process was forked with the store open, so it cannot use it safely")]
    Forked,
    #[error("the recorder is closed")]
    Closed,
    #[error("the store did not answer in time")]
    Timeout,
    #[error("the store cannot be reached: {0}")]
    Io(io::ErrorKind),
    #[error("SQLite failed: {0}")]
    Sqlite(String),
    #[error("gwhealth has a bug and panicked; please report it")]
    Panicked,
    #[error("the query failed: {0}")]
    Query(String),
}

impl StoreError {
    /// Whether trying again is likely to help: another process is in the way, or the store is about to be replaced.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Busy | Self::WalFull | Self::Replaced | Self::Corrupt | Self::Timeout)
    }

    /// Whether the path must be left alone, so that only the operator can help.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::NotAStore | Self::Foreign | Self::Incompatible | Self::UnsafeFilesystem(_) | Self::NoLocks
        )
    }
}

/// Collects rows without those that cannot be decoded, since one of them must not stop every probe and commit.
pub(super) fn decodable<T>(rows: impl Iterator<Item = rusqlite::Result<T>>) -> Result<Vec<T>, StoreError> {
    static LOGGED: Once = Once::new();
    let rows = rows.filter_map(|row| match row.map_err(StoreError::from) {
        Err(StoreError::BadRow) => {
            LOGGED.defer(|| tracing::warn!(target: "gwhealth", "skipping a row of the store that is not as gwhealth wrote it"));
            None
        }
        row => Some(row),
    });
    rows.collect()
}

fn remedy(filesystem: &str) -> &'static str {
    match filesystem {
        "9p" => {
            "use a local disk or a tmpfs. gVisor shows every volume as 9p: there, if no other sandbox \
             or host process opens the store, set GWHEALTH_ALLOW_UNSAFE_FS=1"
        }
        _ => "use a local disk or a named volume, or set GWHEALTH_ALLOW_UNSAFE_FS=1",
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Self::Denied,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            kind => Self::Io(kind),
        }
    }
}

impl From<nix::Error> for StoreError {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        // Only the codes are used: SQLite's messages can hold a path.
        let code = match error {
            rusqlite::Error::SqliteFailure(code, _) | rusqlite::Error::SqlInputError { error: code, .. } => {
                code
            }
            // Any other error says nothing about the file, which only SQLite may call corrupt.
            _ => return Self::BadRow,
        };
        match code.code {
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed => {
                Self::Busy
            }
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase => Self::Corrupt,
            // The file was cut short.
            _ if code.extended_code.get() == ffi::SQLITE_IOERR_SHORT_READ => Self::Corrupt,
            // The WAL's index needs rebuilding, which the writer that is opening the store will do.
            _ if NEEDS_WRITER.contains(&code.extended_code.get()) => Self::Busy,
            ErrorCode::DiskFull => Self::DiskFull,
            ErrorCode::ReadOnly | ErrorCode::PermissionDenied | ErrorCode::CannotOpen => Self::Denied,
            ErrorCode::OperationInterrupted => Self::Timeout,
            _ => Self::Sqlite(code.to_string()),
        }
    }
}
