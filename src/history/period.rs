//! Which time a look back covers.

use super::Result;
use crate::clock::{Clock, DAY, HOUR, MINUTE, Micros, SKEW, Span};
use crate::event::Routing;
use crate::store::{Reader, View};
use crate::text::time::{Asked, minute_of, whole_minutes};
use crate::verdict::Incident;

/// What to look back on.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub asked: Asked,
    /// The time to judge workers and incidents by.
    pub present: Micros,
    /// This stands in if no worker has ever announced a model.
    pub configured: Option<&'a Routing>,
    /// Whether it comes from the served page, which tells of any period's incidents as they stand now.
    pub is_live: bool,
}

impl Question<'_> {
    pub(super) fn period(self, view: &View<'_>) -> Result<Span> {
        if self.is_live { self.live_period(view) } else { self.report_period(view) }
    }

    /// A report's period is by default the 24 hours up to the store's last event. A worker that starts long after
    /// the last traffic must not push that traffic out of sight.
    fn report_period(self, view: &View<'_>) -> Result<Span> {
        let Self { asked, present, .. } = self;
        let [traffic, workers] = view.last_events(present + SKEW)?;
        let last = traffic.or(workers).filter(|&last| asked.since <= Some(last)).unwrap_or(present);
        let mut span = asked.minutes(DAY, last);
        if asked.until.is_none() {
            let is_near = |&at: &Micros| asked.since.is_some() || at < last + DAY;
            let signs = workers.into_iter().chain(view.last_seen()?.map(|seen| seen.min(present)));
            let later = signs.filter(is_near).chain(view.last_loss(present)?);
            span.end = later.map(|at| minute_of(at) + MINUTE).fold(span.end, Micros::max);
        }
        Ok(span)
    }

    /// The served page's period runs up to now, since a silence is news too, and never further.
    /// By default it starts on the hour, a day before the last event.
    fn live_period(self, view: &View<'_>) -> Result<Span> {
        let Self { asked, present, .. } = self;
        let until = asked.until.unwrap_or(Micros::MAX).min(present + 1);
        let [last, _] = view.last_events(present + SKEW)?;
        let by_default = match asked.until {
            Some(_) => until - DAY,
            None => (last.unwrap_or(present) - DAY) / HOUR * HOUR,
        };
        let since = asked.since.unwrap_or(by_default).clamp(0, present);
        Ok(whole_minutes(&(since..until.max(since + 1))))
    }

    /// Visits the incidents from `since` on. A command tells them as they stood at the end that was asked for.
    pub(super) fn incidents(
        self,
        reader: &Reader,
        since: Micros,
        mut visit: impl FnMut(Incident),
    ) -> Result<()> {
        let [end, now] = [self.asked.until, None]
            .map(|end| whole_minutes(&(since..end.unwrap_or(self.present + SKEW))).end);
        let judged_until = if self.is_live { now } else { end };
        reader.incidents(&(since..judged_until), &Clock::fixed(self.present), self.configured, |incident| {
            if incident.start < end {
                visit(incident);
            }
        })
    }

    /// Whether incidents are told as they stood at the period's end, rather than as they stand now.
    pub(super) fn is_as_of_then(self) -> bool {
        !self.is_live && self.asked.until.is_some_and(|until| until <= minute_of(self.present))
    }
}
