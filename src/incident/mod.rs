//! Looks back over a store: incidents, the timeline, the models' standing, and the page that shows them.

mod defaults;
mod detect;
mod follow;
mod models;
mod notes;
mod page;
mod report;
mod story;
mod time;
mod timeline;
mod traffic;
mod words;
mod workers;

pub(crate) use follow::Follower;
pub(crate) use models::{ModelRow, ModelState, models};
pub(crate) use page::{Live, content_security_policy, page};
pub(crate) use report::{Question, Report};
pub(crate) use time::{Asked, BadTime, When, Zone, rfc3339};
pub(crate) use timeline::{Entry, Kind, Timeline};
pub(crate) use words::{number, visible};

type Result<T, E = crate::store::StoreError> = std::result::Result<T, E>;
/// From its start up to, but without, its end.
type Span = std::ops::Range<crate::clock::Micros>;
