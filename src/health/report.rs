//! The deep report, as `/health/deep` serves it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::clock::{serialize_millis, serialize_seconds};

/// The health of a gateway across all its workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeepReport {
    /// Whether config and store are in order. Traffic never changes it; traffic raises warnings.
    pub status: Status,
    /// The configured default model.
    pub model_id: Option<String>,
    /// Its provider.
    pub provider: Option<String>,
    /// Its fallbacks, in order.
    pub fallbacks: Vec<String>,
    /// How long config and store took to read.
    pub latency_ms: u64,
    /// When they were read.
    #[serde(serialize_with = "serialize_seconds")]
    pub timestamp: DateTime<Utc>,
    /// The age of the oldest live worker, as in `11m27s`.
    pub gateway_uptime: String,
    /// The same, in seconds.
    pub gateway_uptime_seconds: u64,
    /// Errors in the last 3,600 s, up to 1000.
    pub recent_error_count: u32,
    /// Whether a live worker tracks errors, or one lies in the last hour.
    pub recent_error_tracking_wired: bool,
    /// The newest decision by its own time.
    pub last_routing_decision: Option<LastDecision>,
    /// Whether a live worker tracks routing, or a decision lies in the last hour.
    pub last_routing_decision_wired: bool,
    /// Whether there were more than 1000 errors.
    pub recent_error_count_capped: bool,
    /// Decisions with a fallback reason in the last 3,600 s, up to 1000.
    pub recent_fallback_count: u32,
    /// The newest error by its own time.
    pub last_error: Option<LastError>,
    /// The gateway's workers.
    pub workers: Workers,
    /// What needs attention, gravest first.
    pub warnings: Vec<Warning>,
}

/// Whether config and store are in order.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// They are.
    #[default]
    Ok,
    /// The provider is unknown, or the store is unavailable or stalled.
    Degraded,
    /// No default model is known.
    Fail,
}

impl Status {
    /// The HTTP status that `/health/deep` answers with.
    pub fn http_code(self) -> u16 {
        if self == Self::Fail { 503 } else { 200 }
    }
}

/// The model that answered last.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastDecision {
    /// The model.
    pub model_id: String,
    /// Its provider.
    pub provider: Option<String>,
    /// Why it answered in another's place, if it did.
    pub fallback_reason: Option<String>,
    /// When.
    #[serde(serialize_with = "serialize_millis")]
    pub timestamp: DateTime<Utc>,
}

/// The call that failed last.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LastError {
    /// The model that was called.
    pub model_id: Option<String>,
    /// Its provider.
    pub provider: Option<String>,
    /// The diagnostic's reason.
    pub reason: String,
    /// The HTTP status.
    pub status: Option<u16>,
    /// When.
    #[serde(serialize_with = "serialize_millis")]
    pub timestamp: DateTime<Utc>,
}

/// A gateway's workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Workers {
    /// Heard from in the last 15 s.
    pub live: usize,
    /// Fallen silent without a clean end in the last hour.
    pub lost: usize,
    /// The distinct models that the live ones announced.
    pub model_ids: Vec<String>,
}

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Warning {
    /// What kind of thing.
    pub code: WarningCode,
    /// The model that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    /// One sentence for people.
    pub message: String,
}

/// The kinds of warning, gravest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum WarningCode {
    /// The config cannot be read.
    ConfigUnreadable,
    /// No default model is known.
    NoDefaultModel,
    /// The configured model and all its fallbacks are failing.
    Outage,
    /// The store cannot be read.
    StoreUnavailable,
    /// Writes are blocked.
    StoreStalled,
    /// The default model's provider is unknown.
    ProviderUnknown,
    /// Nothing reports errors or decisions.
    NotWired,
    /// A model has failed since it last answered.
    ModelFailing,
    /// Requests for a model are answered by another.
    RoutingDrift,
    /// A live worker announced another model than the report's.
    ConfigDrift,
    /// Workers ended without a clean stop.
    WorkerLost,
    /// The store replaced a deleted or corrupt one in the last hour.
    StoreReset,
    /// A fallback's provider is unknown.
    FallbackProviderUnknown,
    /// There were more errors than the count shows.
    ErrorsCapped,
    /// Events were counted without their details in the last hour.
    EventsShed,
}

impl WarningCode {
    /// The status that this warning brings about.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::ConfigUnreadable | Self::NoDefaultModel => Status::Fail,
            Self::ProviderUnknown | Self::StoreUnavailable | Self::StoreStalled => Status::Degraded,
            _ => Status::Ok,
        }
    }
}

impl DeepReport {
    pub(super) fn warn(&mut self, code: WarningCode, model_id: Option<&str>, message: impl Into<String>) {
        self.warnings.push(Warning { code, model_id: model_id.map(Into::into), message: message.into() });
    }
}
