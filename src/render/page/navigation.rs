//! The ways to another period or subject.

use maud::{Markup, html};

use super::parts::{Page, link, name};
use super::query::Query;
use crate::clock::{DAY, MINUTE};
use crate::health::{DeepReport, Scope, WarningCode};
use crate::history::subject::Subject;

/// Each with its `since`. The default needs none.
const RANGES: [(&str, &str); 6] =
    [("1h", "1h"), ("6h", "6h"), ("24h", ""), ("7d", "7d"), ("30d", "30d"), ("90d", "90d")];

pub(super) fn ranges(query: &Query) -> Markup {
    let field = |label, name, value: &str, hint| {
        html! {
            label { (label) input name=(name) value=(value) placeholder=(hint) autocapitalize="off" spellcheck="false"; }
        }
    };
    html! {
        nav aria-label="Period" {
            div.ranges {
                @for (label, since) in RANGES {
                    @let is_current = [label, since].contains(&query.since.as_str()) && query.until.is_empty();
                    a href=(query.typed(since, "").href()) aria-current=[is_current.then_some("true")] { (label) }
                }
            }
            form {
                (field("From", "since", &query.since, "90m, 05:03"))
                (field("To", "until", &query.until, "now"))
                @for (name, value) in query.hidden_fields() { input type="hidden" name=(name) value=(value); }
                button { "Show" }
            }
        }
    }
}

/// Whom a verdict speaks for, with the way back to the whole fleet. `host` is given if it is that of one of its hosts.
pub(super) fn scope(query: &Query, verdict: &DeepReport, host: Option<&str>) -> Markup {
    let is_cut_off = verdict.warnings.iter().any(|warning| warning.code == WarningCode::FleetUnreachable);
    html! {
        @match (host, verdict.scope) {
            (Some(host), _) => { "host " (name(host)) },
            (None, Scope::Fleet) => "the whole fleet",
            (None, Scope::Host) => @if is_cut_off || query.is_narrowed() { "this server's own store" },
        }
        @if query.is_narrowed() { " · " a href=(query.of_host("").href()) { "all hosts" } }
    }
}

/// What the history below is about and of which time, with the ways back out.
pub(super) fn heading(page: Page<'_>) -> Markup {
    let report = &page.data.report;
    let (span, zone) = (&report.span, report.zone);
    let is_now = page.is_now();
    let length = span.end - span.start;
    let margin = (length * 2).max(15 * MINUTE);
    let moves = [
        ("‹ Earlier", (span.start > 0).then(|| span.start - length..span.start)),
        ("Zoom out", (length < 90 * DAY).then(|| span.start - margin..span.end + margin)),
        ("Later ›", (!is_now).then(|| span.end..span.end + length)),
    ];
    let all = link(page.href_about(Subject::Gateway), html! { "All traffic" });
    html! {
        div.period {
            h2 {
                @match page.data.focus {
                    Subject::Gateway => "All traffic",
                    Subject::Route(route) => { (all) " › route " (name(route)) },
                    Subject::Model(model) => { (all) " › " (name(model)) },
                    Subject::Deployment(model, deployment) => {
                        (all) " › " (link(page.href_about(Subject::Model(model)), name(model))) " › " (name(deployment))
                    },
                }
                " "
                span.quiet { @if is_now { (zone.minute(span.start)) " to now, " (zone) } @else { (report.period()) } }
            }
            div.moves {
                @for (label, span) in moves {
                    @if let Some(href) = span.and_then(|span| page.href_during(&span)) { a href={ (href) "#history" } { (label) } }
                }
            }
        }
    }
}
