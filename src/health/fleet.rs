//! What a fleet adds to the deep report.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use super::Health;
use super::report::{DeepReport, Hosts, Scope, Status};
use super::source::ModelSource;
use super::troubles::Troubles;
use crate::clock::{Clock, HOUR, Micros};
use crate::event::Routing;
use crate::fleet::{FleetError, Follower};
use crate::store::{Gap, LIVE_FOR, Listing, Reader, Reading, STALLED_AFTER, StoreError, WorkerState};
use crate::sync::lock;
use crate::verdict::{Topic, Verdict, Warning, WarningCode as Code};

/// Leaves the rest of a probe's deadline for reading the store.
const MIRROR_TIMEOUT: Duration = Duration::from_millis(500);
/// Hosts that a message names.
const MAX_NAMED: usize = 3;
/// Each host that is being looked at has two threads and a mirror of its own.
const MAX_HOST_VIEWS: usize = 4;

/// The hosts of a fleet that were last looked at, the latest first.
pub(super) struct HostViews {
    source: ModelSource,
    recent: Mutex<Vec<(String, Health)>>,
}

impl HostViews {
    pub(super) fn new(source: ModelSource) -> Self {
        Self { source, recent: Mutex::default() }
    }
}

impl Health {
    /// The health of one host of the fleet, as PostgreSQL has it. This may wait for PostgreSQL.
    /// Call [`reach`](Self::reach) on it before reading it.
    pub(crate) fn of_host(&self, name: &str) -> Result<Self, FleetError> {
        let ((follower, own), views) =
            (self.0.fleet.as_ref().ok_or(FleetError::NoFleet)?, &self.0.host_views);
        let known =
            lock(&views.recent).iter().find(|(known, _)| known == name).map(|(_, health)| health.clone());
        let health = match known {
            Some(health) => health,
            None => {
                let builder = super::HealthBuilder { source: views.source.clone(), ..Self::builder() };
                builder
                    .db(self.path())
                    .clock(own.clock().clone())
                    .following(Some(follower.of_host(name)?))
                    .build()
            }
        };
        let mut recent = lock(&views.recent);
        recent.retain(|(known, _)| known != name);
        recent.insert(0, (name.into(), health.clone()));
        recent.truncate(MAX_HOST_VIEWS);
        Ok(health)
    }

    /// In a fleet, a store with the single events of a listing, of which the mirror keeps only the newest.
    /// It lasts as long as its folder. This waits for PostgreSQL.
    pub(crate) fn listed(&self, listing: &Listing<'_>) -> Result<Option<(Reader, TempDir)>, FleetError> {
        self.0.fleet.as_ref().map(|(follower, _)| follower.listed(listing, false)).transpose()
    }
}

/// The stores that a probe may read.
pub(super) struct Stores {
    host: Reader,
    follower: Option<Arc<Follower>>,
    mirror: Option<Reader>,
    unreachable_since: Option<Micros>,
}

/// Whom a reading speaks for.
#[derive(Clone)]
pub(super) enum Coverage {
    Host,
    Fleet { gaps: Vec<Gap>, lacks_history: bool, troubles: Troubles },
    Unreachable { error: FleetError, since: Micros, host: String },
}

impl Stores {
    pub(super) fn new(host: Reader, follower: Option<Arc<Follower>>) -> Self {
        Self { host, follower, mirror: None, unreachable_since: None }
    }

    /// Reads the fleet if there is one and it can be reached, and otherwise this host.
    pub(super) fn probe(
        &mut self,
        host_clock: &Clock,
        config: Option<&Arc<Routing>>,
    ) -> (Result<Reading, StoreError>, Coverage) {
        let Some(follower) = &self.follower else {
            return (self.host.judged(host_clock, config), Coverage::Host);
        };
        let read = follower.refresh(MIRROR_TIMEOUT).and_then(|notify_fault| {
            let mirror = self.mirror.get_or_insert_with(|| Reader::new(follower.path().into()));
            let reading = Reading {
                stalled: false,
                replaced: false,
                notify_fault,
                ..mirror.judged(&follower.clock(), config)?
            };
            let is_deserted =
                !reading.data.runs.iter().any(|run| run.state(reading.now) == WorkerState::Live);
            if is_deserted && !follower.is_of_one_host() && has_unheard_workers(&self.host, host_clock) {
                return Err(FleetError::Unwritable(
                    "nothing that this host records arrives there; see its log",
                ));
            }
            let coverage = mirror.view(|view| -> Result<_, StoreError> {
                let gaps = view.gaps(&(reading.now - HOUR..Micros::MAX))?;
                let lacks_history = !follower.is_of_one_host() && view.lacks_earlier_history()?;
                let is_calm = reading.judgement.warnings.is_empty();
                let troubles = if is_calm { Troubles::default() } else { Troubles::read(view)? };
                Ok(Coverage::Fleet { gaps, lacks_history, troubles })
            })?;
            Ok((Ok(reading), coverage))
        });
        self.unreachable_since =
            read.is_err().then(|| self.unreachable_since.unwrap_or_else(|| host_clock.now()));
        read.unwrap_or_else(|error| {
            let (since, host) = (self.unreachable_since.unwrap_or(0), follower.own_host().into());
            (self.host.judged(host_clock, config), Coverage::Unreachable { error, since, host })
        })
    }
}

