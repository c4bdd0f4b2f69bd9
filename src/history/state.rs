//! How a route, model or deployment stands now. No period's counts have a part in that.

use std::collections::BTreeMap;

use serde::Serialize;

use super::scan::{Scan, Source};
use super::subject::Subject;
use crate::clock::Micros;
use crate::event::Kind;
use crate::health::{DeepReport, Warning};
use crate::verdict::{IncidentKind, Topic, WarningCode as Code};

/// The worst state comes first. Those before `Unknown` come from the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum SubjectState {
    Failing,
    Degraded,
    Rejecting,
    Drifting,
    Stuck,
    Slow,
    Substituted,
    Uncached,
    /// It has only had failures lately, too few to say more.
    Unknown,
    /// It has answered lately.
    Ok,
    Idle,
}

/// A subject's newest events, however old.
#[derive(Clone, Copy, Default)]
pub(super) struct Latest<'a> {
    pub answer: Option<Micros>,
    /// The newest error, with its reason.
    pub error: Option<(Micros, Option<&'a str>)>,
    unanswered: Option<Micros>,
    pub provider: Option<&'a str>,
}

pub(super) struct States<'a> {
    pub verdict: &'a DeepReport,
    pub latest: BTreeMap<Subject<'a>, Latest<'a>>,
    /// An event from this time on counts as recent.
    since: Micros,
}

impl<'a> States<'a> {
    pub(super) fn new(scan: &'a Scan<'_>, verdict: &'a DeepReport, since: Micros, now: Micros) -> Self {
        let mut subjects = BTreeMap::<_, Latest>::new();
        for series in scan.series.values() {
            let (key, Some(newest)) = (&series.key, series.newest.up_to(now).next()) else { continue };
            for subject in Subject::of(&Source { index: 0, series: series.id, key, meant: None }) {
                let latest = subjects.entry(subject).or_default();
                latest.provider = latest.provider.max(key.provider.as_deref());
                match key.kind {
                    Kind::Decision => latest.answer = latest.answer.max(Some(newest)),
                    Kind::Error => latest.error = latest.error.max(Some((newest, key.reason.as_deref()))),
                    Kind::Unanswered => latest.unanswered = latest.unanswered.max(Some(newest)),
                }
            }
        }
        Self { verdict, latest: subjects, since }
    }

    /// Goes by the warnings that name a subject, muted or not, and otherwise by its latest events.
    pub(super) fn of(&self, subject: Subject<'_>) -> SubjectState {
        let holds = |notice: &&Warning| {
            notice.muted_until.is_some() || notice.code == Code::ModelDegraded && !subject.is_of_requests()
        };
        let warnings = self.verdict.warnings.iter().chain(self.verdict.notices.iter().filter(holds));
        let codes = warnings.filter(|warning| subject.is_named_by(warning)).map(|warning| warning.code);
        let has_failing_calls =
            |code| matches!(code, Code::ModelFailing | Code::ModelDegraded | Code::DeploymentFailing);
        let warned = codes.clone().filter_map(|code| subject.state_under(code)).min();
        let warned =
            warned.or_else(|| codes.clone().any(has_failing_calls).then_some(SubjectState::Degraded));

        let latest = self.latest.get(&subject).copied().unwrap_or_default();
        let is_recent = |at: Option<Micros>| at.is_some_and(|at| at >= self.since);
        let is_down = || self.verdict.warnings.iter().any(|warning| warning.code == Code::GatewayDown);
        match warned {
            Some(state) => state,
            // That it answered earlier says nothing while no worker runs.
            None if is_recent(latest.answer) && is_down() => SubjectState::Unknown,
            None if is_recent(latest.answer) => SubjectState::Ok,
            None if is_recent(latest.error.map(|(at, _)| at).max(latest.unanswered)) => SubjectState::Unknown,
            None => SubjectState::Idle,
        }
    }
}

impl Subject<'_> {
    fn is_named_by(self, warning: &Warning) -> bool {
        let Warning { route, routes, model_id, deployment, .. } = warning;
        match self {
            Self::Gateway => true,
            Self::Route(name) => route.as_deref() == Some(name) || routes.iter().any(|route| route == name),
            Self::Model(model) => model_id.as_deref() == Some(model),
            Self::Deployment(model, name) => {
                model_id.as_deref() == Some(model) && deployment.as_deref().is_none_or(|named| named == name)
            }
        }
    }

    /// A route is failing only when its clients get nothing, whatever its models do.
    fn state_under(self, code: Code) -> Option<SubjectState> {
        let (is_route, is_deployment) = (self.is_of_requests(), matches!(self, Self::Deployment(..)));
        let is_down = code == Code::ModelFailing || code == Code::DeploymentFailing && is_deployment;
        Some(match code.incident_kind()? {
            IncidentKind::Errors => match code.topic() {
                _ if code == Code::Outage => SubjectState::Failing,
                Topic::Requests if is_route => SubjectState::Degraded,
                Topic::Calls if !is_route && is_down => SubjectState::Failing,
                Topic::Calls if !is_route => SubjectState::Degraded,
                Topic::Requests | Topic::Calls | Topic::Model | Topic::Worker | Topic::Gateway => {
                    return None;
                }
            },
            IncidentKind::Fallback | IncidentKind::Drift if is_deployment => return None,
            IncidentKind::Fallback | IncidentKind::Drift => SubjectState::Drifting,
            IncidentKind::Rejected => SubjectState::Rejecting,
            IncidentKind::Stuck => SubjectState::Stuck,
            IncidentKind::Slow => SubjectState::Slow,
            IncidentKind::Substituted => SubjectState::Substituted,
            IncidentKind::CacheMissed => SubjectState::Uncached,
            IncidentKind::CrashLoop | IncidentKind::WorkersLost | IncidentKind::GatewayDown => return None,
        })
    }
}
