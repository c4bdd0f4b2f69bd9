//! A period's incidents, totals and workers.

use serde::{Serialize, Serializer};

use super::totals::Totals;
use super::usage::Usage;
use super::workers::Workers;
use crate::clock::{Micros, SECOND, Span};
use crate::text::time::{Zone, rfc3339};
use crate::verdict::{Incident, IncidentState};

pub(crate) struct Report {
    /// Oldest first.
    pub incidents: Vec<Incident>,
    /// How many older ones, all closed, did not fit.
    pub incidents_left_out: usize,
    pub span: Span,
    pub totals: Totals,
    /// What the tool steps used that fallbacks answered.
    pub fallback_steps: Usage,
    pub notes: Vec<Note>,
    pub zone: Zone,
    pub present: Micros,
    /// The time at which its open incidents were open.
    pub judged_at: Micros,
    pub knows_routing: bool,
    pub workers: Workers,
    /// Where `workers` begins: later than the span, if they restarted very often.
    pub(super) workers_since: Micros,
    /// The stretches with any event, oldest first.
    pub active: Vec<Span>,
}

#[derive(Serialize)]
pub(crate) struct Note {
    pub code: &'static str,
    pub message: String,
}

impl Report {
    pub(crate) fn open(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.iter().filter(|incident| incident.state == IncidentState::Open)
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a, I> {
            incidents: Vec<I>,
            since: String,
            until: String,
            answers: i64,
            errors: i64,
            fallbacks: i64,
            #[serde(rename = "fallbackSteps")]
            steps: i64,
            unanswered: i64,
            #[serde(rename = "downtimeSeconds")]
            downtime: i64,
            notes: &'a [Note],
        }
        let Totals { answers, errors, fallbacks, fallback_steps: steps, unanswered, .. } = self.totals;
        let incidents =
            self.incidents.iter().map(|it| it.json(self.workers.within(&it.surroundings()))).collect();
        let [since, until] = [self.span.start, self.span.end].map(rfc3339);
        let downtime = self.downtime() / SECOND;
        Json {
            incidents,
            since,
            until,
            answers,
            errors,
            fallbacks,
            steps,
            unanswered,
            downtime,
            notes: &self.notes,
        }
        .serialize(serializer)
    }
}
