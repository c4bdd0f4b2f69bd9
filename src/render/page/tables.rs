//! The tables: routes, models and deployments; the bars as numbers; single errors; workers.
//!
//! A cell's `data-label` stands in for its column's heading on a phone.

use std::fmt::Write;

use maud::{Markup, html};

use super::charts::{availability, unit};
use super::hosts;
use super::parts::{Page, Tone, folded, link, name, pill};
use super::plot::bar_time;
use crate::diagnostic::{Diagnostic, ErrorCode, Failure};
use crate::history::dashboard::{Cell, ErrorRow, Row, Rows};
use crate::history::state::SubjectState;
use crate::history::subject::Subject;
use crate::history::totals::Percentiles;
use crate::store::{WorkerRun, WorkerState};
use crate::text::words::{counted, latency, number};

pub(super) const SHOWN_ROWS: usize = 8;
/// Rows in trouble are shown even beyond that, up to this many.
const MAX_SHOWN_ROWS: usize = 20;
/// A report tells of errors by their causes, so it shows only a sample of the rows.
const SAVED_ERRORS: usize = 3;
const MAX_WORKERS: usize = 50;

pub(super) fn shown_rows(troubled: usize) -> usize {
    troubled.clamp(SHOWN_ROWS, MAX_SHOWN_ROWS)
}

pub(super) fn subjects(page: Page<'_>) -> Markup {
    let data = page.data;
    let kinds = [
        ("routes", "Routes", &data.routes),
        ("models", "Models", &data.models),
        ("deployments", "Deployments", &data.deployments),
    ];
    html! {
        @if kinds.iter().any(|(.., rows)| rows.rows.len() > SHOWN_ROWS + 2) || data.hosts.rows.len() > SHOWN_ROWS + 2 {
            div.find hidden { input #find type="search" placeholder="Find by name" aria-label="Find by name" autocapitalize="off"; }
        }
        (hosts::section(page))
        @for (id, heading, Rows { rows, left_out }) in kinds.into_iter().filter(|(.., rows)| !rows.rows.is_empty()) {
            @let troubled = rows.iter().filter(|row| row.stands_out).count();
            section id=(id) {
                h2 { (heading) " " @if rows.len() > 1 { span.quiet { (number((rows.len() + left_out) as i64)) ", worst first" } } }
                div.card.rows { (folded(id, rows, shown_rows(troubled), |rows| subject_table(page, rows))) }
                @if *left_out > 0 {
                    p.small.quiet {
                        code { "gwhealth " @if id == "routes" { "routes" } @else { "models" } } " lists another " (number(*left_out as i64)) "."
                    }
                }
            }
        }
    }
}

fn subject_table(page: Page<'_>, rows: &[Row<'_>]) -> Markup {
    let unit = rows.first().map_or("", |row| unit(row.subject));
    html! {
        table.subjects {
            thead {
                tr {
                    th.name { "Name" }
                    @if page.is_now() { th.state { "State now" } }
                    @for heading in ["Availability", unit] { th.number { (heading) } }
                    (time_headings(page))
                    th.history { "History" }
                }
            }
            tbody {
                @for row in rows {
                    @let label = match row.subject {
                        Subject::Deployment(model, deployment) => html! { (name(deployment)) " " span.small.quiet { (name(model)) } },
                        Subject::Route(text) | Subject::Model(text) => name(text),
                        Subject::Gateway => html! {},
                    };
                    tr {
                        td.name { (link(page.href_about(row.subject).map(|href| href + "#history"), label)) }
                        @if let Some(state) = row.state { td.state { (pill(state)) } }
                        td.number data-label="available" { (availability(&row.totals)) }
                        td.number data-label=(unit.to_lowercase()) { (number(row.totals.tried)) }
                        (time_cells(page, row.duration, row.first_token))
                        td.history { (strip(&row.strip)) }
                    }
                }
            }
        }
    }
}

/// The tables have room for one kind of time: the whole answer's, unless only first tokens are reported.
fn time_headings(page: Page<'_>) -> Markup {
    let whole = &page.data.whole;
    let what = whole.duration.map(|_| "the whole answer").or(whole.first_token.map(|_| "the first token"));
    html! { @if let Some(what) = what { @for share in ["p50", "p95"] { th.number title={ "Time to " (what) } { (share) } } } }
}

