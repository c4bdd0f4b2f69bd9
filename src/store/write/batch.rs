//! Events on their way to the store: reduced to small values, already counted, and bounded in size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::clock::{MINUTE, Micros, SECOND};
use crate::counts::{Tally, WorkerTally};
use crate::event::name::{OTHER, name, worker_name};
use crate::event::{Details, Event, Field, Kind, OwnedKey, RunChange, SeriesKey, Tracks, What};
use crate::store::schema::diagnostic::pack;
use crate::store::schema::tables::{EventTable, Values};

/// Past these limits, new names become `other`.
const MAX_SERIES: usize = 4000;
const MAX_WORKERS: usize = 1000;
const MAX_CLIENTS: usize = 1000;
/// The finished minutes of a stalled queue may take this much memory. These three sizes are in units of 16 bytes.
const MAX_EARLIER_SIZE: usize = 1 << 19;
const TALLY_SIZE: usize = 44;
const WORKER_TALLY_SIZE: usize = 80;
const MAX_STEPS: usize = 256;
/// A caller that can wait does so once the batch has this many events, which keeps every transaction short.
const ROOM: i64 = 1 << 16;
/// So many names are kept for the next batch, where they spare the caller an allocation and a check.
const KEPT_NAMES: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchRow {
    pub at: Micros,
    /// Its place in the batch.
    pub number: u32,
    /// Indexes into the batch's own maps.
    pub series: u16,
    pub worker: u16,
    /// The client's index plus one, or 0 for no client.
    client: u16,
    pub values: Values,
}

impl BatchRow {
    pub(super) fn client(&self) -> Option<usize> {
        usize::from(self.client).checked_sub(1)
    }
}

/// The oldest row is on top, ready to be shed. Rows that arrive in order stay in order.
type BatchRows = BinaryHeap<Reverse<BatchRow>>;

/// What a batch adds to one series.
#[derive(Default)]
pub(super) struct SeriesSum {
    /// The minute that was last seen, and its tally. Those of other minutes are in [`Batch::earlier`].
    minute: i64,
    tally: Tally,
}

/// The tally of the batch's series at this index, in one minute.
#[derive(Clone, Copy)]
pub(super) struct BatchCount<'a> {
    pub series: usize,
    pub minute: i64,
    pub tally: &'a Tally,
}

#[derive(Default)]
pub(crate) struct Activity {
    seen: Option<Micros>,
    tracks: Tracks,
    /// Whether its last heartbeat in this batch listed no silent calls.
    is_not_waiting: bool,
    pub shed: i64,
    pub has_rows: bool,
}

/// A step in the run of the worker at this index.
#[derive(Clone)]
pub(crate) struct WorkerStep {
    pub worker: usize,
    pub at: Micros,
    pub change: RunChange,
}

#[derive(Default)]
pub(crate) struct Batch {
    /// Whether rows are shed past the limits. Otherwise whoever fills the batch bounds it.
    sheds: bool,
    pub(super) events: i64,
    rows: [BatchRows; EventTable::ALL.len()],
    pub(super) series: IndexMap<OwnedKey, SeriesSum, RandomState>,
    /// The tallies of earlier minutes, keyed by series and minute.
    earlier: IndexMap<(usize, i64), Tally, RandomState>,
    earlier_size: usize,
    /// The empty name stands for the writer's own worker.
    pub(super) workers: IndexMap<Box<str>, Activity, RandomState>,
    /// The workers' tallies, keyed by worker and minute.
    pub(super) worker_minutes: IndexMap<(usize, i64), WorkerTally, RandomState>,
    pub(super) clients: IndexSet<Box<str>, RandomState>,
    steps: Vec<WorkerStep>,
    changes: usize,
}

