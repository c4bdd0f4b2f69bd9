//! What happened from one bad event on.

use serde::{Deserialize, Serialize};

use super::thresholds::OVERWHELMING;
use crate::clock::Micros;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stretch {
    /// The times of the first and the last bad event.
    pub since: Micros,
    pub end: Micros,
    pub bad: i64,
    /// The good events up to `end`.
    pub good: i64,
    pub good_after: i64,
    /// The time of the first good event after `end`.
    pub answered: Option<Micros>,
}

impl Stretch {
    pub(super) fn at(at: Micros) -> Self {
        Self { since: at, end: at, ..Self::default() }
    }

    pub(super) fn add_bad(&mut self, at: Micros, n: i64) {
        self.good += std::mem::take(&mut self.good_after);
        (self.end, self.bad, self.answered) = (self.end.max(at), self.bad + n, None);
    }

    pub(super) fn add_good(&mut self, at: Micros, n: i64) {
        self.good_after += n;
        self.answered.get_or_insert(at);
    }

    pub(super) fn length(&self) -> Micros {
        self.end - self.since
    }

    /// The average time from one of its events to the next.
    pub(super) fn usual_gap(&self) -> Micros {
        self.length() / (self.bad + self.good - 1).max(1)
    }

    pub(super) fn events(&self) -> i64 {
        self.bad + self.good + self.good_after
    }

    /// Whether practically nothing was good while it lasted.
    pub(super) fn is_total(&self) -> bool {
        self.good * OVERWHELMING <= self.bad
    }
}
