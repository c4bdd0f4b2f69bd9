//! A model's calls that have been silent far longer than is usual for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::detector::Trouble;
use super::stretch::Stretch;
use super::thresholds::{IDLE_WHEN_UNUSED, LASTING, TIMES_LONGER};
use crate::clock::Micros;
use crate::event::Waiting;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stuck {
    /// For each worker, the time of its last heartbeat and the stuck calls that this listed.
    workers: BTreeMap<String, (Micros, Vec<Waiting>)>,
    fault: Option<Box<Stretch>>,
    /// The one deployment that had all the stuck calls. Only its answer then ends the fault.
    deployment: Option<String>,
    /// When a call last failed or fell silent, which shows that the gateway tries again.
    retried: Micros,
    is_observed: bool,
}

impl Stuck {
    /// Replaces what a worker listed before.
    pub(super) fn list(&mut self, at: Micros, worker: &str, usual_silence: Micros, calls: &[&Waiting]) {
        let limit = (TIMES_LONGER * usual_silence).max(micros(Waiting::LONG_MS));
        let stuck: Vec<_> =
            calls.iter().copied().filter(|calls| micros(calls.longest_ms) >= limit).cloned().collect();
        let Some(longest) = stuck.iter().map(|calls| micros(calls.longest_ms)).max() else {
            if !calls.is_empty() {
                self.retry(at);
            }
            return drop(self.workers.remove(worker));
        };
        if self.fault.is_none() {
            self.deployment.clone_from(&stuck[0].deployment);
        }
        self.deployment.take_if(|only| stuck.iter().any(|calls| calls.deployment.as_ref() != Some(only)));
        self.fault.get_or_insert(Box::new(Stretch::at(at - longest))).add_bad(at, 0);
        self.workers.insert(worker.into(), (at, stuck));
    }

    pub(super) fn retry(&mut self, at: Micros) {
        self.retried = at;
    }

    pub(super) fn answer(&mut self, at: Micros, deployment: Option<&str>) {
        if self.deployment.as_deref().zip(deployment).is_none_or(|(stuck, answered)| stuck == answered) {
            self.fault.iter_mut().for_each(|fault| fault.add_good(at, 1));
        }
    }

    /// Ends the fault once no call is stuck and the model has answered. Says whether there is news, and what ended.
    pub(super) fn weigh(&mut self, at: Micros) -> (bool, Option<Stretch>) {
        self.workers.retain(|_, (listed, _)| at < *listed + LASTING);
        let ended = self.fault.take_if(|fault| self.workers.is_empty() && fault.answered.is_some());
        let is_observed = self.next_change().is_some_and(|change| change > at);
        let has_changed = std::mem::replace(&mut self.is_observed, is_observed) != is_observed;
        (has_changed || ended.is_some(), ended.map(|fault| *fault))
    }

    /// When a heartbeat becomes too old to go by, or a retry should have shown whether it hangs too.
    pub(super) fn next_change(&self) -> Option<Micros> {
        let retry = self.fault.as_ref().filter(|fault| self.retried > fault.since);
        let listed = self.workers.values().map(|(listed, _)| listed + LASTING).min();
        listed.or(retry.map(|fault| fault.end + IDLE_WHEN_UNUSED))
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        let (stretch, is_unobserved) = (*self.fault.as_deref()?, !self.is_observed);
        Some(Trouble {
            stretch,
            is_certain: true,
            is_unobserved,
            seen_since: stretch.since,
            ..Trouble::default()
        })
    }

    pub(super) fn deployment(&self) -> Option<&str> {
        self.deployment.as_deref()
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &Waiting> + Clone {
        self.workers.values().flat_map(|(_, calls)| calls)
    }
}

pub(super) fn micros(milliseconds: u32) -> Micros {
    Micros::from(milliseconds) * 1000
}
