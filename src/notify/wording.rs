//! Says a change in the order that someone on call needs: what clients feel, how many and who, since when, the cause,
//! and a next step.

use indexmap::IndexSet;

use super::causes::{self, Failure};
use super::change::{Fault, Words};
use super::entry::{News, RELAPSE_SETTLES};
use super::situation::{OpenFault, Situation, is_critical};
use crate::clock::{DAY, MINUTE, Micros, SECOND};
use crate::text::time::Zone;
use crate::text::words::{counted, dollars, length, listed, number, percent};
use crate::verdict::{
    Cause, Incident, IncidentCounts, IncidentState, Warning, WarningCode as Code, commonest_first,
};

const MAX_CAUSES: usize = 3;
/// What clients feel leads a message, in this order. The rest follow by their gravity.
const FELT: [Code; 3] = [Code::WorkerFailing, Code::RequestsLost, Code::RoutingDrift];

/// Words a fault that goes on. One of `warnings` leads.
pub(super) fn going_on(warnings: &[&Warning], open: &OpenFault, now: Micros) -> Words {
    let (first, headline) = (leading(warnings), headline(warnings));
    let Some(incident) = open.incident.as_ref().filter(|incident| !incident.is_of_workers()) else {
        let messages = warnings.iter().map(|warning| warning.message.clone());
        return Words { headline, details: messages.chain(next_step(first.code, "")).collect() };
    };
    let mut causes = causes::present(incident, first);
    let step = next_step(first.code, causes.first().map_or(incident.top_reason(), |(_, spell)| &spell.word));
    // Where no call failed, the warning's own words say why.
    let failed = causes.first().map(|(cause, _)| cause.errors).filter(|&errors| errors > 0);
    causes.retain(|(cause, _)| cause.errors > 0);
    let summary =
        summary(first, incident, failed, now).unwrap_or_else(|| own_summary(first, incident, &headline, now));
    let alone =
        open.only_host.as_ref().map(|host| format!("That is on host {host}. The others cannot be seen."));
    let details = [Some(summary), alone, who(incident), cause_line(incident, &causes, Some(now)), step];
    Words { headline, details: details.into_iter().flatten().collect() }
}

/// How many requests were hit, and since when. It is `None` if the incident lacks what the warning is about, such as the
/// usual speed, the deployment that took over, or why no call was made.
fn summary(warning: &Warning, incident: &Incident, failed_calls: Option<i64>, now: Micros) -> Option<String> {
    let (failed, since) = (counted(failed_calls?, "call"), time(incident.start, now));
    let own_since = time(warning.since.timestamp_micros(), now);
    let is_same_model =
        incident.model_id.iter().any(|model| incident.counts.fallbacks_by_model.contains_key(model));
    Some(match (warning.code, harm(incident, " so far")) {
        (Code::RoutingDrift, _) if is_same_model => return None,
        (code @ (Code::Outage | Code::ModelFailing), Some(harm)) if own_since != since => {
            let what = if code == Code::Outage { "request" } else { "call to it" };
            format!("Practically every {what} has failed since {own_since}. In all since {since}, {harm}.")
        }
        (Code::Outage | Code::RequestsLost | Code::RoutingDrift, Some(harm))
        | (Code::ModelFailing | Code::DeploymentFailing, Some(harm)) => format!("Since {since}, {harm}."),
        (Code::ModelFailing | Code::DeploymentFailing, None) => {
            format!("Since {since}, {failed} failed, and no client is known to be affected.")
        }
        _ => return None,
    })
}

/// A warning's own message, without a start that repeats the headline, and with the harm that it leaves out.
fn own_summary(warning: &Warning, incident: &Incident, headline: &str, now: Micros) -> String {
    let rest = warning.message.split_once(": ").filter(|(start, _)| start.eq_ignore_ascii_case(headline));
    let IncidentCounts { fallbacks, unanswered, fallback_cost, .. } = incident.counts;
    let more = match warning.code {
        Code::Outage | Code::RequestsLost if fallbacks + incident.counts.fallback_steps() == 0 => None,
        Code::RoutingDrift if unanswered == 0 => {
            fallback_cost.map(|cost| format!(" They have cost {} so far.", dollars(cost)))
        }
        _ => harm(incident, " so far").map(|harm| format!(" Since {}, {harm}.", time(incident.start, now))),
    };
    format!("{}{}", rest.map_or(&*warning.message, |(_, rest)| rest), more.unwrap_or_default())
}

