//! Says whether failed calls are the fault of a whole model, or of some of its deployments.

use super::alarms::{Alarm, Harmed, Weight};
use super::code::WarningCode as Code;
use super::detector::Trouble;
use super::subjects::{Deployment, Model, Owner, Subject, Subjects};
use super::thresholds::{LASTING, WORKING_SHARE};
use crate::clock::Micros;

/// How one deployment's failed calls compare with those of its model's others.
#[derive(Clone, Copy)]
enum Blame {
    /// Most of its calls fail, while the others answer.
    Failing(Trouble),
    /// Some of its calls fail, while most of the others are well.
    Flaky(Trouble),
    /// Some of its calls fail, but it does not stand out.
    Shared,
    None,
}

impl Subjects {
    /// The alarms of a model's failed calls. The model is named for those that no deployment explains.
    pub(super) fn failure_alarms(&self, index: usize, harmed: &Harmed<'_>) -> Vec<Alarm> {
        let (model, whole) = (&self.models[index], Subject::Model(index));
        let most = model.calls.most.trouble();
        if let Some(trouble) = most.filter(|_| model.is_down()) {
            return vec![Alarm::new(Code::ModelFailing, whole, trouble)];
        }
        let siblings = Siblings::of(model);
        let blames: Vec<_> = model
            .deployments
            .iter()
            .map(|(name, deployment)| siblings.blame(model, name, deployment))
            .collect();
        let of_deployments = blames.iter().enumerate().filter_map(|(deployment, blame)| {
            let subject = Subject::Deployment { model: index, deployment };
            match *blame {
                Blame::Failing(trouble) => Some(Alarm::new(Code::DeploymentFailing, subject, trouble)),
                Blame::Flaky(trouble) => Some(self.lesser(Code::DeploymentFailing, subject, trouble, harmed)),
                Blame::Shared | Blame::None => None,
            }
        });
        let mut alarms: Vec<_> = of_deployments.collect();

        // A deployment that is no longer called explains nothing of the present.
        let is_explained = |most: &Trouble| {
            blames
                .iter()
                .any(|blame| matches!(blame, Blame::Failing(own) if !own.is_unobserved || most.is_unobserved))
        };
        if let Some(trouble) = most.filter(|most| !is_explained(most)) {
            let code = if trouble.is_total { Code::ModelFailing } else { Code::ModelDegraded };
            alarms.push(Alarm::new(code, whole, trouble));
        } else if let Some(trouble) = model.calls.some.trouble()
            && (alarms.is_empty() || blames.iter().any(|blame| matches!(blame, Blame::Shared)))
        {
            alarms.push(self.lesser(Code::ModelDegraded, whole, trouble, harmed));
        }
        // The blame can shift with no new error, and what a closed incident has told is no news.
        for alarm in alarms.iter_mut().filter(|alarm| alarm.trouble.stretch.end < model.told_until) {
            alarm.weight = Weight::Notice;
        }
        alarms
    }

    /// A share of failed calls is only a notice, unless a route is harmed through it at the same time.
    fn lesser(&self, code: Code, subject: Subject, trouble: Trouble, harmed: &Harmed<'_>) -> Alarm {
        let mut routes = self.routes_through(subject).filter_map(|key| harmed.get(key.as_str()));
        let route = routes.find(|route| {
            !trouble.is_unobserved
                && trouble.stretch.end + LASTING >= route.since
                && self.routes[route.index].incident != Some(Owner::Gateway)
        });
        let weight = route.map_or(Weight::Notice, |route| Weight::CauseOf(route.index));
        Alarm { weight, ..Alarm::new(code, subject, trouble) }
    }
}

/// How the deployments of one model compare.
struct Siblings {
    /// Since when one has had no error. Only those count whose last call was answered.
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
            called.clone().map(|calls| calls.some.well_since().unwrap_or(Micros::MAX)).collect();
        well.sort_unstable();
        let working = called.filter(|calls| calls.most.recent.share() < WORKING_SHARE);
        Self {
            faultless_since: all
                .filter(|calls| calls.most.last_good > 0 && calls.most.streak.is_none())
                .map(|calls| calls.last_error)
                .min(),
            working_since: working.filter_map(|calls| calls.most.well_since()).min(),
            mostly_well_since: well.get(well.len().saturating_sub(1) / 2).copied(),
        }
    }

    fn blame(&self, model: &Model, name: &str, deployment: &Deployment) -> Blame {
        let failing =
            deployment.calls.most.trouble().filter(|trouble| self.fails_alone(model, deployment, trouble));
        let is_flaky = |trouble| model.calls.most.trouble().is_none() && self.are_mostly_well(&trouble);
        match (failing, deployment.calls.some.trouble()) {
            (Some(trouble), _) if !name.is_empty() => Blame::Failing(trouble),
            (_, Some(trouble)) if !name.is_empty() && is_flaky(trouble) => Blame::Flaky(trouble),
            (_, Some(_)) => Blame::Shared,
            (_, None) => Blame::None,
        }
    }

    /// Whether a deployment fails by itself, rather than with its whole model.
    fn fails_alone(&self, model: &Model, deployment: &Deployment, trouble: &Trouble) -> bool {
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
