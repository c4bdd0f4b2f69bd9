//! The thread that ships a store's outbox. Of the processes that share the store, one does so at a time.

use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::link::Link;
use super::upload::Uploader;
use super::{Fleet, FleetError, Result, TIMEOUT, judging, upkeep};
use crate::clock::{Clock, Micros, duration, micros};
use crate::config::DEFAULT_GATEWAY;
use crate::log;
use crate::store::{Lease, Origin, StoreError, Writer, retry_transient};
use crate::sync::{lock, wait_until};

/// The time between two shipments. Fewer cost PostgreSQL less, but an event must be seen within five seconds.
const PERIOD: Duration = Duration::from_secs(3);
/// After the holder's next shipment is due, others wait this much longer.
const GRACE: Duration = Duration::from_millis(700);
/// How long to wait after a fault that only the operator can mend.
const REFUSED_RETRY: Duration = Duration::from_secs(10);
const CLOSING_RETRY: Duration = Duration::from_millis(250);

/// Dropping it stops the thread, with no last shipment.
pub(crate) struct Shipper {
    shared: Arc<SharedShipper>,
    fork: forkguard::Guard,
}

#[derive(Default)]
struct SharedShipper {
    state: Mutex<ShipperState>,
    changed: Condvar,
}

#[derive(Default)]
struct ShipperState {
    /// Once the process is closing: how long to keep trying a PostgreSQL that is away.
    closing: Option<Duration>,
    is_abandoned: bool,
    /// How the last attempt since closing began has ended.
    outcome: Option<Result<()>>,
    is_finished: bool,
}

impl Shipper {
    /// How long a process that stops waits for a PostgreSQL that is away, unless it is told otherwise.
    pub(crate) const RETRY_FOR: Duration = Duration::from_secs(10);

    pub(crate) fn start(fleet: &Fleet, store: &Path, clock: &Clock) -> Self {
        let shipper = Self { shared: Arc::default(), fork: forkguard::new() };
        let (shared, link) = (shipper.shared.clone(), Link::shared(fleet, store, clock));
        let started = fleet.check().and_then(|()| {
            let thread = thread::Builder::new().name("gwhealth-ship".into());
            Ok(thread.spawn(move || ShippingThread::new(link).run(&shared)).map_err(StoreError::from)?)
        });
        if let Err(error) = started {
            *lock(&shipper.shared.state) = ShipperState {
                outcome: Some(Err(error.clone())),
                is_finished: true,
                ..ShipperState::default()
            };
            log::defer(move || tracing::warn!(target: "gwhealth", %error, "nothing is shipped to the fleet"));
        }
        shipper
    }

    /// Calls [`finish`](Self::finish) for a host that stops, and logs any failure.
    pub(crate) fn close(&self, timeout: Duration) {
        let is_first = lock(&self.shared.state).closing.is_none();
        if is_first && let Err(error) = self.finish(Self::RETRY_FOR, timeout) {
            log::defer(
                move || tracing::warn!(target: "gwhealth", %error, "stopped before all was shipped; the store keeps the rest"),
            );
        }
    }

    /// Ships all that is committed, within `timeout`. It gives up on a PostgreSQL that is away for `retry_for`.
    pub(crate) fn finish(&self, retry_for: Duration, timeout: Duration) -> Result<()> {
        let mut state = lock(&self.shared.state);
        state.closing = Some(retry_for);
        self.shared.changed.notify_all();
        let mut state = wait_until(&self.shared.changed, state, timeout, |state| state.is_finished);
        state.is_abandoned = true;
        state.outcome.clone().unwrap_or_else(|| Err(FleetError::timed_out()))
    }
}

impl Drop for Shipper {
    fn drop(&mut self) {
        if !self.fork.clone().detected_fork() {
            lock(&self.shared.state).is_abandoned = true;
            self.shared.changed.notify_all();
        }
    }
}

struct ShippingThread {
    link: Arc<Link>,
    writer: Writer,
    uploader: Uploader,
    id: i64,
    has_joined: bool,
    is_failing: bool,
}

impl ShippingThread {
    fn new(link: Arc<Link>) -> Self {
        let writer = Writer::new(link.store.clone(), link.clock.clone(), Origin::Local(None));
        Self {
            link,
            writer,
            uploader: Uploader::default(),
            id: super::random_id(),
            has_joined: false,
            is_failing: false,
        }
    }

