//! The table of a fleet's hosts.

use maud::{Markup, html};

use super::parts::{Page, Tone, folded, link, name, pill};
use super::tables::{shown_rows, strip};
use crate::clock::HOUR;
use crate::history::dashboard::{HostRow, HostState, Hosts};
use crate::text::words::number;

pub(super) fn section(page: Page<'_>) -> Markup {
    let (Hosts { rows, left_out, counted_from }, report) = (&page.data.hosts, &page.data.report);
    let is_late = |from: &i64| report.active.first().is_some_and(|first| *from > first.start + HOUR);
    let shown = shown_rows(rows.iter().filter(|row| row.stands_out).count());
    html! {
        @if !rows.is_empty() {
            section #hosts {
                h2 { "Hosts " @if rows.len() > 1 { span.quiet { (number((rows.len() + left_out) as i64)) ", worst first" } } }
                div.card.rows { (folded("hosts", rows, shown, |rows| table(page, rows))) }
                @if *left_out > 0 { p.small.quiet { code { "gwhealth workers" } " has the other " (number(*left_out as i64)) "." } }
                @if let Some(from) = counted_from.filter(is_late) {
                    p.small.quiet { "This table counts from " (report.zone.minute(from)) " on. A host's own view reaches further back." }
                }
            }
        }
    }
}

fn table(page: Page<'_>, rows: &[HostRow]) -> Markup {
    let is_counted = page.data.hosts.counted_from.is_some();
    let headings = ["first-choice answers", "failed calls", "lost requests"];
    html! {
        table.subjects.hosts {
            thead {
                tr {
                    th.name { "Name" }
                    @if page.is_now() { th.state { "State now" } }
                    @if is_counted { @for heading in headings { th.number { (heading) } } th.history { "History" } }
                }
            }
            tbody {
                @for HostRow { name: host, state, counts, strip: cells, .. } in rows {
                    tr {
                        td.name { (link(page.query.map(|query| query.of_host(host).href()), name(host))) }
                        @if let Some(state) = *state { td.state { (pill(state)) } }
                        @if is_counted {
                            @for (label, n) in headings.into_iter().zip([counts.answered, counts.failed_calls, counts.lost_requests]) {
                                td.number data-label=(label) { (number(n)) }
                            }
                            td.history { (strip(cells)) }
                        }
                    }
                }
            }
        }
    }
}

impl From<HostState> for Tone {
    fn from(state: HostState) -> Self {
        match state {
            HostState::Failing | HostState::Lost => Self::Bad,
            HostState::Degraded => Self::Doubtful,
            HostState::Live => Self::Good,
            HostState::Gone => Self::Neutral,
        }
    }
}
