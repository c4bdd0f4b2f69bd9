//! One target's attempts. Each runs on a thread of its own, so that a target that hangs holds up nothing else.

use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Instant;

use super::notification::Notification;
use super::outbox::Failure;
use super::target::Target;
use crate::store::DeliveryError;

type Outcome = Arc<OnceLock<Result<(), Failure>>>;

pub(super) struct Sender {
    target: Target,
    /// Its place in the settings, by which the log names it.
    number: usize,
    /// The id of the message whose attempt is not reported yet, and when that began.
    attempt: Option<(String, Instant)>,
    /// The id of the message that the last thread was given, and what came of it.
    thread: Option<(String, Outcome)>,
    last_error: Option<DeliveryError>,
}

impl Sender {
    pub(super) fn new(number: usize, target: Target) -> Self {
        Self { target, number, attempt: None, thread: None, last_error: None }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.attempt.is_some()
    }

    /// Unparks `waiter` when it ends. While an overdue callback still runs, the attempt waits for that one instead.
    pub(super) fn begin(&mut self, notification: Notification, waiter: Thread) {
        let (id, outcome) = (notification.id().to_owned(), Outcome::default());
        self.attempt = Some((id.clone(), Instant::now()));
        let is_waited_for =
            |(old_id, old): &(String, Outcome)| old.get().is_none_or(|old| old.is_ok() && *old_id == id);
        if self.thread.as_ref().is_some_and(is_waited_for) {
            return;
        }
        let (target, slot) = (self.target.clone(), outcome.clone());
        let spawned = thread::Builder::new().name("gwhealth-send".into()).spawn(move || {
            let _ = slot.set(target.deliver(&notification).map(drop));
            waiter.unpark();
        });
        if spawned.is_err() {
            let _ = outcome.set(Err(DeliveryError::Connection.into()));
        }
        self.thread = Some((id, outcome));
    }

    /// The id of the message whose attempt has ended or is overdue, and the outcome.
    pub(super) fn take_ended(&mut self) -> Option<(String, Result<(), Failure>)> {
        let (id, started) = self.attempt.as_ref()?;
        let outcome = match self.thread.take_if(|(given, outcome)| given == id && outcome.get().is_some()) {
            Some((_, outcome)) => *outcome.get()?,
            None if started.elapsed() < self.target.timeout() => return None,
            None => Err(DeliveryError::Timeout.into()),
        };
        self.log(outcome.err().map(|failure| failure.error));
        Some((self.attempt.take()?.0, outcome))
    }

    fn log(&mut self, error: Option<DeliveryError>) {
        if std::mem::replace(&mut self.last_error, error) == error {
            return;
        }
        let (number, kind) = (self.number, self.target.kind());
        crate::log::defer(move || match error {
            Some(error) => {
                tracing::warn!(target: "gwhealth", number, kind, %error, "cannot notify a target; still trying")
            }
            None => tracing::info!(target: "gwhealth", number, kind, "notifying a target again"),
        });
    }
}
