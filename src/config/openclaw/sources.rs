//! Reads the files of a config, and tells cheaply whether any has changed since.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

use crate::clock::{Clock, SECOND};

pub(super) const MIB: u64 = 1 << 20;
/// The coarsest file systems keep time in steps of two seconds.
const TICK_SECONDS: i64 = 2;

/// A file's text, or words that complete "the file …".
type Content = Result<String, String>;

/// Every file that one load looked at, found or not.
#[derive(Default)]
pub(super) struct SourceFiles(Vec<SourceFile>);

impl SourceFiles {
    pub fn read(&mut self, path: &Path, limit: u64) -> Content {
        let (source, content) = SourceFile::read(path, limit);
        if !self.0.contains(&source) {
            self.0.push(source);
        }
        content
    }

    pub fn unchanged(&mut self) -> bool {
        self.0.iter_mut().all(SourceFile::unchanged)
    }
}

#[derive(PartialEq)]
struct SourceFile {
    path: PathBuf,
    limit: u64,
    stamp: Option<Stamp>,
    /// The content is kept while an equal stamp proves nothing: the file could be rewritten within the same clock
    /// tick, or the failure to read it could pass.
    unsettled: Option<Content>,
}

impl SourceFile {
    fn read(path: &Path, limit: u64) -> (Self, Content) {
        // With the clock read first, then the stamp and then the content, an edit in between is noticed next time.
        let now = Clock::default().now() / SECOND;
        let stamp = Stamp::of(path);
        let content = read_text(path, limit);
        let settled = stamp.is_none_or(|stamp| content.is_ok() && stamp.changed.0 < now - TICK_SECONDS);
        (Self { path: path.into(), limit, stamp, unsettled: (!settled).then(|| content.clone()) }, content)
    }

    fn unchanged(&mut self) -> bool {
        let Some(before) = self.unsettled.take() else { return Stamp::of(&self.path) == self.stamp };
        let (source, content) = Self::read(&self.path, self.limit);
        let same = source.stamp == self.stamp && content == before;
        *self = source;
        same
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    identity: (u64, u64),
    links: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|file| Self {
            identity: (file.dev(), file.ino()),
            links: file.nlink(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

pub(super) fn describe(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "does not exist".into(),
        _ => format!("cannot be read: {error}"),
    }
}

fn read_text(path: &Path, limit: u64) -> Content {
    let metadata = fs::metadata(path).map_err(describe)?;
    if !metadata.is_file() {
        return Err("is not a regular file".into());
    }
    if metadata.len() > limit {
        return Err(format!("is larger than {} MiB", limit / MIB));
    }
    // The path may have become a FIFO, or the file grown, since the checks above.
    let file = OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path);
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(limit).read_to_end(&mut bytes)).map_err(describe)?;
    // The gateway cannot read it either, so decoding it would hide a fault.
    if matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
        return Err("is UTF-16; save it as UTF-8".into());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
