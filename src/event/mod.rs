//! What workers report: errors, decisions and announcements.

mod chain;
pub(crate) mod name;

pub use chain::ModelChain;