fn time_cells(page: Page<'_>, duration: Option<Percentiles>, first_token: Option<Percentiles>) -> Markup {
    let whole = &page.data.whole;
    let times = whole.duration.map(|_| duration).or(whole.first_token.map(|_| first_token));
    html! {
        @if let Some(times) = times {
            td.number data-label="p50" { @if let Some(times) = times { (latency(times.p50)) } }
            td.number data-label="p95" { @if let Some(times) = times { (latency(times.p95)) } }
        }
    }
}

/// One dashed line for each kind of cell, so that a calm strip is only a few bytes.
pub(super) fn strip(cells: &[Cell]) -> Markup {
    let kinds = [
        (Cell::Idle, "idle"),
        (Cell::Answered, "good"),
        (Cell::FewFailed, "stray"),
        (Cell::Degraded, "doubtful"),
        (Cell::Down, "bad"),
    ];
    let path = |kind| {
        let (mut path, mut start) = (String::new(), 0);
        for run in cells.chunk_by(PartialEq::eq) {
            if run[0] == kind {
                let _ = write!(path, "M{start} 1h{}", run.len());
            }
            start += run.len();
        }
        path
    };
    let had_incident = cells.iter().any(|cell| matches!(cell, Cell::Degraded | Cell::Down));
    html! {
        svg.strip viewBox={ "0 0 " (cells.len()) " 2" } preserveAspectRatio="none" role="img"
            aria-label=(if had_incident { "Had an incident" } else { "No incident" }) {
            @for (kind, class) in kinds.into_iter().filter(|(kind, _)| cells.contains(kind)) { path.(class) d=(path(kind)) {} }
        }
    }
}

