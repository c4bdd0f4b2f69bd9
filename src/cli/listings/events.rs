//! `gwhealth errors`, `decisions` and `unanswered`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;

use clap::Args;
use clap::builder::PossibleValuesParser;
use strum::IntoEnumIterator;

use super::filter::{NameFilter, passes};
use crate::cli::period::PeriodOptions;
use crate::cli::scope::Source;
use crate::cli::table::{BAD, Cell, Column, DOUBTFUL, OutputOptions};
use crate::cli::{Outcome, note};
use crate::diagnostic::Reason;
use crate::event::{Field, OwnedKey, unanswered_reasons};
use crate::history::usage::Amount;
use crate::store::{EventTable, Listed, Listing, StoreError};
use crate::text::words::number;

/// What a terminal gets when neither a time nor a limit was given.
const SCREENFUL: usize = 50;

/// List failed calls to providers, oldest first
#[derive(Args)]
#[command(after_help = "Examples:
  gwhealth errors --since 90m
  gwhealth errors --model openai/gpt-5.4 --reason rate_limit --limit 20
  gwhealth errors --since 2026-04-22 --until 2026-04-23 --csv > errors.csv")]
pub(crate) struct Errors {
    #[command(flatten)]
    events: EventOptions,
    #[command(flatten)]
    call: CallFilter,
    /// Only with this reason
    #[arg(long, value_parser = PossibleValuesParser::new(Reason::iter().map(Reason::as_str)))]
    reason: Option<String>,
    /// Only with this HTTP status
    #[arg(long)]
    status: Option<u16>,
}

/// List which model answered each call, oldest first
#[derive(Args)]
#[command(after_help = r#"Examples:
  gwhealth decisions --limit 20
  gwhealth decisions --fallbacks --since "2026-04-22 05:00" --until "2026-04-22 06:00" --json"#)]
pub(crate) struct Decisions {
    #[command(flatten)]
    events: EventOptions,
    #[command(flatten)]
    call: CallFilter,
    /// Only those that name this requested model
    #[arg(long, value_name = "MODEL")]
    requested_model: Option<String>,
    /// Only those with a fallback reason, or by another model than was meant
    #[arg(long)]
    fallbacks: bool,
    /// Only with this fallback reason
    #[arg(long, visible_alias = "reason", value_name = "REASON")]
    fallback_reason: Option<String>,
}

/// List requests that ended with no answer, oldest first
#[derive(Args)]
#[command(after_help = "Examples:
  gwhealth unanswered --since 90m
  gwhealth unanswered --route chat --json")]
pub(crate) struct Unanswered {
    #[command(flatten)]
    events: EventOptions,
    /// Only those that name this requested model
    #[arg(long, visible_alias = "model", value_name = "MODEL")]
    requested_model: Option<String>,
    /// Only with this reason
    #[arg(long, value_parser = PossibleValuesParser::new(unanswered_reasons()))]
    reason: Option<String>,
}

#[derive(Args)]
struct CallFilter {
    #[command(flatten)]
    names: NameFilter,
    /// Only this deployment
    #[arg(long)]
    deployment: Option<String>,
}

impl CallFilter {
    fn passes(&self, key: &OwnedKey) -> bool {
        self.names.passes(key.model_id.as_deref(), key.provider.as_deref())
            && passes(&self.deployment, key.deployment.as_deref())
    }
}

#[derive(Args)]
struct EventOptions {
    #[command(flatten)]
    period: PeriodOptions,
    /// Only on this route
    #[arg(long)]
    route: Option<String>,
    /// Only from this worker
    #[arg(long)]
    worker: Option<String>,
    /// Only this client's. Errors, fallbacks and unanswered requests name their client
    #[arg(long)]
    client: Option<String>,
    #[command(flatten)]
    output: OutputOptions,
}

/// The events that a command lists.
struct Sought<'a> {
    /// Their name in a sentence.
    what: &'a str,
    tables: &'a [EventTable],
    status: Option<u16>,
}

