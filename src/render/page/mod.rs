//! The page: one self-contained file that reads without its script.
//!
//! Served, it has the verdict on top, links to other views, and keeps itself up to date. Saved, it is a report.

mod banner;
mod charts;
mod headline;
mod hosts;
mod incidents;
mod navigation;
mod parts;
mod plot;
mod query;
mod tables;
mod usage;
mod welcome;

use std::fmt::Display;
use std::sync::LazyLock;

use banner::Banner;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use parts::{Page, Tone, link, name};
pub(crate) use query::Query;
use sha2::{Digest, Sha256};

use crate::clock::Micros;
use crate::config::gateway_name;
use crate::health::{Answer, DeepReport};
use crate::history::Dashboard;
use crate::history::subject::Subject;
use crate::store::StoreError;
use crate::text::time::Zone;
use crate::text::words::visible;
use crate::verdict::{Incident, IncidentState};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Allows the page's one style sheet, its script and its icon, and requests to its own server.
pub(crate) fn content_security_policy() -> &'static str {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
             img-src data:; base-uri 'none'; form-action 'self'"
        )
    });
    &POLICY
}

/// `problem` is said above the history.
pub(crate) fn live_page(
    data: &Dashboard<'_>,
    answer: &Answer,
    query: &Query,
    problem: Option<&str>,
) -> String {
    let (verdict, page) = (&answer.report, Page { data, query: Some(query) });
    let rank = |incident: &Incident| verdict.warnings.iter().position(|warning| warning.is_part_of(incident));
    // One whose warnings are all muted stays in the history.
    let is_muted = |incident: &Incident| {
        rank(incident).is_none() && verdict.muted().any(|warning| warning.is_part_of(incident))
    };
    let mut open: Vec<_> =
        answer.incidents.iter().filter(|it| it.state == IncidentState::Open && !is_muted(it)).collect();
    open.sort_by_cached_key(|incident| rank(incident).unwrap_or(usize::MAX));
    Document {
        banner: if data.is_empty { Banner::empty(verdict) } else { Banner::live(page, answer, &open) },
        scope: navigation::scope(query, verdict, query.host()),
        made: made(verdict),
        query: Some(query),
        problem: problem.map(Into::into),
        history: (!data.is_empty).then(|| history(page, &open)),
    }
    .render()
}

/// The verdict alone, with the reason that there is no history.
pub(crate) fn page_without_history(answer: &Answer, query: &Query, cause: &dyn Display) -> String {
    let verdict = &answer.report;
    let (banner, problem) = match answer.reading {
        Err(StoreError::Missing) => (Banner::empty(verdict), None),
        _ => (Banner::bare(verdict), Some(format!("The history cannot be shown: {cause}."))),
    };
    let scope = navigation::scope(query, verdict, None);
    Document { banner, scope, made: made(verdict), query: Some(query), problem, history: None }.render()
}

/// A report, which tells only of its period. `scope` says whom it speaks for.
pub(crate) fn saved_page(data: &Dashboard<'_>, scope: &str, now: Micros) -> String {
    Document {
        banner: Banner::saved(&data.report),
        scope: html! { (visible(scope)) },
        made: now,
        query: None,
        problem: None,
        history: Some(history(Page { data, query: None }, &[])),
    }
    .render()
}

/// A dot for the browser's tab, so that the verdict shows from another one.
fn icon(tone: Tone) -> String {
    let colour = match tone {
        Tone::Good => "seagreen",
        Tone::Neutral => "grey",
        Tone::Doubtful => "orange",
        Tone::Bad => "crimson",
    };
    let dot = format!("<circle cx='8' cy='8' r='7' fill='{colour}'/>");
    format!("data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'>{dot}</svg>")
}

fn made(verdict: &DeepReport) -> Micros {
    verdict.timestamp.timestamp_micros()
}

fn history(page: Page<'_>, in_banner: &[&Incident]) -> Markup {
    let (data, totals) = (page.data, page.data.whole.totals);
    let has_traffic =
        totals.tried + totals.errors + totals.fallbacks + totals.unanswered + data.usage.calls > 0;
    let has_charts = has_traffic && data.axis.bars > 1;
    let incidents = incidents::section(page, in_banner);
    // Whoever looks back comes for the story, and whoever looks at the present has it in the banner.
    let is_story_first = page.query.is_none();
    let is_review = !page.is_now() || data.report.is_long();
    html! {
        @if is_story_first { (incidents) }
        (navigation::heading(page))
        @if has_traffic { (charts::figures(page)) } @else { p.card.quiet { "No traffic was recorded in this period." } }
        @if has_charts { (charts::outcomes(page)) } @else { (tables::errors(page)) }
        @if !is_story_first && is_review { (incidents) }
        (tables::subjects(page))
        @if !is_review { (incidents) }
        (usage::section(page))
        @if has_charts {
            section { (charts::answers(page)) (tables::by_time(page)) }
            (tables::errors(page))
        }
        (tables::workers(page))
        @if !data.report.notes.is_empty() {
            section {
                h2 { "About the data" }
                ul.card.notes { @for note in &data.report.notes { li { (note.message) } } }
            }
        }
    }
}

/// The script replaces the parts that have an id.
struct Document<'a> {
    banner: Banner,
    scope: Markup,
    made: Micros,
    query: Option<&'a Query>,
    problem: Option<String>,
    history: Option<Markup>,
}

impl Document<'_> {
    fn render(self) -> String {
        let Self { banner, scope, made, query, problem, history } = self;
        let (gateway, time) = (gateway_name(), Zone::at(made).second(made));
        let gateway = gateway.as_deref().unwrap_or("gwhealth");
        let home = query.map(|query| query.typed("", "").about(Subject::Gateway).href());
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(content_security_policy());
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (banner.headline.text) " · " (visible(gateway)) }
                    @if query.is_some() { link rel="icon" href=(icon(banner.headline.tone)); }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    main {
                        header {
                            span { strong { (link(home, name(gateway))) } " " span #scope.small.quiet { (scope) } }
                            @if query.is_some() {
                                span #freshness data-time=(time) { "As of " (time) ". It does not update without its script." }
                            } @else {
                                span #freshness { "Report made " (time) }
                            }
                        }
                        @if query.is_some() { a #brief.(banner.headline.tone) href="#" { "Now: " strong { (banner.headline.text) } } }
                        p #stale role="alert" hidden {}
                        (banner.markup)
                        @if let Some(query) = query { (navigation::ranges(query)) }
                        p #problem.card hidden[problem.is_none()] { (problem.unwrap_or_default()) }
                        @if let Some(history) = history { div #history { (history) } }
                        footer #end.quiet { "gwhealth " (env!("CARGO_PKG_VERSION")) }
                    }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        };
        document.into_string()
    }
}
