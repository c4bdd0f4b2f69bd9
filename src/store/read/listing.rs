//! Single events, read a page at a time so that a slow consumer never pins the WAL.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;
use rusqlite::OptionalExtension;

use super::reader::Reader;
use super::view::View;
use crate::clock::{HOUR, MINUTE, Micros};
use crate::diagnostic::Diagnostic;
use crate::event::{Numbers, OwnedKey};
use crate::store::fleet::rows::SingleEvent;
use crate::store::schema::diagnostic;
use crate::store::schema::series::{Moment, Series};
use crate::store::schema::tables::{EventTable, Values};
use crate::store::{Result, StoreError};
use crate::text::time::minute_of;

const PAGE_ROWS: usize = 4096;

/// Which events to list.
pub(crate) struct Listing<'a> {
    pub tables: &'a [EventTable],
    pub span: Range<Micros>,
    /// Keeps only the newest so many.
    pub limit: Option<usize>,
    pub wants_key: &'a dyn Fn(&OwnedKey) -> bool,
    pub worker: Option<&'a str>,
    pub client: Option<&'a str>,
    pub status: Option<u16>,
}

pub(crate) struct Listed<'a> {
    pub moment: Moment,
    pub worker: Option<&'a str>,
    pub key: &'a OwnedKey,
    pub client: Option<&'a str>,
    pub numbers: Numbers,
    packed: i64,
}

/// Where a listing has got to.
struct Cursor<'a> {
    reader: &'a Reader,
    listing: &'a Listing<'a>,
    store_id: String,
    /// Later commits are left out, so that the listing ends and its limit holds.
    end_seq: i64,
    /// The rows still to read lie strictly between these.
    bounds: [Moment; 2],
    /// A series that is not wanted has `None` for its key.
    keys: HashMap<i64, Option<OwnedKey>>,
    workers: HashMap<i64, Option<String>>,
}

struct PageRow {
    moment: Moment,
    series: i64,
    worker: i64,
    client: Option<String>,
    values: Values,
}

impl Reader {
    /// Visits the events that were committed before the call, oldest first.
    pub(crate) fn list<E: From<StoreError>>(
        &self,
        listing: &Listing<'_>,
        visit: impl FnMut(Listed<'_>) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut cursor = self.cursor(listing)?;
        let [mut first, end] = cursor.bounds;
        if let Some(mut left) = listing.limit {
            cursor.walk(true, |event| {
                (first, left) = (Moment { seq: event.moment.seq - 1, ..event.moment }, left - 1);
                Result::<_>::Ok(left > 0)
            })?;
            cursor.bounds = [first, end];
        }
        cursor.walk(false, visit)
    }

    /// Visits the events before a moment, newest first, for as long as `visit` says so.
    pub(crate) fn list_backwards(
        &self,
        listing: &Listing<'_>,
        before: Moment,
        mut visit: impl FnMut(Listed<'_>) -> bool,
    ) -> Result<()> {
        let mut cursor = self.cursor(listing)?;
        cursor.bounds[1] = cursor.bounds[1].min(before);
        cursor.walk(true, |event| Ok(visit(event)))
    }

    fn cursor<'a>(&'a self, listing: &'a Listing<'a>) -> Result<Cursor<'a>> {
        let (store_id, end_seq) =
            self.view(|view| Result::<_>::Ok((view.metadata.id.clone(), view.metadata.seq)))?;
        let bounds = [listing.span.start, listing.span.end].map(|at| Moment { at, seq: -1 });
        let (keys, workers) = Default::default();
        Ok(Cursor { reader: self, listing, store_id, end_seq, bounds, keys, workers })
    }
}

