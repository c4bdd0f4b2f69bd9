//! Reads posts into one batch, so that those that wait together share a commit.

use std::mem;

use foldhash::HashMap;
use http::StatusCode;
use serde::Serialize;
use serde_json::json;

use crate::clock::Clock;
use crate::event::{BadLine, Event, EventReader, IgnoredKeys, RunChange, What};
use crate::log;
use crate::store::{
    Batch, Fingerprint, Heartbeat, Receipt, StoreError, Writer, fingerprint, retry_transient,
};

const MAX_LISTED: usize = 1000;
/// Starts, reloads and stops are slow to write, and local workers wait meanwhile.
const MAX_STEPS: usize = 10_000;
const MAX_RECEIPTS: usize = 1000;

pub(super) struct Post {
    pub body: Box<dyn AsRef<[u8]> + Send>,
    /// Of its `Idempotency-Key`.
    pub key: Option<Fingerprint>,
}

pub(super) struct PostAnswer {
    pub status: StatusCode,
    pub json: String,
    pub is_repeat: bool,
    /// By an earlier commit, so it holds even if this group's fails.
    pub was_committed: bool,
}

/// What became of a post's lines.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    accepted: u64,
    rejected: Vec<BadLine>,
    /// Bad lines past those listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    more_rejected: Option<u64>,
}

pub(super) struct PostGroup {
    batch: Batch,
    receipts: Vec<Receipt>,
    /// Where each key is among the receipts.
    keys: HashMap<Fingerprint, usize>,
    /// Logged after the commit, so that a start which is sent again is logged once.
    starts: Vec<RunChange>,
    ignored: IgnoredKeys,
    clock: Clock,
}

impl PostGroup {
    pub(super) fn new(clock: Clock) -> Self {
        let (batch, receipts, keys, starts, ignored) = Default::default();
        Self { batch, receipts, keys, starts, ignored, clock }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.receipts.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.batch.has_room() && self.receipts.len() < MAX_RECEIPTS
    }

    /// The answer that the post gets if the commit succeeds.
    pub(super) fn add(&mut self, post: &Post, writer: &mut Writer) -> Result<PostAnswer, StoreError> {
        let lines = (*post.body).as_ref();
        let Some(key) = post.key else { return Ok(self.read(lines).answer()) };
        let body = fingerprint(lines);
        if let Some(&index) = self.keys.get(&key) {
            return Ok(repeat(self.receipts[index].clone(), body, false));
        }
        if let Some(first) = retry_transient(|| writer.receipt(key))? {
            return Ok(repeat(first, body, true));
        }
        let summary = self.read(lines);
        let answer = summary.answer();
        // A post that stores nothing leaves its key free for the corrected one.
        if summary.accepted > 0 {
            self.keys.insert(key, self.receipts.len());
            self.receipts.push(Receipt {
                key,
                body,
                status: answer.status.as_u16(),
                answer: answer.json.clone(),
            });
        }
        Ok(answer)
    }

    /// Leaves the group empty, whatever the outcome.
    pub(super) fn commit(&mut self, writer: &mut Writer) -> Result<(), StoreError> {
        let outcome =
            retry_transient(|| writer.commit_with_receipts(&self.batch, Heartbeat::Skip, &self.receipts));
        for start in self.starts.drain(..).filter(|_| outcome.is_ok()) {
            log::defer(|| Event::from(start).log_start());
        }
        self.batch.clear();
        self.receipts.clear();
        self.keys.clear();
        outcome
    }

    fn read(&mut self, lines: &[u8]) -> Summary {
        let (mut reader, mut summary, mut steps) = (EventReader::new(lines), Summary::default(), 0);
        mem::swap(&mut reader.ignored, &mut self.ignored);
        while let Ok(Some(line)) = reader.next_event() {
            let event = match line {
                Ok(event) => event,
                Err(bad) => {
                    summary.reject(bad);
                    continue;
                }
            };
            match &event.what {
                What::Counted(..) | What::Worker(RunChange::Heartbeat(_)) => {}
                What::Worker(_) if steps == MAX_STEPS => {
                    let error =
                        format!("one request may hold {MAX_STEPS} started, configured and stopped events");
                    summary.reject(BadLine { line: reader.line, error });
                    continue;
                }
                What::Worker(step) => {
                    steps += 1;
                    self.starts.extend(matches!(step, RunChange::Started { .. }).then(|| step.clone()));
                }
            }
            summary.accepted += 1;
            self.batch.push(&event, self.clock.now());
        }
        self.ignored = reader.ignored;
        summary
    }
}

fn repeat(first: Receipt, body: Fingerprint, was_committed: bool) -> PostAnswer {
    if first.body != body {
        let error = "this Idempotency-Key was used with another body; give each post its own key";
        let json = json!({ "error": error }).to_string();
        return PostAnswer {
            status: StatusCode::UNPROCESSABLE_ENTITY,
            json,
            is_repeat: false,
            was_committed,
        };
    }
    let status = StatusCode::from_u16(first.status).unwrap_or_default();
    PostAnswer { status, json: first.answer, is_repeat: true, was_committed }
}

impl Summary {
    fn answer(&self) -> PostAnswer {
        let is_all_bad = self.accepted == 0 && !self.rejected.is_empty();
        let status = if is_all_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        let json = serde_json::to_string(self).unwrap_or_default();
        PostAnswer { status, json, is_repeat: false, was_committed: false }
    }

    fn reject(&mut self, bad: BadLine) {
        if self.rejected.len() < MAX_LISTED {
            self.rejected.push(bad);
        } else {
            *self.more_rejected.get_or_insert(0) += 1;
        }
    }
}
