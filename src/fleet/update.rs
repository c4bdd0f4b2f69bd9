//! What is read from a fleet in one go, on its way into a store.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::mpsc;
use std::thread;

use super::Result;
use super::download::{FleetView, NEVER};
use super::packed::{HostTallies, PackedMinute, Tallies};
use crate::clock::{HOUR, Micros, Span};
use crate::event::OwnedKey;
use crate::store::{
    CAP, MinuteUpdate, MirrorState, MirrorWrite, SHIPPED, SavedJudges, ShippedRecord, SingleEvent, StoreError,
};

/// At most this many unpacked minutes wait to be written.
const UNPACKED_AHEAD: usize = 4;

/// What is merged of a minute, and the shipments that come on top.
#[derive(Default)]
struct MinuteParts {
    merged: Vec<PackedMinute>,
    added: Vec<PackedMinute>,
}

#[derive(Default)]
pub(super) struct Update {
    minutes: BTreeMap<Micros, MinuteParts>,
    host_names: HashMap<i64, String>,
    events: Vec<SingleEvent>,
    records: Vec<ShippedRecord>,
    routes: Vec<(i64, String)>,
    /// These judges replace those of the store.
    pub judges: Option<SavedJudges>,
}

impl Update {
    /// What takes a mirror from one state to another.
    pub(super) fn for_mirror(fleet: &FleetView<'_>, old: &MirrorState, new: &MirrorState) -> Result<Self> {
        if (old.shipment, old.from, old.records_from) == (new.shipment, new.from, new.records_from) {
            return Ok(Self::default());
        }
        let mut update = Self::counts(fleet, new.from, old.from, old.shipment)?;
        let is_behind = old.shipment < fleet.gateway.merged;
        for (_, kind) in SHIPPED.into_iter().filter(|_| is_behind) {
            update.events.extend(fleet.events(kind, 0, (NEVER, 0), CAP + 1)?);
        }
        // The deep report needs only the newest of each kind.
        update.events.sort_unstable_by_key(|event| (event.kind, Reverse((event.at, event.seq))));
        let kinds = update.events.chunk_by(|one, other| one.kind == other.kind);
        update.events = kinds.flat_map(|events| events.iter().take(CAP as usize + 1).cloned()).collect();
        let records = fleet.records(&(new.records_from..NEVER), old.records_from, old.shipment)?;
        update.with_records(fleet, records, new.records_from < old.records_from)
    }

    /// All that is needed to judge a span, starting from the judge that was saved at its start.
    pub(super) fn for_judging(fleet: &FleetView<'_>, span: &Span) -> Result<Self> {
        let head = fleet.gateway.head;
        let update = Self {
            judges: Some(fleet.judges(span, NEVER)?),
            ..Self::counts(fleet, span.start, span.end, head)?
        };
        update.with_records(fleet, fleet.records(&(span.start - HOUR..span.end), NEVER, head)?, true)
    }

    /// Reads the minutes in `start..from`, and what the shipments after `after` changed from `start` on.
    fn counts(fleet: &FleetView<'_>, start: Micros, from: Micros, after: i64) -> Result<Self> {
        let mut update = Self::default();
        if after < fleet.gateway.merged || start < from {
            for minute in fleet.minutes(start, from, after)? {
                update.minutes.entry(minute.start).or_default().merged.push(minute);
            }
            let hosts: BTreeSet<_> = update.parts().flat_map(PackedMinute::hosts).collect();
            update.host_names = fleet.host_names(hosts.into_iter().collect())?;
        }
        for shipment in fleet.shipments(start, from, after)? {
            update.events.extend(shipment.events);
            update.host_names.extend(shipment.minute.host.zip(Some(shipment.host_name)));
            if shipment.minute.start >= start && !shipment.minute.is_empty() {
                update.minutes.entry(shipment.minute.start).or_default().added.push(shipment.minute);
            }
        }
        Ok(update)
    }

    /// Workers that the store knows already bring no new routes, except by an announcement.
    fn with_records(
        self,
        fleet: &FleetView<'_>,
        records: Vec<ShippedRecord>,
        has_new_workers: bool,
    ) -> Result<Self> {
        let announced = records.iter().filter(|record| record.kind == "announcement" || has_new_workers);
        let ids: HashSet<_> = announced.filter_map(|record| record.routes).collect();
        Ok(Self { routes: fleet.routes(ids.into_iter().collect())?, records, ..self })
    }

    pub(super) fn series(&self) -> impl Iterator<Item = i64> {
        let counted = self.parts().flat_map(PackedMinute::series);
        counted.chain(self.events.iter().map(|event| event.series))
    }

    pub(super) fn write(&self, write: &mut MirrorWrite<'_>) -> Result<(), StoreError> {
        self.routes.iter().try_for_each(|(id, routes)| write.add_routes(*id, routes))?;
        self.records.iter().try_for_each(|record| write.add_record(record))?;
        self.write_minutes(write)?;
        self.judges.iter().try_for_each(|judges| write.replace_judges(judges))?;
        write.add_events(&self.events)?;
        let mut added =
            SHIPPED.into_iter().filter(|(_, kind)| self.events.iter().any(|event| event.kind == *kind));
        added.try_for_each(|(table, _)| write.keep_newest(table, CAP + 1))
    }

    /// Another thread unpacks the next minutes while this one waits for SQLite.
    fn write_minutes(&self, write: &mut MirrorWrite<'_>) -> Result<(), StoreError> {
        let (keys, (sender, unpacked)) = (write.keys(), mpsc::sync_channel(UNPACKED_AHEAD));
        let mut minutes = self.minutes.iter().map(|(&start, parts)| self.unpack(start, parts, keys));
        if minutes.len() <= UNPACKED_AHEAD {
            return write.add_minutes(minutes);
        }
        thread::scope(|scope| {
            let thread = thread::Builder::new().name("gwhealth-unpack".into());
            thread.spawn_scoped(scope, move || minutes.try_for_each(|minute| sender.send(minute)).is_ok())?;
            write.add_minutes(unpacked.into_iter())
        })
    }

    fn unpack(&self, start: Micros, parts: &MinuteParts, keys: &HashMap<i64, OwnedKey>) -> MinuteUpdate {
        let mut hosts = HostTallies::new();
        let [merged, added] = [&parts.merged, &parts.added].map(|parts| {
            let mut sum = Tallies::new();
            for part in parts {
                part.add_to(&mut sum);
                part.add_hosts_to(&mut hosts, |series| keys.get(&series));
            }
            sum
        });
        let hosts =
            hosts.into_iter().filter_map(|(id, tally)| Some((self.host_names.get(&id)?.clone(), tally)));
        MinuteUpdate { start, merged, added, hosts: hosts.collect() }
    }

    fn parts(&self) -> impl Iterator<Item = &PackedMinute> {
        self.minutes.values().flat_map(|parts| parts.merged.iter().chain(&parts.added))
    }
}
