//! The interface behind which one host, or a fleet, keeps what was sent.

use super::fault::NotifyFault;
use crate::clock::Micros;

/// Where the notifiers of one gateway keep their state: one text, which changes by compare-and-swap.
///
/// The text is opaque here, and names a target only by a salted hash. An error is a sentence for the log.
pub(crate) trait NotifyStore: Send {
    /// Takes or renews `lease` if it is free, has run out or is already this store's, and reads the state unless its
    /// version is `known`. It is called every two seconds, so a lease should last about eight.
    ///
    /// Processes with the same targets ask for the same lease. `fault` is what this process's deep report should warn of.
    fn poll(&mut self, lease: u32, known: i64, fault: Option<NotifyFault>) -> Result<Polled, String>;

    /// Saves `state` if the saved version is still `known`, and returns its new version. Nothing saved is version 0.
    fn swap(&mut self, known: i64, state: &str) -> Result<Option<i64>, String>;

    /// Keeps on this host a state that could not be swapped in, in case this process ends. An empty one clears it.
    fn set_aside(&mut self, _state: &str) {}

    /// Gives what an earlier process of this host set aside. It does so once, after a poll.
    fn take_aside(&mut self) -> Option<String> {
        None
    }
}

pub(crate) struct Polled {
    pub has_lease: bool,
    /// The version and the state, if something is saved and it is not the known version.
    pub changed: Option<(i64, String)>,
    /// The time, by the one clock that all who share the state can read.
    pub now: Micros,
}
