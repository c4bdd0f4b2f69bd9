//! What a main file holds, and how to tell one store from another.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::guard::MAIN_IN_USE;
use super::paths::{FileId, FileIds, Files};
use super::process::SharedFile;
use super::version::{APPLICATION_ID, TAG_SHIFT, check_version};
use crate::store::{Result, StoreError};

/// What the first bytes of a main file say it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Header {
    /// A live store. Its random tag shows when another store was copied over this one.
    Store(i32),
    /// A store that is not in WAL mode.
    Snapshot,
    Incompatible,
    Foreign,
    NoDatabase,
}

/// A store's main file, before or while SQLite has it open.
#[derive(Clone)]
pub(crate) struct MainFile(pub Arc<SharedFile>);

impl MainFile {
    /// Returns `None` when the file is missing or empty.
    pub(crate) fn find(files: &Files) -> Result<Option<Self>> {
        match fs::metadata(&files.main) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
            Ok(found) if !found.is_file() => Err(StoreError::NotAStore),
            Ok(found) if found.len() == 0 => Ok(None),
            Ok(found) => Ok(Some(Self(SharedFile::open(&files.main, FileId::of(&found))?))),
        }
    }

    pub(crate) fn header(&self) -> Result<Header> {
        let mut bytes = [0; 72];
        let read = self.0.file.read_at(&mut bytes, 0)?;
        let number = |at: usize| i32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        Ok(match () {
            () if read < bytes.len() || !bytes.starts_with(b"SQLite format 3\0") => Header::NoDatabase,
            () if number(68) != APPLICATION_ID => Header::Foreign,
            () if check_version(number(60)).is_err() => Header::Incompatible,
            () if bytes[18] == 2 => Header::Store(number(40) >> TAG_SHIFT),
            () => Header::Snapshot,
        })
    }

    /// Whether any connection has it open.
    pub(crate) fn is_in_use(&self) -> bool {
        MAIN_IN_USE.is_held(&self.0.file)
    }
}

impl Header {
    pub(crate) fn accept(self) -> Result<()> {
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
pub(crate) struct StoreIdentity {
    pub files: FileIds,
    pub header: Header,
}

impl StoreIdentity {
    /// Whether `found` has another database where this one was. One that is merely damaged is not another.
    pub(crate) fn is_replaced_by(self, found: Self) -> bool {
        let is_other =
            found.header != self.header && !matches!(found.header, Header::NoDatabase | Header::Incompatible);
        found.files.main != self.files.main || is_other
    }

    pub(crate) fn shares_wal_with(self, found: Self) -> bool {
        found.files.wal.is_some() && found.files.wal == self.files.wal
    }
}
