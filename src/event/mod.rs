//! What workers report: decisions, errors, unanswered requests and announcements.

mod chain;
mod field;
pub mod host;
mod key;
mod line;
pub(crate) mod name;
mod raw;
mod reader;
mod routing;
mod secret;
mod tracks;
mod types;
mod value;
mod waiting;

pub use chain::ModelChain;
pub(crate) use field::{Field, Form, Numbers, PER_USD};
pub(crate) use key::{Key, Kind, NAME_FIELDS, OwnedKey, PackedKey, SeriesKey};
pub use reader::{BadLine, EventReader};
#[cfg(feature = "http")]
pub(crate) use reader::{IgnoredKeys, content};
pub(crate) use routing::Routes;
pub use routing::Routing;
pub use tracks::Tracks;
pub use types::{Decision, ErrorEvent, Event, GatewayReason, Unanswered, Usage};
pub(crate) use types::{Details, RunChange, UNAVAILABLE, What, is_step, millis, unanswered_reasons};
#[cfg(feature = "otlp")]
pub(crate) use value::json_string;
pub(crate) use waiting::Waiting;
