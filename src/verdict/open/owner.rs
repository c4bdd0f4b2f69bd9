//! Decides whose incident a warning joins, and moves routes between a model's incident and the gateway's.

use std::collections::{BTreeMap, BTreeSet};

use super::{OpenIncident, OpenIncidents};
use crate::clock::Micros;
use crate::verdict::alarms::{Alarm, Weight};
use crate::verdict::incident::{Incident, IncidentState};
use crate::verdict::ledger::Harm;
use crate::verdict::subjects::{Owner, Subject, Subjects, name_of};

/// Whose incident a warning joins. A subject stays in the one that a warning has already put it in.
pub(super) fn choose_owner(at: Micros, alarm: &Alarm, subjects: &mut Subjects) -> Owner {
    match alarm.subject {
        Subject::Worker(_) => Owner::Gateway,
        Subject::Route(index) => {
            let (route, owner) = (&subjects.routes[index], subjects.owner_of(index, alarm.code));
            let kept = route.incident.clone().filter(|_| route.was_warned_of);
            // A model that goes down is a fault of its own, also while a worker fails or just after a change of model.
            let is_left = |kept: &Owner| match kept {
                Owner::Gateway => true,
                Owner::Model(name) => subjects
                    .models
                    .get(name)
                    .and_then(|model| model.calls.most.trouble())
                    .is_none_or(|trouble| trouble.is_unobserved),
            };
            let can_move = kept.as_ref().is_some_and(|kept| *kept != owner && is_left(kept));
            let down = subjects
                .models
                .get(&route.model)
                .and_then(|model| model.calls.most.outage().filter(|_| model.is_down()));
            match down.filter(|_| can_move && owner != Owner::Gateway) {
                Some(outage) => {
                    subjects.routes[index].moved_at = outage.since;
                    owner
                }
                None => kept.unwrap_or(owner),
            }
        }
        Subject::Model(index) | Subject::Deployment { model: index, .. } => {
            let model = &subjects.models[index];
            let first_choice = model.first_choice(at).unwrap_or(name_of(&subjects.models, index));
            model.incident.clone().unwrap_or_else(|| Owner::Model(first_choice.into()))
        }
    }
}

/// Moves the routes of some incidents to another or to none, and lets go of all else in them.
pub(super) fn reassign(subjects: &mut Subjects, from: &BTreeSet<Owner>, to: Option<&Owner>) {
    for subject in subjects.unsettled.clone() {
        if subjects.incident(subject).is_some_and(|owner| from.contains(owner)) {
            *subjects.incident_mut(subject) = None;
            if let Subject::Route(route) = subject {
                subjects.routes[route].was_warned_of &= to.is_some();
                subjects.routes[route].incident = to.cloned();
            }
        }
    }
}

impl OpenIncidents {
    /// Routes may show a worker's failures before the worker stands out. Their incidents then become the gateway's.
    pub(super) fn hand_to_worker(&mut self, since: Micros, alarms: &[Alarm], subjects: &mut Subjects) {
        let is_of_model = |alarm: &&Alarm| match alarm.subject {
            Subject::Route(route) => subjects.owner_of(route, alarm.code) != Owner::Gateway,
            subject => !matches!(subject, Subject::Worker(_)),
        };
        let others = alarms.iter().filter(|alarm| alarm.weight == Weight::Warning).filter(is_of_model);
        let others: BTreeSet<_> =
            others.filter_map(|alarm| subjects.incident(alarm.subject).cloned()).collect();
        let is_explained = |owner: &Owner, open: &mut OpenIncident| {
            *owner != Owner::Gateway
                && open.opened >= since
                && open.incident.state == IncidentState::Open
                && !others.contains(owner)
        };
        for (owner, mut open) in self.open.extract_if(.., is_explained).collect::<Vec<_>>() {
            let (harm, routes) = (std::mem::take(&mut open.harm), std::mem::take(&mut open.routes));
            let incident = Incident { model_id: None, codes: Vec::new(), ..open.incident };
            let own = self.open.entry(Owner::Gateway).or_insert(OpenIncident {
                incident,
                warned_of: BTreeMap::new(),
                models_harm: Harm::default(),
                ..open
            });
            own.harm.merge(&harm);
            own.routes.extend(routes);
            reassign(subjects, &[owner].into(), Some(&Owner::Gateway));
        }
    }

    /// A route that its model's outage took out of a failing worker's incident goes back once that model is well.
    pub(super) fn return_to_worker(&mut self, alarm: &Alarm, subjects: &mut Subjects) {
        let (Subject::Route(index), Some(worker)) = (alarm.subject, subjects.failing_worker()) else {
            return;
        };
        let (route, stretch) = (&subjects.routes[index], &alarm.trouble.stretch);
        let was_taken =
            subjects.peers.workers[worker].trouble().is_some_and(|own| own.seen_since < route.moved_at);
        if was_taken
            && stretch.answered.is_some()
            && subjects.is_workers_fault(index)
            && let Some(left @ Owner::Model(_)) = &route.incident
        {
            self.open.get_mut(left).into_iter().for_each(|open| open.extend(stretch, true));
            subjects.routes[index].incident = Some(Owner::Gateway);
        }
    }
}
