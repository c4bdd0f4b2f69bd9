//! How often the writer thread commits.

use std::time::{Duration, Instant};

/// The time between two commits while events flow.
const INTERVAL: Duration = Duration::from_millis(7);
/// A busy worker commits less often, since its processor is better spent on requests. A commit costs about 0.1 ms.
const BUSY_INTERVAL: Duration = Duration::from_millis(50);
/// Keeps the writer out of step with a host's own timers, whose calls would meet it at the queue every time.
const JITTER: Duration = Duration::from_millis(1);
/// A worker is busy above this many events in one window: 1,600 a second.
const BUSY_EVENTS: usize = 400;
const WINDOW: Duration = Duration::from_millis(250);
/// After this long with no event the thread parks, and then wakes this often to look after the store.
pub(super) const IDLE: Duration = Duration::from_secs(1);

pub(super) struct Pace {
    last_take: Instant,
    last_event: Option<Instant>,
    window_start: Instant,
    in_window: usize,
    is_busy: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { last_take: now, last_event: None, window_start: now, in_window: 0, is_busy: false }
    }

    pub(super) fn took(&mut self, events: usize) {
        self.last_take = Instant::now();
        if events > 0 {
            self.last_event = Some(self.last_take);
        }
        self.in_window += events;
        if self.last_take - self.window_start >= WINDOW {
            self.is_busy = self.in_window > BUSY_EVENTS;
            (self.window_start, self.in_window) = (self.last_take, 0);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.last_event.is_none_or(|last| last.elapsed() > IDLE)
    }

    /// Upkeep that is waiting gets the short interval.
    pub(super) fn until_next(&self, has_upkeep: bool) -> Duration {
        let interval = if self.is_busy && !has_upkeep { BUSY_INTERVAL } else { INTERVAL };
        interval.saturating_sub(self.last_take.elapsed() + JITTER.mul_f32(fastrand::f32()))
    }
}
