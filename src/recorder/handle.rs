//! The handle that a gateway records through.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Call;
use super::queue::Queue;
use super::shared::SharedRecorder;
use crate::event::{Decision, ErrorEvent, Event, Routing, RunChange, Unanswered};
use crate::fleet::{FleetError, Shipper};
use crate::notify::Notifier;
use crate::store::{Heartbeat, StoreError};

/// How long dropping the last handle may hold up the host's shutdown.
const DROP_TIMEOUT: Duration = Duration::from_secs(2);

/// One worker's way into the store. Cloning is cheap, and all clones are the same worker.
///
/// Recording only puts a few small values in a bounded queue, so it is safe in sync and async code alike:
/// it does no I/O, never waits for the store and never fails. A thread commits the queue every 7 to 50 ms.
/// Dropping the last clone flushes for up to two seconds and marks the worker as stopped.
#[derive(Clone)]
pub struct Recorder(pub(super) Arc<Handle>);

/// Closes the queue when the last recorder goes, though the thread and open calls still share it.
pub(super) struct Handle {
    pub shared: Arc<SharedRecorder>,
    pub notifier: Option<Notifier>,
    pub shipper: Option<Shipper>,
}

impl Recorder {
    /// Starts timing one call to a provider. `decision` is what to record if the call is answered.
    pub fn call(&self, decision: Decision<'_>) -> Call {
        Call::start(self.0.shared.clone(), &decision)
    }

    /// Records one failed call to a provider.
    pub fn record_error(&self, error: ErrorEvent<'_>) {
        self.record(&error.into());
    }

    /// Records which model answered a request.
    pub fn record_decision(&self, decision: Decision<'_>) {
        self.record(&decision.into());
    }

    /// Records that a client's request ended with no answer, after all retries and fallbacks.
    pub fn record_unanswered(&self, request: Unanswered<'_>) {
        self.record(&request.into());
    }

    /// Announces the models again, as after a config reload.
    pub fn announce(&self, routing: impl Into<Routing>) {
        self.record(&RunChange::Configured(Arc::new(routing.into())).into());
    }

    /// Shows that the host's event loop runs. Call it every second from that loop: after the first call, the
    /// worker is live only for as long as the calls go on. Without it, the recorder's own thread keeps it live.
    pub fn heartbeat(&self) {
        self.shared().note_host_heartbeat();
    }

    /// Records any event, such as a line from an [`EventReader`](crate::EventReader).
    pub fn record(&self, event: &Event<'_>) {
        self.shared().record(event);
    }

    /// Records an event, and waits for room in the queue where the other calls would shed older details.
    /// This is for importers; a gateway should not wait.
    pub fn record_waiting<'a>(&self, event: impl Into<Event<'a>>) -> Result<(), StoreError> {
        let event = event.into();
        event.log_start();
        self.shared().usable_queue()?.push_waiting(&event, self.shared().clock.now())
    }

    /// Blocks until everything recorded so far is committed, and so survives a kill.
    /// After `timeout` it says what is in the way, and the recorder keeps trying.
    pub fn flush(&self, timeout: Duration) -> Result<(), StoreError> {
        self.shared().usable_queue()?.flush(timeout)
    }

    /// Flushes and marks the worker as stopped, for hosts that never drop their handle. Later events are ignored.
    /// In a fleet it also ships what is left, as far as `timeout` allows.
    pub fn close(&self, timeout: Duration) -> Result<(), StoreError> {
        self.0.close(Heartbeat::Stop, timeout)
    }

    /// Why the last attempt to write failed, if it did. Right after the start, this is why the store did not open.
    pub fn fault(&self) -> Option<StoreError> {
        self.shared().usable_queue().map_or_else(Some, Queue::fault)
    }

    /// Whether this process is a forked child, which must start a recorder of its own. See [`fork`](crate::fork).
    pub fn is_inherited(&self) -> bool {
        self.shared().is_inherited()
    }

    /// Where the store is.
    pub fn path(&self) -> &Path {
        &self.shared().path
    }

    /// Closes the recorder, and says whether all is shipped. It waits `retry_for` for a PostgreSQL that is away.
    /// Workers that have not stopped are left to show as lost.
    pub(crate) fn close_and_ship(
        &self,
        timeout: Duration,
        retry_for: Duration,
        has_stopped: bool,
    ) -> Result<Result<(), FleetError>, StoreError> {
        let heartbeat = if has_stopped { Heartbeat::Stop } else { Heartbeat::Send };
        self.shared().usable_queue()?.close(heartbeat, timeout)?;
        let shipped = self.0.shipper.as_ref().map_or(Ok(()), |shipper| shipper.finish(retry_for, timeout));
        self.close(timeout).map(|()| shipped)
    }

    pub(super) fn shared(&self) -> &SharedRecorder {
        &self.0.shared
    }
}

impl Handle {
    fn close(&self, heartbeat: Heartbeat, timeout: Duration) -> Result<(), StoreError> {
        let start = Instant::now();
        let close = || {
            self.shared.usable_queue()?.close(heartbeat, timeout)?;
            self.shipper.iter().for_each(|shipper| shipper.close(timeout.saturating_sub(start.elapsed())));
            Ok(())
        };
        self.notifier.as_ref().map_or_else(close, |notifier| notifier.stop_during(timeout, close))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.shared.is_inherited() {
            // A panic is no clean end.
            let heartbeat = if std::thread::panicking() { Heartbeat::Send } else { Heartbeat::Stop };
            let _ = self.close(heartbeat, DROP_TIMEOUT);
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Recorder").finish_non_exhaustive()
    }
}
