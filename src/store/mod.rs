//! The SQLite file that all workers share, and the only place with SQLite's SQL.
//!
//! Each folder imports only those before it: `file`, `schema`, `read`, `write`.
//! `fleet` and `notify` hold what those two features keep on this host. A commit calls the outbox in `fleet`.

mod error;
mod file;
mod fleet;
mod notify;
mod read;
mod schema;
mod write;

pub use error::StoreError;
pub(crate) use file::location::mirror_path;
pub use file::location::{Integration, default_path};
pub(crate) use file::location::{known_stores, locate, named_store, normalize};
pub use file::process::{pause, resume};
pub(crate) use fleet::mirror::{MinuteUpdate, MirrorStep, MirrorWrite};
pub(crate) use fleet::outbox::SHIPPED;
pub(crate) use fleet::queries::{Gap, HostEvent};
pub(crate) use fleet::rows::{MirrorState, Record, SavedJudges, ShippedRecord, SingleEvent};
pub(crate) use fleet::shipping::{Lease, Piece, Shipped};
pub(crate) use notify::{
    DeliveryError, LocalNotifyStore, MuteFile, NotifyFault, NotifyFaultSignal, NotifyStore, Polled,
};
pub(crate) use read::history::Announcement;
pub(crate) use read::listing::{Listed, Listing};
pub(crate) use read::probe::{Latest, ProbeData};
pub use read::query::Table;
pub(crate) use read::reader::{Reader, ReaderPool, STALLED_AFTER};
pub(crate) use read::reading::Reading;
pub(crate) use read::replay::judging_progress;
pub(crate) use read::snapshot::SnapshotDraft;
pub(crate) use read::view::View;
pub(crate) use schema::policy::{CAP, Policy};
pub(crate) use schema::run::{LIVE_FOR, WorkerRun, WorkerState};
pub(crate) use schema::series::{Moment, Series};
pub(crate) use schema::tables::{Column, EventTable, Values};
pub(crate) use write::batch::Batch;
pub(crate) use write::judge::CLAIM_TIMEOUT;
pub(crate) use write::receipts::{Fingerprint, Receipt, fingerprint};
pub(crate) use write::scratch::judge_in_memory;
pub(crate) use write::workers::{Heartbeat, Origin};
pub(crate) use write::writer::{Writer, retry_transient};

type Result<T, E = StoreError> = std::result::Result<T, E>;
