//! Makes calls and requests from OpenTelemetry's spans.
//!
//! A post is decoded (`protobuf`, `json`) and each span is reduced to its listed `attributes` (`span`). The spans wait
//! (`joiner`) until their `trace` shows whole requests, which become events (`request`) that the `receiver` commits.

mod attributes;
mod export;
mod joiner;
mod json;
mod memory;
mod names;
mod protobuf;
mod receiver;
mod request;
mod span;
#[cfg(test)]
mod tests;
mod trace;
mod unfinished;

pub(crate) use export::{DecodeError, Encoding, Export};
pub(crate) use receiver::Receiver;
