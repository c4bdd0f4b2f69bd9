//! Applies one rule to one subject, by both the share and the streak of its bad events.

use serde::{Deserialize, Serialize};

use super::recent::Recent;
use super::share::Share;
use super::streak::Streak;
use super::stretch::Stretch;
use super::thresholds::{FORGOTTEN, LASTING, MAX_TRIES, Rule, StreakOf, TIMES_LONGER, TRIES};
use crate::clock::Micros;

/// What a detector has found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Trouble {
    pub stretch: Stretch,
    /// Whether practically everything is bad now.
    pub is_total: bool,
    /// Whether it surely rests on more than one request.
    pub is_certain: bool,
    /// Whether its subject is no longer called, so that nothing shows if it lasts.
    pub is_unobserved: bool,
    /// When it began, or was last seen again after it was unobserved.
    pub seen_since: Micros,
    /// When it ends, if the events show that it is over and it only waits for its calm.
    pub ends_at: Option<Micros>,
}

/// The parts of a [`Trouble`] whose change is news.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Gravity {
    is_total: bool,
    is_certain: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Detector {
    pub recent: Recent,
    pub share: Share,
    pub streak: Option<Box<Streak>>,
    pub last_good: Micros,
    is_unobserved: bool,
    seen_again: Micros,
    /// The trouble that has recovered since the last review.
    pub recovered: Option<Box<Stretch>>,
    /// The trouble as it was when last weighed, if there was any.
    weighed: Option<Gravity>,
}

impl Detector {
    pub(super) fn add_bad(&mut self, rule: &Rule, at: Micros, n: i64) {
        match rule.streak {
            StreakOf::Nothing => self.recent.add(at, n, 0),
            StreakOf::Requests => self.lengthen_streak(rule, at, n).requests += n,
            StreakOf::Calls | StreakOf::DeploymentCalls => self.lengthen_streak(rule, at, n).tries += n,
        }
        self.share.add_bad(rule, at, n);
        self.observe(at);
    }

    /// Takes errors that stand for bad requests only if no outcome follows them.
    pub(super) fn add_tries(&mut self, rule: &Rule, at: Micros, n: i64) {
        self.lengthen_streak(rule, at, 0).tries += n;
        self.observe(at);
    }

    fn lengthen_streak(&mut self, rule: &Rule, at: Micros, n: i64) -> &mut Streak {
        self.recent.pass(at);
        let streak = self.streak.get_or_insert_with(|| Box::new(Streak::new(rule, at, self.share.partial())));
        streak.add_bad(at, n);
        streak
    }

    fn observe(&mut self, at: Micros) {
        if self.is_unobserved && (self.streak.is_some() || self.share.faulty_until() == at) {
            (self.is_unobserved, self.seen_again, self.weighed) = (false, at, None);
        }
    }

    /// Says that the errors since a request last ended belonged to this many requests at most.
    pub(super) fn settle_tries(&mut self, requests: impl FnOnce(i64) -> i64) {
        if let Some(streak) = &mut self.streak {
            let tries = std::mem::take(&mut streak.tries);
            streak.requests += requests(tries).min(tries);
        }
    }

    /// Forgets the errors that [`add_tries`](Self::add_tries) took, if a fallback has now answered their requests.
    pub(super) fn excuse_tries(&mut self, at: Micros, longest: Micros) {
        if self.streak.as_ref().is_some_and(|streak| streak.stretch.bad == 0) {
            self.forget_since(at - longest - LASTING);
        }
    }

    /// Counts as bad requests the errors that [`add_tries`](Self::add_tries) took, if nothing came of them in time.
    pub(super) fn give_up_tries(&mut self, rule: &Rule, at: Micros) {
        let Some(streak) = &mut self.streak else { return };
        let (lost, end) = (std::mem::take(&mut streak.tries) / TRIES, streak.stretch.end);
        if lost > 0 && (streak.is_certain || at - end >= LASTING) {
            self.add_bad(rule, end, lost);
        }
    }

    /// Takes good events, the slowest of which took up to `longest`.
    pub(super) fn add_good(&mut self, rule: &Rule, at: Micros, n: i64, longest: Micros) {
        self.last_good = at;
        self.share.add_good(rule, at, n);
        if self.streak.as_mut().is_some_and(|streak| !streak.add_good(at, n, longest, &self.recent)) {
            self.end_streak();
        }
        self.recent.add(at, 0, n);
    }

