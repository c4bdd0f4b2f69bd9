//! Reads a store without ever creating, migrating or changing it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use rusqlite::Connection;

use super::judgement::JudgementCache;
use super::probe::ProbeData;
use super::reading::{Judgement, Reading};
use super::view::View;
use crate::clock::{Clock, Micros, SECOND};
use crate::event::Routing;
use crate::store::file::checkpoint;
use crate::store::file::connection::{Mode, OpenStore};
use crate::store::file::identity::{Header, MainFile, StoreIdentity};
use crate::store::file::lock_file::LockFile;
use crate::store::file::paths::{FileStats, Files};
use crate::store::file::process::{self, OpenResource, Slot};
use crate::store::notify::NotifyFault;
use crate::store::schema::adapter::FormatAdapter;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::{Result, StoreError};
use crate::sync::{Cancel, lock, poll};

/// Readers only wait while a WAL is being recovered, or the process forks.
const TIMEOUT: Duration = Duration::from_millis(300);
/// A store with no commit for this long may be stalled, since heartbeats come more often.
pub(crate) const STALLED_AFTER: Micros = 7 * SECOND;
/// A lock that is held for this long, with no commit, is not just a write in passing.
const HELD_LOCK_TIMEOUT: Duration = Duration::from_millis(200);

static NO_JUDGEMENT: LazyLock<Arc<Judgement>> = LazyLock::new(Arc::default);

/// A connection that opens on first use, and again whenever the store's files are replaced.
pub(crate) struct Reader {
    path: PathBuf,
    mode: Mode,
    session: Slot<Session>,
    cache: Mutex<JudgementCache>,
    /// Once it is set, every read fails with [`StoreError::Timeout`].
    cancel: Option<Cancel>,
}

struct Session {
    open: OpenStore,
    format: FormatAdapter,
    lock: Option<LockFile>,
    main_modified: Option<SystemTime>,
    /// Whether writers know these files as the store. Until then the lock file is read at each probe.
    is_adopted: bool,
    /// The last probe's data, with the `data_version` that it was read at.
    data: Option<(i64, Arc<ProbeData>)>,
}

impl OpenResource for Session {
    fn is_stale(&self) -> bool {
        self.stats().is_none()
    }
}

impl Reader {
    /// Makes a reader for a process that may also write.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, mode: Mode::Read, session: Slot::new(), cache: Mutex::default(), cancel: None }
    }

    /// Makes a reader for a process that only reads. It changes no byte of any of the files.
    pub(crate) fn inspecting(path: PathBuf) -> Self {
        Self { mode: Mode::Inspect, ..Self::new(path) }
    }

    /// Runs `read` on one consistent view.
    pub(crate) fn view<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce(&View<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut read = Some(read);
        self.with_session(|session, _| {
            let Session { open, lock, format, .. } = session;
            let is_copy = lock
                .as_ref()
                .and_then(LockFile::saved_identity)
                .is_none_or(|saved| saved.is_replaced_by(open.store_identity));
            format.read(&open.sql, || {
                let metadata = StoreMetadata::read(&open.sql)?;
                let read = read.take().ok_or(StoreError::Busy)?;
                Ok(read(&View { sql: &open.sql, is_copy: is_copy || metadata.snapshot.is_some(), metadata }))
            })
        })?
    }

    /// Runs `work` outside any transaction.
    pub(crate) fn with_connection<T>(&self, mut work: impl FnMut(&mut Connection) -> Result<T>) -> Result<T> {
        self.with_session(|session, _| work(&mut session.open.sql))
    }

    pub(crate) fn probe(&self, clock: &Clock) -> Result<Reading> {
        self.with_session(|session, stats| {
            let saved =
                session.lock.as_ref().filter(|_| !session.is_adopted).and_then(LockFile::saved_identity);
            let replaced = saved.is_some_and(|saved| saved.is_replaced_by(session.open.store_identity));
            session.is_adopted = !replaced;
            let mut data = session.data(clock)?;
            let is_quiet = (clock.now() - data.metadata.committed).abs() > STALLED_AFTER;
            let mut stalled = session.lock.as_ref().is_some_and(LockFile::has_write_failure);
            if !stalled && is_quiet && session.is_blocked(stats) {
                let watched = std::mem::replace(&mut data, session.data(clock)?);
                stalled = watched.metadata.committed == data.metadata.committed;
            }
            Ok(Reading {
                data,
                judgement: NO_JUDGEMENT.clone(),
                stalled,
                replaced,
                notify_fault: session.lock.as_ref().and_then(NotifyFault::signalled),
                bytes: stats.main_bytes + stats.wal_bytes,
                now: clock.now(),
            })
        })
    }

    /// Probes the store and adds the verdict. `config` is used if no worker has ever announced a model.
    pub(crate) fn judged(&self, clock: &Clock, config: Option<&Arc<Routing>>) -> Result<Reading> {
        let (reading, mut cache) = (self.probe(clock)?, lock(&self.cache));
        let judgement = match cache.current(&reading, config) {
            Some(judgement) => judgement,
            None => self.view(|view| cache.renew(view, &reading))?,
        };
        Ok(Reading { judgement, ..reading })
    }

    fn with_session<T>(&self, mut work: impl FnMut(&mut Session, &FileStats) -> Result<T>) -> Result<T> {
        let mut outcome = Err(StoreError::Busy);
        poll(TIMEOUT, || {
            outcome = self.attempt(&mut work);
            (!matches!(outcome, Err(StoreError::Busy | StoreError::Replaced))).then_some(())
        });
        outcome
    }

    fn attempt<T>(&self, work: impl FnOnce(&mut Session, &FileStats) -> Result<T>) -> Result<T> {
        let mut slot = self.session.enter()?;
        let current = slot.take().and_then(|session| Some((session.stats()?, session)));
        let (stats, mut session) = match current {
            Some(current) => current,
            None => Session::open(&self.path, self.mode)?,
        };
        // SQLite trusts its cache until the next commit, also over a main file that was overwritten.
        if std::mem::replace(&mut session.main_modified, stats.main_modified) != stats.main_modified {
            session.open.sql.release_memory()?;
            session.data = None;
        }
        if let Some(cancel) = self.cancel.clone() {
            session.open.sql.progress_handler(1000, Some(move || cancel.is_cancelled()))?;
        }
        let outcome = work(&mut session, &stats)?;
        // An interrupted connection may still be in its transaction, so it is closed.
        if self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            return Err(StoreError::Timeout);
        }
        *slot = Some(session);
        Ok(outcome)
    }
}

