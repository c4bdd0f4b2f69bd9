//! Prints rows as they come: as an aligned table, as JSON Lines or as CSV.

use std::borrow::Cow;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::num::NonZeroUsize;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use clap::Args;
use serde::{Serialize, Serializer};
use tabwriter::TabWriter;

use crate::clock::Micros;
use crate::history::usage::{Amount, usd};
use crate::text::time::{Zone, rfc3339};
use crate::text::words::{dollars, latency, share, visible};

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default();
pub(super) const PLAIN: Style = Style::new();

/// Rows that are aligned together, and so held in memory.
const BLOCK_ROWS: usize = 4096;

#[derive(Args)]
pub(super) struct OutputOptions {
    /// Only N rows: the newest events, or the first models and routes
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Print one JSON object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV with a header
    #[arg(long)]
    csv: bool,
}

/// A key for JSON and CSV, and a heading. The table leaves out a column with no heading.
/// It shows one whose heading starts with `?` only if some row has a value in it.
pub(super) type Column = (&'static str, &'static str);

pub(super) enum Cell<'a> {
    Text(Option<&'a str>),
    Styled(Option<&'a str>, Style),
    Number(Option<i64>),
    /// A count that is 0 as a rule, so that a table shows it only where it is not.
    Rare(i64),
    Millis(Option<i64>),
    /// A share, from 0 to 1.
    Share(Option<f64>),
    Tokens(Option<Amount>),
    /// A cost, in billionths of a dollar.
    Cost(Option<Amount>),
    Rate(Option<f64>),
    Flag(bool),
    /// A flag that is true as a rule, so that a table shows it only where it is false.
    Usual(bool),
    Time(Option<Micros>),
    List(Vec<&'a str>),
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl<'a> From<&'a Option<String>> for Cell<'a> {
    fn from(text: &'a Option<String>) -> Self {
        Self::Text(text.as_deref())
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) | Self::Styled(text, _) => text.serialize(to),
            Self::Number(number) | Self::Millis(number) => number.serialize(to),
            Self::Rare(number) => number.serialize(to),
            Self::Share(number) | Self::Rate(number) => number.serialize(to),
            Self::Tokens(tokens) => tokens.map(|tokens| tokens.total).serialize(to),
            Self::Cost(cost) => cost.map(|cost| usd(cost.total)).serialize(to),
            Self::Flag(flag) | Self::Usual(flag) => flag.serialize(to),
            Self::Time(at) => at.map(rfc3339).serialize(to),
            Self::List(items) => items.serialize(to),
        }
    }
}

impl Cell<'_> {
    fn for_table(&self, colours: bool) -> Option<Cow<'_, str>> {
        Some(match *self {
            Self::Styled(text, style) if colours => format!("{style}{}{style:#}", visible(text?)).into(),
            Self::Text(text) | Self::Styled(text, _) => visible(text?),
            Self::Number(n) => n?.to_string().into(),
            Self::Rare(n) => (n > 0).then_some(n)?.to_string().into(),
            Self::Millis(ms) => latency(ms? as f64).into(),
            Self::Share(part) => share(part?).into(),
            Self::Tokens(tokens) => tokens?.spelled(|n| n.to_string()).into(),
            Self::Cost(cost) => cost?.spelled(dollars).into(),
            Self::Rate(rate) => format!("{:.0}", rate?).into(),
            Self::Flag(flag) => flag.to_string().into(),
            Self::Usual(flag) => (!flag).then_some("no")?.into(),
            Self::Time(at) => Zone::at(at?).second(at?).into(),
            Self::List(ref items) => visible(&items.first().map(|_| items.join(", "))?).into_owned().into(),
        })
    }

    fn for_csv(&self) -> Option<String> {
        let text = match *self {
            Self::Text(text) | Self::Styled(text, _) => text?.into(),
            Self::Number(n) | Self::Millis(n) => return Some(n?.to_string()),
            Self::Rare(n) => n.to_string(),
            Self::Share(number) | Self::Rate(number) => number?.to_string(),
            Self::Tokens(tokens) => tokens?.total.to_string(),
            Self::Cost(cost) => usd(cost?.total).to_string(),
            Self::Flag(flag) | Self::Usual(flag) => flag.to_string(),
            Self::Time(at) => rfc3339(at?),
            Self::List(ref items) => items.join(","),
        };
        // A spreadsheet would run it as a formula.
        Some(if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text })
    }
}

