//! How busy a subject has been lately, and how many of its events were bad.

use serde::{Deserialize, Serialize};

use super::thresholds::{
    HIGHEST_STREAK_SHARE, HISTORY, PACE_MINUTES, RECENT_EVENTS, SHORTEST_STREAK, STREAK_DAYS,
};
use crate::clock::{HOUR, MINUTE, Micros};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Recent {
    /// The time of the last event.
    pub last: Micros,
    bad: f32,
    good: f32,
    /// The events of about the last hour, and the minutes over which they were counted.
    events: f32,
    minutes: f32,
}

impl Recent {
    pub(super) fn add(&mut self, at: Micros, bad: i64, good: i64) {
        self.pass(at);
        self.events += (bad + good) as f32;
        let (bad, good) = (self.bad + bad as f32, self.good + good as f32);
        let scale = (RECENT_EVENTS / (bad + good)).min(1.0);
        (self.bad, self.good) = (bad * scale, good * scale);
    }

    pub(super) fn pass(&mut self, at: Micros) {
        let minutes = (at / MINUTE - self.last / MINUTE) as f32;
        if minutes > 0.0 && self.last > 0 {
            let hour = (HOUR / MINUTE) as f32;
            let fading = (-minutes / hour).exp();
            (self.events, self.minutes) =
                (self.events * fading, self.minutes * fading + hour * (1.0 - fading));
        }
        self.last = self.last.max(at);
    }

    /// How many events usually come in this time.
    pub(super) fn expected(&self, time: Micros) -> i64 {
        (self.events / self.minutes.max(PACE_MINUTES) * time as f32 / MINUTE as f32) as i64
    }

    pub(super) fn share(&self) -> f32 {
        // Some imagined good events keep a short history from looking hopeless.
        self.bad / (self.bad + self.good + HISTORY)
    }

    /// The number of bad events in a row that chance does not explain, if at least this share are bad.
    pub(super) fn unlikely_streak(&self, least_share: f32) -> i64 {
        let share = self.share().max(least_share).min(HIGHEST_STREAK_SHARE);
        let chances = (self.events * 24.0 * STREAK_DAYS).max(1.0);
        ((chances.ln() / -share.ln()).ceil() as i64).max(SHORTEST_STREAK)
    }
}
