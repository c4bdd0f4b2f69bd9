//! Puts the events of one minute in the order of their times.

use std::borrow::Cow;

use super::defaults::Defaults;
use super::series::{Effect, Series, has_times};
use super::subjects::{Owner, Subject, Subjects, index_of};
use crate::clock::{MINUTE, Micros, SECOND};
use crate::counts::{Tally, WorkerTally};
use crate::event::{Kind, SeriesKey, Waiting};

/// The events of a series that have no time of their own are spread over this many steps.
const MAX_PARTS: i64 = 12;

/// All that happened in one minute.
pub(crate) struct Minute<'a> {
    pub start: Micros,
    pub counts: Vec<(SeriesKey<'a>, &'a Tally)>,
    /// What each worker of a host did, or with `of_hosts` each host of a fleet.
    pub workers: &'a [(String, WorkerTally)],
    pub of_hosts: bool,
    pub silent: &'a [SilentCalls],
}

/// What one heartbeat of a worker listed as waiting.
pub(crate) struct SilentCalls {
    pub at: Micros,
    pub worker: Option<String>,
    pub waiting: Vec<Waiting>,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    WorkerFailed {
        worker: usize,
        errors: i64,
        lost: i64,
    },
    WorkerAnswered {
        worker: usize,
        n: i64,
    },
    Events {
        series: usize,
        n: i64,
    },
    /// Compares a series' answers with what is usual.
    Measure {
        series: usize,
    },
    Heartbeat {
        index: usize,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub at: Micros,
    pub action: Action,
}

/// A minute, ready to be applied.
pub(super) struct Traffic<'a> {
    pub series: Vec<Series<'a>>,
    pub silent: &'a [SilentCalls],
    pub steps: Vec<Step>,
    pub is_exact: bool,
}

impl<'a> Minute<'a> {
    /// Its counts with the requested model filled in, and in an order that does not depend on that of the commits.
    pub(super) fn settled(&self, defaults: &'a Defaults) -> Vec<(SeriesKey<'a>, Cow<'a, Tally>)> {
        let settle = |&(key, tally): &(SeriesKey<'a>, &'a Tally)| match key.kind {
            Kind::Error => (key, Cow::Borrowed(tally)),
            Kind::Decision | Kind::Unanswered => (
                SeriesKey { requested_model_id: defaults.meant(self.start, key), ..key },
                Cow::Borrowed(tally),
            ),
        };
        let mut counts: Vec<_> = self.counts.iter().map(settle).collect();
        counts.sort_unstable_by_key(|(key, _)| *key);
        counts.dedup_by(|(key, tally), (earlier, sum)| {
            if key == earlier {
                sum.to_mut().merge(tally);
            }
            key == earlier
        });
        // Answers tell the model of a route, so they come before failures, and the busiest has the last word.
        counts.sort_by_key(|(key, tally)| (key.kind == Kind::Error, key.reason.is_some(), tally.n));
        counts
    }
}

impl<'a> Traffic<'a> {
    /// `counts` are the minute's [settled](Minute::settled) ones.
    pub(super) fn new(
        minute: &Minute<'a>,
        counts: &'a [(SeriesKey<'a>, Cow<'a, Tally>)],
        subjects: &mut Subjects,
        defaults: &'a Defaults,
    ) -> Self {
        let series =
            counts.iter().map(|(key, tally)| Series::new(minute.start, *key, tally, subjects, defaults));
        let mut series: Vec<_> = series.collect();
        series.sort_by_key(|series| series.effect);
        let mut traffic =
            Self { series: Vec::new(), silent: minute.silent, steps: Vec::new(), is_exact: true };
        traffic.plan_workers(minute, subjects);
        for (index, series) in series.iter().enumerate() {
            traffic.plan(minute.start, index, series, subjects);
        }
        let heartbeats = minute.silent.iter().enumerate();
        traffic.steps.extend(
            heartbeats.map(|(index, calls)| Step { at: calls.at, action: Action::Heartbeat { index } }),
        );
        // Steps of the same instant keep the order in which they were added.
        traffic.steps.sort_by_key(|step| step.at);
        Self { series, ..traffic }
    }

