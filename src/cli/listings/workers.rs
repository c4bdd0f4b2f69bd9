//! `gwhealth workers`.

use clap::Args;

use super::filter::{NameFilter, passes};
use crate::cli::Outcome;
use crate::cli::period::PeriodOptions;
use crate::cli::scope::Source;
use crate::cli::table::{BAD, Cell, DIM, GOOD, OutputOptions};
use crate::store::{LIVE_FOR, WorkerState};

/// List workers, one row for each start
#[derive(Args)]
#[command(after_help = "Examples:
  gwhealth workers --state live
  gwhealth workers --since 6h --json")]
pub(crate) struct Workers {
    #[command(flatten)]
    period: PeriodOptions,
    #[command(flatten)]
    names: NameFilter,
    /// Only with this name
    #[arg(long)]
    worker: Option<String>,
    /// Only in this state
    #[arg(long, value_parser = ["live", "stopped", "lost"])]
    state: Option<String>,
    #[command(flatten)]
    output: OutputOptions,
}

impl Workers {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let asked = self.period.asked()?;
        let (span, reader) = (asked.span(), db.reader(asked)?);
        let present = db.present(&reader)?;
        // A live worker is running now, though its last sign is some seconds old.
        let mut runs = reader.view(|view| view.worker_runs(&(span.start - LIVE_FOR..span.end)))?;
        runs.retain(|run| {
            let (chain, state) = (run.routing.chain(), run.state(present));
            self.names.passes(chain.map(|chain| chain.model_id()), chain.and_then(|chain| chain.provider()))
                && passes(&self.worker, run.name.as_deref())
                && passes(&self.state, Some(state.into()))
                && (run.seen >= span.start || state == WorkerState::Live)
        });
        let mut printer = self.output.printer([
            ("name", "WORKER"),
            ("host", "HOST"),
            ("pid", "PID"),
            ("state", "STATE"),
            ("startedAt", "STARTED"),
            ("lastSeenAt", "LAST SEEN"),
            ("stoppedAt", ""),
            ("modelId", "MODEL"),
            ("provider", ""),
            ("fallbacks", "FALLBACKS"),
            ("authMode", ""),
            ("shed", ""),
        ])?;
        for run in self.output.newest(&runs) {
            let (chain, state) = (run.routing.chain(), run.state(present));
            let style = match state {
                WorkerState::Live => GOOD,
                WorkerState::Stopped => DIM,
                WorkerState::Lost => BAD,
            };
            printer.row([
                Cell::Text(run.name.as_deref()),
                Cell::Text(run.host.as_deref()),
                Cell::Number(run.pid.map(Into::into)),
                Cell::Styled(Some(state.into()), style),
                Cell::Time(Some(run.started)),
                Cell::Time(Some(run.seen)),
                Cell::Time(run.stopped),
                Cell::Text(chain.map(|chain| chain.model_id())),
                Cell::Text(chain.and_then(|chain| chain.provider())),
                Cell::List(chain.iter().flat_map(|chain| chain.models().skip(1)).collect()),
                Cell::Text(run.auth_mode.as_deref()),
                Cell::Number(Some(run.shed)),
            ])?;
        }
        printer.finish("workers")?;
        Ok(0)
    }
}