/// Whether a store that ships has workers that the fleet should have heard from by now.
fn has_unheard_workers(store: &Reader, clock: &Clock) -> bool {
    let now = clock.now();
    let runs = store.view(|view| {
        if view.ships()? { view.worker_runs(&(now - STALLED_AFTER..Micros::MAX)) } else { Ok(Vec::new()) }
    });
    runs.unwrap_or_default().iter().any(|run| run.stopped.is_none() && now - run.started > STALLED_AFTER)
}

impl Coverage {
    pub(super) fn amend(
        &self,
        report: &mut DeepReport,
        reading: &Result<Reading, StoreError>,
        has_config: bool,
    ) {
        let (has_no_store, reading) = (matches!(reading, Err(StoreError::Missing)), reading.as_ref().ok());
        let lost = reading.map(|reading| count_hosts(report, reading, matches!(self, Self::Fleet { .. })));
        match (self, reading) {
            (Self::Unreachable { error, since, host }, _) => {
                // A host that only watches the fleet knows nothing of the gateway now, good or bad.
                if reading.is_none_or(|reading| !reading.data.has_had_workers) {
                    let is_unknown = |code| match code {
                        Code::NotWired => true,
                        Code::NoDefaultModel => !has_config,
                        Code::StoreUnavailable => has_no_store,
                        _ => false,
                    };
                    let warnings = std::mem::take(&mut report.warnings);
                    (report.status, report.verdict) = (Status::Degraded, Verdict::Ok);
                    warnings
                        .into_iter()
                        .filter(|warning| !is_unknown(warning.code))
                        .for_each(|warning| report.warn(warning));
                }
                // The other hosts may be well, and a mute of this one must still hold.
                for warning in
                    report.warnings.iter_mut().filter(|warning| warning.code.topic() != Topic::Gateway)
                {
                    warning.host = Some(host.clone());
                }
                let message = format!("This report is of this host alone: {error}.");
                report.warn(Warning::new(Code::FleetUnreachable, *since, message));
            }
            (Self::Fleet { gaps, lacks_history, troubles }, Some(reading)) => {
                (report.scope, report.timestamp) = (Scope::Fleet, crate::clock::utc(reading.now));
                if *lacks_history
                    && report.warnings.iter().all(|warning| warning.code != Code::HistoryIncomplete)
                {
                    let message = "The fleet's hosts have yet to judge its earlier history, so a fault that began then may be missing.";
                    report.warn(Warning::new(Code::HistoryIncomplete, reading.now, message));
                }
                if let Some((first, others)) = gaps.split_first() {
                    let more = if others.is_empty() {
                        String::new()
                    } else {
                        format!(" There are {} gaps in all.", gaps.len())
                    };
                    report.warn(Warning::new(Code::FleetGap, first.at, first.sentence() + &more));
                }
                let (lost, has_others) =
                    (lost.unwrap_or_default(), report.hosts.live + report.hosts.lost > 1);
                for warning in &mut report.warnings {
                    if warning.code == Code::WorkerLost {
                        name_lost(warning, &lost);
                    } else if has_others {
                        troubles.name_host(warning);
                    }
                }
            }
            _ => {}
        }
    }
}

/// A host is live while any of its workers is, and lost when its last worker is. Returns those that lost a worker.
fn count_hosts<'a>(report: &mut DeepReport, reading: &'a Reading, is_fleet: bool) -> BTreeSet<&'a str> {
    let (mut live, mut lost, present) = (BTreeSet::new(), BTreeSet::new(), reading.present());
    for run in reading.data.runs.iter().filter(|run| present - run.seen < HOUR + LIVE_FOR) {
        let host = run.host.as_deref().filter(|_| is_fleet).unwrap_or_default();
        if run.state(present) == WorkerState::Live { &mut live } else { &mut lost }.insert(host);
    }
    report.hosts = Hosts { live: live.len(), lost: lost.difference(&live).count() };
    lost
}

fn name_lost(warning: &mut Warning, lost: &BTreeSet<&str>) {
    let named = lost.iter().copied().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    warning.message += &match lost.len() {
        0 => return,
        1 => format!(" The host is {named}."),
        2..=MAX_NAMED => format!(" The hosts are {named}."),
        hosts => format!(" The hosts are {named} and {} more.", hosts - MAX_NAMED),
    };
    warning.host = (lost.len() == 1).then_some(named);
}
