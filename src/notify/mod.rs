//! Tells the operator of each change in the deep report, once between all the processes of a gateway.
//!
//! A `situation` is what the report says now. For each target, a `tracker` holds what was last told, and a message
//! is the difference between the two. An `outbox` retries that message, and a `member` keeps the outboxes in step with
//! the other processes. None of these has a thread or does I/O of its own, so the tests run them in a simulation.
//! The `notifier` thread drives a member, and `sender`s deliver its messages.

mod causes;
mod change;
#[cfg(feature = "notify")]
mod client;
mod entry;
mod member;
mod notification;
mod notifier;
mod outbox;
mod sender;
mod services;
mod settings;
mod situation;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod wording;

use std::path::Path;

pub(crate) use change::Message;
#[cfg(feature = "notify")]
pub(crate) use client::client_config;
pub use notification::Notification;
pub(crate) use notifier::{LOOK_EVERY, Notifier};
pub(crate) use settings::NotifySettings;
pub(crate) use situation::Situation;
pub(crate) use target::Target;
pub(crate) use tracker::Tracker;

use crate::clock::Clock;
use crate::fleet::{Fleet, FleetNotifyStore};
use crate::health::Health;
use crate::store::{LocalNotifyStore, NotifyFaultSignal, NotifyStore};

/// Starts notifying of the store at `path`, if the settings ask for it. `health` is called when it is this process's
/// turn to look at the gateway.
pub(crate) fn start(
    settings: NotifySettings,
    path: &Path,
    fleet: Option<&Fleet>,
    clock: &Clock,
    health: impl Fn() -> Health + Send + 'static,
) -> Option<Notifier> {
    if settings.targets.is_empty() && settings.error.is_none() {
        return None;
    }
    let fleet = fleet.filter(|fleet| fleet.check().is_ok());
    let store: Box<dyn NotifyStore> = match fleet {
        Some(fleet) => Box::new(FleetNotifyStore::new(fleet, path, clock)),
        None => Box::new(LocalNotifyStore::new(path.into(), clock.clone())),
    };
    let member = member::Member::new(&settings, fleet.is_some(), store, clock.clone());
    Notifier::start(settings, member, NotifyFaultSignal::new(path), Box::new(health))
}

/// Starts notifying in a process that reads this health anyway.
#[cfg(feature = "cli")]
pub(crate) fn start_for(settings: NotifySettings, health: &Health) -> Option<Notifier> {
    let shared = health.clone();
    start(settings, health.path(), health.fleet(), health.host().clock(), move || shared.clone())
}
