//! The newest single errors of a period, a page at a time.

use crate::clock::Span;
use crate::diagnostic::Diagnostic;
use crate::event::{Field, Kind, OwnedKey, UNAVAILABLE};
use crate::history::Result;
use crate::history::scan::{Scan, Source};
use crate::history::subject::Subject;
use crate::store::{EventTable, Listing, Moment};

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

/// One bar of the period.
pub(super) struct Stretch {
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
    /// The counts tell which stretches have any, so the others are never read.
    pub(super) fn read(
        scan: &Scan<'_>,
        focus: Subject<'_>,
        stretches: &[Stretch],
        before: Option<Moment>,
    ) -> Result<Self> {
        let mut errors =
            Self { counted: stretches.iter().map(|stretch| stretch.wanted).sum(), ..Self::default() };
        let mut budget = MAX_ROWS_READ;
        for Stretch { span, all, .. } in stretches.iter().rev().filter(|stretch| stretch.wanted > 0) {
            let end = Moment { at: span.end, seq: -1 };
            if before.is_some_and(|before| before.at < span.start) {
                continue;
            }
            if budget <= 0 && !errors.rows.is_empty() {
                errors.older = Some(end);
                break;
            }
            budget -= all;
            let wants_key = &|key: &OwnedKey| {
                is_listed(key)
                    && focus.has(&Source { index: 0, series: 0, key, meant: scan.meant(span.start, key) })
            };
            let tables = &[EventTable::Errors, EventTable::Unanswered];
            let listing = Listing {
                tables,
                span: span.clone(),
                limit: None,
                wants_key,
                worker: None,
                client: None,
                status: None,
            };
            scan.reader.list_backwards(&listing, before.map_or(end, |before| before.min(end)), |event| {
                if errors.rows.len() == PAGE_ROWS {
                    errors.older = errors.rows.last().map(|row| row.moment);
                    return false;
                }
                errors.rows.push(ErrorRow {
                    moment: event.moment,
                    worker: event.worker.map(Into::into),
                    client: event.client.map(Into::into),
                    key: event.key.clone(),
                    diagnostic: (event.key.kind == Kind::Error).then(|| event.diagnostic()),
                    duration_ms: event.numbers.get(Field::DurationMs),
                });
                true
            })?;
            if errors.older.is_some() {
                break;
            }
        }
        Ok(errors)
    }
}
