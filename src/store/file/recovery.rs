//! Puts a store's files back in order after some of them were deleted or replaced.

use nix::unistd::{AccessFlags, access};

use super::identity::{Header, MainFile, StoreIdentity};
use super::paths::{Files, remove};
use crate::clock::Micros;
use crate::store::Result;

/// Removes a `-wal` or `-shm` that does not belong with the other files. Says whether events may be lost.
pub(crate) fn remove_stray_files(files: &Files, known: Option<StoreIdentity>, now: Micros) -> Result<bool> {
    let stats = files.stats();
    let Some(main) = MainFile::find(files)? else {
        files.orphan_sidecars(now)?;
        return Ok(known.is_some());
    };
    let found = StoreIdentity { files: stats.identity, header: main.header()? };
    let Some(known) = known.filter(|_| found.header != Header::Incompatible) else { return Ok(false) };
    let (same_wal, is_replaced) = (known.shares_wal_with(found), known.is_replaced_by(found));
    if same_wal && is_replaced {
        files.orphan_sidecars(now)?;
    }
    let lost_wal = !same_wal && found.files.shm.is_some() && found.files.shm == known.files.shm;
    if lost_wal || same_wal && found.files.shm.is_none() {
        remove(&files.shm)?;
    }
    // Another user's shell may have left a WAL while the service was down.
    let is_anothers = || access(&files.wal, AccessFlags::W_OK) == Err(nix::Error::EACCES);
    if !same_wal && !is_replaced && stats.wal_bytes == 0 && is_anothers() {
        files.orphan_sidecars(now)?;
    }
    Ok(is_replaced || lost_wal)
}
