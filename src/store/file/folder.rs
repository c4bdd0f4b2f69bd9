//! The folder of a store: whether WAL is safe there, and who owns it.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::fcntl::AtFlags;
use nix::libc;
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statfs::statfs;
use nix::unistd::{fchownat, geteuid};

use crate::log::Once;
use crate::store::{Result, StoreError};

const FOLDER_MODE: u32 = 0o750;
const PRIVATE_MODE: u32 = 0o700;

/// Folders of this user's own, for when the usual place cannot hold a store. The first is kept across reboots.
pub(super) fn private_folders() -> [PathBuf; 2] {
    ["/var/tmp", "/tmp"].map(|shared| Path::new(shared).join(format!("gwhealth-{}", geteuid())))
}

fn is_private(folder: &Path) -> bool {
    private_folders().iter().any(|private| private == folder)
}

/// Whether it has the name of a private folder, but someone else made it first or can write to it.
pub(super) fn is_usurped(folder: &Path) -> bool {
    let is_open = |found: fs::Metadata| {
        !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0
    };
    is_private(folder) && fs::symlink_metadata(folder).is_ok_and(is_open)
}

/// Makes the folder, unless it would lie on a filesystem where WAL is unsafe.
pub(super) fn prepare(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find_map(|folder| statfs(folder).ok());
    if let Some(name) = nearest.and_then(|found| unsafe_filesystem(found.filesystem_type().0 as u32))
        && env::var_os("GWHEALTH_ALLOW_UNSAFE_FS").is_none_or(|allowed| allowed != "1")
    {
        return Err(StoreError::UnsafeFilesystem(name));
    }
    create(folder)?;
    if is_usurped(folder) {
        return Err(StoreError::Denied);
    }
    static LOGGED: Once = Once::new();
    if is_private(folder) {
        LOGGED.defer(|| {
            tracing::warn!(
                target: "gwhealth",
                "the store is in a temporary folder, which the system may clean; \
                 `gwhealth stores` shows where, and GWHEALTH_DB names another place"
            );
        });
    }
    Ok(())
}

fn create(folder: &Path) -> Result<()> {
    let Some((parent, name)) = folder.parent().zip(folder.file_name()).filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create(parent)?;
    // Both steps use the parent's descriptor, so that root cannot be led elsewhere between them.
    let parent = File::options().read(true).custom_flags(libc::O_PATH).open(parent)?;
    let mode = if is_private(folder) { PRIVATE_MODE } else { FOLDER_MODE };
    match mkdirat(&parent, name, Mode::from_bits_truncate(mode)) {
        Err(_) if folder.is_dir() => return Ok(()),
        made => made?,
    }
    if let Some((uid, gid)) = new_owner(&parent.metadata()?) {
        // In a container, root may lack the right.
        let _ = fchownat(&parent, name, Some(uid.into()), Some(gid.into()), AtFlags::AT_SYMLINK_NOFOLLOW);
    }
    Ok(())
}

pub(super) fn give_to_owner(folder: &Path, file: &File) -> io::Result<()> {
    match new_owner(&fs::metadata(folder)?) {
        Some((uid, gid)) if file.metadata()?.uid() == 0 => fchown(file, Some(uid), Some(gid)),
        _ => Ok(()),
    }
}

/// What root makes in another user's folder goes to that user, who would otherwise be locked out.
fn new_owner(folder: &fs::Metadata) -> Option<(u32, u32)> {
    (geteuid().is_root() && folder.uid() != 0).then(|| (folder.uid(), folder.gid()))
}

/// WAL needs all its users to share one kernel's memory and locks. The numbers are those of `statfs(2)`.
fn unsafe_filesystem(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => "SMB",
        0x0102_1997 => "9p",
        0x6573_5546 => "FUSE or virtiofs",
        0x4750_4653 => "GPFS",
        0x00C3_6400 => "CephFS",
        0x5346_414F | 0x6B41_4653 => "AFS",
        0x0BD0_0BD0 => "Lustre",
        0x0116_1970 => "GFS2",
        0x7461_636F => "OCFS2",
        0x6A65_6A63 => "a Docker Desktop bind mount",
        0x786F_4256 => "a VirtualBox share",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use nix::sys::statfs::*;

    use super::unsafe_filesystem;

    #[test]
    fn shared_filesystems_are_unsafe_and_local_ones_are_not() {
        let judge = |kind: FsType| unsafe_filesystem(kind.0 as u32);
        let shared = [NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, FUSE_SUPER_MAGIC, AFS_SUPER_MAGIC];
        assert_eq!(shared.map(judge), ["NFS", "SMB", "FUSE or virtiofs", "AFS"].map(Some));
        let local = [EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC];
        assert_eq!(local.map(judge), [None; 4]);
    }
}
