//! Counts in, warnings and incidents out. It has no SQL, clock or I/O.
//!
//! A [`Judge`] is fed one minute after another. What it says at any moment is both the deep report's warnings and
//! the report's open incidents, so the two cannot disagree. In the order of the data:
//!
//! - `thresholds` has every rule and number.
//! - `traffic` orders a minute's events, and `apply` hands them to the `subjects`: routes, models and `peers`.
//! - A `detector` applies one rule to one subject, by its `share` and its `streak`. `usual` and `stuck` do the same
//!   for speed, cache, served model and silent calls. `review` lets them all weigh their evidence.
//! - `alarms` says which findings are warnings, and `message` and `notices` put them into words.
//! - `open` gathers warnings into incidents, which take their counts from each route's `ledger`.
//! - `workers` stands apart. It tells of lost workers, and of a gateway that is down.

mod alarms;
mod apply;
mod code;
mod defaults;
mod detector;
mod incident;
mod judge;
mod ledger;
mod message;
mod notices;
mod open;
mod peers;
mod recent;
mod review;
mod share;
mod streak;
mod stretch;
mod stuck;
mod subjects;
#[cfg(test)]
mod tests;
mod thresholds;
mod traffic;
mod usual;
mod warning;
mod why;
mod workers;

pub use code::{Verdict, WarningCode};
pub(crate) use defaults::{Announced, Defaults};
pub(crate) use incident::{Cause, Incident, IncidentCounts, IncidentKind, IncidentState};
pub(crate) use judge::{Findings, Judge, Judged, RULES_VERSION};
pub(crate) use thresholds::ROLLOUT;
pub(crate) use traffic::{Minute, SilentCalls};
pub use warning::Warning;
pub(crate) use workers::{Run, WorkerFault, WorkerHistory};
