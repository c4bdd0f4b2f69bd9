//! How one worker's calls and requests ended in one minute. It lets workers be compared without a series for each.

use super::Counts;
use crate::event::{Kind, SeriesKey};

/// Each outcome is counted by the second of the minute.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkerTally {
    /// Answered calls, without fallbacks: a worker that must fall back is not doing well.
    pub answered: Counts,
    /// Failed calls, without those that were the request's own fault.
    pub failed: Counts,
    /// Lost requests.
    pub lost: Counts,
}

impl WorkerTally {
    /// Where the events of a series count. The request's own fault counts against no worker.
    pub(crate) fn counts_for(&mut self, key: SeriesKey<'_>) -> Option<&mut Counts> {
        match key.kind {
            Kind::Decision => (!key.is_fallback()).then_some(&mut self.answered),
            Kind::Error => (!key.is_own_fault()).then_some(&mut self.failed),
            Kind::Unanswered => key.is_lost().then_some(&mut self.lost),
        }
    }

    pub(crate) fn parts(&self) -> [&Counts; 3] {
        [&self.answered, &self.failed, &self.lost]
    }

    pub(crate) fn parts_mut(&mut self) -> [&mut Counts; 3] {
        [&mut self.answered, &mut self.failed, &mut self.lost]
    }
}
