//! Counts in, warnings and incidents out. It has no SQL, clock or I/O.
//!
//! A [`Judge`] is fed one minute after another. What it says at any moment is both the deep report's warnings and
//! the report's open incidents, so the two cannot disagree. In the order of the data:
//!
//! - `thresholds` has every rule and number.
//! - `series` finds the `subjects` that a minute's counts concern: routes, models, and the workers in `peers`.
//! - `traffic` puts the minute's events in order, and `apply` hands them to those subjects.
//! - A `detector` applies one rule to one subject, by its `share` and its `streak`. `usual` and `stuck` do the same
//!   for speed, cache, served model and silent calls. `review` lets them all weigh their evidence.
//! - `alarms` says which findings are warnings, and `blame` whether failed calls are a model's or a deployment's.
//! - `message` and `notices` put them into words.
//! - `open` gathers warnings into incidents, which take their counts from each route's `ledger`.
//! - `workers` stands apart. It tells of lost workers, and of a gateway that is down.

mod alarms;
mod apply;
mod blame;
mod code;
mod copy_on_write;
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
mod series;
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

pub(crate) use code::Topic;
pub use code::{Verdict, WarningCode};
pub(crate) use defaults::{Announced, Defaults};
pub(crate) use incident::{
    Cause, DRIFT, Incident, IncidentCounts, IncidentKind, IncidentState, Spell, commonest_first,
};
pub(crate) use judge::{Findings, Judge, Judged, RULES_VERSION};
pub(crate) use thresholds::ROLLOUT;
pub(crate) use traffic::{Minute, SilentCalls};
pub use warning::Warning;
pub(crate) use workers::{Run, WorkerFault, WorkerHistory};
