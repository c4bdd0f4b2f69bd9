//! A consistent copy of a store in one file.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};
use tempfile::{Builder, NamedTempFile, TempDir};

use super::reader::Reader;
use super::view::View;
use crate::clock::Micros;
use crate::store::Result;
use crate::store::file::paths::{FILE_MODE, suffixed};

/// A snapshot in the making, in a hidden folder beside its target that is removed whatever happens.
pub(crate) struct SnapshotDraft {
    file: NamedTempFile,
    /// Removing the folder also removes SQLite's journal.
    _folder: TempDir,
    target: PathBuf,
}

impl SnapshotDraft {
    pub(crate) fn beside(target: &Path) -> io::Result<Self> {
        let target = std::path::absolute(target)?;
        // SQLite would apply a leftover journal to the new file.
        if ["", "-wal", "-journal"].iter().any(|suffix| suffixed(&target, suffix).symlink_metadata().is_ok())
        {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        // The errors' messages would hold the path.
        let folder = TempDir::with_prefix_in(".gwhealth-snapshot-", target.parent().unwrap_or(&target))
            .map_err(|error| error.kind())?;
        let file = Builder::new().permissions(Permissions::from_mode(FILE_MODE)).tempfile_in(&folder);
        Ok(Self { file: file.map_err(|error| error.kind())?, _folder: folder, target })
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.file.as_file().metadata().map_or(0, |file| file.len())
    }

    pub(crate) fn publish(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist_noclobber(&self.target)?;
        File::open(self.target.with_file_name(""))?.sync_all()
    }
}

impl View<'_> {
    /// About how large a snapshot would be.
    pub(crate) fn used_bytes(&self) -> Result<i64> {
        let size = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.sql.query_one(size, [], |row| row.get(0))?)
    }
}

impl Reader {
    /// Fills an empty file. Writers go on meanwhile. The copy judges its workers as of `taken`.
    pub(crate) fn copy_into(&self, draft: &Path, taken: Micros) -> Result<()> {
        self.with_connection(|sql| {
            Ok(sql.execute("VACUUM INTO CAST(? AS TEXT)", [draft.as_os_str().as_bytes()])?)
        })?;
        let copy = Connection::open_with_flags(draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        copy.execute("UPDATE _store SET snapshot_us = max(?, committed_us)", [taken])?;
        Ok(copy.close().map_err(|(_, error)| error)?)
    }
}