impl Cursor<'_> {
    /// Goes on for as long as `visit` says so.
    fn walk<E: From<StoreError>>(
        &mut self,
        backwards: bool,
        mut visit: impl FnMut(Listed<'_>) -> Result<bool, E>,
    ) -> Result<(), E> {
        loop {
            let page = self.reader.view(|view| self.page(view, backwards))?;
            for &PageRow {
                moment,
                series,
                worker,
                values: Values { diagnostic: packed, numbers },
                ref client,
            } in &page
            {
                let Some(key) = &self.keys[&series] else { continue };
                let event = Listed {
                    moment,
                    worker: self.workers[&worker].as_deref(),
                    key,
                    client: client.as_deref(),
                    numbers,
                    packed,
                };
                let is_wanted = moment.seq < self.end_seq
                    && self.listing.wants_details(event.worker, event.client, packed);
                if is_wanted && !visit(event)? {
                    return Ok(());
                }
            }
            let Some(&PageRow { moment: reached, .. }) = page.get(PAGE_ROWS - 1) else { return Ok(()) };
            self.bounds[usize::from(backwards)] = reached;
        }
    }

    /// Filters are left out of the query, so that no view lasts long however rare the matches.
    fn page(&mut self, view: &View<'_>, backwards: bool) -> Result<Vec<PageRow>> {
        if view.metadata.id != self.store_id {
            return Err(StoreError::Replaced);
        }
        let select = |&details: &EventTable| {
            let (table, client, columns) = (details.name(), details.select_client(), details.select_all());
            format!(
                "SELECT at_us, seq, series, worker, {client}, {columns} FROM {table}
                 WHERE (at_us, seq) > (?1, ?2) AND (at_us, seq) < (?3, ?4)"
            )
        };
        let tables = self.listing.tables.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        let order = if backwards { "DESC" } else { "ASC" };
        let mut query = view
            .sql
            .prepare_cached(&format!("{tables} ORDER BY at_us {order}, seq {order} LIMIT {PAGE_ROWS}"))?;
        let [after, before] = self.bounds;
        let rows = query.query_map([after.at, after.seq, before.at, before.seq], |row| {
            let moment = Moment { at: row.get(0)?, seq: row.get(1)? };
            Ok(PageRow {
                moment,
                series: row.get(2)?,
                worker: row.get(3)?,
                client: row.get(4)?,
                values: Values::from_row(row, 5)?,
            })
        })?;
        let page: Vec<PageRow> = rows.collect::<rusqlite::Result<_>>()?;

        // An id can pass to another name once its rows are pruned.
        self.keys.clear();
        self.workers.clear();
        let mut name = view.sql.prepare_cached("SELECT name FROM _worker_names WHERE id = ?")?;
        for &PageRow { series: series_id, worker: worker_id, .. } in &page {
            if let Entry::Vacant(entry) = self.keys.entry(series_id) {
                let key = Series::key_of(view.sql, series_id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
                entry.insert(Some(key).filter(self.listing.wants_key));
            }
            if let Entry::Vacant(entry) = self.workers.entry(worker_id) {
                entry.insert(name.query_row([worker_id], |row| row.get(0)).optional()?);
            }
        }
        Ok(page)
    }
}

impl Listed<'_> {
    /// An error's diagnostic, without the reason and the tags, which the key gives.
    pub(crate) fn diagnostic(&self) -> Diagnostic {
        diagnostic::unpack(self.packed)
    }
}

impl Listing<'_> {
    /// Whether the listing would show this event of a fleet, if it had no limit.
    pub(crate) fn wants(&self, key: &OwnedKey, event: &SingleEvent) -> bool {
        self.span.contains(&event.at)
            && (self.wants_key)(key)
            && self.wants_details(event.worker.as_deref(), event.client.as_deref(), event.values.diagnostic)
    }

    fn wants_details(&self, worker: Option<&str>, client: Option<&str>, packed: i64) -> bool {
        self.worker.is_none_or(|wanted| worker == Some(wanted))
            && self.client.is_none_or(|wanted| client == Some(wanted))
            && self.status.is_none_or(|wanted| diagnostic::status(packed) == Some(wanted))
    }

    /// How many rows the listing would have at least if no details were gone. It is 0 if none are, or if that is unknown.
    pub(crate) fn counted_at_least(&self, reader: &Reader, first_seq: i64) -> Result<i64> {
        let is_countable = self.worker.is_none() && self.client.is_none() && self.status.is_none();
        let (counted_span, mut series) = reader.view(|view| {
            let is_in_doubt = is_countable && !view.has_all_details()?;
            Result::<_>::Ok((view.counted()?.filter(|_| is_in_doubt), view.series()?))
        })?;
        let Some(counted_span) = counted_span else { return Ok(0) };
        let all_series = series.len();
        series.retain(|_, series| {
            self.tables.contains(&EventTable::of(&series.key)) && (self.wants_key)(&series.key)
        });
        let mut rest = minute_of(self.span.start + MINUTE - 1).max(counted_span.start)
            ..minute_of(self.span.end).min(counted_span.end);
        let (mut counted, mut last_seq) = (0, first_seq);
        while !rest.is_empty() {
            (rest.start, last_seq) = reader.view(|view| {
                let piece = view.first_piece(&rest, HOUR, all_series)?;
                view.totals(&piece, HOUR, |_, id, tally| {
                    counted += if series.contains_key(&id) { tally.n } else { 0 }
                })?;
                Result::<_>::Ok((piece.end, view.metadata.seq))
            })?;
        }
        // Whatever was committed since the listing began may be among the counts.
        Ok(counted - (last_seq - first_seq))
    }
}