enum Format {
    /// `block` has the rows that are not printed yet, with `None` for a cell with no value.
    Table {
        block: Vec<Vec<Option<String>>>,
        colours: bool,
    },
    Json(BufWriter<StdoutLock<'static>>),
    Csv(Box<csv::Writer<StdoutLock<'static>>>),
}

pub(super) struct Printer<const N: usize> {
    columns: [Column; N],
    /// The columns that a table has shown so far.
    shown: [bool; N],
    format: Format,
    pub rows: usize,
}

impl OutputOptions {
    pub(super) fn is_table(&self) -> bool {
        !self.json && !self.csv
    }

    pub(super) fn printer<const N: usize>(&self, columns: [Column; N]) -> io::Result<Printer<N>> {
        let format = if self.json {
            Format::Json(BufWriter::with_capacity(64 << 10, io::stdout().lock()))
        } else if self.csv {
            let mut csv = csv::Writer::from_writer(io::stdout().lock());
            csv.write_record(columns.map(|(key, _)| key)).map_err(csv_cause)?;
            Format::Csv(Box::new(csv))
        } else {
            let colours = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
            Format::Table { block: Vec::new(), colours }
        };
        Ok(Printer { columns, shown: [false; N], format, rows: 0 })
    }

    /// The rows that `--limit` leaves of a list that ends with the newest.
    pub(super) fn newest<'a, T>(&self, rows: &'a [T]) -> &'a [T] {
        &rows[self.limit.map_or(0, |limit| rows.len().saturating_sub(limit.get()))..]
    }
}

impl<const N: usize> Printer<N> {
    pub(super) fn row(&mut self, cells: [Cell<'_>; N]) -> io::Result<()> {
        self.rows += 1;
        match &mut self.format {
            Format::Json(output) => {
                let keys = self.columns.iter().map(|(key, _)| key);
                serde_json::Serializer::new(&mut *output).collect_map(keys.zip(&cells))?;
                output.write_all(b"\n")
            }
            Format::Csv(csv) => csv
                .write_record(cells.iter().map(|cell| cell.for_csv().unwrap_or_default()))
                .map_err(csv_cause),
            Format::Table { block, colours } => {
                let text = |(cell, (_, heading)): (&Cell<'_>, Column)| {
                    Some(cell).filter(|_| !heading.is_empty())?.for_table(*colours).map(Into::into)
                };
                block.push(cells.iter().zip(self.columns).map(text).collect());
                if self.rows.is_multiple_of(BLOCK_ROWS) { self.flush() } else { Ok(()) }
            }
        }
    }

    /// Prints a row whose JSON has more shape than its cells.
    pub(super) fn nested_row(&mut self, row: &impl Serialize, cells: [Cell<'_>; N]) -> io::Result<()> {
        let Format::Json(output) = &mut self.format else { return self.row(cells) };
        self.rows += 1;
        serde_json::to_writer(&mut *output, row)?;
        output.write_all(b"\n")
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        match &mut self.format {
            Format::Table { block, colours } => print_block(&self.columns, &mut self.shown, block, *colours),
            Format::Json(output) => output.flush(),
            Format::Csv(csv) => csv.flush(),
        }
    }

    /// An empty table would look like a command that did nothing.
    pub(super) fn finish(mut self, what: &str) -> io::Result<()> {
        if self.rows == 0 && matches!(self.format, Format::Table { .. }) {
            super::note(format!("no {what} found"));
        }
        self.flush()
    }
}

/// Prints the headings first, and again whenever a column is added.
fn print_block(
    columns: &[Column],
    shown: &mut [bool],
    block: &mut Vec<Vec<Option<String>>>,
    colours: bool,
) -> io::Result<()> {
    let mut is_wider = false;
    for (place, (_, heading)) in columns.iter().enumerate().filter(|(_, (_, heading))| !heading.is_empty()) {
        if !shown[place] && block.iter().any(|row| !heading.starts_with('?') || row[place].is_some()) {
            (shown[place], is_wider) = (true, true);
        }
    }
    let heading = |(_, heading): &Column| {
        Cell::Styled(Some(heading.trim_start_matches('?')), BOLD).for_table(colours).map(Into::into)
    };
    let headings = is_wider.then(|| columns.iter().map(heading).collect());
    let mut aligner = TabWriter::new(io::stdout().lock()).ansi(colours);
    for row in headings.into_iter().chain(block.drain(..)) {
        let cells = row.iter().zip(&*shown).filter(|(_, shown)| **shown);
        let cells: Vec<_> = cells.map(|(cell, _)| cell.as_deref().unwrap_or("-")).collect();
        aligner.write_all((cells.join("\t") + "\n").as_bytes())?;
    }
    aligner.flush()
}

/// Keeps a closed pipe recognisable.
fn csv_cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
