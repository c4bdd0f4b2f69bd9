//! Lost workers, and a gateway that is down. Runs are few and change after the fact, so nothing here is saved.

use std::collections::{BTreeSet, VecDeque};

use super::code::WarningCode as Code;
use super::incident::{Incident, IncidentKind as Kind, IncidentState};
use super::message::time;
use super::thresholds::{CRASH_LOOP, DRAIN, MOMENTARY, ROLLOUT, TOGETHER};
use super::warning::Warning;
use crate::clock::{HOUR, Micros};
use crate::text::words::counted;

const NEVER: Micros = Micros::MAX;

/// One run of a worker.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub started: Micros,
    /// Its last sign.
    pub seen: Micros,
    /// When it stopped, or will have been silent for too long.
    pub gone: Micros,
    pub has_stopped: bool,
    pub model_id: Option<String>,
    /// In a fleet, the host that it ran on.
    pub host: Option<String>,
}

/// A time in which one warning holds.
#[derive(Clone, Copy, Debug)]
struct Interval {
    code: Code,
    /// The last sign of the worker that began it.
    since: Micros,
    raised: Micros,
    ends: Micros,
}

/// An incident, and its warnings if it is open.
pub(crate) struct WorkerFault {
    pub incident: Incident,
    pub warnings: Vec<Warning>,
}

pub(crate) struct WorkerHistory {
    /// These are in the order of their starts.
    runs: Vec<Run>,
    /// The places in `runs` of the lost ones, in the order of their last signs.
    lost: Vec<usize>,
    now: Micros,
}

impl WorkerHistory {
    /// What happened after `now` is left out.
    pub(crate) fn new(mut runs: Vec<Run>, now: Micros) -> Self {
        runs.sort_by_key(|run| run.started);
        let ended = not_superseded(&runs, now);
        let lost = ended.into_iter().filter(|&run| !runs[run].has_stopped).collect();
        Self { runs, lost, now }
    }

    /// `first_event_after` gives the time of the first error, decision or unanswered request after another.
    pub(crate) fn faults<E>(
        &self,
        first_event_after: impl FnMut(Micros) -> Result<Option<Micros>, E>,
    ) -> Result<Vec<WorkerFault>, E> {
        let mut intervals = self.down(first_event_after)?;
        intervals.extend(self.losses());
        intervals.retain(|interval| interval.raised < interval.ends);
        intervals.sort_by_key(|interval| interval.raised);
        let (mut faults, mut rest) = (Vec::new(), &intervals[..]);
        while let Some(first) = rest.first() {
            let mut ends = first.ends;
            let overlapping = rest.iter().take_while(|interval| {
                let overlaps = interval.raised <= ends;
                ends = if overlaps { ends.max(interval.ends) } else { ends };
                overlaps
            });
            let (together, later) = rest.split_at(overlapping.count());
            faults.extend(self.fault(together, ends));
            rest = later;
        }
        Ok(faults)
    }

    fn down<E>(
        &self,
        mut first_event_after: impl FnMut(Micros) -> Result<Option<Micros>, E>,
    ) -> Result<Vec<Interval>, E> {
        let (mut intervals, mut last) = (Vec::new(), None::<&Run>);
        for next in self.runs.iter().map(Some).chain([None]) {
            let next_start = next.map_or(NEVER, |run| run.started);
            if let Some(run) = last.filter(|run| run.gone < next_start && run.gone <= self.now) {
                let ends = first_event_after(run.gone)?.unwrap_or(NEVER).min(next_start);
                intervals.push(Interval { code: Code::GatewayDown, since: run.seen, raised: run.gone, ends });
            }
            last = last.into_iter().chain(next).max_by_key(|run| run.gone);
        }
        Ok(intervals)
    }

    fn losses(&self) -> impl Iterator<Item = Interval> {
        let interval = |first: &Run, raised, ends: Micros| Interval {
            code: Code::WorkerLost,
            since: first.seen,
            raised,
            ends: ends.min(first.gone + HOUR),
        };
        let lost = self.lost.iter().map(|&run| &self.runs[run]);
        let unreplaced = lost.map(move |run| {
            interval(run, run.gone, self.started_after(run.seen).next().map_or(NEVER, |next| next.started))
        });
        let crashes = crashes(self.lost.iter().map(|&run| &self.runs[run]));
        let loops: Vec<_> = crashes
            .windows(CRASH_LOOP)
            .map(|runs| interval(runs[0], runs[CRASH_LOOP - 1].gone, NEVER))
            .collect();
        unreplaced.chain(loops)
    }

    fn started_after(&self, at: Micros) -> impl Iterator<Item = &Run> {
        self.runs[self.runs.partition_point(|run| run.started <= at)..].iter()
    }

    fn lost_between(&self, first: Micros, last: Micros) -> Vec<&Run> {
        let from = self.lost.partition_point(|&run| self.runs[run].seen < first);
        self.lost[from..].iter().map(|&run| &self.runs[run]).take_while(|run| run.gone <= last).collect()
    }

