//! Finds the store when none is named, and `gwhealth stores`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::Args;

use super::table::{BAD, Cell, OutputOptions};
use super::{Outcome, note};
use crate::clock::{Clock, Micros};
use crate::store::{LIVE_FOR, Reader, StoreError, WorkerState, known_stores, locate};
use crate::text::words::visible;

/// A disk that hangs must not hang a probe.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

/// List the default store and those of LiteLLM, OpenClaw and hermes-agent
#[derive(Args)]
#[command(after_help = "With no --db and no $GWHEALTH_DB, the commands that read choose among these.")]
pub(super) struct Stores {
    #[command(flatten)]
    output: OutputOptions,
}

/// The store for a command that reads.
pub(super) fn find() -> anyhow::Result<PathBuf> {
    let (default, mut used) = (locate(None), used_stores()?);
    if used.iter().any(|(_, path)| *path == default) {
        used.retain(|(_, path)| *path != default);
        mention(&used);
        return Ok(default);
    }
    match &used[..] {
        [] if default.exists() => {
            note("nothing has ever been recorded in the default store, and no other was found")
        }
        [] => {}
        [(kind, path)] => {
            note(format!("using the {kind} store {}", shown(path)));
            return Ok(path.clone());
        }
        several => bail!("there are several stores; choose one with --db: {}", listed(several)),
    }
    Ok(default)
}

/// The store for a command that writes, which never guesses.
pub(super) fn default() -> PathBuf {
    let default = locate(None);
    let mut others = used_stores().unwrap_or_default();
    others.retain(|(_, path)| *path != default);
    mention(&others);
    default
}

fn mention(others: &[(&str, PathBuf)]) {
    if !others.is_empty() {
        note(format!("using the default store; --db chooses another: {}", listed(others)));
    }
}

fn listed(stores: &[(&str, PathBuf)]) -> String {
    stores.iter().map(|(kind, path)| format!("{} ({kind})", shown(path))).collect::<Vec<_>>().join(", ")
}

fn shown(path: &Path) -> String {
    visible(&path.to_string_lossy()).into_owned()
}

/// The stores that have ever had a worker or an event. One that cannot be read may have, so it counts.
fn used_stores() -> anyhow::Result<Vec<(&'static str, PathBuf)>> {
    let (sender, found) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let mut stores = known_stores(None);
        stores.retain(|(_, path)| {
            let is_used = Reader::inspecting(path.clone()).view(|view| Ok(view.metadata.seq > 0));
            !matches!(is_used, Ok(false) | Err(StoreError::Missing))
        });
        let _ = sender.send(stores);
    });
    found
        .recv_timeout(SEARCH_TIMEOUT)
        .map_err(|_| anyhow!("the search for the store timed out; name it with --db"))
}

#[derive(Default)]
struct Summary {
    /// The first choices of the workers that were the last to run.
    models: BTreeSet<String>,
    live_workers: usize,
    last_event: Option<Micros>,
}

impl Summary {
    fn read(path: &Path) -> Result<Self, StoreError> {
        let reader = Reader::inspecting(path.into());
        let present = reader.present(&Clock::default())?;
        reader.view(|view| {
            let last_seen = view.last_seen()?.unwrap_or(present).min(present);
            let runs = view.worker_runs(&(last_seen - LIVE_FOR..Micros::MAX))?;
            let routings = runs.iter().map(|run| &run.routing);
            let chains =
                routings.flat_map(|routing| routing.chain().into_iter().chain(routing.routes().values()));
            Ok(Self {
                models: chains.map(|chain| chain.model_id().into()).collect(),
                live_workers: runs.iter().filter(|run| run.state(present) == WorkerState::Live).count(),
                last_event: view.last_events(Micros::MAX)?.into_iter().max().flatten(),
            })
        })
    }
}

impl Stores {
    pub(super) fn run(self, named: Option<PathBuf>) -> Outcome {
        let mut printer = self.output.printer([
            ("path", "STORE"),
            ("kind", "KIND"),
            ("liveWorkers", "LIVE WORKERS"),
            ("lastEventAt", "LAST EVENT"),
            ("models", "MODELS"),
            ("error", "ERROR"),
        ])?;
        let mut stores: Vec<_> =
            known_stores(named).into_iter().map(|(kind, path)| (Summary::read(&path), kind, path)).collect();
        stores.sort_by_key(|(summary, ..)| summary.as_ref().ok().and_then(|summary| summary.last_event));
        for (summary, kind, path) in self.output.newest(&stores) {
            let (error, summary) = (summary.as_ref().err().map(ToString::to_string), summary.as_ref().ok());
            printer.row([
                Cell::Text(Some(&path.to_string_lossy())),
                (*kind).into(),
                Cell::Number(summary.map(|summary| summary.live_workers as i64)),
                Cell::Time(summary.and_then(|summary| summary.last_event)),
                Cell::List(summary.iter().flat_map(|summary| &summary.models).map(String::as_str).collect()),
                Cell::Styled(error.as_deref(), BAD),
            ])?;
        }
        printer.finish("stores")?;
        Ok(0)
    }
}
