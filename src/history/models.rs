//! Each model's and route's state, with its figures over a period.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Serialize;

use super::Result;
use super::period::Question;
use super::scan::Scan;
use super::state::{Latest, States, SubjectState};
use super::subject::Subject;
use super::totals::{Percentiles, Table};
use super::usage::Usage;
use crate::clock::{HOUR, Micros};
use crate::event::name::provider_of;
use crate::event::{ModelChain, Routing};
use crate::health::Answer;
use crate::store::{Reader, Reading};
use crate::text::time::{self, Asked};

#[derive(Serialize)]
pub(crate) struct Overview {
    /// The default chain in its order, then the others by name.
    pub models: Vec<ModelRow>,
    pub routes: Vec<RouteRow>,
    #[serde(serialize_with = "time::serialize")]
    pub since: Micros,
    #[serde(serialize_with = "time::serialize")]
    pub until: Micros,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ModelRow {
    pub model_id: String,
    /// Only the rows in `deployments` have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    pub provider: Option<String>,
    /// `default` or `fallback`, for a model of the default chain.
    pub role: Option<&'static str>,
    #[serde(flatten)]
    pub figures: Figures,
    /// `speed` and `cache`, where it reports them but has too little history to be judged by.
    pub not_judged: Vec<&'static str>,
    pub deployments: Vec<ModelRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RouteRow {
    pub route: String,
    /// Its first choice, if a worker announced one.
    pub model_id: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Figures {
    pub state: SubjectState,
    pub answers: i64,
    pub errors: i64,
    /// Requests for it that a fallback answered.
    pub fallbacks: i64,
    /// Calls for it that a fallback answered without ending their requests.
    pub fallback_steps: i64,
    #[serde(serialize_with = "time::serialize")]
    pub last_success_at: Option<Micros>,
    #[serde(serialize_with = "time::serialize")]
    pub last_error_at: Option<Micros>,
    pub last_error_reason: Option<String>,
    pub unanswered: Option<i64>,
    pub availability: Option<f64>,
    pub duration_ms: Option<Percentiles>,
    pub first_token_ms: Option<Percentiles>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// States are as of the probe's answer. Figures are by default those of the hour before it.
pub(crate) fn overview(reader: &Reader, answer: &Answer, asked: Asked) -> Result<Overview> {
    let reading = answer.reading.as_ref().map_err(Clone::clone)?;
    let (report, now) = (&answer.report, reading.now);
    let span = asked.minutes(HOUR, now);
    let scan = Scan::new(reader, &span, answer.routing.as_deref())?;
    let mut table = Table::new(&scan);
    scan.totals(&span, HOUR, |_, source, tally| table.add(source, tally))?;
    if table.needs_incidents() {
        let question = Question { asked, present: now, configured: answer.routing.as_deref(), is_live: true };
        question.incidents(reader, span.start, |incident| table.add_incident(&incident, &span))?;
    }
    let states = States::new(&scan, report, span.start.min(now - HOUR), now);
    let rows = Rows { sources: table.subjects(|_| true), table, states, reading };
    Ok(Overview {
        models: rows.models(&scan.routing),
        routes: rows.routes(&scan.routing),
        since: span.start,
        until: span.end,
    })
}

struct Rows<'a> {
    table: Table<'a>,
    sources: BTreeMap<Subject<'a>, Vec<usize>>,
    states: States<'a>,
    reading: &'a Reading,
}

impl<'a> Rows<'a> {
    fn models(&self, routing: &Routing) -> Vec<ModelRow> {
        let configured =
            self.states.verdict.model_id.iter().chain(&self.states.verdict.fallbacks).map(String::as_str);
        let chain: Vec<_> = match self.states.verdict.model_id {
            Some(_) => configured.collect(),
            None => routing.chain().into_iter().flat_map(ModelChain::models).collect(),
        };
        let mut deployments = BTreeMap::<&str, Vec<&str>>::new();
        deployments.extend(routing.chains().flat_map(ModelChain::models).map(|model| (model, Vec::new())));
        for &subject in self.sources.keys() {
            if let Subject::Model(model) = subject {
                deployments.entry(model).or_default();
            }
        }
        for &subject in self.states.latest.keys() {
            match subject {
                Subject::Model(model) => drop(deployments.entry(model).or_default()),
                Subject::Deployment(model, name) => deployments.entry(model).or_default().push(name),
                Subject::Gateway | Subject::Route(_) => {}
            }
        }
        let row = |model: &str, deployment: Option<&str>| {
            let subject = deployment.map_or(Subject::Model(model), |name| Subject::Deployment(model, name));
            let provider =
                self.states.latest.get(&subject).and_then(|latest| latest.provider).or(provider_of(model));
            let place = chain.iter().position(|&configured| configured == model);
            let figures = self.figures(subject);
            let judged = self.reading.judgement.judged_models.get(model).copied().unwrap_or_default();
            let waiting = [
                ("speed", !judged.speed && figures.duration_ms.or(figures.first_token_ms).is_some()),
                ("cache", !judged.cache && figures.usage.cached_tokens.n > 0),
            ];
            ModelRow {
                model_id: model.into(),
                deployment: deployment.map(Into::into),
                provider: provider.map(Into::into),
                role: place.map(|place| if place == 0 { "default" } else { "fallback" }),
                figures,
                not_judged: waiting.into_iter().filter_map(|(what, waits)| waits.then_some(what)).collect(),
                deployments: Vec::new(),
            }
        };
        let models: IndexSet<_> = chain.iter().chain(deployments.keys()).copied().collect();
        let with_deployments = |model| {
            let names = deployments.get(model).into_iter().flatten();
            ModelRow { deployments: names.map(|name| row(model, Some(name))).collect(), ..row(model, None) }
        };
        models.into_iter().map(with_deployments).collect()
    }

    fn routes(&self, routing: &Routing) -> Vec<RouteRow> {
        let recorded = self.states.latest.keys().filter_map(|subject| match subject {
            Subject::Route(route) => Some((*route, None)),
            _ => None,
        });
        let announced =
            routing.routes().iter().map(|(route, chain)| (route.as_str(), Some(chain.model_id())));
        let row = |(route, model_id): (&str, Option<&str>)| RouteRow {
            route: route.into(),
            model_id: model_id.map(Into::into),
            figures: self.figures(Subject::Route(route)),
        };
        recorded.chain(announced).collect::<BTreeMap<_, _>>().into_iter().map(row).collect()
    }

    fn figures(&self, subject: Subject<'_>) -> Figures {
        let sources = self.sources.get(&subject).map_or(&[][..], Vec::as_slice);
        let (totals, latencies) =
            (self.table.totals(subject, sources), self.table.latencies(subject, sources));
        let Latest { answer, error, .. } = self.states.latest.get(&subject).copied().unwrap_or_default();
        Figures {
            state: self.states.of(subject),
            answers: totals.answers,
            errors: totals.errors,
            fallbacks: totals.fallbacks,
            fallback_steps: totals.fallback_steps,
            last_success_at: answer,
            last_error_at: error.map(|(at, _)| at),
            last_error_reason: error.and_then(|(_, reason)| reason).map(Into::into),
            unanswered: (!totals.has_uncounted_losses).then_some(totals.unanswered),
            availability: totals.availability(),
            duration_ms: latencies.duration.percentiles(),
            first_token_ms: latencies.first_token.percentiles(),
            usage: self.table.usage(subject, sources),
        }
    }
}
