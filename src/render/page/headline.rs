//! The verdict in a few words. It is green only while recent answers bear it out.

use indexmap::IndexSet;

use super::parts::Tone;
use crate::clock::{HOUR, MINUTE, Micros};
use crate::health::{DeepReport, Warning};
use crate::text::words::{counted, length, listed, model_name, visible};
use crate::verdict::{Incident, IncidentKind, Verdict, WarningCode as Code};

/// After so long with no answer, nothing shows that a live worker would give one.
const QUIET: Micros = HOUR;
/// A gateway that announces no worker is known to run only by its traffic.
const QUIET_WITHOUT_WORKERS: Micros = 5 * MINUTE;

pub(super) struct Headline {
    pub text: String,
    pub tone: Tone,
}

impl Headline {
    /// `since_answer` is the time since the last answer, if there ever was one.
    pub(super) fn live(
        verdict: &DeepReport,
        open: &[&Incident],
        since_answer: Option<Micros>,
        now: Micros,
    ) -> Self {
        if verdict.verdict != Verdict::Ok {
            let calm =
                |warning: &Warning| calm_for(open.iter().find(|incident| warning.is_part_of(incident))?, now);
            let Self { text, tone } = Self::of(verdict);
            return match verdict.warnings.iter().map(calm).min().flatten() {
                Some(calm) => Self {
                    text: format!("Recovering: no failure for {}", length(calm)),
                    tone: Tone::Doubtful,
                },
                None => Self { text, tone },
            };
        }
        let quiet = if verdict.workers.live > 0 { QUIET } else { QUIET_WITHOUT_WORKERS };
        let idle = verdict.notices.iter().find(|notice| notice.code == Code::NoTraffic);
        let text = match (since_answer, idle) {
            _ if verdict.muted().next().is_some() => return Self::of(verdict),
            (None, _) => "Running, with no answers yet".into(),
            (Some(long), _) if long >= quiet => format!("No answer for {}", length(long)),
            (_, Some(idle)) => words(idle),
            (_, None) => return Self::of(verdict),
        };
        Self { text, tone: Tone::Neutral }
    }

    /// Says the gravest warning, and how many other things are wrong.
    pub(super) fn of(verdict: &DeepReport) -> Self {
        let tone = verdict.verdict.into();
        let Some(first) = verdict.warnings.first() else {
            return match verdict.muted().count() as i64 {
                0 => Self { text: "All is well".into(), tone },
                muted => Self {
                    text: format!("Nothing but {}", counted(muted, "muted warning")),
                    tone: Tone::Neutral,
                },
            };
        };
        let outages = verdict.warnings.iter().filter(|warning| warning.code == Code::Outage);
        let routes: IndexSet<_> =
            outages.filter_map(|warning| warning.route.as_deref().map(visible)).collect();
        let faults: IndexSet<_> = verdict
            .warnings
            .iter()
            .map(|warning| warning.incident.as_ref().ok_or(&warning.message))
            .collect();
        let text = match (first.code, routes.len(), faults.len() - 1) {
            (Code::Outage, 2 | 3, _) => format!("Outage on routes {}", listed(routes.into_iter())),
            (Code::Outage, many @ 4.., _) => format!("Outage on {}", counted(many as i64, "route")),
            (Code::Outage | Code::GatewayDown, ..) | (.., 0) => words(first),
            (.., others) => format!("{}, and {}", words(first), counted(others as i64, "other problem")),
        };
        Self { text, tone }
    }
}

/// How long an open incident has had answers and no failure, once that is over a minute.
pub(super) fn calm_for(incident: &Incident, now: Micros) -> Option<Micros> {
    let is_of_failures = matches!(incident.kind, IncidentKind::Errors | IncidentKind::Fallback);
    Some(now - incident.end)
        .filter(|&calm| is_of_failures && incident.recovered_at.is_some() && calm >= MINUTE)
}

fn words(warning: &Warning) -> String {
    let model = model_name(warning.model_id.as_deref());
    let named =
        |noun: &str, name: &Option<String>| name.as_deref().map(|name| format!("{noun} {}", visible(name)));
    let on_route = named(" on route", &warning.route).unwrap_or_default();
    match warning.code {
        Code::GatewayDown => "The gateway is down".into(),
        Code::Outage if warning.route.is_none() => "Outage: no request is answered".into(),
        Code::Outage => format!("Outage{on_route}"),
        Code::ConfigUnreadable => "The config cannot be read".into(),
        Code::NoDefaultModel => "No default model is known".into(),
        Code::StoreUnavailable => "The store cannot be read".into(),
        Code::HistoryIncomplete => "The history is still being judged".into(),
        Code::StoreStalled => "Nothing can be recorded".into(),
        Code::ProviderUnknown | Code::FallbackProviderUnknown => format!("{model} has no known provider"),
        Code::NotWired => "The gateway does not report its traffic".into(),
        Code::WorkerFailing => {
            let who = named("Worker", &warning.worker).or_else(|| named("Host", &warning.host));
            format!("{} is failing", who.as_deref().unwrap_or("A worker"))
        }
        Code::RequestsLost => format!("Requests are being lost{on_route}"),
        Code::ModelFailing => format!("{model} is failing"),
        Code::ModelDegraded => format!("{model} fails some of its calls"),
        Code::DeploymentFailing => {
            format!("{model} is failing{}", named(" on", &warning.deployment).unwrap_or_default())
        }
        Code::RequestsRejected => format!("Requests are being rejected{on_route}"),
        Code::RoutingDrift => format!("Requests for {model} go to a fallback"),
        Code::CallsStuck => format!("Calls to {model} are stuck"),
        Code::ModelSlow => format!("{model} is slow"),
        Code::ModelSubstituted => format!("Another model answers in the name of {model}"),
        Code::CacheMissed => format!("Prompts for {model} miss the cache"),
        Code::ConfigDrift => "Workers do not run the configured models".into(),
        Code::WorkerLost => "Workers were lost".into(),
        Code::FleetUnreachable => "The fleet cannot be reached".into(),
        Code::FleetGap => "Some of a host's events may be missing".into(),
        Code::NotifyFailing => "Notifications cannot be sent".into(),
        Code::StoreReset => "The store was replaced".into(),
        Code::NoTraffic => format!("Unusually quiet{on_route}"),
        Code::Sampled => "Only a part of the traffic is counted".into(),
        Code::ErrorsCapped => "Many calls failed in the last hour".into(),
        Code::EventsShed | Code::DetailsPruned => "Some events are kept only as counts".into(),
    }
}
