//! Which model is really answering, and what is failing, across all workers of an LLM gateway.

pub mod diagnostic;
mod event;

pub use event::ModelChain;
