//! The SQLite file that all workers share, and the only place with SQL.

mod batch;
mod connection;
mod error;
mod facts;
mod files;
mod guard;
mod head;
mod history;
mod label;
mod life;
mod listing;
mod locks;
mod packed;
mod process;
mod query;
mod reader;
mod recovery;
mod retention;
mod roster;
mod schema;
mod series;
mod snapshot;
mod traffic;
mod transaction;
mod wal;
mod writer;

pub(crate) use batch::Batch;
pub use error::StoreError;
pub(crate) use facts::{CAP, Facts, Latest};
pub use files::default_path;
pub(crate) use files::locate;
pub(crate) use history::{Announcement, Count, Details};
pub(crate) use label::{Label, OwnedLabel};
pub(crate) use life::{LIVE_FOR, Life, LifeState};
pub(crate) use listing::{Listed, Listing};
pub use process::{pause, resume};
pub use query::Table;
pub(crate) use reader::{Reader, ReaderPool, Reading, STALLED_AFTER, View};
pub(crate) use retention::Policy;
pub(crate) use roster::{Pulse, Sender};
pub(crate) use series::{Moment, Newest, Series};
pub(crate) use snapshot::Draft;
pub(crate) use writer::{Writer, patiently};

type Result<T, E = StoreError> = std::result::Result<T, E>;
