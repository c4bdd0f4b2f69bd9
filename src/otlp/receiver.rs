//! The thread that joins posted spans and commits their events.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::export::Export;
use super::joiner::Joiner;
use super::request::Record;
use super::trace::SETTLE;
use crate::clock::{Clock, Micros, is_due, micros};
use crate::health::Health;
use crate::log;
use crate::store::{
    Batch, Heartbeat, Origin, Receipt, Series, StoreError, Writer, fingerprint, retry_transient,
};
use crate::sync::Cancel;

const TICK: Duration = Duration::from_millis(500);
const UPKEEP_PER_TICK: Duration = Duration::from_millis(50);
/// Well under the 10 s after which exporters give up on a post.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUEUED: usize = 4;
const READ_NAMES_EVERY: Duration = Duration::from_secs(5);
/// The receipts of further posts are not kept, and only a restart would miss them.
const MAX_RECEIPTS: usize = 10_000;

type Reply = oneshot::Sender<Result<(), StoreError>>;

enum Message {
    Post(Export, Reply),
    Stop(Reply),
}

/// Takes posts' spans. Stopping or dropping it makes its thread count all that still wait.
pub(crate) struct Receiver {
    queue: SyncSender<Message>,
}

impl Receiver {
    pub(crate) fn start(health: &Health) -> io::Result<Self> {
        let (queue, messages) = mpsc::sync_channel(MAX_QUEUED);
        let recording = Recording::new(health.host().clone());
        thread::Builder::new().name("gwhealth-otlp".into()).spawn(move || recording.run(&messages))?;
        Ok(Self { queue })
    }

    /// Answers once the spans wait in memory. After an error they should be sent again, and then count once.
    pub(crate) async fn receive(&self, export: Export) -> Result<(), StoreError> {
        let (reply, answer) = oneshot::channel();
        self.queue.try_send(Message::Post(export, reply)).map_err(|_| StoreError::Busy)?;
        let answer = tokio::time::timeout(QUEUE_TIMEOUT, answer).await.map_err(|_| StoreError::Timeout)?;
        answer.unwrap_or(Err(StoreError::Closed))
    }

    /// Ends once every waiting span has been counted. A locked store is tried for as long as this is awaited.
    pub(crate) async fn stop(&self) -> Result<(), StoreError> {
        let (reply, answer) = oneshot::channel();
        let mut message = Message::Stop(reply);
        while let Err(TrySendError::Full(unsent)) = self.queue.try_send(message) {
            message = unsent;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        answer.await.unwrap_or(Err(StoreError::Closed))
    }
}

struct Recording {
    health: Health,
    clock: Clock,
    writer: Writer,
    joiner: Joiner,
    batch: Batch,
    /// Each post's receipt, with the time by which its spans have been counted. It makes a repeat known after a restart.
    receipts: VecDeque<(Micros, Receipt)>,
    /// Why the last commit failed. Its events are kept for the next, and posts are refused meanwhile.
    fault: Option<StoreError>,
    names_read: Option<Instant>,
    /// Waiting is timed from here, so that setting the clock does not change it.
    started: Instant,
}

impl Recording {
    fn new(health: Health) -> Self {
        let clock = health.clock().clone();
        Self {
            writer: Writer::new(health.path().into(), clock.clone(), Origin::Remote),
            joiner: Joiner::new(clock.now()),
            batch: Batch::default(),
            receipts: VecDeque::new(),
            fault: None,
            names_read: None,
            started: Instant::now(),
            health,
            clock,
        }
    }

    fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let mut last_tick = Instant::now();
        let reply = loop {
            match messages.recv_timeout(TICK.saturating_sub(last_tick.elapsed())) {
                Ok(Message::Post(export, reply)) => _ = reply.send(self.add(export)),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Message::Stop(reply)) => break Some(reply),
                Err(RecvTimeoutError::Disconnected) => break None,
            }
            if last_tick.elapsed() >= TICK || self.fault.is_none() && !self.batch.has_room() {
                self.count(Joiner::settle);
                self.commit(self.uptime());
                last_tick = Instant::now();
                while last_tick.elapsed() < UPKEEP_PER_TICK && self.writer.maintain() == Ok(true) {}
            }
        };
        self.finish(reply);
    }

    fn finish(mut self, reply: Option<Reply>) {
        self.names_read = None;
        self.count(Joiner::finish);
        let is_awaited = || reply.as_ref().is_some_and(|reply| !reply.is_closed());
        let loss = loop {
            self.commit(Micros::MAX);
            match self.fault.clone().filter(|_| !self.batch.is_empty()) {
                Some(error) if error.is_transient() && is_awaited() => {}
                loss => break loss,
            }
        };
        if let Some(error) = loss.clone() {
            let events = self.batch.len();
            log::defer(
                move || tracing::error!(target: "gwhealth", %error, events, "events from traces were lost"),
            );
        }
        self.writer.close(Duration::ZERO);
        if let Some(reply) = reply {
            let _ = reply.send(loss.map_or(Ok(()), Err));
        }
    }

    fn uptime(&self) -> Micros {
        micros(self.started.elapsed())
    }

    fn add(&mut self, export: Export) -> Result<(), StoreError> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let now = self.uptime();
        let told = export.spans.iter().filter(|span| span.call.is_some());
        let ids: Vec<_> =
            told.flat_map(|span| [span.trace_id, span.id.into()]).flat_map(u128::to_le_bytes).collect();
        if !ids.is_empty() {
            let key = fingerprint(&ids);
            if retry_transient(|| self.writer.receipt(key))?.is_some() {
                return Ok(());
            }
            if self.receipts.len() < MAX_RECEIPTS {
                self.receipts.push_back((
                    now + SETTLE,
                    Receipt { key, body: key, status: 200, answer: String::new() },
                ));
            }
        }
        export.spans.into_iter().for_each(|span| self.joiner.add(span, now));
        self.count(Joiner::make_room);
        Ok(())
    }

    fn count(&mut self, settle: fn(&mut Joiner, Micros, Record<'_>)) {
        if self.joiner.lacks_names && is_due(self.names_read, READ_NAMES_EVERY) {
            self.read_names();
        }
        let (uptime, now) = (self.uptime(), self.clock.now());
        settle(&mut self.joiner, uptime, &mut |event| self.batch.push(&event, now));
    }

    /// Learns the configured names, and those that are stored already.
    fn read_names(&mut self) {
        let names = &mut self.joiner.names;
        if let Some(routing) = &self.health.answer().routing {
            routing.routes().keys().for_each(|route| names.learn(route));
            for model in routing.chains().flat_map(|chain| chain.models()) {
                let (provider, bare) = model.split_once('/').unwrap_or((model, model));
                [model, provider, bare].into_iter().for_each(|name| names.learn(name));
            }
        }
        let reader = self.health.reader(Cancel::default());
        let stored = reader.and_then(|reader| reader.view(|view| Series::in_use(view.sql)));
        for Series { key, .. } in stored.iter().flatten() {
            [&key.model_id, &key.provider, &key.route]
                .into_iter()
                .flatten()
                .for_each(|name| names.learn(name));
        }
        (self.joiner.lacks_names, self.names_read) = (stored.is_err(), Some(Instant::now()));
    }

    /// Commits the events, with the receipts that are due at `uptime`.
    fn commit(&mut self, uptime: Micros) {
        let due = self.receipts.iter().take_while(|(due, _)| *due <= uptime).count();
        let mut receipts: Vec<_> = self.receipts.drain(..due).map(|(_, receipt)| receipt).collect();
        if self.batch.is_empty() && receipts.is_empty() && self.fault.is_none() {
            return;
        }
        receipts.sort_by_key(|receipt| receipt.key);
        receipts.dedup_by_key(|receipt| receipt.key);
        let outcome = retry_transient(|| {
            // A repeat that came while its first post was waiting has the same key, and a key can be saved only once.
            receipts.retain(|receipt| !matches!(self.writer.receipt(receipt.key), Ok(Some(_))));
            self.writer.commit_with_receipts(&self.batch, Heartbeat::Skip, &receipts)
        });
        self.writer.signal_write_failure(outcome.as_ref().err().filter(|error| !error.is_transient()));
        if outcome.is_ok() {
            self.batch.clear();
        }
        self.fault = outcome.err();
    }
}
