//! Looks back over a store: the report, the timeline, each model's figures, and what the page shows.
//!
//! It judges nothing. Incidents and states are the verdict's.

mod bursts;
pub(crate) mod dashboard;
mod follow;
mod harm;
pub(crate) mod incident;
mod make_report;
mod models;
mod notes;
mod period;
mod report;
mod scan;
pub(crate) mod state;
pub(crate) mod subject;
mod timeline;
pub(crate) mod totals;
pub(crate) mod usage;
pub(crate) mod workers;

pub(crate) use dashboard::{Dashboard, Selection};
pub(crate) use follow::TimelineTail;
pub(crate) use models::{Figures, Overview, overview};
pub(crate) use period::Question;
pub(crate) use report::Report;
pub(crate) use timeline::{Entry, Kind, Timeline};

type Result<T, E = crate::store::StoreError> = std::result::Result<T, E>;
