//! The SQLite side of a fleet: the outbox that commits fill and the shipper empties, and the mirror that readers fill.
//!
//! All that speaks to PostgreSQL is in `crate::fleet`.

pub(super) mod mirror;
pub(super) mod outbox;
pub(super) mod queries;
pub(super) mod rows;
pub(super) mod shipping;
