//! Reading a store, which never changes it.

pub(super) mod counts;
mod defaults;
pub(super) mod history;
mod incidents;
pub(super) mod judgement;
pub(super) mod listing;
mod moments;
mod pieces;
pub(super) mod probe;
pub(super) mod query;
pub(super) mod reader;
pub(super) mod reading;
pub(super) mod replay;
mod runs;
pub(super) mod snapshot;
mod totals;
pub(super) mod view;
