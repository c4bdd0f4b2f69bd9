//! Finds the store's series and names for a batch's events, and settles which model each request was meant for.

use std::cmp::Reverse;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::access::optional;
use super::batch::{Batch, BatchCount, BatchRow};
use super::interner::SeriesInterner;
use super::names::{StoredName, store_name};
use crate::clock::{MINUTE, Micros};
use crate::counts::{Tally, WorkerTally};
use crate::event::{Kind, SeriesKey};
use crate::store::Result;
use crate::store::read::view::View;
use crate::store::schema::series::Moment;
use crate::store::schema::tables::{EventTable, NameTable, Values};
use crate::verdict::Defaults;

/// A batch, with the store's ids for all that it names.
pub(crate) struct Placed<'a> {
    batch: &'a Batch,
    first_seq: i64,
    places: Places,
    /// The id of each settled series, and the table for its rows.
    series: Vec<(i64, EventTable)>,
    workers: Vec<Option<StoredName<'a>>>,
    clients: Vec<Option<StoredName<'a>>>,
}

/// One series' tally of one minute.
pub(crate) struct SeriesMinute<T = Tally> {
    pub minute: i64,
    pub series: i64,
    pub tally: T,
}

/// One worker's tally of one minute.
pub(super) struct WorkerMinute<'a> {
    pub minute: i64,
    /// The name is empty for events that name no worker.
    pub worker: &'a str,
    pub tally: &'a WorkerTally,
}

/// One event, ready to insert.
pub(crate) struct PlacedRow<'a> {
    pub moment: Moment,
    pub series: i64,
    pub worker: Option<StoredName<'a>>,
    pub client: Option<StoredName<'a>>,
    pub values: &'a Values,
}

/// Which settled series each of a batch's own became. A change of config makes that differ by the minute.
#[derive(Default)]
struct Places {
    usual: Vec<Option<usize>>,
    by_minute: HashMap<(usize, i64), usize>,
}

impl Places {
    fn set(&mut self, series: usize, minute: i64, place: usize) {
        if *self.usual[series].get_or_insert(place) != place {
            self.by_minute.insert((series, minute), place);
        }
    }

    #[inline]
    fn get(&self, series: usize, minute: i64) -> usize {
        self.by_minute.get(&(series, minute)).copied().or(self.usual[series]).unwrap_or_default()
    }
}

/// The models that workers announced for a batch's minutes.
#[derive(Default)]
struct AnnouncedModels {
    defaults: Defaults,
    first: Option<Micros>,
}

impl AnnouncedModels {
    fn read(view: &View<'_>, batch: &Batch) -> Result<Self> {
        let unsettled = batch.minutes().filter(|count| is_unsettled(batch.key(count.series)));
        let minutes = unsettled.map(|count| count.minute);
        let Some((start, end)) = minutes.clone().min().zip(minutes.max()) else { return Ok(Self::default()) };
        let defaults = view.defaults(&(start * MINUTE..(end + 1) * MINUTE), None)?;
        Ok(Self { defaults, first: view.first_announcement()? })
    }

    /// Where no chain had been announced yet, the key is left for readers, who may know the config.
    fn settle<'a>(&'a self, key: SeriesKey<'a>, minute: i64) -> SeriesKey<'a> {
        let (start, end) = (minute * MINUTE, (minute + 1) * MINUTE);
        let is_known = is_unsettled(key)
            && self.first.is_some_and(|first| first < end)
            && self.defaults.chain(end - 1, key.route).is_some();
        if is_known { SeriesKey { requested_model_id: self.defaults.meant(start, key), ..key } } else { key }
    }
}

fn is_unsettled(key: SeriesKey<'_>) -> bool {
    key.kind != Kind::Error && key.requested_model_id.is_none()
}

impl<'a> Placed<'a> {
    /// Events that name no worker get `own_name`.
    pub(crate) fn new(
        view: &View<'_>,
        batch: &'a Batch,
        first_seq: i64,
        own_name: Option<&'a str>,
        now: Micros,
    ) -> Result<Self> {
        let announced = optional(view.sql, || AnnouncedModels::read(view, batch))?;
        let mut places = Places { usual: vec![None; batch.series.len()], ..Places::default() };
        let mut keys = IndexSet::<SeriesKey<'_>, RandomState>::default();
        for BatchCount { series, minute, .. } in batch.minutes() {
            let key = announced.settle(batch.key(series), minute);
            places.set(series, minute, keys.insert_full(key).0);
        }
        let mut interner = SeriesInterner::new(view.sql, now);
        let series = keys.iter().map(|&key| Ok((interner.id(key)?, EventTable::of(&key))));

        let store = |names, text: Option<&'a str>| {
            text.map(|text| store_name(view.sql, names, text, now)).transpose()
        };
        let workers = batch.workers.iter().map(|(name, activity)| {
            let name = if name.is_empty() { own_name } else { Some(&**name) };
            store(NameTable::Workers, name.filter(|_| activity.has_rows))
        });
        let mut placed = Self {
            batch,
            first_seq,
            series: series.collect::<Result<_>>()?,
            workers: workers.collect::<Result<_>>()?,
            clients: vec![None; batch.clients.len()],
            places,
        };
        // Only the clients of rows that keep one are stored.
        let named =
            EventTable::ALL.into_iter().filter(|table| table.has_client() && !batch.clients.is_empty());
        let mut used: Vec<_> =
            named.flat_map(|table| placed.batch_rows(table)).filter_map(BatchRow::client).collect();
        used.sort_unstable();
        used.dedup();
        for client in used {
            placed.clients[client] = store(NameTable::Clients, Some(&batch.clients[client]))?;
        }
        Ok(placed)
    }

    /// The counts, in which a minute and series may come twice.
    pub(crate) fn minutes(&self) -> impl Iterator<Item = SeriesMinute<&'a Tally>> {
        let minutes = self.batch.minutes();
        minutes.map(|BatchCount { series, minute, tally }| SeriesMinute {
            minute,
            series: self.series[self.places.get(series, minute)].0,
            tally,
        })
    }

    pub(super) fn worker_minutes(&self) -> impl Iterator<Item = WorkerMinute<'a>> {
        self.batch.worker_minutes.iter().map(|(&(worker, minute), tally)| WorkerMinute {
            minute,
            worker: self.workers[worker].map_or("", |name| name.text),
            tally,
        })
    }

    pub(crate) fn rows(&self, table: EventTable) -> impl Iterator<Item = PlacedRow<'a>> {
        self.batch_rows(table).map(|row| PlacedRow {
            moment: Moment { at: row.at, seq: self.first_seq + i64::from(row.number) },
            series: self.series_of(row).0,
            worker: self.workers[usize::from(row.worker)],
            client: row.client().and_then(|client| self.clients[client]),
            values: &row.values,
        })
    }

    /// An answer turns out to be a fallback if another model was meant.
    fn batch_rows(&self, table: EventTable) -> impl Iterator<Item = &'a BatchRow> {
        let settled = if table == EventTable::Fallbacks { self.batch.rows(EventTable::Answers) } else { &[] };
        let rows = self.batch.rows(table).iter().chain(settled).map(|Reverse(row)| row);
        rows.filter(move |row| self.series_of(row).1 == table)
    }

    #[inline]
    fn series_of(&self, row: &BatchRow) -> (i64, EventTable) {
        self.series[self.places.get(row.series.into(), row.at / MINUTE)]
    }
}
