//! What is remembered of spans that no longer wait. It takes a few bytes for each, so it can last far longer.

use std::hash::BuildHasher;
use std::mem;

use foldhash::HashSet;

/// Each set holds at least this many of its latest spans.
const REMEMBERED: usize = 200_000;

#[derive(Default)]
pub(super) struct Memory {
    /// The spans that have come, which tells a repeat, and a parent that ended before its call.
    pub arrived: SpanIds,
    /// The spans that had not come when the calls below them were counted.
    pub above_calls: SpanIds,
}

/// The hashes of spans' ids, in two generations.
#[derive(Default)]
pub(super) struct SpanIds {
    newer: HashSet<u64>,
    older: HashSet<u64>,
    hasher: foldhash::quality::RandomState,
}

impl SpanIds {
    /// Says whether the span is new.
    pub(super) fn insert(&mut self, trace_id: u128, id: u64) -> bool {
        if self.newer.len() >= REMEMBERED {
            self.older = mem::take(&mut self.newer);
        }
        let hash = self.hasher.hash_one((trace_id, id));
        !self.older.contains(&hash) && self.newer.insert(hash)
    }

    pub(super) fn contains(&self, trace_id: u128, id: u64) -> bool {
        let hash = self.hasher.hash_one((trace_id, id));
        self.newer.contains(&hash) || self.older.contains(&hash)
    }
}
