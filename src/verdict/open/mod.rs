//! Gathers alarms into incidents. A route is in one at most, so each of its requests counts once.

mod owner;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::owner::{choose_owner, reassign};
use super::alarms::{Alarm, Weight};
use super::code::WarningCode as Code;
use super::incident::{Cause, Incident, IncidentState};
use super::ledger::{Harm, Place};
use super::review::Review;
use super::stretch::Stretch;
use super::subjects::{Owner, Subject, Subjects, name_of};
use super::thresholds::{FORGOTTEN, LASTING, MOMENTARY};
use crate::clock::{MINUTE, Micros};

/// An incident that is open, or that is unobserved and may be seen again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct OpenIncident {
    /// Its routes, counts and causes are filled in from the fields below.
    incident: Incident,
    opened: Micros,
    /// This is before its start if its first failures came during the incident before.
    counted_from: Micros,
    /// Whether it rests on more than one request, or has lasted. Otherwise it leaves no trace.
    is_certain: bool,
    /// Whether the trouble with its last bad event has recovered.
    has_recovered: bool,
    /// The keys of its routes, and the counts that it has taken from their ledgers.
    routes: BTreeSet<String>,
    harm: Harm,
    /// What it has taken from the ledgers of the models that warnings have named.
    models_harm: Harm,
    /// The models and deployments that warnings have named, and since when they failed.
    warned_of: BTreeMap<Place, Micros>,
    workers: BTreeMap<String, Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenIncidents {
    open: BTreeMap<Owner, OpenIncident>,
    /// When each owner's last incident closed. The next one starts no earlier.
    closed_at: BTreeMap<Owner, Micros>,
    /// Times before this are only known to the minute.
    pub inexact_until: Micros,
}

impl OpenIncidents {
    /// Opens, extends and closes incidents, and adds those that are over for good to `settled`.
    pub(super) fn update(
        &mut self,
        review: &Review,
        alarms: &[Alarm],
        subjects: &mut Subjects,
        settled: &mut Vec<Incident>,
    ) {
        let at = review.at;
        for (subject, stretch) in &review.recovered {
            let open = subjects.incident(*subject).and_then(|owner| self.open.get_mut(owner));
            if let Some(open) =
                open.filter(|open| open.is_own(*subject, subjects) && stretch.since <= open.incident.end)
            {
                open.extend(stretch, true);
            }
        }
        for alarm in
            alarms.iter().filter(|alarm| alarm.code == Code::WorkerFailing && alarm.weight == Weight::Warning)
        {
            if subjects.incident(alarm.subject).is_none() {
                self.hand_to_worker(alarm.trouble.seen_since, alarms, subjects);
            }
        }
        let (mut warned, mut unobserved) = (BTreeSet::new(), BTreeSet::new());
        for alarm in alarms {
            match alarm.weight {
                Weight::Warning => drop(warned.insert(self.admit(at, alarm, subjects, settled))),
                Weight::CauseOf(route) => {
                    let open =
                        subjects.routes[route].incident.as_ref().and_then(|owner| self.open.get_mut(owner));
                    open.into_iter().for_each(|open| open.name(alarm, subjects));
                }
                Weight::Notice if alarm.trouble.is_unobserved => {
                    unobserved.extend(subjects.incident(alarm.subject).cloned())
                }
                Weight::Notice => {}
            }
        }
        self.close_quiet(at, &warned, &unobserved, subjects, settled);
        if let Some(open) = self.open.get_mut(&Owner::Gateway).filter(|_| warned.contains(&Owner::Gateway)) {
            open.take_in_routes(subjects);
        }
    }

    /// Closes the incidents that have no warning left. One whose fault is only `unobserved` may open again.
    fn close_quiet(
        &mut self,
        at: Micros,
        warned: &BTreeSet<Owner>,
        unobserved: &BTreeSet<Owner>,
        subjects: &mut Subjects,
        settled: &mut Vec<Incident>,
    ) {
        let quiet: Vec<_> = self.open.keys().filter(|owner| !warned.contains(*owner)).cloned().collect();
        let mut over = BTreeSet::new();
        for owner in quiet {
            let Some(open) = self.open.get_mut(&owner) else { continue };
            let closed_at = *open.incident.closed_at.get_or_insert(at);
            open.is_certain |= closed_at - open.opened >= MOMENTARY;
            open.incident.state =
                if open.has_recovered { IncidentState::Recovered } else { IncidentState::Unobserved };
            if open.has_recovered
                || !open.is_certain
                || !unobserved.contains(&owner)
                || at - closed_at >= FORGOTTEN
            {
                self.settle(at, &owner, subjects, settled);
                over.insert(owner);
            }
        }
        if !over.is_empty() {
            reassign(subjects, &over, None);
            self.closed_at.retain(|_, closed| *closed > at - FORGOTTEN);
        }
    }

