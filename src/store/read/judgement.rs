//! The verdict on the store as it is now. Finished minutes are judged once, and only the rest at each probe.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use super::probe::ProbeData;
use super::reading::{Judgement, Reading};
use super::replay::{Keys, Replay, finished};
use super::view::View;
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND, SKEW, micros};
use crate::event::Routing;
use crate::store::Result;
use crate::store::schema::run::WorkerState;
use crate::text::time::minute_of;
use crate::verdict::{Findings, IncidentState, Warning, WarningCode};

/// A probe judges this many counts at most, so as to answer in time. It leaves the rest to the next.
const MAX_PROBE_ROWS: i64 = 100_000;
/// Writers do not know the config. Where that is all there is to go by, this many counts are judged again with it.
pub(crate) const CONFIG_ROWS: i64 = 20_000;
const MAX_CLOSED: usize = 200;
/// An open incident's clients are those of this many of its newest requests.
const AFFECTED_ROWS: i64 = 1000;

/// What a reader keeps from one probe to the next.
#[derive(Default)]
pub(super) struct JudgementCache {
    store_id: String,
    config: Option<Arc<Routing>>,
    /// Whether the last judgement went by announcements, so that the config made no difference.
    is_announced: bool,
    /// The last judge that has had all history.
    base: Option<Base>,
    /// Its replacement, while that is behind.
    catching_up: Option<CatchingUp>,
    keys: Keys,
    last: Option<Last>,
}

struct Base {
    replay: Replay,
    /// How many events the store had had before the replay's time, unless it may lack some. A late one changes it.
    earlier: Option<i64>,
}

struct CatchingUp {
    replay: Replay,
    /// The number of the store's last event when the replay began.
    began_with: i64,
}

struct Last {
    judgement: Arc<Judgement>,
    data: Arc<ProbeData>,
    workers: (usize, bool),
    /// When it was made, and when time alone may change it.
    at: Micros,
    until: Micros,
    /// The events of its unfinished minutes, and how long it took.
    events: i64,
    cost: Micros,
}

fn workers(reading: &Reading) -> (usize, bool) {
    let live = reading.data.runs.iter().filter(|run| run.state(reading.present()) == WorkerState::Live);
    (live.count(), reading.stalled)
}

impl Last {
    /// Under a flood of both events and probes, judging anew would take all the time and tell nothing new.
    fn holds_for(&self, reading: &Reading) -> bool {
        let (old, new) = (&self.data.metadata, &reading.data.metadata);
        let is_flood =
            (0..=self.events / 100).contains(&(new.seq - old.seq)) && reading.now < self.at + 20 * self.cost;
        (self.at..self.until).contains(&reading.now)
            && !self.judgement.is_incomplete
            && self.workers == workers(reading)
            && (is_flood || (old.seq, old.committed) == (new.seq, new.committed))
    }
}

impl JudgementCache {
    /// The last judgement, if it still holds. `config` is used if no worker has ever announced a model.
    pub(super) fn current(
        &mut self,
        reading: &Reading,
        config: Option<&Arc<Routing>>,
    ) -> Option<Arc<Judgement>> {
        if self.store_id != reading.data.metadata.id || self.config.as_ref() != config && !self.is_announced {
            *self = Self { store_id: reading.data.metadata.id.clone(), ..Self::default() };
        }
        self.config = config.cloned();
        self.last.take_if(|last| !last.holds_for(reading));
        self.last.as_ref().map(|last| last.judgement.clone())
    }

    pub(super) fn renew(&mut self, view: &View<'_>, reading: &Reading) -> Result<Arc<Judgement>> {
        let last = self.judge(view, reading)?;
        Ok(self.last.insert(last).judgement.clone())
    }

    /// Brings the base up to `end`. Returns `None` while no judge has had all history.
    fn finished_minutes(&mut self, view: &View<'_>, end: Micros) -> Result<Option<&Replay>> {
        let earlier = |at| view.events_since(at).map(|later| view.metadata.seq - later);
        self.base.take_if(|base| !(end - HOUR..=end).contains(&base.replay.at));
        if let Some(base) = &mut self.base
            && base.earlier != Some(earlier(base.replay.at)?)
        {
            base.earlier = None;
        }
        if self.base.as_ref().is_none_or(|base| base.earlier.is_none()) {
            self.catch_up(view, end)?;
        }
        let Some(base) = &mut self.base else { return Ok(None) };
        if base.replay.at < end {
            self.keys.clear();
            view.judge_up_to(&mut base.replay, end, self.config.as_deref(), &mut self.keys)?;
        }
        if base.earlier.is_some() {
            base.earlier = Some(earlier(end)?);
        }
        Ok(Some(&base.replay))
    }

