//! Writing to a store: batches of events, workers and retention.

mod access;
pub(super) mod batch;
pub(super) mod connection;
pub(super) mod counts;
pub(super) mod events;
pub(super) mod interner;
pub(super) mod judge;
pub(super) mod mirror;
mod names;
pub(super) mod outbox;
mod placed;
pub(super) mod receipts;
mod remote_runs;
pub(super) mod retention;
pub(super) mod scratch;
pub(super) mod shipping;
mod size;
mod upkeep;
pub(super) mod workers;
pub(super) mod writer;
