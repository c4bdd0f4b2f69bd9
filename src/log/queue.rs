//! A bounded queue that drops what does not fit, and starts empty in a forked child.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;
use std::{mem, process};

use crate::sync::{lock, wait_until};

/// This many entries are enough for a burst, and take a few MiB at most.
const CAPACITY: usize = 10_000;

pub(super) struct LogQueue<T> {
    state: Mutex<Backlog<T>>,
    changed: Condvar,
}

struct Backlog<T> {
    entries: VecDeque<T>,
    dropped: u64,
    /// Whether an entry that has left the queue is still being written.
    is_busy: bool,
}

impl<T> Default for LogQueue<T> {
    fn default() -> Self {
        let state = Backlog { entries: VecDeque::new(), dropped: 0, is_busy: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> LogQueue<T> {
    pub(super) fn push(&self, entry: T) {
        let mut state = lock(&self.state);
        match state.entries.len() {
            CAPACITY => state.dropped += 1,
            waiting => {
                state.entries.push_back(entry);
                if waiting == 0 {
                    self.changed.notify_all();
                }
            }
        }
    }

    /// Waits for entries, and gives `consume` all of them, with how many were dropped after them.
    pub(super) fn drain<R>(&self, timeout: Duration, consume: impl FnOnce(VecDeque<T>, u64) -> R) -> R {
        let mut state =
            wait_until(&self.changed, lock(&self.state), timeout, |state| !state.entries.is_empty());
        if state.entries.is_empty() {
            drop(state);
            return consume(VecDeque::new(), 0);
        }
        let Backlog { entries, dropped, .. } =
            mem::replace(&mut *state, Backlog { entries: VecDeque::new(), dropped: 0, is_busy: true });
        drop(state);
        let outcome = consume(entries, dropped);
        lock(&self.state).is_busy = false;
        self.changed.notify_all();
        outcome
    }

    pub(super) fn wait_until_empty(&self, timeout: Duration) -> bool {
        let is_empty = |state: &Backlog<T>| state.entries.is_empty() && !state.is_busy;
        is_empty(&wait_until(&self.changed, lock(&self.state), timeout, is_empty))
    }
}

/// One value for each process. A child leaves its parent's alone, since a thread may have held its lock at the fork.
pub(super) struct PerProcess<T>(OnceLock<Box<ProcessValue<T>>>);

struct ProcessValue<T> {
    pid: u32,
    value: T,
    child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn get(&self) -> &T {
        let pid = process::id();
        let ProcessValue { pid: owner, value, child } =
            &**self.0.get_or_init(|| Box::new(ProcessValue { pid, value: T::default(), child: Self::new() }));
        if *owner == pid && child.0.get().is_none() { value } else { child.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_entries_and_counts_them() {
        let queue = LogQueue::default();
        (0..CAPACITY + 7).for_each(|entry| queue.push(entry));
        assert!(!queue.wait_until_empty(Duration::ZERO));
        let drained = queue.drain(Duration::ZERO, |entries, dropped| (entries.back().copied(), dropped));
        assert_eq!(drained, (Some(CAPACITY - 1), 7));
        assert!(queue.wait_until_empty(Duration::ZERO));
    }
}
