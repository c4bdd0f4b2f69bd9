//! Byte locks that belong to one open file. Unlike SQLite's own, no other `close` in the process drops them,
//! and like them they end with the process.

use std::fs::File;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::store::{Result, StoreError};

/// A start and a length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ByteRange(pub i64, pub i64);

impl ByteRange {
    fn request(self, kind: libc::c_int) -> libc::flock {
        let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
        libc::flock { l_type, l_whence, l_start: self.0 as _, l_len: self.1 as _, l_pid: 0 }
    }

    /// Returns false when someone else's lock is in the way.
    pub(crate) fn set(self, file: &File, kind: libc::c_int) -> Result<bool> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(kind))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES | Errno::EINTR) => Ok(false),
            Err(Errno::EINVAL | Errno::ENOLCK | Errno::ENOSYS | Errno::EOPNOTSUPP) => {
                Err(StoreError::NoLocks)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn share(self, file: &File) -> Result<bool> {
        self.set(file, libc::F_RDLCK)
    }

    pub(crate) fn claim(self, file: &File) -> Result<bool> {
        self.set(file, libc::F_WRLCK)
    }

    pub(crate) fn share_briefly(self, file: &File) -> Result<Option<ByteLock<'_>>> {
        Ok(self.share(file)?.then(|| ByteLock(self, file)))
    }

    pub(crate) fn claim_briefly(self, file: &File) -> Result<Option<ByteLock<'_>>> {
        Ok(self.claim(file)?.then(|| ByteLock(self, file)))
    }

    /// Whether anything but `file` itself holds a lock on these bytes.
    pub(crate) fn is_held(self, file: &File) -> bool {
        self.find_held(file).is_some()
    }

    /// Finds the start of a lock that anything but `file` holds on these bytes.
    pub(crate) fn find_held(self, file: &File) -> Option<i64> {
        let mut request = self.request(libc::F_WRLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut request)).ok()?;
        (request.l_type != libc::F_UNLCK as libc::c_short).then_some(request.l_start as _)
    }
}

/// Unlocks when it is dropped.
pub(crate) struct ByteLock<'a>(ByteRange, &'a File);

impl Drop for ByteLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.set(self.1, libc::F_UNLCK);
    }
}