    /// Finds or opens the incident of a warning, and returns its owner.
    fn admit(
        &mut self,
        at: Micros,
        alarm: &Alarm,
        subjects: &mut Subjects,
        settled: &mut Vec<Incident>,
    ) -> Owner {
        let Alarm { subject, mut trouble, .. } = *alarm;
        self.return_to_worker(alarm, subjects);
        let owner = choose_owner(at, alarm, subjects);
        let not_before = match subject {
            Subject::Route(index) => subjects.routes[index].moved_at,
            // A fallback is called seldom, so the first error of its streak may be a stray one from hours before.
            _ if alarm.model().is_some_and(|model| subjects.models[model].first_choice(at).is_some()) => {
                self.open.get(&owner).map_or(at, |open| open.opened) - LASTING
            }
            _ => 0,
        };
        trouble.seen_since = trouble.seen_since.max(not_before);
        // Only the same fault opens an unobserved incident again.
        let known = self.open.get(&owner).map(|open| &open.incident);
        if known.is_some_and(|known| known.state != IncidentState::Open && trouble.stretch.since > known.end)
        {
            self.settle(at, &owner, subjects, settled);
            reassign(subjects, &[owner.clone()].into(), None);
        }
        let earliest = self.closed_at.get(&owner).copied().unwrap_or(0);
        let start = trouble.seen_since.max(earliest);
        let open = self.open.entry(owner.clone()).or_insert_with(|| {
            // The id goes by the minute, unless another incident may have had that.
            let id = Incident::id_for(
                &format!("{owner:?} {}", if start - earliest < MINUTE { start } else { 0 }),
                start,
            );
            let incident = Incident { id, start, end: start, ..Incident::default() };
            OpenIncident { incident, opened: at, counted_from: trouble.seen_since, ..OpenIncident::default() }
        });
        *subjects.incident_mut(subject) = Some(owner.clone());
        open.join(alarm, &owner, subjects);
        open.name(alarm, subjects);
        if open.is_own(subject, subjects) {
            open.incident.start = open.incident.start.min(start);
            open.counted_from = open.counted_from.min(trouble.seen_since);
            open.extend(&trouble.stretch, false);
        }
        (open.incident.state, open.incident.closed_at) = (IncidentState::Open, None);
        open.is_certain |= trouble.is_certain;
        owner
    }

    fn settle(&mut self, at: Micros, owner: &Owner, subjects: &mut Subjects, settled: &mut Vec<Incident>) {
        let Some(mut open) = self.open.remove(owner) else { return };
        if open.is_certain {
            open.take_counts(owner, subjects);
            settled.push(Incident { settled_at: Some(at), ..self.incident(owner, &open, subjects) });
            let closed_at = open.incident.closed_at.unwrap_or(at);
            self.closed_at.insert(owner.clone(), closed_at);
            if let Some(model) = open.incident.model_id.and_then(|name| subjects.models.get_mut(&name)) {
                model.told_until = closed_at;
            }
        }
    }

    /// Moves the counts that surely belong to an incident out of the ledgers.
    pub(super) fn take_counts(&mut self, subjects: &mut Subjects) {
        for (owner, open) in self.open.iter_mut().filter(|(_, open)| open.is_certain) {
            open.take_counts(owner, subjects);
        }
    }

    pub(super) fn incidents(&self, subjects: &Subjects) -> BTreeMap<&Owner, Incident> {
        self.open.iter().map(|(owner, open)| (owner, self.incident(owner, open, subjects))).collect()
    }
}

impl OpenIncident {
    /// Whether a subject sets its times. A fallback that fails in the place of its model does not.
    fn is_own(&self, subject: Subject, subjects: &Subjects) -> bool {
        match subject {
            Subject::Worker(_) | Subject::Route(_) => true,
            Subject::Model(model) | Subject::Deployment { model, .. } => {
                self.incident.model_id.as_deref().unwrap_or_default() == name_of(&subjects.models, model)
            }
        }
    }

