//! Guards the store against another SQLite in the same process, such as a host's own.
//!
//! Two copies of SQLite cannot see each other's locks. So we also lock the byte ranges that SQLite uses,
//! with locks that both copies see.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use super::byte_lock::{ByteLock, ByteRange};
use super::paths::{FileId, Files};
use super::process::SharedFile;
use crate::store::{Result, StoreError};
use crate::sync::{lock, poll};

/// Without this, a SQLite that closes takes itself for the last user and deletes the WAL.
pub(crate) const MAIN_IN_USE: ByteRange = ByteRange(0x4000_0002, 510);
/// Without this, a SQLite that opens takes itself for the first user and empties `-shm`.
const SHM_IN_USE: ByteRange = ByteRange(128, 1);
const SHM_REBUILDING: ByteRange = ByteRange(122, 1);
/// When so many bytes of `-shm` are blank, SQLite builds the index anew from the WAL.
const SHM_HEADER_BYTES: usize = 136;

/// Marks the files as in use before our SQLite opens them, for as long as `main` and the result are held.
pub(crate) fn before_opening(
    files: &Files,
    main: &SharedFile,
    writes: bool,
    timeout: Duration,
) -> Result<Arc<SharedFile>> {
    let wait = |attempt: &dyn Fn() -> Result<bool>| {
        poll(timeout, || Some(attempt()).filter(|taken| *taken != Ok(false))).unwrap_or(Err(StoreError::Busy))
    };
    wait(&|| MAIN_IN_USE.share(&main.file))?;
    if writes && let Ok(new) = File::options().write(true).create_new(true).open(&files.shm) {
        new.set_permissions(main.file.metadata()?.permissions())?;
        files.give_to_folder_owner(&new)?;
    }
    let shm = SharedFile::open(&files.shm, FileId::at(&files.shm).ok_or(StoreError::Replaced)?)?;
    if let mut is_marked = lock(&shm.is_marked)
        && !*is_marked
    {
        wait(&|| mark_shm(&shm, files))?;
        *is_marked = true;
    }
    Ok(shm)
}

/// Removes the mark from a store that a snapshot was copied over. The mark would keep it from ever becoming live.
pub(crate) fn release(main: &SharedFile) -> Result<()> {
    MAIN_IN_USE.set(&main.file, nix::libc::F_UNLCK).map(drop)
}

/// Marks the files as in use once a snapshot has become a live store.
pub(crate) fn after_opening(main: &SharedFile, shm: &SharedFile) {
    let _ = MAIN_IN_USE.share(&main.file);
    *lock(&shm.is_marked) |= SHM_IN_USE.share(&shm.file) == Ok(true);
}

/// The first user of `-shm` must also discard what a crash left in it, since our mark stops SQLite from doing so.
fn mark_shm(shm: &SharedFile, files: &Files) -> Result<bool> {
    if SHM_IN_USE.is_held(&shm.file) {
        return SHM_IN_USE.share(&shm.file);
    }
    // SQLite does not trust a `-shm` that it may not write, so such a file needs no blanking.
    let Ok(file) = File::options().read(true).write(true).open(&files.shm) else { return Ok(true) };
    Ok(SHM_IN_USE.claim(&file)?
        && file.write_all_at(&[0; SHM_HEADER_BYTES], 0).is_ok()
        && SHM_IN_USE.share(&file)?
        && SHM_IN_USE.share(&shm.file)?)
}

/// Hold this lock to change the index's header. A SQLite that found it half written would take that for the work of
/// a crashed writer, and rebuild the index over the commits that follow.
pub(crate) fn block_rebuilding(shm: &SharedFile) -> Result<ByteLock<'_>> {
    SHM_REBUILDING.share_briefly(&shm.file)?.ok_or(StoreError::Busy)
}
