//! One process's connection for writing. Every call is one short attempt; callers decide when to try again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rusqlite::Connection;

pub(crate) use super::access::Write;
use super::access::{UPKEEP_INTERVAL, WriteAccess, optional};
use super::batch::Batch;
use super::connection::WRITE_LOCK_TIMEOUT;
use super::events::EventWrite;
use super::judge;
use super::receipts::{self, Fingerprint, Receipt};
use super::remote_runs::RemoteRuns;
use super::upkeep::Upkeep;
use super::workers::{Heartbeat, LocalWorkers, Origin, WorkerWrite};
use crate::clock::{Clock, HOUR, duration, is_due};
use crate::log;
use crate::store::file::lock_file::WRITE_FAILURE;
use crate::store::file::signal::FaultSignal;
use crate::store::fleet::outbox;
use crate::store::read::probe::ProbeData;
use crate::store::read::view::View;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::policy::Policy;
use crate::store::{Result, StoreError};
use crate::sync::poll;

const TIMEOUT: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(5);

pub(crate) struct Writer {
    store: WriteAccess,
    upkeep: Upkeep,
    write_failure: FaultSignal,
    has_write_failure: bool,
    local_workers: LocalWorkers,
    remote_runs: RemoteRuns,
    /// This is `None` when the store may not know this process's workers.
    last_heartbeat: Option<Instant>,
    last_read: Option<Instant>,
    /// Whether this writer makes the store ship to a fleet. Once a store ships, every writer fills its outbox.
    ships: bool,
    has_committed: bool,
}

/// Tries again for a short while, as long as the fault may pass. It suits a caller that has someone waiting.
pub(crate) fn retry_transient<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outcome = Err(StoreError::Busy);
    poll(TIMEOUT, || {
        outcome = attempt();
        (!outcome.as_ref().is_err_and(StoreError::is_transient)).then_some(())
    });
    outcome
}

impl Writer {
    pub(crate) fn new(path: PathBuf, clock: Clock, origin: Origin) -> Self {
        Self {
            write_failure: FaultSignal::new(&path),
            store: WriteAccess::new(path, clock),
            upkeep: Upkeep::default(),
            has_write_failure: false,
            local_workers: LocalWorkers::new(origin),
            remote_runs: RemoteRuns::default(),
            last_heartbeat: None,
            last_read: None,
            ships: false,
            has_committed: false,
        }
    }

    pub(crate) fn shipping(self, ships: bool) -> Self {
        Self { ships, ..self }
    }

    /// Stores all of a batch or none of it.
    pub(crate) fn commit(&mut self, batch: &Batch, heartbeat: Heartbeat) -> Result<()> {
        self.commit_with_receipts(batch, heartbeat, &[])
    }

    /// The answer to the last hour's post with this key, if there was one.
    pub(crate) fn receipt(&mut self, key: Fingerprint) -> Result<Option<Receipt>> {
        let now = self.store.clock.now();
        self.store.connected(|connection, _| receipts::find(&connection.open.sql, key, now))
    }

    pub(crate) fn commit_with_receipts(
        &mut self,
        batch: &Batch,
        heartbeat: Heartbeat,
        receipts: &[Receipt],
    ) -> Result<()> {
        // The first heartbeat also comes with a replayed history, and does not show a gateway that is running.
        let is_running =
            heartbeat == Heartbeat::Send && self.last_heartbeat.is_some() && !self.store.was_opened;
        let mut is_old = false;
        // The workers are changed on a copy, in case the write is rolled back.
        let mut local_workers = self.local_workers.clone();
        // The store is opened first, since that decides whether this is the first commit.
        self.store.connected(|_, _| Ok(()))?;
        if std::mem::take(&mut self.store.was_opened) {
            (self.last_heartbeat, self.has_committed) = (None, false);
        }
        let (is_first, ships) = (!self.has_committed, self.ships);
        let mut remote_runs = std::mem::take(&mut self.remote_runs);
        let written = self.write(|Write { sql, lock, metadata, guard, now }| {
            if is_first {
                outbox::open(sql, metadata, ships, now)?;
            }
            receipts::save(sql, receipts, metadata.policy.max_bytes, now)?;
            if is_running {
                metadata.active = now;
            }
            WorkerWrite {
                sql,
                lock,
                local_workers: &mut local_workers,
                remote_runs: &mut remote_runs,
                metadata,
                guard,
                now,
            }
            .write(batch, heartbeat)?;
            EventWrite { sql, batch, guard, own_name: local_workers.own_name().map(|name| &**name), now }
                .write(metadata)?;
            let view = View::live(sql, metadata.clone());
            is_old = optional(sql, || judge::invalidate_for(&view, batch))?
                .is_some_and(|earliest| earliest < now - HOUR);
            Ok(())
        });
        remote_runs.end_write(written.is_ok(), self.store.clock.now());
        self.remote_runs = remote_runs;
        written?;
        (self.local_workers, self.has_committed) = (local_workers, true);
        self.upkeep.has_imported |= is_old;
        if heartbeat != Heartbeat::Skip {
            self.last_heartbeat = Some(Instant::now());
        }
        if !batch.is_empty() {
            self.store.checkpoints.committed_events();
        }
        Ok(())
    }

