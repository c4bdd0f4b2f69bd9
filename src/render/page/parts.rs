//! What the sections of the page share.

use maud::{Markup, html};

use super::query::Query;
use crate::clock::{Micros, Span};
use crate::history::Dashboard;
use crate::history::state::SubjectState;
use crate::history::subject::Subject;
use crate::text::words::visible;
use crate::verdict::{Incident, IncidentState, Verdict};

/// All that one page is drawn from.
#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub data: &'a Dashboard<'a>,
    /// `None` in a saved file, which has no server to link to.
    pub query: Option<&'a Query>,
}

impl Page<'_> {
    pub(super) fn href_during(&self, span: &Span) -> Option<String> {
        self.query.map(|query| query.during(span, self.data.report.present).href())
    }

    pub(super) fn href_about(&self, subject: Subject<'_>) -> Option<String> {
        self.query.map(|query| query.about(subject).href())
    }

    /// Writes a time to the second, and with the date unless it is that of the period's end.
    pub(super) fn time(&self, at: Micros) -> String {
        self.data.report.zone.beside(at, self.data.report.span.end - 1, "%T")
    }

    /// The incidents of the period that concern what the page is about.
    pub(super) fn incidents(&self) -> impl DoubleEndedIterator<Item = &Incident> {
        self.data.report.incidents.iter().filter(|incident| self.shows(incident))
    }

    pub(super) fn shows(&self, incident: &Incident) -> bool {
        incident.is_of_workers() || incident.concerns(self.data.focus)
    }

    /// Whether the page is served and its period runs up to now. Only then does its history show present states.
    pub(super) fn is_now(&self) -> bool {
        self.query.is_some() && self.data.report.span.end > self.data.report.present
    }
}

/// A class of the style sheet.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Tone {
    Good,
    Neutral,
    Doubtful,
    Bad,
}

impl maud::Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(self.into());
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ok => Self::Good,
            Verdict::Warning => Self::Doubtful,
            Verdict::Critical => Self::Bad,
        }
    }
}

impl From<SubjectState> for Tone {
    fn from(state: SubjectState) -> Self {
        match state {
            SubjectState::Failing => Self::Bad,
            SubjectState::Ok => Self::Good,
            SubjectState::Unknown | SubjectState::Idle => Self::Neutral,
            _ => Self::Doubtful,
        }
    }
}

impl From<IncidentState> for Tone {
    fn from(state: IncidentState) -> Self {
        match state {
            IncidentState::Open => Self::Bad,
            IncidentState::Recovered => Self::Good,
            IncidentState::Unobserved => Self::Neutral,
        }
    }
}

/// A name that came from outside. It cannot hide or reorder the text around it.
pub(super) fn name(text: &str) -> Markup {
    html! { bdi { (visible(text)) } }
}

pub(super) fn pill<S: Copy + Into<Tone> + Into<&'static str>>(state: S) -> Markup {
    html! { span.pill.(Into::<Tone>::into(state)) { (Into::<&str>::into(state)) } }
}

pub(super) fn link(href: Option<String>, content: Markup) -> Markup {
    html! { @if let Some(href) = href { a href=(href) { (content) } } @else { (content) } }
}

/// The start of its id, which is the same in every view.
pub(super) fn short_id(incident: &Incident) -> &str {
    incident.id.get(..4).unwrap_or(&incident.id)
}

/// Shows the first so many items, and folds the rest away.
pub(super) fn folded<T>(id: &str, items: &[T], shown: usize, list: impl Fn(&[T]) -> Markup) -> Markup {
    // A fold for two rows is as tall as the rows.
    let (first, rest) = items.split_at(if items.len() <= shown + 2 { items.len() } else { shown });
    html! {
        (list(first))
        @if !rest.is_empty() {
            details.more id={ "more-" (id) } { summary { (rest.len()) " more" } (list(rest)) }
        }
    }
}
