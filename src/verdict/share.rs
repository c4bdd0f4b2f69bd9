//! Whether a lasting share of events are bad, and when that is over.
//!
//! This is Page's CUSUM test. A suspicion adds up how much likelier its events are at a suspected share than at the
//! tolerated one, and is forgotten when that falls to nothing. The same test in reverse ends the fault.

use serde::{Deserialize, Serialize};

use super::stretch::Stretch;
use super::thresholds::{
    CALM, CLEARS, HIGHEST_SHARE, IMAGINED_GOOD, LASTING, RAISES, RELAPSE, Rule, SUSPICIOUS, StreakOf,
};
use crate::clock::Micros;

/// The log of how much likelier these events are at the `high` share than at the `low` one.
fn evidence(low: f32, high: f32, bad: i64, good: i64) -> f32 {
    let weigh = |n: i64, odds: f32| if n == 0 { 0.0 } else { n as f32 * odds.ln() };
    weigh(bad, high / low) + weigh(good, (1.0 - high) / (1.0 - low))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Suspicion {
    suspected: f32,
    score: f32,
    stretch: Stretch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fault {
    /// Every event since it began, also the stray bad ones after `end`.
    all: Stretch,
    /// The last bad event that belongs to it, and the first good one after that.
    end: Micros,
    answered: Option<Micros>,
    /// The evidence that it is over.
    recovery: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Share {
    suspicions: Vec<Suspicion>,
    fault: Option<Box<Fault>>,
    /// When the last fault ended, and the place in [`CALM`] for a relapse.
    last_end: Micros,
    next_calm: u8,
    /// Whether its bad events are failures. If they came in a row they were an outage, which a few answers disprove.
    is_of_failures: bool,
}

impl Share {
    pub(super) fn add_bad(&mut self, rule: &Rule, at: Micros, n: i64) {
        self.is_of_failures = rule.streak != StreakOf::Nothing;
        if let Some(fault) = &mut self.fault {
            fault.all.add_bad(at, n);
            fault.recovery -= fault.evidence(rule, n, 0);
            if fault.recovery <= 0.0 {
                return self.prolong();
            }
        }
        for suspected in rule.suspected {
            let place =
                self.suspicions.iter().position(|suspicion| suspicion.suspected == suspected).unwrap_or_else(
                    || {
                        self.suspicions.push(Suspicion { suspected, score: 0.0, stretch: Stretch::at(at) });
                        self.suspicions.len() - 1
                    },
                );
            self.suspicions[place].score += evidence(rule.tolerated, suspected, n, 0);
            self.suspicions[place].stretch.add_bad(at, n);
        }
    }

    pub(super) fn add_good(&mut self, rule: &Rule, at: Micros, n: i64) {
        if let Some(fault) = &mut self.fault {
            fault.recovery -= fault.evidence(rule, 0, n);
            fault.all.add_good(at, n);
            fault.answered.get_or_insert(at);
        }
        self.suspicions.retain_mut(|suspicion| {
            suspicion.score += evidence(rule.tolerated, suspicion.suspected, 0, n);
            suspicion.stretch.add_good(at, n);
            suspicion.score > 0.0
        });
    }

    /// The strongest suspicion, if it is strong enough for a fault.
    pub(super) fn evident(&self) -> Option<Stretch> {
        self.strongest().filter(|suspicion| suspicion.score >= RAISES).map(|suspicion| suspicion.stretch)
    }

    /// The strongest suspicion, if it may become a fault.
    pub(super) fn suspicious(&self) -> Option<Stretch> {
        self.strongest().filter(|suspicion| suspicion.score >= SUSPICIOUS).map(|suspicion| suspicion.stretch)
    }

    /// The share of bad events, if a fault or a strong suspicion has had good ones among them. Otherwise it is 0.
    pub(super) fn partial(&self) -> f32 {
        let stretch = self.fault().or_else(|| self.suspicious()).filter(|stretch| !stretch.is_total());
        stretch.map_or(0.0, |stretch| stretch.bad as f32 / (stretch.events() + IMAGINED_GOOD) as f32)
    }

    fn strongest(&self) -> Option<&Suspicion> {
        self.suspicions.iter().max_by(|one, other| one.score.total_cmp(&other.score))
    }

    /// Begins a fault with this stretch, or prolongs the one that there is.
    pub(super) fn raise(&mut self, all: Stretch) {
        let fault =
            self.fault.get_or_insert_with(|| Box::new(Fault { all, end: 0, answered: None, recovery: 0.0 }));
        if fault.all.end < all.end {
            fault.all.add_bad(all.end, 0);
        }
        self.prolong();
    }

    fn prolong(&mut self) {
        self.suspicions.clear();
        if let Some(fault) = &mut self.fault {
            (fault.end, fault.answered, fault.recovery) = (fault.all.end, fault.all.answered, 0.0);
        }
    }

    /// When the fault is over if nothing more happens.
    pub(super) fn ends_at(&self) -> Option<Micros> {
        let fault = self.fault.as_deref()?;
        // A quiet route would need days to gather evidence, so after a total failure one answer is enough.
        let is_over = self.is_of_failures && fault.all.good == 0 && fault.all.answered.is_some()
            || fault.recovery >= CLEARS && self.suspicious().is_none();
        is_over.then(|| fault.end + CALM[self.calm(fault)])
    }

    fn calm(&self, fault: &Fault) -> usize {
        if fault.all.since - self.last_end < RELAPSE {
            self.next_calm.into()
        } else {
            let is_brief = self.is_of_failures && fault.all.is_total() && fault.all.length() < LASTING;
            usize::from(!is_brief)
        }
    }

    pub(super) fn end(&mut self) {
        self.suspicions.clear();
        if let Some(fault) = self.fault.take() {
            (self.next_calm, self.last_end) = ((self.calm(&fault) + 1).min(CALM.len() - 1) as u8, fault.end);
        }
    }

    pub(super) fn fault(&self) -> Option<Stretch> {
        self.fault.as_deref().map(|&Fault { all, end, answered, .. }| Stretch { end, answered, ..all })
    }

    /// The last bad event of the present fault, or else of the one before.
    pub(super) fn faulty_until(&self) -> Micros {
        self.fault.as_ref().map_or(self.last_end, |fault| fault.end)
    }

    /// The start of the fault, or of the oldest suspicion that may become one.
    pub(super) fn earliest(&self) -> Option<Micros> {
        self.suspicions
            .iter()
            .map(|suspicion| suspicion.stretch)
            .chain(self.fault())
            .map(|stretch| stretch.since)
            .min()
    }
}

impl Fault {
    /// The evidence that it goes on at its share so far, against half the tolerated one.
    fn evidence(&self, rule: &Rule, bad: i64, good: i64) -> f32 {
        let share = self.all.bad as f32 / (self.all.bad + self.all.good + IMAGINED_GOOD) as f32;
        evidence(rule.tolerated / 2.0, share.clamp(rule.suspected[0], HIGHEST_SHARE), bad, good)
    }
}
