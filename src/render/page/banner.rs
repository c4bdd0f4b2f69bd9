//! The top of the page: is anything wrong now, since when, for whom, and why.

use maud::{Markup, html};

use super::headline::{Headline, calm_for};
use super::incidents::{card, cards, zoom};
use super::parts::{Page, Tone, folded, link, name};
use super::query::Query;
use super::welcome::first_steps;
use crate::clock::DAY;
use crate::health::{Answer, DeepReport, Mute, Scope, Warning};
use crate::history::Report;
use crate::history::subject::Subject;
use crate::render::story::Fact;
use crate::text::time::Zone;
use crate::text::words::{counted, length, listed, visible};
use crate::verdict::{Incident, IncidentState, WarningCode as Code};

const SHOWN_WARNINGS: usize = 5;
/// A card shows its gravest warnings. The lesser ones mostly repeat its causes.
const CARD_WARNINGS: usize = 2;

pub(super) struct Banner {
    /// This is also the title of the browser's tab.
    pub headline: Headline,
    pub markup: Markup,
}

impl Banner {
    fn new(headline: Headline, remark: Markup, body: Markup) -> Self {
        let symbol = match headline.tone {
            Tone::Good => "M7 12.5l3.3 3.3L17 9",
            Tone::Neutral => "M7.5 12h.01M12 12h.01M16.5 12h.01",
            Tone::Doubtful => "M12 6.5v6.5M12 17.2v.01",
            Tone::Bad => "M8 8l8 8M16 8l-8 8",
        };
        let markup = html! {
            section #verdict.card.verdict.(headline.tone) {
                div.headline {
                    svg.icon viewBox="0 0 24 24" aria-hidden="true" { circle cx="12" cy="12" r="12" {} path d=(symbol) {} }
                    div { h1 { (headline.text) } p.quiet { (remark) } }
                }
                (body)
            }
        };
        Self { headline, markup }
    }

    /// The verdict now, with a card for each incident that is `open`.
    pub(super) fn live(page: Page<'_>, answer: &Answer, open: &[&Incident]) -> Self {
        let (verdict, now) = (&answer.report, page.data.report.present);
        let has_card = |warning: &Warning| open.iter().any(|incident| warning.is_part_of(incident));
        let body = html! {
            @if !open.is_empty() { section { (cards("open", open, |incident| open_card(page, verdict, incident))) } }
            (warnings(verdict, |warning| !has_card(warning)))
            (last_answers(page))
            (last_incident(page, &answer.incidents))
            (notices(verdict))
            (mutes(&answer.mutes))
        };
        let since_answer = page.data.last_answers.first().map(|&(_, at)| now - at);
        let mut headline = Headline::live(verdict, open, since_answer, now);
        let is_down = verdict.warnings.iter().any(|warning| warning.code == Code::GatewayDown);
        if let Some(host) = page.query.and_then(Query::host).filter(|_| is_down) {
            headline.text = format!("No worker runs on host {}", visible(host));
        }
        Self::new(headline, workers(verdict), body)
    }

    /// The verdict alone, when there is no history to go with it.
    pub(super) fn bare(verdict: &DeepReport) -> Self {
        let is_blind = |warning: &Warning| {
            warning.code == Code::StoreUnavailable
                || warning.code == Code::FleetUnreachable && verdict.workers.live == 0
        };
        let remark = html! {
            @if verdict.warnings.iter().any(is_blind) { "Nothing is known of the traffic." } @else { (workers(verdict)) }
        };
        Self::new(Headline::of(verdict), remark, html! { (warnings(verdict, |_| true)) (notices(verdict)) })
    }

    /// What a period came to.
    pub(super) fn saved(report: &Report) -> Self {
        let tone = match report.open().map(Incident::verdict).max() {
            Some(gravest) => gravest.into(),
            None if report.incidents.is_empty() && !report.active.is_empty() => Tone::Good,
            None => Tone::Neutral,
        };
        let remark = html! { (report.period()) ": " (report.summary()) "." };
        Self::new(Headline { text: report.headline(), tone }, remark, html! {})
    }

    /// The banner for a store in which nothing was ever recorded, or that is not there yet.
    pub(super) fn empty(verdict: &DeepReport) -> Self {
        // The store of a host that only watches a fleet is always empty, and needs no setting up.
        if verdict.warnings.iter().any(|warning| warning.code == Code::FleetUnreachable) {
            return Self::bare(verdict);
        }
        let is_expected =
            |code| matches!(code, Code::NoDefaultModel | Code::NotWired | Code::StoreUnavailable);
        let body = html! { (first_steps()) (warnings(verdict, |warning| !is_expected(warning.code))) };
        let remark = html! { "No worker has started on this store, and it holds no events." };
        Self::new(Headline { text: "Nothing has reported yet".into(), tone: Tone::Neutral }, remark, body)
    }
}