    fn plan_workers(&mut self, minute: &Minute<'_>, subjects: &mut Subjects) {
        subjects.peers.are_hosts = minute.of_hosts;
        // While no worker fails, the times of their answers do not matter.
        let is_calm = !matches!(subjects.unsettled.first(), Some(Subject::Worker(_)))
            && minute.workers.iter().all(|(_, counts)| counts.failed.is_empty() && counts.lost.is_empty());
        let mut workers: Vec<_> = minute.workers.iter().collect();
        workers.sort_by_key(|(name, _)| name);
        for (name, WorkerTally { answered, failed, lost }) in workers {
            let worker = index_of(&mut subjects.peers.workers, name);
            let mut add = |second: u16, action| {
                self.steps.push(Step { at: minute.start + Micros::from(second) * SECOND, action });
            };
            if is_calm {
                add(0, Action::WorkerAnswered { worker, n: answered.total() });
                continue;
            }
            let mut bad = failed.clone();
            bad.merge(lost);
            for (second, n) in bad.iter() {
                let errors = failed.iter().find(|&(at, _)| at == second).map_or(0, |(_, errors)| errors);
                add(second, Action::WorkerFailed { worker, errors, lost: n - errors });
                subjects.unsettled.insert(Subject::Worker(worker));
            }
            answered.iter().for_each(|(second, n)| add(second, Action::WorkerAnswered { worker, n }));
        }
    }

    fn plan(&mut self, start: Micros, index: usize, series: &Series<'_>, subjects: &mut Subjects) {
        let Series { tally, effect, last, .. } = *series;
        let mut add = |at, n| self.steps.push(Step { at, action: Action::Events { series: index, n } });
        let mut concerned =
            series.routes().map(Subject::Route).chain(series.called.map(|(model, _)| Subject::Model(model)));
        // Most answers meet no failure, so their times do not matter.
        if effect == Effect::Answered && !concerned.any(|subject| subjects.unsettled.contains(&subject)) {
            add(last, tally.n);
        } else {
            if has_times(tally) {
                spread_by_seconds(start, series, add);
            } else {
                self.is_exact = false;
                spread_evenly(start, tally.n, add);
            }
            series.count(subjects.routes[series.route].ledger.entry(start));
            subjects.unsettled.insert(Subject::Route(series.route));
            // A fallback's errors belong to its route's incident, unless that is the gateway's and blames no model.
            let route = &subjects.routes[series.route];
            let is_own = series.key.model_id == Some(&route.model) || route.incident == Some(Owner::Gateway);
            if let Some((model, _)) = series.called.filter(|_| effect == Effect::Error && is_own) {
                series.count(subjects.models[model].ledger.entry(start));
            }
        }
        if effect == Effect::Answered && series.samples().next().is_some() {
            self.steps.push(Step { at: last, action: Action::Measure { series: index } });
        }
    }
}

/// Adds a series' events second by second. Only its first and its last event have exact times. Within a second the
/// other failures are put early and the other answers late, so that their unknown order makes no streak.
fn spread_by_seconds(minute: Micros, series: &Series<'_>, mut add: impl FnMut(Micros, i64)) {
    let is_failure = series.effect < Effect::Redirected;
    for (second, n) in series.tally.seconds.iter() {
        let start = minute + Micros::from(second) * SECOND;
        let end = start + SECOND - 1;
        let (has_first, has_last) = (series.first >= start, series.last <= end);
        // A lone answer stays at the start of its second, since it may date a recovery.
        let is_lone = n == 1 && !has_last;
        let n_early = if is_failure { n - i64::from(has_last) } else { i64::from(has_first || is_lone) };
        for (at, n) in [(series.first.max(start), n_early), (series.last.min(end), n - n_early)] {
            if n > 0 {
                add(at, n);
            }
        }
    }
}

/// Adds events that have no times, in equal parts over their minute.
fn spread_evenly(minute: Micros, n: i64, mut add: impl FnMut(Micros, i64)) {
    let parts = n.min(MAX_PARTS);
    for part in 0..parts {
        add(minute + MINUTE * (2 * part + 1) / (2 * parts), n * (part + 1) / parts - n * part / parts);
    }
}
