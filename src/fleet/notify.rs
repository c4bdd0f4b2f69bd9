//! What a fleet's notifiers share, so that one of them all sends each change.

use std::path::Path;
use std::sync::Arc;

use super::link::Link;
use super::{Fleet, FleetError, Follower, Result, schema};
use crate::clock::{Clock, Micros, SECOND};
use crate::store::{LocalNotifyStore, NotifyFault, NotifyStore, Polled};

/// This outlasts a poll that hangs and the pause after it. Otherwise a host's workers would take turns, and none would
/// be cut off for long enough to tell of it.
const HOST_LEASE: Micros = 40 * SECOND;

/// Only the holder writes, so the hosts that wait cost PostgreSQL a read.
const POLL: &str = "
    WITH taken AS (
      INSERT INTO gwhealth._notify_leases AS held SELECT $1, $2, $3, now() + interval '8 seconds', $4
      WHERE NOT EXISTS (SELECT FROM gwhealth._notify_leases WHERE (gateway, lease) = ($1, $2) AND holder <> $3 AND until > now())
      ON CONFLICT (gateway, lease) DO UPDATE SET holder = $3, until = excluded.until, fault = $4
        WHERE held.holder = $3 OR held.until <= now()
      RETURNING 1)
    SELECT EXISTS (SELECT FROM taken) AS has_lease, gwhealth._us(clock_timestamp()) AS now, version, state
    FROM (SELECT) AS always LEFT JOIN gwhealth._notify_state ON gateway = $1 AND version <> $5";

/// A database that has lost the state takes what this process remembers.
const SWAP: &str = "
    INSERT INTO gwhealth._notify_state AS saved VALUES ($1, $2, $3)
    ON CONFLICT (gateway) DO UPDATE SET version = $2, state = $3 WHERE saved.version IN ($2, $4) RETURNING 1";

pub(crate) struct FleetNotifyStore {
    link: Arc<Link>,
    /// Each poll refreshes this host's copy of the mutes, for the time when PostgreSQL is away.
    mutes: Arc<Follower>,
    /// The processes of a host first settle among themselves which of them asks PostgreSQL.
    host: LocalNotifyStore,
    has_host_lease: bool,
    /// The version of the host's own file, and what it held when this process took the host's lease.
    host_version: i64,
    aside: Option<String>,
    holder: i64,
    is_migrated: bool,
}

impl FleetNotifyStore {
    pub(crate) fn new(fleet: &Fleet, store: &Path, clock: &Clock) -> Self {
        Self {
            link: Link::shared(fleet, store, clock),
            mutes: Follower::new(fleet, store, clock),
            host: LocalNotifyStore::new(store.into(), clock.clone()).with_term(HOST_LEASE),
            has_host_lease: false,
            host_version: 0,
            aside: None,
            holder: super::random_id(),
            is_migrated: false,
        }
    }

    fn poll_fleet(&mut self, lease: i64, known: i64, fault: i64) -> Result<Polled> {
        self.link.read(|connection| {
            if !std::mem::take(&mut self.is_migrated) {
                schema::migrate(connection)?;
            }
            let row = self.link.timed(|| {
                connection.query_often(POLL, &[&self.link.gateway(), &lease, &self.holder, &fault, &known])
            })?;
            let row = row.ok_or(FleetError::Malformed)?;
            let changed = row.get::<Option<i64>>("version")?.zip(row.get("state")?);
            self.mutes.pull_mutes_on(connection)?;
            self.is_migrated = true;
            Ok(Polled { has_lease: row.get("has_lease")?, changed, now: self.link.fleet_clock().now() })
        })
    }
}

impl NotifyStore for FleetNotifyStore {
    fn poll(&mut self, lease: u32, known: i64, fault: Option<NotifyFault>) -> Result<Polled, String> {
        if let Ok(Polled { has_lease, changed, .. }) = self.host.poll(lease, self.host_version, None) {
            let had_lease = std::mem::replace(&mut self.has_host_lease, has_lease);
            if !has_lease {
                self.link.close_if_idle();
                return Ok(Polled { has_lease, changed: None, now: self.link.fleet_clock().now() });
            }
            if let Some((version, state)) = changed {
                (self.host_version, self.aside) = (version, Some(state).filter(|_| !had_lease));
            }
        }
        self.poll_fleet(lease.into(), known, fault.map_or(0, NotifyFault::pack))
            .map_err(|error| error.to_string())
    }

    fn swap(&mut self, known: i64, state: &str) -> Result<Option<i64>, String> {
        // The version is random, because a restored database could repeat a count.
        let version = super::random_id() + 1;
        let saved = self
            .link
            .read(|connection| connection.query(SWAP, &[&self.link.gateway(), &version, &state, &known]));
        saved.map(|rows| (!rows.is_empty()).then_some(version)).map_err(|error| error.to_string())
    }

    fn set_aside(&mut self, state: &str) {
        if let Ok(Some(version)) = self.host.swap(self.host_version, state) {
            self.host_version = version;
        }
    }

    fn take_aside(&mut self) -> Option<String> {
        self.aside.take()
    }
}