/// Why the target hears of a fault now, or will not hear of its next change at once.
pub(super) fn remark(news: Option<News>, is_repeated: bool) -> Option<String> {
    Some(match news {
        Some(News::Critical) if is_repeated => {
            format!(
                "It keeps coming back, so a further relapse is told once it has lasted {}.",
                length(RELAPSE_SETTLES)
            )
        }
        Some(News::Opened) if is_repeated => {
            "It came back within a day, so its end may be told some hours late.".into()
        }
        Some(News::Eased) => "Its other routes get answers again.".into(),
        Some(News::Unmuted) => "Its mute has ended.".into(),
        None => "This is a daily reminder.".into(),
        Some(News::Critical | News::Opened | News::Spread | News::Ended | News::Missed) => return None,
    })
}

/// Words the end of a critical warning at `at`, while its incident is open. Unless that `seems_over`, more will follow.
pub(super) fn eased(told: &Fault, open: &OpenFault, seems_over: bool, at: Micros, now: Micros) -> Words {
    let (incident, since) = (open.incident.as_ref(), told.since.timestamp_micros());
    let (start, end) = match incident {
        Some(Incident { gaps, .. }) if let Some(gap) = gaps.last() => (gap.start, gap.end),
        Some(incident) if seems_over => (since, incident.end.min(at).max(since)),
        _ => (since, at),
    };
    let mut details = vec![format!("It was down for {}, {}.", lasted(end - start), period(start, end, now))];
    if let Some(incident) = incident.filter(|_| seems_over) {
        let began = time(incident.start, now);
        let began = if began == time(start, now) { String::new() } else { format!(" since {began}") };
        details.extend(harm(incident, "").map(|harm| format!("In all{began}, {harm}.")));
        // A few answers in a row cannot show that no request is lost any more.
        details.push("You will be told if requests keep failing.".into());
    }
    let headline = match incident {
        Some(incident) if incident.is_of_workers() => "the gateway is running again".into(),
        _ => format!("{} gets answers again", name(told.route.as_deref(), told.model_id.as_deref())),
    };
    Words { headline, details }
}

/// Words an incident that has closed. The target has known of the fault since `opened_at`.
pub(super) fn ended(
    incident: &Incident,
    situation: &Situation,
    told: &Fault,
    opened_at: Micros,
    now: Micros,
) -> Words {
    if incident.is_of_workers() {
        return workers_ended(incident, now);
    }
    let (Incident { start, end, routes, deployments, .. }, harm) = (incident, harm(incident, ""));
    let are_routes_well = !routes.is_empty() && !routes.iter().any(|route| situation.harms(route));
    let whom = match (machine(&told.worker, &told.host), &deployments[..], &told.deployment) {
        // Routes also recover when a failing worker is only taken away.
        _ if harm.is_some() && are_routes_well => route_list(routes.iter().map(String::as_str).collect()),
        (Some(machine), ..) if incident.model_id.is_none() => machine,
        (_, [only], Some(_)) => format!("deployment {only} of {}", model(&told.model_id)),
        _ => name(None, incident.model_id.as_deref()),
    };
    let (lasted, when) = (lasted(end - start), period(*start, *end, now));
    let (headline, mut details) = match incident.state {
        IncidentState::Unobserved => {
            let quiet = match incident.model_id {
                Some(_) => incident.what_is_not_called(),
                None => format!("{whom} {} no longer called", verb(&whom, "is", "are")),
            };
            (
                format!("{quiet}, so nothing shows whether the fault is over"),
                vec![format!("It was seen for {lasted}, {when}.")],
            )
        }
        IncidentState::Recovered | IncidentState::Open => (
            format!("{whom} {} recovered", verb(&whom, "has", "have")),
            vec![format!("It lasted {lasted}, {when}.")],
        ),
    };
    if let Some(harm) = harm {
        details[0] += &format!(" In that time, {harm}.");
    }
    if opened_at < *start {
        details.push(format!("That was its last time. It had come and gone since {}.", time(opened_at, now)));
    }
    details.extend(who(incident).into_iter().chain(cause_line(incident, &causes::all(incident), None)));
    Words { headline, details }
}