impl EventOptions {
    fn list<const N: usize>(
        &self,
        db: &Source,
        Sought { what, tables, status }: Sought<'_>,
        wants: impl Fn(&OwnedKey) -> bool,
        columns: [Column; N],
        cells: impl for<'a> Fn(&Listed<'a>) -> [Cell<'a>; N],
    ) -> Outcome {
        let asked = self.period.asked()?;
        let has_default_limit = self.output.is_table() && io::stdout().is_terminal() && asked.since.is_none();
        let listing = Listing {
            tables,
            span: asked.span(),
            limit: self.output.limit.map(NonZeroUsize::get).or(has_default_limit.then_some(SCREENFUL)),
            wants_key: &|key| passes(&self.route, key.route.as_deref()) && wants(key),
            worker: self.worker.as_deref(),
            client: self.client.as_deref(),
            status,
        };
        let (reader, _folder) = db.listing(&listing)?;
        let first_seq = reader.view(|view| Ok::<_, StoreError>(view.metadata.seq))?;
        let mut printer = self.output.printer(columns)?;
        reader.list(&listing, |event| anyhow::Ok(printer.row(cells(&event)).map(|()| true)?))?;
        let rows = printer.rows;
        printer.finish(what)?;
        if listing.limit != Some(rows) {
            let missing = listing.counted_at_least(&reader, first_seq)? - rows as i64;
            if missing > 0 {
                let missing = number(missing);
                note(format!(
                    "at least {missing} more {what} were shed or pruned; `report` still counts them"
                ));
            }
        } else if self.output.limit.is_none() {
            note(format!("these are the newest {rows}; --since or --limit shows more"));
        }
        Ok(0)
    }
}

impl Errors {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let columns = [
            ("timestamp", "TIME"),
            ("worker", "WORKER"),
            ("modelId", "MODEL"),
            ("provider", ""),
            ("reason", "REASON"),
            ("status", "STATUS"),
            ("failure", "FAILURE"),
            ("errorClass", ""),
            ("errorCode", "CODE"),
            ("parameter", ""),
            ("stage", ""),
            ("endpoint", ""),
            ("stream", ""),
            ("toolCount", ""),
            ("itemCount", ""),
            ("toolChoice", ""),
            ("itemTypes", ""),
            ("opaqueState", ""),
            ("route", "?ROUTE"),
            ("deployment", "?DEPLOYMENT"),
            ("durationMs", "?TOOK"),
            ("retryAfterMs", "?RETRY AFTER"),
            ("client", "?CLIENT"),
        ];
        let wants = |key: &OwnedKey| self.call.passes(key) && passes(&self.reason, key.reason.as_deref());
        let sought = Sought { what: "errors", tables: &[EventTable::Errors], status: self.status };
        self.events.list(db, sought, wants, columns, |event| {
            let (key, diagnostic) = (event.key, event.diagnostic());
            [
                Cell::Time(Some(event.moment.at)),
                Cell::Text(event.worker),
                (&key.model_id).into(),
                (&key.provider).into(),
                Cell::Styled(key.reason.as_deref(), BAD),
                Cell::Number(diagnostic.status.map(Into::into)),
                diagnostic.failure.as_str().into(),
                diagnostic.error_class.as_str().into(),
                diagnostic.error_code.as_str().into(),
                diagnostic.parameter.as_str().into(),
                diagnostic.stage.as_str().into(),
                diagnostic.endpoint.as_str().into(),
                Cell::Flag(diagnostic.stream),
                Cell::Number(Some(diagnostic.tool_count.into())),
                Cell::Number(Some(diagnostic.item_count.into())),
                diagnostic.tool_choice.as_str().into(),
                Cell::List(diagnostic.item_types.iter().map(|kind| kind.as_str()).collect()),
                Cell::Flag(diagnostic.opaque_state),
                (&key.route).into(),
                (&key.deployment).into(),
                Cell::Millis(event.numbers.get(Field::DurationMs)),
                Cell::Millis(event.numbers.get(Field::RetryAfterMs)),
                Cell::Text(event.client),
            ]
        })
    }
}

