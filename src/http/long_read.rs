//! Runs reads of history on threads of their own, so that a caller can give up on one.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use async_lock::Semaphore;
use event_listener::Event;

use super::response::Response;
use super::wait::Wait;
use crate::health::Health;
use crate::store::StoreError;
use crate::sync::{Cancel, lock};

/// For a store that still answers probes, but has very much to read.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// How often a waiting caller checks that the store has not hung.
const CHECK_EVERY: Duration = Duration::from_millis(150);

/// A read that hangs keeps its place, so that it cannot use up the host's threads.
pub(super) struct LongReads {
    places: Arc<Semaphore>,
    finished: Event,
}

/// Stops the read however its caller leaves.
#[derive(Default)]
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl LongReads {
    pub(super) fn new(max: usize) -> Arc<Self> {
        Arc::new(Self { places: Arc::new(Semaphore::new(max)), finished: Event::new() })
    }

    /// Probes tell a long read from a store that hangs, within a second.
    pub(super) async fn run(
        self: &Arc<Self>,
        health: &Health,
        wait: Wait<'_>,
        read: impl FnOnce(Cancel) -> Result<Response, StoreError> + Send + 'static,
    ) -> Result<Response, StoreError> {
        let (start, stop, outcome) = (Instant::now(), CancelOnDrop::default(), Arc::new(Mutex::new(None)));
        let mut unstarted = Some(read);
        while !wait.is_cancelled() && start.elapsed() < READ_TIMEOUT {
            let finished = self.finished.listen();
            if let Some(permit) = unstarted.as_ref().and_then(|_| self.places.try_acquire_arc())
                && let Some(read) = unstarted.take()
            {
                let (reads, cancel, outcome) = (self.clone(), stop.0.clone(), outcome.clone());
                thread::Builder::new().name("gwhealth-read".into()).spawn(move || {
                    let read = catch_unwind(AssertUnwindSafe(|| read(cancel)));
                    *lock(&outcome) = Some(read.unwrap_or(Err(StoreError::Io(ErrorKind::Interrupted))));
                    drop(permit);
                    reads.finished.notify(usize::MAX);
                })?;
            }
            if lock(&outcome).is_none() {
                wait.event(finished, CHECK_EVERY).await;
            }
            if let Some(outcome) = lock(&outcome).take() {
                return outcome;
            }
            wait.probe(health).await.reading.as_ref().map_err(Clone::clone)?;
        }
        Err(StoreError::Timeout)
    }
}

#[cfg(all(test, feature = "http"))]
mod tests {
    use super::*;
    use crate::recorder::Recorder;
    use crate::sync::poll;

    fn endless(health: &Health, cancel: Cancel) -> Result<Response, StoreError> {
        let query = "WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n FROM numbers) SELECT max(n) FROM numbers";
        health
            .reader(cancel)?
            .view(|view| Ok(Response::new(view.sql.query_one(query, [], |row| row.get(0))?)))
    }

    #[tokio::test]
    async fn a_read_stops_when_its_caller_has_gone() {
        let folder = tempfile::tempdir().unwrap();
        let recorder = Recorder::builder().db(folder.path().join("health.db")).start();
        recorder.flush(Duration::from_secs(60)).unwrap();
        let (health, reads) = (Health::builder().db(recorder.path()).build(), LongReads::new(1));
        let has_stopped = || poll(Duration::from_secs(60), || reads.places.try_acquire_arc()).is_some();

        let (first, second) = (health.clone(), health.clone());
        let read = move |stop| endless(&first, stop);
        let _ = tokio::time::timeout(2 * CHECK_EVERY, reads.run(&health, Wait::Tokio, read)).await;
        assert!(has_stopped());

        let cancel = Cancel::default();
        let leaving = cancel.clone();
        let read = move |stop| {
            leaving.cancel();
            endless(&second, stop)
        };
        assert_eq!(reads.run(&health, Wait::Blocking(&cancel), read).await.err(), Some(StoreError::Timeout));
        assert!(has_stopped());
    }
}
