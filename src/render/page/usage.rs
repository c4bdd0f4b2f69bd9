//! Tokens, cost and the served models, where the gateway reports them.

use maud::{Markup, html};

use super::parts::{Page, folded, link, name};
use super::tables::SHOWN_ROWS;
use crate::history::dashboard::Row;
use crate::history::incident::ranking;
use crate::history::subject::Subject;
use crate::history::usage::Usage;
use crate::text::words::{dollars, listed, number, percent, share, visible};

type Column = (&'static str, fn(&Usage) -> Option<String>);

const COLUMNS: [Column; 6] = [
    ("calls", |usage| Some(number(usage.calls))),
    ("input tokens", |usage| Some(usage.amount(usage.input_tokens)?.spelled(number))),
    ("cached", |usage| usage.cache_share().map(share)),
    ("output tokens", |usage| Some(usage.amount(usage.output_tokens)?.spelled(number))),
    ("tokens a second", |usage| Some(format!("{:.0}", usage.tokens_per_second()?))),
    ("cost", |usage| Some(usage.amount(usage.cost)?.spelled(dollars))),
];

pub(super) fn section(page: Page<'_>) -> Markup {
    let data = page.data;
    let rows = if matches!(data.focus, Subject::Deployment(..)) { &data.deployments } else { &data.models };
    let mut rows: Vec<_> = rows.rows.iter().filter(|row| row.usage.calls > 0).collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.usage.cost.total, row.usage.calls)));
    let cost = |usage: &Usage| Some(usage.amount(usage.cost)?.spelled(dollars));
    html! {
        @if data.usage.is_reported() {
            section #usage {
                h2 {
                    "Tokens and cost "
                    @if let Some(all) = cost(&data.usage) {
                        span.quiet { (all) " in all" @if let Some(part) = cost(&data.fallback_usage) { ", " (part) " of it for fallbacks" } }
                    }
                }
                div.card.rows { (folded("usage", &rows, SHOWN_ROWS, |rows| table(page, rows))) }
                @if !data.usage.partial_sums().is_empty() { p.small.quiet { "≥ marks a sum that only some of the calls reported." } }
            }
        }
    }
}

fn table(page: Page<'_>, rows: &[&Row<'_>]) -> Markup {
    let columns: Vec<_> = COLUMNS.iter().filter(|(_, value)| value(&page.data.usage).is_some()).collect();
    let has_served = !page.data.usage.served.is_empty();
    html! {
        table.usage {
            thead {
                tr {
                    th { "Model" }
                    @if has_served { th { "Served as" } }
                    @for (heading, _) in &columns { th.number { (heading) } }
                }
            }
            tbody {
                @for Row { subject, usage, .. } in rows {
                    tr {
                        @if let Subject::Model(model) | Subject::Deployment(model, _) = subject {
                            td { (link(page.href_about(*subject).map(|href| href + "#history"), name(model))) }
                        }
                        @if has_served { td data-label="served as" { (served(usage)) } }
                        @for (label, value) in &columns { td.number data-label=(label) { (value(usage).unwrap_or_default()) } }
                    }
                }
            }
        }
    }
}

fn served(usage: &Usage) -> String {
    listed(ranking(&usage.served).into_iter().map(|(model, n)| match usage.served.len() {
        1 => visible(model).into_owned(),
        _ => format!("{} ({})", visible(model), percent(n, usage.calls)),
    }))
}
