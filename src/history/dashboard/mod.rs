//! All that the page shows of a period, for the whole gateway or for one route, model or deployment.

mod axis;
mod errors;
mod grid;
mod hosts;
mod rows;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use axis::{Axis, round_step};
use errors::{BarErrors, is_listed};
pub(crate) use errors::{ErrorRow, Errors};
pub(crate) use grid::Curve;
use grid::Grid;
pub(crate) use hosts::{HostRow, HostState, Hosts};
use rows::RowMaker;
pub(crate) use rows::{Cell, Row, Rows};

use super::Result;
use super::period::Question;
use super::report::Report;
use super::scan::Scan;
use super::state::States;
use super::subject::Subject;
use super::totals::{Latencies, Percentiles, Table, Totals};
use super::usage::Usage;
use crate::clock::{HOUR, MINUTE, Micros};
use crate::event::{Kind, ModelChain, OwnedKey};
use crate::health::{DeepReport, Health};
use crate::store::{Moment, Reader, Series};

const MAX_LAST_ANSWERS: usize = 4;

/// Which dashboard to read.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub question: Question<'a>,
    pub focus: Subject<'a>,
    /// Where the list of errors starts.
    pub errors_before: Option<Moment>,
    /// This is set if the store is a mirror of this fleet, or of one of its hosts.
    pub fleet: Option<&'a Health>,
    pub is_of_one_host: bool,
}

pub(crate) struct Dashboard<'a> {
    /// The report is of the whole gateway, whatever the focus.
    pub report: Report,
    /// Whether nothing has ever been recorded.
    pub is_empty: bool,
    /// The models that answered last, in any period, with the time. Newest first.
    pub last_answers: Vec<(&'a str, Micros)>,
    /// Each model's place among all, by when it first answered. No period changes it.
    pub model_numbers: BTreeMap<&'a str, usize>,
    pub axis: Axis,
    /// The fields below count only this subject's events.
    pub focus: Subject<'a>,
    pub whole: Figures,
    pub usage: Usage,
    /// The part of `usage` that went to fallbacks.
    pub fallback_usage: Usage,
    pub bars: Vec<Figures>,
    pub errors_by_reason: Vec<Curve>,
    pub answers_by_model: Vec<Curve>,
    pub hosts: Hosts,
    /// The workers that fail now, if the period runs up to now.
    pub failing_workers: BTreeSet<&'a str>,
    pub routes: Rows<'a>,
    pub models: Rows<'a>,
    pub deployments: Rows<'a>,
    pub errors: Errors,
}

pub(crate) struct Figures {
    pub totals: Totals,
    pub duration: Option<Percentiles>,
    pub first_token: Option<Percentiles>,
}

impl Figures {
    fn new(totals: Totals, latencies: &Latencies) -> Self {
        Self {
            totals,
            duration: latencies.duration.percentiles(),
            first_token: latencies.first_token.percentiles(),
        }
    }
}

impl Dashboard<'_> {
    /// Lends it to `show`, since it borrows its names. `verdict` gives the states, if the period runs up to now.
    pub(crate) fn read<T>(
        reader: &Reader,
        selection: Selection<'_>,
        verdict: Option<&DeepReport>,
        show: impl FnOnce(&Dashboard<'_>) -> T,
    ) -> Result<T> {
        let Selection { question, focus, errors_before, fleet, is_of_one_host } = selection;
        let (span, first_event) =
            reader.view(|view| Result::<_>::Ok((question.period(view)?, view.first_event()?)))?;
        let scan = Scan::new(reader, &span, question.configured)?;
        let axis = |finest_step| Axis::new(&span, first_event, question.present, finest_step);
        let finest_step = scan.finest_step(&axis(MINUTE).span)?;
        let axis = axis(finest_step);

        let (mut grid, mut latencies) = (Grid::new(axis.bars), vec![Latencies::default(); axis.bars]);
        let mut is_timed = Vec::new();
        let (report, table) =
            Report::scan(&scan, question, span.clone(), finest_step, |at, source, tally| {
                if source.index == is_timed.len() {
                    is_timed.push(focus.has(&source) && focus.answered(&source));
                }
                let bar = axis.bar_at(at);
                grid.add(&source, bar, tally.n);
                if is_timed[source.index] {
                    latencies[bar].add(focus, tally);
                }
            })?;

        let mut subjects = table.subjects(|source| focus.has(source));
        let own = subjects.get(&focus).cloned().unwrap_or_default();
        let (present, verdict) = (question.present, verdict.filter(|_| span.end > question.present));
        let states = verdict.map(|verdict| States::new(&scan, verdict, present - HOUR, present));
        choose_rows(&mut subjects, focus, &scan, verdict);
        let [routes, models, deployments] =
            RowMaker { table: &table, grid: &grid, axis: &axis, report: &report, states }.rows(&subjects);
        let curves = |kind, name: fn(&OwnedKey) -> &Option<String>| {
            let sources =
                own.iter().map(|&index| table.sources[index]).filter(|source| source.key.kind == kind);
            grid.curves(sources.map(|source| (name(source.key).as_deref().unwrap_or_default(), source.index)))
        };
        let fallbacks: Vec<_> =
            own.iter().copied().filter(|&index| table.sources[index].is_fallback()).collect();
        let bar = |(bar, latencies)| Figures::new(table.sum(focus, grid.column(&own, bar)), latencies);
        let has_hosts = fleet.is_some() && !is_of_one_host && focus == Subject::Gateway;
        let warnings = verdict.into_iter().flat_map(|verdict| &verdict.warnings);
        Ok(show(&Dashboard {
            is_empty: first_event.is_none(),
            last_answers: last_answers(&scan, question.present),
            model_numbers: model_numbers(&scan),
            whole: Figures::new(table.totals(focus, &own), &table.latencies(focus, &own)),
            usage: table.usage(focus, &own),
            fallback_usage: table.usage(focus, &fallbacks),
            bars: latencies.iter().enumerate().map(bar).collect(),
            errors_by_reason: curves(Kind::Error, |key| &key.reason),
            answers_by_model: curves(Kind::Decision, |key| &key.model_id),
            errors: Errors::read(
                &scan,
                fleet,
                focus,
                &errors_by_bar(&table, &own, &grid, &axis),
                errors_before,
            )?,
            hosts: if has_hosts { Hosts::read(&scan, &axis, &report, verdict)? } else { Hosts::default() },
            failing_workers: warnings.filter_map(|warning| warning.worker.as_deref()).collect(),
            report,
            axis,
            focus,
            routes,
            models,
            deployments,
        }))
    }
}

