//! What one process has open. SQLite shares its state for a file among all of a process's connections,
//! so they must close together: before a fork, and when the files are replaced.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use std::{mem, process};

use super::paths::FileId;
use crate::store::{Result, StoreError};
use crate::sync::{lock, lock_within};

/// The wait for a connection to close is longer than any write, and short enough not to hold up a fork for long.
const TIMEOUT: Duration = Duration::from_secs(2);

static PAUSES: AtomicUsize = AtomicUsize::new(0);
static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { pid: 0, slots: Vec::new(), files: Vec::new(), kept: Vec::new() });

/// Closes every connection that gwhealth has in this process, and keeps them closed until [`resume`].
///
/// Call it before a `fork` whose child will use the store. Recording goes on into the queues meanwhile.
/// If a connection cannot be closed within two seconds, the child refuses that store with [`StoreError::Forked`].
pub fn pause() {
    PAUSES.fetch_add(1, Ordering::SeqCst);
    if let Ok(mut registry) = registry() {
        registry.kept = registry.files.iter().filter_map(Weak::upgrade).collect();
    }
    for slot in slots() {
        slot.close_if(TIMEOUT, &|_| true);
    }
}

/// Ends a [`pause`]. Call it in both parent and child; the child then starts recorders of its own.
pub fn resume() {
    let _ = PAUSES.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |pauses| pauses.checked_sub(1));
    // In a child, this lets go of the parent's files.
    drop(registry());
}

/// The files that were open at a pause. Whoever opens the store next holds them meanwhile, so that their locks
/// guard it against the host's own SQLite without a gap.
pub(crate) fn take_kept() -> Vec<Arc<SharedFile>> {
    registry().map(|mut registry| mem::take(&mut registry.kept)).unwrap_or_default()
}

struct Registry {
    pid: u32,
    slots: Vec<Weak<dyn Closable>>,
    files: Vec<Weak<SharedFile>>,
    kept: Vec<Arc<SharedFile>>,
}

fn registry() -> Result<MutexGuard<'static, Registry>> {
    // Only a thread that vanished in a fork holds it for long.
    let mut registry = lock_within(&REGISTRY, TIMEOUT).ok_or(StoreError::Forked)?;
    if mem::replace(&mut registry.pid, process::id()) != registry.pid {
        registry.slots.clear();
        registry.kept.clear();
    }
    Ok(registry)
}

fn slots() -> Vec<Arc<dyn Closable>> {
    registry().map(|registry| registry.slots.iter().filter_map(Weak::upgrade).collect()).unwrap_or_default()
}

/// Closes the idle connections whose files were replaced. A reader leaves writers, which have a WAL to save.
pub(crate) fn close_stale(writers_too: bool) {
    for slot in slots() {
        slot.close_if(Duration::ZERO, &|held| (writers_too || !held.writes()) && held.is_stale());
    }
}

/// Something that keeps a store's file open.
pub(crate) trait OpenResource: Send + 'static {
    fn is_stale(&self) -> bool;

    fn writes(&self) -> bool {
        false
    }
}

trait Closable: Send + Sync {
    fn close_if(&self, timeout: Duration, condition: &dyn Fn(&dyn OpenResource) -> bool);
}

impl<T: OpenResource> Closable for Mutex<Option<T>> {
    fn close_if(&self, timeout: Duration, condition: &dyn Fn(&dyn OpenResource) -> bool) {
        if let Some(mut held) = lock_within(self, timeout) {
            held.take_if(|held| condition(held));
        }
    }
}

/// A place for something open, which the process may empty between two uses.
pub(crate) struct Slot<T> {
    held: Arc<Mutex<Option<T>>>,
    pid: u32,
}

impl<T: OpenResource> Slot<T> {
    pub(crate) fn new() -> Self {
        let held = Arc::new(Mutex::new(None));
        if let Ok(mut registry) = registry() {
            registry.slots.retain(|slot| slot.strong_count() > 0);
            registry.slots.push(Arc::downgrade(&held) as Weak<dyn Closable>);
        }
        Self { held, pid: process::id() }
    }

    pub(crate) fn enter(&self) -> Result<MutexGuard<'_, Option<T>>> {
        if self.pid != process::id() {
            return Err(StoreError::Forked);
        }
        let held = lock(&self.held);
        if PAUSES.load(Ordering::SeqCst) > 0 { Err(StoreError::Busy) } else { Ok(held) }
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if self.pid == process::id() {
            // The resource is closed while the registry can still reach it, so that a pause waits for the close.
            *lock(&self.held) = None;
        } else {
            // A child must not even close what it inherited.
            mem::forget(self.held.clone());
        }
    }
}

/// The process's one descriptor for a file that SQLite locks. Closing any descriptor drops all of the process's
/// locks on that file, so connections share this one and it closes after the last of them.
pub(crate) struct SharedFile {
    pub file: File,
    pub id: FileId,
    /// The `-shm` that SQLite has tied to this file, if it is a main file.
    pub shm: Mutex<Weak<SharedFile>>,
    /// Whether this descriptor holds the guard's lock, if the file is a `-shm`.
    pub is_marked: Mutex<bool>,
    pid: u32,
}

impl SharedFile {
    pub(crate) fn open(path: &Path, id: FileId) -> Result<Arc<Self>> {
        let known =
            |registry: &Registry| registry.files.iter().filter_map(Weak::upgrade).find(|file| file.id == id);
        let mut registry = registry()?;
        if let Some(file) = known(&registry) {
            return if file.pid == registry.pid { Ok(file) } else { Err(StoreError::Forked) };
        }
        let file = File::open(path)?;
        if FileId::of(&file.metadata()?) != id {
            return Err(StoreError::Replaced);
        }
        let file = Arc::new(Self {
            file,
            id,
            shm: Mutex::default(),
            is_marked: Mutex::default(),
            pid: registry.pid,
        });
        registry.files.retain(|file| file.strong_count() > 0);
        registry.files.push(Arc::downgrade(&file));
        Ok(file)
    }
}
