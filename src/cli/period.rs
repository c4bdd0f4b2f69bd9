//! The options that say which time to look at.

use clap::Args;

use crate::clock::Clock;
use crate::incident::{Asked, When};

#[derive(Args)]
pub(super) struct PeriodOptions {
    /// From this time: 90m, "2h ago", 05:03, 2026-04-22, "2026-04-22 05:03" (in the zone of $TZ), or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<When>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<When>,
}

impl PeriodOptions {
    pub(super) fn asked(&self) -> anyhow::Result<Asked> {
        Ok(Asked::new(self.since, self.until, Clock::default().now())?)
    }
}
