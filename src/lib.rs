//! Which model is really answering, and what is failing, across all workers of an LLM gateway.

mod config;
pub mod diagnostic;
mod event;

pub use config::{Config, ConfigError, ConfigFile, Gateway};
pub use event::ModelChain;
