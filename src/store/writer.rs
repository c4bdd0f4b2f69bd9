//! One process's connection for writing. Every call is one short attempt; callers decide when to try again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::batch::Batch;
use super::facts::Facts;
use super::files::Files;
use super::head::Head;
use super::locks::LockFile;
use super::process::{Held, Slot};
use super::recovery::{Link, Memory, TURN_PATIENCE};
use super::retention::{self, Policy, SizeGuard};
use super::roster::{Pulse, Roll, Roster, Sender};
use super::traffic::Traffic;
use super::transaction::Transaction;
use super::wal::Checkpoints;
use super::{Result, StoreError, schema};
use crate::clock::{Clock, Micros, SECOND, duration, is_due};
use crate::sync::poll;

const PATIENCE: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Between two rounds of pruning, and two looks for corruption, by whichever writer gets to them.
const UPKEEP: Micros = 5 * SECOND;

pub(crate) struct Writer {
    path: PathBuf,
    clock: Clock,
    link: Slot<Link>,
    distress: Slot<Distress>,
    is_distressed: bool,
    memory: Memory,
    roster: Roster,
    guard: SizeGuard,
    /// `None` when the store may not know this process's workers.
    last_heartbeat: Option<Instant>,
    checkpoints: Checkpoints,
    last_read: Option<Instant>,
    must_prune: bool,
}

/// Tells every reader that this writer cannot commit.
struct Distress(LockFile, PathBuf);

impl Held for Distress {
    fn is_stale(&self) -> bool {
        !self.0.is_at(&self.1)
    }

    fn writes(&self) -> bool {
        false
    }
}

/// What a write may use and change.
struct Write<'a> {
    sql: &'a Connection,
    lock: &'a LockFile,
    head: &'a mut Head,
    guard: &'a mut SizeGuard,
    now: Micros,
}

/// For a caller that has someone waiting: tries again for a short while, as long as the fault may pass.
pub(crate) fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outcome = Err(StoreError::Busy);
    poll(PATIENCE, || {
        outcome = attempt();
        (!outcome.as_ref().is_err_and(StoreError::is_passing)).then_some(())
    });
    outcome
}

impl Writer {
    pub(crate) fn new(path: PathBuf, clock: Clock, sender: Sender) -> Self {
        Self {
            path,
            clock,
            link: Slot::new(),
            distress: Slot::new(),
            is_distressed: false,
            memory: Memory::default(),
            roster: Roster::new(sender),
            guard: SizeGuard::default(),
            last_heartbeat: None,
            checkpoints: Checkpoints::default(),
            last_read: None,
            must_prune: false,
        }
    }

    /// Stores all of a batch or none of it.
    pub(crate) fn commit(&mut self, batch: &Batch, pulse: Pulse) -> Result<()> {
        let pulse = if pulse == Pulse::None && self.heartbeat_is_due() { Pulse::Heartbeat } else { pulse };
        // The first heartbeat also comes with a replayed history, and does not show a gateway that is running.
        let is_running = pulse == Pulse::Heartbeat && self.last_heartbeat.is_some();
        // Changed on a copy, in case the write is rolled back.
        let mut roster = self.roster.clone();
        self.write(|Write { sql, lock, head, guard, now }| {
            if is_running {
                head.active = now;
            }
            Roll { sql, lock, roster: &mut roster, head, guard, now }.write(batch, pulse)?;
            Traffic { sql, batch, guard, own_name: roster.own_name().map(|name| &**name), now }.write(head)
        })?;
        self.roster = roster;
        if pulse != Pulse::None {
            self.last_heartbeat = Some(Instant::now());
        }
        if !batch.is_empty() {
            self.checkpoints.committed_events();
        }
        Ok(())
    }

    pub(crate) fn heartbeat_is_due(&self) -> bool {
        !self.roster.is_empty() && is_due(self.last_heartbeat, HEARTBEAT)
    }

    /// The policy of the store, which is first created or mended if need be.
    pub(crate) fn policy(&mut self) -> Result<Policy> {
        patiently(|| self.connected(|link, _| Ok(Head::read(&link.open.sql)?.policy)))
    }

