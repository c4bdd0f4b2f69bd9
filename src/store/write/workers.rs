//! Applies a batch's steps to workers' runs, and keeps alive those that this process started.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::batch::{Batch, WorkerStep};
use super::remote_runs::RemoteRuns;
use super::retention::SizeGuard;
use crate::clock::{MINUTE, Micros};
use crate::event::name::worker_name;
use crate::event::{RunChange, Waiting};
use crate::store::Result;
use crate::store::file::lock_file::LockFile;
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::run::{LIVE_FOR, WorkerRun};

/// One process sends heartbeats for at most this many runs. Any more must send their own.
const MAX_LOCAL_WORKERS: usize = 1000;

/// Whose events a writer commits.
#[derive(Clone)]
pub(crate) enum Origin {
    /// This process, which keeps its workers alive. Events that name no worker get this name.
    Local(Option<Arc<str>>),
    /// Other hosts, which send their own heartbeats.
    Remote,
}

/// What a write does for the runs that this process keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Heartbeat {
    Skip,
    Send,
    Stop,
}

#[derive(Clone)]
struct LocalWorker {
    /// The run as it was last saved. It is saved again if the store loses it.
    run: WorkerRun,
    last_event: Micros,
}

#[derive(Clone)]
pub(crate) struct LocalWorkers {
    pub origin: Origin,
    /// The key is the worker's name in events, which is empty when they give none.
    by_name: BTreeMap<Arc<str>, LocalWorker>,
}

/// One write's changes to runs.
pub(crate) struct WorkerWrite<'a> {
    pub sql: &'a Connection,
    pub lock: &'a LockFile,
    pub local_workers: &'a mut LocalWorkers,
    pub remote_runs: &'a mut RemoteRuns,
    pub metadata: &'a mut StoreMetadata,
    pub guard: &'a mut SizeGuard,
    pub now: Micros,
}

