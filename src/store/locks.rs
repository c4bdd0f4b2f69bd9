//! Byte locks that belong to one open file. Unlike SQLite's own, no other `close` in the process drops them,
//! and like them they end with the process.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::connection::Mark;
use super::files::{FILE_MODE, FileId, Files};
use super::{Result, StoreError};
use crate::sync::poll;

/// A start and a length.
#[derive(Clone, Copy)]
pub(super) struct Bytes(pub i64, pub i64);

impl Bytes {
    fn request(self, kind: libc::c_int) -> libc::flock {
        let (l_type, l_whence) = (kind as _, libc::SEEK_SET as _);
        libc::flock { l_type, l_whence, l_start: self.0 as _, l_len: self.1 as _, l_pid: 0 }
    }

    fn set(self, file: &File, kind: libc::c_int) -> bool {
        fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(kind))).is_ok()
    }

    pub(super) fn share(self, file: &File) -> bool {
        self.set(file, libc::F_RDLCK)
    }

    pub(super) fn claim(self, file: &File) -> bool {
        self.set(file, libc::F_WRLCK)
    }

    pub(super) fn share_briefly(self, file: &File) -> Option<Hold<'_>> {
        self.share(file).then(|| Hold(self, file))
    }

    /// Whether anything but `file` itself holds a lock on them.
    pub(super) fn are_held(self, file: &File) -> bool {
        let mut request = self.request(libc::F_WRLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut request)).is_ok()
            && request.l_type != libc::F_UNLCK as libc::c_short
    }
}

/// Unlocks when it is dropped.
pub(super) struct Hold<'a>(Bytes, &'a File);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.set(self.1, libc::F_UNLCK);
    }
}

/// Held for each write, and to create or repair the store.
const TURN: Bytes = Bytes(0, 1);
/// Held by a recorder that cannot commit. It needs no disk space, so readers see it on a full disk too.
const DISTRESS: Bytes = Bytes(1, 1);
/// The note is padded to one size, so that it is replaced in one write.
const NOTE_BYTES: usize = 512;

/// The `-lock` file: writers take turns on it, and note in it which files make up the store.
pub(super) struct LockFile {
    file: File,
    id: FileId,
}

impl LockFile {
    pub(super) fn create(files: &Files) -> io::Result<Self> {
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

    pub(super) fn observe(path: &Path) -> Option<Self> {
        File::open(path).and_then(Self::new).ok()
    }

    fn new(file: File) -> io::Result<Self> {
        Ok(Self { id: FileId::of(&file.metadata()?), file })
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        FileId::at(path) == Some(self.id)
    }

    pub(super) fn take_turn(&self, patience: Duration) -> Result<Hold<'_>> {
        poll(patience, || TURN.claim(&self.file).then(|| Hold(TURN, &self.file))).ok_or(StoreError::Busy)
    }

    pub(super) fn turn_is_taken(&self) -> bool {
        TURN.are_held(&self.file)
    }

    pub(super) fn signal_distress(&self) {
        DISTRESS.share(&self.file);
    }

    pub(super) fn shows_distress(&self) -> bool {
        DISTRESS.are_held(&self.file)
    }

    /// A life's beacon is lit for as long as the process that keeps it alive runs.
    pub(super) fn set_beacon(&self, life: i64, lit: bool) {
        Bytes(life, 1).set(&self.file, if lit { libc::F_RDLCK } else { libc::F_UNLCK });
    }

    pub(super) fn shows_beacon(&self, life: i64) -> bool {
        Bytes(life, 1).are_held(&self.file)
    }

    /// The store as a writer last opened it. A note that was copied here with its folder says nothing.
    pub(super) fn noted(&self) -> Option<Mark> {
        let mut note = [0; NOTE_BYTES];
        self.file.read_exact_at(&mut note, 0).ok()?;
        let (written_in, mark): (FileId, Mark) = serde_json::from_slice(&note).ok()?;
        (written_in == self.id).then_some(mark)
    }

    pub(super) fn note(&self, mark: Mark) -> io::Result<()> {
        self.file
            .write_all_at(format!("{:NOTE_BYTES$}", serde_json::to_string(&(self.id, mark))?).as_bytes(), 0)
    }
}
