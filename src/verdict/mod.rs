//! Counts in, warnings and incidents out. It has no SQL, clock or I/O.
//!
//! A [`Judge`] is fed one minute after another. What it says at any moment is both the deep report's warnings and
//! the report's open incidents, so the two cannot disagree. Each file imports only those before it:
//!
//! - `stretch`, `share`, `streak`, `attempts`, `watch`: whether something fails partly or wholly
//! - `latency`, `stuck`: whether a model is slow or silent
//! - `defaults`, `count_history`, `deployments`, `subjects`: the models, deployments and routes that are watched
//! - `traffic`, `alarms`, `open`, `judge`: from a minute's counts to alarms, and from those to incidents
//! - `workers`: lost workers, and a gateway that is down

mod alarms;
mod attempts;
mod code;
mod count_history;
mod defaults;
mod deployments;
mod incident;
mod judge;
mod latency;
mod message;
mod named;
mod open;
mod share;
mod streak;
mod stretch;
mod stuck;
mod subjects;
#[cfg(test)]
mod tests;
mod traffic;
mod warning;
mod watch;
mod workers;

pub use code::{Verdict, WarningCode};
pub(crate) use defaults::{Announced, Defaults};
#[allow(unused_imports)]
pub(crate) use incident::{Cause, Incident, IncidentCounts, IncidentKind, State};
pub(crate) use judge::{Findings, Judge, RULES_VERSION};
pub(crate) use traffic::{Minute, SilentCalls};
pub use warning::Warning;
pub(crate) use workers::{Run, WorkerFault, WorkerHistory};