fn workers_ended(incident: &Incident, now: Micros) -> Words {
    let mut details = Vec::new();
    if let (Some(first), Some(last)) = (incident.gaps.first(), incident.gaps.last()) {
        let down = lasted(incident.gaps.iter().map(|gap| gap.end - gap.start).sum());
        let in_all = if first == last { "" } else { " in all" };
        details.push(format!("It was down for {down}{in_all}, {}.", period(first.start, last.end, now)));
    }
    if incident.workers_lost > 0 {
        let lost = counted(incident.workers_lost as i64, "worker");
        details.push(format!("{lost} ended without a clean stop, the last at {}.", time(incident.end, now)));
    }
    let headline = match incident.state {
        IncidentState::Unobserved => "no more workers were lost for an hour, but none has started since",
        _ if incident.gaps.is_empty() => "the workers are back to normal",
        _ => "the gateway is running again",
    };
    Words { headline: headline.into(), details }
}

/// Words the end of a fault that had no incident. `was` is its last headline.
pub(super) fn resolved(was: &str, span: Micros) -> Words {
    Words { headline: format!("resolved: {was}"), details: vec![format!("It ended after {}.", lasted(span))] }
}

/// Words the end of a fault that a host told while it was cut off, and that its fleet does not have.
pub(super) fn not_of_fleet(was: &str) -> Words {
    Words {
        headline: format!("the fleet as a whole does not show that {was}"),
        details: vec![
            "One host told that while it could not see the others. It may still fail there.".into(),
        ],
    }
}

pub(super) fn lost_with_store(was: &str) -> Words {
    Words {
        headline: format!("it is no longer known whether {was}"),
        details: vec!["Its events were lost with the store.".into()],
    }
}

pub(super) fn leading<'a>(warnings: &[&'a Warning]) -> &'a Warning {
    let rank = |warning: &&Warning| {
        (!is_critical(warning), FELT.iter().position(|code| *code == warning.code).unwrap_or(FELT.len()))
    };
    warnings.iter().copied().min_by_key(rank).unwrap_or(warnings[0])
}

/// Says in one clause what clients feel. `warnings` must not be empty.
pub(super) fn headline(warnings: &[&Warning]) -> String {
    let first = leading(warnings);
    let alike = warnings.iter().filter(|warning| warning.code == first.code);
    let routes: IndexSet<_> = alike.filter_map(|warning| warning.route.as_deref()).collect();
    let route = if routes.is_empty() { name(None, first.model_id.as_deref()) } else { route_list(routes) };
    let (is, model) = (verb(&route, "is", "are"), model(&first.model_id));
    let place = first
        .deployment
        .as_ref()
        .map_or(model.into(), |deployment| format!("deployment {deployment} of {model}"));
    match first.code {
        Code::Outage => format!("{route} {} no answers", verb(&route, "gets", "get")),
        Code::RequestsLost => format!("{route} {is} losing requests"),
        Code::RoutingDrift => format!("{route} {is} falling back"),
        Code::RequestsRejected => format!("{route} {is} rejecting requests"),
        Code::NoTraffic => format!("{route} {is} idle"),
        Code::ModelFailing | Code::DeploymentFailing => format!("{place} is failing"),
        Code::ModelDegraded => format!("{place} is degraded"),
        Code::ModelSlow => format!("{place} is slow"),
        Code::CallsStuck => format!("calls to {place} are stuck"),
        Code::ModelSubstituted => format!("another model is answering for {place}"),
        Code::CacheMissed => format!("{place} is missing its prompt cache"),
        Code::WorkerFailing => {
            format!("{} is failing", machine(&first.worker, &first.host).unwrap_or("a worker".into()))
        }
        Code::GatewayDown => "the gateway is down".into(),
        Code::WorkerLost => first
            .host
            .as_ref()
            .map_or("a worker was lost".into(), |host| format!("host {host} lost a worker")),
        Code::NotWired => "the gateway's traffic is not being recorded".into(),
        Code::ConfigUnreadable => "the config cannot be read".into(),
        Code::NoDefaultModel => "no model is configured".into(),
        Code::ProviderUnknown | Code::FallbackProviderUnknown => {
            format!("the provider of {model} is unknown")
        }
        Code::ConfigDrift => "workers run other models than are configured".into(),
        Code::StoreUnavailable => "the health store cannot be read".into(),
        Code::HistoryIncomplete => "some history has not been judged yet".into(),
        Code::StoreStalled => "the health store cannot be written".into(),
        Code::StoreReset => "the health store was replaced".into(),
        Code::FleetUnreachable => "the fleet's database cannot be used".into(),
        Code::FleetGap => "some events of the fleet may be missing".into(),
        Code::NotifyFailing => "a notification target is failing".into(),
        Code::Sampled => "only a part of the traffic is counted".into(),
        Code::ErrorsCapped | Code::EventsShed | Code::DetailsPruned => {
            "some details of events are not kept".into()
        }
    }
}

