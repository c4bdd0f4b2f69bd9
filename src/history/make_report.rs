//! Reads a report from the store.

use std::cmp::Reverse;

use super::Result;
use super::notes::{notes, open_later};
use super::period::Question;
use super::report::Report;
use super::scan::{Scan, Source};
use super::subject::Subject;
use super::totals::Table;
use super::workers::Workers;
use crate::clock::{Micros, Span};
use crate::counts::Tally;
use crate::store::Reader;
use crate::text::time::Zone;
use crate::verdict::{Incident, IncidentState};

/// These keep a report's memory flat. A note says so when they leave something out.
pub(super) const MAX_INCIDENTS: usize = 5000;
const MAX_RUNS: i64 = 5000;

impl Report {
    pub(crate) fn read(reader: &Reader, question: Question<'_>) -> Result<Self> {
        let span = reader.view(|view| question.period(view))?;
        let scan = Scan::new(reader, &span, question.configured)?;
        let step = scan.finest_step(&span)?;
        Ok(Self::scan(&scan, question, span, step, |_, _, _| {})?.0)
    }

    /// Makes one pass over the counts, which `visit` sees too.
    pub(super) fn scan<'a>(
        scan: &'a Scan<'_>,
        question: Question<'_>,
        span: Span,
        step: Micros,
        mut visit: impl FnMut(Micros, Source<'a>, &Tally),
    ) -> Result<(Self, Table<'a>)> {
        let (present, reader) = (question.present, scan.reader);
        let (mut incidents, incidents_left_out) = incidents(reader, question, span.start)?;
        let later = incidents.split_off(incidents.partition_point(|incident| incident.start < span.end));
        let (mut table, mut active) = (Table::new(scan), Vec::<Span>::new());
        scan.totals(&span, step, |at, source, tally| {
            table.add(source, tally);
            visit(at, source, tally);
            let start = at - at.rem_euclid(step);
            match active.last_mut().filter(|last| last.end >= start) {
                Some(last) => last.end = start + step,
                None => active.push(start..start + step),
            }
        })?;
        incidents.iter().for_each(|incident| table.add_incident(incident, &span));
        let steps = table.sources.iter().filter(|source| source.key.is_step && source.is_fallback());
        let steps = Vec::from_iter(steps.map(|source| source.index));
        let report = reader.view(|view| {
            let workers_since = view.start_of_newest_runs(span.end, MAX_RUNS)?.unwrap_or(0).max(span.start);
            let mut report = Self {
                incidents,
                incidents_left_out,
                totals: table.totals(Subject::Gateway, &Vec::from_iter(0..table.sources.len())),
                fallback_steps: table.usage(Subject::Gateway, &steps),
                notes: Vec::new(),
                zone: Zone::at(span.end),
                present,
                judged_at: if question.is_as_of_then() { span.end } else { present },
                knows_routing: view.knows_routing()?,
                workers: Workers::read(view, &(workers_since..span.end), present)?,
                workers_since,
                active,
                span,
            };
            report.notes = notes(view, scan, question, &report)?;
            report.notes.extend(
                later
                    .iter()
                    .rfind(|it| it.state == IncidentState::Open)
                    .map(|it| open_later(it, report.zone)),
            );
            Result::<_>::Ok(report)
        })?;
        Ok((report, table))
    }
}

/// All that are open and the newest of the others, with the number left out.
fn incidents(reader: &Reader, question: Question<'_>, since: Micros) -> Result<(Vec<Incident>, usize)> {
    let (mut kept, mut seen) = (Vec::<Incident>::new(), 0);
    let trim = |kept: &mut Vec<Incident>| {
        kept.sort_by_key(|incident| (incident.state != IncidentState::Open, Reverse(incident.start)));
        kept.truncate(
            kept.partition_point(|incident| incident.state == IncidentState::Open).max(MAX_INCIDENTS),
        );
    };
    question.incidents(reader, since, |incident| {
        kept.push(incident);
        seen += 1;
        if seen % (MAX_INCIDENTS / 5) == 0 {
            trim(&mut kept);
        }
    })?;
    trim(&mut kept);
    kept.sort_by(|one, other| (one.start, &one.id).cmp(&(other.start, &other.id)));
    let left_out = seen - kept.len();
    Ok((kept, left_out))
}
