//! A warning or a notice, as the deep report lists it.

use chrono::{DateTime, Utc};
use serde::{Serialize, Serializer};

use super::code::WarningCode;
use super::incident::Incident;
use crate::clock::{Micros, serialize_seconds, utc};

/// Something that needs attention, or as a notice, something worth knowing.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Warning {
    /// What kind of thing.
    pub code: WarningCode,
    /// The model that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    /// The route that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The routes on which the model has failed, if it serves several.
    #[serde(skip)]
    pub(crate) routes: Vec<String>,
    /// The deployment that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// The one host of a fleet that it concerns, or that has most of its failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The one worker that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// When it began. Where that is not known, when it was first seen.
    #[serde(serialize_with = "serialize_seconds")]
    pub since: DateTime<Utc>,
    /// The id of the incident that it belongs to, as `gwhealth report` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// When the provider or the gateway's cooldown says to try again.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_known")]
    pub resets_at: Option<DateTime<Utc>>,
    /// For a muted warning, which is listed as a notice: when its mute ends.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_known")]
    pub muted_until: Option<DateTime<Utc>>,
    /// Whether the events show that it is over, so that it only waits for its calm to pass.
    #[serde(skip)]
    pub(crate) seems_over: bool,
    /// One sentence for people.
    pub message: String,
}

impl Warning {
    pub(crate) fn new(code: WarningCode, since: Micros, message: impl Into<String>) -> Self {
        let (since, message) = (utc(since), message.into());
        Self {
            code,
            model_id: None,
            route: None,
            routes: Vec::new(),
            deployment: None,
            host: None,
            worker: None,
            since,
            resets_at: None,
            muted_until: None,
            incident: None,
            seems_over: false,
            message,
        }
    }

    pub(crate) fn is_part_of(&self, incident: &Incident) -> bool {
        self.incident.as_ref() == Some(&incident.id)
    }

    pub(crate) fn model<'a>(self, model: impl Into<Option<&'a str>>) -> Self {
        Self { model_id: model.into().map(Into::into), ..self }
    }

    pub(crate) fn route<'a>(self, route: impl Into<Option<&'a str>>) -> Self {
        Self { route: route.into().map(Into::into), ..self }
    }
}

fn serialize_known<S: Serializer>(time: &Option<DateTime<Utc>>, serializer: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => serialize_seconds(time, serializer),
        None => serializer.serialize_none(),
    }
}
