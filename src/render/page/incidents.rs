//! An incident as a card, and the list of them.

use maud::{Markup, html};

use super::parts::{Page, Tone, folded, pill, short_id};
use crate::clock::MINUTE;
use crate::history::subject::Subject;
use crate::render::story::Fact;
use crate::text::words::number;
use crate::verdict::{Incident, IncidentState};

/// A page stays small enough to attach.
pub(super) const MAX_CARDS: usize = 200;
const SHOWN_CARDS: usize = 5;

/// The period's incidents, less those that the banner has.
pub(super) fn section(page: Page<'_>, in_banner: &[&Incident]) -> Markup {
    let report = &page.data.report;
    let mut incidents = report.in_telling_order();
    incidents
        .retain(|incident| page.shows(incident) && in_banner.iter().all(|other| other.id != incident.id));
    let card = |incident: &&Incident| {
        card(page, incident, incident.verdict().into(), &report.story(incident).facts())
    };
    html! {
        @if !incidents.is_empty() {
            section #incidents {
                h2 {
                    @if in_banner.is_empty() { "Incidents " } @else { "Other incidents " }
                    span.quiet {
                        (number(incidents.len() as i64)) " in this period"
                        @if incidents.len() > 1 { @if report.is_told_worst_first() { ", worst first" } @else { ", oldest first" } }
                    }
                }
                (cards("incidents", &incidents, card))
            }
        }
    }
}

pub(super) fn cards<T>(id: &str, incidents: &[T], card: impl Fn(&T) -> Markup) -> Markup {
    let (shown, rest) = incidents.split_at(incidents.len().min(MAX_CARDS));
    html! {
        (folded(id, shown, SHOWN_CARDS, |some| html! { section { @for incident in some { (card(incident)) } } }))
        @if !rest.is_empty() {
            p.small.quiet { code { "gwhealth report" } " tells another " (number(rest.len() as i64)) "." }
        }
    }
}

/// The address of an incident's own time and route.
pub(super) fn zoom(page: Page<'_>, incident: &Incident) -> Option<String> {
    let present = page.data.report.present;
    let span = incident.span(present);
    let margin = ((span.end - span.start) / 4).max(10 * MINUTE);
    // A route's view also has the fallbacks' errors, so it is the better one where there is just one route.
    let subject = incident.subjects().find(|_| incident.routes.len() <= 1);
    let query = page.query?.during(&(span.start - margin..span.end + margin), present);
    Some(query.about(subject.unwrap_or(Subject::Gateway)).href() + "#history")
}

pub(super) fn card(page: Page<'_>, incident: &Incident, tone: Tone, facts: &[Fact]) -> Markup {
    html! {
        article.card.(tone) id={ "incident-" (incident.id) } {
            div.title {
                span.badge title={ "Incident " (incident.id) } { (short_id(incident)) }
                h3 { (incident.headline()) }
                @match (incident.state, page.query) {
                    (IncidentState::Open, Some(_)) => span.pill { "open" },
                    (IncidentState::Open, None) => span.pill { "not recovered" },
                    (state, _) => (pill(state)),
                }
                @if let Some(href) = zoom(page, incident) { a href=(href) { "Zoom in" } }
            }
            dl.facts {
                @for Fact { heading, lines } in facts {
                    dt { (heading) }
                    dd { @for line in lines { div { (line) } } }
                }
            }
        }
    }
}
