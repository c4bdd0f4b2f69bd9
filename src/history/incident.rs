//! What a look back adds to the verdict's incidents: a title, whom they concern, and their JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;

use super::subject::Subject;
use super::usage::usd;
use super::workers::{WorkerEvent, count_lost};
use crate::clock::{MINUTE, Micros, SECOND, Span};
use crate::text::time;
use crate::text::words::{counted, listed, model_name, visible};
use crate::verdict::{Cause, Incident, IncidentKind, IncidentState, Verdict, WarningCode};

/// Workers' events this near an incident are told with it.
const AROUND: Micros = 10 * MINUTE;
/// At most this many of them are listed. A crash loop beside many incidents would otherwise multiply.
const MAX_AROUND: usize = 50;

impl Incident {
    pub(crate) fn title(&self) -> String {
        let (model, reason) = (model_name(self.model_id.as_deref()), visible(self.top_reason()));
        let lost = counted(self.workers_lost as i64, "worker");
        match self.kind {
            IncidentKind::Errors if self.model_id.is_none() => {
                let cause = self.causes.first();
                let worker =
                    cause.and_then(|cause| Some(format!("Worker {}", visible(cause.worker.as_ref()?))));
                let host = cause.and_then(|cause| Some(format!("Host {}", visible(cause.host.as_ref()?))));
                let unnamed = if self.counts.errors > 0 { model.into() } else { "The gateway".into() };
                format!("{} failed ({reason})", worker.or(host).unwrap_or(unnamed))
            }
            IncidentKind::Errors | IncidentKind::Fallback if self.is_of_deployments() => {
                format!(
                    "{model} failed on {} ({reason})",
                    listed(self.deployments.iter().map(|name| visible(name)))
                )
            }
            IncidentKind::Errors => format!("{model} failed ({reason})"),
            IncidentKind::Fallback => format!("{model} fell back ({reason})"),
            IncidentKind::Drift => format!("{model} drifted: another model answered, with no reason given"),
            IncidentKind::Slow => format!("{model} was slow"),
            IncidentKind::Substituted => format!("Another model answered as {model}"),
            IncidentKind::CacheMissed => format!("Prompts to {model} missed the cache"),
            IncidentKind::Stuck => format!("Calls to {model} were stuck"),
            IncidentKind::Rejected => format!("Requests for {model} were refused as invalid"),
            IncidentKind::CrashLoop => format!("Crash loop: {lost} were lost"),
            IncidentKind::WorkersLost if self.is_gap() => format!("No worker was running: {lost} lost"),
            IncidentKind::WorkersLost if self.workers_lost == 1 => format!("{lost} was lost"),
            IncidentKind::WorkersLost => format!("{lost} were lost"),
            IncidentKind::GatewayDown => "No worker was running".into(),
        }
    }

    /// Whether no worker ran from its start to its recovery.
    pub(crate) fn is_gap(&self) -> bool {
        self.codes.contains(&WarningCode::GatewayDown) && self.kind != IncidentKind::CrashLoop
    }

    /// Whether its deployments failed while the model's others answered.
    pub(crate) fn is_of_deployments(&self) -> bool {
        self.codes.first() == Some(&WarningCode::DeploymentFailing) && !self.deployments.is_empty()
    }

