//! What a deep report says is wrong, with one fault for each thing that an operator would mend.

use std::collections::{BTreeMap, BTreeSet};

use chrono::SubsecRound;

use super::causes;
use super::change::Fault;
use super::wording::{leading, remedy};
use crate::clock::{HOUR, MINUTE, Micros, SECOND};
use crate::health::{DeepReport, Mute, Warning, muted_until};
use crate::verdict::{Incident, IncidentState, Topic, Verdict, WarningCode as Code};

/// The report has no incident for a clean stop that is shorter, as in a deploy.
const CLEAN_RESTART: Micros = 2 * MINUTE;
/// These may be missing from a report that was made with no config file.
const OF_CONFIG: [Code; 5] = [
    Code::ConfigUnreadable,
    Code::NoDefaultModel,
    Code::ProviderUnknown,
    Code::FallbackProviderUnknown,
    Code::ConfigDrift,
];

/// Faults are known by their subject, such as a model. One that comes back has a new incident, but the same subject.
#[derive(Clone, Debug, Default)]
pub(crate) struct Situation {
    pub verdict: Verdict,
    pub(super) open: BTreeMap<String, OpenFault>,
    /// The incident that closed last, for each subject.
    pub(super) closed: BTreeMap<String, ClosedFault>,
    /// Whether the report lacks events, so that a fault which is missing from it may still last.
    pub(super) is_blind: bool,
    pub(super) has_config: bool,
    /// Whether the gateway is known to be running.
    pub(super) is_up: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OpenFault {
    /// The warnings that are not muted, gravest first.
    pub warnings: Vec<Warning>,
    pub muted: Vec<Warning>,
    pub incident: Option<Incident>,
    /// The host that it was seen on, while the rest of its fleet cannot be read.
    pub only_host: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct ClosedFault {
    pub incident: Incident,
    pub is_muted: bool,
}

impl Situation {
    /// The mutes must have been applied to `report` already.
    pub(crate) fn new(report: &DeepReport, incidents: &[Incident], mutes: &[Mute], has_config: bool) -> Self {
        let has = |code| report.all_warnings().any(|warning| warning.code == code);
        let (is_down, is_cut_off) = (has(Code::GatewayDown), has(Code::FleetUnreachable));
        let is_wired = report.recent_error_tracking_wired || report.last_routing_decision_wired;
        let mut situation = Self {
            is_blind: Code::HIDING_EVENTS.into_iter().any(has),
            has_config,
            is_up: !is_down && (is_wired || report.workers.live > 0),
            ..Self::default()
        };
        let is_fault = |warning: &&Warning| match warning.code {
            // With no config file, this only says that no worker has announced a model.
            Code::NoDefaultModel => has_config,
            Code::NotWired | Code::HistoryIncomplete => !is_down,
            _ => true,
        };
        for warning in report.all_warnings().filter(is_fault) {
            let incident = incidents.iter().find(|incident| warning.is_part_of(incident));
            let subject = incident.map_or_else(|| mark(warning), subject);
            let open = situation.open.entry(subject).or_default();
            open.incident = open.incident.take().or_else(|| incident.cloned());
            open.only_host = warning.host.clone().filter(|_| is_cut_off);
            if warning.muted_until.is_some() {
                open.muted.push(warning.clone());
            } else {
                open.warnings.push(warning.clone());
                situation.verdict = situation.verdict.max(warning.code.verdict());
            }
        }
        let mut closed: Vec<_> =
            incidents.iter().filter(|incident| incident.state != IncidentState::Open).collect();
        closed.sort_by_key(|incident| incident.closed_at);
        for incident in closed {
            let is_muted = muted_until(&gravest_warning(incident), incidents, mutes).is_some();
            situation.closed.insert(subject(incident), ClosedFault { incident: incident.clone(), is_muted });
        }
        situation
    }

    /// The situation for a target that hears only of critical faults.
    pub(super) fn only_critical(&self) -> Self {
        let mut critical = self.clone();
        critical.open.retain(|_, open| {
            open.warnings.retain(is_critical);
            open.muted.retain(is_critical);
            !open.warnings.is_empty() || !open.muted.is_empty()
        });
        critical
    }

    pub(super) fn has(&self, code: Code) -> bool {
        self.open.values().flat_map(OpenFault::all).any(|warning| warning.code == code)
    }

    /// Whether any fault has a warning about the requests of this route.
    pub(super) fn harms(&self, route: &str) -> bool {
        let mut warnings = self.open.values().flat_map(OpenFault::all);
        warnings
            .any(|warning| warning.code.topic() == Topic::Requests && warning.route.as_deref() == Some(route))
    }

    /// Whether a route's warning has this mark. Without a route, the warnings of two models can share one.
    pub(super) fn has_route_mark(&self, told: &str) -> bool {
        let mut warnings = self.open.values().flat_map(OpenFault::all);
        warnings.any(|warning| warning.route.is_some() && mark(warning) == told)
    }
}

impl OpenFault {
    pub(super) fn all(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.iter().chain(&self.muted)
    }

    pub(super) fn critical_marks(&self) -> BTreeSet<String> {
        self.warnings.iter().filter(|warning| is_critical(warning)).map(mark).collect()
    }

    /// Gives a mark for each kind of present cause that a person can mend.
    pub(super) fn cause_marks(&self) -> impl Iterator<Item = String> {
        let incident = self.incident.iter().filter(|_| !self.warnings.is_empty());
        let causes =
            incident.flat_map(|incident| causes::present(incident, leading(&Vec::from_iter(&self.warnings))));
        causes
            .filter(|(_, spell)| remedy(&spell.word).is_some())
            .map(|(_, spell)| format!("cause {}", spell.word))
    }

    /// Whether the model answers few of its requests, or none.
    pub(super) fn is_total(&self) -> bool {
        let mut counts = self.incident.iter().map(|incident| &incident.counts);
        counts.any(|counts| counts.fallbacks + counts.unanswered > counts.answers)
            || self.warnings.iter().any(|warning| matches!(warning.code, Code::Outage | Code::ModelFailing))
    }

    pub(super) fn may_need_config(&self) -> bool {
        self.all().all(|warning| OF_CONFIG.contains(&warning.code))
    }

    /// When it has lasted long enough to be told, if it was first seen at `seen`.
    pub(super) fn settles_at(&self, seen: Micros) -> Micros {
        let Some(first) = self.warnings.first() else { return seen };
        let is_clean = self.incident.as_ref().is_some_and(|incident| incident.workers_lost == 0);
        match first.code {
            Code::GatewayDown if is_clean => {
                (first.since.timestamp_micros().min(seen) + CLEAN_RESTART).max(seen)
            }
            // A server may start well before its gateway does.
            Code::NotWired | Code::HistoryIncomplete => seen + 5 * MINUTE,
            // PostgreSQL restarts within this time, and nothing is lost meanwhile.
            Code::FleetUnreachable => seen + 15 * SECOND,
            // The verdict keeps the warnings of an incident steady.
            _ if self.incident.is_some() => seen,
            _ => seen + 5 * SECOND,
        }
    }

    /// The warnings that nothing shows to be over.
    pub(super) fn lasting(&self) -> Vec<&Warning> {
        self.warnings.iter().filter(|warning| !warning.seems_over).collect()
    }

    /// Whether its lasting warnings are only those of a share, with no bad event since a time.
    pub(super) fn only_lingers(&self, since: Micros) -> bool {
        let is_calm = self.incident.as_ref().is_some_and(|incident| incident.end <= since);
        self.lasting().iter().all(|warning| {
            is_calm && matches!(warning.code, Code::RequestsLost | Code::RoutingDrift | Code::ModelDegraded)
        })
    }
}

impl Fault {
    pub(super) fn new(warning: &Warning, incident: Option<&Incident>) -> Self {
        let traffic = incident.filter(|incident| !incident.is_of_workers());
        let only = |names: &[String]| names.first().filter(|_| names.len() == 1).cloned();
        let (code, since) = (warning.code, warning.since.trunc_subsecs(0));
        // Hosts that are cut off from each other notice at different times, and should still agree on an id.
        let step = if code == Code::FleetUnreachable { HOUR / SECOND } else { 1 };
        // Warnings of one code can begin together, for different routes or models.
        let name = warning.route.iter().chain(&warning.model_id).map(|name| format!("-{name}"));
        let own_id = format!("{code}-{}{}", since.timestamp() / step * step, name.collect::<String>());
        Self {
            incident: warning.incident.clone().unwrap_or(own_id),
            code: code.to_string(),
            severity: code.verdict(),
            route: warning.route.clone().or_else(|| only(&traffic?.routes)),
            model_id: warning.model_id.clone().or_else(|| traffic?.model_id.clone()),
            deployment: warning.deployment.clone(),
            host: warning.host.clone(),
            worker: warning.worker.clone(),
            since,
        }
    }
}

/// Stands in for the gravest warning that a closed incident raised.
pub(super) fn gravest_warning(incident: &Incident) -> Warning {
    let code = incident.codes.first().copied().unwrap_or(Code::RequestsLost);
    let model = incident.model_id.as_deref().filter(|_| !incident.is_of_workers());
    Warning { incident: Some(incident.id.clone()), ..Warning::new(code, incident.start, "").model(model) }
}

pub(super) fn is_critical(warning: &Warning) -> bool {
    warning.code.verdict() == Verdict::Critical
}

/// What stays the same of a warning while it lasts.
pub(super) fn mark(warning: &Warning) -> String {
    let Warning { code, route, model_id, deployment, worker, host, .. } = warning;
    let names = match code.topic() {
        // A model's warning gains and loses its route as its traffic changes.
        Topic::Calls => [model_id, deployment],
        Topic::Model => [model_id, &None],
        Topic::Worker => [worker, host],
        Topic::Requests | Topic::Gateway => [route, &None],
    };
    names.into_iter().flatten().fold(code.to_string(), |mark, name| format!("{mark} {name}"))
}

fn subject(incident: &Incident) -> String {
    match &incident.model_id {
        _ if incident.is_of_workers() => "workers".into(),
        Some(model) => format!("model {model}"),
        None => "gateway".into(),
    }
}
