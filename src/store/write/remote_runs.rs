//! Remembers the runs of other hosts' workers, so that they need not announce themselves to a store that was reset.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use crate::clock::{HOUR, MINUTE, Micros};
use crate::event::Routing;
use crate::store::schema::run::WorkerRun;

const MAX_RUNS: usize = 10_000;
/// A routing can be large, but the workers of one gateway share a few.
const MAX_ROUTINGS: usize = 256;

#[derive(Default)]
pub(crate) struct RemoteRuns {
    by_name: HashMap<Option<Arc<str>>, WorkerRun>,
    routings: Vec<Weak<Routing>>,
    /// The runs that the current write has saved. That write may yet be rolled back.
    uncommitted: Vec<WorkerRun>,
    swept: Micros,
}

impl RemoteRuns {
    pub(super) fn get(&self, name: &Option<Arc<str>>) -> Option<WorkerRun> {
        self.by_name.get(name).cloned()
    }

    pub(super) fn saved(&mut self, run: &WorkerRun) {
        // Only another host's run has no pid.
        if run.pid.is_none() {
            self.uncommitted.push(run.clone());
        }
    }

    pub(super) fn end_write(&mut self, is_committed: bool, now: Micros) {
        if !is_committed {
            return self.uncommitted.clear();
        }
        if (now - self.swept).abs() > MINUTE {
            self.by_name.retain(|_, run| run.seen > now - HOUR);
            self.swept = now;
        }
        for mut run in std::mem::take(&mut self.uncommitted) {
            let earlier = self.by_name.remove(&run.name);
            if run.stopped.is_none()
                && self.by_name.len() < MAX_RUNS
                && let Some(routing) = self.shared(earlier, &run)
            {
                run.routing = routing;
                self.by_name.insert(run.name.clone(), run);
            }
        }
    }

    fn shared(&mut self, earlier: Option<WorkerRun>, run: &WorkerRun) -> Option<Arc<Routing>> {
        if let Some(earlier) = earlier.filter(|earlier| earlier.routing == run.routing) {
            return Some(earlier.routing);
        }
        self.routings.retain(|routing| routing.strong_count() > 0);
        let known = self.routings.iter().filter_map(Weak::upgrade).find(|known| *known == run.routing);
        known.or_else(|| {
            (self.routings.len() < MAX_ROUTINGS).then(|| {
                self.routings.push(Arc::downgrade(&run.routing));
                run.routing.clone()
            })
        })
    }
}