impl Batch {
    /// Reserves room for all rows, so that no caller waits while they are moved. The room takes no memory until it is used.
    pub(crate) fn shedding() -> Self {
        Self {
            sheds: true,
            rows: EventTable::ALL.map(|table| BatchRows::with_capacity(table.max_queued())),
            ..Self::default()
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.events as usize + self.changes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether one more event is sure to be kept whole.
    pub(crate) fn has_room(&self) -> bool {
        self.events < ROOM
            && self.series.len() < served_limit(MAX_SERIES)
            && self.clients.len() < MAX_CLIENTS
            && self.earlier_size < MAX_EARLIER_SIZE
            && self.workers.len() < MAX_WORKERS
            && self.steps.len() + 1 < MAX_STEPS
    }

    pub(crate) fn push(&mut self, event: &Event<'_>, now: Micros) {
        let (worker, at) = (event.worker.as_deref().unwrap_or_default(), event.time(now));
        match &event.what {
            What::Counted(key, details) => {
                self.push_counted(
                    key.borrowed(),
                    details,
                    worker,
                    event.client.as_deref().unwrap_or_default(),
                    at,
                );
            }
            What::Worker(change) => {
                let worker = self.worker_index(worker);
                self.add_step(WorkerStep { worker, at, change: change.clone() });
            }
        }
    }

    /// An empty `worker` or `client` is none.
    pub(crate) fn push_counted(
        &mut self,
        key: SeriesKey<'_>,
        details: &Details,
        worker: &str,
        client: &str,
        at: Micros,
    ) {
        let worker = self.worker_index(worker);
        let details = Details { numbers: details.numbers.checked(key.is_step), ..*details };
        // An event is counted first, so that shedding its row costs no accuracy.
        let mut row = self.count(key, &details, worker, at);
        let table = EventTable::of(&key);
        // An answer that does not say which model was meant may yet turn out to be a fallback.
        if !client.is_empty() && (table.has_client() || key.requested_model_id.is_none()) {
            row.client = self.client_index(client) as u16 + 1;
        }
        self.add_row(table, row);
    }

    pub(super) fn key(&self, series: usize) -> SeriesKey<'_> {
        self.series.get_index(series).map(|(key, _)| key.borrowed()).unwrap_or_default()
    }

    pub(super) fn rows(&self, table: EventTable) -> &[Reverse<BatchRow>] {
        self.rows[table as usize].as_slice()
    }

    /// The steps of workers' runs in order, ending with the signs of life since each one's last step.
    pub(super) fn steps(&self) -> impl Iterator<Item = WorkerStep> {
        let signs = self.workers.values().enumerate().filter_map(|(worker, activity)| activity.sign(worker));
        self.steps.iter().cloned().chain(signs)
    }

    /// The counts, in which a series and minute may come twice.
    pub(super) fn minutes(&self) -> impl Iterator<Item = BatchCount<'_>> + Clone {
        let latest = self.series.values().enumerate();
        let latest = latest.map(|(series, sum)| BatchCount { series, minute: sum.minute, tally: &sum.tally });
        let earlier =
            self.earlier.iter().map(|(&(series, minute), tally)| BatchCount { series, minute, tally });
        earlier.chain(latest).filter(|count| count.tally.n > 0)
    }

    pub(crate) fn clear(&mut self) {
        if self.series.len() > KEPT_NAMES || self.workers.len() > MAX_WORKERS / 2 || self.events > 2 * ROOM {
            *self = if self.sheds { Self::shedding() } else { Self::default() };
        }
        (self.events, self.changes, self.earlier_size) = (0, 0, 0);
        self.rows.iter_mut().for_each(BatchRows::clear);
        self.earlier.clear();
        self.worker_minutes.clear();
        if self.clients.len() > MAX_CLIENTS / 2 {
            self.clients.clear();
        }
        self.steps.clear();
        self.series.values_mut().filter(|sum| sum.tally.n > 0).for_each(|sum| sum.tally.clear());
        self.workers.values_mut().for_each(|activity| *activity = Activity::default());
    }

    /// A batch that does not shed may take one large request past the usual limits, as far as its indexes reach.
    fn limit(&self, usual: usize) -> usize {
        if self.sheds { usual } else { usize::from(u16::MAX) / 2 }
    }

    fn worker_index(&mut self, worker: &str) -> usize {
        // Comparing empty strings is slow on some processors, and most events name no worker.
        if worker.is_empty() && self.workers.first().is_some_and(|(first, _)| first.is_empty()) {
            return 0;
        }
        self.workers.get_index_of(worker).unwrap_or_else(|| {
            let is_full = self.workers.len() >= self.limit(MAX_WORKERS);
            let worker = match worker {
                "" => worker.into(),
                _ if is_full => OTHER.into(),
                _ => worker_name(worker),
            };
            let entry = self.workers.entry(worker.into());
            let index = entry.index();
            entry.or_default();
            index
        })
    }

    fn client_index(&mut self, client: &str) -> usize {
        self.clients.get_index_of(client).unwrap_or_else(|| {
            if self.clients.len() >= self.limit(MAX_CLIENTS) {
                return self.clients.insert_full(OTHER.into()).0;
            }
            let stored = name(client);
            if stored == OTHER && client != OTHER {
                Field::Client.warn_once();
            }
            self.clients.insert_full(stored.into()).0
        })
    }

    /// Names are only checked when they are new to the batch.
    fn series_index(&mut self, key: SeriesKey<'_>) -> usize {
        self.series.get_index_of(&key).unwrap_or_else(|| {
            let (checked, limit) = (key.checked(), self.limit(MAX_SERIES));
            let is_crowded = self.series.len() >= served_limit(limit);
            let key = if is_crowded { checked.borrowed().with_other_served() } else { checked.borrowed() };
            let key = if self.series.len() < limit || self.series.contains_key(&key) {
                key
            } else {
                key.nameless()
            };
            (self.series.get_index_of(&key))
                .unwrap_or_else(|| self.series.insert_full(key.into(), SeriesSum::default()).0)
        })
    }

