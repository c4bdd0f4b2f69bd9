//! The `-lock` file, through which the processes that share a store signal each other.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::libc;

use super::byte_lock::{ByteLock, ByteRange};
use super::identity::StoreIdentity;
use super::paths::{FILE_MODE, FileId, Files};
use crate::store::{Result, StoreError};
use crate::sync::poll;

// These constants are the map of the file's locked bytes. Workers' liveness locks lie between 2 and 2^62 + 2.

/// A writer holds this for each write, and to create or repair the store.
const WRITE_LOCK: ByteRange = ByteRange(0, 1);
/// A writer that cannot commit holds this.
pub(crate) const WRITE_FAILURE: ByteRange = ByteRange(1, 1);
/// A notifier holds this while it replaces a file beside the store.
const NOTIFY_SWAP_LOCK: ByteRange = ByteRange(5 << 60, 1);
/// A notifier that cannot deliver holds one of these bytes.
pub(crate) const NOTIFY_FAULTS: ByteRange = ByteRange(6 << 60, 1 << 48);
/// The notifiers' leases start at this byte.
pub(crate) const NOTIFY_LEASES: i64 = 7 << 60;
/// The saved identity is padded to one size, so that it is replaced in one write.
const IDENTITY_BYTES: usize = 512;

/// Holds the write lock, and says which files make up the store.
pub(crate) struct LockFile {
    file: File,
    id: FileId,
}

impl LockFile {
    pub(crate) fn create(files: &Files) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(FILE_MODE)
            .open(&files.lock)?;
        files.give_to_folder_owner(&file)?;
        Self::new(file)
    }

    pub(crate) fn observe(path: &Path) -> Option<Self> {
        File::open(path).and_then(Self::new).ok()
    }

    /// Opens a file that a writer has made, in order to take locks on it.
    pub(crate) fn join(path: &Path) -> io::Result<Self> {
        OpenOptions::new().read(true).write(true).open(path).and_then(Self::new)
    }

    fn new(file: File) -> io::Result<Self> {
        Ok(Self { id: FileId::of(&file.metadata()?), file })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        FileId::at(path) == Some(self.id)
    }

    pub(crate) fn write_lock(&self, timeout: Duration) -> Result<ByteLock<'_>> {
        self.wait_for(WRITE_LOCK, timeout)
    }

    fn wait_for(&self, range: ByteRange, timeout: Duration) -> Result<ByteLock<'_>> {
        poll(timeout, || range.claim_briefly(&self.file).transpose()).unwrap_or(Err(StoreError::Busy))
    }

    pub(crate) fn is_write_locked(&self) -> bool {
        WRITE_LOCK.is_held(&self.file)
    }

    pub(crate) fn has_write_failure(&self) -> bool {
        WRITE_FAILURE.is_held(&self.file)
    }

    pub(crate) fn notify_swap_lock(&self, timeout: Duration) -> Result<ByteLock<'_>> {
        self.wait_for(NOTIFY_SWAP_LOCK, timeout)
    }

    /// A worker's liveness lock is held for as long as its process runs.
    pub(crate) fn set_liveness_lock(&self, run: i64, is_held: bool) {
        let _ = ByteRange(run, 1).set(&self.file, if is_held { libc::F_RDLCK } else { libc::F_UNLCK });
    }

    pub(crate) fn has_liveness_lock(&self, run: i64) -> bool {
        ByteRange(run, 1).is_held(&self.file)
    }

    /// The store as a writer last opened it. A lock file that was copied here with its folder says nothing.
    pub(crate) fn saved_identity(&self) -> Option<StoreIdentity> {
        let mut bytes = [0; IDENTITY_BYTES];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        let (written_in, store_identity): (FileId, StoreIdentity) = serde_json::from_slice(&bytes).ok()?;
        (written_in == self.id).then_some(store_identity)
    }

    pub(crate) fn save_identity(&self, store_identity: StoreIdentity) -> io::Result<()> {
        self.file.write_all_at(
            format!("{:IDENTITY_BYTES$}", serde_json::to_string(&(self.id, store_identity))?).as_bytes(),
            0,
        )
    }
}
