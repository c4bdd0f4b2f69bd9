//! Stores that hold only a part of a fleet: the mirror of one host, or the events of one listing.
//!
//! Each has a folder in `MIRROR-parts`. Pods come and go, so a folder that nobody has used for an hour is removed.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::clock::Clock;
use crate::store::StoreError;

const KEPT_FOR: Duration = Duration::from_secs(3600);
pub(super) const FILE_NAME: &str = "fleet.db";

/// The folder for the parts of the mirror at this path, without those that are no longer used.
pub(super) fn folder(mirror: &Path) -> Result<PathBuf, StoreError> {
    let mut folder = mirror.as_os_str().to_owned();
    folder.push("-parts");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    // Another user could have put a link here, to have other files removed.
    let found = fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() {
        return Err(StoreError::Denied);
    }
    let oldest = std::time::UNIX_EPOCH + crate::clock::duration(Clock::default().now()) - KEPT_FOR;
    let is_recent =
        |path: PathBuf| fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|at| at > oldest);
    for part in entries(folder.as_ref()) {
        if !entries(&part).chain([part.clone()]).any(is_recent) {
            let _ = fs::remove_dir_all(part);
        }
    }
    Ok(folder.into())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
