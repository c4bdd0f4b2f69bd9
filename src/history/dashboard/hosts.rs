//! The rows for a fleet's hosts, worst first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::axis::Axis;
use super::rows::{Cell, MAX_ROWS, bars_of};
use crate::clock::{HOUR, Micros};
use crate::health::DeepReport;
use crate::history::Result;
use crate::history::report::Report;
use crate::history::scan::Scan;
use crate::history::totals::Totals;
use crate::store::{WorkerRun, WorkerState};
use crate::verdict::WarningCode;

/// How much is read in one transaction.
const PIECE: Micros = 6 * HOUR;

#[derive(Default)]
pub(crate) struct Hosts {
    pub rows: Vec<HostRow>,
    /// How many more there are, all of them in a better state.
    pub left_out: usize,
    /// The first minute that has counts by host. Those are kept only as long as the details.
    pub counted_from: Option<Micros>,
}

pub(crate) struct HostRow {
    pub name: String,
    /// `None` if the period does not run up to now.
    pub state: Option<HostState>,
    pub counts: HostCounts,
    pub stands_out: bool,
    pub strip: Vec<Cell>,
}

/// The worst state comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum HostState {
    Failing,
    /// A warning names it as the host with most of the failures, or with a failing worker.
    Degraded,
    Lost,
    Live,
    /// It has no live worker, and lost none in the last hour.
    Gone,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct HostCounts {
    /// Calls that were answered with no fallback.
    pub answered: i64,
    pub failed_calls: i64,
    pub lost_requests: i64,
}

#[derive(Default)]
struct Host<'a> {
    /// This holds only the bars with any counts, since pods come and go by the thousand.
    bars: BTreeMap<usize, HostCounts>,
    whole: HostCounts,
    runs: Vec<&'a WorkerRun>,
}

impl Hosts {
    /// `scan` must be of a fleet's mirror, whose counts by worker are those of hosts.
    pub(super) fn read(
        scan: &Scan<'_>,
        axis: &Axis,
        report: &Report,
        verdict: Option<&DeepReport>,
    ) -> Result<Self> {
        let (mut hosts, mut counted_from) = (BTreeMap::<String, Host<'_>>::new(), None);
        for start in axis.span.clone().step_by(PIECE as usize) {
            scan.reader.view(|view| {
                view.worker_minutes(&(start..axis.span.end.min(start + PIECE)), |minute, name, tally| {
                    counted_from.get_or_insert(minute);
                    let Host { bars, whole, .. } = hosts.entry(name.into()).or_default();
                    for counts in [bars.entry(axis.bar_at(minute)).or_default(), whole] {
                        counts.answered += tally.answered.total();
                        counts.failed_calls += tally.failed.total();
                        counts.lost_requests += tally.lost.total();
                    }
                })
            })?;
        }
        for run in &report.workers.runs {
            hosts.entry(run.host.as_deref().unwrap_or_default().into()).or_default().runs.push(run);
        }
        hosts.remove("");

        let incidents_of = |name: &str| {
            Vec::from_iter(report.incidents.iter().filter(|it| it.hosts.iter().any(|host| host == name)))
        };
        let row = |(name, host): (&String, &Host<'_>)| {
            let state = verdict.map(|verdict| host.state(name, verdict, report.present));
            let stands_out =
                state.is_some_and(|state| state < HostState::Live) || !incidents_of(name).is_empty();
            HostRow { name: name.clone(), state, counts: host.whole, stands_out, strip: Vec::new() }
        };
        let mut rows: Vec<_> = hosts.iter().map(row).collect();
        rows.sort_by_key(|row| {
            // The share is in whole percents, so that stray failures do not reorder the rows at each update.
            let Totals { failures, tried, .. } = row.counts.totals();
            let state = row.state.map(|state| state.min(HostState::Live));
            (state, Reverse(row.stands_out), row.state, Reverse(100 * failures / tried.max(1)))
        });
        let left_out = rows.drain(rows.len().min(MAX_ROWS)..).count();
        for row in &mut rows {
            let in_incident = bars_of(incidents_of(&row.name).into_iter(), axis, report);
            let totals = |bar| hosts[&row.name].bars.get(&bar).copied().unwrap_or_default().totals();
            row.strip = (0..axis.bars)
                .map(|bar| Cell::new(&totals(bar), in_incident[bar] && totals(bar).failures > 0))
                .collect();
        }
        Ok(Self { rows, left_out, counted_from })
    }
}

impl Host<'_> {
    fn state(&self, name: &str, verdict: &DeepReport, now: Micros) -> HostState {
        let warnings = verdict.all_warnings().filter(|warning| warning.host.as_deref() == Some(name));
        let warned = warnings.filter_map(|warning| match warning.code {
            WarningCode::WorkerFailing if warning.worker.is_none() => Some(HostState::Failing),
            WarningCode::WorkerLost => None,
            _ => Some(HostState::Degraded),
        });
        let running = self.runs.iter().map(|run| match run.state(now) {
            WorkerState::Live => HostState::Live,
            WorkerState::Lost if now - run.seen < HOUR => HostState::Lost,
            WorkerState::Lost | WorkerState::Stopped => HostState::Gone,
        });
        let own = running.min_by_key(|&state| (state != HostState::Live, state));
        warned.min().or(own).unwrap_or(HostState::Gone)
    }
}

impl HostCounts {
    /// A lost request need not have had a failed call, so the greater of the two counts.
    fn totals(self) -> Totals {
        let failures = self.failed_calls.max(self.lost_requests);
        Totals { tried: self.answered + failures, answers: self.answered, failures, ..Totals::default() }
    }
}
