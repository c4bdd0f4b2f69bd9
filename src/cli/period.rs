//! The options that say which time to look at.

use clap::Args;

use super::scope::Source;
use crate::clock::Clock;
use crate::history::Question;
use crate::store::Reader;
use crate::text::time::{Asked, When};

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

    pub(super) fn question<'a>(
        &self,
        db: &Source,
        reader: &Reader,
        configured: Option<&'a crate::event::Routing>,
    ) -> anyhow::Result<Question<'a>> {
        Ok(Question { asked: self.asked()?, present: db.present(reader)?, configured, is_live: false })
    }
}
