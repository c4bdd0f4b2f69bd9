//! Reads the counts of a period, from whichever table covers each part of it.

use std::ops::Range;

use rusqlite::Row;

use super::view::View;
use crate::clock::{HOUR, MINUTE, Micros, Span};
use crate::counts::{Tally, WorkerTally};
use crate::store::Result;
use crate::store::schema::counts::{
    Coverage, HOUR_COLUMNS, HourTally, MINUTE_COLUMNS, MINUTES_PER_HOUR, WORKER_COLUMNS, add_worker_row,
    read_minute, read_total,
};

type ReadRow = fn(&Row<'_>, &mut Tally) -> rusqlite::Result<(i64, i64)>;

/// A series' count in a minute that only `_hours` still has.
struct DroppedMinute {
    minute: i64,
    series: i64,
    n: i64,
    /// The whole hour's measures, which go with the series' first minute.
    measures: Option<Box<Tally>>,
}

impl View<'_> {
    /// Visits each series' tally of each minute in a span of whole minutes, oldest minute first.
    /// Where only an hour's measures are left, they come with the series' first minute in that hour.
    pub(crate) fn minutes(&self, span: &Span, mut visit: impl FnMut(Micros, i64, &Tally)) -> Result<()> {
        self.each_minute(span.start / MINUTE..span.end / MINUTE, read_minute, &mut visit)
    }

    /// Visits only the counts and measures of [`minutes`](Self::minutes). For a `step` of an hour or more,
    /// whole hours come as one tally.
    pub(crate) fn totals(
        &self,
        span: &Span,
        step: Micros,
        mut visit: impl FnMut(Micros, i64, &Tally),
    ) -> Result<()> {
        let (start, end) = (span.start / MINUTE, span.end / MINUTE);
        let merged = Coverage::read(self.sql)?.merged.min(end);
        let hours = (start + MINUTES_PER_HOUR - 1) / MINUTES_PER_HOUR..merged / MINUTES_PER_HOUR;
        if step < HOUR || hours.is_empty() {
            return self.each_minute(start..end, read_total, &mut visit);
        }
        self.each_minute(start..hours.start * MINUTES_PER_HOUR, read_total, &mut visit)?;
        let mut tally = Tally::default();
        self.each_row(&hours_query(), &hours, |row| {
            read_total(row, &mut tally).map(|(hour, series)| visit(hour * HOUR, series, &tally))
        })?;
        self.each_minute(hours.end * MINUTES_PER_HOUR..end, read_total, &mut visit)
    }

    /// Visits each worker's tally of each minute in a span, oldest minute first. A mirror has hosts in their place.
    /// The name is empty for events that named no worker. Minutes that are older than the details have none.
    pub(crate) fn worker_minutes(
        &self,
        span: &Span,
        mut visit: impl FnMut(Micros, &str, WorkerTally),
    ) -> Result<()> {
        let query = format!(
            "SELECT {WORKER_COLUMNS} FROM _worker_minutes WHERE minute >= ? AND minute < ? ORDER BY minute"
        );
        self.each_row(&query, &(span.start / MINUTE..span.end / MINUTE), |row| {
            let mut tally = WorkerTally::default();
            add_worker_row(row, &mut tally)?;
            visit(row.get::<_, i64>(3)? * MINUTE, row.get_ref(4)?.as_str()?, tally);
            Ok(())
        })
    }

    /// The span from the first minute with a count to the end of the last one.
    pub(crate) fn counted(&self) -> Result<Option<Span>> {
        // The first pair of an hour's row holds its first minute, and the last pair its last.
        let edge = |end: &str, pair: i32| -> Result<[Option<i64>; 2]> {
            Ok([
                self.number(&format!("SELECT {end}(minute) FROM _minutes"))?,
                self.number(&format!(
                    "SELECT {end}(hour * 60 + unicode(substr(minutes, {pair})) - 1) FROM _hours
                     WHERE hour = (SELECT {end}(hour) FROM _hours)"
                ))?,
            ])
        };
        let (first, last) =
            (edge("min", 1)?.into_iter().flatten().min(), edge("max", -2)?.into_iter().flatten().max());
        Ok(first.zip(last).map(|(first, last)| first * MINUTE..(last + 1) * MINUTE))
    }

    fn each_minute(
        &self,
        minutes: Range<i64>,
        read: ReadRow,
        visit: &mut impl FnMut(Micros, i64, &Tally),
    ) -> Result<()> {
        let dropped = Coverage::read(self.sql)?.dropped;
        self.each_dropped_minute(minutes.start..minutes.end.min(dropped), visit)?;
        let query = format!(
            "SELECT {} FROM _minutes WHERE minute >= ? AND minute < ? ORDER BY minute",
            *MINUTE_COLUMNS
        );
        let mut tally = Tally::default();
        self.each_row(&query, &(minutes.start.max(dropped)..minutes.end), |row| {
            read(row, &mut tally).map(|(minute, series)| visit(minute * MINUTE, series, &tally))
        })
    }

    fn each_dropped_minute(
        &self,
        minutes: Range<i64>,
        visit: &mut impl FnMut(Micros, i64, &Tally),
    ) -> Result<()> {
        if minutes.is_empty() {
            return Ok(());
        }
        // An hour's rows come by series, and must be visited by minute.
        let mut counts = Vec::<DroppedMinute>::new();
        let mut flush = |counts: &mut Vec<DroppedMinute>| {
            counts.sort_by_key(|count| count.minute);
            for count in counts.drain(..).filter(|count| minutes.contains(&count.minute)) {
                let measures = count.measures.map(|measures| *measures).unwrap_or_default();
                visit(count.minute * MINUTE, count.series, &Tally { n: count.n, ..measures });
            }
        };
        let hours = minutes.start / MINUTES_PER_HOUR..(minutes.end - 1) / MINUTES_PER_HOUR + 1;
        self.each_row(&hours_query(), &hours, |row| {
            let (start, series) = (row.get::<_, i64>(0)? * MINUTES_PER_HOUR, row.get(1)?);
            if counts.first().is_some_and(|count| count.minute < start) {
                flush(&mut counts);
            }
            let mut hour = HourTally::default();
            hour.add_row(row)?;
            let mut measures = Some(Box::new(hour.measures));
            for (minute, n) in hour.minutes.iter() {
                counts.push(DroppedMinute {
                    minute: start + i64::from(minute),
                    series,
                    n,
                    measures: measures.take(),
                });
            }
            Ok(())
        })?;
        flush(&mut counts);
        Ok(())
    }

    fn each_row(
        &self,
        query: &str,
        range: &Range<i64>,
        mut visit: impl FnMut(&Row<'_>) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut query = self.sql.prepare_cached(query)?;
        let mut rows = query.query([range.start, range.end])?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

fn hours_query() -> String {
    format!("SELECT {} FROM _hours WHERE hour >= ? AND hour < ? ORDER BY hour", *HOUR_COLUMNS)
}
