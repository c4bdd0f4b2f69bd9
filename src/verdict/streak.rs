//! Bad events in a row. A streak shows a sudden outage within seconds, and any outage of a quiet route.

use serde::{Deserialize, Serialize};

use super::recent::Recent;
use super::stretch::Stretch;
use super::thresholds::{
    ANSWERS_AGAIN, CALM, DEPLOYMENT_STREAK_SHARE, FAILURES_AN_ANSWER, HICCUP, LASTING, MAX_TRIES,
    PACE_REQUESTS, PACE_SHARE, Rule, STREAK_SHARE, SUDDEN_SHARE, StreakOf, TIMES_LONGER, TRIES,
};
use crate::clock::Micros;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Streak {
    pub stretch: Stretch,
    /// The requests that are known to have failed.
    pub requests: i64,
    /// The errors since a request last ended.
    pub tries: i64,
    /// Whether an error was one that retrying cannot mend.
    pub is_refused: bool,
    /// Whether it has surely failed enough requests. Until then any answer ends it.
    pub is_certain: bool,
    /// The answers since it became certain, in parts of [`FAILURES_AN_ANSWER`].
    credit: i64,
    /// The answers that may have begun before it did.
    late_answers: i64,
    /// The share that was failing when it began, which makes a streak likelier.
    share: f32,
    of: StreakOf,
}

impl Streak {
    pub(super) fn new(rule: &Rule, at: Micros, share: f32) -> Self {
        Self { stretch: Stretch::at(at), share, of: rule.streak, ..Self::default() }
    }

    pub(super) fn add_bad(&mut self, at: Micros, n: i64) {
        self.stretch.add_bad(at, n);
        self.credit = (self.credit - n).max(0);
    }

    /// Takes answers, the slowest of which took up to `longest`. Says whether the streak goes on.
    pub(super) fn add_good(&mut self, at: Micros, n: i64, longest: Micros, recent: &Recent) -> bool {
        // A stream that began before the first failure says nothing of the time since, as long as the failures go on.
        let is_late = at - self.stretch.since < longest;
        let goes_on = at - self.stretch.end <= HICCUP && (self.is_certain || self.is_sudden(at, n, recent));
        if is_late && goes_on {
            self.late_answers += n;
            return true;
        }
        self.stretch.add_good(at, n);
        self.credit += n * FAILURES_AN_ANSWER;
        self.is_certain && self.credit < ANSWERS_AGAIN * FAILURES_AN_ANSWER
    }

    /// Whether a route that is usually well fails at half the pace of its traffic and of its late answers, or faster.
    fn is_sudden(&self, at: Micros, answers: i64, recent: &Recent) -> bool {
        let pace = recent.expected(at - self.stretch.since).max(self.late_answers + answers);
        self.of == StreakOf::Requests
            && 2 * (self.failed_requests() + 1) >= pace
            && recent.share() < SUDDEN_SHARE
    }

    fn failed_requests(&self) -> i64 {
        self.requests + (self.tries + TRIES - 1) / TRIES
    }

    fn is_enough(&self, requests: i64, recent: &Recent) -> bool {
        // A deployment that is tried far less than usual is in a cooldown, so the gateway has found it failing too.
        let may_be_flaky = self.of == StreakOf::DeploymentCalls
            && recent.expected(self.stretch.length()) <= TIMES_LONGER * requests;
        // Among many late answers, only failures at the pace of the usual traffic show that nothing new is answered.
        let is_most = 2 * self.late_answers <= requests
            || requests >= PACE_REQUESTS
                && requests as f32 >= PACE_SHARE * recent.expected(self.stretch.length().max(HICCUP)) as f32;
        let share = self.share.max(if may_be_flaky { DEPLOYMENT_STREAK_SHARE } else { STREAK_SHARE });
        is_most
            && requests >= recent.unlikely_streak(share)
            && (self.stretch.length() >= HICCUP || requests >= recent.expected(HICCUP))
    }

    /// Whether it shows an outage, though it may yet turn out to be a single request.
    pub(super) fn is_likely(&self, recent: &Recent) -> bool {
        self.is_certain || self.is_refused || self.is_enough(self.failed_requests(), recent)
    }

    pub(super) fn weigh(&mut self, recent: &Recent) {
        let requests = if self.tries > MAX_TRIES { self.failed_requests() } else { self.requests };
        self.is_certain = self.is_certain || self.is_enough(requests, recent);
    }

    /// When it is over if nothing more happens. One answer is enough once the failures have ceased.
    pub(super) fn ends_at(&self) -> Option<Micros> {
        let calm = (TIMES_LONGER * self.stretch.usual_gap()).clamp(LASTING, CALM[1]);
        self.stretch.answered.map(|_| self.stretch.end + calm)
    }
}
