//! The four files of a store, and how to tell that they are still the same ones.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use super::folder;
use crate::clock::{Micros, unix_micros, utc};
use crate::store::Result;

/// The files are private to the service's user and group. SQLite gives `-wal` and `-shm` the main file's mode.
pub(crate) const FILE_MODE: u32 = 0o640;

/// At most this many corrupt stores are kept, and as many orphaned WALs, so that they do not fill a failing disk.
const MAX_EVIDENCE: usize = 3;
const EVIDENCE_TIME: &str = "%Y%m%dT%H%M%S%.3fZ";

pub(crate) struct Files {
    pub main: PathBuf,
    pub wal: PathBuf,
    pub shm: PathBuf,
    pub lock: PathBuf,
}

/// Inode numbers are reused, so the birth time is part of it. The device is not, as it can change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileId(u64, Option<Micros>);

impl FileId {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self(metadata.ino(), metadata.created().ok().map(unix_micros))
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileIds {
    pub main: Option<FileId>,
    pub wal: Option<FileId>,
    pub shm: Option<FileId>,
}

/// The files as they are now.
pub(crate) struct FileStats {
    pub identity: FileIds,
    pub main_modified: Option<SystemTime>,
    pub main_bytes: u64,
    pub wal_bytes: u64,
}

impl Files {
    /// SQLite keeps its files beside a link's target, so we do too.
    pub(crate) fn at(path: &Path) -> Self {
        let dangling = || fs::read_link(path).map(|target| path.with_file_name("").join(target));
        let main = fs::canonicalize(path).or_else(|_| dangling()).unwrap_or_else(|_| path.into());
        let [wal, shm, lock] = ["-wal", "-shm", "-lock"].map(|suffix| suffixed(&main, suffix));
        Self { main, wal, shm, lock }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.main.parent().unwrap_or(&self.main)
    }

    pub(crate) fn stats(&self) -> FileStats {
        let [main, wal, shm] = [&self.main, &self.wal, &self.shm].map(|path| fs::metadata(path).ok());
        let shm = shm.filter(is_whole_shm);
        let id = |file: &Option<Metadata>| file.as_ref().map(FileId::of);
        FileStats {
            identity: FileIds { main: id(&main), wal: id(&wal), shm: id(&shm) },
            main_modified: main.as_ref().and_then(|main| main.modified().ok()),
            main_bytes: main.map_or(0, |main| main.len()),
            wal_bytes: wal.map_or(0, |wal| wal.len()),
        }
    }

    /// Makes the folder, unless it would lie on a filesystem where WAL is unsafe.
    pub(crate) fn prepare_folder(&self) -> Result<()> {
        folder::prepare(self.folder())
    }

    /// A file that root makes in the service's folder must not lock the service out.
    pub(crate) fn give_to_folder_owner(&self, file: &File) -> io::Result<()> {
        folder::give_to_owner(self.folder(), file)
    }

    /// Keeps a corrupt store as evidence, under a name that `sqlite3` can open.
    pub(crate) fn quarantine(&self, now: Micros) -> io::Result<()> {
        let kept = self.make_room_for("corrupt", now);
        self.move_sidecars(&kept)?;
        fs::rename(&self.main, kept)
    }

    /// Moves away a WAL whose main file is gone, since it would corrupt the next one.
    pub(crate) fn orphan_sidecars(&self, now: Micros) -> io::Result<()> {
        if self.stats().wal_bytes == 0 {
            return remove(&self.wal).and(remove(&self.shm));
        }
        self.move_sidecars(&self.make_room_for("orphan", now))
    }

    /// Names a new piece of evidence, and removes the oldest of its kind. A file that was renamed is left alone.
    fn make_room_for(&self, kind: &str, now: Micros) -> PathBuf {
        let path =
            |time: NaiveDateTime| suffixed(&self.main, &format!(".{kind}-{}", time.format(EVIDENCE_TIME)));
        let prefix = format!("{}.{kind}-", self.main.file_name().unwrap_or_default().display());
        let time_of = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            NaiveDateTime::parse_from_str(name.strip_prefix(&prefix)?.trim_end_matches("-wal"), EVIDENCE_TIME)
                .ok()
        };
        let times: BTreeSet<_> =
            fs::read_dir(self.folder()).into_iter().flatten().flatten().filter_map(time_of).collect();
        for old in times.into_iter().rev().skip(MAX_EVIDENCE - 1).map(path) {
            ["", "-wal", "-shm"].into_iter().for_each(|suffix| drop(remove(&suffixed(&old, suffix))));
        }
        path(utc(now).naive_utc())
    }

    fn move_sidecars(&self, kept: &Path) -> io::Result<()> {
        match self.stats().wal_bytes {
            0 => remove(&self.wal)?,
            _ => fs::rename(&self.wal, suffixed(kept, "-wal"))?,
        }
        remove(&self.shm)
    }
}

/// SQLite maps 32 KiB of `-shm`. Touching the map of a shorter file would kill the process.
pub(crate) fn is_whole_shm(shm: &Metadata) -> bool {
    shm.len() >= 32 << 10
}

pub(crate) fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
