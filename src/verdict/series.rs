//! Finds the route, model and deployment that a series concerns, and what its events mean for them.

use super::defaults::Defaults;
use super::incident::{DRIFT, Spell, count};
use super::ledger::{Failures, Harm, Place};
use super::subjects::{ANY_ROUTE, MAX_ROUTES, Subject, Subjects, index_of, key_without_route};
use super::thresholds::{FORGOTTEN, LATELY};
use super::usual::{Measure, Sample};
use super::why::{is_of_the_gateway, is_refusal, telling_word};
use crate::clock::{MINUTE, Micros};
use crate::counts::{Tally, latency};
use crate::event::name::OTHER;
use crate::event::{Kind, ModelChain, SeriesKey};

/// Events of the same instant are taken in this order, since a request's errors come before its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Error,
    /// An error that is the request's own fault.
    Invalid,
    Lost,
    /// A request that was not answered because it was invalid or refused.
    Rejected,
    FallenBack,
    /// A fallback that is the request's own doing.
    Redirected,
    Answered,
}

/// A series in one minute, with the places of all that it concerns.
pub(super) struct Series<'a> {
    pub key: SeriesKey<'a>,
    pub tally: &'a Tally,
    pub effect: Effect,
    pub word: &'a str,
    pub route: usize,
    /// Where the failures of its model count that name no route, if that is another place.
    pub without_route: Option<usize>,
    /// The model and the deployment that were called.
    pub called: Option<(usize, usize)>,
    pub first: Micros,
    pub last: Micros,
    /// How long one of its answers may have taken.
    pub longest: Micros,
    /// Whether clients surely ask for its route. The model of an error with no route may be only a fallback.
    pub is_asked_for: bool,
}

/// Whether the second of each event is still known.
pub(super) fn has_times(tally: &Tally) -> bool {
    tally.last.is_some() && tally.seconds.total() == tally.n
}

impl<'a> Series<'a> {
    pub(super) fn new(
        minute: Micros,
        key: SeriesKey<'a>,
        tally: &'a Tally,
        subjects: &mut Subjects,
        defaults: &'a Defaults,
    ) -> Self {
        let meant = meant(minute, key, subjects, defaults);
        let effect = match (key.kind, key.is_own_fault()) {
            (Kind::Error, false) => Effect::Error,
            (Kind::Error, true) => Effect::Invalid,
            (Kind::Unanswered, false) => Effect::Lost,
            (Kind::Unanswered, true) => Effect::Rejected,
            (Kind::Decision, _) if !key.is_fallback() => Effect::Answered,
            (Kind::Decision, false) => Effect::FallenBack,
            (Kind::Decision, true) => Effect::Redirected,
        };
        let times = tally.first.zip(tally.last).filter(|_| has_times(tally));
        let (first, last) = times.unwrap_or((minute, minute + MINUTE - 1));
        let reason = key.reason.unwrap_or(DRIFT);
        let unrouted = key_without_route(meant.filter(|_| !is_of_the_gateway(reason)).unwrap_or_default());
        let route_key = key.route.unwrap_or(&unrouted);
        let usual = meant.unwrap_or(&subjects.routes[ANY_ROUTE].model);
        let without_route = (key.route.is_some() || meant.is_none())
            .then(|| subjects.routes.get_index_of(&key_without_route(usual)));
        let mut series = Self {
            key,
            tally,
            effect,
            word: telling_word(reason, tally),
            route: index_of(&mut subjects.routes, route_key),
            without_route: without_route.flatten(),
            called: None,
            is_asked_for: key.route.is_some()
                || effect != Effect::Error
                || meant.is_none_or(|model| {
                    is_requested(minute, model, subjects) || defaults.is_first_choice(first, model)
                }),
            first,
            last,
            longest: tally
                .duration
                .iter()
                .next_back()
                .map_or(0, |(bucket, _)| latency::upper_bound(bucket) as Micros * 1000),
        };
        series.note_route(meant, subjects);
        series.note_model(route_key, subjects);
        if effect != Effect::Answered {
            subjects.unsettled.insert(Subject::Route(series.route));
        }
        series
    }

    fn note_route(&self, meant: Option<&str>, subjects: &mut Subjects) {
        let (is_error, is_answer) = (self.key.kind == Kind::Error, self.effect == Effect::Answered);
        // The route of what names nothing goes by the busiest model that names no route.
        let also = (is_answer && self.key.route.is_none()).then_some(ANY_ROUTE);
        for index in also.into_iter().chain([self.route]) {
            // While some requests fail, the model of those is the one that matters.
            let is_weaker = is_error || is_answer && subjects.routes[index].earliest().is_some();
            let model = &mut subjects.routes[index].model;
            if let Some(name) = meant.or(self.key.model_id.filter(|_| is_error))
                && name != model
                && (model.is_empty() || !is_weaker)
            {
                name.clone_into(model);
            }
        }
        let route = &mut subjects.routes[self.route];
        if self.key.kind == Kind::Unanswered || self.key.is_step || !self.tally.request.is_empty() {
            route.told_outcome = self.last;
        }
        if matches!(self.effect, Effect::Rejected | Effect::Redirected) {
            route.told_rejection = self.last;
        }
        if route.first_request == 0 {
            route.first_request = self.first;
        }
        let gap = (self.first - route.last_request().max(route.first_request)).max(0);
        route.longest_gap =
            gap.max(route.longest_gap - (route.longest_gap as f64 * gap as f64 / FORGOTTEN as f64) as Micros);
        if let Some(model) = meant.filter(|_| !is_error) {
            let model = index_of(&mut subjects.models, model);
            subjects.models[model].requested = subjects.models[model].requested.max(self.last);
        }
    }

