//! How much harm incidents did, and the order in which to tell them.

use std::cmp::Reverse;

use super::report::Report;
use crate::clock::{DAY, Micros, Span};
use crate::verdict::{Incident, IncidentState, WarningCode};

/// A period that is longer, or that has more incidents, is told worst first.
const SHORT_PERIOD: Micros = 2 * DAY;
const FEW_INCIDENTS: usize = 5;
/// A lost request weighs as much as this many that a fallback answered, or that were rejected.
const LOST_WEIGHT: i64 = 20;

impl Incident {
    /// The requests that got no answer through no fault of their own.
    pub(crate) fn lost(&self) -> i64 {
        self.counts.unanswered - self.counts.rejected
    }

    /// Whether it was warned of for losing requests.
    pub(crate) fn is_of_losses(&self) -> bool {
        self.codes.iter().any(|code| matches!(code, WarningCode::Outage | WarningCode::RequestsLost))
    }

    /// How long no worker ran.
    pub(crate) fn downtime(&self) -> Micros {
        self.gaps.iter().map(|gap| gap.end - gap.start).sum()
    }
}

impl Report {
    /// The parts of the period in which no worker ran. Nothing counts the requests that they lost.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = Span> {
        let gaps = self.incidents.iter().flat_map(|incident| &incident.gaps);
        gaps.map(|gap| gap.start.max(self.span.start)..gap.end.min(self.span.end))
            .filter(|gap| !gap.is_empty())
    }

    pub(crate) fn downtime(&self) -> Micros {
        self.gaps().map(|gap| gap.end - gap.start).sum()
    }

    pub(crate) fn is_long(&self) -> bool {
        self.span.end - self.span.start > SHORT_PERIOD
    }

    pub(crate) fn is_told_worst_first(&self) -> bool {
        self.incidents.len() > if self.is_long() { 1 } else { FEW_INCIDENTS }
    }

    /// A few incidents come oldest first, as a story. Many come worst first, after those that are open.
    pub(crate) fn in_telling_order(&self) -> Vec<&Incident> {
        let mut incidents: Vec<_> = self.incidents.iter().collect();
        if self.is_told_worst_first() {
            let active: Micros = self.active.iter().map(|active| active.end - active.start).sum();
            let usual_rate = self.totals.tried as f64 / active.max(1) as f64;
            incidents.sort_by_cached_key(|incident| {
                let missed = (usual_rate * incident.downtime() as f64) as i64;
                let lesser = incident.counts.fallbacks + incident.counts.rejected;
                let harm = LOST_WEIGHT * (incident.lost() + missed) + lesser;
                let span = incident.span(self.judged_at);
                Reverse((
                    incident.state == IncidentState::Open,
                    harm,
                    incident.verdict(),
                    span.end - span.start,
                ))
            });
        }
        incidents
    }
}
