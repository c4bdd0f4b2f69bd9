//! Tells every reader of a store about a fault, by locking a byte of the `-lock` file.
//!
//! A lock needs no disk space and ends with its process, so it works on a full disk and never outlives the fault.

use std::path::{Path, PathBuf};

use super::byte_lock::ByteRange;
use super::lock_file::LockFile;
use super::paths::Files;
use super::process::{OpenResource, Slot};

pub(crate) struct FaultSignal {
    store: PathBuf,
    held: Slot<HeldSignal>,
}

struct HeldSignal {
    lock: LockFile,
    path: PathBuf,
    byte: ByteRange,
}

impl OpenResource for HeldSignal {
    fn is_stale(&self) -> bool {
        !self.lock.is_at(&self.path)
    }
}

impl FaultSignal {
    pub(crate) fn new(store: &Path) -> Self {
        Self { store: store.into(), held: Slot::new() }
    }

    /// Holds this byte, or none. Call it again and again, since a fork or a new lock file ends the signal.
    pub(crate) fn set(&self, byte: Option<ByteRange>) {
        let Ok(mut held) = self.held.enter() else { return };
        if held.as_ref().is_some_and(|held| Some(held.byte) == byte && !held.is_stale()) {
            return;
        }
        *held = byte.and_then(|byte| {
            let path = Files::at(&self.store).lock;
            let lock = LockFile::observe(&path)?;
            let _ = byte.share(lock.file());
            Some(HeldSignal { lock, path, byte })
        });
    }
}
