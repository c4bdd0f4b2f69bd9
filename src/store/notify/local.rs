//! The notifiers' state for one host: a file beside the store, and locks on the `-lock` file.
//!
//! It is not in SQLite, because a store that is locked, corrupt or full is among the things to tell once.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::fault::NotifyFault;
use super::interface::{NotifyStore, Polled};
use crate::clock::{Clock, Micros, SECOND};
use crate::store::file::byte_lock::ByteRange;
use crate::store::file::lock_file::{LockFile, NOTIFY_LEASES};
use crate::store::file::paths::{FILE_MODE, Files, suffixed};
use crate::store::file::signal::FaultSignal;
use crate::store::{Result, StoreError};

const SUFFIX: &str = "-notify";
pub(super) const SWAP_TIMEOUT: Duration = Duration::from_secs(1);
/// Each lease has a row of bytes in the lock file, one for each period of time.
const LEASE_PERIOD: Micros = 5 * SECOND;
const LEASE_PERIODS: i64 = 1 << 26;

pub(crate) struct LocalNotifyStore {
    path: PathBuf,
    clock: Clock,
    /// A lease that is not renewed lasts this long at least.
    term: Micros,
    lock: Option<LockFile>,
}

impl LocalNotifyStore {
    pub(crate) fn new(path: PathBuf, clock: Clock) -> Self {
        Self { path, clock, term: LEASE_PERIOD, lock: None }
    }

    /// Lengthens its leases, for a holder that may wait for something else between two polls.
    pub(crate) fn with_term(self, term: Micros) -> Self {
        Self { term, ..self }
    }

