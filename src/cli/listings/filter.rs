//! Filters that several listings share.

use clap::Args;

#[derive(Args)]
pub(super) struct NameFilter {
    /// Only this model
    #[arg(long)]
    model: Option<String>,
    /// Only this provider
    #[arg(long)]
    provider: Option<String>,
}

pub(crate) fn passes(filter: &Option<String>, value: Option<&str>) -> bool {
    filter.is_none() || filter.as_deref() == value
}

impl NameFilter {
    pub(super) fn passes(&self, model: Option<&str>, provider: Option<&str>) -> bool {
        passes(&self.model, model) && passes(&self.provider, provider)
    }
}