    /// Works on a new base from the newest saved judge. The old one serves until the new one is ready.
    fn catch_up(&mut self, view: &View<'_>, end: Micros) -> Result<()> {
        let (config, seq) = (self.config.as_deref(), view.metadata.seq);
        let mut saved = view.replay_from(view.starting_point(end, config)?)?;
        let begun = self.catching_up.take().filter(|begun| (saved.at..=end).contains(&begun.replay.at));
        let CatchingUp { mut replay, began_with } = match begun {
            Some(begun) => begun,
            None => {
                saved.closed = view.newest_incidents(&(end - DAY..saved.at), MAX_CLOSED)?;
                CatchingUp { replay: saved, began_with: seq }
            }
        };
        let is_near = view.reach_back(&(replay.at..end), MAX_PROBE_ROWS)? == replay.at;
        let next = if is_near { end } else { view.reach(&(replay.at..end), MAX_PROBE_ROWS)? };
        self.keys.clear();
        view.judge_up_to(&mut replay, next, config, &mut self.keys)?;
        if next == end {
            // Commits between two probes may have been late ones, so it is then made once more.
            self.base = Some(Base { replay, earlier: (began_with == seq).then_some(0) });
        } else {
            self.catching_up = Some(CatchingUp { replay, began_with });
        }
        Ok(())
    }

    fn judge(&mut self, view: &View<'_>, reading: &Reading) -> Result<Last> {
        let (now, end) = (reading.now, finished(reading.now));
        self.is_announced = view.first_announcement()?.is_some();
        let whole = self.finished_minutes(view, end)?.cloned();
        let (start, events, is_incomplete) = (Instant::now(), view.events_since(end)?, whole.is_none());
        let mut replay = match whole {
            Some(whole) => whole,
            None => Replay { at: view.reach_back(&(0..end), CONFIG_ROWS)?, ..view.replay_from(None)? },
        };
        let (from, unfinished) = (replay.at, minute_of(now + SKEW) + MINUTE);
        let defaults = view.defaults(&(from..unfinished), self.config.as_deref())?;
        view.feed(&mut replay, unfinished, now + SKEW, &defaults, &mut self.keys)?;
        let Replay { mut judge, mut closed, .. } = replay;
        judge.advance(now, &defaults, &mut closed);
        let Findings { mut warnings, notices, mut incidents } = judge.findings(now, &defaults);
        if is_incomplete {
            let message =
                "The earlier history is still being judged, so a fault that began then may be missing.";
            warnings.push(Warning::new(WarningCode::HistoryIncomplete, now, message));
        }
        for incident in incidents.iter_mut().filter(|incident| incident.state == IncidentState::Open) {
            view.add_affected(incident, AFFECTED_ROWS, &mut self.keys)?;
        }
        for fault in view.worker_faults(now - HOUR, reading.present(), now + SKEW)? {
            warnings.extend(fault.warnings);
            closed.push(fault.incident);
        }
        incidents.extend(closed);
        incidents.sort_by_key(|incident| incident.closed_at.map(Reverse));
        Ok(Last {
            until: judge.next_review(&defaults).unwrap_or(Micros::MAX).min(now + SECOND),
            judgement: Arc::new(Judgement {
                warnings,
                notices,
                incidents: incidents.into(),
                usual_models: judge.usual_models(),
                judged_models: judge.judged_models().map(|(name, judged)| (name.into(), judged)).collect(),
                is_incomplete,
            }),
            data: reading.data.clone(),
            workers: workers(reading),
            at: now,
            events,
            cost: micros(start.elapsed()),
        })
    }
}

impl View<'_> {
    /// The time of the saved judge from which to go on to `end`.
    pub(super) fn starting_point(&self, end: Micros, config: Option<&Routing>) -> Result<Option<Micros>> {
        if config.is_none() || self.first_announcement()?.is_some() {
            return self.last_saved(end);
        }
        match self.reach_back(&(0..end), CONFIG_ROWS)? {
            // A mirror has no counts from before its first judge.
            0 => match self.number("SELECT minute FROM _judges WHERE claimed_us = 0")? {
                Some(first) => self.last_saved(end.min(first * MINUTE)),
                None => Ok(None),
            },
            from => Ok(self.first_saved(&(from..end))?.or(self.last_saved(end)?)),
        }
    }

    /// Feeds whole minutes, and keeps of the closed incidents those that a probe tells.
    fn judge_up_to(
        &self,
        replay: &mut Replay,
        end: Micros,
        config: Option<&Routing>,
        keys: &mut Keys,
    ) -> Result<()> {
        self.finish(replay, end, &self.defaults(&(replay.at..end), config)?, keys)?;
        replay.closed.retain(|incident| incident.settled_at > Some(end - DAY));
        replay.closed.drain(..replay.closed.len().saturating_sub(MAX_CLOSED));
        Ok(())
    }

    /// Counts all that takes a number from the store's sequence.
    fn events_since(&self, minute: Micros) -> Result<i64> {
        let mut query = self.sql.prepare_cached(&format!(
            "SELECT (SELECT coalesce(sum(n), 0) FROM _minutes WHERE minute >= ?1 / {MINUTE})
                    + (SELECT count(*) FROM _announcements WHERE at_us >= ?1)
                    + (SELECT count(*) FROM _waiting WHERE at_us >= ?1)"
        ))?;
        Ok(query.query_one([minute], |row| row.get(0))?)
    }
}