    /// Its routes, its model and its deployments.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject<'_>> {
        let model = self.model_id.as_deref().filter(|_| !self.is_of_workers());
        let deployments =
            self.deployments.iter().filter_map(move |name| Some(Subject::Deployment(model?, name)));
        self.routes
            .iter()
            .map(|name| Subject::Route(name))
            .chain(model.map(Subject::Model))
            .chain(deployments)
    }

    /// An incident of a whole model concerns all its deployments.
    pub(crate) fn concerns(&self, subject: Subject<'_>) -> bool {
        let subject = match subject {
            Subject::Gateway => return true,
            Subject::Deployment(model, _) if !self.is_of_deployments() => Subject::Model(model),
            _ => subject,
        };
        self.subjects().any(|own| own == subject)
    }

    /// When it was mended, once it is closed as recovered.
    pub(crate) fn recovery(&self) -> Option<Micros> {
        self.recovered_at.or(self.closed_at).filter(|_| self.state == IncidentState::Recovered)
    }

    /// The time in which it did harm. For one that is open, that is up to `until`.
    pub(crate) fn span(&self, until: Micros) -> Span {
        let end = match self.state {
            IncidentState::Open => until,
            _ if self.is_gap() => self.recovery().unwrap_or(self.end),
            _ => self.end,
        };
        self.start..end.max(self.start) + 1
    }

    /// The time whose workers' events are told with it.
    pub(crate) fn surroundings(&self) -> Span {
        self.start - AROUND..self.recovery().unwrap_or(self.end) + AROUND
    }

    pub(super) fn json<'a>(&'a self, around: &'a [WorkerEvent]) -> impl Serialize + 'a {
        let counts = &self.counts;
        Json {
            kind: self.kind,
            model_id: self.model_id.as_deref(),
            start: self.start,
            end: self.end,
            errors: counts.errors,
            top_reason: self.top_reason(),
            fell_back_to: self.fell_back_to(),
            recovered_at: self.recovery(),
            exact_times: self.exact_times,
            errors_by_reason: ranking(&counts.errors_by_reason),
            fallbacks: counts.fallbacks,
            fallbacks_by_model: ranking(&counts.fallbacks_by_model),
            fallbacks_by_reason: ranking(&counts.fallbacks_by_reason),
            answers: counts.answers,
            workers_lost: if self.is_of_workers() { self.workers_lost as i64 } else { count_lost(around) },
            worker_events: &around[..around.len().min(MAX_AROUND)],
            id: &self.id,
            state: self.state,
            verdict: self.verdict(),
            codes: &self.codes,
            routes: &self.routes,
            deployments: &self.deployments,
            unanswered: counts.unanswered,
            unanswered_by_reason: ranking(&counts.unanswered_by_reason),
            closed_at: self.closed_at,
            rejected: counts.rejected,
            hosts: &self.hosts,
            clients: ranking(&self.clients),
            causes: self.causes.iter().map(CauseJson::from).collect(),
            fallback_steps: counts.fallback_steps(),
            fallback_cost_usd: counts.fallback_cost.map(usd),
            downtime_seconds: self.downtime() / SECOND,
        }
    }
}

/// Counts by name, largest first.
pub(crate) type Ranking<'a> = IndexMap<&'a str, i64>;

pub(crate) fn ranking(counts: &BTreeMap<String, i64>) -> Ranking<'_> {
    let mut ranking: Ranking<'_> = counts.iter().map(|(name, &n)| (name.as_str(), n)).collect();
    ranking.sort_by_key(|_, n| Reverse(*n));
    ranking
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    id: &'a str,
    state: IncidentState,
    kind: IncidentKind,
    verdict: Verdict,
    codes: &'a [WarningCode],
    model_id: Option<&'a str>,
    routes: &'a [String],
    deployments: &'a [String],
    #[serde(serialize_with = "time::serialize")]
    start: Micros,
    #[serde(serialize_with = "time::serialize")]
    end: Micros,
    #[serde(serialize_with = "time::serialize")]
    recovered_at: Option<Micros>,
    #[serde(serialize_with = "time::serialize")]
    closed_at: Option<Micros>,
    exact_times: bool,
    top_reason: &'a str,
    fell_back_to: Vec<&'a str>,
    answers: i64,
    errors: i64,
    errors_by_reason: Ranking<'a>,
    fallbacks: i64,
    fallbacks_by_model: Ranking<'a>,
    fallbacks_by_reason: Ranking<'a>,
    unanswered: i64,
    unanswered_by_reason: Ranking<'a>,
    workers_lost: i64,
    worker_events: &'a [WorkerEvent],
    rejected: i64,
    hosts: &'a [String],
    clients: Ranking<'a>,
    causes: Vec<CauseJson<'a>>,
    fallback_steps: i64,
    fallback_cost_usd: Option<f64>,
    downtime_seconds: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CauseJson<'a> {
    model_id: Option<&'a str>,
    deployment: Option<&'a str>,
    worker: Option<&'a str>,
    host: Option<&'a str>,
    #[serde(serialize_with = "time::serialize")]
    start: Micros,
    #[serde(serialize_with = "time::serialize")]
    end: Micros,
    errors: i64,
    errors_by_reason: Ranking<'a>,
    reason: &'a str,
    status: Option<u16>,
    #[serde(serialize_with = "time::serialize")]
    resets_at: Option<Micros>,
}

impl<'a> From<&'a Cause> for CauseJson<'a> {
    fn from(cause: &'a Cause) -> Self {
        Self {
            model_id: cause.model_id.as_deref(),
            deployment: cause.deployment.as_deref(),
            worker: cause.worker.as_deref(),
            host: cause.host.as_deref(),
            start: cause.start,
            end: cause.end,
            errors: cause.errors,
            errors_by_reason: ranking(&cause.errors_by_reason),
            reason: &cause.word,
            status: cause.status,
            resets_at: cause.resets_at,
        }
    }
}