/// What became of the requests, as a clause. `so_far` follows a cost.
fn harm(Incident { counts, model_id, .. }: &Incident, so_far: &str) -> Option<String> {
    let IncidentCounts { fallbacks, unanswered, rejected, answers, .. } = *counts;
    let (lost, all) = (unanswered - rejected, answers + fallbacks + unanswered);
    let size = |n| match counted(n, "request") {
        // The first and last minutes hold answers from before and after, so a share near all says little.
        requests if n * 2 < all => format!("{requests} ({})", percent(n, all)),
        requests => requests,
    };
    let cost = counts.fallback_cost.map(|cost| format!(" ({}{so_far})", dollars(cost))).unwrap_or_default();
    let steps = counts.fallback_steps();
    // Tool steps are told where no request ended on a fallback, since the cost is then theirs alone.
    let by_model = if fallbacks > 0 { &counts.fallbacks_by_model } else { &counts.fallback_steps_by_model };
    let models =
        commonest_first(by_model).into_iter().map(|other| match model_id.as_deref() == Some(other) {
            true => format!("another deployment of {other}"),
            false => other.into(),
        });
    let went = format!("went to {}{cost}", listed(models));
    let were = if lost == 1 { "was" } else { "were" };
    Some(match (lost, fallbacks, steps) {
        (..=0, 0, 0) => return None,
        (..=0, 0, _) => format!("{} {went}, and no request was lost", counted(steps, "tool step")),
        (..=0, ..) => format!("{} {went}, and none was lost", size(fallbacks)),
        (_, 0, 0) => format!("{} {were} lost", size(lost)),
        (_, 0, _) => format!("{} {were} lost, and {} {went}", size(lost), counted(steps, "tool step")),
        _ => format!("{} {were} lost, and {} {went}", size(lost), number(fallbacks)),
    })
}

fn who(incident: &Incident) -> Option<String> {
    let clients = commonest_first(&incident.clients).into_iter();
    let lists = [("Clients", listed(clients)), ("Hosts", listed(incident.hosts.iter().map(String::as_str)))];
    let sentences = lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(label, names)| format!("{label}: {names}."));
    Some(sentences.collect::<Vec<_>>().join(" ")).filter(|line| !line.is_empty())
}

/// Lists the causes in one sentence. `now` is given only while they last.
fn cause_line(incident: &Incident, causes: &[Failure<'_>], now: Option<Micros>) -> Option<String> {
    // An incident that an earlier release saved has only its errors.
    let whole =
        Cause { model_id: incident.model_id.clone(), word: incident.top_reason().into(), ..Cause::default() };
    let of_whole = Vec::from_iter(whole.spells().into_iter().map(|spell| (&whole, spell)));
    let causes = if incident.causes.is_empty() && incident.counts.errors > 0 { &of_whole } else { causes };
    let clause = |(cause, spell): &Failure<'_>| {
        let Cause { model_id, deployment, worker, host, .. } = cause;
        let is_named = |(other, _): &Failure<'_>| other.model_id == *model_id && other.deployment.is_some();
        let at = match deployment {
            Some(deployment) => format!(" at {deployment}"),
            None if model_id.is_some() && causes.iter().any(is_named) => " at other deployments".into(),
            None => String::new(),
        };
        let who = machine(worker, host).or(model_id.clone()).unwrap_or("the gateway".into());
        let what = match (spell.word.as_str(), now) {
            ("rate_limit", Some(_)) => "is rate limited".into(),
            ("rate_limit", None) => "was rate limited".into(),
            ("unavailable", None) => "had no deployment available".into(),
            (word, Some(_)) => format!("fails with {}", errors(word)),
            (word, None) => format!("failed with {}", errors(word)),
        };
        let status = spell.status().map(|status| format!(" ({status})")).unwrap_or_default();
        let reset = spell.resets_at.zip(now).filter(|(at, now)| at - now > MINUTE);
        let until = reset.map(|(at, now)| format!(" until {}", time(at, now))).unwrap_or_default();
        format!("{who}{at} {what}{status}{until}")
    };
    let mut clauses: Vec<_> = causes.iter().take(MAX_CAUSES).map(clause).collect();
    clauses.extend((causes.len() > MAX_CAUSES).then(|| format!("and {} more", causes.len() - MAX_CAUSES)));
    (!clauses.is_empty()).then(|| format!("Cause: {}.", clauses.join("; ")))
}

