//! A report in words, which the terminal and the page share.

use crate::history::Report;
use crate::history::workers::count_lost;
use crate::text::words::{counted, dollars, length, number};
use crate::verdict::IncidentState;

impl Report {
    pub(crate) fn period(&self) -> String {
        format!("{} to {} {}", self.zone.minute(self.span.start), self.zone.minute(self.span.end), self.zone)
    }

    pub(crate) fn headline(&self) -> String {
        let count = |state| self.incidents.iter().filter(|incident| incident.state == state).count() as i64;
        let all = (self.incidents.len() + self.incidents_left_out) as i64;
        let outcome = match (all, count(IncidentState::Open), count(IncidentState::Unobserved)) {
            (0, ..) if self.active.is_empty() => return "No incidents, and no traffic".into(),
            (0, ..) => return "No incidents".into(),
            (1, 0, 0) => "recovered".into(),
            (1, 1, _) => "not recovered".into(),
            (1, ..) => "no longer observed".into(),
            (_, 0, 0) if self.incidents_left_out == 0 => "all recovered".into(),
            (_, 0, 0) => "none open".into(),
            (_, 0, unobserved) => format!("none open, {} no longer observed", number(unobserved)),
            (_, open, _) => format!("{} not recovered", number(open)),
        };
        format!("{}, {outcome}", counted(all, "incident"))
    }

    pub(crate) fn summary(&self) -> String {
        let totals = &self.totals;
        let (answers, errors) = (counted(totals.answers, "answer"), counted(totals.errors, "error"));
        let unanswered = (totals.unanswered > 0).then(|| counted(totals.unanswered, "unanswered request"));
        let lost = Some(count_lost(&self.workers.events)).filter(|&lost| lost > 0);
        let lost = lost.map(|lost| format!("{} lost", counted(lost, "worker")));
        let down = (self.downtime() > 0).then(|| format!("no worker for {}", length(self.downtime())));
        let bad: Vec<_> = [Some(errors), unanswered, lost, down].into_iter().flatten().collect();
        let (fallbacks, steps) = (number(totals.fallbacks), &self.fallback_steps);
        let cost = steps.amount(steps.cost).map(|cost| format!(" ({})", cost.spelled(dollars)));
        let fallbacks = match steps.calls {
            0 => format!("{fallbacks} of them by a fallback"),
            n => format!(
                "{fallbacks} of them finished by a fallback; {} by a fallback{}",
                counted(n, "tool step"),
                cost.unwrap_or_default()
            ),
        };
        format!("{answers}, {fallbacks}; {}", bad.join(", "))
    }
}
