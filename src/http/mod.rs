//! The HTTP routes: as a [`Handler`] for any framework, as an axum router, and as a server of their own.

mod handler;
#[cfg(feature = "http")]
mod ingest;
#[cfg(feature = "http")]
mod intake;
mod long_read;
mod metrics;
mod models;
mod page;
#[cfg(feature = "http")]
mod posts;
mod request;
mod response;
#[cfg(feature = "http")]
mod router;
#[cfg(feature = "http")]
mod server;
#[cfg(feature = "http")]
mod service;
#[cfg(feature = "otlp")]
mod traces;
#[cfg(feature = "http")]
mod upload;
mod wait;

pub use handler::Handler;
pub use request::{Admitted, Refusal, Request};
pub use response::Response;
#[cfg(feature = "http")]
pub use router::router;
#[cfg(feature = "http")]
pub use server::Server;
