//! The `gwhealth` command: argument parsing and printing.

mod diagnose;
mod event_flags;
mod expectations;
mod listings;
mod mute;
mod options;
mod period;
mod probe;
mod record;
mod report;
mod retention;
mod scope;
mod serve;
mod snapshot;
mod stores;
mod table;
mod timeline;
mod watch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use expectations::{Level, ProbeResult};
use scope::Source;
use tokio::signal::unix::{SignalKind, signal};

use crate::health::Scope;
use crate::log;
use crate::store::{StoreError, locate, named_store};

/// Which model is really answering, and what is failing, across all workers of an LLM gateway.
#[derive(Parser)]
#[command(name = "gwhealth", bin_name = "gwhealth", version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    /// The store [default: $GWHEALTH_DB, else the one in use; see `gwhealth stores`]
    #[arg(long, global = true, value_name = "PATH", display_order = 900)]
    db: Option<PathBuf>,
    /// Whom to speak for [default: the fleet if $GWHEALTH_FLEET is set]
    #[arg(long, global = true, display_order = 901)]
    scope: Option<Scope>,
    /// Read only this host of the fleet
    #[arg(long, global = true, value_name = "NAME", display_order = 902)]
    host: Option<String>,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  gwhealth record error --model openai/gpt-5.4 --status 429
  gwhealth serve --config openclaw.json
  gwhealth probe --expect-model openai/gpt-5.4
  gwhealth report --since 6h";

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    Record(Box<record::Record>),
    Probe(Box<probe::Probe>),
    Watch(watch::Watch),
    Mute(mute::Mute),
    Unmute(mute::Unmute),
    Diagnose(diagnose::Diagnose),
    Report(report::Report),
    Timeline(timeline::Timeline),
    Models(listings::Models),
    Routes(listings::Routes),
    Errors(listings::Errors),
    Decisions(listings::Decisions),
    Unanswered(listings::Unanswered),
    Workers(listings::Workers),
    Stores(stores::Stores),
    Snapshot(snapshot::Snapshot),
    Retention(retention::Retention),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  gwhealth completions bash > /etc/bash_completion.d/gwhealth")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How long an exit waits for a standard error that is not being read.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

/// An exit code, or why the command failed.
type Outcome = anyhow::Result<u8>;

/// Runs the command with these arguments, the program's name first, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let Arguments { db, scope, host, command } = match Arguments::try_parse_from(&arguments) {
        Ok(parsed) => parsed,
        Err(error) => {
            let _ = error.print();
            // To a monitor, 2 would mean that the gateway is down.
            let is_probe = error.use_stderr() && arguments.iter().any(|word| word == "probe");
            return if is_probe { Level::Unknown as u8 } else { error.exit_code() as u8 };
        }
    };
    log::to_stderr();
    let exit_code = match command.source(db.clone(), scope).and_then(|source| command.narrow(source, host)) {
        Ok(store) => {
            // What was said of the store comes before the command's output.
            log::flush(LOG_TIMEOUT);
            execute(command, db, store)
        }
        Err(error) if matches!(command, Command::Probe(_)) => {
            let _ = writeln!(io::stdout(), "{}", ProbeResult::unknown(error.to_string()));
            Level::Unknown as u8
        }
        Err(error) => {
            note(error);
            1
        }
    };
    log::flush(LOG_TIMEOUT);
    exit_code
}

impl Command {
    fn source(&self, named: Option<PathBuf>, scope: Option<Scope>) -> anyhow::Result<Source> {
        let ships = matches!(self, Self::Serve(_) | Self::Record(_));
        anyhow::ensure!(
            !ships || scope != Some(Scope::Host),
            "--scope host is for the commands that read; to ship nothing, unset GWHEALTH_FLEET"
        );
        // A fleet is read with no local store, so there is none to look for.
        let fleet = scope::fleet(scope)?;
        let is_of_host = matches!(self, Self::Serve(_) | Self::Snapshot(_));
        Ok(Source::new(
            if fleet.is_some() && !is_of_host { locate(named) } else { self.store(named)? },
            fleet,
            scope,
        ))
    }

    fn narrow(&self, source: Source, host: Option<String>) -> anyhow::Result<Source> {
        let Some(host) = host else { return Ok(source) };
        match self {
            // These have a --host of their own.
            Self::Mute(_) | Self::Unmute(_) => Ok(source),
            Self::Probe(probe) if probe.url.is_some() => anyhow::bail!("--host cannot go with --url"),
            Self::Probe(_)
            | Self::Report(_)
            | Self::Timeline(_)
            | Self::Models(_)
            | Self::Routes(_)
            | Self::Errors(_)
            | Self::Decisions(_)
            | Self::Unanswered(_)
            | Self::Workers(_) => source.of_host(&host),
            _ => anyhow::bail!("--host is for the commands that read a fleet; GWHEALTH_HOST names this host"),
        }
    }

    fn store(&self, named: Option<PathBuf>) -> anyhow::Result<PathBuf> {
        if named.is_some() || named_store().is_some() {
            return Ok(locate(named));
        }
        match self {
            Self::Record(_) | Self::Diagnose(_) | Self::Stores(_) | Self::Completions { .. } => {
                Ok(locate(None))
            }
            Self::Probe(probe) if probe.url.is_some() => Ok(locate(None)),
            Self::Watch(watch) if watch.test => Ok(locate(None)),
            Self::Serve(_) => Ok(stores::default()),
            Self::Retention(retention) if retention.changes_policy() => Ok(stores::default()),
            _ => stores::find(),
        }
    }
}

fn execute(command: Command, named: Option<PathBuf>, db: Source) -> u8 {
    let outcome = match command {
        Command::Serve(serve) => serve.run(&db),
        Command::Record(record) => record.run(&db),
        Command::Probe(probe) => Ok(probe.run(&db)),
        Command::Watch(watch) => watch.run(&db),
        Command::Mute(mute) => mute.run(&db),
        Command::Unmute(unmute) => unmute.run(&db),
        Command::Diagnose(diagnose) => diagnose.run(),
        Command::Report(report) => report.run(&db),
        Command::Timeline(timeline) => timeline.run(&db),
        Command::Models(models) => models.run(&db),
        Command::Routes(routes) => routes.run(&db),
        Command::Errors(errors) => errors.run(&db),
        Command::Decisions(decisions) => decisions.run(&db),
        Command::Unanswered(unanswered) => unanswered.run(&db),
        Command::Workers(workers) => workers.run(&db),
        Command::Stores(stores) => stores.run(named),
        Command::Snapshot(snapshot) => snapshot.run(&db),
        Command::Retention(retention) => retention.run(&db),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure.
        if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
            return 0;
        }
        note(describe(&error, &db));
        1
    })
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gwhealth", &mut script);
    io::stdout().write_all(&script)?;
    Ok(0)
}

/// Names the store by its file name alone, since standard error often ends up in a log.
fn describe(error: &anyhow::Error, db: &Path) -> String {
    match error.downcast_ref::<StoreError>() {
        Some(_) => format!("{}: {error:#}", db.file_name().unwrap_or_default().display()),
        None => format!("{error:#}"),
    }
}

/// Writes to standard error, without ever waiting for it.
fn note(message: impl std::fmt::Display) {
    log::print(format!("gwhealth: {message}"));
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()
}

/// Ready at the first SIGTERM or SIGINT from now on. Call it within a runtime.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
