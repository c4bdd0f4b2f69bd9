//! The messages that are on their way to one target, and their retries.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::change::Message;
use super::situation::Situation;
use super::tracker::{Limits, Tracker, has_passed};
use crate::clock::{DAY, HOUR, MINUTE, Micros, SECOND};
use crate::store::{DeliveryError, NotifyFault};
use crate::verdict::{Verdict, WarningCode as Code};

const BEAT_EVERY: Micros = MINUTE;
const MAX_BACK_OFF: Micros = MINUTE;
const MAX_RETRY_AFTER: Micros = HOUR;
/// These statuses find fault with the message itself, so a different one may well be taken.
const REFUSALS: [u16; 3] = [400, 413, 422];
/// One failure that the next attempt mends is no warning.
const FAILING_AFTER: Micros = 5 * SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outbox {
    tracker: Tracker,
    /// It holds one message at most, unless processes that were cut off have added theirs.
    queue: VecDeque<Sending>,
    failure: Option<NotifyFault>,
    beat_at: Micros,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sending {
    message: Message,
    attempts: u32,
    /// When the last attempt began or failed, and how long after that the next may begin.
    last_at: Micros,
    pause: Micros,
    /// The lease under which an attempt is under way.
    lease: Option<u32>,
}

/// Why an attempt failed, and how long the target asked to be left alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Failure {
    pub error: DeliveryError,
    pub retry_after: Option<Micros>,
}

impl From<DeliveryError> for Failure {
    fn from(error: DeliveryError) -> Self {
        Self { error, retry_after: None }
    }
}

impl Outbox {
    /// Makes the next message, if there is news and the last one is out of the way. While the target fails, nothing
    /// piles up: the next message says how things stand by then.
    pub(super) fn observe(&mut self, situation: &Situation, limits: Limits<'_>, now: Micros) {
        let mut situation = std::borrow::Cow::Borrowed(situation);
        if self.failure.is_some() {
            // A target that fails would hear of that only once it is over.
            situation.to_mut().open.remove(<&str>::from(Code::NotifyFailing));
        }
        self.tracker.look(&situation, now);
        let is_refused = matches!(self.failure, Some(NotifyFault { error: DeliveryError::Status(status), .. })
            if REFUSALS.contains(&status));
        let is_hopeless = |first: &Sending| {
            let is_old = now - first.message.timestamp.timestamp_micros() > DAY;
            first.attempts > 2 && first.lease.is_none() && (is_refused || is_old)
        };
        if !self.queue.front().is_none_or(is_hopeless) {
            return;
        }
        if let Some(message) = self.tracker.compose(&situation, limits, now) {
            self.push(message);
        }
        if self.queue.len() > 1
            && let Some(Sending { message: lost, .. }) = self.queue.pop_front()
        {
            self.tracker.heard(&lost, now);
            self.queue[0].message.omitted += lost.omitted + lost.changes.len();
        }
    }

    /// Queues a heartbeat if one is due. A beat that is late must not go out once the gateway is unwell.
    pub(super) fn beat(&mut self, situation: &Situation, now: Micros) {
        if !situation.is_up || situation.verdict == Verdict::Critical {
            self.queue.clear();
        } else if self.queue.is_empty() && has_passed(self.beat_at, BEAT_EVERY - 2 * SECOND, now) {
            self.beat_at = now;
            self.push(Message::new(format!("beat-{now}"), situation.verdict, Vec::new(), now));
        }
    }

    fn push(&mut self, message: Message) {
        self.queue.push_back(Sending { message, attempts: 0, last_at: 0, pause: 0, lease: None });
    }

    /// Begins an attempt, if one is due, and keeps other processes from it for `timeout`. The caller has no attempt
    /// under way, so one that was begun under a `lease` that it now holds has ended with its process.
    pub(super) fn claim(&mut self, lease: Option<u32>, timeout: Micros, now: Micros) -> Option<Message> {
        let first = self.queue.front_mut()?;
        if (lease.is_none() || first.lease != lease) && !has_passed(first.last_at, first.pause, now) {
            return None;
        }
        (first.last_at, first.pause, first.lease) = (now, timeout, lease);
        Some(first.message.clone())
    }

    /// Notes how an attempt at the message `id` ended.
    pub(super) fn finish(&mut self, id: &str, outcome: Result<(), Failure>, now: Micros) {
        let Some(first) = self.queue.front_mut().filter(|first| first.message.id == id) else { return };
        let Err(Failure { error, retry_after }) = outcome else {
            self.tracker.heard(&first.message, now);
            self.failure = None;
            self.queue.pop_front();
            return;
        };
        let since = self.failure.map_or(first.last_at, |failure| failure.since);
        self.failure = Some(NotifyFault { since, error });
        let back_off = (SECOND << first.attempts.min(16)).min(MAX_BACK_OFF);
        first.pause = back_off.max(retry_after.unwrap_or(0).min(MAX_RETRY_AFTER));
        (first.attempts, first.last_at, first.lease) = (first.attempts.saturating_add(1), now, None);
    }

    /// Takes in what a process told, or has yet to deliver, from the time when it was cut off.
    pub(super) fn merge(&mut self, alone: Self) {
        self.tracker.merge(alone.tracker);
        for sending in alone.queue.into_iter().filter(|sending| !sending.message.changes.is_empty()) {
            self.queue.retain(|known| known.message.id != sending.message.id);
            self.queue.push_back(sending);
        }
    }

    /// The failure that `notify_failing` warns of, if it has lasted.
    pub(super) fn fault(&self, now: Micros) -> Option<NotifyFault> {
        self.failure.filter(|failure| has_passed(failure.since, FAILING_AFTER, now))
    }
}