impl Session {
    fn open(path: &std::path::Path, shared: Mode) -> Result<(FileStats, Self)> {
        let _kept = process::take_kept();
        process::close_stale(false);
        let files = Files::at(path);
        let main = MainFile::find(&files)?.ok_or(StoreError::Missing)?;
        let (stats, lock) = (files.stats(), LockFile::observe(&files.lock));
        let (found, saved) = (
            StoreIdentity { files: stats.identity, header: main.header()? },
            lock.as_ref().and_then(LockFile::saved_identity),
        );
        if found.header == Header::NoDatabase && saved.is_some_and(|saved| !saved.is_replaced_by(found)) {
            return Err(StoreError::Corrupt);
        }
        found.header.accept()?;
        let has_wal = stats.wal_bytes > 0;
        let stray_wal =
            saved.is_some_and(|saved| saved.is_replaced_by(found) && saved.shares_wal_with(found));
        let lost_wal = found.files.wal.is_none() && found.header != Header::Snapshot && main.is_in_use();
        if stray_wal && has_wal || lost_wal {
            return Err(StoreError::Replaced);
        }
        let mode = match (found.header, found.files.wal, found.files.shm) {
            (Header::Store(_), Some(_), Some(_)) if !stray_wal => shared,
            (Header::Store(_), _, None) if has_wal => Mode::WithoutShm,
            _ => Mode::WithoutWal,
        };
        let open = OpenStore::connect(files, main, mode, TIMEOUT).map_err(|error| match error {
            // SQLite says the same of a file that went away as of one that it may not open.
            StoreError::Denied if Files::at(path).stats().identity != stats.identity => StoreError::Replaced,
            error => error,
        })?;
        let main_modified = stats.main_modified;
        Ok((
            stats,
            Self {
                open,
                format: FormatAdapter::default(),
                lock,
                main_modified,
                is_adopted: false,
                data: None,
            },
        ))
    }

    fn stats(&self) -> Option<FileStats> {
        let lock_path = &self.open.files.lock;
        self.open
            .stats()
            .filter(|_| self.lock.as_ref().map_or_else(|| !lock_path.exists(), |lock| lock.is_at(lock_path)))
    }

    fn data(&mut self, clock: &Clock) -> Result<Arc<ProbeData>> {
        let sql = &self.open.sql;
        let data_version = || sql.prepare_cached("PRAGMA data_version")?.query_one([], |row| row.get(0));
        if let Some((read_at, data)) = &self.data
            && *read_at == data_version()?
            && data.hold_at(clock.now())
        {
            return Ok(data.clone());
        }
        let read =
            self.format.read(sql, || Ok((data_version()?, Arc::new(ProbeData::read(sql, clock.now())?))))?;
        Ok(self.data.insert(read).1.clone())
    }

    /// Whether a write would have to wait. It only looks at the locks, so it needs no right to write.
    fn is_blocked(&self, stats: &FileStats) -> bool {
        let is_locked =
            || self.open.is_write_locked() || self.lock.as_ref().is_some_and(LockFile::is_write_locked);
        stats.wal_bytes > checkpoint::BUDGET_BYTES && self.open.is_pinned()
            || poll(HELD_LOCK_TIMEOUT, || (!is_locked()).then_some(())).is_none()
    }
}

/// Readers for the reads that may take a while. They hold no transaction between uses.
pub(crate) struct ReaderPool(r2d2::Pool<Readers>);

struct Readers(PathBuf);

/// A [`Reader`] reopens by itself, so the pool has nothing to check.
impl r2d2::ManageConnection for Readers {
    type Connection = Reader;
    type Error = Infallible;

    fn connect(&self) -> Result<Reader, Infallible> {
        Ok(Reader::new(self.0.clone()))
    }

    fn is_valid(&self, _: &mut Reader) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Reader) -> bool {
        false
    }
}

impl ReaderPool {
    pub(crate) const SIZE: usize = 3;

    pub(crate) fn new(path: PathBuf) -> Self {
        let pool = r2d2::Pool::builder().max_size(Self::SIZE as u32).max_lifetime(None).idle_timeout(None);
        Self(pool.connection_timeout(Duration::from_secs(2)).build_unchecked(Readers(path)))
    }

    pub(crate) fn get(&self, cancel: Cancel) -> Result<impl std::ops::Deref<Target = Reader> + use<>> {
        let mut reader = self.0.get().map_err(|_| StoreError::Timeout)?;
        reader.cancel = Some(cancel);
        Ok(reader)
    }
}
