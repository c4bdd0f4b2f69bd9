//! `gwhealth timeline`.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use clap::Args;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::listings::passes;
use super::options::ConfigOptions;
use super::period::PeriodOptions;
use super::scope::Source;
use super::table::{BAD, Cell, Column, DOUBTFUL, GOOD, OutputOptions, PLAIN, Printer};
use super::{Outcome, note};
use crate::history;
use crate::history::{Entry, Kind, TimelineTail};
use crate::store::StoreError;
use crate::text::time::Asked;

const POLL: Duration = Duration::from_millis(500);
const COLUMNS: [Column; 10] = [
    ("timestamp", "TIME"),
    ("type", "EVENT"),
    ("modelId", ""),
    ("answeredBy", ""),
    ("reason", ""),
    ("count", ""),
    ("worker", ""),
    ("message", "WHAT HAPPENED"),
    ("route", ""),
    ("incident", ""),
];

type Rows = Printer<{ COLUMNS.len() }>;

/// List incidents, bursts of errors and fallbacks, and workers' events, oldest first
#[derive(Args)]
#[command(after_help = "Examples:
  gwhealth timeline --since 6h
  gwhealth timeline --model openai/gpt-5.4 --limit 20
  gwhealth timeline --follow --json")]
pub(super) struct Timeline {
    #[command(flatten)]
    period: PeriodOptions,
    /// Only what concerns this model
    #[arg(long)]
    model: Option<String>,
    /// Only this worker's starts, ends and new configs
    #[arg(long)]
    worker: Option<String>,
    /// Show the last hour, then go on as events are committed, even up to an hour late
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Timeline {
    pub(super) fn run(self, db: &Source) -> Outcome {
        let (reader, configured) = (db.reader(self.period.asked()?)?, self.config.routing()?);
        let question = self.period.question(db, &reader, configured.as_ref())?;
        let timeline = history::Timeline { reader: &reader, question, only_workers: self.worker.is_some() };
        let mut printer = self.output.printer(COLUMNS)?;
        let (mut past, mut follower) = (timeline, self.follow.then(TimelineTail::default));
        let mut recent = follower.as_mut().map_or(Ok(Vec::new()), |follower| follower.news(timeline))?;
        recent.retain(|entry| timeline.is_asked(entry) && self.wants(entry));
        if self.follow {
            let horizon = TimelineTail::horizon(question.present);
            past.question.asked =
                Asked { since: question.asked.since.or(Some(horizon)), until: Some(horizon) };
        }
        let mut print = |entry: &Entry| Self::print(&mut printer, entry, self.output.is_table());
        match self.output.limit.map(NonZeroUsize::get) {
            Some(limit) => {
                let older = past.newest(limit, |entry| self.wants(entry))?;
                let too_many = (older.len() + recent.len()).saturating_sub(limit);
                older.iter().chain(&recent).skip(too_many).try_for_each(print)?;
            }
            None => {
                past.each(|entry| {
                    if self.wants(&entry) { print(&entry).map_err(anyhow::Error::from) } else { Ok(()) }
                })?;
                recent.iter().try_for_each(print)?;
            }
        }
        match follower {
            Some(follower) => self.tail(db, timeline, follower, printer)?,
            None => printer.finish("events")?,
        }
        Ok(0)
    }

    /// Ends when nobody reads any more. A store that fails is waited for, since that is when one is watching.
    fn tail(
        &self,
        db: &Source,
        mut timeline: history::Timeline<'_>,
        mut follower: TimelineTail,
        mut printer: Rows,
    ) -> io::Result<()> {
        let (mut fault, mut pause) = (None::<StoreError>, POLL);
        printer.flush()?;
        while is_read_after(pause) {
            let start = Instant::now();
            let news = db.present(timeline.reader).and_then(|present| {
                timeline.question.present = present;
                follower.news(timeline)
            });
            // A look at a large gateway takes a while, and this shares its machine.
            pause = POLL.max(4 * start.elapsed());
            match news {
                Ok(entries) => {
                    let mut wanted = entries.iter().filter(|entry| self.wants(entry));
                    wanted.try_for_each(|entry| Self::print(&mut printer, entry, self.output.is_table()))?;
                    printer.flush()?;
                    fault = None;
                }
                Err(error) if fault.as_ref() != Some(&error) => {
                    note(format!("waiting for the store: {}", fault.insert(error)));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn wants(&self, entry: &Entry) -> bool {
        [&entry.model_id, &entry.answered_by].iter().any(|model| passes(&self.model, model.as_deref()))
            && passes(&self.worker, entry.worker.as_deref())
    }

    fn print(printer: &mut Rows, entry: &Entry, is_table: bool) -> io::Result<()> {
        let style = match entry.kind {
            Kind::Errors | Kind::Unanswered | Kind::Lost | Kind::Opened => BAD,
            Kind::Fallback | Kind::Drift | Kind::Unobserved => DOUBTFUL,
            Kind::Recovered => GOOD,
            Kind::Started | Kind::Configured | Kind::Stopped => PLAIN,
        };
        // Each kind is as wide as the longest, so that rows which come one by one still line up.
        let kind = format!("{:1$}", <&str>::from(entry.kind), if is_table { 10 } else { 0 });
        printer.row([
            Cell::Time(Some(entry.at)),
            Cell::Styled(Some(&kind), style),
            (&entry.model_id).into(),
            (&entry.answered_by).into(),
            (&entry.reason).into(),
            Cell::Number(entry.count),
            (&entry.worker).into(),
            entry.message.as_str().into(),
            (&entry.route).into(),
            (&entry.incident).into(),
        ])
    }
}

/// Waits for the next look, and says whether standard output is still open.
fn is_read_after(pause: Duration) -> bool {
    let (stdout, pause) = (io::stdout(), PollTimeout::try_from(pause).unwrap_or(PollTimeout::MAX));
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], pause) != Ok(1)
}
