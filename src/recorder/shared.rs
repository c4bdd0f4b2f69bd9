//! What a recorder's handles, its open calls and its thread have in common.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::open_calls::OpenCalls;
use super::queue::Queue;
use crate::clock::Clock;
use crate::event::Event;
use crate::store::StoreError;

/// A host that sends its own heartbeats counts as hanging after this long without one.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SharedRecorder {
    pub queue: Queue,
    pub open_calls: OpenCalls,
    pub path: PathBuf,
    pub clock: Clock,
    fork: forkguard::Guard,
    started: Instant,
    /// When the host counts as hanging unless it sends a heartbeat first, in milliseconds from the start.
    host_deadline: AtomicU64,
}

impl SharedRecorder {
    pub(super) fn new(path: PathBuf, clock: Clock) -> Self {
        Self {
            queue: Queue::new(),
            open_calls: OpenCalls::default(),
            path,
            clock,
            fork: forkguard::new(),
            started: Instant::now(),
            host_deadline: u64::MAX.into(),
        }
    }

    pub(super) fn record(&self, event: &Event<'_>) {
        if let Ok(queue) = self.usable_queue() {
            queue.push(event, self.clock.now());
        }
    }

    /// In a forked child the writer thread is gone, perhaps with the queue locked.
    pub(super) fn usable_queue(&self) -> Result<&Queue, StoreError> {
        if !self.is_inherited() {
            return Ok(&self.queue);
        }
        self.queue.refuse_inherited();
        Err(StoreError::Forked)
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.fork.clone().detected_fork()
    }

    pub(super) fn note_host_heartbeat(&self) {
        self.host_deadline
            .store((self.started.elapsed() + HOST_TIMEOUT).as_millis() as u64, Ordering::Relaxed);
    }

    pub(super) fn is_host_running(&self) -> bool {
        self.started.elapsed().as_millis() < self.host_deadline.load(Ordering::Relaxed).into()
    }
}