/// What the charts show, for a reader who would rather have numbers and large links.
pub(super) fn by_time(page: Page<'_>) -> Markup {
    let bars =
        page.data.bars.iter().enumerate().rev().filter(|(_, bar)| bar.totals.tried + bar.totals.errors > 0);
    let headings = [&unit(page.data.focus).to_lowercase(), "fallbacks", "unanswered", "failed calls"];
    html! {
        details #by-time {
            summary { "The charts as a table" }
            div.card.rows {
                table {
                    thead { tr { th { "Time" } @for heading in headings { th.number { (heading) } } (time_headings(page)) } }
                    tbody {
                        @for (place, bar) in bars {
                            @let (span, totals) = (page.data.axis.span_of(place), bar.totals);
                            tr {
                                td.time { (link(page.href_during(&span).map(|href| href + "#history"), html! { (bar_time(page, &span)) })) }
                                @for (label, n) in headings.into_iter().zip([totals.tried, totals.fallbacks, totals.unanswered, totals.errors]) {
                                    td.number data-label=(label) { (number(n)) }
                                }
                                (time_cells(page, bar.duration, bar.first_token))
                            }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn errors(page: Page<'_>) -> Markup {
    let errors = &page.data.errors;
    let is_first_page = page.query.is_none_or(|query| query.errors_before().is_none());
    let href = |moment| page.query.map(|query| query.errors_from(moment).href() + "#errors");
    let missing = errors.counted - errors.rows.len() as i64;
    // In a single minute, and on a later page, the errors are what the reader came for.
    let shown = match page.query {
        None => SAVED_ERRORS,
        Some(_) if is_first_page && page.data.axis.bars > 1 => SHOWN_ROWS,
        Some(_) => errors.rows.len(),
    };
    html! {
        @if errors.counted > 0 {
            section #errors {
                h2 { "Errors " span.quiet { (number(errors.counted)) ", newest first" } }
                @if !errors.rows.is_empty() {
                    div.card.rows { (folded("errors", &errors.rows, shown, |rows| error_table(page, rows))) }
                }
                @if errors.older.is_none() && is_first_page && missing > 0 {
                    p.small.quiet { "The details of " (counted(missing, "error")) " were not kept. The counts are exact." }
                }
                p.moves {
                    @if let Some(href) = href(None).filter(|_| !is_first_page) { a href=(href) { "Newest errors" } }
                    @if let Some(href) = errors.older.and_then(|moment| href(Some(moment))) { a href=(href) { "Older errors" } }
                }
            }
        }
    }
}

/// A column that no row has a value for is left out.
fn error_table(page: Page<'_>, rows: &[ErrorRow]) -> Markup {
    type Column = (&'static str, fn(&ErrorRow) -> Option<String>);
    let columns: [Column; 9] = [
        ("worker", |row| row.worker.clone()),
        ("client", |row| row.client.clone()),
        ("route", |row| row.key.route.clone()),
        ("model", |row| row.key.model_id.clone().or_else(|| row.key.requested_model_id.clone())),
        ("deployment", |row| row.key.deployment.clone()),
        ("status", |row| Some(row.diagnostic.as_ref()?.status?.to_string())),
        ("reason", |row| row.key.reason.clone()),
        ("code", |row| row.diagnostic.as_ref().map_or(Some("no failed call"), code).map(Into::into)),
        ("after", |row| Some(latency(row.duration_ms? as f64))),
    ];
    let has_values = |(_, value): &&Column| page.data.errors.rows.iter().any(|row| value(row).is_some());
    let columns: Vec<_> = columns.iter().filter(has_values).collect();
    html! {
        table.errors {
            thead { tr { th { "Time" } @for (heading, _) in &columns { th { (heading) } } } }
            tbody {
                @for row in rows {
                    tr {
                        td.time { (page.time(row.moment.at)) }
                        @for (label, value) in &columns { td data-label=(label) { @if let Some(text) = value(row) { (name(&text)) } } }
                    }
                }
            }
        }
    }
}

/// The provider's code, or else how the call failed, if not by a status.
fn code(diagnostic: &Diagnostic) -> Option<&'static str> {
    match (diagnostic.error_code, diagnostic.failure) {
        (ErrorCode::Unrecognized, Failure::Http | Failure::Unrecognized) => None,
        (ErrorCode::Unrecognized, failure) => Some(failure.as_str()),
        (code, _) => Some(code.as_str()),
    }
}

pub(super) fn workers(page: Page<'_>) -> Markup {
    let report = &page.data.report;
    let state = |run: &WorkerRun| {
        if run.seen >= report.span.end { WorkerState::Live } else { run.state(report.present) }
    };
    let mut runs: Vec<&WorkerRun> = report.workers.runs.iter().rev().collect();
    let is_failing = |run: &WorkerRun| {
        state(run) == WorkerState::Live
            && run.name.as_deref().is_some_and(|name| page.data.failing_workers.contains(name))
    };
    runs.sort_by_key(|run| (!is_failing(run), state(run) != WorkerState::Live));
    let (shown, rest) = runs.split_at(runs.len().min(MAX_WORKERS));
    let table = |runs: &[&WorkerRun]| {
        html! {
            table {
                thead { tr { @for heading in ["Worker", if page.is_now() { "State now" } else { "At the end" }, "Host", "Runs", "Started", "Last seen"] { th { (heading) } } } }
                tbody {
                    @for run in runs {
                        tr {
                            td { (name(run.name.as_deref().unwrap_or("unnamed"))) }
                            td { @if is_failing(run) { (pill(SubjectState::Failing)) } @else { (pill(state(run))) } }
                            td data-label="host" { @if let Some(host) = &run.host { (name(host)) } }
                            td data-label="runs" {
                                @match (run.routing.chain(), run.routing.routes().len() as i64) {
                                    (Some(chain), 0) => (name(chain.model_id())),
                                    (None, 0) => {},
                                    (_, routes) => (counted(routes, "route")),
                                }
                            }
                            td.time data-label="started" { (page.time(run.started)) }
                            td.time data-label="last seen" { (page.time(run.seen)) }
                        }
                    }
                }
            }
        }
    };
    html! {
        @if !runs.is_empty() && page.data.focus == Subject::Gateway {
            section #workers {
                h2 { "Workers " span.quiet { "that ran in this period" } }
                div.card.rows { (folded("workers", shown, SHOWN_ROWS, table)) }
                @if !rest.is_empty() { p.small.quiet { code { "gwhealth workers" } " lists the others." } }
            }
        }
    }
}

impl From<WorkerState> for Tone {
    fn from(state: WorkerState) -> Self {
        match state {
            WorkerState::Live => Self::Good,
            WorkerState::Stopped => Self::Neutral,
            WorkerState::Lost => Self::Bad,
        }
    }
}
