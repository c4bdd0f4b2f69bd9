//! Says an alarm in a sentence or two: what is wrong, how much, since when and why.

use std::collections::BTreeSet;

use super::alarms::Alarm;
use super::code::WarningCode as Code;
use super::incident::DRIFT;
use super::stretch::Stretch;
use super::stuck::micros;
use super::subjects::{Calls, MAX_ROUTES, Owner, Route, Subject, Subjects, name_of, route_name};
use super::thresholds::CALM;
use super::usual::{Measure, Usual, milliseconds};
use super::warning::Warning;
use super::why::{PINNED_REASON, Why, is_of_the_gateway, is_telling, is_vague};
use crate::clock::{HOUR, MINUTE, Micros, utc};
use crate::event::{GatewayReason, UNAVAILABLE};
use crate::text::words::{counted, latency, length, percent};

/// A time, as short as it can be without doubt.
pub(super) fn time(at: Micros, now: Micros) -> String {
    utc(at).format(if (now - at).abs() < 12 * HOUR { "%H:%M UTC" } else { "%Y-%m-%d %H:%M UTC" }).to_string()
}

pub(super) fn named(name: &str) -> Option<&str> {
    Some(name).filter(|name| !name.is_empty())
}

/// Gives the size of a fault, as in `31% of 420 calls since 14:02 UTC`.
fn size(stretch: &Stretch, noun: &str, now: Micros) -> String {
    let all = stretch.events().max(1);
    format!(
        "{} of {} since {}",
        percent(stretch.bad.max(1), all),
        counted(all, noun),
        time(stretch.since, now)
    )
}

/// The time of the last failure, where that says more than the time of the first.
fn last(stretch: &Stretch, now: Micros) -> String {
    if stretch.end / MINUTE == stretch.since / MINUTE {
        String::new()
    } else {
        format!(", the last at {}", time(stretch.end, now))
    }
}

fn failed(stretch: &Stretch, noun: &str, word: &str, now: Micros) -> String {
    format!("{} failed ({word}){}", size(stretch, noun, now), last(stretch, now))
}

/// What the words for a fault outside any provider mean, and what to do about it.
fn explanation(word: &str) -> &'static str {
    match word.parse() {
        Ok(GatewayReason::Gateway) => " The gateway itself failed them, and no model is to blame.",
        Ok(GatewayReason::Abandoned) => {
            " Their clients gave up waiting, and no call to a provider is to blame."
        }
        Ok(GatewayReason::UnknownRoute) => " The route was removed, but clients still ask for it.",
        Ok(GatewayReason::Budget) => " The budget of every deployment is spent, so no call was made.",
        Err(_) if word == UNAVAILABLE => " No deployment was available, so no call was made.",
        Err(_) if word == PINNED_REASON => {
            " Their conversations are pinned there, and stay so until /new is sent in each."
        }
        Ok(GatewayReason::Refused) | Err(_) => "",
    }
}

pub(super) fn warning(alarm: &Alarm, subjects: &Subjects, now: Micros) -> Warning {
    let blank = Warning::new(alarm.code, alarm.trouble.stretch.since, "");
    let mut warning = match alarm.subject {
        Subject::Worker(worker) => of_worker(alarm, worker, subjects, blank, now),
        Subject::Route(route) => of_route(alarm, route, subjects, blank, now),
        Subject::Model(model) => of_model(alarm, model, None, subjects, blank, now),
        Subject::Deployment { model, deployment } => {
            of_model(alarm, model, Some(deployment), subjects, blank, now)
        }
    };
    warning.seems_over = alarm.trouble.ends_at.is_some();
    warning.resets_at.take_if(|reset| *reset <= utc(now));
    if alarm.trouble.is_unobserved {
        warning.message += " It is no longer called.";
    } else if let Some(reset) = warning.resets_at {
        warning.message += &format!(" The limit resets at {}.", time(reset.timestamp_micros(), now));
    }
    // A relapse stays for up to two hours, and must not read as if it still failed.
    let is_calm = now - alarm.trouble.stretch.end >= CALM[1] && !alarm.trouble.is_unobserved;
    if let Some(end) = alarm.trouble.ends_at.filter(|_| is_calm) {
        warning.message += &format!(
            " It seems to be over, but stays until {} because it keeps coming back.",
            time(end, now)
        );
    }
    warning
}

