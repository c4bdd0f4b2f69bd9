//! The thread that commits a recorder's queue, and keeps trying whatever the store does.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::pace::{IDLE, Pace};
use super::pending::Pending;
use super::queue::Queue;
use super::shared::SharedRecorder;
use crate::clock::{duration, is_due};
use crate::event::RunChange;
use crate::log;
use crate::store::{Heartbeat, Origin, STALLED_AFTER, StoreError, Writer};

const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);
/// How long a closing writer may prune, once everything is committed.
const CLOSING_TIME: Duration = Duration::from_millis(200);

pub(super) fn spawn(shared: Arc<SharedRecorder>, origin: Origin, ships: bool) {
    let owner = FinishOnDrop(shared.clone());
    let spawned = thread::Builder::new().name("gwhealth-writer".into()).spawn(move || {
        let owner = owner;
        run(&owner.0, Writer::new(owner.0.path.clone(), owner.0.clock.clone(), origin).shipping(ships));
    });
    if let Err(error) = spawned {
        shared.queue.report(Err(error.into()));
    }
}

/// Releases waiting callers however the thread ends.
struct FinishOnDrop(Arc<SharedRecorder>);

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.0.queue.finish();
    }
}

fn run(shared: &SharedRecorder, mut writer: Writer) {
    let (queue, mut was_waiting) = (&shared.queue, false);
    let is_heartbeat_due = |writer: &Writer| writer.heartbeat_is_due() && shared.is_host_running();
    let mut taken = Pending::default();
    let (mut pace, mut last_check, mut has_upkeep) = (Pace::new(), None, false);
    loop {
        let park = !has_upkeep && pace.is_idle();
        let timeout = if park { IDLE } else { pace.until_next(has_upkeep) };
        let closing = queue.take(&mut taken, timeout, park);
        let batch = taken.batch();
        pace.took(batch.len());
        if is_heartbeat_due(&writer) {
            let waiting = shared.open_calls.waiting(Instant::now());
            if std::mem::replace(&mut was_waiting, !waiting.is_empty()) || !waiting.is_empty() {
                batch.push(&RunChange::Heartbeat(waiting).into(), shared.clock.now());
            }
        }
        let is_check_due = is_due(last_check, IDLE);
        if is_check_due {
            last_check = Some(Instant::now());
        }
        if is_check_due || !batch.is_empty() || closing.is_some() {
            let is_done = keep_trying(queue, &mut writer, |writer| {
                if is_check_due {
                    writer.check()?;
                }
                let usual = if is_heartbeat_due(writer) { Heartbeat::Send } else { Heartbeat::Skip };
                let heartbeat = closing.map_or(usual, |closing| closing.heartbeat);
                if !batch.is_empty() || heartbeat != Heartbeat::Skip {
                    writer.commit(batch, heartbeat)
                } else {
                    Ok(())
                }
            });
            if !is_done || closing.is_some() {
                writer.catch_up(
                    closing.filter(|_| is_done).map_or(Duration::ZERO, |closing| closing.timeout / 2),
                );
                return writer.close(CLOSING_TIME);
            }
            batch.clear();
        }

        has_upkeep = writer.maintain() == Ok(true);
    }
}

/// Repeats `attempt` until it works, or until a host that is closing stops waiting. Says whether it worked.
fn keep_trying(
    queue: &Queue,
    writer: &mut Writer,
    attempt: impl Fn(&mut Writer) -> Result<(), StoreError>,
) -> bool {
    let start = Instant::now();
    let mut has_failed = false;
    while let Err(error) = attempt(writer) {
        if !error.is_transient() || start.elapsed() > duration(STALLED_AFTER) {
            writer.signal_write_failure(Some(&error));
            has_failed = true;
        }
        if queue.report(Err(error)) {
            log::defer(|| {
                tracing::warn!(target: "gwhealth", "closed before the last events could be written");
            });
            return false;
        }
        thread::sleep((start.elapsed() / 20).min(MAX_RETRY_DELAY).mul_f32(fastrand::f32()));
    }
    queue.report(Ok(()));
    // What was queued meanwhile is still missing, so readers are told until that is in too.
    if !has_failed || queue.is_empty() {
        writer.signal_write_failure(None);
    }
    true
}
