//! The kinds of warning, and how grave each is.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use super::incident::IncidentKind;

/// Whether a gateway needs attention.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// It has no warning.
    #[default]
    Ok,
    /// Something is wrong, but clients get answers.
    Warning,
    /// Clients get no answers, or no model is configured.
    Critical,
}

/// The kinds of warning and notice, gravest first.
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
    Deserialize,
    Display,
    EnumIter,
    EnumString,
    IntoStaticStr,
)]
#[serde(into = "&'static str", try_from = "String")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum WarningCode {
    /// The config cannot be read.
    ConfigUnreadable,
    /// Workers have run, none is live, and nothing has been recorded since.
    GatewayDown,
    /// No default model is known.
    NoDefaultModel,
    /// Practically no request of a route is answered.
    Outage,
    /// The store cannot be read.
    StoreUnavailable,
    /// Writes are blocked.
    StoreStalled,
    /// Some of the history has not been judged yet, so a fault that began then may be missing.
    HistoryIncomplete,
    /// The default model's provider is unknown.
    ProviderUnknown,
    /// Nothing reports errors or decisions.
    NotWired,
    /// One worker, or one host of a fleet, fails while the others answer.
    WorkerFailing,
    /// A route lastingly loses more than 1% of its requests.
    RequestsLost,
    /// A model answers practically nothing, on any of its deployments.
    ModelFailing,
    /// A lasting share of a model's calls fail.
    ModelDegraded,
    /// One deployment fails while others of its model answer.
    DeploymentFailing,
    /// Most of a route's requests are refused as invalid, where few were before.
    RequestsRejected,
    /// More than 5% of a route's requests lastingly go to a fallback or are lost.
    RoutingDrift,
    /// Calls have been silent far longer than is usual for their model.
    CallsStuck,
    /// A model takes several times as long as is usual for it.
    ModelSlow,
    /// A lasting share of answers come from another model than is usual there.
    ModelSubstituted,
    /// Long prompts that usually hit the provider's cache have stopped hitting it.
    CacheMissed,
    /// A live worker announced other models than the report's.
    ConfigDrift,
    /// Workers ended without a clean stop.
    WorkerLost,
    /// The fleet's PostgreSQL cannot be reached.
    FleetUnreachable,
    /// The fleet learnt in the last hour that some events of a host may be missing.
    FleetGap,
    /// Notifications cannot be sent.
    NotifyFailing,
    /// The store replaced a deleted or corrupt one in the last hour.
    StoreReset,
    /// A fallback's provider is unknown.
    FallbackProviderUnknown,
    /// A route that is seldom idle has had no request for far longer than usual. Only ever a notice.
    NoTraffic,
    /// There were more errors than the count shows. Only ever a notice.
    ErrorsCapped,
    /// Events were counted without their details in the last hour.
    EventsShed,
    /// The size limit keeps less than the policy says. Only ever a notice.
    DetailsPruned,
    /// Traces of the last hour said that they were sampled. Only ever a notice.
    Sampled,
}

/// What a kind of warning is about, and so which names tell two such warnings apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    /// The requests of one route.
    Requests,
    /// The calls to one model, or to one of its deployments.
    Calls,
    /// One model as a whole.
    Model,
    /// One worker or host.
    Worker,
    /// The gateway, its config, or gwhealth itself.
    Gateway,
}

impl WarningCode {
    /// A report with one of these lacks events, so a warning that is missing from it may still hold.
    pub(crate) const HIDING_EVENTS: [Self; 4] =
        [Self::StoreUnavailable, Self::StoreStalled, Self::HistoryIncomplete, Self::FleetUnreachable];

    pub(crate) fn topic(self) -> Topic {
        self.meaning().0
    }

    /// The kind of incident that it leads to, if it is a fault of the traffic.
    pub(crate) fn incident_kind(self) -> Option<IncidentKind> {
        self.meaning().1
    }

    fn meaning(self) -> (Topic, Option<IncidentKind>) {
        match self {
            Self::Outage | Self::RequestsLost => (Topic::Requests, Some(IncidentKind::Errors)),
            Self::RoutingDrift => (Topic::Requests, Some(IncidentKind::Fallback)),
            Self::RequestsRejected => (Topic::Requests, Some(IncidentKind::Rejected)),
            Self::NoTraffic => (Topic::Requests, None),
            Self::ModelFailing | Self::ModelDegraded | Self::DeploymentFailing => {
                (Topic::Calls, Some(IncidentKind::Errors))
            }
            Self::ModelSlow => (Topic::Calls, Some(IncidentKind::Slow)),
            Self::CallsStuck => (Topic::Model, Some(IncidentKind::Stuck)),
            Self::ModelSubstituted => (Topic::Model, Some(IncidentKind::Substituted)),
            Self::CacheMissed => (Topic::Model, Some(IncidentKind::CacheMissed)),
            Self::FallbackProviderUnknown => (Topic::Model, None),
            Self::WorkerFailing => (Topic::Worker, Some(IncidentKind::Errors)),
            Self::ConfigUnreadable
            | Self::GatewayDown
            | Self::NoDefaultModel
            | Self::StoreUnavailable
            | Self::StoreStalled
            | Self::HistoryIncomplete
            | Self::ProviderUnknown
            | Self::NotWired
            | Self::ConfigDrift
            | Self::WorkerLost
            | Self::FleetUnreachable
            | Self::FleetGap
            | Self::NotifyFailing
            | Self::StoreReset
            | Self::ErrorsCapped
            | Self::EventsShed
            | Self::DetailsPruned
            | Self::Sampled => (Topic::Gateway, None),
        }
    }

    /// The verdict that a warning of this kind brings about.
    pub fn verdict(self) -> Verdict {
        if self <= Self::Outage { Verdict::Critical } else { Verdict::Warning }
    }
}

impl TryFrom<String> for WarningCode {
    type Error = strum::ParseError;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
    }
}
