//! Keeps ordinary logs out of the output once execution is private.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::Filter;

use super::LOG_TARGET;

/// A switch after which only the diagnostic's target and one audit target are logged.
///
/// ```
/// use gwhealth_diagnostic::PrivateOutput;
/// use tracing_subscriber::prelude::*;
///
/// let output = PrivateOutput::new("gateway::audit");
/// tracing_subscriber::registry().with(tracing_subscriber::fmt::layer()).with(output.filter()).init();
/// output.mark_private();
/// tracing::info!("never printed");
/// ```
#[derive(Clone, Debug)]
pub struct PrivateOutput {
    audit_target: &'static str,
    private: Arc<AtomicBool>,
}

impl PrivateOutput {
    /// A switch that is still off. `audit_target` is matched exactly.
    pub fn new(audit_target: &'static str) -> Self {
        Self { audit_target, private: Arc::default() }
    }

    /// Makes execution private for every thread, and for good.
    pub fn mark_private(&self) {
        self.private.store(true, Ordering::SeqCst);
    }

    /// The filter: a layer for the whole subscriber, or an argument to one layer's `with_filter`.
    pub fn filter<S: Subscriber>(&self) -> impl Layer<S> + Filter<S> + Send + Sync + use<S> {
        let Self { audit_target, private } = self.clone();
        dynamic_filter_fn(move |entry, _| {
            !private.load(Ordering::SeqCst) || [LOG_TARGET, audit_target].contains(&entry.target())
        })
    }
}