fn errors(word: &str) -> String {
    if word == "gateway" { "errors of its own".into() } else { format!("{word} errors") }
}

/// What a person can do about a cause with this word.
pub(super) fn remedy(word: &str) -> Option<&'static str> {
    Some(match word {
        "billing" | "quota_exhausted" => "check the balance and spending limit of that account",
        "authentication" | "invalid_credentials" => "check whether its key has expired or was revoked",
        "model_access" => "check that the model still exists, and that the key may use it",
        "budget" => "raise the budget in the gateway's config, or wait for it to reset",
        "unknown_route" => "put the route back into the gateway's config, or move its clients",
        "gateway" => "read the gateway's log, and check its database and guardrails",
        _ => return None,
    })
}

/// The next step goes by the word of the main cause, or else by the warning.
fn next_step(code: Code, word: &str) -> Option<String> {
    let step = remedy(word).or(match code {
        Code::WorkerFailing => Some("restart it, or take it out of the load balancer"),
        Code::WorkerLost => Some("look for a crash or an out-of-memory kill in the host's log"),
        Code::ConfigDrift => Some("restart the workers that run the old config"),
        Code::CacheMissed => Some("look for a recent change at the start of the prompts"),
        _ => None,
    });
    step.map(|step| format!("Next: {step}."))
}

fn name(route: Option<&str>, model: Option<&str>) -> String {
    route.map_or_else(|| model.unwrap_or("the gateway").into(), |route| format!("route {route}"))
}

fn model(model: &Option<String>) -> &str {
    model.as_deref().unwrap_or("the default model")
}

fn machine(worker: &Option<String>, host: &Option<String>) -> Option<String> {
    worker
        .as_ref()
        .map(|worker| format!("worker {worker}"))
        .or(host.as_ref().map(|host| format!("host {host}")))
}

fn route_list(routes: IndexSet<&str>) -> String {
    format!("route{} {}", if routes.len() == 1 { "" } else { "s" }, listed(routes.into_iter()))
}

fn verb<'a>(subject: &str, one: &'a str, several: &'a str) -> &'a str {
    if subject.starts_with("routes ") { several } else { one }
}

/// Writes a time in the host's zone. A host on UTC is seldom in its reader's zone, so that one is named.
fn time(at: Micros, now: Micros) -> String {
    let zone = Zone::at(now);
    let day = match zone.local(at).date_naive() == zone.local(now).date_naive() {
        true => "",
        false if (at - now).abs() < 6 * DAY => "%a ",
        false => "%F ",
    };
    zone.format(at, &format!("{day}%R{}", if zone.offset() == 0 { " UTC" } else { "" }))
}

fn lasted(span: Micros) -> String {
    if span < SECOND { "less than a second".into() } else { length(span) }
}

fn period(start: Micros, end: Micros, now: Micros) -> String {
    match (time(start, now), time(end, now)) {
        (start, end) if start == end => format!("at {start}"),
        (from, to) => {
            // The day and the zone are said once.
            let zone = Zone::at(now);
            let is_one_day = zone.local(start).date_naive() == zone.local(end).date_naive();
            let to = if is_one_day { time(end, end) } else { to };
            format!("from {} to {to}", from.trim_end_matches(" UTC"))
        }
    }
}
