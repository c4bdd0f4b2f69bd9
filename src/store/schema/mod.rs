//! What the tables hold, and how they are created and migrated.

pub(super) mod adapter;
pub(super) mod counts;
pub(super) mod diagnostic;
pub(super) mod metadata;
pub(super) mod migrations;
pub(super) mod policy;
pub(super) mod routing;
pub(super) mod run;
pub(super) mod series;
pub(super) mod tables;
mod usage;
