//! Applies a batch's steps to workers' lives, and keeps alive those that this process started.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rusqlite::Connection;

use super::Result;
use super::batch::{Batch, Note};
use super::head::Head;
use super::life::{LIVE_FOR, Life};
use super::locks::LockFile;
use super::retention::SizeGuard;
use crate::clock::Micros;
use crate::event::Change;
use crate::event::name::name;

/// Lives that one process sends heartbeats for. Any more must send their own.
const MOST_KEPT: usize = 1000;

/// Whose events a writer commits.
#[derive(Clone)]
pub(crate) enum Sender {
    /// This process, which keeps its workers alive. Events that name no worker get this name.
    Local(Option<Arc<str>>),
    /// Other hosts, which send their own heartbeats.
    Remote,
}

/// What a write does for the lives that this process keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pulse {
    None,
    Heartbeat,
    Stop,
}

#[derive(Clone)]
struct Kept {
    /// As last saved, to be saved again into a store that has lost it.
    life: Life,
    last_event: Micros,
}

#[derive(Clone)]
pub(super) struct Roster {
    pub sender: Sender,
    /// By the name that events give, which is empty when they give none.
    kept: BTreeMap<Arc<str>, Kept>,
}

/// One write's changes to lives.
pub(super) struct Roll<'a> {
    pub sql: &'a Connection,
    pub lock: &'a LockFile,
    pub roster: &'a mut Roster,
    pub head: &'a mut Head,
    pub guard: &'a mut SizeGuard,
    pub now: Micros,
}