fn open_card(page: Page<'_>, verdict: &DeepReport, incident: &Incident) -> Markup {
    let report = &page.data.report;
    let zone = Zone::at(report.present);
    let warnings = verdict.warnings.iter().filter(|warning| warning.is_part_of(incident));
    let tone = warnings.clone().map(|warning| warning.code.verdict()).max().unwrap_or(incident.verdict());
    let lines = match calm_for(incident, report.present) {
        Some(_) => {
            let last = zone.beside(incident.end, report.present, "%T");
            vec![format!(
                "Answering again. The last failure was at {last}, and the warning ends if that lasts."
            )]
        }
        None => warnings.take(CARD_WARNINGS).map(|warning| zone.retell(&visible(&warning.message))).collect(),
    };
    let mut facts = report.story_now(incident).facts();
    facts.insert(0, Fact { heading: "Now", lines });
    card(page, incident, tone.into(), &facts)
}

fn workers(verdict: &DeepReport) -> Markup {
    let (workers, is_fleet) = (&verdict.workers, verdict.scope == Scope::Fleet);
    html! {
        @if workers.live > 0 {
            (counted(workers.live as i64, "live worker"))
            @if is_fleet { " on " (counted(verdict.hosts.live as i64, "host")) }
        } @else if workers.lost > 0 || !verdict.warnings.is_empty() {
            "No live worker"
        } @else {
            "No worker sends heartbeats, so only traffic shows that the gateway runs"
        }
        @if workers.lost > 0 { ", " (workers.lost) " lost in the last hour" }
        "."
        @if is_fleet && verdict.hosts.lost > 0 { " " (counted(verdict.hosts.lost as i64, "host")) " lost." }
        @if let Some(model) = &verdict.model_id {
            " Default: " (name(model))
            @if !verdict.fallbacks.is_empty() { ", then " (listed(verdict.fallbacks.iter().map(|model| visible(model)))) }
            "."
        }
    }
}

/// Muted warnings come last, and stay in sight since they still hold.
fn warnings(verdict: &DeepReport, wants: impl Fn(&Warning) -> bool) -> Markup {
    let warnings: Vec<_> =
        verdict.warnings.iter().filter(|warning| wants(warning)).chain(verdict.muted()).collect();
    let list = |some: &[&Warning]| messages(verdict, some);
    html! { @if !warnings.is_empty() { div { (folded("warnings", &warnings, SHOWN_WARNINGS, list)) } } }
}

fn notices(verdict: &DeepReport) -> Markup {
    let short = verdict.shortened();
    let notices: Vec<_> = short.notices.iter().filter(|notice| notice.muted_until.is_none()).collect();
    let all = verdict.notices.len() - verdict.muted().count();
    html! {
        @if all > 0 {
            details #notices { summary { (counted(all as i64, "notice")) ", with no need to act" } (messages(verdict, &notices)) }
        }
    }
}

fn mutes(mutes: &[Mute]) -> Markup {
    html! {
        @if !mutes.is_empty() {
            details #mutes {
                summary { (counted(mutes.len() as i64, "mute")) " in force" }
                ul.warnings { @for mute in mutes { li { (visible(&mute.to_string())) } } }
            }
        }
    }
}

fn messages(verdict: &DeepReport, warnings: &[&Warning]) -> Markup {
    let now = verdict.timestamp.timestamp_micros();
    let zone = Zone::at(now);
    html! {
        ul.warnings {
            @for warning in warnings {
                li {
                    @if let Some(until) = warning.muted_until {
                        span.pill.neutral { "muted" @if !Mute::is_forever(until) { " until " (zone.beside(until.timestamp_micros(), now, "%R")) } } " "
                    }
                    (zone.retell(&visible(&warning.message))) " " code.quiet { (warning.code) }
                }
            }
        }
    }
}

fn last_answers(page: Page<'_>) -> Markup {
    let present = page.data.report.present;
    html! {
        @if !page.data.last_answers.is_empty() {
            ul.answers {
                li.quiet { "Last answered" }
                @for &(model, at) in &page.data.last_answers {
                    li {
                        (link(page.href_about(Subject::Model(model)), name(model)))
                        " " span.time { (Zone::at(present).beside(at, present, "%T")) }
                        " " span.time.quiet { "(" (length((present - at).max(0))) " ago)" }
                    }
                }
            }
        }
    }
}

/// The incident that closed last, if that was within a day.
fn last_incident(page: Page<'_>, recent: &[Incident]) -> Markup {
    let present = page.data.report.present;
    let closed = recent.iter().filter(|incident| incident.state != IncidentState::Open);
    let last =
        closed.map(|incident| (present - incident.span(present).end, incident)).min_by_key(|(ago, _)| *ago);
    html! {
        @if let Some((ago, incident)) = last.filter(|(ago, _)| *ago < DAY) {
            ul.answers #last-incident {
                li.quiet { "Last incident" }
                li {
                    (link(zoom(page, incident), html! { (incident.headline()) })) " "
                    span.time.quiet { "(" @if incident.state == IncidentState::Recovered { "ended " } @else { "last seen " } (length(ago.max(0))) " ago)" }
                }
            }
        }
    }
}