/// Adds what is announced or warned of but had no traffic, and drops the rows that would mislead or only repeat one.
fn choose_rows<'a>(
    subjects: &mut BTreeMap<Subject<'a>, Vec<usize>>,
    focus: Subject<'a>,
    scan: &'a Scan<'_>,
    verdict: Option<&'a DeepReport>,
) {
    let mut deployments = BTreeMap::<_, usize>::new();
    for subject in subjects.keys() {
        if let Subject::Deployment(model, _) = subject {
            *deployments.entry(*model).or_default() += 1;
        }
    }
    subjects.retain(|&subject, _| match (focus, subject) {
        (Subject::Gateway, Subject::Deployment(model, _)) => deployments[model] > 1,
        (Subject::Gateway | Subject::Route(_), _) => true,
        // A model's view has only the fallbacks of other models, so their rows would mislead.
        (Subject::Model(own), Subject::Model(model) | Subject::Deployment(model, _)) => model == own,
        (Subject::Model(_), _) => true,
        (Subject::Deployment(..), _) => subject == focus,
    });
    let announced = (focus == Subject::Gateway).then_some(&scan.routing).into_iter().flat_map(|routing| {
        let models = routing.chains().flat_map(ModelChain::models).map(Subject::Model);
        routing.routes().keys().map(|route| Subject::Route(route)).chain(models)
    });
    let warnings = verdict.into_iter().flat_map(|verdict| &verdict.warnings);
    let warned = warnings.filter(|_| focus == Subject::Gateway).flat_map(|warning| {
        let (model, deployment) = (warning.model_id.as_deref(), warning.deployment.as_deref());
        let deployment = model.zip(deployment).map(|(model, name)| Subject::Deployment(model, name));
        [warning.route.as_deref().map(Subject::Route), model.map(Subject::Model), deployment]
    });
    for subject in announced.chain(warned.flatten()) {
        subjects.entry(subject).or_default();
    }
}

fn errors_by_bar(table: &Table<'_>, own: &[usize], grid: &Grid, axis: &Axis) -> Vec<BarErrors> {
    let wanted: Vec<_> = own.iter().copied().filter(|&index| is_listed(table.sources[index].key)).collect();
    let failed = table.sources.iter().filter(|source| source.key.kind != Kind::Decision);
    let all: Vec<_> = failed.map(|source| source.index).collect();
    let sum = |sources, bar| grid.column(sources, bar).map(|(_, n)| n).sum();
    (0..axis.bars)
        .map(|bar| BarErrors { span: axis.span_of(bar), wanted: sum(&wanted, bar), all: sum(&all, bar) })
        .collect()
}

/// Each model that has answered, with each of its series.
fn answering<'a>(scan: &'a Scan<'_>) -> impl Iterator<Item = (&'a str, &'a Series)> {
    let decisions = scan.series.values().filter(|series| series.key.kind == Kind::Decision);
    decisions.filter_map(|series| Some((series.key.model_id.as_deref()?, series)))
}

fn last_answers<'a>(scan: &'a Scan<'_>, present: Micros) -> Vec<(&'a str, Micros)> {
    let newest =
        answering(scan).filter_map(|(model, series)| Some((model, series.newest.up_to(present).next()?)));
    let mut answers: Vec<_> = newest.collect();
    answers.sort_by_key(|&(model, at)| (Reverse(at), model));
    let mut seen = BTreeSet::new();
    answers.into_iter().filter(|(model, _)| seen.insert(*model)).take(MAX_LAST_ANSWERS).collect()
}

fn model_numbers<'a>(scan: &'a Scan<'_>) -> BTreeMap<&'a str, usize> {
    let oldest_first: BTreeMap<_, _> = answering(scan).map(|(model, series)| (series.id, model)).collect();
    let mut numbers = BTreeMap::new();
    for model in oldest_first.into_values() {
        let next = numbers.len();
        numbers.entry(model).or_insert(next);
    }
    numbers
}
