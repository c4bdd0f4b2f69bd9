//! Where callers and the writer thread meet. The lock is never held across I/O.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::pending::Pending;
use crate::clock::Micros;
use crate::event::Event;
use crate::log::Once;
use crate::store::{Heartbeat, StoreError};
use crate::sync::{lock, wait_until};

/// So many events are worth a commit without waiting for the next one to be due.
const FULL_BATCH: usize = 8192;

pub(super) struct Queue {
    state: Mutex<QueueState>,
    /// Wakes the writer.
    work: Condvar,
    /// Wakes callers that wait for room, a commit or the end.
    progress: Condvar,
    fork_warning: Once,
}

#[derive(Default)]
struct QueueState {
    pending: Pending,
    /// How many batches the writer has taken, and how many it has committed.
    taken: u64,
    committed: u64,
    urgent: bool,
    /// Whether the writer sleeps until it is woken. Otherwise it takes the queue at its own pace.
    parked: bool,
    /// A caller waits for the writer to take the queued events.
    wants_room: bool,
    closing: Option<Closing>,
    attempted: bool,
    finished: bool,
    fault: Option<StoreError>,
}

#[derive(Clone, Copy)]
pub(super) struct Closing {
    pub heartbeat: Heartbeat,
    since: Instant,
    pub timeout: Duration,
}

impl Queue {
    pub(super) fn new() -> Self {
        let state = QueueState { urgent: true, ..QueueState::default() };
        Self {
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
            fork_warning: Once::new(),
        }
    }

    pub(super) fn push(&self, event: &Event<'_>, now: Micros) {
        let _ = self.add(lock(&self.state), |pending| pending.push(event, now));
    }

    pub(super) fn push_waiting(&self, event: &Event<'_>, now: Micros) -> Result<(), StoreError> {
        let mut state = lock(&self.state);
        while !state.pending.batch().has_room() && state.closing.is_none() && !state.finished {
            let taken = state.taken;
            state.wants_room = true;
            state = self.hurry(state, Duration::MAX, |state| state.taken > taken || state.closing.is_some());
        }
        self.add(state, |pending| pending.batch().push(event, now))
    }

    fn add(
        &self,
        mut state: MutexGuard<'_, QueueState>,
        push: impl FnOnce(&mut Pending),
    ) -> Result<(), StoreError> {
        if state.closing.is_some() || state.finished {
            return Err(StoreError::Closed);
        }
        push(&mut state.pending);
        // Waking the writer is a system call, so most events leave it to come by on its own.
        if state.parked || state.pending.len() == FULL_BATCH {
            (state.parked, state.urgent) = (false, true);
            drop(state);
            self.work.notify_one();
        }
        Ok(())
    }

    pub(super) fn flush(&self, timeout: Duration) -> Result<(), StoreError> {
        let state = lock(&self.state);
        let target = state.taken + u64::from(!state.pending.is_empty());
        self.hurry(state, timeout, |state| state.committed >= target).outcome(target)
    }

    pub(super) fn close(&self, heartbeat: Heartbeat, timeout: Duration) -> Result<(), StoreError> {
        let mut state = lock(&self.state);
        let is_first = state.closing.is_none();
        state.closing.get_or_insert(Closing { heartbeat, since: Instant::now(), timeout });
        let target = state.taken + u64::from(is_first || !state.pending.is_empty());
        self.progress.notify_all();
        self.hurry(state, timeout, |_| false).outcome(target)
    }

    pub(super) fn await_first_attempt(&self, timeout: Duration) {
        let settled = |state: &QueueState| {
            state.attempted && !state.fault.as_ref().is_some_and(StoreError::is_transient)
        };
        drop(wait_until(&self.progress, lock(&self.state), timeout, settled));
    }

    /// Sends the writer to work at once, and waits for `done` or for the writer's end.
    fn hurry<'a>(
        &self,
        mut state: MutexGuard<'a, QueueState>,
        timeout: Duration,
        done: impl Fn(&QueueState) -> bool,
    ) -> MutexGuard<'a, QueueState> {
        state.urgent = true;
        self.work.notify_one();
        wait_until(&self.progress, state, timeout, |state| state.finished || done(state))
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.state).pending.is_empty()
    }

    pub(super) fn fault(&self) -> Option<StoreError> {
        lock(&self.state).fault.clone()
    }

    pub(super) fn refuse_inherited(&self) {
        self.fork_warning.defer(|| {
                tracing::warn!(target: "gwhealth", "a recorder from before a fork records nothing; start one in the child");
            });
    }

    /// The writer calls this to wait for up to `timeout`, and then swap the empty `taken` for the queued events.
    pub(super) fn take(&self, taken: &mut Pending, timeout: Duration, park: bool) -> Option<Closing> {
        let mut state = lock(&self.state);
        state.parked = park && state.pending.is_empty();
        let timeout = if park && !state.parked { Duration::ZERO } else { timeout };
        let mut state = wait_until(&self.work, state, timeout, |state| state.urgent);
        (state.urgent, state.parked) = (false, false);
        if !state.pending.is_empty() || state.closing.is_some() {
            std::mem::swap(taken, &mut state.pending);
            state.taken += 1;
            if std::mem::take(&mut state.wants_room) {
                self.progress.notify_all();
            }
        }
        state.closing
    }

    /// The writer calls this after each attempt. It returns whether a host that is closing has stopped waiting.
    pub(super) fn report(&self, outcome: Result<(), StoreError>) -> bool {
        let mut state = lock(&self.state);
        if outcome.is_ok() {
            state.committed = state.taken;
        }
        (state.attempted, state.fault) = (true, outcome.err());
        let is_abandoned = state.closing.is_some_and(|closing| closing.since.elapsed() > closing.timeout);
        drop(state);
        self.progress.notify_all();
        is_abandoned
    }

    /// The writer calls this when it will commit no more.
    pub(super) fn finish(&self) {
        let mut state = lock(&self.state);
        (state.attempted, state.finished) = (true, true);
        state.fault.get_or_insert(StoreError::Closed);
        self.progress.notify_all();
    }
}

impl QueueState {
    fn outcome(&self, target: u64) -> Result<(), StoreError> {
        if self.committed >= target { Ok(()) } else { Err(self.fault.clone().unwrap_or(StoreError::Timeout)) }
    }
}
