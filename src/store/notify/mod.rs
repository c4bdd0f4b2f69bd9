//! What the processes that send notifications share: what was sent, what waits, and who may send.

mod fault;
mod interface;
mod local;
mod mutes;

pub(crate) use fault::{DeliveryError, NotifyFault};
pub(crate) use interface::{NotifyStore, Polled};
pub(crate) use local::{LocalNotifyStore, NotifyFaultSignal};
pub(crate) use mutes::MuteFile;
