//! The events that wait for a commit.
//!
//! Counting an event touches memory all over, which is slow for a caller that has been doing other things.
//! So a caller only copies its event to the end of a short list, and the list is counted all at once.

use std::ops::Range;

use crate::clock::Micros;
use crate::event::{Details, Event, PackedKey, What};
use crate::store::Batch;

/// The writer thread usually counts the list. A caller that finds it full does so itself, in well under 1 ms.
const MAX_EVENTS: usize = 256;
const MAX_NAME_BYTES: usize = 32 << 10;

struct Uncounted {
    key: PackedKey,
    details: Details,
    /// Where its client lies among the names.
    client: Range<usize>,
    at: Micros,
}

pub(super) struct Pending {
    batch: Batch,
    /// These events are all newer than those in the batch.
    uncounted: Vec<Uncounted>,
    names: String,
}

impl Default for Pending {
    fn default() -> Self {
        Self {
            batch: Batch::shedding(),
            uncounted: Vec::with_capacity(MAX_EVENTS),
            names: String::with_capacity(MAX_NAME_BYTES),
        }
    }
}

impl Pending {
    pub(super) fn push(&mut self, event: &Event<'_>, now: Micros) {
        let client = event.client.as_deref().unwrap_or_default();
        match event {
            Event { what: What::Counted(key, details), worker: None, .. }
                if self.uncounted.len() < MAX_EVENTS
                    && self.names.len() + key.borrowed().bytes() + client.len() <= MAX_NAME_BYTES =>
            {
                let key = key.borrowed().pack(&mut self.names);
                self.names.push_str(client);
                let client = self.names.len() - client.len()..self.names.len();
                self.uncounted.push(Uncounted { key, details: *details, client, at: event.time(now) });
            }
            _ => self.batch().push(event, now),
        }
    }

    /// Counts the listed events into the batch, and returns the batch.
    pub(super) fn batch(&mut self) -> &mut Batch {
        for Uncounted { key, details, client, at } in self.uncounted.drain(..) {
            self.batch.push_counted(key.unpack(&self.names), &details, "", &self.names[client], at);
        }
        self.names.clear();
        &mut self.batch
    }

    pub(super) fn len(&self) -> usize {
        self.batch.len() + self.uncounted.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
