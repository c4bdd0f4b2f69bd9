//! The subscriber of the command and the bindings, and where its lines go.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::json;
use tracing::Dispatch;
use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, fmt};

use super::queue::{LogQueue, PerProcess};
use super::{DROPPED, LOG_THREAD};

static COLLECTED: PerProcess<LogQueue<String>> = PerProcess::new();
static IS_COLLECTING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Only the log thread may wait, since its own entry about drops must not be dropped in turn.
    static MAY_WAIT: Cell<bool> = const { Cell::new(false) };
}

/// Logs to standard error: JSON lines, or plain text on a terminal.
pub fn to_stderr() {
    IS_COLLECTING.store(false, Ordering::Relaxed);
    subscribe();
}

/// Keeps the entries for [`take`], so that a binding can pass them to its language's logger.
pub fn collect() {
    IS_COLLECTING.store(true, Ordering::Relaxed);
    subscribe();
}

/// The collected entries, each a JSON object with `level` and `message`. It waits up to `timeout` for the first.
pub fn take(timeout: Duration) -> Vec<String> {
    COLLECTED.get().drain(timeout, |entries, dropped| {
        let notice =
            (dropped > 0).then(|| json!({ "level": "WARN", "message": DROPPED, "dropped": dropped }));
        entries.into_iter().chain(notice.map(|notice| notice.to_string())).collect()
    })
}

/// Adds a binding's own entry: one JSON object, with no line break.
pub fn push(entry: String) {
    match collected() {
        Some(collected) => collected.push(entry),
        None => print(entry),
    }
}

/// Queues a line for standard error.
pub(crate) fn print(mut line: String) {
    line.push('\n');
    if MAY_WAIT.get() {
        return write_to_stderr(line.as_bytes());
    }
    LOG_THREAD.get().submit(move || {
        MAY_WAIT.set(true);
        write_to_stderr(line.as_bytes());
    });
}

pub(super) fn collected() -> Option<&'static LogQueue<String>> {
    IS_COLLECTING.load(Ordering::Relaxed).then(|| COLLECTED.get())
}

pub(super) fn is_ours(subscriber: &Dispatch) -> bool {
    subscriber.is::<EntryWriter>()
}

/// Only the first call has an effect.
fn subscribe() {
    let is_terminal = io::stderr().is_terminal();
    let format = || fmt::layer().with_writer(|| EntryWriter).with_target(false).log_internal_errors(false);
    let wants_text = move || is_terminal && !IS_COLLECTING.load(Ordering::Relaxed);
    let text = format().with_filter(dynamic_filter_fn(move |_, _| wants_text()));
    let json = format().json().flatten_event(true).with_current_span(false).with_span_list(false);
    let json = json.with_filter(dynamic_filter_fn(move |_, _| !wants_text()));
    let subscriber =
        tracing_subscriber::registry().with(text.and_then(json)).with(LevelFilter::INFO).with(EntryWriter);
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Each write holds one whole entry. As a layer, this type only marks the subscriber as ours.
struct EntryWriter;

impl<S: tracing::Subscriber> Layer<S> for EntryWriter {}

impl Write for EntryWriter {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        push(String::from_utf8_lossy(entry.trim_ascii_end()).into());
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Goes around the lock of `io::stderr`, which a blocked write would hold against everyone else, and across a fork.
fn write_to_stderr(mut bytes: &[u8]) {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match nix::unistd::write(&stderr, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Node makes its pipes non-blocking.
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(_) => return,
        }
    }
}
