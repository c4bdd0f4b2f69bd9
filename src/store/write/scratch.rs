//! Judges a stretch of a fleet's history in a store that lives in memory, so that the same queries serve as for a file.

use std::collections::HashMap;

use rusqlite::Connection;

use crate::clock::Span;
use crate::event::OwnedKey;
use crate::store::Result;
use crate::store::file::process::{OpenResource, Slot};
use crate::store::file::transaction::Transaction;
use crate::store::fleet::mirror::MirrorWrite;
use crate::store::read::replay::{Keys, Replay};
use crate::store::schema::metadata::StoreMetadata;
use crate::store::schema::migrations::initialize;
use crate::store::schema::policy::Policy;
use crate::verdict::Incident;

struct Scratch(Connection);

impl OpenResource for Scratch {
    fn is_stale(&self) -> bool {
        false
    }

    fn writes(&self) -> bool {
        false
    }
}

/// `fill` writes the span, and the judge to start from. Returns the judge at its end, and the incidents that closed.
pub(crate) fn judge_in_memory(
    span: &Span,
    keys: &HashMap<i64, OwnedKey>,
    fill: impl FnOnce(&mut MirrorWrite<'_>) -> Result<()>,
) -> Result<(Vec<u8>, Vec<Incident>)> {
    // In a slot, so that a fork waits until this thread has left SQLite.
    let slot = Slot::new();
    let mut held = slot.enter()?;
    let Scratch(sql) = &*held.insert(Scratch(Connection::open_in_memory()?));
    initialize(sql, Policy::default(), false, span.end)?;
    let (_never_committed, mut metadata) = (Transaction::write(sql)?, StoreMetadata::read(sql)?);
    let mut write = MirrorWrite::new(sql, &mut metadata, keys, span.end);
    fill(&mut write)?;
    let view = write.view();
    let mut replay = Replay { of_hosts: true, ..view.replay_from(view.last_saved(span.start)?)? };
    view.finish(&mut replay, span.end, &view.defaults(span, None)?, &mut Keys::default())?;
    Ok((replay.judge.to_bytes(), replay.closed))
}
