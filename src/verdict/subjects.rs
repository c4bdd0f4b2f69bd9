//! The routes, models, deployments and workers that are judged.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::copy_on_write::CopyOnWrite;
use super::defaults::Defaults;
use super::detector::{Detector, Trouble};
use super::ledger::Ledger;
use super::peers::Peers;
use super::stuck::Stuck;
use super::thresholds::{FORGOTTEN, LASTING};
use super::usual::{Measure, Usual};
use super::why::Why;
use crate::clock::Micros;
use crate::event::SeriesKey;

/// The route of the requests that name neither a route nor a model. Every answer counts for it.
pub(super) const ANY_ROUTE: usize = 0;
/// Starts the key of a model's requests that name no route. No stored name has it.
const NO_ROUTE: char = '\0';
/// A deployment remembers this many of the routes that call it.
pub(super) const MAX_ROUTES: usize = 100;
/// Past this many of a kind, the idlest are forgotten early.
const MAX_KEPT: usize = 10_000;

/// Things by name, each with a place by which it is found quickly. The empty name stands for none.
pub(super) type Named<T> = IndexMap<String, T, RandomState>;

/// Adds the name if it is new.
pub(super) fn index_of<T: Default>(named: &mut Named<T>, name: &str) -> usize {
    named.get_index_of(name).unwrap_or_else(|| named.insert_full(name.into(), T::default()).0)
}

pub(super) fn name_of<T>(named: &Named<T>, index: usize) -> &str {
    named.get_index(index).map_or("", |(name, _)| name)
}

pub(super) fn key_without_route(model: &str) -> String {
    format!("{NO_ROUTE}{model}")
}

