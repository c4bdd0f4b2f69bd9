//! One fault, from its first sign to its end, however many warnings it raises.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::code::{Topic, Verdict, WarningCode as Code};
use super::thresholds::OVERWHELMING;
use super::why::is_refusal;
use crate::clock::{MINUTE, Micros, Span};
use crate::text::words::listed;

/// Stands for the reason of a fallback that gives none.
pub(crate) const DRIFT: &str = "drift";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum IncidentState {
    #[default]
    Open,
    Recovered,
    /// Traffic ceased, so nothing shows whether it was mended.
    Unobserved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum IncidentKind {
    /// Calls failed, and no other model answered.
    #[default]
    Errors,
    Fallback,
    /// Another model answered, with no reason given.
    Drift,
    Slow,
    Stuck,
    Rejected,
    CrashLoop,
    WorkersLost,
    GatewayDown,
    Substituted,
    CacheMissed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Incident {
    pub id: String,
    pub state: IncidentState,
    pub kind: IncidentKind,
    /// Every warning that it has raised, gravest first.
    pub codes: Vec<Code>,
    /// The model that failed or was meant to answer. For lost workers, the one they announced.
    pub model_id: Option<String>,
    pub routes: Vec<String>,
    pub deployments: Vec<String>,
    /// The first and the last bad event.
    pub start: Micros,
    pub end: Micros,
    /// The first answer after `end`, or the start of a worker that lasted.
    pub recovered_at: Option<Micros>,
    /// When its last warning ended.
    pub closed_at: Option<Micros>,
    /// When it could no longer open again. For one that was unobserved, that may be long after it closed.
    pub settled_at: Option<Micros>,
    /// False when the times are whole minutes.
    pub exact_times: bool,
    pub counts: IncidentCounts,
    pub workers_lost: usize,
    /// The hosts of a fleet that failed while the others answered, or else those whose requests it hit.
    pub hosts: Vec<String>,
    /// How many lost or fallen-back requests each client had. A reader takes these from the details.
    pub clients: BTreeMap<String, i64>,
    /// These are in the order of their starts.
    pub causes: Vec<Cause>,
    /// The times in which no worker ran and nothing was recorded. Incidents of workers are never saved.
    #[serde(skip)]
    pub gaps: Vec<Span>,
}

/// A model, deployment, worker or host that failed during an incident. With no name, it is the gateway itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub model_id: Option<String>,
    pub deployment: Option<String>,
    pub worker: Option<String>,
    pub host: Option<String>,
    /// Its first and last failure.
    pub start: Micros,
    pub end: Micros,
    /// Its failed calls.
    pub errors: i64,
    pub errors_by_reason: BTreeMap<String, i64>,
    /// The word that tells most, such as `timeout` rather than `server`.
    pub word: String,
    /// The commonest HTTP status of the errors with that word.
    pub status: Option<u16>,
    /// When the provider or the gateway's cooldown last said to try again.
    pub resets_at: Option<Micros>,
    /// A worker has none of these, and nor has a cause that an earlier release saved.
    #[serde(default)]
    pub spells: Vec<Spell>,
}

/// The failures of one cause that have the same word.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spell {
    pub word: String,
    pub start: Micros,
    pub end: Micros,
    /// This also counts the requests that failed there without a call.
    pub failures: i64,
    /// Its failures, each halved for every minute that it came before `end`.
    pub recent: i64,
    pub by_status: BTreeMap<u16, i64>,
    pub resets_at: Option<Micros>,
}

impl Cause {
    /// Each way in which it failed. A model can be slow, or miss its cache, with none.
    pub(crate) fn spells(&self) -> Vec<Spell> {
        let Self { start, end, errors, resets_at, .. } = *self;
        if !self.spells.is_empty() || self.word.is_empty() {
            return self.spells.clone();
        }
        let (word, by_status) =
            (self.word.clone(), self.status.map(|status| (status, errors)).into_iter().collect());
        vec![Spell { word, start, end, failures: errors, recent: errors, by_status, resets_at }]
    }
}

impl Spell {
    pub(super) fn merge(&mut self, other: &Self) {
        let end = self.end.max(other.end);
        self.recent = self.weight(end) + other.weight(end);
        (self.start, self.end) = (self.start.min(other.start), end);
        self.failures += other.failures;
        self.resets_at = self.resets_at.max(other.resets_at);
        add_counts(&mut self.by_status, &other.by_status);
    }

    /// How much it has failed in the minutes up to `at`.
    pub(crate) fn weight(&self, at: Micros) -> i64 {
        self.recent >> (at / MINUTE - self.end / MINUTE).clamp(0, 63)
    }

    pub(crate) fn status(&self) -> Option<u16> {
        commonest(&self.by_status).copied()
    }

    /// Whether it says nothing beside so many other failures. One refusal is enough to need a person.
    pub(crate) fn is_stray_beside(&self, failures: i64) -> bool {
        self.failures * OVERWHELMING < failures && !is_refusal(&self.word)
    }
}

/// The requests of an incident's routes and the errors of its model, from the minute of its start through that of its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IncidentCounts {
    pub errors: i64,
    /// The requests that a fallback answered.
    pub fallbacks: i64,
    pub unanswered: i64,
    /// The unanswered requests that were invalid or refused, rather than lost.
    pub rejected: i64,
    pub answers: i64,
    /// What the fallbacks' answers cost in billionths of a dollar, if any of them reported a cost.
    pub fallback_cost: Option<i64>,
    pub errors_by_reason: BTreeMap<String, i64>,
    pub fallbacks_by_model: BTreeMap<String, i64>,
    /// `drift` stands for no reason.
    pub fallbacks_by_reason: BTreeMap<String, i64>,
    pub unanswered_by_reason: BTreeMap<String, i64>,
    /// The calls that a fallback answered without ending their requests. `fallback_cost` includes them.
    pub fallback_steps_by_model: BTreeMap<String, i64>,
}