    fn note_model(&mut self, route_key: &str, subjects: &mut Subjects) {
        let Some(name) = self.key.model_id else { return };
        let index = index_of(&mut subjects.models, name);
        let model = &mut subjects.models[index];
        let mut own = self.key.deployment.unwrap_or_default();
        if self.effect == Effect::Error {
            let first_choice = &subjects.routes[self.route].model;
            model.stands_in_for =
                Some(first_choice).filter(|first| *first != name && !first.is_empty()).cloned();
            subjects.unsettled.insert(Subject::Model(index));
            // Where only errors name their deployment, nothing would outweigh a deployment's stray ones.
            let answers =
                |name| model.deployments.get(name).is_some_and(|found| found.calls.most.last_good > 0);
            if answers("") && !answers(own) && !is_refusal(self.word) {
                own = "";
            }
        }
        let deployment = index_of(&mut model.deployments, own);
        let routes = &mut model.deployments[deployment].routes;
        if routes.len() < MAX_ROUTES && !routes.contains(route_key) {
            routes.insert(route_key.into());
        }
        self.called = Some((index, deployment));
    }

    /// The routes for which its answers count.
    pub(super) fn routes(&self) -> impl Iterator<Item = usize> + use<> {
        let own = [Some(self.route), self.without_route].into_iter().flatten();
        own.filter(|&route| route != ANY_ROUTE).chain([ANY_ROUTE])
    }

    /// What its answers report that can be compared with the usual.
    pub(super) fn samples(&self) -> impl Iterator<Item = (Measure, Sample<'a>)> + use<'a> {
        let Self { key, tally, .. } = *self;
        let is_only_timed = tally.first_token.is_empty() && tally.pace.is_empty();
        let times = [
            (Measure::FirstToken, &tally.first_token),
            (Measure::Pace, &tally.pace),
            (Measure::Duration, &tally.duration),
        ];
        let times = times.into_iter().filter(move |(measure, times)| {
            !times.is_empty() && (*measure != Measure::Duration || is_only_timed)
        });
        let prompt_tokens = tally.input_tokens.total / tally.input_tokens.n.max(1);
        let (hits, misses) = (tally.cache_hits.total, tally.cache_hits.n - tally.cache_hits.total);
        let cache = (hits + misses > 0).then_some((Measure::Cache, Sample::Cache { hits, misses }));
        let served = key.served_model_id.filter(|&name| name != OTHER).zip(key.model_id);
        let served =
            served.map(|(name, called)| (Measure::Served, Sample::Served { name, called, n: tally.n }));
        times
            .map(move |(measure, times)| (measure, Sample::Times { times, prompt_tokens }))
            .chain(cache)
            .chain(served)
    }

    /// Enters it in its route's ledger.
    pub(super) fn count(&self, Harm { counts, failures }: &mut Harm) {
        let Self { key, tally, .. } = *self;
        let (reason, requests) = (key.reason.unwrap_or(DRIFT), if key.is_step { 0 } else { tally.n });
        let mut failed = |model: Option<&str>, errors: &[(&str, i64)]| {
            let place = Place {
                model: model.unwrap_or_default().into(),
                deployment: key.deployment.unwrap_or_default().into(),
            };
            failures.entry(place).or_default().merge(&Failures {
                errors_by_reason: errors.iter().map(|&(reason, n)| (reason.into(), n)).collect(),
                spells: vec![Spell {
                    word: self.word.into(),
                    start: self.first,
                    end: self.last,
                    failures: tally.n,
                    recent: tally.n,
                    by_status: tally.statuses.iter().collect(),
                    resets_at: tally.retry_at,
                }],
            });
        };
        match self.effect {
            Effect::Error | Effect::Invalid => failed(key.model_id, &[(reason, tally.n)]),
            Effect::Lost | Effect::Rejected => {
                counts.unanswered += requests;
                counts.rejected += if self.effect == Effect::Rejected { requests } else { 0 };
                count(&mut counts.unanswered_by_reason, reason, requests);
                if is_of_the_gateway(reason) {
                    failed(None, &[]);
                } else if tally.retry_at.is_some() {
                    failed(key.requested_model_id, &[]);
                }
            }
            Effect::FallenBack => {
                counts.add_cost((tally.cost.n > 0).then_some(tally.cost.total));
                if requests > 0 {
                    counts.fallbacks += requests;
                    count(&mut counts.fallbacks_by_model, key.model_id.unwrap_or_default(), requests);
                    count(&mut counts.fallbacks_by_reason, reason, requests);
                } else {
                    count(&mut counts.fallback_steps_by_model, key.model_id.unwrap_or_default(), tally.n);
                }
            }
            Effect::Redirected => {}
            Effect::Answered => counts.answers += requests,
        }
    }
}

/// The model that the requests of a series were meant for, where the series or an announcement says so.
fn meant<'a>(
    minute: Micros,
    key: SeriesKey<'a>,
    subjects: &Subjects,
    defaults: &'a Defaults,
) -> Option<&'a str> {
    if key.kind != Kind::Error {
        return key.requested_model_id;
    }
    let chain = defaults.chain(minute + MINUTE - 1, key.route);
    let Some(called) = key.model_id.filter(|_| key.route.is_none()) else {
        return chain.map(ModelChain::model_id);
    };
    // An error with no route belongs to the default chain, or else to the requests for its own model.
    let is_requested = is_requested(minute, called, subjects);
    match chain {
        Some(chain) if !is_requested && chain.models().any(|model| model == called) => Some(chain.model_id()),
        None if !is_requested && subjects.routes[ANY_ROUTE].model.is_empty() => None,
        _ => Some(called),
    }
}

fn is_requested(at: Micros, model: &str, subjects: &Subjects) -> bool {
    subjects.models.get(model).is_some_and(|model| model.requested > at - LATELY)
}