pub(super) fn route_name(key: &str) -> Option<&str> {
    Some(key).filter(|key| !key.starts_with(NO_ROUTE))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Subject {
    Worker(usize),
    Route(usize),
    Model(usize),
    Deployment { model: usize, deployment: usize },
}

/// Whom an incident belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Owner {
    /// The gateway itself, or one of its workers.
    Gateway,
    /// A first choice, with the routes that are meant for it.
    Model(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Route {
    pub lost: Detector,
    pub fallen_back: Detector,
    pub pinned: Detector,
    pub rejected: Detector,
    /// The model that its requests are meant for.
    pub model: String,
    pub why_lost: Why,
    pub why_errors: Why,
    pub why_fallen_back: Why,
    pub why_rejected: Why,
    pub last_fallback: Option<Box<Fallback>>,
    /// When it last showed that it reports how requests end, and how invalid ones do.
    pub told_outcome: Micros,
    pub told_rejection: Micros,
    /// The models and deployments that have had errors since a request last ended.
    pub trying: Vec<Subject>,
    pub answers: i64,
    pub first_request: Micros,
    pub longest_gap: Micros,
    pub was_announced: bool,
    pub ledger: Ledger,
    pub incident: Option<Owner>,
    /// Whether a warning of its own put it in the incident, rather than one of its model.
    pub was_warned_of: bool,
    /// When a fault of its model took it out of another incident.
    pub moved_at: Micros,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fallback {
    pub at: Micros,
    pub model: String,
    pub deployment: Option<String>,
}

/// The calls to a model, or to one of its deployments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Calls {
    pub most: Detector,
    pub some: Detector,
    pub why: Why,
    pub last_error: Micros,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Deployment {
    pub calls: Calls,
    /// They are boxed, since a map has room for more than twice as many as there are measures.
    pub usual: BTreeMap<Measure, Box<Usual>>,
    /// The keys of the routes that call it.
    pub routes: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Model {
    pub calls: Calls,
    /// The calls that name no deployment are those of the one with no name.
    pub deployments: CopyOnWrite<Named<Deployment>>,
    pub stuck: Stuck,
    /// Its last error while it answered nothing at all.
    pub outage_until: Micros,
    /// When a request was last meant for it.
    pub requested: Micros,
    /// The model in whose place it last failed.
    pub stands_in_for: Option<String>,
    pub was_first_choice: bool,
    /// When its last incident closed.
    pub told_until: Micros,
    /// Its failed calls, since its routes may be in the gateway's incident rather than its own.
    pub ledger: Ledger,
    pub incident: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Subjects {
    pub routes: Named<Route>,
    pub models: Named<Model>,
    pub peers: Peers,
    /// The routes, models and workers that have had a bad event which may still matter.
    pub unsettled: BTreeSet<Subject>,
    /// Those of them whose findings may change with no event of their own. Only they are reviewed.
    pub troubled: BTreeSet<Subject>,
    /// Errors alone cannot show a fault, since nothing tells their share or their end.
    pub is_wired: bool,
}

impl Default for Subjects {
    fn default() -> Self {
        Self {
            routes: Named::from_iter([(key_without_route(""), Route::default())]),
            models: Named::default(),
            peers: Peers::default(),
            unsettled: BTreeSet::new(),
            troubled: BTreeSet::new(),
            is_wired: false,
        }
    }
}

impl Route {
    pub(super) fn last_request(&self) -> Micros {
        self.lost.recent.last.max(self.rejected.recent.last)
    }

    pub(super) fn drift(&self) -> Option<Trouble> {
        self.fallen_back.trouble().or_else(|| self.pinned.trouble())
    }

    /// Whether a fallback will likely answer after this error. It has been answering, and has not failed since.
    pub(super) fn expects_fallback(&self, error: SeriesKey<'_>, at: Micros) -> bool {
        let is_working = |fallback: &Fallback| {
            at - fallback.at < LASTING
                && (Some(&*fallback.model), fallback.deployment.as_deref())
                    != (error.model_id, error.deployment)
        };
        self.lost.streak.is_none()
            && self.drift().is_some()
            && self.last_fallback.as_deref().is_some_and(is_working)
    }

    /// The first bad event that may still matter.
    pub(super) fn earliest(&self) -> Option<Micros> {
        [&self.lost, &self.fallen_back, &self.pinned, &self.rejected]
            .into_iter()
            .filter_map(Detector::earliest)
            .min()
    }
}

impl Model {
    /// Whether it surely answers nothing at all.
    pub(super) fn is_down(&self) -> bool {
        self.calls.most.streak.as_ref().is_some_and(|streak| streak.is_certain)
    }

    /// The first bad event that may still become part of an incident.
    pub(super) fn earliest(&self) -> Option<Micros> {
        let deployments = self.deployments.values().flat_map(|deployment| {
            deployment.usual.values().map(|usual| &usual.detector).chain([&deployment.calls.most])
        });
        let stuck = self.stuck.trouble().map(|trouble| trouble.stretch.since);
        deployments.chain([&self.calls.most]).filter_map(Detector::earliest).chain(stuck).min()
    }
}

impl Subjects {
    pub(super) fn calls_mut(&mut self, subject: Subject) -> Option<&mut Calls> {
        match subject {
            Subject::Model(model) => Some(&mut self.models[model].calls),
            Subject::Deployment { model, deployment } => {
                Some(&mut self.models[model].deployments[deployment].calls)
            }
            Subject::Route(_) | Subject::Worker(_) => None,
        }
    }

    /// The keys of the routes that call a model or a deployment, some maybe twice.
    pub(super) fn routes_through(&self, subject: Subject) -> impl Iterator<Item = &String> {
        let deployments = match subject {
            Subject::Model(model) => self.models[model].deployments.get_range(..),
            Subject::Deployment { model, deployment } => {
                self.models[model].deployments.get_range(deployment..=deployment)
            }
            Subject::Route(_) | Subject::Worker(_) => None,
        };
        deployments.into_iter().flatten().flat_map(|(_, deployment)| &deployment.routes)
    }

    /// The incident that a subject belongs to. A deployment's is that of its model.
    pub(super) fn incident(&self, subject: Subject) -> Option<&Owner> {
        match subject {
            Subject::Worker(worker) => self.peers.workers[worker].incident.as_ref(),
            Subject::Route(route) => self.routes[route].incident.as_ref(),
            Subject::Model(model) | Subject::Deployment { model, .. } => self.models[model].incident.as_ref(),
        }
    }

    pub(super) fn incident_mut(&mut self, subject: Subject) -> &mut Option<Owner> {
        match subject {
            Subject::Worker(worker) => &mut self.peers.workers[worker].incident,
            Subject::Route(route) => &mut self.routes[route].incident,
            Subject::Model(model) | Subject::Deployment { model, .. } => &mut self.models[model].incident,
        }
    }

    pub(super) fn is_troubled(&self, subject: Subject) -> bool {
        let has_trouble = |detector: &Detector| detector.trouble().is_some();
        let are_failing = |calls: &Calls| has_trouble(&calls.most) || has_trouble(&calls.some);
        let is_unwell = |deployment: &Deployment| {
            are_failing(&deployment.calls)
                || deployment.usual.values().any(|usual| has_trouble(&usual.detector))
        };
        match subject {
            // What the others do decides about a worker, and what is announced or refused about a route.
            Subject::Worker(worker) => self.peers.workers[worker].detector.earliest().is_some(),
            Subject::Route(route) => {
                let route = &self.routes[route];
                route.lost.streak.is_some()
                    || route.rejected.earliest().is_some()
                    || has_trouble(&route.lost)
                    || route.drift().is_some()
            }
            Subject::Model(model) => {
                let Model { calls, stuck, deployments, .. } = &self.models[model];
                are_failing(calls) || stuck.trouble().is_some() || deployments.values().any(is_unwell)
            }
            Subject::Deployment { model, deployment } => {
                is_unwell(&self.models[model].deployments[deployment])
            }
        }
    }

    fn is_unsettled(&self, subject: Subject) -> bool {
        let has_bad_calls = |calls: &Calls| calls.some.earliest().is_some();
        self.incident(subject).is_some()
            || match subject {
                Subject::Worker(worker) => self.peers.workers[worker].detector.earliest().is_some(),
                Subject::Route(route) => {
                    self.routes[route].earliest().is_some() || !self.routes[route].ledger.is_empty()
                }
                Subject::Model(model) | Subject::Deployment { model, .. } => {
                    let model = &self.models[model];
                    model.earliest().is_some()
                        || has_bad_calls(&model.calls)
                        || model.deployments.values().any(|deployment| has_bad_calls(&deployment.calls))
                }
            }
    }

    /// Drops the counts that no incident can come to need, and finds what has nothing pending any more.
    pub(super) fn settle(&mut self) {
        let mut needed_from = BTreeMap::<usize, Micros>::new();
        for &subject in &self.unsettled {
            let Subject::Model(model) = subject else { continue };
            let earliest = self.models[model].earliest();
            if self.models[model].incident.is_none() {
                self.models[model].ledger.keep_from(earliest.unwrap_or(Micros::MAX));
            }
            let Some(earliest) = earliest else { continue };
            for route in self.routes_through(subject).filter_map(|key| self.routes.get_index_of(key)) {
                needed_from.entry(route).and_modify(|from| *from = earliest.min(*from)).or_insert(earliest);
            }
        }
        let workers = self.peers.workers.values().filter_map(|worker| worker.detector.earliest());
        let of_gateway = workers.chain(self.routes[ANY_ROUTE].lost.earliest()).min();
        for &subject in &self.unsettled {
            let Subject::Route(index) = subject else { continue };
            let route = &mut self.routes[index];
            if route.incident.is_none() {
                let from = route
                    .earliest()
                    .into_iter()
                    .chain(needed_from.get(&index).copied())
                    .chain(of_gateway)
                    .min();
                route.ledger.keep_from(from.unwrap_or(Micros::MAX));
            }
        }
        self.unsettled =
            self.unsettled.iter().copied().filter(|&subject| self.is_unsettled(subject)).collect();
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.models.len().max(self.routes.len()).max(self.peers.workers.len()) > MAX_KEPT
    }

    /// Forgets what is neither announced nor called.
    pub(super) fn forget_idle(&mut self, at: Micros, defaults: &Defaults) {
        let (announced, any_route) = (defaults.models(at), key_without_route(""));
        forget(&mut self.routes, at, |key, route| {
            (key != any_route && defaults.chain(at, Some(key)).is_none()).then(|| route.last_request())
        });
        forget(&mut self.models, at, |name, model| {
            let stuck = model.stuck.trouble().map_or(0, |trouble| trouble.stretch.end);
            (!announced.contains(name))
                .then_some(model.calls.most.recent.last.max(model.requested).max(stuck))
        });
        forget(&mut self.peers.workers, at, |_, worker| Some(worker.detector.recent.last));
        for model in self.models.values_mut() {
            forget(&mut model.deployments, at, |_, deployment| Some(deployment.calls.most.recent.last));
            for deployment in model.deployments.values_mut() {
                deployment.routes.retain(|key| self.routes.contains_key(key));
            }
        }
        // The places have changed.
        self.routes.values_mut().for_each(|route| route.trying.clear());
        let all =
            (0..self.routes.len()).map(Subject::Route).chain((0..self.models.len()).map(Subject::Model));
        let all = all.chain((0..self.peers.workers.len()).map(Subject::Worker));
        self.unsettled = all.filter(|&subject| self.is_unsettled(subject)).collect();
        self.troubled = self.unsettled.clone();
    }
}

/// `last_call` is `None` for what must stay.
fn forget<T>(named: &mut Named<T>, at: Micros, last_call: impl Fn(&str, &T) -> Option<Micros>) {
    let mut horizon = at - FORGOTTEN;
    if named.len() > MAX_KEPT {
        let mut times: Vec<_> = named.iter().filter_map(|(name, value)| last_call(name, value)).collect();
        times.sort_unstable();
        horizon = horizon.max(times.iter().rev().nth(MAX_KEPT).copied().unwrap_or(horizon));
    }
    named.retain(|name, value| last_call(name, value).is_none_or(|last| last > horizon));
}
