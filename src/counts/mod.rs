//! Counts that add up across workers, minutes and hosts, in any order.

pub(crate) mod latency;
mod sparse;
mod tally;
mod worker;

pub(crate) use sparse::Counts;
pub(crate) use tally::{Sum, Tally};
pub(crate) use worker::WorkerTally;
