//! Which model is really answering, and what is failing, across all workers of an LLM gateway.
//!
//! Each worker process records its provider errors and routing decisions into one shared SQLite file,
//! and any of them can report on all. Wiring a gateway takes a few lines:
//!
//! ```
//! use gwhealth::diagnostic::Evidence;
//! use gwhealth::{Access, Decision, ErrorEvent, Health, ModelChain, Recorder, Tracks};
//! # let folder = tempfile::tempdir()?;
//! # let (db, app) = (folder.path().join("health.db"), axum::Router::<()>::new());
//!
//! // When a worker starts:
//! let model = ModelChain::new("anthropic/claude-sonnet-4-6").with_fallbacks(["openai/gpt-5.4"]);
//! let recorder = Recorder::builder().db(&db).model(model).tracks(Tracks::ALL).start();
//! let health = Health::builder().db(&db).build();
//! let app = app.merge(gwhealth::http::router(health.clone(), Access::from_env()));
//!
//! // When a provider fails, and when a model answers:
//! recorder.record_error(ErrorEvent::new("anthropic/claude-sonnet-4-6", Evidence::new().status(429).diagnose()));
//! recorder.record_decision(Decision { fallback_reason: Some("rate_limit"), ..Decision::new("openai/gpt-5.4") });
//!
//! recorder.flush(std::time::Duration::from_secs(10))?;
//! assert_eq!((health.deep().recent_error_count, health.deep().recent_fallback_count), (1, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A worker that only records can turn off the default features, and then needs no axum, tokio or clap.

// Some of the core serves only the routes and the command; the full build shows what is really unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
pub mod cli;
mod clock;
mod config;
mod counts;
mod event;
mod fleet;
mod health;
#[cfg(feature = "handler")]
mod history;
#[cfg(feature = "handler")]
pub mod http;
pub mod log;
mod notify;
#[cfg(feature = "otlp")]
mod otlp;
mod recorder;
#[cfg(feature = "handler")]
mod render;
mod store;
mod sync;
mod text;
mod verdict;

pub use clock::Clock;
pub use config::{Config, ConfigError, ConfigFile, Gateway};
pub use event::{
    BadLine, Decision, ErrorEvent, Event, EventReader, GatewayReason, ModelChain, Routing, Tracks,
    Unanswered, Usage, host,
};
pub use fleet::Fleet;
#[doc(inline)]
pub use gwhealth_diagnostic as diagnostic;
pub use health::{
    Access, DeepReport, Health, HealthBuilder, Hosts, LastDecision, LastError, Mute, MuteError, MuteSelector,
    Peer, Scope, Status, Verdict, Warning, WarningCode, Workers,
};
pub use notify::Notification;
pub use recorder::{Call, Recorder, RecorderBuilder};
pub use store::{Integration, StoreError, Table, default_path};
pub use sync::Cancel;

#[cfg(doctest)]
#[doc = include_str!("../docs/libraries.md")]
struct ManualCompiles;

/// For hosts that `fork` without `exec`. No connection may be open at a fork, and a child needs its own
/// [`Recorder`] and [`Health`].
pub mod fork {
    pub use crate::store::{pause, resume};
}