impl Decisions {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let is_fallbacks = self.fallbacks || self.fallback_reason.is_some();
        let columns = [
            ("timestamp", "TIME"),
            ("worker", "WORKER"),
            ("modelId", "ANSWERED BY"),
            ("provider", ""),
            ("requestedModelId", "REQUESTED"),
            ("fallbackReason", "FALLBACK REASON"),
            ("route", "?ROUTE"),
            ("deployment", "?DEPLOYMENT"),
            ("durationMs", "?TOOK"),
            ("firstTokenMs", "?FIRST TOKEN"),
            ("final", "?FINAL"),
            ("servedModelId", "?SERVED AS"),
            ("inputTokens", "?IN"),
            ("cachedTokens", "?CACHED"),
            ("outputTokens", "?OUT"),
            ("costUsd", "?COST"),
            ("requestMs", "?WAITED"),
            ("client", if is_fallbacks { "?CLIENT" } else { "" }),
        ];
        if db.fleet().is_some() && !is_fallbacks {
            note("a fleet keeps only fallbacks one by one; `--scope host` lists every answer of this host");
        }
        let tables: &[_] = match is_fallbacks || db.fleet().is_some() {
            true => &[EventTable::Fallbacks],
            false => &[EventTable::Fallbacks, EventTable::Answers],
        };
        let wants = |key: &OwnedKey| {
            self.call.passes(key)
                && passes(&self.fallback_reason, key.reason.as_deref())
                && passes(&self.requested_model, key.requested_model_id.as_deref())
        };
        self.events.list(
            db,
            Sought { what: "decisions", tables, status: None },
            wants,
            columns,
            |&Listed { moment, worker, key, numbers, client, .. }| {
                [
                    Cell::Time(Some(moment.at)),
                    Cell::Text(worker),
                    (&key.model_id).into(),
                    (&key.provider).into(),
                    (&key.requested_model_id).into(),
                    Cell::Styled(key.reason.as_deref(), DOUBTFUL),
                    (&key.route).into(),
                    (&key.deployment).into(),
                    Cell::Millis(numbers.get(Field::DurationMs)),
                    Cell::Millis(numbers.get(Field::FirstTokenMs)),
                    Cell::Usual(!key.is_step),
                    (&key.served_model_id).into(),
                    Cell::Number(numbers.get(Field::InputTokens)),
                    Cell::Number(numbers.get(Field::CachedTokens)),
                    Cell::Number(numbers.get(Field::OutputTokens)),
                    Cell::Cost(numbers.get(Field::CostUsd).map(|total| Amount { total, is_partial: false })),
                    Cell::Millis(numbers.get(Field::RequestMs)),
                    Cell::Text(client),
                ]
            },
        )
    }
}

impl Unanswered {
    pub(crate) fn run(self, db: &Source) -> Outcome {
        let columns = [
            ("timestamp", "TIME"),
            ("worker", "WORKER"),
            ("route", "?ROUTE"),
            ("requestedModelId", "REQUESTED"),
            ("reason", "REASON"),
            ("requestMs", "?WAITED"),
            ("client", "?CLIENT"),
            ("retryAfterMs", "?RETRY AFTER"),
        ];
        let wants = |key: &OwnedKey| {
            passes(&self.reason, key.reason.as_deref())
                && passes(&self.requested_model, key.requested_model_id.as_deref())
        };
        let sought = Sought { what: "unanswered requests", tables: &[EventTable::Unanswered], status: None };
        self.events.list(
            db,
            sought,
            wants,
            columns,
            |&Listed { moment, worker, key, numbers, client, .. }| {
                [
                    Cell::Time(Some(moment.at)),
                    Cell::Text(worker),
                    (&key.route).into(),
                    (&key.requested_model_id).into(),
                    Cell::Styled(key.reason.as_deref(), BAD),
                    Cell::Millis(numbers.get(Field::RequestMs)),
                    Cell::Text(client),
                    Cell::Millis(numbers.get(Field::RetryAfterMs)),
                ]
            },
        )
    }
}
