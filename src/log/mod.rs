//! A log that never makes a recording path wait.
//!
//! Entries go into a bounded queue, and a thread of its own writes them. When the queue is full, further entries
//! are dropped, and a later entry says how many. A Rust host with its own `tracing` subscriber needs nothing from here.

#[cfg(feature = "log")]
mod output;
mod queue;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

#[cfg(feature = "log")]
pub(crate) use output::print;
#[cfg(feature = "log")]
pub use output::{collect, push, take, to_stderr};
use queue::{LogQueue, PerProcess};
use tracing::dispatcher::{self, Dispatch};

const DROPPED: &str = "log entries were dropped, because the log was not being read";

static LOG_THREAD: PerProcess<LogThread> = PerProcess::new();

#[derive(Default)]
struct LogThread {
    jobs: LogQueue<Box<dyn FnOnce() + Send>>,
    is_started: AtomicBool,
}

impl LogThread {
    fn submit(&'static self, job: impl FnOnce() + Send + 'static) {
        self.jobs.push(Box::new(job));
        if !self.is_started.swap(true, Ordering::Relaxed) {
            let started = thread::Builder::new().name("gwhealth-log".into()).spawn(|| self.run());
            self.is_started.store(started.is_ok(), Ordering::Relaxed);
        }
    }

    fn run(&self) {
        // A subscriber that panics must not end the thread.
        let run = |job: Box<dyn FnOnce() + Send>| drop(catch_unwind(AssertUnwindSafe(job)));
        loop {
            self.jobs.drain(Duration::MAX, |jobs, dropped| {
                jobs.into_iter().for_each(run);
                if dropped > 0 {
                    run(Box::new(move || tracing::warn!(target: "gwhealth", dropped, "{DROPPED}")));
                }
            });
        }
    }
}

/// Calls `log` on the log thread, with the caller's subscriber, which may block for as long as it likes.
pub(crate) fn defer(log: impl FnOnce() + Send + 'static) {
    let subscriber = dispatcher::get_default(Dispatch::clone);
    #[cfg(feature = "log")]
    if output::is_ours(&subscriber) {
        return log();
    }
    LOG_THREAD.get().submit(move || dispatcher::with_default(&subscriber, log));
}

/// Logs an entry only once in the life of the process.
pub(crate) struct Once(AtomicBool);

impl Once {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub(crate) fn defer(&self, log: impl FnOnce() + Send + 'static) {
        if !self.0.swap(true, Ordering::Relaxed) {
            defer(log);
        }
    }
}

/// Waits up to `timeout` until every entry has been written or taken, and says whether they have. Call it at exit.
pub fn flush(timeout: Duration) -> bool {
    #[cfg(feature = "log")]
    if let Some(collected) = output::collected() {
        return collected.wait_until_empty(timeout);
    }
    LOG_THREAD.get().jobs.wait_until_empty(timeout)
}
