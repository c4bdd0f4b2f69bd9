//! What is worth knowing though no rule has raised it.

use super::code::WarningCode as Code;
use super::defaults::Defaults;
use super::incident::DRIFT;
use super::message::{fallback_name, named, time};
use super::review::is_announced;
use super::subjects::{Route, Subjects, route_name};
use super::thresholds::{IDLE, IDLE_WHEN_UNUSED, NEW_USUAL, RECENT_EVENTS, TIMES_LONGER};
use super::usual::{Measure, is_same_model};
use super::warning::Warning;
use crate::clock::Micros;
use crate::text::words::length;

impl Subjects {
    pub(super) fn notices(&self, now: Micros, defaults: &Defaults) -> Vec<Warning> {
        let mut notices = Vec::new();
        for (key, route) in &self.routes {
            let is_announced = || is_announced(now, key, &route.model, defaults);
            let found = [
                last_fallback(route, is_announced, now),
                no_traffic(route_name(key), route, is_announced, defaults, now),
            ];
            notices.extend(
                found
                    .into_iter()
                    .flatten()
                    .map(|notice| notice.model(named(&route.model)).route(route_name(key))),
            );
        }
        for (name, model) in &self.models {
            let served = model
                .deployments
                .values()
                .filter_map(|deployment| deployment.usual.get(&Measure::Served)?.newcomer.as_deref());
            let mut builds =
                served.filter(|new| now - new.since < NEW_USUAL && is_same_model(&new.name, &new.replaces));
            notices.extend(builds.next().map(|new| {
                let message = format!(
                    "Since {}, {name} is answered by {} in place of {}.",
                    time(new.since, now),
                    new.name,
                    new.replaces
                );
                Warning::new(Code::ModelSubstituted, new.since, message).model(name.as_str())
            }));
        }
        notices
    }
}

fn last_fallback(route: &Route, is_announced: impl Fn() -> bool, now: Micros) -> Option<Warning> {
    let at = route.last_fallback.as_ref()?.at;
    let is_last = at > route.fallen_back.last_good && route.drift().is_none();
    (is_last && (now - at < IDLE || is_announced())).then(|| {
        let who = named(&route.model).unwrap_or("the default model");
        let reason =
            Some(&*route.why_fallen_back.word).filter(|word| *word != DRIFT).unwrap_or("no reason given");
        let message = format!(
            "The last request for {who}, at {}, was answered by {} ({reason}).",
            time(at, now),
            fallback_name(route)
        );
        Warning::new(Code::RoutingDrift, at, message)
    })
}

fn no_traffic(
    name: Option<&str>,
    route: &Route,
    is_announced: impl Fn() -> bool,
    defaults: &Defaults,
    now: Micros,
) -> Option<Warning> {
    let last = route.last_request();
    let is_seldom_idle = route.first_request > 0
        && route.answers >= RECENT_EVENTS as i64
        && last - route.first_request >= IDLE;
    let is_idle = now - last > TIMES_LONGER * route.longest_gap.max(IDLE_WHEN_UNUSED);
    (is_seldom_idle && is_idle && (defaults.is_empty() || is_announced())).then(|| {
        let whose = name.map_or_else(
            || named(&route.model).unwrap_or("The gateway").into(),
            |name| format!("Route {name}"),
        );
        let message =
            format!("{whose} has had no request for {}, which is far longer than usual.", length(now - last));
        Warning::new(Code::NoTraffic, last, message)
    })
}
