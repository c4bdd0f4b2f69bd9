//! Many hosts as one gateway, through PostgreSQL.
//!
//! Each host ships its store's outbox. A reader mirrors the fleet into a store of its own, and reads that as any other.
//!
//! | Job | Modules |
//! |---|---|
//! | Shipping | `shipper` (its thread), `upload`, `skew` |
//! | Reading | `follower`, `puller` (its thread), `mirror`, `download`, `update`, `parts` |
//! | Work that hosts do for all | `upkeep`, `judging`, `notify`, `mutes` |
//! | PostgreSQL's formats | `schema`, `series`, `packed`, `events`, `pairs` |
//! | The connection | `link`, `settings`, `postgres` |
//!
//! The SQLite side of the outbox and of the mirror is in `store::fleet`, since a commit fills the outbox itself.

mod download;
mod error;
mod events;
mod follower;
mod judging;
mod link;
mod mirror;
mod mutes;
mod notify;
mod packed;
mod pairs;
mod parts;
#[cfg_attr(not(feature = "fleet"), path = "no_postgres.rs")]
mod postgres;
mod puller;
mod schema;
mod series;
mod settings;
mod shipper;
mod skew;
mod update;
mod upkeep;
mod upload;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

pub(crate) use error::FleetError;
pub(crate) use follower::Follower;
pub use link::Fleet;
pub(crate) use notify::FleetNotifyStore;
pub(crate) use shipper::Shipper;
pub(crate) use upkeep::FleetRetention;

type Result<T, E = FleetError> = std::result::Result<T, E>;

/// How long connecting may take, and how long each statement may.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A random number of 62 bits. The system and the process id seed it, so that forked processes differ.
fn random_id() -> i64 {
    (RandomState::new().hash_one(std::process::id()) >> 2) as i64
}
