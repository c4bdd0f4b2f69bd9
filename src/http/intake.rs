//! The thread that commits the posts of other hosts, each whole or not at all.
//!
//! Unlike a recorder it keeps nothing for later: a sender that is told of a failure will send again.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::posts::{Post, PostAnswer, PostGroup};
use crate::clock::Clock;
use crate::store::{Origin, StoreError, Writer, retry_transient};
use crate::sync::lock;

/// How long a post waits for the posts before it, or for a disk that hangs.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 4096;

struct Queued {
    /// Whoever takes it decides: the thread stores it, or the sender withdraws it.
    post: Arc<Mutex<Option<Post>>>,
    reply: oneshot::Sender<Result<PostAnswer, StoreError>>,
    runtime: Handle,
}

pub(super) struct Intake(SyncSender<Queued>);

impl Intake {
    /// Creates the store if need be. The thread looks after it until this is dropped.
    pub(super) fn start(path: PathBuf, clock: Clock) -> Result<(Self, thread::JoinHandle<()>), StoreError> {
        let mut writer = Writer::new(path, clock.clone(), Origin::Remote);
        match retry_transient(|| writer.check()) {
            Err(error) if error.is_refusal() => return Err(error),
            outcome => signal_outcome(&mut writer, &outcome),
        }
        let (sender, queue) = mpsc::sync_channel(MAX_WAITING);
        let thread = thread::Builder::new().name("gwhealth-intake".into());
        Ok((Self(sender), thread.spawn(move || run(&queue, writer, PostGroup::new(clock)))?))
    }

    /// Answers after the commit. After an error, none of the lines were stored.
    pub(super) async fn store(&self, post: Post) -> Result<PostAnswer, StoreError> {
        // Lets the other requests that have arrived catch up, so that they share a commit.
        tokio::task::yield_now().await;
        let ((reply, mut answer), post) = (oneshot::channel(), Arc::new(Mutex::new(Some(post))));
        let queued = Queued { post: post.clone(), reply, runtime: Handle::current() };
        self.0.try_send(queued).map_err(|_| StoreError::Busy)?;
        let outcome = match tokio::time::timeout(QUEUE_TIMEOUT, &mut answer).await {
            Ok(outcome) => outcome,
            Err(_) if lock(&post).take().is_some() => return Err(StoreError::Timeout),
            Err(_) => answer.await,
        };
        outcome.unwrap_or(Err(StoreError::Closed))
    }
}

fn run(queue: &Receiver<Queued>, mut writer: Writer, mut group: PostGroup) {
    let mut timeout = IDLE;
    loop {
        match queue.recv_timeout(timeout) {
            Ok(first) => {
                let (runtime, mut next, mut answers) = (first.runtime.clone(), Some(first), Vec::new());
                while let Some(Queued { post, reply, .. }) = next {
                    // A sender that has hung up will send again.
                    let post = lock(&post).take().filter(|_| !reply.is_closed());
                    if let Some(post) = post {
                        answers.push((reply, group.add(&post, &mut writer)));
                    }
                    next = group.has_room().then(|| queue.try_recv().ok()).flatten();
                }
                let outcome = if group.is_empty() { Ok(()) } else { commit(&mut writer, &mut group) };
                // From this thread, each reply would wake the server with a system call of its own.
                runtime.spawn(async move {
                    for (reply, answer) in answers {
                        let is_stored = answer.as_ref().is_ok_and(|answer| answer.was_committed);
                        let _ = reply.send(if is_stored { answer } else { outcome.clone().and(answer) });
                    }
                });
            }
            // Only a write shows that the fault is over.
            Err(RecvTimeoutError::Timeout) if writer.has_write_failure() => {
                drop(commit(&mut writer, &mut group))
            }
            Err(RecvTimeoutError::Timeout) => {
                let outcome = retry_transient(|| writer.check());
                signal_outcome(&mut writer, &outcome);
            }
            Err(RecvTimeoutError::Disconnected) => return writer.close(Duration::ZERO),
        }
        timeout = if writer.maintain() == Ok(true) { Duration::from_millis(5) } else { IDLE };
    }
}

fn commit(writer: &mut Writer, group: &mut PostGroup) -> Result<(), StoreError> {
    let outcome = group.commit(writer);
    signal_outcome(writer, &outcome);
    outcome
}

/// A fault that may pass is left out, since readers see a held lock for themselves.
fn signal_outcome(writer: &mut Writer, outcome: &Result<(), StoreError>) {
    if !outcome.as_ref().is_err_and(StoreError::is_transient) {
        writer.signal_write_failure(outcome.as_ref().err());
    }
}
