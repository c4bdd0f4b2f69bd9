//! Holds spans until their requests can be told, within bounded time and memory. It has no clock and does no I/O.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::memory::Memory;
use super::names::KnownNames;
use super::request::{Record, Request};
use super::span::{Role, Span};
use super::trace::{Patience, SETTLE, Trace};
use crate::clock::{Micros, SECOND};

/// Past this many waiting spans, the oldest traces are counted as they stand.
const MAX_WAITING: usize = 100_000;
/// How often a trace that is still open is looked at.
const RECHECK: Micros = 2 * SECOND;

struct Waiting {
    trace: Trace,
    due: Micros,
}

#[derive(Default)]
pub(super) struct Joiner {
    /// In the order of their first spans.
    traces: IndexMap<u128, Waiting, RandomState>,
    spans: usize,
    memory: Memory,
    /// When this process began to take spans, in the spans' own time.
    began: Micros,
    pub names: KnownNames,
    /// Whether a waiting call shows no reply, and has a name that is not known yet.
    pub lacks_names: bool,
}

impl Joiner {
    pub(super) fn new(began: Micros) -> Self {
        Self { began, ..Self::default() }
    }

    pub(super) fn add(&mut self, mut span: Span, now: Micros) {
        if !self.memory.arrived.insert(span.trace_id, span.id) {
            return;
        }
        if let Some(call) = &span.call {
            if call.failure.is_some() || !call.shows_reply() {
                let names = [&call.model, &call.route, &call.agent].map(Option::as_deref);
                self.lacks_names |= names.into_iter().any(|name| name.is_some() && !self.names.knows(name));
            } else if span.role == Role::Call {
                self.names.learn_from(call, call.agent.as_deref());
            }
        }
        if span.role == Role::Agent && span.start < self.began {
            span.blame_unseen_call();
        }
        let new = || Waiting { trace: Trace::default(), due: now + SETTLE };
        self.traces.entry(span.trace_id).or_insert_with(new).trace.add(span, now);
        self.spans += 1;
    }

    /// Counts the requests that are due.
    pub(super) fn settle(&mut self, now: Micros, record: Record<'_>) {
        self.settle_each(now, record, |waiting, _| (waiting.due <= now).then_some(Patience::Wait));
    }

    /// If too many spans wait, drops the traces that are about no model, and then counts the oldest.
    pub(super) fn make_room(&mut self, now: Micros, record: Record<'_>) {
        if self.spans > MAX_WAITING {
            self.traces.retain(|_, waiting| waiting.trace.is_about_a_model());
            self.spans = self.traces.values().map(|waiting| waiting.trace.len()).sum();
            self.settle_each(now, record, |_, spans| {
                (spans > MAX_WAITING * 3 / 4).then_some(Patience::CountNow)
            });
        }
    }

    /// Counts everything as it stands.
    pub(super) fn finish(&mut self, now: Micros, record: Record<'_>) {
        self.settle_each(now, record, |_, _| Some(Patience::CountNow));
    }

    /// `choose` gets each trace with the number of spans that still wait, and says whether and how to settle it.
    fn settle_each(
        &mut self,
        now: Micros,
        record: Record<'_>,
        choose: impl Fn(&Waiting, usize) -> Option<Patience>,
    ) {
        self.traces.retain(|_, waiting| {
            let Some(patience) = choose(waiting, self.spans) else { return true };
            self.spans -= waiting.trace.len();
            let mut count = |request: &Request<'_>| request.count(&mut self.names, record);
            waiting.trace.settle(now, patience, &mut self.memory, &mut count);
            waiting.due = now + RECHECK;
            let left = if patience == Patience::Wait { waiting.trace.len() } else { 0 };
            self.spans += left;
            left > 0
        });
    }
}
