//! `gwhealth record`.

mod feeders;

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::feeders::Feeders;
use super::event_flags::FlagEvent;
use super::{Outcome, note, runtime, stop_signal};
use crate::clock::Clock;
use crate::event::EventReader;
use crate::fleet::Shipper;
use crate::recorder::Recorder;

/// After a signal to stop, it waits this long for the input that has already arrived, and then for its commit.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(300);
const UNREAD: &str = "stopped before the end of the input; the rest was not recorded";

/// Record event lines from standard input, or one event from flags
#[derive(Args)]
#[command(
    after_help = r#"Exits 0 once every event is committed, and 1 if a line was bad or the store failed.

Examples:
  echo '{"type":"decision","modelId":"openai/gpt-5.4"}' | gwhealth record
  gwhealth record error --model anthropic/claude-sonnet-4-6 --status 429
  gwhealth record decision --model openai/gpt-5.4 --fallback-reason rate_limit"#
)]
pub(super) struct Record {
    /// How long to wait for a blocked store once the input has ended [default: 5m, and 10s for a fleet that is away]
    #[arg(long, global = true, value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(subcommand)]
    event: Option<FlagEvent>,
}

impl Record {
    pub(super) fn run(self, db: &Path) -> Outcome {
        let line = self.event.as_ref().map(serde_json::to_vec).transpose()?;
        if let Some(line) = &line
            && let Some(Err(bad)) = EventReader::new(&line[..]).next_event()?
        {
            return Err(anyhow!(bad.error));
        }
        let recorder = Recorder::builder().db(db).start_relay();
        if let Some(fault) = recorder.fault().filter(|fault| !fault.is_transient()) {
            let _ = recorder.close(Duration::ZERO);
            return Err(fault.into());
        }
        let (relay, (finished, mut outcome)) = (recorder.clone(), oneshot::channel());
        let (stopped, running) = io::pipe()?;
        runtime()?.block_on(async {
            let stop = stop_signal()?;
            // Reading blocks, so it gets a thread that can be left behind.
            thread::spawn(move || {
                let (mut input, mut feeders) = (Input { stopped, is_cut_short: false }, None);
                let passed = match line {
                    Some(line) => record_lines(&line[..], &relay, || {}),
                    None => record_lines(BufReader::with_capacity(64 << 10, &mut input), &relay, || {
                        feeders.get_or_insert_with(Feeders::watch);
                    }),
                };
                let has_ended = passed.is_ok() && !input.is_cut_short;
                let has_stopped = feeders.flatten().filter(|_| has_ended).is_none_or(Feeders::ended_cleanly);
                let _ = finished.send(close(&relay, self.timeout, has_stopped).and(passed));
            });
            tokio::select! {
                outcome = &mut outcome => return outcome?,
                () = stop => drop(running),
            }
            if let Ok(outcome) = timeout(LAST_READ_TIMEOUT, &mut outcome).await {
                return outcome?;
            }
            close(&recorder, Some(LAST_FLUSH_TIMEOUT), true)?;
            timeout(LAST_READ_TIMEOUT, outcome).await.ok().context(UNREAD)??
        })
    }
}

/// Standard input, which after a signal ends as soon as it has nothing to read.
struct Input {
    /// Its other end closes at the signal.
    stopped: PipeReader,
    /// Whether the signal came before its end.
    is_cut_short: bool,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stdin = io::stdin();
        let mut ends = [stdin.as_fd(), self.stopped.as_fd()].map(|end| PollFd::new(end, PollFlags::POLLIN));
        poll(&mut ends, PollTimeout::NONE)?;
        self.is_cut_short = ends[1].any() == Some(true);
        if ends[0].any() == Some(false) { Ok(0) } else { Ok(nix::unistd::read(&stdin, buffer)?) }
    }
}

/// Calls `on_start` before it records that a worker starts.
fn record_lines(input: impl BufRead, recorder: &Recorder, mut on_start: impl FnMut()) -> Outcome {
    let mut lines = EventReader::new(input);
    let (mut exit_code, clock) = (0, Clock::default());
    while let Some(line) = lines.next_event().context("cannot read standard input")? {
        match line {
            Ok(event) => {
                if event.is_live_start(&clock) {
                    on_start();
                }
                recorder.record_waiting(event).ok().context(UNREAD)?;
            }
            Err(bad) => {
                note(bad);
                exit_code = 1;
            }
        }
    }
    Ok(exit_code)
}

fn close(recorder: &Recorder, timeout: Option<Duration>, has_stopped: bool) -> Outcome {
    let closed = recorder.close_and_ship(
        timeout.unwrap_or(TIMEOUT),
        timeout.unwrap_or(Shipper::RETRY_FOR),
        has_stopped,
    );
    let shipped = closed.context("not every event was committed")?;
    shipped.map_err(|error| {
        anyhow!("the events are in this host's store, and wait there to be shipped: {error}")
    })?;
    Ok(0)
}
