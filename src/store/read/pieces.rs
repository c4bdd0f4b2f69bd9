//! Sizes the reads of a long period, so that no transaction pins the WAL for long.

use super::view::View;
use crate::clock::{HOUR, MINUTE, Micros, Span};
use crate::store::Result;
use crate::store::schema::counts::{Coverage, MINUTES_PER_HOUR};

/// One transaction reads at most this many rows of counts, which takes some tens of milliseconds.
const PIECE_ROWS: i64 = 100_000;
const FEW_ROWS: i64 = 50_000;

impl View<'_> {
    /// The start of `span` that is short enough for one view, even if all of so many series have a row at each `step`.
    pub(crate) fn first_piece(&self, span: &Span, step: Micros, series: usize) -> Result<Span> {
        let steps = (PIECE_ROWS / series.max(1) as i64).max(1);
        let merged = Coverage::read(self.sql)?.merged / MINUTES_PER_HOUR * HOUR;
        let end = match span.start % HOUR {
            0 if step >= HOUR && span.start < merged && span.start + HOUR <= span.end => {
                (span.start + steps * HOUR).min(merged).min(span.end / HOUR * HOUR)
            }
            // Ending on an hour lets the next piece use whole hours.
            _ if step >= HOUR && span.start < merged => {
                (span.start + steps * MINUTE).min((span.start / HOUR + 1) * HOUR)
            }
            _ => span.start + steps * MINUTE,
        };
        Ok(span.start..end.min(span.end))
    }

    /// Whether a span has so few counts that reading it by the minute is quick.
    pub(crate) fn has_few_counts(&self, span: &Span) -> Result<bool> {
        let (start, end, dropped) =
            (span.start / MINUTE, span.end / MINUTE, Coverage::read(self.sql)?.dropped);
        let mut minutes = self.sql.prepare_cached(
            "SELECT count(*) FROM (SELECT 1 FROM _minutes WHERE minute >= ? AND minute < ? LIMIT ?)",
        )?;
        let mut left = FEW_ROWS - minutes.query_one([start, end, FEW_ROWS], |row| row.get::<_, i64>(0))?;
        let mut hours =
            self.sql.prepare_cached("SELECT length(minutes) / 2 FROM _hours WHERE hour >= ? AND hour < ?")?;
        let mut rows = hours.query([start, end.min(dropped)].map(|minute| minute / MINUTES_PER_HOUR))?;
        while left > 0
            && let Some(row) = rows.next()?
        {
            left -= row.get::<_, i64>(0)?;
        }
        Ok(left > 0)
    }
}
