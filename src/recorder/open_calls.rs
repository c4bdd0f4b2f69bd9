//! The calls that a worker has open, so that its heartbeat can list the silent ones.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::event::{PackedKey, SeriesKey, Waiting, millis};
use crate::sync::lock;

/// A call shows as waiting once it has received nothing for this long.
const WAITING_AFTER: Duration = Duration::from_secs(10);
/// Only a host that leaks its calls reaches this limit. Further calls are still timed and recorded.
const MAX_OPEN: usize = 100_000;

pub(super) struct OpenCall {
    key: PackedKey,
    names: String,
    pub started: Instant,
    pub first_token: OnceLock<Duration>,
    /// When content last arrived, in microseconds from the start.
    last_token: AtomicU64,
}

impl OpenCall {
    pub(super) fn new(key: SeriesKey<'_>, started: Instant) -> Self {
        let mut names = String::with_capacity(key.bytes());
        Self { key: key.pack(&mut names), names, started, first_token: OnceLock::new(), last_token: 0.into() }
    }

    pub(super) fn key(&self) -> SeriesKey<'_> {
        self.key.unpack(&self.names)
    }

    pub(super) fn note_token(&self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.started);
        self.first_token.get_or_init(|| elapsed);
        self.last_token.store(elapsed.as_micros() as u64, Ordering::Relaxed);
    }

    pub(super) fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(
            self.started + Duration::from_micros(self.last_token.load(Ordering::Relaxed)),
        )
    }
}

/// The open calls, keyed by their address.
#[derive(Default)]
pub(super) struct OpenCalls(Mutex<HashMap<usize, Arc<OpenCall>>>);

impl OpenCalls {
    pub(super) fn insert(&self, call: &Arc<OpenCall>) {
        let mut calls = lock(&self.0);
        if calls.len() < MAX_OPEN {
            calls.insert(Arc::as_ptr(call).addr(), call.clone());
        }
    }

    pub(super) fn remove(&self, call: &Arc<OpenCall>) {
        lock(&self.0).remove(&Arc::as_ptr(call).addr());
    }

    pub(super) fn waiting(&self, now: Instant) -> Arc<[Waiting]> {
        let silent: Vec<_> =
            lock(&self.0).values().filter(|call| call.silence(now) >= WAITING_AFTER).cloned().collect();
        let mut groups = BTreeMap::<_, (u32, Duration)>::new();
        for call in &silent {
            let SeriesKey { model_id, route, deployment, .. } = call.key();
            let (calls, longest) =
                groups.entry(SeriesKey { model_id, route, deployment, ..SeriesKey::default() }).or_default();
            (*calls, *longest) = (*calls + 1, call.silence(now).max(*longest));
        }
        let entries =
            groups.into_iter().map(|(key, (calls, longest))| Waiting::new(key, calls, millis(longest)));
        Waiting::longest(entries.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_open_calls_that_are_silent_wait() {
        let (calls, start) = (OpenCalls::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let open = |deployment, started| {
            let key =
                SeriesKey { model_id: Some("lab/big"), deployment: Some(deployment), ..SeriesKey::default() };
            let call = Arc::new(OpenCall::new(key, at(started)));
            calls.insert(&call);
            call
        };
        let _silent = [open("east", 0), open("east", 150), open("east", 195)];
        open("west", 0).note_token(at(191));
        open("north", 0).note_token(at(20));
        calls.remove(&open("south", 0));
        let waiting = calls.waiting(at(200));
        let found: Vec<_> =
            waiting.iter().map(|one| (one.deployment.as_deref(), one.calls, one.longest_ms)).collect();
        assert_eq!(found, [(Some("east"), 2, 200_000), (Some("north"), 1, 180_000)]);
    }
}
