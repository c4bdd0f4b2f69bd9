//! Narrows the deep report to one route.

use super::report::{DeepReport, Status};
use crate::event::{ModelChain, Routing};
use crate::verdict::{Topic, Verdict, Warning, WarningCode as Code};

/// `whole` must have all its warnings. `usual_model` is the one that the route's requests are meant for.
/// Returns `None` if the route is neither configured nor has had any request.
pub(super) fn narrow(
    whole: &DeepReport,
    route: &str,
    routing: Option<&Routing>,
    usual_model: Option<&str>,
) -> Option<DeepReport> {
    let default = routing.and_then(Routing::chain);
    let seen = usual_model.map(|model| match default {
        Some(default) if model.is_empty() || model == default.model_id() => default.clone(),
        _ => ModelChain::new(model),
    });
    let announced = routing.and_then(|routing| routing.routes().get(route));
    let chain = announced.or(seen.as_ref());
    // A gateway that is down or cannot be read says nothing of its routes, and that is the news.
    let is_read = whole
        .warnings
        .iter()
        .chain(&whole.notices)
        .all(|warning| !Code::HIDING_EVENTS.contains(&warning.code));
    if chain.is_none() && routing.is_some() && is_read {
        return None;
    }
    let concerns = |warning: &&Warning| {
        let is_of_requests = warning.code.topic() == Topic::Requests;
        let is_of_some_routes =
            is_of_requests || warning.code == Code::ConfigDrift || warning.deployment.is_some();
        let mut named = warning.route.iter().chain(&warning.routes).peekable();
        match (named.peek().is_some(), &warning.model_id) {
            _ if named.any(|named| named == route) => true,
            (true, _) if is_of_some_routes => false,
            (names_others, None) => !names_others,
            _ if warning.code == Code::ConfigDrift => chain == default,
            (_, Some(model)) if is_of_requests => chain.is_some_and(|chain| chain.model_id() == model),
            (_, Some(model)) => chain.is_some_and(|chain| chain.models().any(|id| id == model)),
        }
    };
    let mut report = DeepReport {
        status: Status::Ok,
        verdict: Verdict::Ok,
        route: Some(route.into()),
        warnings: Vec::new(),
        notices: whole.notices.iter().filter(concerns).cloned().collect(),
        ..whole.clone()
    };
    report.set_chain(chain);
    whole.warnings.iter().filter(concerns).for_each(|warning| report.warn(warning.clone()));
    report.workers.model_ids.retain(|_| chain == default);
    Some(report)
}
