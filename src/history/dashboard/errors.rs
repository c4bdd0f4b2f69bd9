//! The newest single errors of a period, a page at a time.

use crate::clock::Span;
use crate::diagnostic::Diagnostic;
use crate::event::{Field, Kind, OwnedKey, UNAVAILABLE};
use crate::health::Health;
use crate::history::Result;
use crate::history::scan::{Scan, Source};
use crate::history::subject::Subject;
use crate::store::{EventTable, Listing, Moment, Reader, StoreError};

const PAGE_ROWS: usize = 50;
/// A page gives up on a rare match after so many bars' worth of other rows.
const MAX_ROWS_READ: i64 = 200_000;

pub(crate) struct ErrorRow {
    pub moment: Moment,
    pub worker: Option<String>,
    pub client: Option<String>,
    pub key: OwnedKey,
    /// `None` for a request that went unanswered with no call.
    pub diagnostic: Option<Diagnostic>,
    pub duration_ms: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Errors {
    /// Newest first.
    pub rows: Vec<ErrorRow>,
    /// How many the period has by its counts, which outlive the rows.
    pub counted: i64,
    /// Where the next page starts, if there may be one.
    pub older: Option<Moment>,
}

/// How many errors one bar of the period has.
pub(super) struct BarErrors {
    pub span: Span,
    /// The errors to list, and all the rows that listing them passes over.
    pub wanted: i64,
    pub all: i64,
}

/// An unanswered request is listed only if no failed call stands for it.
pub(super) fn is_listed(key: &OwnedKey) -> bool {
    let had_no_model = key.kind == Kind::Unanswered && key.reason.as_deref() == Some(UNAVAILABLE);
    key.kind == Kind::Error || had_no_model || key.gateway_reason().is_some()
}

impl Errors {
    /// The counts tell which bars have any, so the others are never read.
    pub(super) fn read(
        scan: &Scan<'_>,
        fleet: Option<&Health>,
        focus: Subject<'_>,
        bars: &[BarErrors],
        before: Option<Moment>,
    ) -> Result<Self> {
        let counted = bars.iter().map(|bar| bar.wanted).sum();
        let is_left = |bar: &&BarErrors| bar.wanted > 0 && before.is_none_or(|it| it.at >= bar.span.start);
        let bars: Vec<_> = bars.iter().filter(is_left).collect();
        let [Some(first), Some(last)] = [bars.first(), bars.last()] else {
            return Ok(Self { counted, ..Self::default() });
        };
        let wants_key = &|key: &OwnedKey| {
            let meant = scan.meant(last.span.start, key);
            is_listed(key) && focus.has(&Source { index: 0, series: 0, key, meant })
        };
        let listing = |span| Listing {
            tables: &[EventTable::Errors, EventTable::Unanswered],
            span,
            limit: Some(2 * PAGE_ROWS),
            wants_key,
            worker: None,
            client: None,
            status: None,
        };
        let (mut errors, mut budget) = (Self { counted, ..Self::default() }, MAX_ROWS_READ);
        for BarErrors { span, all, .. } in bars.iter().rev() {
            if budget <= 0 && !errors.rows.is_empty() {
                errors.older = Some(Moment { at: span.end, seq: -1 });
            }
            if errors.older.is_some() {
                return Ok(errors);
            }
            budget -= all;
            errors.fill(scan.reader, &listing(span.clone()), before)?;
        }
        // A mirror has only a fleet's newest events.
        if let Some(fleet) = fleet.filter(|_| errors.older.is_none() && (errors.rows.len() as i64) < counted)
        {
            let listing = listing(
                first.span.start
                    ..before.map_or(last.span.end, |it| last.span.end.min(it.at.saturating_add(1))),
            );
            if let Some((reader, _folder)) = fleet.listed(&listing).map_err(|_| StoreError::Timeout)? {
                errors.rows.clear();
                errors.fill(&reader, &listing, before)?;
            }
        }
        Ok(errors)
    }

    /// Adds rows, newest first, until the page is full.
    fn fill(&mut self, reader: &Reader, listing: &Listing<'_>, before: Option<Moment>) -> Result<()> {
        reader.list_backwards(listing, before.unwrap_or(Moment { at: listing.span.end, seq: -1 }), |event| {
            if self.rows.len() == PAGE_ROWS {
                self.older = self.rows.last().map(|row| row.moment);
                return false;
            }
            self.rows.push(ErrorRow {
                moment: event.moment,
                worker: event.worker.map(Into::into),
                client: event.client.map(Into::into),
                key: event.key.clone(),
                diagnostic: (event.key.kind == Kind::Error).then(|| event.diagnostic()),
                duration_ms: event.numbers.get(Field::DurationMs),
            });
            true
        })
    }
}
