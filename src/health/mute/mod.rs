//! Mutes, which turn chosen warnings into notices for a time.

mod saved;

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use saved::MuteError;
pub(super) use saved::Mutes;

use super::report::DeepReport;
use crate::clock::{Micros, utc};
use crate::text::time::Zone;
use crate::text::words::visible;
use crate::verdict::{Incident, Warning};

/// The end of a mute that has none: the last second of the year 9999.
const FOREVER: Micros = 253_402_300_799_000_000;

/// Which warnings a mute is for. A warning must match every field that is set, so the default matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MuteSelector {
    /// The warning's route.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The warning's model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    /// The warning's deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// The warning's host, in a fleet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The warning's code, such as `outage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// Turns the warnings that it matches into notices. It displays as one line for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mute {
    /// Which warnings.
    #[serde(flatten)]
    pub selector: MuteSelector,
    /// When it was made.
    pub since: DateTime<Utc>,
    /// When it ends, or `None` if it lasts until it is removed.
    pub until: Option<DateTime<Utc>>,
    /// Why, in the operator's words.
    pub note: Option<String>,
}

impl MuteSelector {
    fn fields(&self) -> [(&'static str, Option<&str>); 5] {
        let Self { route, model_id, deployment, host, code } = self;
        [("route", route), ("model", model_id), ("deployment", deployment), ("host", host), ("code", code)]
            .map(|(label, value)| (label, value.as_deref()))
    }

    /// Whether `other` has every field that this has.
    fn matches(&self, other: &Self) -> bool {
        let mut pairs = self.fields().into_iter().zip(other.fields());
        pairs.all(|((_, wanted), (_, found))| wanted.is_none() || wanted == found)
    }
}

impl fmt::Display for MuteSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = self.fields().map(|(label, value)| Some(format!("{label} {}", visible(value?))));
        let set: Vec<_> = set.into_iter().flatten().collect();
        formatter.write_str(&if set.is_empty() { "every warning".into() } else { set.join(", ") })
    }
}

impl Mute {
    fn end(&self) -> DateTime<Utc> {
        self.until.unwrap_or(utc(FOREVER))
    }

    /// Whether a warning's `muted_until` stands for a mute with no end.
    pub fn is_forever(until: DateTime<Utc>) -> bool {
        until >= utc(FOREVER)
    }
}

impl fmt::Display for Mute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, until ", self.selector)?;
        match self.until.map(|until| until.timestamp_micros()) {
            Some(until) => write!(formatter, "{} {}", Zone::at(until).minute(until), Zone::at(until))?,
            None => formatter.write_str("it is unmuted")?,
        }
        self.note.iter().try_for_each(|note| write!(formatter, ": {}", visible(note)))
    }
}

/// When the mutes stop covering a warning, if they cover it.
///
/// A warning about a model that serves several routes is covered only while all of them are muted.
pub(crate) fn muted_until(
    warning: &Warning,
    incidents: &[Incident],
    mutes: &[Mute],
) -> Option<DateTime<Utc>> {
    let incident = incidents.iter().find(|incident| warning.is_part_of(incident));
    let on_route = |route: Option<&String>| {
        let found = MuteSelector {
            route: route.cloned(),
            model_id: warning.model_id.clone(),
            deployment: warning.deployment.clone(),
            host: warning.host.clone(),
            code: Some(warning.code.to_string()),
        };
        mutes.iter().filter(|mute| mute.selector.matches(&found)).map(Mute::end).max()
    };
    let own = [warning.route.as_slice(), &warning.routes, incident.map_or(&[], |incident| &incident.routes)];
    match own.into_iter().find(|routes| !routes.is_empty()) {
        Some(routes) => routes.iter().map(|route| on_route(Some(route))).min()?,
        None => on_route(None),
    }
}

impl DeepReport {
    /// The notices that would be warnings but for a mute.
    pub(crate) fn muted(&self) -> impl Iterator<Item = &Warning> {
        self.notices.iter().filter(|notice| notice.muted_until.is_some())
    }

    /// Every warning that holds, whether or not it is muted.
    pub(crate) fn all_warnings(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.iter().chain(self.muted())
    }
}

/// Moves the muted warnings to the notices. The status stays, since it says whether the gateway can serve.
pub(crate) fn apply_mutes(report: &mut DeepReport, incidents: &[Incident], mutes: &[Mute]) {
    if mutes.is_empty() {
        return;
    }
    report.verdict = Default::default();
    for mut warning in std::mem::take(&mut report.warnings) {
        warning.muted_until = muted_until(&warning, incidents, mutes);
        if warning.muted_until.is_some() { report.notice(warning) } else { report.warn(warning) }
    }
}
