//! The file that holds the mutes of a store, or a copy of a fleet's.
//!
//! It is not in SQLite, so that a mute still holds while the store is locked, corrupt or replaced.

use std::path::Path;
use std::{fs, io};

use super::local::{SWAP_TIMEOUT, replace};
use crate::store::Result;
use crate::store::file::lock_file::LockFile;
use crate::store::file::paths::{Files, suffixed};

const SUFFIX: &str = "-mutes";

/// Its bytes are opaque here. A file that is missing is empty.
pub(crate) struct MuteFile<'a> {
    store: &'a Path,
}

impl<'a> MuteFile<'a> {
    pub(crate) fn beside(store: &'a Path) -> Self {
        Self { store }
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        // Every probe reads it, so the whole path is resolved only where that makes a difference.
        let target = self.store.is_symlink().then(|| Files::at(self.store).main);
        match fs::read(suffixed(target.as_deref().unwrap_or(self.store), SUFFIX)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => Ok(read?),
        }
    }

    /// Saves `new` if the file still holds `old`, and says whether it did.
    pub(crate) fn swap(&self, old: &[u8], new: &[u8]) -> Result<bool> {
        let files = Files::at(self.store);
        let lock = LockFile::create(&files)?;
        let _swapping = lock.notify_swap_lock(SWAP_TIMEOUT)?;
        let is_unchanged = self.read()? == old;
        if is_unchanged {
            replace(&files, SUFFIX, new)?.sync_all()?;
        }
        Ok(is_unchanged)
    }

    /// Makes this a copy of mutes that are kept elsewhere.
    pub(crate) fn copy(&self, mutes: &[u8]) -> Result<()> {
        if self.read()? != mutes {
            replace(&Files::at(self.store), SUFFIX, mutes)?;
        }
        Ok(())
    }
}
