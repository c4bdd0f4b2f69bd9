//! Writing to a store: batches of events, workers and retention.

pub(super) mod access;
pub(super) mod batch;
pub(super) mod connection;
pub(super) mod counts;
pub(super) mod events;
pub(super) mod interner;
pub(super) mod judge;
pub(super) mod names;
pub(super) mod placed;
pub(super) mod receipts;
mod remote_runs;
pub(super) mod retention;
pub(super) mod scratch;
mod size;
mod totals;
mod upkeep;
pub(super) mod workers;
pub(super) mod writer;