    /// Sets the policy and prunes to it, pausing between steps to let the workers write.
    pub(crate) fn enforce(mut self, policy: Policy) -> Result<()> {
        patiently(|| {
            self.write(|Write { sql, head, now, .. }| {
                // An operator who sets a policy means it as of now.
                (head.policy, head.active, head.aged) = (policy, now, now);
                policy.save(sql)
            })
        })?;
        let mut step = || {
            self.must_prune = true;
            self.tidy().map(|_| self.must_prune)
        };
        while patiently(&mut step)? {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.close(Duration::ZERO);
        Ok(())
    }

    /// Opens the store, or opens it again if its files were replaced or turn out to be corrupt.
    pub(crate) fn check(&mut self) -> Result<()> {
        let must_read = is_due(self.last_read, duration(UPKEEP));
        let now = self.clock.now();
        self.connected(|link, _| match link.survey() {
            // What probes read, since damage there may never be in a write's way.
            Some(_) if must_read => Facts::read_alone(&link.open.sql, now).map(drop),
            Some(_) => Ok(()),
            None => link.lock.take_turn(TURN_PATIENCE).and_then(|_turn| link.abandon()),
        })?;
        if must_read {
            self.last_read = Some(Instant::now());
        }
        Ok(())
    }

    /// Does a little of the work that is due. Says whether more is waiting.
    pub(crate) fn tidy(&mut self) -> Result<bool> {
        if self.checkpoints.is_pending() {
            self.connected(|link, checkpoints| {
                if checkpoints.prepare(&link.open.files.wal) {
                    let _turn = link.lock.take_turn(TURN_PATIENCE)?;
                    let Some(survey) = link.survey() else { return link.abandon() };
                    checkpoints.run(&link.open.sql, &survey);
                }
                Ok(())
            })?;
        }
        Ok(self.prune()? || self.checkpoints.is_pending())
    }

    fn prune(&mut self) -> Result<bool> {
        if self.must_prune {
            let mut more = false;
            let pruned = self.write(|Write { sql, head, now, .. }| {
                more = retention::step(sql, head, now)?;
                Ok(())
            });
            self.must_prune = more && pruned.is_ok();
            pruned?;
        }
        Ok(self.must_prune)
    }

    /// Tells the log and every reader why this writer cannot commit, or with `None` that it can again.
    pub(crate) fn signal_distress(&mut self, fault: Option<&StoreError>) {
        match (std::mem::replace(&mut self.is_distressed, fault.is_some()), fault) {
            (false, None) => return,
            (false, Some(error)) => {
                tracing::warn!(target: "gwhealth", %error, "cannot write to the store; still trying")
            }
            (true, None) => tracing::info!(target: "gwhealth", "writing to the store again"),
            (true, Some(_)) => {}
        }
        let Ok(mut signal) = self.distress.enter() else { return };
        signal.take_if(|signal| fault.is_none() || signal.is_stale());
        if fault.is_some() && signal.is_none() {
            let path = Files::at(&self.path).lock;
            *signal =
                LockFile::observe(&path).inspect(LockFile::signal_distress).map(|lock| Distress(lock, path));
        }
    }

    pub(crate) fn is_distressed(&self) -> bool {
        self.is_distressed
    }

    /// Prunes for up to `patience`, since a short-lived process may be the only writer there ever is,
    /// and leaves the main file whole by itself.
    pub(crate) fn close(mut self, patience: Duration) {
        let start = Instant::now();
        while self.prune() == Ok(true) && start.elapsed() < patience {}
        if let Ok(slot) = self.link.enter()
            && let Some(link) = slot.as_ref()
            && let Ok(_turn) = link.lock.take_turn(TURN_PATIENCE)
        {
            link.salvage();
        }
    }

    fn write(&mut self, mut work: impl FnMut(Write<'_>) -> Result<()>) -> Result<()> {
        let (clock, mut guard) = (self.clock.clone(), std::mem::take(&mut self.guard));
        let written = self.connected(|link, checkpoints| {
            let sql = &link.open.sql;
            let _turn = link.lock.take_turn(TURN_PATIENCE)?;
            let Some(survey) = link.survey() else { return link.abandon() };
            checkpoints.admit(sql, &survey)?;
            let transaction = Transaction::write(sql)?;
            let _bar = link.open.bar_rebuilding()?;
            schema::version(sql)?;
            let (mut head, now) = (Head::read(sql)?, clock.now());
            guard.max_bytes = head.policy.max_bytes;
            work(Write { sql, lock: &link.lock, head: &mut head, guard: &mut guard, now })?;
            head.committed = now;
            head.save(sql)?;
            transaction.commit()?;
            Ok(head)
        });
        self.guard = guard;
        let head = written?;
        self.must_prune |=
            (head.committed - head.maintained).abs() >= UPKEEP || self.memory.policy != head.policy;
        self.memory.policy = head.policy;
        Ok(())
    }

    /// Runs `work` on an open store, and closes one that must be opened anew.
    fn connected<T>(&mut self, work: impl FnOnce(&Link, &mut Checkpoints) -> Result<T>) -> Result<T> {
        let mut slot = self.link.enter()?;
        let link = match slot.take() {
            Some(link) => link,
            None => {
                self.last_heartbeat = None;
                Link::establish(&self.path, &mut self.memory, self.clock.now())?
            }
        };
        let outcome = work(&link, &mut self.checkpoints);
        match outcome {
            Err(StoreError::Replaced) => {}
            Err(StoreError::Corrupt) => self.memory.suspect = true,
            _ => *slot = Some(link),
        }
        outcome
    }
}