impl Roster {
    pub(super) fn new(sender: Sender) -> Self {
        Self { sender, kept: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub(super) fn own_name(&self) -> Option<&Arc<str>> {
        match &self.sender {
            Sender::Local(name) => name.as_ref(),
            Sender::Remote => None,
        }
    }
}

impl Roll<'_> {
    pub(super) fn write(mut self, batch: &Batch, pulse: Pulse) -> Result<()> {
        let mut last_start = None;
        for Note { worker, at, change } in batch.notes() {
            if matches!(change, Change::Started { .. }) {
                last_start = last_start.max(Some(at));
            }
            if let Some((worker, _)) = batch.workers.get_index(worker) {
                self.apply(worker, at, change)?;
            }
        }
        for (worker, activity) in batch.workers.iter().filter(|(_, activity)| activity.shed > 0) {
            self.update(worker, |life| life.shed += activity.shed)?;
        }
        if pulse != Pulse::None || last_start.is_some() {
            let stopped = (pulse == Pulse::Stop).then_some(self.now);
            for worker in self.roster.kept.keys().cloned().collect::<Vec<_>>() {
                self.update(&worker, |life| life.stopped = life.stopped.or(stopped))?;
            }
        }
        last_start.map_or(Ok(()), |at| self.call_roll(at))
    }

    fn apply(&mut self, worker: &str, at: Micros, change: Change) -> Result<()> {
        if let Change::Started { chain, auth_mode, tracks } = change {
            return self.start(
                worker,
                Life { started: at, seen: at, announced: at, chain, auth_mode, tracks, ..Life::default() },
            );
        }
        if let Some(kept) = self.roster.kept.get_mut(worker) {
            kept.last_event = kept.last_event.max(at);
            // The heartbeat says as much, and this way most commits leave the table alone.
            if matches!(change, Change::Seen(tracks) if kept.life.tracks.contains(tracks)) {
                return Ok(());
            }
        }
        let now = self.now;
        let life = self.update(worker, |life| {
            if life.stopped.is_some() {
                return;
            }
            // A sign from the future was given before the clock was set back.
            life.seen = if life.seen > now { at } else { life.seen.max(at) };
            match &change {
                Change::Configured(chain) => (life.chain, life.announced) = (Some(chain.clone()), at),
                Change::Seen(tracks) => life.tracks = life.tracks | *tracks,
                Change::Stopped => (life.seen, life.stopped) = (at, Some(at)),
                Change::Started { .. } => {}
            }
        })?;
        let Change::Configured(chain) = change else { return Ok(()) };
        let life = life.unwrap_or_else(|| Life { name: self.stored_name(worker), ..Life::default() });
        self.announce(&Life { chain: Some(chain), announced: at, ..life })
    }

    fn start(&mut self, worker: &str, mut life: Life) -> Result<()> {
        // Seeded by the system, so that forked processes differ. The lock file's first bytes have other uses.
        life.id = (RandomState::new().hash_one((std::process::id(), self.head.seq)) >> 2) as i64 + 2;
        life.name = self.stored_name(worker);
        if let Some(Kept { life: old, last_event }) = self.roster.kept.remove(worker) {
            self.lock.set_beacon(old.id, false);
            // It cannot have outlived its successor, whatever heartbeats a replayed history gave it.
            let mut rewind = self.sql.prepare_cached(
                "UPDATE _lives SET seen_us = ?1 WHERE id = ?2 AND (seen_us >= ?3 OR seen_us < ?1)",
            )?;
            rewind.execute((last_event, old.id, life.started))?;
        }
        if matches!(self.roster.sender, Sender::Local(_)) {
            life.host = nix::unistd::gethostname().ok().map(|host| name(&host.to_string_lossy()).into());
            life.pid = Some(std::process::id());
            if self.roster.kept.len() < MOST_KEPT {
                self.roster.kept.insert(worker.into(), Kept { life: life.clone(), last_event: life.started });
            }
        }
        life.save(self.sql)?;
        self.announce(&life)
    }

    /// Changes the life that this process keeps under a name, or else the newest of that name.
    fn update(&mut self, worker: &str, change: impl FnOnce(&mut Life)) -> Result<Option<Life>> {
        let kept = self.roster.kept.get(worker).map(|kept| kept.life.clone());
        let stored = match (&kept, &self.roster.sender) {
            (Some(kept), _) => Life::select(self.sql, "id = ?", [kept.id])?.pop(),
            (None, Sender::Local(_)) if worker.is_empty() => None,
            (None, sender) => {
                // Another host cannot speak for a process of this one, whatever its name.
                let newest = "name IS ? AND (? OR pid IS NULL) ORDER BY started_us DESC, seq DESC LIMIT 1";
                let is_local = matches!(sender, Sender::Local(_));
                Life::select(self.sql, newest, (self.stored_name(worker), is_local))?.pop()
            }
        };
        if let (None, Some(forgotten)) = (&stored, &kept) {
            self.announce(forgotten)?;
        }
        let Some(mut life) = stored.or(kept) else { return Ok(None) };
        change(&mut life);
        if let Some(kept) = self.roster.kept.get_mut(worker) {
            life.seen = life.stopped.unwrap_or(self.now);
            kept.life = life.clone();
            self.lock.set_beacon(life.id, life.stopped.is_none());
        }
        if life.stopped.is_some() {
            self.roster.kept.remove(worker);
        }
        life.save(self.sql)?;
        Ok(Some(life))
    }

    fn announce(&mut self, life: &Life) -> Result<()> {
        self.head.active = self.head.active.max(life.announced);
        life.announce(self.sql, self.head.take_seq(1))?;
        // With its life and their indexes, it takes the room of many events.
        self.guard.wrote(self.sql, 32, self.now)
    }

    /// Marks the workers that are running at a start as seen then. Otherwise one that dies before its next
    /// heartbeat would seem to have been replaced by the newcomer.
    fn call_roll(&self, at: Micros) -> Result<()> {
        let recent =
            Life::select(self.sql, "stopped_us IS NULL AND seen_us BETWEEN ? AND ?", [at - LIVE_FOR, at])?;
        let running = recent.into_iter().filter(|life| self.lock.shows_beacon(life.id));
        running.into_iter().try_for_each(|life| Life { seen: at, ..life }.save(self.sql))
    }

    fn stored_name(&self, worker: &str) -> Option<Arc<str>> {
        if worker.is_empty() { self.roster.own_name().cloned() } else { Some(worker.into()) }
    }
}
