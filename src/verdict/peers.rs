//! Compares each worker of a host, or each host of a fleet, with the others.

use serde::{Deserialize, Serialize};

use super::detector::{Detector, Trouble};
use super::stretch::Stretch;
use super::subjects::{Named, Owner, name_of};
use super::thresholds::{LASTING, MOST_REQUESTS, RAISES};
use crate::clock::Micros;
use crate::event::name::OTHER;

/// What the others did fades by this much with each failure of a worker, so that it is compared with the present.
const FADING: f32 = 0.9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Requests {
    bad: i64,
    good: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Worker {
    pub detector: Detector,
    /// Its failed calls since its failures began.
    pub errors: i64,
    pub incident: Option<Owner>,
    /// The requests of all workers up to its last failure, and its own since then.
    compared: Requests,
    /// The others' bad and good requests between its failures.
    others_bad: f32,
    others_good: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Peers {
    pub workers: Named<Worker>,
    pub are_hosts: bool,
    all: Requests,
}

impl Worker {
    /// The others' bad and good requests while it has been failing.
    fn others(&self, all: Requests) -> (f32, f32) {
        let Requests { bad, good } = self.compared;
        (self.others_bad + (all.bad - bad) as f32, self.others_good + (all.good - good) as f32)
    }

    /// A streak alone shows nothing here, since the others may have one too.
    pub(super) fn trouble(&self) -> Option<Trouble> {
        self.detector.trouble().filter(|trouble| trouble.is_certain)
    }
}

impl Peers {
    pub(super) fn add_bad(&mut self, index: usize, at: Micros, requests: i64, errors: i64) {
        let worker = &mut self.workers[index];
        if worker.detector.earliest().is_none() {
            (worker.compared, worker.others_bad, worker.others_good, worker.errors) = (self.all, 0.0, 0.0, 0);
        }
        let (bad, good) = worker.others(self.all);
        self.all.bad += requests;
        (worker.compared, worker.others_bad, worker.others_good) = (self.all, FADING * bad, FADING * good);
        worker.errors += errors;
        worker.detector.add_bad(&MOST_REQUESTS, at, requests);
    }

    pub(super) fn add_good(&mut self, index: usize, at: Micros, n: i64) {
        let worker = &mut self.workers[index];
        self.all.good += n;
        worker.compared.good += n;
        worker.detector.add_good(&MOST_REQUESTS, at, n, 0);
    }

    /// Raises a worker's failures only if the others do far better than chance explains. Says whether that is news.
    pub(super) fn weigh(&mut self, index: usize, at: Micros) -> bool {
        // Events that name no worker may come from any.
        let is_named = !["", OTHER].contains(&name_of(&self.workers, index));
        let worker = &mut self.workers[index];
        let (bad, good) = worker.others(self.all);
        let others = (bad + 1.0) / (bad + good + 2.0);
        worker.detector.weigh(at, |own: &Stretch| {
            let times_worse = own.bad as f32 / (own.bad + own.good) as f32 / others;
            is_named
                && at - own.end < LASTING
                && times_worse > 2.0
                && own.bad as f32 * times_worse.ln() >= RAISES
        })
    }
}
