//! A store's files: their paths, identity and locks, and the connections to them.

pub(super) mod byte_lock;
pub(super) mod checkpoint;
pub(super) mod connection;
mod folder;
pub(super) mod guard;
pub(super) mod identity;
pub(super) mod location;
pub(super) mod lock_file;
pub(super) mod paths;
pub(super) mod process;
pub(super) mod recovery;
pub(super) mod signal;
pub(super) mod transaction;
pub(super) mod version;
