//! What a writer does between commits: it prunes, and judges finished minutes ahead of the readers.
//!
//! Recording needs neither. A job that fails or panics is logged and rests for a while, and the other one goes on.

use std::time::{Duration, Instant};

use super::access::{Write, WriteAccess, contain};
use super::judge::{self, Work};
use super::{receipts, retention};
use crate::clock::MINUTE;
use crate::log;
use crate::store::{Result, StoreError};

/// A job that fails again rests for twice as long as before, up to the longest rest.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Upkeep {
    pruning: Job,
    judging: Job,
    work: Option<Box<Work>>,
    /// Whether the writer has committed a history, rather than events as they happen.
    pub has_imported: bool,
}

#[derive(Default)]
struct Job {
    is_due: bool,
    /// How long it rests after its last failure, and since when.
    rest: Option<(Duration, Instant)>,
}

impl Job {
    /// Runs one step if one is due. Both `step` and this say whether there may be more to do.
    fn run(&mut self, name: &'static str, step: impl FnOnce() -> Result<bool>) -> Result<bool> {
        if !std::mem::take(&mut self.is_due) || self.rest.is_some_and(|(rest, since)| since.elapsed() < rest)
        {
            return Ok(false);
        }
        let outcome = contain(step);
        match outcome.clone() {
            Ok(more) => (self.is_due, self.rest) = (more, self.rest.filter(|_| more)),
            Err(error) if error.is_transient() => {}
            Err(error) => {
                if self.rest.is_none() {
                    log::defer(
                        move || tracing::warn!(target: "gwhealth", %error, "{name} failed, and will be tried again"),
                    );
                }
                let rest = self.rest.map_or(FIRST_REST, |(rest, _)| LONGEST_REST.min(2 * rest));
                self.rest = Some((rest, Instant::now()));
            }
        }
        outcome
    }
}

impl Upkeep {
    /// Does a little of each job that is due. Says whether more is waiting.
    pub(super) fn step(&mut self, store: &mut WriteAccess) -> Result<bool> {
        self.pruning.is_due |= std::mem::take(&mut store.is_upkeep_due);
        // Whichever writer has the round of pruning also looks for minutes to judge.
        self.judging.is_due |= self.pruning.is_due;
        let pruned = self.pruning.run("pruning", || prune(store));
        match (pruned, self.judge(store)) {
            (Ok(true), _) | (_, Ok(true)) => Ok(true),
            (pruned, judged) => pruned.and(judged),
        }
    }

    /// After an import, judges it for up to `timeout`, so that no reader has to. The next call goes on from there.
    pub(super) fn catch_up(&mut self, store: &mut WriteAccess, timeout: Duration) {
        if self.has_imported {
            // The last commit may have undone the work that is under way.
            self.work.take_if(|work| store.view(|view| work.holds(view)) != Ok(true));
            let start = Instant::now();
            (self.judging.is_due, self.pruning.is_due) = (true, true);
            while start.elapsed() < timeout && self.judge(store) == Ok(true) {}
        }
    }

    /// Works for up to `timeout`, since a short-lived process may be the only writer there ever is.
    pub(super) fn finish(mut self, store: &mut WriteAccess, timeout: Duration) {
        let start = Instant::now();
        while self.step(store) == Ok(true) && start.elapsed() < timeout {}
        if let Some(work) = self.work {
            let _ = store.write(|Write { sql, .. }| work.give_up(sql));
        }
    }

    fn judge(&mut self, store: &mut WriteAccess) -> Result<bool> {
        let judged = self.judging.run("judging", || judge(store, &mut self.work));
        if judged == Err(StoreError::Panicked) {
            // The state that it began from may be damaged, so that is made again.
            let _ =
                store.write(|Write { sql, .. }| judge::invalidate(sql, judge::judged_until(sql)? - MINUTE));
        }
        judged
    }
}

fn prune(store: &mut WriteAccess) -> Result<bool> {
    let mut more = false;
    store.write(|Write { sql, metadata, now, .. }| {
        more = receipts::prune(sql, now)? | retention::step(sql, metadata, now)?;
        Ok(())
    })?;
    Ok(more)
}

/// One step of judging finished minutes. What is not finished is left in `under_way`.
fn judge(store: &mut WriteAccess, under_way: &mut Option<Box<Work>>) -> Result<bool> {
    let mut work = match under_way.take() {
        Some(work) => work,
        None => {
            let (now, mut is_ours) = (store.clock.now(), false);
            let Some(claim) = store.view(|view| judge::plan(view, now))? else { return Ok(false) };
            store.write(|Write { sql, .. }| claim.take(sql).map(|got| is_ours = got))?;
            if !is_ours {
                return Ok(false);
            }
            Box::new(store.view(|view| claim.begin(view))?)
        }
    };
    if !store.view(|view| work.step(view))? {
        return Ok(false);
    }
    let saved = work.result().map(|state| store.write(|Write { sql, .. }| work.save(sql, &state)));
    *under_way = Some(work).filter(|_| saved != Some(Ok(())));
    saved.transpose().map(|_| true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Clock;

    #[test]
    fn a_job_that_panics_in_a_write_rests_and_leaves_the_store_writable() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = WriteAccess::new(folder.path().join("health.db"), Clock::default());
        let add =
            |sql: &rusqlite::Connection| Ok(sql.execute_batch("UPDATE _store SET pruned = pruned + 1")?);
        let mut job = Job { is_due: true, rest: Some((Duration::from_secs(400), Instant::now())) };
        assert_eq!(job.run("a test", || unreachable!("it rests")), Ok(false));

        job = Job { is_due: true, rest: None };
        let outcome = job
            .run("a test", || store.write(|write| add(write.sql).map(|()| panic!("planted"))).map(|()| true));
        assert_eq!((outcome, job.rest.map(|rest| rest.0)), (Err(StoreError::Panicked), Some(FIRST_REST)));
        store.write(|write| add(write.sql)).unwrap();
        assert_eq!(
            store.read(|sql| Ok(sql.query_one("SELECT pruned FROM _store", [], |row| row.get(0))?)),
            Ok(1)
        );
    }
}
