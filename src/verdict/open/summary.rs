//! Sums up an open incident for its readers: its counts, its causes and its kind.

use std::collections::BTreeSet;

use super::{OpenIncident, OpenIncidents};
use crate::clock::{MINUTE, Micros};
use crate::verdict::code::WarningCode as Code;
use crate::verdict::incident::{Cause, DRIFT, Incident, IncidentKind as Kind, IncidentState};
use crate::verdict::subjects::{Owner, Subjects, route_name};
use crate::verdict::thresholds::OVERWHELMING;

impl OpenIncidents {
    pub(super) fn incident(&self, owner: &Owner, open: &OpenIncident, subjects: &Subjects) -> Incident {
        let (mut incident, mut harm) = (open.incident.clone(), open.harm.clone());
        let routes = open.routes.iter().filter_map(|key| subjects.routes.get(key));
        for route in routes.filter(|route| route.incident.as_ref() == Some(owner)) {
            route.ledger.between(open.counted_from, incident.end).for_each(|minute| harm.merge(minute));
        }
        let mut models_harm = open.models_harm.clone();
        let models = open.models().into_iter().filter_map(|name| subjects.models.get(name));
        for model in models.filter(|model| model.incident.as_ref() == Some(owner)) {
            model
                .ledger
                .between(open.counted_from, incident.end)
                .for_each(|minute| models_harm.merge(minute));
        }
        harm.complete(models_harm);
        incident.routes = open.routes.iter().filter_map(|key| route_name(key)).map(Into::into).collect();
        incident.counts = harm.counts(incident.model_id.as_deref());
        incident.causes = harm.causes(incident.start, &open.warned_of, *owner != Owner::Gateway);
        let word = incident.counts.top_reason().unwrap_or("unrecognized");
        incident
            .causes
            .extend(open.workers.values().map(|cause| Cause { word: word.into(), ..cause.clone() }));
        incident.causes.sort_by_key(|cause| cause.start);
        incident.hosts = open.workers.values().filter_map(|cause| cause.host.clone()).collect();
        let failing = harm.failures.keys().filter(|place| {
            incident.codes.contains(&Code::ModelFailing) && Some(&place.model) == incident.model_id.as_ref()
        });
        let places = open.warned_of.keys().chain(failing);
        let deployments: BTreeSet<_> =
            places.map(|place| &place.deployment).filter(|name| !name.is_empty()).collect();
        incident.deployments = deployments.into_iter().cloned().collect();
        incident.exact_times = incident.start >= self.inexact_until;
        let as_known = |at: Micros| if at < self.inexact_until { at - at % MINUTE } else { at };
        incident.recovered_at =
            incident.recovered_at.filter(|_| incident.state != IncidentState::Unobserved).map(as_known);
        (incident.start, incident.end) = (as_known(incident.start), as_known(incident.end));
        Incident { kind: kind(&incident), ..incident }
    }
}

impl OpenIncident {
    fn models(&self) -> BTreeSet<&str> {
        self.warned_of.keys().map(|place| place.model.as_str()).collect()
    }
}

/// The gravest warning gives the kind. Among failures, it goes by what became of the requests.
fn kind(Incident { codes, counts, .. }: &Incident) -> Kind {
    let gravest = codes.first().and_then(|code| code.incident_kind());
    if let Some(kind) = gravest.filter(|kind| !matches!(kind, Kind::Errors | Kind::Fallback)) {
        return kind;
    }
    let silent = counts.fallbacks_by_reason.get(DRIFT).copied().unwrap_or(0);
    let has_fallen_back = codes.contains(&Code::RoutingDrift)
        || counts.fallbacks * OVERWHELMING > counts.errors.max(counts.unanswered);
    match has_fallen_back {
        false => Kind::Errors,
        true if 2 * silent > counts.fallbacks => Kind::Drift,
        true => Kind::Fallback,
    }
}
