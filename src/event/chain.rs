//! The model that a gateway means to answer with, and those it falls back on.

use serde::{Deserialize, Serialize};

use super::name::{name, provider_of};

/// No real chain is this long. The limit bounds what one announcement can hold.
pub(crate) const MAX_FALLBACKS: usize = 64;

/// A gateway's default model and its fallbacks, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelChain {
    pub(crate) model_id: String,
    pub(crate) provider: Option<String>,
    pub(crate) fallbacks: Vec<String>,
    /// Whether its fallbacks were left out, which is not the same as having none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) fallbacks_unknown: bool,
}

impl ModelChain {
    /// A chain of one model. Its provider is the part before the first `/`.
    pub fn new(model_id: &str) -> Self {
        let model_id = name(model_id);
        Self {
            provider: provider_of(&model_id).map(Into::into),
            model_id: model_id.into(),
            fallbacks: Vec::new(),
            fallbacks_unknown: true,
        }
    }

    /// Names the provider, where the model id does not.
    pub fn with_provider(self, provider: &str) -> Self {
        Self { provider: Some(name(provider).into()), ..self }
    }

    /// Sets the fallbacks. The first 64 are kept.
    pub fn with_fallbacks(self, fallbacks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let fallbacks = fallbacks.into_iter().take(MAX_FALLBACKS).map(|id| name(id.as_ref()).into());
        Self { fallbacks: fallbacks.collect(), fallbacks_unknown: false, ..self }
    }

    /// The default model.
    pub fn model_id(&self) -> &str {
        &self.model_id
    }

    /// The default model's provider.
    pub fn provider(&self) -> Option<&str> {
        self.provider.as_deref()
    }

    /// The fallbacks, in order.
    pub fn fallbacks(&self) -> &[String] {
        &self.fallbacks
    }

    /// Whether its fallbacks were given. If not, they are unknown rather than none.
    pub fn lists_fallbacks(&self) -> bool {
        !self.fallbacks_unknown
    }

    /// The default model, then its fallbacks.
    pub fn models(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.model_id).chain(&self.fallbacks).map(String::as_str)
    }
}