    fn count(&mut self, key: SeriesKey<'_>, details: &Details, worker: usize, at: Micros) -> BatchRow {
        let is_over = |limit| self.sheds && self.earlier_size >= limit;
        let (is_crowded, is_full) = (is_over(MAX_EARLIER_SIZE), is_over(MAX_EARLIER_SIZE / 4 * 5));
        let index = self.series_index(if is_crowded { key.nameless() } else { key });
        let sum = &mut self.series[index];
        // After days of stalling even `other` has too many minutes. Further events are then counted in its last minute.
        if sum.minute != at / MINUTE && (sum.tally.n == 0 || !is_full) {
            if sum.tally.n > 0 {
                let earlier = self.earlier.entry((index, sum.minute)).or_default();
                self.earlier_size -= size(earlier);
                earlier.merge(&sum.tally);
                self.earlier_size += size(earlier);
                sum.tally.clear();
            }
            sum.minute = at / MINUTE;
        }
        let minute = sum.minute;
        sum.tally.add_event(minute * MINUTE + at % MINUTE, key.kind, details);
        if !is_full {
            let tally = self.worker_minutes.entry((worker, minute)).or_insert_with(|| {
                self.earlier_size += WORKER_TALLY_SIZE;
                WorkerTally::default()
            });
            tally
                .counts_for(key)
                .into_iter()
                .for_each(|seconds| seconds.add((at % MINUTE / SECOND) as u16, 1));
        }
        let activity = &mut self.workers[worker];
        let tracks = match key.kind {
            Kind::Decision => Tracks::ROUTING,
            Kind::Error => Tracks::ERRORS,
            Kind::Unanswered => Tracks::NONE,
        };
        activity.see(at, tracks);
        activity.has_rows = true;
        self.events += 1;
        BatchRow {
            at,
            number: (self.events - 1) as u32,
            series: index as u16,
            worker: worker as u16,
            client: 0,
            values: Values {
                diagnostic: details.diagnostic.as_ref().map_or(0, pack),
                numbers: details.numbers,
            },
        }
    }

    /// Past the limit the oldest row is shed.
    fn add_row(&mut self, table: EventTable, mut row: BatchRow) {
        let rows = &mut self.rows[table as usize];
        if !self.sheds || rows.len() < table.max_queued() {
            return rows.push(Reverse(row));
        }
        if let Some(mut oldest) = rows.peek_mut().filter(|oldest| oldest.0 < row) {
            std::mem::swap(&mut oldest.0, &mut row);
        }
        self.workers[usize::from(row.worker)].shed += 1;
    }

    fn add_step(&mut self, step: WorkerStep) {
        self.changes += 1;
        let (is_full, activity) =
            (self.sheds && self.steps.len() >= MAX_STEPS, &mut self.workers[step.worker]);
        match &step.change {
            RunChange::Seen(tracks) => return activity.see(step.at, *tracks),
            RunChange::Heartbeat(waiting) => {
                activity.see(step.at, Tracks::NONE);
                let was_not_waiting = std::mem::replace(&mut activity.is_not_waiting, waiting.is_empty());
                if was_not_waiting && waiting.is_empty() {
                    return;
                }
            }
            _ if is_full => {}
            RunChange::Started { .. } | RunChange::Configured(_) | RunChange::Stopped => {
                self.steps.extend(activity.sign(step.worker));
                (activity.seen, activity.tracks) = (None, Tracks::NONE);
            }
        }
        if is_full {
            // When there are too many heartbeats or reloads, the newest ones are kept.
            let is_heartbeat = |step: &WorkerStep| matches!(step.change, RunChange::Heartbeat(_));
            match self.steps.iter().position(is_heartbeat) {
                Some(oldest) => drop(self.steps.remove(oldest)),
                None if is_heartbeat(&step) => return,
                None => drop(self.steps.pop()),
            }
        }
        self.steps.push(step);
    }
}

impl Activity {
    fn see(&mut self, at: Micros, tracks: Tracks) {
        self.seen = self.seen.max(Some(at));
        self.tracks = self.tracks | tracks;
    }

    fn sign(&self, worker: usize) -> Option<WorkerStep> {
        self.seen.map(|at| WorkerStep { worker, at, change: RunChange::Seen(self.tracks) })
    }
}

/// Served models come from outside, so they may fill only so many of a batch's series.
fn served_limit(series: usize) -> usize {
    series / 4 * 3
}

fn size(tally: &Tally) -> usize {
    if tally.n == 0 {
        0
    } else {
        TALLY_SIZE + tally.seconds.len() + tally.buckets().iter().map(|counts| counts.len()).sum::<usize>()
    }
}
