//! Hands a notification to JavaScript, and waits for the outcome on the core's thread for that target.

use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use gwhealth::Notification;
use napi::Status;
use napi::bindgen_prelude::Unknown;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A JavaScript function that takes a [`Delivery`]. It is weak, so that it keeps no process alive.
pub type Deliver = ThreadsafeFunction<Delivery, Unknown<'static>, Delivery, Status, false, true>;

#[napi]
pub struct Delivery {
    #[napi(readonly)]
    pub id: String,
    #[napi(readonly)]
    pub text: String,
    outcome: SyncSender<Option<String>>,
}

#[napi]
impl Delivery {
    /// Takes why it failed, if it did.
    #[napi]
    pub fn finish(&self, failure: Option<String>) {
        let _ = self.outcome.try_send(failure);
    }
}

/// The text of a test message.
#[napi(catch_unwind)]
pub fn sample_notification() -> String {
    Notification::sample().text()
}

pub fn send(deliver: &Deliver, notification: &Notification) -> Result<(), String> {
    let (outcome, receiver) = mpsc::sync_channel(1);
    let delivery = Delivery { id: notification.id().into(), text: notification.text(), outcome };
    deliver.call(delivery, ThreadsafeFunctionCallMode::NonBlocking);
    receiver.recv_timeout(TIMEOUT).map_err(|_| "its send function did not finish")?.map_or(Ok(()), Err)
}
