//! Lists what is wrong, as of the last review: first what clients feel, and then what causes it.

use std::collections::BTreeMap;

use super::code::WarningCode as Code;
use super::defaults::Defaults;
use super::detector::Trouble;
use super::subjects::{ANY_ROUTE, Model, Owner, Route, Subject, Subjects, name_of, route_name};
use super::thresholds::LASTING;
use super::usual::Measure;
use super::why::is_of_the_gateway;
use crate::clock::Micros;

/// One thing that is wrong now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alarm {
    pub code: Code,
    pub subject: Subject,
    pub trouble: Trouble,
    pub weight: Weight,
    /// The measure that is unusual, and the deployment that shows it best.
    pub unusual: Option<(Measure, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Weight {
    Warning,
    /// It would be a notice, but this route has a warning through it.
    CauseOf(usize),
    Notice,
}

impl Alarm {
    pub(super) fn new(code: Code, subject: Subject, trouble: Trouble) -> Self {
        let weight = if trouble.is_unobserved { Weight::Notice } else { Weight::Warning };
        Self { code, subject, trouble, weight, unusual: None }
    }

    pub(super) fn model(&self) -> Option<usize> {
        match self.subject {
            Subject::Model(model) | Subject::Deployment { model, .. } => Some(model),
            Subject::Route(_) | Subject::Worker(_) => None,
        }
    }
}

/// The routes that lose requests or fall back, by their keys.
pub(super) type Harmed<'a> = BTreeMap<&'a str, HarmedRoute>;

pub(super) struct HarmedRoute {
    pub index: usize,
    pub since: Micros,
}

impl Subjects {
    pub(super) fn alarms(&self, at: Micros, defaults: &Defaults) -> Vec<Alarm> {
        let (mut alarms, mut harmed) = (Vec::new(), Harmed::new());
        // Workers come before routes, and routes before models.
        for &subject in &self.troubled {
            match subject {
                Subject::Worker(index) => {
                    let trouble = self.peers.workers[index].trouble();
                    alarms.extend(trouble.map(|trouble| Alarm::new(Code::WorkerFailing, subject, trouble)));
                }
                Subject::Route(index) => {
                    for alarm in self.route_alarms(index, at, defaults) {
                        if alarm.weight == Weight::Warning && alarm.code != Code::RequestsRejected {
                            let route = HarmedRoute { index, since: alarm.trouble.stretch.since };
                            harmed.entry(name_of(&self.routes, index)).or_insert(route);
                        }
                        alarms.push(alarm);
                    }
                }
                Subject::Model(index) | Subject::Deployment { model: index, .. } => {
                    alarms.extend(self.failure_alarms(index, &harmed));
                    unusual_alarms(index, &self.models[index], &mut alarms);
                    let stuck = self.models[index].stuck.trouble();
                    alarms.extend(stuck.map(|trouble| Alarm::new(Code::CallsStuck, subject, trouble)));
                }
            }
        }
        alarms.retain(|alarm| self.is_wired || alarm.code == Code::CallsStuck);
        self.drop_pooled(&mut alarms);
        alarms
    }

    /// The gateway's own failure is told for all routes together only while no single route shows it as well.
    fn drop_pooled(&self, alarms: &mut Vec<Alarm>) {
        let is_own = |alarm: &Alarm| {
            alarm.weight == Weight::Warning
                && alarm.code <= Code::RequestsLost
                && matches!(alarm.subject, Subject::Route(route) if is_of_the_gateway(&self.routes[route].why_lost.word))
        };
        let is_pooled = |alarm: &Alarm| alarm.subject == Subject::Route(ANY_ROUTE);
        let gravest =
            alarms.iter().filter(|alarm| is_own(alarm) && !is_pooled(alarm)).map(|alarm| alarm.code).min();
        alarms.retain(|alarm| {
            !(is_pooled(alarm) && is_own(alarm) && gravest.is_some_and(|code| code <= alarm.code))
        });
    }

    fn route_alarms(&self, index: usize, at: Micros, defaults: &Defaults) -> impl Iterator<Item = Alarm> {
        let route = &self.routes[index];
        let lost = route.lost.trouble();
        let lost = match lost.filter(|lost| lost.is_total).or_else(|| self.refused_chain(index, at, defaults))
        {
            Some(outage) => (Code::Outage, Some(outage)),
            None => (Code::RequestsLost, lost),
        };
        let found =
            [lost, (Code::RoutingDrift, route.drift()), (Code::RequestsRejected, route.rejected.trouble())];
        found
            .into_iter()
            .filter_map(move |(code, trouble)| Some(Alarm::new(code, Subject::Route(index), trouble?)))
    }

    /// One failed request shows an outage if every model of the route's chain is refused.
    fn refused_chain(&self, index: usize, at: Micros, defaults: &Defaults) -> Option<Trouble> {
        let (key, route) = self.routes.get_index(index)?;
        let streak = route.lost.streak.as_ref()?;
        let chain = defaults.chain(at, route_name(key)).filter(|chain| chain.model_id() == route.model)?;
        let is_refused = |name: &str| {
            let is_refused_everywhere = |model: &Model| {
                let mut answered =
                    model.deployments.values().filter(|deployment| deployment.calls.most.last_good > 0);
                model.calls.most.is_refused()
                    && answered.all(|deployment| deployment.calls.most.streak.is_some())
            };
            // A model that is listed again, or has named deployments, may have another that is yet to be called.
            let has_more = |model: &Model| {
                chain.models().filter(|other| *other == name).count() > 1
                    || model.deployments.keys().any(|name| !name.is_empty())
            };
            self.models.get(name).is_some_and(|model| {
                is_refused_everywhere(model) && (streak.requests > 0 || !has_more(model))
            })
        };
        let (stretch, seen_since) = (streak.stretch, streak.stretch.since);
        chain.models().all(is_refused).then_some(Trouble {
            stretch,
            is_total: true,
            seen_since,
            ..Trouble::default()
        })
    }

    /// Whom a route's trouble would be put down to now.
    pub(super) fn owner_of(&self, route: usize, code: Code) -> Owner {
        let Route { why_lost, model, .. } = &self.routes[route];
        let is_lost = matches!(code, Code::Outage | Code::RequestsLost);
        if is_lost && is_of_the_gateway(&why_lost.word)
            || code != Code::RequestsRejected && self.is_workers_fault(route)
        {
            Owner::Gateway
        } else {
            Owner::Model(model.clone())
        }
    }

    /// Whether a worker fails, while a route's own model is well.
    pub(super) fn is_workers_fault(&self, route: usize) -> bool {
        let is_well =
            |model: &Model| model.calls.some.trouble().is_none() && model.calls.most.outage().is_none();
        self.failing_worker().is_some() && self.models.get(&self.routes[route].model).is_none_or(is_well)
    }

    pub(super) fn failing_worker(&self) -> Option<usize> {
        let mut workers = self.troubled.iter().map_while(|subject| match subject {
            Subject::Worker(worker) => Some(*worker),
            _ => None,
        });
        workers.find(|&worker| {
            self.peers.workers[worker].trouble().is_some_and(|trouble| !trouble.is_unobserved)
        })
    }
}

/// Slow answers, a missed cache and another served model. Each is the whole model's unless a deployment is free of it.
fn unusual_alarms(index: usize, model: &Model, alarms: &mut Vec<Alarm>) {
    for code in [Code::ModelSlow, Code::ModelSubstituted, Code::CacheMissed] {
        let (mut found, mut fine_since) = (Vec::new(), Micros::MAX);
        for (place, deployment) in model.deployments.values().enumerate() {
            let measures = deployment.usual.iter().filter(|(measure, _)| measure.code() == code);
            let troubles =
                measures.clone().filter_map(|(&measure, usual)| Some((measure, usual.detector.trouble()?)));
            if let Some((measure, trouble)) =
                troubles.max_by_key(|(_, trouble)| (!trouble.is_unobserved, trouble.stretch.bad))
            {
                let subject = Subject::Deployment { model: index, deployment: place };
                found.push(Alarm { unusual: Some((measure, place)), ..Alarm::new(code, subject, trouble) });
            } else if let Some(since) =
                measures.map(|(_, usual)| usual.detector.well_since().unwrap_or(Micros::MAX)).max()
            {
                fine_since = fine_since.min(since);
            }
        }
        let is_own = |alarm: &Alarm| fine_since < alarm.trouble.stretch.end - LASTING;
        if found.iter().all(is_own) {
            alarms.append(&mut found);
        } else {
            let worst = found
                .into_iter()
                .max_by_key(|alarm| (!alarm.trouble.is_unobserved, alarm.trouble.stretch.bad));
            alarms.extend(worst.map(|alarm| Alarm { subject: Subject::Model(index), ..alarm }));
        }
    }
}
