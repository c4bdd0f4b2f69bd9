//! The page's address. Links hold only a query, so they work under any path prefix.

use serde::{Deserialize, Serialize};

use crate::clock::{Micros, Span};
use crate::history::subject::Subject;
use crate::store::Moment;
use crate::text::time::{Asked, BadTime, Zone, whole_minutes};

/// The query as it was typed. A form sends the fields that were left empty too.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Query {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub since: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub until: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    route: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    model: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    deployment: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    scope: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    host: String,
    /// Where the list of errors starts: a time and a sequence number.
    #[serde(skip_serializing_if = "String::is_empty")]
    before: String,
}

impl Query {
    pub(crate) fn asked(&self, now: Micros) -> Result<Asked, BadTime> {
        Asked::parse(&self.since, &self.until, now)
    }

    pub(crate) fn focus(&self) -> Subject<'_> {
        match [&self.route, &self.model, &self.deployment].map(String::as_str) {
            ["", "", _] => Subject::Gateway,
            [route, "", _] => Subject::Route(route),
            [_, model, ""] => Subject::Model(model),
            [_, model, deployment] => Subject::Deployment(model, deployment),
        }
    }

    pub(crate) fn host(&self) -> Option<&str> {
        Some(self.host.as_str()).filter(|host| !host.is_empty())
    }

    pub(crate) fn errors_before(&self) -> Option<Moment> {
        let (at, seq) = self.before.split_once('_')?;
        Some(Moment { at: at.parse().ok()?, seq: seq.parse().ok()? })
    }

    /// What the form for the period must send along.
    pub(super) fn hidden_fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { route, model, deployment, scope, host, .. } = self;
        let fields = [
            ("route", route),
            ("model", model),
            ("deployment", deployment),
            ("scope", scope),
            ("host", host),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, value.as_str()))
    }

    pub(super) fn href(&self) -> String {
        format!("?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    pub(super) fn typed(&self, since: &str, until: &str) -> Self {
        Self { since: since.into(), until: until.into(), before: String::new(), ..self.clone() }
    }

    /// A span that reaches past `present` gets no end, so that it goes on with the time.
    pub(super) fn during(&self, span: &Span, present: Micros) -> Self {
        let Span { start, end } = whole_minutes(span);
        let time = |at: Micros| {
            let zone = Zone::at(at.max(0));
            zone.format(at.max(0), if zone.offset() == 0 { "%FT%RZ" } else { "%FT%R%:z" })
        };
        self.typed(&time(start), &if end > present { String::new() } else { time(end) })
    }

    pub(super) fn about(&self, subject: Subject<'_>) -> Self {
        let [route, model, deployment] = match subject {
            Subject::Gateway => [""; 3],
            Subject::Route(route) => [route, "", ""],
            Subject::Model(model) => ["", model, ""],
            Subject::Deployment(model, deployment) => ["", model, deployment],
        }
        .map(Into::into);
        Self { route, model, deployment, before: String::new(), ..self.clone() }
    }

    /// An empty name stands for the whole fleet.
    pub(super) fn of_host(&self, name: &str) -> Self {
        Self { host: name.into(), scope: String::new(), before: String::new(), ..self.clone() }
    }

    pub(super) fn is_narrowed(&self) -> bool {
        self.scope == "host" || self.host().is_some()
    }

    pub(super) fn errors_from(&self, moment: Option<Moment>) -> Self {
        let before = moment.map(|Moment { at, seq }| format!("{at}_{seq}")).unwrap_or_default();
        Self { before, ..self.clone() }
    }
}
