//! Many hosts as one gateway, through PostgreSQL.
//!
//! Each host ships its store's outbox. A reader mirrors the fleet into a store of its own, and reads that as any other.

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
pub(crate) use upkeep::Retention;

type Result<T, E = FleetError> = std::result::Result<T, E>;

/// For connecting, and for each statement.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Seeded by the system and the process id, so that forked processes differ. It has 62 bits.
fn random_id() -> i64 {
    (RandomState::new().hash_one(std::process::id()) >> 2) as i64
}
