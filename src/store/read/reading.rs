//! What a probe found, with the verdict on it.

use std::sync::Arc;

use foldhash::HashMap;

use super::probe::ProbeData;
use crate::clock::Micros;
use crate::store::notify::NotifyFault;
use crate::verdict::{Incident, Judged, Warning};

#[derive(Default)]
pub(crate) struct Judgement {
    pub warnings: Vec<Warning>,
    pub notices: Vec<Warning>,
    /// Those that are open, and then the newest of those that closed lately.
    pub incidents: Arc<[Incident]>,
    /// Each route that has had requests, with the model that most were meant for.
    pub usual_models: Vec<(String, String)>,
    /// The models that have enough history to be judged for their speed or their cache.
    pub judged_models: HashMap<String, Judged>,
    /// Whether it lacks earlier history, of which each further probe judges some more.
    pub is_incomplete: bool,
}

/// What a probe found.
#[derive(Clone)]
pub(crate) struct Reading {
    pub data: Arc<ProbeData>,
    /// Empty unless it came from `Reader::judged`.
    pub judgement: Arc<Judgement>,
    pub stalled: bool,
    /// Another store has taken this one's place, and no writer has noticed yet.
    pub replaced: bool,
    /// Why some running process cannot send notifications.
    pub notify_fault: Option<NotifyFault>,
    /// Of the main file and the WAL.
    pub bytes: u64,
    pub now: Micros,
}

impl Reading {
    /// The time to judge workers by. No heartbeat gets through a stall, so silence since then says nothing.
    pub(crate) fn present(&self) -> Micros {
        if self.stalled { self.data.metadata.committed } else { self.now }
    }

    /// Whether it found the same as an earlier one, within the same millisecond.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        let rest =
            |reading: &Self| (reading.stalled, reading.replaced, reading.notify_fault, reading.now / 1000);
        Arc::ptr_eq(&self.data, &earlier.data)
            && Arc::ptr_eq(&self.judgement, &earlier.judgement)
            && rest(self) == rest(earlier)
    }
}