fn of_worker(alarm: &Alarm, index: usize, subjects: &Subjects, mut warning: Warning, now: Micros) -> Warning {
    let (name, stretch) = (name_of(&subjects.peers.workers, index), &alarm.trouble.stretch);
    let (noun, field) = match subjects.peers.are_hosts {
        true => ("Host", &mut warning.host),
        false => ("Worker", &mut warning.worker),
    };
    *field = Some(name.into());
    let (since, last) = (time(stretch.since, now), last(stretch, now));
    let share = if stretch.is_total() { "Practically all" } else { "Most" };
    let message = format!(
        "{noun} {name} is failing while the others answer. {share} of its calls since {since} failed{last}."
    );
    Warning { message, ..warning }
}

fn of_route(alarm: &Alarm, index: usize, subjects: &Subjects, mut warning: Warning, now: Micros) -> Warning {
    let (route, name) = (&subjects.routes[index], route_name(name_of(&subjects.routes, index)));
    let is_lost = matches!(alarm.code, Code::Outage | Code::RequestsLost);
    let of_gateway = route.incident == Some(Owner::Gateway) && route.was_warned_of;
    let blames_model = !(is_lost && is_of_the_gateway(&route.why_lost.word)
        || of_gateway && subjects.owner_of(index, alarm.code) == Owner::Gateway);
    let model = named(&route.model).filter(|_| blames_model);
    let whose = name.map_or_else(|| model.unwrap_or("The gateway").into(), |name| format!("Route {name}"));
    let stretch = &alarm.trouble.stretch;
    let why = match alarm.code {
        Code::RoutingDrift => &route.why_fallen_back,
        Code::RequestsRejected => &route.why_rejected,
        _ => &route.why_lost,
    };
    let word = telling(why, &route.why_errors);
    let mut message = match (alarm.code, &route.lost.streak) {
        (Code::Outage, Some(streak)) if streak.requests == 0 => {
            let calls = Stretch { bad: streak.tries, ..streak.stretch };
            format!("{whose} gets no answers: {}.", failed(&calls, "call", &route.why_errors.word, now))
        }
        (Code::Outage, Some(streak)) => {
            warning.since = utc(streak.stretch.since);
            format!("{whose} gets no answers: {}.", failed(&streak.stretch, "request", word, now))
        }
        (Code::RoutingDrift, _) => {
            let reason = if word == DRIFT { "no reason given" } else { word };
            let (requests, other) = (size(stretch, "request", now), fallback_name(route));
            format!("{whose} is falling back: {requests} went to {other} ({reason}){}.", last(stretch, now))
        }
        (Code::RequestsRejected, _) if word.parse() == Ok(GatewayReason::Refused) => {
            format!(
                "{whose} refused {} by a rule of the gateway, such as a budget.",
                size(stretch, "request", now)
            )
        }
        (Code::RequestsRejected, _) => {
            format!("{whose} refused {} as invalid.", size(stretch, "request", now))
        }
        _ => format!("{whose} is losing requests: {}.", failed(stretch, "request", word, now)),
    };
    message += explanation(word);
    if let Some(worker) =
        subjects.failing_worker().filter(|_| of_gateway && !blames_model && !is_of_the_gateway(word))
    {
        let noun = if subjects.peers.are_hosts { "host" } else { "worker" };
        message += &format!(" The cause is {noun} {}.", name_of(&subjects.peers.workers, worker));
    }
    let is_same_limit = [&*route.why_errors.word, UNAVAILABLE].contains(&word);
    let resets_at = why.resets_at.max(route.why_errors.resets_at.filter(|_| is_same_limit)).map(utc);
    Warning { message, resets_at, ..warning }.model(model).route(name)
}

/// The reason of what became of a route's requests, unless that of their errors tells more.
fn telling<'a>(requests: &'a Why, errors: &'a Why) -> &'a str {
    let is_better = requests.word.is_empty() || is_vague(&requests.word) && is_telling(&errors.word);
    if is_better { &errors.word } else { &requests.word }
}

/// Where a route's last fallback went. The same model is told apart by its deployment.
pub(super) fn fallback_name(route: &Route) -> String {
    let Some(fallback) = &route.last_fallback else { return "another model".into() };
    match fallback.deployment.as_ref().filter(|_| fallback.model == route.model) {
        Some(deployment) => format!("deployment {deployment} of {}", fallback.model),
        None => fallback.model.clone(),
    }
}