impl Incident {
    pub(crate) fn is_of_workers(&self) -> bool {
        matches!(self.kind, IncidentKind::CrashLoop | IncidentKind::WorkersLost | IncidentKind::GatewayDown)
    }

    /// The id goes by the minute, so that it stays the same once only the counts are left.
    pub(super) fn id_for(subject: &str, start: Micros) -> String {
        let digest = Sha256::digest(format!("{} {subject}", start / MINUTE));
        digest[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn overlaps(&self, span: &Span) -> bool {
        self.start < span.end && self.closed_at.is_none_or(|closed| closed >= span.start)
    }

    pub(super) fn raise(&mut self, code: Code) {
        if let Err(place) = self.codes.binary_search(&code) {
            self.codes.insert(place, code);
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.codes.first().map_or(Verdict::Warning, |code| code.verdict())
    }

    pub(crate) fn top_reason(&self) -> &str {
        match self.kind {
            IncidentKind::CrashLoop | IncidentKind::WorkersLost => "worker_lost",
            IncidentKind::GatewayDown
            | IncidentKind::Slow
            | IncidentKind::Stuck
            | IncidentKind::Substituted
            | IncidentKind::CacheMissed => self.kind.into(),
            IncidentKind::Errors | IncidentKind::Fallback | IncidentKind::Drift | IncidentKind::Rejected => {
                self.counts.top_reason().unwrap_or("unrecognized")
            }
        }
    }

    /// Says what is no longer called, for a model's incident that is unobserved. Its routes may be as busy as ever.
    pub(crate) fn what_is_not_called(&self) -> String {
        let model = self.model_id.as_deref().unwrap_or("an unnamed model");
        let names = |noun: &str, names: &[String]| {
            let plural = if names.len() == 1 { "" } else { "s" };
            format!("{noun}{plural} {}", listed(names.iter().map(String::as_str)))
        };
        let (what, is) = match self.deployments.len() {
            n if n == 0 || self.codes.contains(&Code::ModelFailing) => (model.into(), "is"),
            n => (
                format!("{} of {model}", names("deployment", &self.deployments)),
                if n == 1 { "is" } else { "are" },
            ),
        };
        // If it is the routes that went quiet, others may still call the model.
        let is_of_routes =
            !self.routes.is_empty() && self.codes.iter().any(|code| code.topic() == Topic::Requests);
        let routes = is_of_routes.then(|| format!(" on {}", names("route", &self.routes)));
        format!("{what} {is} no longer called{}", routes.unwrap_or_default())
    }

    /// The other models that answered, busiest first.
    pub(crate) fn fell_back_to(&self) -> Vec<&str> {
        commonest_first(&self.counts.fallbacks_by_model)
    }
}

impl IncidentCounts {
    pub(super) fn merge(&mut self, other: &Self) {
        self.fallbacks += other.fallbacks;
        self.unanswered += other.unanswered;
        self.rejected += other.rejected;
        self.answers += other.answers;
        self.add_cost(other.fallback_cost);
        add_counts(&mut self.fallbacks_by_model, &other.fallbacks_by_model);
        add_counts(&mut self.fallbacks_by_reason, &other.fallbacks_by_reason);
        add_counts(&mut self.unanswered_by_reason, &other.unanswered_by_reason);
        add_counts(&mut self.fallback_steps_by_model, &other.fallback_steps_by_model);
    }

    pub(crate) fn fallback_steps(&self) -> i64 {
        self.fallback_steps_by_model.values().sum()
    }

    pub(super) fn add_cost(&mut self, cost: Option<i64>) {
        self.fallback_cost = self.fallback_cost.into_iter().chain(cost).reduce(i64::saturating_add);
    }

    /// The commonest reason of the errors, unless what became of the requests outnumbers those tenfold.
    pub(crate) fn top_reason(&self) -> Option<&str> {
        let reasons = match self.fallbacks.max(self.unanswered) {
            most if most <= OVERWHELMING * self.errors => &self.errors_by_reason,
            most if most == self.fallbacks => &self.fallbacks_by_reason,
            _ => &self.unanswered_by_reason,
        };
        commonest_first(reasons).first().copied()
    }
}

pub(super) fn count(counts: &mut BTreeMap<String, i64>, name: &str, n: i64) {
    match counts.get_mut(name) {
        Some(sum) => *sum += n,
        None => drop(counts.insert(name.into(), n)),
    }
}

pub(super) fn add_counts<K: Clone + Ord>(sums: &mut BTreeMap<K, i64>, more: &BTreeMap<K, i64>) {
    more.iter().for_each(|(key, n)| *sums.entry(key.clone()).or_default() += n);
}

pub(super) fn commonest<K>(counts: &BTreeMap<K, i64>) -> Option<&K> {
    counts.iter().min_by_key(|(_, n)| Reverse(**n)).map(|(key, _)| key)
}

pub(crate) fn commonest_first(counts: &BTreeMap<String, i64>) -> Vec<&str> {
    let mut names: Vec<_> = counts.keys().map(String::as_str).collect();
    names.sort_by_key(|name| Reverse(counts[*name]));
    names
}
