//! The error that a gateway returns for a failed request, and its one log entry.

use std::fmt;
use std::panic::catch_unwind;

use super::Diagnostic;

/// The `tracing` target of the `ai-provider-diagnostic` warning.
pub const LOG_TARGET: &str = "gwhealth::diagnostic";

/// A failed provider request: the host's own text for people, beside the closed diagnostic.
///
/// `Display` gives the text unchanged, and `Debug` only the diagnostic. No source error is kept.
#[derive(Clone, thiserror::Error)]
#[error("{text}")]
pub struct ProviderError {
    text: String,
    diagnostic: Diagnostic,
}

impl ProviderError {
    /// Makes the error and logs one warning named `ai-provider-diagnostic`, without the text.
    ///
    /// A subscriber that panics does not stop the error from being returned.
    pub fn new(text: impl Into<String>, diagnostic: Diagnostic) -> Self {
        _ = catch_unwind(|| {
            // Formatters print the current spans with an entry, and the host's may hold a prompt.
            let _blank = tracing::warn_span!(target: LOG_TARGET, parent: None, "provider").entered();
            // This panic is caught by itself, since a second one from leaving the span while unwinding would abort.
            catch_unwind(|| warn(&diagnostic))
        });
        Self { text: text.into(), diagnostic }
    }

    /// What failed.
    pub fn diagnostic(&self) -> Diagnostic {
        self.diagnostic
    }
}

impl fmt::Debug for ProviderError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ProviderError").field("diagnostic", &self.diagnostic).finish_non_exhaustive()
    }
}

fn warn(diagnostic: &Diagnostic) {
    let status: &dyn tracing::Value = match &diagnostic.status {
        Some(status) => status,
        None => &"unrecognized",
    };
    tracing::warn!(
        name: "ai-provider-diagnostic",
        target: LOG_TARGET,
        {
            stage = diagnostic.stage.as_str(),
            endpoint = diagnostic.endpoint.as_str(),
            stream = diagnostic.stream,
            provider = diagnostic.provider.as_str(),
            model = diagnostic.model.as_str(),
            toolCount = diagnostic.tool_count,
            itemCount = diagnostic.item_count,
            toolChoice = diagnostic.tool_choice.as_str(),
            itemTypes = diagnostic.item_types.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(","),
            opaqueState = diagnostic.opaque_state,
            failure = diagnostic.failure.as_str(),
            status = status,
            errorClass = diagnostic.error_class.as_str(),
            errorCode = diagnostic.error_code.as_str(),
            parameter = diagnostic.parameter.as_str(),
            reason = diagnostic.reason.as_str(),
        },
        "ai-provider-diagnostic"
    );
}
