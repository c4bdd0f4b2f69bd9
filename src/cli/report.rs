//! `gwhealth report`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;

use super::Outcome;
use super::options::ConfigOptions;
use super::period::PeriodOptions;
use super::scope::Source;
use super::table::{BAD, BOLD, DIM, DOUBTFUL};
use crate::clock::Clock;
use crate::history::subject::Subject;
use crate::history::{self, Dashboard, Question, Selection};
use crate::render::{Fact, saved_page};
use crate::store::{Reader, StoreError};
use crate::text::words::visible;
use crate::verdict::IncidentState;

/// Tell what happened, as incidents
#[derive(Args)]
#[command(after_help = r#"By default it covers the 24 hours up to the store's last event.

Examples:
  gwhealth report
  gwhealth report --since "2026-04-22 04:00" --until "2026-04-22 07:00" --json
  gwhealth --db copy.db report --since 7d --html incident.html"#)]
pub(super) struct Report {
    #[command(flatten)]
    period: PeriodOptions,
    /// Print one JSON object
    #[arg(long, conflicts_with = "html")]
    json: bool,
    /// Write one self-contained page, with charts; - is standard output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigOptions,
}

impl Report {
    pub(super) fn run(self, db: &Source) -> Outcome {
        let (reader, configured) = (db.reader(self.period.asked()?)?, self.config.routing()?);
        let question = self.period.question(db, &reader, configured.as_ref())?;
        let report = || history::Report::read(&reader, question);
        match &self.html {
            Some(file) if file == Path::new("-") => {
                io::stdout().write_all(self.page(db, &reader, question)?.as_bytes())?
            }
            Some(file) => save(file, &self.page(db, &reader, question)?)?,
            None if self.json => print_json(&report()?)?,
            None => print(&report()?, fleet_scope(db))?,
        }
        Ok(0)
    }

    fn page(&self, db: &Source, reader: &Reader, question: Question<'_>) -> Result<String, StoreError> {
        let fleet = db.fleet().map(|_| db.health().build());
        let selection = Selection {
            question,
            focus: Subject::Gateway,
            errors_before: None,
            fleet: fleet.as_ref(),
            is_of_one_host: db.host.is_some(),
        };
        let scope = fleet_scope(db).unwrap_or_else(|| "one host".into());
        Dashboard::read(reader, selection, None, |data| saved_page(data, &scope, Clock::default().now()))
    }
}

/// Whom a report of a fleet speaks for.
fn fleet_scope(db: &Source) -> Option<String> {
    let host = db.host.as_deref().map(|host| format!("host {}", visible(host)));
    db.fleet().map(|_| host.unwrap_or_else(|| "the whole fleet".into()))
}

/// Replaces an earlier page, but nothing else: a slip of the hand must not cost the store.
fn save(file: &Path, page: &str) -> anyhow::Result<()> {
    let is_page_name = file
        .extension()
        .is_some_and(|kind| ["html", "htm"].iter().any(|page| kind.eq_ignore_ascii_case(page)));
    let holds_something = fs::metadata(file).is_ok_and(|found| found.is_file() && found.len() > 0);
    ensure!(
        is_page_name || !holds_something,
        "that file exists and its name does not end in .html, so it was left untouched"
    );
    fs::write(file, page).context("cannot write the page")
}

fn print_json(report: &history::Report) -> io::Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, report)?;
    writeln!(output)?;
    output.flush()
}

fn print(report: &history::Report, scope: Option<String>) -> io::Result<()> {
    let mut output = anstream::stdout().lock();
    let scope = scope.map(|scope| format!(", {scope}")).unwrap_or_default();
    writeln!(
        output,
        "{BOLD}{}{BOLD:#}\n{}{scope}\n{}",
        report.headline(),
        report.period(),
        report.summary()
    )?;
    if report.is_told_worst_first() {
        writeln!(output, "The worst incidents come first.")?;
    }
    for (number, incident) in (1..).zip(report.in_telling_order()) {
        let style = if incident.state == IncidentState::Open { BAD } else { DOUBTFUL }.bold();
        writeln!(output, "\n{style}{number}. {}{style:#}", incident.headline())?;
        for Fact { heading, lines } in report.story(incident).facts() {
            writeln!(output, "   {DIM}{heading:10}{DIM:#}{}", lines.join(&format!("\n{:13}", "")))?;
        }
    }
    for (number, note) in report.notes.iter().enumerate() {
        writeln!(output, "{}{DIM}Note:{DIM:#} {}", if number == 0 { "\n" } else { "" }, note.message)?;
    }
    Ok(())
}
