//! Lists what is wrong, as of the last review: first what clients feel, and then what causes it.

use std::collections::BTreeMap;

use super::code::WarningCode as Code;
use super::defaults::Defaults;
use super::detector::{Detector, Trouble};
use super::subjects::{ANY_ROUTE, Deployment, Model, Owner, Subject, Subjects, name_of, route_name};
use super::thresholds::{LASTING, MOST_CALLS, SHORTEST_STREAK};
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
    fn new(code: Code, subject: Subject, trouble: Trouble) -> Self {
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

/// The warnings of routes that lose requests or fall back, by the routes' keys.
type Harmed<'a> = BTreeMap<&'a str, (usize, Trouble)>;

impl Subjects {
    pub(super) fn alarms(&self, at: Micros, defaults: &Defaults) -> Vec<Alarm> {
        let (mut alarms, mut harmed) = (Vec::new(), Harmed::new());
        // Workers come before routes, and routes before models.
        for &subject in &self.unsettled {
            match subject {
                Subject::Worker(index) => {
                    let trouble = self.peers.workers[index].trouble();
                    alarms.extend(trouble.map(|trouble| Alarm::new(Code::WorkerFailing, subject, trouble)));
                }
                Subject::Route(index) => {
                    for alarm in self.route_alarms(index, at, defaults) {
                        if alarm.weight == Weight::Warning && alarm.code != Code::RequestsRejected {
                            harmed.entry(name_of(&self.routes, index)).or_insert((index, alarm.trouble));
                        }
                        alarms.push(alarm);
                    }
                }
                Subject::Model(index) | Subject::Deployment { model: index, .. } => {
                    self.failure_alarms(index, &harmed, &mut alarms);
                    unusual_alarms(index, &self.models[index], &mut alarms);
                    let stuck = self.models[index].stuck.trouble();
                    alarms.extend(stuck.map(|trouble| Alarm::new(Code::CallsStuck, subject, trouble)));
                }
            }
        }
        // The gateway's own failure is told for all routes together only while no single route shows it as well.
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
        alarms.retain(|alarm| self.is_wired || alarm.code == Code::CallsStuck);
        alarms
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
        let route = &self.routes[route];
        let is_lost = matches!(code, Code::Outage | Code::RequestsLost);
        let is_model_well = || {
            self.models.get(&route.model).is_none_or(|model| {
                model.calls.some.trouble().is_none() && model.calls.most.outage().is_none()
            })
        };
        let is_worker = code != Code::RequestsRejected && self.failing_worker().is_some() && is_model_well();
        if is_lost && is_of_the_gateway(&route.why_lost.word) || is_worker {
            Owner::Gateway
        } else {
            Owner::Model(route.model.clone())
        }
    }

    pub(super) fn failing_worker(&self) -> Option<usize> {
        let mut workers = self.unsettled.iter().map_while(|subject| match subject {
            Subject::Worker(worker) => Some(*worker),
            _ => None,
        });
        workers.find(|&worker| {
            self.peers.workers[worker].trouble().is_some_and(|trouble| !trouble.is_unobserved)
        })
    }

    /// The failed calls of a model. They are those of some deployments if the others answer meanwhile.
    fn failure_alarms(&self, index: usize, harmed: &Harmed<'_>, alarms: &mut Vec<Alarm>) {
        let (model, whole) = (&self.models[index], Subject::Model(index));
        // A share of failed calls matters only to a route that is harmed at the same time.
        let lesser = |code, subject, trouble: Trouble| {
            let route = self.routes_through(subject).filter_map(|key| harmed.get(key.as_str())).find(
                |(route, harm)| {
                    !trouble.is_unobserved
                        && trouble.stretch.end + LASTING >= harm.stretch.since
                        && self.routes[*route].incident != Some(Owner::Gateway)
                },
            );
            let weight = route.map_or(Weight::Notice, |(route, _)| Weight::CauseOf(*route));
            Alarm { weight, ..Alarm::new(code, subject, trouble) }
        };
        let most = model.calls.most.trouble();
        if let Some(trouble) = most.filter(|_| model.is_down()) {
            return alarms.push(Alarm::new(Code::ModelFailing, whole, trouble));
        }
        let siblings = Siblings::of(model);
        let (mut has_failing, mut has_lesser, mut has_other) = (false, false, false);
        for (place, (name, deployment)) in model.deployments.iter().enumerate() {
            let subject = Subject::Deployment { model: index, deployment: place };
            let failing = deployment
                .calls
                .most
                .trouble()
                .filter(|trouble| siblings.let_fail(model, deployment, trouble));
            match (failing, deployment.calls.some.trouble()) {
                (Some(trouble), _) if !name.is_empty() => {
                    alarms.push(Alarm::new(Code::DeploymentFailing, subject, trouble));
                    has_failing |= !trouble.is_unobserved || most.is_some_and(|most| most.is_unobserved);
                    has_lesser = true;
                }
                (_, Some(trouble))
                    if !name.is_empty() && most.is_none() && siblings.are_mostly_well(&trouble) =>
                {
                    alarms.push(lesser(Code::DeploymentFailing, subject, trouble));
                    has_lesser = true;
                }
                (_, some) => has_other |= some.is_some(),
            }
        }
        // While a route gets nothing from it, a few errors in a row are enough to name it as the cause.
        let streak = model.calls.most.streak.as_ref().filter(|streak| streak.stretch.bad >= SHORTEST_STREAK);
        let streak = streak.map(|streak| Trouble {
            stretch: streak.stretch,
            is_total: true,
            seen_since: streak.stretch.since,
            ..Trouble::default()
        });
        let named = streak.map(|trouble| lesser(Code::ModelFailing, whole, trouble));
        let is_total_cause = |alarm: &Alarm| matches!(alarm.weight, Weight::CauseOf(route) if harmed[name_of(&self.routes, route)].1.is_total);
        let code =
            |trouble: &Trouble| if trouble.is_total { Code::ModelFailing } else { Code::ModelDegraded };
        let some = model.calls.some.trouble().filter(|_| has_other || !has_lesser);
        alarms.extend(
            most.filter(|_| !has_failing)
                .map(|trouble| Alarm::new(code(&trouble), whole, trouble))
                .or(named.filter(|alarm| !has_failing && is_total_cause(alarm)))
                .or_else(|| Some(lesser(Code::ModelDegraded, whole, some?))),
        );
    }
}

/// How the deployments of one model compare.
struct Siblings {
    /// Of those that have answered and had no error since, the earliest time of a last error.
    faultless_since: Option<Micros>,
    /// Since when one has surely not failed most of its calls.
    working_since: Option<Micros>,
    /// Since when at least half of them have had no share of failures.
    mostly_well_since: Option<Micros>,
}

impl Siblings {
    fn of(model: &Model) -> Self {
        let all = model.deployments.values().map(|deployment| &deployment.calls);
        // One that has been idle since the model's failures began shows nothing.
        let began = model.calls.some.share.fault().map_or(0, |fault| fault.since);
        let called = all.clone().filter(|calls| calls.most.recent.last >= began);
        let mut well: Vec<_> =
            called.clone().map(|calls| well_since(&calls.some).unwrap_or(Micros::MAX)).collect();
        well.sort_unstable();
        let working = called.filter(|calls| calls.most.recent.share() < MOST_CALLS.tolerated / 2.0);
        Self {
            faultless_since: all
                .filter(|calls| calls.most.last_good > 0 && calls.most.streak.is_none())
                .map(|calls| calls.last_error)
                .min(),
            working_since: working.filter_map(|calls| well_since(&calls.most)).min(),
            mostly_well_since: well.get(well.len().saturating_sub(1) / 2).copied(),
        }
    }

    /// Whether a deployment fails by itself, rather than with its whole model.
    fn let_fail(&self, model: &Model, deployment: &Deployment, trouble: &Trouble) -> bool {
        let (whole, stretch) = (&model.calls.most, trouble.stretch);
        let is_refused_alone = deployment.calls.most.is_refused() && self.faultless_since.is_some();
        let others_answer = whole.last_good >= stretch.since || is_refused_alone;
        // A dead one stands out even among flaky ones.
        let is_dead = (trouble.is_total || stretch.is_total()) && whole.share.fault().is_none();
        let fine_since =
            is_dead.then(|| whole.share.faulty_until()).into_iter().chain(self.working_since).min();
        // The deployments of a model that was down do not all recover in the same second.
        let was_model_down = stretch.end <= model.outage_until + LASTING
            && self.faultless_since.is_none_or(|since| since >= stretch.since - LASTING);
        others_answer
            && !was_model_down
            && model.deployments.len() > 1
            && fine_since.is_some_and(|since| since + LASTING < stretch.end)
    }

    fn are_mostly_well(&self, trouble: &Trouble) -> bool {
        self.mostly_well_since.is_some_and(|since| since < trouble.stretch.end - LASTING)
    }
}

/// The end of its last fault, if it has answered and nothing is wrong with it now.
fn well_since(detector: &Detector) -> Option<Micros> {
    (detector.last_good > 0 && detector.is_well()).then(|| detector.share.faulty_until())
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
                measures.map(|(_, usual)| well_since(&usual.detector).unwrap_or(Micros::MAX)).max()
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