    fn fault(&self, intervals: &[Interval], ends: Micros) -> Option<WorkerFault> {
        let (first, is_open) = (intervals[0], ends > self.now);
        let start = intervals.iter().map(|interval| interval.since).min()?;
        let lost = self.lost_between(start, ends.min(self.now));
        if !is_open && lost.is_empty() && ends - first.raised < MOMENTARY {
            return None;
        }
        let end =
            intervals.iter().map(|interval| interval.since).chain(lost.iter().map(|run| run.seen)).max()?;
        let is_loop = crashes(lost.iter().copied()).len() >= CRASH_LOOP;
        let hosts: BTreeSet<_> = lost.iter().filter_map(|run| run.host.clone()).collect();
        let down = intervals.iter().filter(|interval| interval.code == Code::GatewayDown);
        let mut incident = Incident {
            id: Incident::id_for(&format!("\0workers {}", first.since), first.since),
            kind: if is_loop {
                Kind::CrashLoop
            } else if lost.is_empty() {
                Kind::GatewayDown
            } else {
                Kind::WorkersLost
            },
            model_id: lost
                .last()
                .copied()
                .or_else(|| self.runs.iter().rfind(|run| run.seen == end))?
                .model_id
                .clone(),
            start,
            end,
            exact_times: true,
            workers_lost: lost.len(),
            hosts: hosts.into_iter().collect(),
            gaps: down.map(|interval| interval.since..interval.ends.min(self.now)).collect(),
            ..Incident::default()
        };
        intervals.iter().for_each(|interval| incident.raise(interval.code));
        if !is_open {
            let down = intervals
                .iter()
                .rfind(|interval| interval.code == Code::GatewayDown && interval.since >= end);
            let replaced = self.started_after(end - 1).next().map(|run| run.started).filter(|&at| at <= ends);
            incident.recovered_at = down.map(|interval| interval.ends).or(replaced);
            incident.state = if incident.recovered_at.is_some() {
                IncidentState::Recovered
            } else {
                IncidentState::Unobserved
            };
            incident.closed_at = Some(ends);
        }
        let holding =
            |code| intervals.iter().find(|interval| interval.code == code && interval.ends > self.now);
        let warnings = [Code::GatewayDown, Code::WorkerLost].into_iter().filter_map(holding);
        let warnings = warnings.map(|interval| self.warning(interval, &incident)).collect();
        Some(WorkerFault { incident, warnings })
    }

    fn warning(&self, interval: &Interval, incident: &Incident) -> Warning {
        let since = if interval.code == Code::GatewayDown { interval.since } else { incident.start };
        let (at, lost) = (time(since, self.now), counted(incident.workers_lost as i64, "worker"));
        let message = match (interval.code, self.started_after(incident.end).next()) {
            (Code::GatewayDown, _) => format!("No worker is live, and nothing has been recorded since {at}."),
            (_, None) => format!("{lost} lost since {at}, and none has started after the last."),
            (_, Some(_)) if incident.kind == Kind::CrashLoop => {
                format!("{lost} lost since {at}: workers keep dying.")
            }
            (_, Some(_)) => format!("{lost} lost since {at}."),
        };
        Warning { incident: Some(incident.id.clone()), ..Warning::new(interval.code, since, message) }
    }
}

/// The runs that have ended, in the order of their last signs, without those whose replacement had already started.
fn not_superseded(runs: &[Run], now: Micros) -> Vec<usize> {
    let mut ended: Vec<_> = (0..runs.len()).filter(|&run| runs[run].gone <= now).collect();
    ended.sort_by_key(|&run| runs[run].seen);
    // A start replaces one worker: one that ended shortly before, or else an older one that ends shortly after.
    let (mut starts, mut vacancies, mut spares) =
        (runs.iter().map(|run| run.started).peekable(), VecDeque::new(), VecDeque::new());
    ended.retain(|&index| {
        let run = &runs[index];
        while let Some(start) = starts.next_if(|&start| start <= run.seen) {
            drop_before(&mut vacancies, start - ROLLOUT);
            if vacancies.pop_front().is_none() {
                spares.push_back(start);
            }
        }
        drop_before(&mut spares, run.seen - DRAIN);
        let is_superseded = spares.pop_back_if(|start| *start > run.started + TOGETHER).is_some();
        if !is_superseded {
            vacancies.push_back(run.seen);
        }
        !is_superseded
    });
    ended
}

fn drop_before(times: &mut VecDeque<Micros>, earliest: Micros) {
    times.drain(..times.partition_point(|&at| at < earliest));
}

/// The first run of each crash. Workers that ran side by side and died together are one crash.
fn crashes<'a>(lost: impl Iterator<Item = &'a Run>) -> Vec<&'a Run> {
    let mut crashes: Vec<_> = lost.collect();
    crashes.dedup_by(|run, first| run.started < first.seen && run.seen - first.seen < TOGETHER);
    crashes
}