    pub(crate) fn heartbeat_is_due(&self) -> bool {
        !self.local_workers.is_empty() && (self.store.was_opened || is_due(self.last_heartbeat, HEARTBEAT))
    }

    /// The policy of the store, which is first created or mended if need be.
    pub(crate) fn policy(&mut self) -> Result<Policy> {
        retry_transient(|| {
            self.store.connected(|connection, _| Ok(StoreMetadata::read(&connection.open.sql)?.policy))
        })
    }

    /// Sets the policy and prunes to it, pausing between steps to let the workers write.
    pub(crate) fn enforce(mut self, policy: Policy) -> Result<()> {
        retry_transient(|| {
            self.write(|Write { sql, metadata, now, .. }| {
                // The policy applies at once, but a gateway that has fallen silent still keeps its last days.
                (metadata.policy, metadata.aged) = (policy, now);
                policy.save(sql)
            })
        })?;
        let mut step = || {
            self.store.is_upkeep_due = true;
            self.store.checkpoint().and_then(|()| self.upkeep.step(&mut self.store))
        };
        while retry_transient(&mut step)? {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.close(Duration::ZERO);
        Ok(())
    }

    /// Opens the store, or opens it again if its files were replaced or turn out to be corrupt.
    pub(crate) fn check(&mut self) -> Result<()> {
        let must_read = is_due(self.last_read, duration(UPKEEP_INTERVAL));
        let now = self.store.clock.now();
        let checked = self.store.connected(|connection, _| match connection.stats() {
            // This reads what probes read, since no write may ever meet damage there.
            Some(_) if must_read => ProbeData::read_alone(&connection.open.sql, now).map(drop),
            Some(_) => Ok(()),
            None => {
                connection.lock.write_lock(WRITE_LOCK_TIMEOUT).and_then(|_write_lock| connection.abandon())
            }
        });
        // A row that probes cannot read is theirs to report, and no reason to stop recording.
        if !matches!(checked, Err(StoreError::BadRow | StoreError::Panicked)) {
            checked?;
        }
        if must_read {
            self.last_read = Some(Instant::now());
        }
        Ok(())
    }

    /// Does a little of the upkeep that is due. Says whether more is waiting.
    pub(crate) fn maintain(&mut self) -> Result<bool> {
        self.store.checkpoint()?;
        Ok(self.upkeep.step(&mut self.store)? || self.store.checkpoints.is_pending())
    }

    /// After an import, judges it for up to `timeout`, so that no reader has to. The next call goes on from there.
    pub(crate) fn catch_up(&mut self, timeout: Duration) {
        self.upkeep.catch_up(&mut self.store, timeout);
    }

    /// Tells the log and every reader why this writer cannot commit, or with `None` that it can again.
    pub(crate) fn signal_write_failure(&mut self, fault: Option<&StoreError>) {
        match (std::mem::replace(&mut self.has_write_failure, fault.is_some()), fault) {
            (false, None) => return,
            (false, Some(error)) => {
                let error = error.clone();
                log::defer(
                    move || tracing::warn!(target: "gwhealth", %error, "cannot write to the store; still trying"),
                );
            }
            (true, None) => log::defer(|| tracing::info!(target: "gwhealth", "writing to the store again")),
            (true, Some(_)) => {}
        }
        self.write_failure.set(fault.map(|_| WRITE_FAILURE));
    }

    pub(crate) fn has_write_failure(&self) -> bool {
        self.has_write_failure
    }

    /// Does upkeep for up to `timeout`, and leaves the main file whole by itself.
    pub(crate) fn close(mut self, timeout: Duration) {
        self.upkeep.finish(&mut self.store, timeout);
        self.store.close();
    }

    /// Runs `read` on one state of the store, which is first created or mended if need be.
    pub(crate) fn read<T>(&mut self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.store.read(read)
    }

    pub(crate) fn write(&mut self, work: impl FnMut(Write<'_>) -> Result<()>) -> Result<()> {
        self.store.write(work)
    }

    pub(crate) fn committed_events(&mut self, is_history: bool) {
        self.upkeep.has_imported |= is_history;
        self.store.checkpoints.committed_events();
    }
}
