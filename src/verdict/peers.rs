//! Compares each worker of a host, or each host of a fleet, with the others.

use serde::{Deserialize, Serialize};

use super::detector::{Detector, Trouble};
use super::stretch::Stretch;
use super::subjects::{Named, Owner, name_of};
use super::thresholds::{LASTING, MOST_REQUESTS, PEER_FADING, RAISES, TIMES_WORSE};
use crate::clock::Micros;
use crate::event::name::OTHER;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Requests {
    bad: f64,
    good: f64,
}

impl Requests {
    fn faded(self) -> Self {
        Self { bad: PEER_FADING * self.bad, good: PEER_FADING * self.good }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Worker {
    pub detector: Detector,
    /// The number of its failed calls since its failures began.
    pub errors: i64,
    pub incident: Option<Owner>,
    /// Its own requests and the others' since its failures began. Both fade alike, so they cover the same time.
    own: Requests,
    others: Requests,
    /// This much of [`Peers::all`] is already counted above.
    seen: Requests,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Peers {
    pub workers: Named<Worker>,
    pub are_hosts: bool,
    all: Requests,
}

impl Worker {
    /// Takes in what the others have done since it last looked.
    fn catch_up(&mut self, all: Requests) {
        self.others.bad += all.bad - self.seen.bad;
        self.others.good += all.good - self.seen.good;
        self.seen = all;
    }

    /// Whether it does far worse than the others, by more than chance explains.
    fn stands_out(&self) -> bool {
        let Self { own, others, .. } = self;
        // One imagined request of each kind keeps a few answers from looking faultless.
        let usual_share = (others.bad + 1.0) / (others.bad + others.good + 2.0);
        let times_worse = own.bad / (own.bad + own.good) / usual_share;
        times_worse > TIMES_WORSE && own.bad * times_worse.ln() >= RAISES.into()
    }

    /// A streak alone shows nothing here, since the others may have one too.
    pub(super) fn trouble(&self) -> Option<Trouble> {
        self.detector.trouble().filter(|trouble| trouble.is_certain)
    }
}

impl Peers {
    /// Failures that may not be its own are no evidence by themselves, but they still count in each comparison.
    pub(super) fn add_bad(&mut self, index: usize, at: Micros, requests: i64, errors: i64, is_own: bool) {
        let worker = &mut self.workers[index];
        worker.catch_up(self.all);
        if worker.detector.earliest().is_none() {
            (worker.own, worker.others, worker.errors) = Default::default();
        }
        (worker.own, worker.others) = (worker.own.faded(), worker.others.faded());
        for counts in [&mut worker.own, &mut worker.seen, &mut self.all] {
            counts.bad += requests as f64;
        }
        worker.errors += errors;
        if is_own {
            worker.detector.add_bad(&MOST_REQUESTS, at, requests);
        }
    }

    pub(super) fn add_good(&mut self, index: usize, at: Micros, n: i64) {
        let worker = &mut self.workers[index];
        for counts in [&mut worker.own, &mut worker.seen, &mut self.all] {
            counts.good += n as f64;
        }
        worker.detector.add_good(&MOST_REQUESTS, at, n, 0);
    }

    /// Raises a worker's failures only if it stands out. Says whether that is news.
    pub(super) fn weigh(&mut self, index: usize, at: Micros) -> bool {
        // Events that name no worker may come from any.
        let is_named = !["", OTHER].contains(&name_of(&self.workers, index));
        let worker = &mut self.workers[index];
        worker.catch_up(self.all);
        let stands_out = is_named && worker.stands_out();
        // A worker that has been idle since a shared outage must not stand out by the others' later answers.
        worker.detector.weigh(at, |failures: &Stretch| stands_out && at - failures.end < LASTING)
    }
}
