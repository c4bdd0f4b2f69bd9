//! Steps a judge through a period, to show what the verdict said at each moment of it.

use super::reader::Reader;
use super::replay::{Keys, PIECE_ROWS, Replay};
use super::view::View;
use crate::clock::{DAY, MINUTE, Micros, SECOND, Span};
use crate::event::Routing;
use crate::store::{Result, StoreError};
use crate::text::time::minute_of;
use crate::verdict::{Defaults, Findings, Incident, Warning, WarningCode};

/// Within a minute in which the warnings may change.
const FINE_STEP: Micros = 10 * SECOND;
/// How long an incident of the workers is still shown after it closed.
const MARGIN: Micros = 3 * MINUTE;
/// The time that one transaction reads at most.
const PIECE: Micros = 60 * MINUTE;

/// What a probe would have found at one time.
pub(crate) struct PastVerdict {
    pub at: Micros,
    pub warnings: Vec<Warning>,
    /// Those that are open, and those that closed in the day before.
    pub incidents: Vec<Incident>,
}

struct Stepper {
    replay: Replay,
    defaults: Defaults,
    keys: Keys,
    /// The times in which the workers had an incident, with a margin.
    of_workers: Vec<Span>,
    last: Outline,
}

impl Reader {
    /// Visits the verdict at least once a minute. `config` is used if no worker has ever announced a model.
    pub(crate) fn past_verdicts<E: From<StoreError>>(
        &self,
        span: &Span,
        config: Option<&Routing>,
        mut visit: impl FnMut(PastVerdict) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut stepper = self.view(|view| {
            let replay = view.replay_from(view.starting_point(span.start, config)?)?;
            let defaults = view.defaults(&(replay.at..span.end), config)?;
            let faults =
                view.worker_faults(span.start, span.end, span.end)?.into_iter().map(|fault| fault.incident);
            let of_workers =
                faults.map(|fault| fault.start..fault.closed_at.unwrap_or(span.end) + MARGIN).collect();
            Result::<_>::Ok(Stepper {
                replay,
                defaults,
                keys: Keys::default(),
                of_workers,
                last: Outline::default(),
            })
        })?;
        let first = self.view(|view| view.next_minute(0))?.unwrap_or(span.end);
        let start = minute_of(
            stepper.of_workers.iter().map(|fault| fault.start).fold(first, Micros::min).max(span.start),
        );
        while stepper.replay.at < start {
            let Stepper { replay, defaults, keys, .. } = &mut stepper;
            self.view(|view| {
                view.finish(replay, view.reach(&(replay.at..start), PIECE_ROWS)?, defaults, keys)
            })?;
        }
        while stepper.replay.at < span.end {
            // The visits wait until the transaction has ended, since printing can block.
            let mut verdicts = Vec::new();
            let end = span.end.min(stepper.replay.at + PIECE);
            self.view(|view| {
                while stepper.replay.at < end {
                    stepper.step(view, span.end, &mut verdicts)?;
                }
                Result::<_>::Ok(())
            })?;
            verdicts.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

impl Stepper {
    /// Goes through the next minute, but not past `limit`.
    fn step(&mut self, view: &View<'_>, limit: Micros, verdicts: &mut Vec<PastVerdict>) -> Result<()> {
        self.replay.closed.retain(|incident| incident.closed_at > Some(self.replay.at - DAY));
        let (start, end) = (self.replay.at, limit.min(self.replay.at + MINUTE));
        let (after, verdict) = self.judge(view, end - 1)?;
        let outline = Outline::of(&verdict);
        if outline != self.last {
            for at in (start + FINE_STEP..end).step_by(FINE_STEP as usize) {
                verdicts.push(self.judge(view, at - 1)?.1);
            }
        }
        verdicts.push(verdict);
        (self.replay, self.last) = (after, outline);
        Ok(())
    }

    /// The judge as it stood at a time within the next minute, and what a probe made of it.
    fn judge(&mut self, view: &View<'_>, at: Micros) -> Result<(Replay, PastVerdict)> {
        let mut replay = self.replay.clone();
        view.feed(&mut replay, self.replay.at + MINUTE, at, &self.defaults, &mut self.keys)?;
        replay.judge.advance(at, &self.defaults, &mut replay.closed);
        let Findings { mut warnings, mut incidents, .. } = replay.judge.findings(at, &self.defaults);
        incidents.extend(replay.closed.iter().cloned());
        if self.of_workers.iter().any(|fault| fault.contains(&at)) {
            for fault in view.worker_faults(at - MARGIN, at, at)? {
                warnings.extend(fault.warnings);
                incidents.push(fault.incident);
            }
        }
        Ok((replay, PastVerdict { at, warnings, incidents }))
    }
}

/// If this is the same before and after a minute, no warning that matters came and went within it.
#[derive(Default, PartialEq)]
struct Outline {
    warnings: Vec<WarningCode>,
    incidents: usize,
    unanswered: i64,
}

impl Outline {
    fn of(PastVerdict { warnings, incidents, .. }: &PastVerdict) -> Self {
        Self {
            warnings: warnings.iter().map(|warning| warning.code).collect(),
            incidents: incidents.len(),
            unanswered: incidents.iter().map(|incident| incident.counts.unanswered).sum(),
        }
    }
}
