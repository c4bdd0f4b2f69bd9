//! The rows for routes, models and deployments, worst first, each with a strip of its history.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::axis::Axis;
use super::grid::Grid;
use crate::history::report::Report;
use crate::history::state::{States, SubjectState};
use crate::history::subject::Subject;
use crate::history::totals::{Percentiles, Table, Totals};
use crate::history::usage::Usage;
use crate::verdict::Incident;

/// Each table has at most this many rows, which keeps the page small enough to load often, and to attach.
pub(super) const MAX_ROWS: usize = 500;

pub(crate) struct Row<'a> {
    pub subject: Subject<'a>,
    /// `None` if the period does not run up to now.
    pub state: Option<SubjectState>,
    pub totals: Totals,
    pub duration: Option<Percentiles>,
    pub first_token: Option<Percentiles>,
    pub usage: Usage,
    /// Whether it has a warning now, or had an incident in the period.
    pub stands_out: bool,
    pub strip: Vec<Cell>,
}

impl Row<'_> {
    /// Puts the worst row first.
    fn rank(&self) -> impl Ord + use<> {
        let Self { state, stands_out, totals, .. } = *self;
        // Within a state, a few stray failures must not reorder the rows at each update.
        let lost = if stands_out { 1000 * totals.failures / totals.tried.max(1) } else { 0 };
        (state.map(|state| state.min(SubjectState::Unknown)), Reverse((stands_out, lost, totals.tried)))
    }
}

/// How one bar went. Only the verdict's incidents make it `Degraded` or `Down`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Idle,
    Answered,
    /// Most failed, outside any incident of its own.
    FewFailed,
    Degraded,
    /// In an incident, most failed.
    Down,
}

impl Cell {
    pub(super) fn new(totals: &Totals, is_in_incident: bool) -> Self {
        match (is_in_incident, totals.availability().is_some_and(|share| share >= 0.5)) {
            _ if totals.tried == 0 => Self::Idle,
            (true, true) => Self::Degraded,
            (true, false) => Self::Down,
            (false, true) => Self::Answered,
            (false, false) => Self::FewFailed,
        }
    }
}

#[derive(Default)]
pub(crate) struct Rows<'a> {
    pub rows: Vec<Row<'a>>,
    /// How many more there are, all of them in a better state.
    pub left_out: usize,
}

pub(super) struct RowMaker<'a, 'b> {
    pub table: &'b Table<'a>,
    pub grid: &'b Grid,
    pub axis: &'b Axis,
    pub report: &'b Report,
    pub states: Option<States<'b>>,
}

impl<'a> RowMaker<'a, '_> {
    /// Makes the rows of routes, of models and of deployments, in that order.
    pub(super) fn rows(&self, subjects: &BTreeMap<Subject<'a>, Vec<usize>>) -> [Rows<'a>; 3] {
        let mut by_subject = HashMap::<_, Vec<&Incident>>::default();
        for incident in &self.report.incidents {
            // A fallback that fails too is among the causes.
            let causes =
                incident.causes.iter().filter_map(|cause| cause.model_id.as_deref().map(Subject::Model));
            incident
                .subjects()
                .chain(causes)
                .for_each(|subject| by_subject.entry(subject).or_default().push(incident));
        }
        let incidents_of = |subject: Subject<'a>| {
            let owner =
                if let Subject::Deployment(model, _) = subject { Subject::Model(model) } else { subject };
            let incidents = by_subject.get(&owner).into_iter().flatten().copied();
            incidents.filter(move |incident| owner == subject || incident.concerns(subject))
        };
        let mut kinds = [(); 3].map(|()| Vec::new());
        for (&subject, sources) in subjects {
            let kind = match subject {
                Subject::Gateway => continue,
                Subject::Route(_) => 0,
                Subject::Model(_) => 1,
                Subject::Deployment(..) => 2,
            };
            let totals = self.table.totals(subject, sources);
            let state = self.states.as_ref().map(|states| states.of(subject));
            let is_warned = state.is_some_and(|state| state < SubjectState::Unknown);
            let stands_out = is_warned || incidents_of(subject).next().is_some();
            let (duration, first_token, usage, strip) = Default::default();
            kinds[kind].push(Row { subject, state, totals, stands_out, duration, first_token, usage, strip });
        }
        kinds.map(|mut rows| {
            rows.sort_by_key(Row::rank);
            let left_out = rows.drain(rows.len().min(MAX_ROWS)..).count();
            // The rest of a row is costly, so only the rows that are shown get it.
            for row in &mut rows {
                let sources = &subjects[&row.subject];
                let latencies = self.table.latencies(row.subject, sources);
                row.duration = latencies.duration.percentiles();
                row.first_token = latencies.first_token.percentiles();
                row.usage = self.table.usage(row.subject, sources);
                row.strip = self.strip(row.subject, sources, incidents_of(row.subject));
            }
            Rows { rows, left_out }
        })
    }

    fn strip<'i>(
        &self,
        subject: Subject<'_>,
        sources: &[usize],
        incidents: impl Iterator<Item = &'i Incident>,
    ) -> Vec<Cell> {
        let is_in_incident = bars_of(incidents, self.axis, self.report);
        let cell = |(bar, is_in_incident)| {
            let totals = self.table.sum(subject, self.grid.column(sources, bar));
            // A model that is cooling down gets no calls, so only its requests show that it is out.
            let is_avoided =
                !subject.is_of_requests() && totals.fallbacks + totals.unanswered > totals.answers;
            if is_in_incident && is_avoided { Cell::Down } else { Cell::new(&totals, is_in_incident) }
        };
        is_in_incident.into_iter().enumerate().map(cell).collect()
    }
}

/// Says for each bar whether one of the incidents reaches into it.
pub(super) fn bars_of<'a>(
    incidents: impl Iterator<Item = &'a Incident>,
    axis: &Axis,
    report: &Report,
) -> Vec<bool> {
    let mut bars = vec![false; axis.bars];
    for span in
        incidents.map(|incident| incident.span(report.judged_at)).filter(|span| span.end > axis.span.start)
    {
        bars[axis.bar_at(span.start)..=axis.bar_at(span.end - 1)].fill(true);
    }
    bars
}
