//! `gwhealth models` and `routes`.

use std::num::NonZeroUsize;

use clap::Args;

use super::filter::{NameFilter, passes};
use crate::cli::options::ConfigOptions;
use crate::cli::period::PeriodOptions;
use crate::cli::scope::{JUDGING_TIMEOUT, Source};
use crate::cli::table::{BAD, Cell, Column, DIM, DOUBTFUL, GOOD, OutputOptions, Printer};
use crate::cli::{Outcome, note};
use crate::clock::Clock;
use crate::history::incident::ranking;
use crate::history::state::SubjectState;
use crate::history::{Figures, Overview, overview};
use crate::store::StoreError;
use crate::text::time::Zone;

/// List each model's state, with its calls, latency, tokens and cost in the last hour
#[derive(Args)]
#[command(
    after_help = "--since and --until choose the minutes that are counted. The state is always the latest.

Examples:
  gwhealth models
  gwhealth models --since 24h --json"
)]
pub(crate) struct Models {
    #[command(flatten)]
    names: NameFilter,
    #[command(flatten)]
    options: OverviewOptions,
}

/// List each route's state, with its requests, latency, tokens and cost in the last hour
#[derive(Args)]
#[command(
    after_help = "--since and --until choose the minutes that are counted. The state is always the latest.

Examples:
  gwhealth routes
  gwhealth routes --route chat --since 24h --json"
)]
pub(crate) struct Routes {
    /// Only this route
    #[arg(long)]
    route: Option<String>,
    #[command(flatten)]
    options: OverviewOptions,
}

#[derive(Args)]
struct OverviewOptions {
    #[command(flatten)]
    period: PeriodOptions,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    output: OutputOptions,
}

/// The columns that follow a row's names.
const FIGURES: [Column; 24] = [
    ("state", "STATE"),
    ("answers", "ANSWERS"),
    ("errors", "ERRORS"),
    ("fallbacks", "FALLBACKS"),
    ("lastSuccessAt", "LAST SUCCESS"),
    ("lastErrorAt", "LAST ERROR"),
    ("lastErrorReason", "REASON"),
    ("unanswered", "UNANSWERED"),
    ("availability", "AVAILABLE"),
    ("durationMsP50", "?P50"),
    ("durationMsP95", "?P95"),
    ("durationMsP99", ""),
    ("firstTokenMsP50", "?FIRST TOKEN"),
    ("firstTokenMsP95", ""),
    ("firstTokenMsP99", ""),
    ("inputTokens", "?IN"),
    ("cachedTokens", ""),
    ("outputTokens", "?OUT"),
    ("costUsd", "?COST"),
    ("partialSums", ""),
    ("cacheShare", "?CACHED"),
    ("outputTokensPerSecond", "?TOKENS/S"),
    ("servedModels", "?SERVED AS"),
    ("fallbackSteps", "?FALLBACK STEPS"),
];

impl Models {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let overview = self.options.read(db)?;
        let names = [("modelId", "MODEL"), ("provider", ""), ("role", "ROLE")];
        let columns = names.into_iter().chain(FIGURES).chain([("notJudged", "?NOT YET JUDGED FOR")]);
        let mut printer = self.options.output.printer(array::<_, { 4 + FIGURES.len() }>(columns))?;
        let wanted = overview
            .models
            .iter()
            .filter(|row| self.names.passes(Some(&row.model_id), row.provider.as_deref()));
        for row in wanted.take(self.options.limit()) {
            let names = [row.model_id.as_str().into(), (&row.provider).into(), Cell::Text(row.role)];
            let not_judged = Cell::List(row.not_judged.clone());
            printer
                .nested_row(row, array(names.into_iter().chain(cells(&row.figures)).chain([not_judged])))?;
            // In CSV they would be counted twice.
            for row in row.deployments.iter().filter(|_| self.options.output.is_table()) {
                let name = format!("  {}", row.deployment.as_deref().unwrap_or_default());
                let names = [name.as_str().into(), "".into(), "".into()];
                printer.row(array(names.into_iter().chain(cells(&row.figures)).chain([Cell::Text(None)])))?;
            }
        }
        self.options.finish(printer, "models", &overview)
    }
}

