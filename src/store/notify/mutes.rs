//! The file that holds the mutes of a store, or a copy of a fleet's.
//!
//! It is not in SQLite, so that a mute still holds while the store is locked, corrupt or replaced.

use std::path::Path;
use std::{fs, io};

use super::local::{SWAP_TIMEOUT, replace};
use crate::store::file::lock_file::LockFile;
use crate::store::file::paths::{Files, suffixed};
use crate::store::{Result, StoreError};

const SUFFIX: &str = "-mutes";

/// Its bytes are opaque here. A file that is missing is empty.
pub(crate) struct MuteFile(Files);

impl MuteFile {
    pub(crate) fn beside(store: &Path) -> Self {
        Self(Files::at(store))
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        match fs::read(suffixed(&self.0.main, SUFFIX)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => Ok(read?),
        }
    }

    /// Saves `new` if the file still holds `old`, and says whether it did.
    pub(crate) fn swap(&self, old: &[u8], new: &[u8]) -> Result<bool> {
        if !self.0.main.exists() {
            return Err(StoreError::Missing);
        }
        let lock = LockFile::create(&self.0)?;
        let _swapping = lock.notify_swap_lock(SWAP_TIMEOUT)?;
        let is_unchanged = self.read()? == old;
        if is_unchanged {
            replace(&self.0, SUFFIX, new)?.sync_all()?;
        }
        Ok(is_unchanged)
    }

    /// Makes this a copy of mutes that are kept elsewhere.
    pub(crate) fn copy(&self, mutes: &[u8]) -> Result<()> {
        if self.read()? != mutes {
            replace(&self.0, SUFFIX, mutes)?;
        }
        Ok(())
    }
}