    /// A deleted lock file still keeps its users apart, until a writer makes another.
    fn lock_file(&mut self, files: &Files) -> Result<&LockFile> {
        if !self.lock.as_ref().is_some_and(|lock| lock.is_at(&files.lock)) {
            match LockFile::join(&files.lock) {
                Ok(lock) => self.lock = Some(lock),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.lock.as_ref().ok_or(StoreError::Missing)
    }

    fn try_poll(&mut self, lease: u32, known: i64) -> Result<Polled> {
        let (files, now) = (Files::at(&self.path), self.clock.now());
        let periods = self.term / LEASE_PERIOD + 1;
        let has_lease = renew_lease(self.lock_file(&files)?, lease, periods, now)?;
        let changed = match open_state(&files)? {
            Some((version, rest)) if version != known => {
                Some((version, io::read_to_string(rest).unwrap_or_default()))
            }
            _ => None,
        };
        Ok(Polled { has_lease, changed, now })
    }

    fn try_swap(&mut self, known: i64, state: &str) -> Result<Option<i64>> {
        let files = Files::at(&self.path);
        let _swapping = self.lock_file(&files)?.notify_swap_lock(SWAP_TIMEOUT)?;
        // A file that was deleted is no other process's change, so what this one remembers takes its place.
        if open_state(&files)?.is_some_and(|(version, _)| version != known) {
            return Ok(None);
        }
        // The version is random, because a count could start again and pass for one that a process already knows.
        let version = fastrand::i64(1..);
        replace(&files, SUFFIX, format!("{version}\n{state}").as_bytes())?;
        Ok(Some(version))
    }
}

impl NotifyStore for LocalNotifyStore {
    fn poll(&mut self, lease: u32, known: i64, _: Option<NotifyFault>) -> Result<Polled, String> {
        self.try_poll(lease, known).map_err(|error| error.to_string())
    }

    fn swap(&mut self, known: i64, state: &str) -> Result<Option<i64>, String> {
        self.try_swap(known, state).map_err(|error| error.to_string())
    }
}

/// Locks the bytes of this many periods from now on. So a lease ends at once with its process, runs out if that
/// process is frozen, and needs no disk space.
fn renew_lease(lock: &LockFile, lease: u32, periods: i64, now: Micros) -> Result<bool> {
    let row = NOTIFY_LEASES + i64::from(lease) * 2 * LEASE_PERIODS;
    let period = (now / LEASE_PERIOD).rem_euclid(LEASE_PERIODS);
    let _ = ByteRange(row, period + 1).set(lock.file(), nix::libc::F_UNLCK);
    ByteRange(row + period + 1, periods).claim(lock.file())
}

/// Replaces a file beside the store in one step, so that no reader sees a part of it.
pub(super) fn replace(files: &Files, suffix: &str, bytes: &[u8]) -> io::Result<File> {
    let mut draft = tempfile::Builder::new().prefix(".gwhealth-").tempfile_in(files.folder())?;
    draft.as_file().set_permissions(Permissions::from_mode(FILE_MODE))?;
    files.give_to_folder_owner(draft.as_file())?;
    draft.write_all(bytes)?;
    Ok(draft.persist(suffixed(&files.main, suffix))?)
}

/// The version on the file's first line, and the rest of it. A file with no version counts as none.
fn open_state(files: &Files) -> Result<Option<(i64, impl BufRead + use<>)>> {
    let mut file = match File::open(suffixed(&files.main, SUFFIX)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => BufReader::new(opened?),
    };
    let first_line = file.fill_buf()?.lines().next().and_then(Result::ok).unwrap_or_default();
    file.skip_until(b'\n')?;
    Ok(first_line.parse().ok().map(|version| (version, file)))
}

/// Shows a fault to every reader of a store, for as long as this process has it.
pub(crate) struct NotifyFaultSignal(FaultSignal);

impl NotifyFaultSignal {
    pub(crate) fn new(store: &Path) -> Self {
        Self(FaultSignal::new(store))
    }

    /// Call it again and again, since a fork or a new lock file ends the signal.
    pub(crate) fn set(&self, fault: Option<NotifyFault>) {
        self.0.set(fault.map(NotifyFault::byte));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    use std::time::SystemTime;

    use super::*;

    /// A folder with a lock file, two notifiers in it, and their clock's seconds.
    fn rivals() -> (tempfile::TempDir, [LocalNotifyStore; 2], Arc<AtomicU64>) {
        let (folder, seconds) = (tempfile::tempdir().unwrap(), Arc::new(AtomicU64::new(1_776_834_180)));
        let (path, time) = (folder.path().join("health.db"), seconds.clone());
        LockFile::create(&Files::at(&path)).unwrap();
        let clock = Clock::new(move || SystemTime::UNIX_EPOCH + Duration::from_secs(time.load(SeqCst)));
        (folder, [(); 2].map(|()| LocalNotifyStore::new(path.clone(), clock.clone())), seconds)
    }

    #[test]
    fn a_lease_lasts_while_it_is_renewed_and_passes_on_when_its_holder_freezes_or_ends() {
        let (_folder, [mut first, mut second], seconds) = rivals();
        let holds = |store: &mut LocalNotifyStore, lease| store.poll(lease, 0, None).unwrap().has_lease;
        assert!(holds(&mut first, 7));
        for _ in 0..20 {
            seconds.fetch_add(4, SeqCst);
            assert_eq!([holds(&mut second, 7), holds(&mut first, 7)], [false, true]);
        }
        seconds.fetch_add(10, SeqCst);
        assert_eq!([holds(&mut second, 7), holds(&mut first, 7), holds(&mut first, 8)], [true, false, true]);
        drop(second);
        assert!(holds(&mut first, 7));
    }

    #[test]
    fn a_lease_lasts_for_its_whole_term() {
        let (_folder, rivals, seconds) = rivals();
        let [mut first, mut second] = rivals.map(|store| store.with_term(40 * SECOND));
        assert!(first.poll(7, 0, None).unwrap().has_lease);
        let taken = [40, 5].map(|wait| {
            seconds.fetch_add(wait, SeqCst);
            second.poll(7, 0, None).unwrap().has_lease
        });
        assert_eq!(taken, [false, true]);
    }

    #[test]
    fn only_the_known_version_is_swapped() {
        let (folder, [mut first, mut second], _) = rivals();
        let version = first.swap(0, "one\ntwo").unwrap().unwrap();
        assert_eq!(second.swap(0, "other"), Ok(None));
        assert_eq!(second.poll(1, 0, None).unwrap().changed, Some((version, "one\ntwo".into())));
        assert_eq!(second.poll(1, version, None).unwrap().changed, None);
        std::fs::write(folder.path().join("health.db-notify"), b"\xff\0damaged").unwrap();
        assert!(second.swap(version, "three").unwrap().is_some());
    }
}
