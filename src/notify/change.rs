//! Faults, their changes, and the messages that carry those.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::clock::{Micros, SECOND, utc};
use crate::text::words::visible;
use crate::verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangeKind {
    Opened,
    Escalated,
    /// The fault has spread or shrunk, and is as grave as before.
    Updated,
    #[strum(to_string = "Still open")]
    Reminder,
    Recovered,
    Unobserved,
}

impl ChangeKind {
    pub(super) fn is_end(self) -> bool {
        matches!(self, Self::Recovered | Self::Unobserved)
    }
}

/// One thing that is wrong, in the fields of a webhook's post.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fault {
    pub incident: String,
    /// The code is text, so that an older release can keep the state of a newer one with more codes.
    pub code: String,
    pub severity: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub since: DateTime<Utc>,
}

/// A change in words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Words {
    /// What changed, as a clause with no capital and no full stop.
    pub headline: String,
    /// Whole sentences, with one line for each.
    pub details: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub subject: String,
    pub kind: ChangeKind,
    pub fault: Fault,
    pub words: Words,
}

impl Change {
    /// The headline, with how grave a fault is that goes on.
    pub(super) fn title(&self) -> String {
        match self.fault.severity {
            severity if severity == Verdict::Ok || self.kind.is_end() => self.words.headline.clone(),
            severity => format!("{} ({severity})", self.words.headline),
        }
    }

    /// All its words on one line.
    pub(super) fn sentences(&self) -> String {
        let Words { headline, details } = &self.words;
        details.iter().fold(format!("{headline}."), |text, line| format!("{text} {line}"))
    }

    /// The change as a webhook gets it.
    pub(crate) fn json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self.fault);
        json["change"] = serde_json::json!(self.kind);
        json["headline"] = self.words.headline.as_str().into();
        json["message"] = self.sentences().into();
        json
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({}): {}", self.kind, self.fault.code, visible(&self.sentences()))
    }
}

/// Changes that go out together, gravest first. It is never edited, so that a repeat is the same message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub id: String,
    pub verdict: Verdict,
    pub timestamp: DateTime<Utc>,
    pub changes: Vec<Change>,
    /// The headlines of the critical faults that go on unchanged.
    pub still_critical: Vec<String>,
    /// How many changes before it the target never took.
    pub omitted: usize,
}

impl Message {
    pub(super) fn new(id: String, verdict: Verdict, changes: Vec<Change>, now: Micros) -> Self {
        let timestamp = utc(now - now.rem_euclid(SECOND));
        Self { id, verdict, timestamp, changes, still_critical: Vec::new(), omitted: 0 }
    }
}

/// Sixteen hex digits that stand for a text, and do not give it away.
pub(super) fn digest(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