impl Routes {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let overview = self.options.read(db)?;
        let columns = [("route", "ROUTE"), ("modelId", "FIRST CHOICE")].into_iter().chain(FIGURES);
        let mut printer = self.options.output.printer(array::<_, { 2 + FIGURES.len() }>(columns))?;
        let wanted = overview.routes.iter().filter(|row| passes(&self.route, Some(&row.route)));
        for row in wanted.take(self.options.limit()) {
            let names = [row.route.as_str().into(), (&row.model_id).into()];
            printer.nested_row(row, array(names.into_iter().chain(cells(&row.figures))))?;
        }
        self.options.finish(printer, "routes", &overview)
    }
}

impl OverviewOptions {
    fn read(&self, db: &Source) -> anyhow::Result<Overview> {
        let asked = self.period.asked()?;
        let reader = db.reader(asked)?;
        // Fails for a config that cannot be read, which a probe would only report.
        self.config.routing()?;
        let copied = reader.view(|view| Ok::<_, StoreError>(view.copied()))?;
        let clock = copied.map_or_else(Clock::default, Clock::fixed);
        let answer = self.config.health(db).clock(clock).inspecting().build().answer_within(JUDGING_TIMEOUT);
        Ok(overview(&reader, &answer, asked)?)
    }

    fn limit(&self) -> usize {
        self.output.limit.map_or(usize::MAX, NonZeroUsize::get)
    }

    fn finish<const N: usize>(&self, printer: Printer<N>, what: &str, overview: &Overview) -> Outcome {
        let (has_rows, zone) = (printer.rows > 0, Zone::at(overview.until));
        printer.finish(what)?;
        if has_rows && self.output.is_table() {
            note(format!(
                "counted from {} to {} {zone}",
                zone.minute(overview.since),
                zone.minute(overview.until)
            ));
        }
        Ok(0)
    }
}

/// Gives a cell for each of [`FIGURES`].
fn cells(figures: &Figures) -> impl Iterator<Item = Cell<'_>> {
    let style = match figures.state {
        SubjectState::Failing => BAD,
        SubjectState::Ok => GOOD,
        SubjectState::Unknown | SubjectState::Idle => DIM,
        _ => DOUBTFUL,
    };
    let counts = [
        Cell::Styled(Some(figures.state.into()), style),
        Cell::Number(Some(figures.answers)),
        Cell::Number(Some(figures.errors)),
        Cell::Number(Some(figures.fallbacks)),
        Cell::Time(figures.last_success_at),
        Cell::Time(figures.last_error_at),
        (&figures.last_error_reason).into(),
        Cell::Number(figures.unanswered),
        Cell::Share(figures.availability),
    ];
    let times = [figures.duration_ms, figures.first_token_ms].into_iter().flat_map(|times| {
        times.map_or([None; 3], |times| [times.p50, times.p95, times.p99].map(|ms| Some(ms as i64)))
    });
    let usage = &figures.usage;
    let used = [
        Cell::Tokens(usage.amount(usage.input_tokens)),
        Cell::Tokens(usage.amount(usage.cached_tokens)),
        Cell::Tokens(usage.amount(usage.output_tokens)),
        Cell::Cost(usage.amount(usage.cost)),
        Cell::List(usage.partial_sums()),
        Cell::Share(usage.cache_share()),
        Cell::Rate(usage.tokens_per_second()),
        Cell::List(ranking(&usage.served).into_keys().collect()),
        Cell::Rare(figures.fallback_steps),
    ];
    counts.into_iter().chain(times.map(Cell::Millis)).chain(used)
}

fn array<T, const N: usize>(mut items: impl Iterator<Item = T>) -> [T; N] {
    std::array::from_fn(|_| items.next().expect("a cell for each column"))
}