    fn run(mut self, shared: &SharedShipper) {
        let (mut pause, mut last_progress) = (Duration::ZERO, None);
        loop {
            let is_closing = last_progress.is_some();
            let wakes = |state: &ShipperState| state.is_abandoned || state.closing.is_some() != is_closing;
            let state = wait_until(&shared.changed, lock(&shared.state), pause, wakes);
            let (closing, is_abandoned) = (state.closing, state.is_abandoned);
            drop(state);
            if is_abandoned {
                break;
            }
            let Some(retry_for) = closing else {
                pause = self.take_turn().unwrap_or(PERIOD);
                continue;
            };
            let since = *last_progress.get_or_insert_with(Instant::now);
            match self.ship() {
                Ok(false) => (pause, last_progress) = (Duration::ZERO, Some(Instant::now())),
                outcome => {
                    let will_retry =
                        outcome.as_ref().is_err_and(FleetError::is_transient) && since.elapsed() < retry_for;
                    lock(&shared.state).outcome = Some(outcome.map(drop));
                    if !will_retry {
                        break;
                    }
                    pause = CLOSING_RETRY;
                }
            }
        }
        if last_progress.is_some() {
            let _ = self.keep_lease(Duration::ZERO);
            let _ = self.merge();
            self.link.close();
            self.writer.close(Duration::ZERO);
        }
        lock(&shared.state).is_finished = true;
        shared.changed.notify_all();
    }

    /// Ships if no other process does. Returns how long to wait for the next turn.
    fn take_turn(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.join()?;
        let (id, also_reads) = (self.id, self.link.is_reading());
        // A process that has a connection anyway goes before one that has it only to ship.
        let is_free = |lease: Lease, now: Micros| {
            lease.holder == id || lease.left(now) == 0 || also_reads && !lease.also_reads
        };
        let (lease, now) = (retry_transient(|| self.writer.lease())?, self.link.clock.now());
        let take = |lease, now| {
            is_free(lease, now).then_some(Lease {
                holder: id,
                also_reads,
                until: now + micros(TIMEOUT + PERIOD),
            })
        };
        if !is_free(lease, now) || !retry_transient(|| self.writer.set_lease(take))? {
            self.link.close_if_idle();
            return Ok(duration(lease.left(now)).clamp(GRACE, PERIOD));
        }
        let shipped = self.ship().and_then(|is_done| Ok(is_done & self.merge()?));
        self.log(shipped.as_ref().err());
        let pause = match shipped {
            Ok(false) => Duration::ZERO,
            Err(error) if !error.is_transient() => {
                return self.keep_lease(Duration::ZERO).map(|()| REFUSED_RETRY);
            }
            _ => PERIOD.saturating_sub(start.elapsed()),
        };
        self.keep_lease(pause + GRACE)?;
        let _ = self.writer.maintain();
        Ok(pause)
    }

    /// Puts the store in the fleet that this process was given. After that it leaves the store to whoever names
    /// another, but not to a process that names none and came first to a store that was replaced.
    fn join(&mut self) -> Result<()> {
        let Some(name) = self.link.given_name() else { return Ok(()) };
        let stored = retry_transient(|| self.writer.fleet_name())?;
        let is_unnamed = stored.as_deref().is_none_or(|stored| stored == DEFAULT_GATEWAY);
        if stored.as_deref() != Some(name) && (is_unnamed || !self.has_joined) {
            retry_transient(|| self.writer.join_fleet(name))?;
        }
        self.has_joined = true;
        Ok(())
    }

    fn keep_lease(&mut self, time: Duration) -> Result<()> {
        let keep = |lease: Lease, now| {
            (lease.holder == self.id).then_some(Lease { until: now + micros(time), ..lease })
        };
        Ok(retry_transient(|| self.writer.set_lease(keep)).map(drop)?)
    }

    /// Says whether all that was committed before the call is shipped. It stops in time to let newer events go first.
    fn ship(&mut self) -> Result<bool> {
        let start = Instant::now();
        self.join()?;
        let is_closed = retry_transient(|| self.writer.close_batch())?;
        while let Some(piece) = retry_transient(|| self.writer.next_piece())? {
            let shipped = self.uploader.send(&self.link, &piece)?;
            retry_transient(|| self.writer.settle(&piece, shipped, self.uploader.fleet_name()))?;
            if start.elapsed() > PERIOD / 2 {
                return Ok(false);
            }
        }
        Ok(is_closed)
    }

    /// Says whether there is no more to merge, prune and judge.
    fn merge(&mut self) -> Result<bool> {
        let start = Instant::now();
        while let Some(gateway) = self.uploader.must_merge.take() {
            // Readers can do without judges, so a fault there must not hold up shipping.
            if self.link.with(|connection| upkeep::step(connection, gateway, false))?
                || self.uploader.fleet_name() == Some(&self.link.gateway())
                    && judging::step(&self.link, gateway).unwrap_or(false)
            {
                self.uploader.must_merge = Some(gateway);
            }
            if start.elapsed() > PERIOD / 2 {
                break;
            }
        }
        Ok(self.uploader.must_merge.is_none())
    }

    fn log(&mut self, fault: Option<&FleetError>) {
        match (std::mem::replace(&mut self.is_failing, fault.is_some()), fault.cloned()) {
            (false, Some(error)) => {
                log::defer(
                    move || tracing::warn!(target: "gwhealth", %error, "cannot ship to the fleet; still trying"),
                );
            }
            (true, None) => log::defer(|| tracing::info!(target: "gwhealth", "shipping to the fleet again")),
            _ => {}
        }
    }
}