    /// Lets the trouble with the latest bad event say how the incident ends.
    fn extend(&mut self, stretch: &Stretch, has_recovered: bool) {
        if stretch.end >= self.incident.end || self.incident.end == self.incident.start {
            self.incident.end = self.incident.end.max(stretch.end);
            (self.incident.recovered_at, self.has_recovered) =
                (stretch.answered, has_recovered && stretch.answered.is_some());
        }
    }

    /// Takes in the routes that a warning concerns, and settles which model the incident is told of.
    fn join(&mut self, alarm: &Alarm, owner: &Owner, subjects: &mut Subjects) {
        if let Subject::Route(index) = alarm.subject {
            subjects.routes[index].was_warned_of = true;
            self.routes.insert(name_of(&subjects.routes, index).into());
        }
        let Owner::Model(first_choice) = owner else { return };
        let name = alarm.model().map_or(first_choice.as_str(), |model| name_of(&subjects.models, model));
        if !name.is_empty() && (name == first_choice || self.incident.model_id.is_none()) {
            self.incident.model_id = Some(name.into());
        }
        let keys: Vec<_> = subjects.routes_through(alarm.subject).cloned().collect();
        for key in keys {
            let Some((index, _, route)) = subjects.routes.get_full_mut(&key) else { continue };
            if route.model == *first_choice && route.incident.is_none() {
                route.incident = Some(owner.clone());
                subjects.unsettled.insert(Subject::Route(index));
                self.routes.insert(key);
            }
        }
    }

    /// Takes in every route that the gateway itself or a failing worker has harmed, however quiet it is.
    fn take_in_routes(&mut self, Subjects { unsettled, routes, .. }: &mut Subjects) {
        let is_hit =
            if self.workers.is_empty() { Harm::has_gateway_failures } else { Harm::has_harmed_requests };
        for &subject in &*unsettled {
            let Subject::Route(index) = subject else { continue };
            let Some((key, route)) = routes.get_index_mut(index) else { continue };
            if route.incident.is_none()
                && route.ledger.between(self.counted_from, self.incident.end).any(is_hit)
            {
                route.incident = Some(Owner::Gateway);
                self.routes.insert(key.clone());
            }
        }
    }

    /// Notes a warning's code, and what it blames.
    fn name(&mut self, alarm: &Alarm, subjects: &Subjects) {
        self.incident.raise(alarm.code);
        let mut blame = |model: usize, deployment: &str| {
            let place =
                Place { model: name_of(&subjects.models, model).into(), deployment: deployment.into() };
            self.warned_of.entry(place).or_insert(alarm.trouble.stretch.since);
        };
        match alarm.subject {
            Subject::Route(_) => {}
            Subject::Model(model) => {
                let stuck = subjects.models[model].stuck.calls().filter(|_| alarm.code == Code::CallsStuck);
                self.routes.extend(stuck.clone().filter_map(|calls| calls.route.clone()));
                stuck
                    .filter_map(|calls| calls.deployment.as_deref())
                    .chain([""])
                    .for_each(|name| blame(model, name));
            }
            Subject::Deployment { model, deployment } => {
                blame(model, name_of(&subjects.models[model].deployments, deployment));
            }
            Subject::Worker(index) => {
                let (name, worker) =
                    (name_of(&subjects.peers.workers, index), &subjects.peers.workers[index]);
                let Stretch { since: start, end, .. } = alarm.trouble.stretch;
                let [host, own] = [subjects.peers.are_hosts, !subjects.peers.are_hosts]
                    .map(|is_it| is_it.then(|| name.to_owned()));
                let cause =
                    Cause { worker: own, host, start, end, errors: worker.errors, ..Cause::default() };
                self.workers.insert(name.into(), cause);
            }
        }
    }

    fn take_counts(&mut self, owner: &Owner, subjects: &mut Subjects) {
        for key in &self.routes {
            if let Some(route) =
                subjects.routes.get_mut(key).filter(|route| route.incident.as_ref() == Some(owner))
            {
                route.ledger.move_to(&mut self.harm, self.counted_from, self.incident.end);
            }
        }
        for place in self.warned_of.keys() {
            if let Some(model) =
                subjects.models.get_mut(&place.model).filter(|model| model.incident.as_ref() == Some(owner))
            {
                model.ledger.move_to(&mut self.models_harm, self.counted_from, self.incident.end);
            }
        }
    }
}
