//! Compares the configured chains with those that live workers announced.

use std::collections::BTreeSet;

use super::report::DeepReport;
use crate::clock::Micros;
use crate::event::{ModelChain, Routing};
use crate::store::WorkerRun;
use crate::text::words::{counted, listed};
use crate::verdict::{ROLLOUT, Warning, WarningCode as Code};

/// Workers that differ are only a notice while others are taking over from them.
pub(super) fn assess_drift(report: &mut DeepReport, configured: &Routing, live: &[&WorkerRun], now: Micros) {
    let differs = |run: &&WorkerRun| !differences(configured, &[run], now).is_empty();
    let (old, new): (Vec<_>, Vec<_>) =
        live.iter().copied().filter(|run| !run.routing.is_empty()).partition(differs);
    let began = new.iter().map(|run| run.announced).min().filter(|&began| now - began < ROLLOUT);
    let is_rollout = began.is_some_and(|began| old.iter().all(|run| run.announced < began));
    for warning in differences(configured, &old, now) {
        if is_rollout { report.notice(warning) } else { report.warn(warning) }
    }
}

/// Gives one warning for the default chain, and one for each route, that some of these workers have otherwise.
fn differences(configured: &Routing, live: &[&WorkerRun], since: Micros) -> Vec<Warning> {
    let others: Vec<_> = live.iter().map(|run| &*run.routing).filter(|&other| other != configured).collect();
    if others.is_empty() {
        return Vec::new();
    }
    let defaults = others.iter().filter_map(|other| other.chain()).map(Some);
    let default = configured.chain().and_then(|chain| compare(None, Some(chain), defaults, since));

    // With no route in common, one side names none, or names them by another scheme.
    let shares_a_route =
        |other: &&Routing| other.routes().keys().any(|name| configured.routes().contains_key(name));
    let others: Vec<_> = others.into_iter().filter(shares_a_route).collect();
    let all = others.iter().flat_map(|other| other.routes().keys().chain(configured.routes().keys()));
    let routes = all.collect::<BTreeSet<_>>().into_iter().filter_map(|name| {
        let announced = others.iter().map(|other| other.routes().get(name));
        compare(Some(name), configured.routes().get(name), announced, since)
    });
    let mut warnings: Vec<_> = routes.collect();
    // The default chain is usually that of a route too.
    let is_told = |warning: &Warning| {
        warning.route.as_ref().and_then(|name| configured.routes().get(name)) == configured.chain()
    };
    if let Some(default) = default.filter(|_| !warnings.iter().any(is_told)) {
        warnings.insert(0, default);
    }
    warnings
}

fn compare<'a>(
    route: Option<&str>,
    configured: Option<&ModelChain>,
    announced: impl Iterator<Item = Option<&'a ModelChain>>,
    since: Micros,
) -> Option<Warning> {
    let differing: Vec<_> = announced.filter(|&chain| !agree(configured, chain)).collect();
    let model = configured.or(*differing.first()?).map(ModelChain::model_id);
    let found: BTreeSet<_> = differing.iter().map(|&chain| spell(chain)).collect();
    let subject = route.map_or("The default".into(), |route| format!("Route {route}"));
    let (workers, found) = (counted(differing.len() as i64, "live worker"), listed(found.into_iter()));
    let message =
        format!("{subject} is configured with {}, but with {found} on {workers}.", spell(configured));
    Some(Warning::new(Code::ConfigDrift, since, message).model(model).route(route))
}

/// Fallbacks that are left out are unknown, and so differ from none.
fn agree(one: Option<&ModelChain>, other: Option<&ModelChain>) -> bool {
    let Some((one, other)) = one.zip(other) else { return one.is_none() && other.is_none() };
    let are_listed = one.lists_fallbacks() && other.lists_fallbacks();
    one.model_id() == other.model_id() && (!are_listed || one.fallbacks() == other.fallbacks())
}

fn spell(chain: Option<&ModelChain>) -> String {
    chain.map_or("no model".into(), |chain| chain.models().collect::<Vec<_>>().join(" then "))
}