fn of_model(
    alarm: &Alarm,
    index: usize,
    place: Option<usize>,
    subjects: &Subjects,
    warning: Warning,
    now: Micros,
) -> Warning {
    let (model, name) = (&subjects.models[index], named(name_of(&subjects.models, index)));
    let mut deployment = place.and_then(|place| named(name_of(&model.deployments, place)));
    let who = name.unwrap_or("The gateway");
    let who = deployment.map_or(who.into(), |deployment| format!("Deployment {deployment} of {who}"));
    let Calls { why, most, .. } = place.map_or(&model.calls, |place| &model.deployments[place].calls);
    let mut routes: BTreeSet<_> = subjects.routes_through(alarm.subject).map(|key| route_name(key)).collect();
    let (stretch, mut resets_at) = (&alarm.trouble.stretch, None);
    let message = match (alarm.code, alarm.unusual) {
        (_, Some((measure, place))) => {
            unusual(&who, measure, &model.deployments[place].usual[&measure], stretch, now)
        }
        (Code::CallsStuck, _) => {
            let calls = model.stuck.calls();
            deployment = model.stuck.deployment();
            let since = time(stretch.since, now);
            match calls.clone().map(|calls| micros(calls.longest_ms)).max() {
                Some(longest) => {
                    routes = calls.clone().map(|calls| calls.route.as_deref()).collect();
                    let calls = counted(calls.map(|calls| i64::from(calls.calls)).sum(), "silent call");
                    format!("{who} has {calls}, the oldest for {}, since {since}.", length(longest))
                }
                None => {
                    let place = deployment.map(|name| format!(" on {name}")).unwrap_or_default();
                    format!("{who} had silent calls{place} from {since} on, and no answer there since.")
                }
            }
        }
        (code, None) => {
            resets_at = why.resets_at.map(utc);
            let state = if code == Code::ModelDegraded || most.trouble().is_none() && !alarm.trouble.is_total
            {
                "degraded"
            } else {
                "failing"
            };
            format!(
                "{who} is {state}: {}.",
                failed(&most.outage().unwrap_or(*stretch), "call", &why.word, now)
            )
        }
    };
    let route = only(&routes);
    // With routes left out, or unnamed ones, the list would say that the others are not concerned.
    let is_complete = routes.len() < MAX_ROUTES && route.is_none();
    let routes = routes.into_iter().flatten().filter(|_| is_complete).map(Into::into).collect();
    Warning { message, resets_at, routes, deployment: deployment.map(Into::into), ..warning }
        .model(name)
        .route(route)
}

fn unusual(who: &str, measure: Measure, usual: &Usual, stretch: &Stretch, now: Micros) -> String {
    let average = usual.averages().next().unwrap_or_default();
    let slow = |what: &str| {
        let [present, usual] = [usual.present, average].map(|average| latency(milliseconds(average.mean)));
        format!(
            "{who} is slow: {what} now takes {present}, where {usual} is usual. {} were slow.",
            size(stretch, "call", now)
        )
    };
    match (measure, usual.newcomer.as_deref()) {
        (Measure::FirstToken, _) => slow("the first token"),
        (Measure::Pace, _) => slow("an answer of 800 tokens"),
        (Measure::Duration, _) => slow("an answer"),
        (Measure::Cache, _) => {
            let (prompts, usual) =
                (size(stretch, "long prompt", now), percent((average.mean * 1000.0) as i64, 1000));
            format!("{who} misses the provider's cache: {prompts} missed it, where {usual} usually do.")
        }
        (Measure::Served, Some(newcomer)) => {
            let answers = size(stretch, "answer", now);
            format!(
                "{who} is answered by another model: {answers} came from {}, where {} is usual.",
                newcomer.name, newcomer.replaces
            )
        }
        (Measure::Served, None) => {
            format!("{who} is answered by another model than usual in {}.", size(stretch, "call", now))
        }
    }
}

/// The name that all have, if they have the same.
fn only<'a>(names: &BTreeSet<Option<&'a str>>) -> Option<&'a str> {
    names.first().copied().flatten().filter(|_| names.len() == 1)
}