    fn end_streak(&mut self) {
        let Some(streak) = self.streak.take() else { return };
        if self.weighed.is_some() && self.share.fault().is_none() {
            self.recovered = Some(Box::new(streak.stretch));
        }
        // An outage must not raise the usual failure rate much, or the next outage would look normal.
        let bad = if streak.is_certain { streak.stretch.bad.min(MAX_TRIES) } else { streak.stretch.bad };
        self.recent.add(streak.stretch.end, bad, 0);
    }

    /// Raises what the events so far show if `counts` accepts it, and ends what is over. Says whether that is news.
    pub(super) fn weigh(&mut self, at: Micros, counts: impl Fn(&Stretch) -> bool) -> bool {
        if self.weighed.is_none() && self.earliest().is_none() {
            return false;
        }
        if self.streak.as_ref().and_then(|streak| streak.ends_at()).is_some_and(|end| end <= at) {
            self.end_streak();
        }
        if let Some(streak) = &mut self.streak {
            streak.weigh(&self.recent);
            streak.is_certain &= self.share.fault().is_some() || counts(&streak.stretch);
            if streak.is_certain {
                let earlier = self.share.suspicious().filter(|stretch| stretch.since <= streak.stretch.since);
                self.share.raise(earlier.unwrap_or(streak.stretch));
            }
        }
        let is_lasting = |stretch: &Stretch| {
            stretch.length() >= LASTING || stretch.bad + stretch.good >= self.recent.expected(LASTING)
        };
        if let Some(stretch) = self.share.evident().filter(|stretch| is_lasting(stretch) && counts(stretch)) {
            self.share.raise(stretch);
            self.observe(stretch.end);
        }
        if self.ends_at().is_some_and(|end| end <= at) {
            self.recovered = self.share.fault().map(Box::new);
            self.share.end();
        }
        let found = self
            .trouble()
            .map(|trouble| Gravity { is_total: trouble.is_total, is_certain: trouble.is_certain });
        self.is_unobserved &= found.is_some();
        std::mem::replace(&mut self.weighed, found) != found
    }

    /// Forgets its bad events, if none came before this time.
    pub(super) fn forget_since(&mut self, since: Micros) {
        if self.earliest().is_some_and(|earliest| earliest >= since) {
            *self = Self { recent: self.recent, last_good: self.last_good, ..Self::default() };
        }
    }

    /// When its streak or its fault is over if nothing more happens.
    pub(super) fn ends_at(&self) -> Option<Micros> {
        match &self.streak {
            Some(streak) if streak.is_certain => streak.ends_at(),
            _ => self.share.ends_at(),
        }
    }

    /// Marks a trouble as unobserved once its subject has had no event for `idle`. Returns when that will be.
    pub(super) fn expire(&mut self, at: Micros, idle: Option<Micros>) -> Option<Micros> {
        let Trouble { stretch, .. } = self.trouble().filter(|trouble| !trouble.is_unobserved)?;
        // What is called seldom gets longer, or it would be unobserved between any two calls.
        let end = self.recent.last + idle?.max(TIMES_LONGER * stretch.usual_gap()).min(FORGOTTEN);
        self.is_unobserved = end <= at;
        (end > at).then_some(end)
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        let (fault, streak) = (self.share.fault(), self.outage());
        let stretch = fault.or(streak)?;
        Some(Trouble {
            stretch,
            is_total: streak.is_some(),
            is_certain: fault.is_some(),
            is_unobserved: self.is_unobserved,
            seen_since: stretch.since.max(self.seen_again),
            ends_at: self.share.ends_at().filter(|_| streak.is_none()),
        })
    }

    /// The streak, while it shows that practically everything is bad.
    pub(super) fn outage(&self) -> Option<Stretch> {
        self.streak.as_ref().filter(|streak| streak.is_likely(&self.recent)).map(|streak| streak.stretch)
    }

    pub(super) fn is_refused(&self) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.is_refused)
    }

    /// Whether it had a good event after this time, and after a bad one that still counts.
    pub(super) fn is_mixed_since(&self, since: Micros) -> bool {
        self.earliest().is_some_and(|earliest| self.last_good > earliest.max(since))
    }

    /// Whether it has no trouble, and none seems to be coming.
    pub(super) fn is_well(&self) -> bool {
        self.trouble().is_none() && self.share.suspicious().is_none()
    }

    /// The end of its last fault, if it has had a good event and is well now.
    pub(super) fn well_since(&self) -> Option<Micros> {
        (self.last_good > 0 && self.is_well()).then(|| self.share.faulty_until())
    }

    /// The first bad event that is, or may become, part of a trouble.
    pub(super) fn earliest(&self) -> Option<Micros> {
        self.streak.iter().map(|streak| streak.stretch.since).chain(self.share.earliest()).min()
    }
}