impl LocalWorkers {
    pub(crate) fn new(origin: Origin) -> Self {
        Self { origin, by_name: BTreeMap::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn own_name(&self) -> Option<&Arc<str>> {
        match &self.origin {
            Origin::Local(name) => name.as_ref(),
            Origin::Remote => None,
        }
    }
}

impl WorkerWrite<'_> {
    pub(crate) fn write(mut self, batch: &Batch, heartbeat: Heartbeat) -> Result<()> {
        let mut last_start = None;
        for WorkerStep { worker, at, change } in batch.steps() {
            if matches!(change, RunChange::Started { .. }) {
                last_start = last_start.max(Some(at));
            }
            if let Some((worker, _)) = batch.workers.get_index(worker) {
                self.apply(worker, at, change)?;
            }
        }
        for (worker, activity) in batch.workers.iter().filter(|(_, activity)| activity.shed > 0) {
            self.update(worker, |run| run.shed += activity.shed)?;
        }
        if heartbeat != Heartbeat::Skip || last_start.is_some() {
            let stopped = (heartbeat == Heartbeat::Stop).then_some(self.now);
            for worker in self.local_workers.by_name.keys().cloned().collect::<Vec<_>>() {
                self.update(&worker, |run| run.stopped = run.stopped.or(stopped))?;
            }
        }
        last_start.map_or(Ok(()), |at| self.mark_running(at))
    }

    fn apply(&mut self, worker: &str, at: Micros, change: RunChange) -> Result<()> {
        if let RunChange::Started { routing, auth_mode, tracks } = change {
            return self.start(
                worker,
                WorkerRun {
                    started: at,
                    seen: at,
                    announced: at,
                    routing,
                    auth_mode,
                    tracks,
                    ..WorkerRun::default()
                },
            );
        }
        if let RunChange::Heartbeat(calls) = &change {
            return self.save_waiting(worker, at, calls);
        }
        if let Some(kept) = self.local_workers.by_name.get_mut(worker) {
            kept.last_event = kept.last_event.max(at);
            // The heartbeat says as much, and this way most commits leave the table alone.
            if matches!(change, RunChange::Seen(tracks) if kept.run.tracks.contains(tracks)) {
                return Ok(());
            }
        }
        let now = self.now;
        let run = self.update(worker, |run| {
            if run.stopped.is_some() {
                return;
            }
            // A sign from the future was given before the clock was set back.
            run.seen = if run.seen > now { at } else { run.seen.max(at) };
            match &change {
                RunChange::Configured(routing) => (run.routing, run.announced) = (routing.clone(), at),
                RunChange::Seen(tracks) => run.tracks = run.tracks | *tracks,
                RunChange::Stopped => (run.seen, run.stopped) = (at, Some(at)),
                RunChange::Started { .. } | RunChange::Heartbeat(_) => {}
            }
        })?;
        let RunChange::Configured(routing) = change else { return Ok(()) };
        run.iter().try_for_each(|run| run.save(self.sql))?;
        let run = run.unwrap_or_else(|| WorkerRun { name: self.stored_name(worker), ..WorkerRun::default() });
        self.announce(&WorkerRun { routing, announced: at, ..run }, false)
    }

    /// A heartbeat with no silent calls is only stored to end those of the one before.
    fn save_waiting(&mut self, worker: &str, at: Micros, calls: &[Waiting]) -> Result<()> {
        let name = self.stored_name(worker);
        let mut previous = self.sql.prepare_cached(
            "SELECT calls FROM _waiting WHERE at_us BETWEEN ? AND ? AND worker IS ? ORDER BY at_us DESC, seq DESC LIMIT 1",
        )?;
        let previous: Option<String> =
            previous.query_row((at - MINUTE, at, &name), |row| row.get(0)).optional()?;
        let previous: Vec<Waiting> =
            previous.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        if calls.is_empty() && previous.is_empty() {
            return Ok(());
        }
        let is_long = calls.iter().chain(&previous).any(|calls| calls.longest_ms >= Waiting::LONG_MS);
        let json = serde_json::to_string(calls).unwrap_or_default();
        self.sql
            .prepare_cached(
                "INSERT INTO _waiting (at_us, seq, worker, calls, is_long) VALUES (?, ?, ?, ?, ?)",
            )?
            .execute((at, self.metadata.take_seq(1), name, json, is_long))?;
        self.guard.wrote(self.sql, 4 * calls.len(), self.now)
    }

    fn start(&mut self, worker: &str, mut run: WorkerRun) -> Result<()> {
        // The system seeds the id, so that forked processes differ. It is a byte of the lock file, where 0 and 1 are taken.
        run.id = (RandomState::new().hash_one((std::process::id(), self.metadata.seq)) >> 2) as i64 + 2;
        run.name = self.stored_name(worker);
        if let Some(LocalWorker { run: old, last_event }) = self.local_workers.by_name.remove(worker) {
            self.lock.set_liveness_lock(old.id, false);
            // The old run cannot have outlived its successor, whatever heartbeats a replayed history gave it.
            let mut rewind = self.sql.prepare_cached(
                "UPDATE _lives SET seen_us = ?1 WHERE id = ?2 AND (seen_us >= ?3 OR seen_us < ?1)",
            )?;
            rewind.execute((last_event, old.id, run.started))?;
        }
        if matches!(self.local_workers.origin, Origin::Local(_)) {
            run.host =
                nix::unistd::gethostname().ok().map(|host| worker_name(&host.to_string_lossy()).into());
            run.pid = Some(std::process::id());
            if self.local_workers.by_name.len() < MAX_LOCAL_WORKERS {
                self.local_workers
                    .by_name
                    .insert(worker.into(), LocalWorker { run: run.clone(), last_event: run.started });
            }
        }
        run.save(self.sql)?;
        self.remote_runs.saved(&run);
        self.announce(&run, true)
    }

    /// Changes the run that this process keeps under a name, or else the newest of that name.
    fn update(&mut self, worker: &str, change: impl FnOnce(&mut WorkerRun)) -> Result<Option<WorkerRun>> {
        let kept = self.local_workers.by_name.get(worker).map(|kept| kept.run.clone());
        let stored = match (&kept, &self.local_workers.origin) {
            (Some(kept), _) => WorkerRun::select(self.sql, "id = ?", [kept.id])?.pop(),
            (None, Origin::Local(_)) if worker.is_empty() => None,
            (None, origin) => {
                // Another host cannot speak for a process of this one, whatever its name.
                let newest = "name IS ? AND (? OR pid IS NULL) ORDER BY started_us DESC, seq DESC LIMIT 1";
                let is_local = matches!(origin, Origin::Local(_));
                WorkerRun::select(self.sql, newest, (self.stored_name(worker), is_local))?.pop()
            }
        };
        let kept =
            kept.or_else(|| self.remote_runs.get(&self.stored_name(worker)).filter(|_| stored.is_none()));
        if let (None, Some(forgotten)) = (&stored, &kept) {
            forgotten.save(self.sql)?;
            self.announce(forgotten, forgotten.announced == forgotten.started)?;
        }
        let Some(mut run) = stored.or(kept) else { return Ok(None) };
        change(&mut run);
        if let Some(kept) = self.local_workers.by_name.get_mut(worker) {
            run.seen = run.stopped.unwrap_or(self.now);
            kept.run = run.clone();
            self.lock.set_liveness_lock(run.id, run.stopped.is_none());
        }
        if run.stopped.is_some() {
            self.local_workers.by_name.remove(worker);
        }
        run.update(self.sql)?;
        self.remote_runs.saved(&run);
        Ok(Some(run))
    }

    fn announce(&mut self, run: &WorkerRun, is_start: bool) -> Result<()> {
        self.metadata.active = self.metadata.active.max(run.announced);
        run.announce(self.sql, self.metadata.take_seq(1), is_start)?;
        // An announcement, its run and their indexes take the room of many events.
        self.guard.wrote(self.sql, 32 + 4 * run.routing.routes().len(), self.now)
    }

    /// Marks the workers that are running at a start as seen then. Otherwise one that dies before its next
    /// heartbeat would seem to have been replaced by the newcomer.
    fn mark_running(&self, at: Micros) -> Result<()> {
        let recent = WorkerRun::select(
            self.sql,
            "stopped_us IS NULL AND seen_us BETWEEN ? AND ?",
            [at - LIVE_FOR, at],
        )?;
        let running = recent.into_iter().filter(|run| self.lock.has_liveness_lock(run.id));
        running.into_iter().try_for_each(|run| WorkerRun { seen: at, ..run }.update(self.sql))
    }

    fn stored_name(&self, worker: &str) -> Option<Arc<str>> {
        if worker.is_empty() { self.local_workers.own_name().cloned() } else { Some(worker.into()) }
    }
}
