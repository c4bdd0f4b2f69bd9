//! One incident in words: what clients got, then why, who was hit, and what it cost.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::clock::{MINUTE, Micros};
use crate::history::Report;
use crate::history::incident::ranking;
use crate::history::workers::{WorkerEvent, WorkerEventKind};
use crate::text::time::Zone;
use crate::text::words::{counted, dollars, length, listed, number, percent, visible};
use crate::verdict::{Cause, DRIFT, Incident, IncidentCounts, IncidentKind, IncidentState};

/// More workers' events than this around an incident are summed up.
const MAX_EVENTS: usize = 6;
const MAX_CAUSES: usize = 8;

/// A heading, and one or more lines.
pub(crate) struct Fact {
    pub heading: &'static str,
    pub lines: Vec<String>,
}

pub(crate) struct Story<'a> {
    report: &'a Report,
    incident: &'a Incident,
    zone: Zone,
    /// The time at which the incident had its state.
    judged_at: Micros,
}

impl Report {
    pub(crate) fn story<'a>(&'a self, incident: &'a Incident) -> Story<'a> {
        Story { report: self, incident, zone: self.zone, judged_at: self.judged_at }
    }

    /// The story of an incident that is open now, whatever the period.
    pub(super) fn story_now<'a>(&'a self, incident: &'a Incident) -> Story<'a> {
        Story { report: self, incident, zone: Zone::at(self.present), judged_at: self.present }
    }
}

impl Incident {
    /// Leads with the requests that were lost, unless those are only a few strays among fallbacks.
    pub(crate) fn headline(&self) -> String {
        let who = match &self.routes[..] {
            [] => "Clients".into(),
            [route] => format!("Route {}", visible(route)),
            routes => counted(routes.len() as i64, "route"),
        };
        let lost = counted(self.lost(), "request");
        let is_loss = self.lost() > 0 && (self.is_of_losses() || self.lost() >= self.counts.fallbacks);
        match (is_loss, self.causes.len()) {
            (false, ..=1) => self.title(),
            (false, causes) => {
                format!("{}, with {}", self.title(), counted(causes as i64 - 1, "other cause"))
            }
            (true, ..=1) => format!("{who} lost {lost}: {}", self.title()),
            (true, causes) => format!("{who} lost {lost}, from {causes} causes"),
        }
    }
}

impl Story<'_> {
    pub(crate) fn facts(&self) -> Vec<Fact> {
        let Incident { causes, counts, .. } = self.incident;
        let cost = counts.fallback_cost.map(|cost| format!("{} for the fallbacks' answers", dollars(cost)));
        let facts = [
            ("When", vec![self.when()]),
            ("Traffic", self.traffic()),
            ("Affects", Vec::from_iter(self.affected())),
            match causes.len() {
                0 => ("Errors", Vec::from_iter(self.errors())),
                1 => ("Cause", self.causes()),
                _ => ("Causes", self.causes()),
            },
            ("Clients", Vec::from_iter(self.clients())),
            ("Cost", Vec::from_iter(cost)),
            ("Recovery", Vec::from_iter(self.recovery())),
            ("Workers", self.workers()),
        ];
        let facts = facts.into_iter().filter(|(_, lines)| !lines.is_empty());
        facts.map(|(heading, lines)| Fact { heading, lines }).collect()
    }

    fn clock(&self) -> &'static str {
        if self.incident.exact_times { "%T" } else { "%R" }
    }

    fn time(&self, at: Micros) -> String {
        self.zone.beside(at, self.incident.start, self.clock())
    }

    fn when(&self) -> String {
        let (&Incident { start, exact_times, state, .. }, zone) = (self.incident, self.zone);
        let from = zone.format(start, &format!("%F {}", self.clock()));
        let end = self.incident.span(self.judged_at).end - 1;
        if state == IncidentState::Open {
            return format!("since {from} {zone} ({})", length(end - start));
        }
        let long = length(end - start + if exact_times { 0 } else { MINUTE });
        format!("{from} to {} {zone} ({long})", self.time(end))
    }

    fn affected(&self) -> Option<String> {
        let Incident { routes, deployments, hosts, .. } = self.incident;
        let deployments = if self.incident.is_of_deployments() { &deployments[..] } else { &[] };
        let lists = [("route", &routes[..]), ("deployment", deployments), ("host", &hosts[..])];
        let parts = lists.into_iter().filter(|(_, names)| !names.is_empty()).map(|(noun, names)| {
            let plural = if names.len() == 1 { "" } else { "s" };
            format!("{noun}{plural} {}", listed(names.iter().map(|name| visible(name))))
        });
        Some(parts.collect::<Vec<_>>().join("; ")).filter(|parts| !parts.is_empty())
    }

    fn traffic(&self) -> Vec<String> {
        if self.incident.is_of_workers() {
            let down = self.incident.downtime();
            let is_news = down > 0 && (self.incident.gaps.len() > 1 || !self.incident.is_gap());
            return Vec::from_iter(is_news.then(|| format!("no worker ran for {} in all", length(down))));
        }
        let counts = &self.incident.counts;
        let IncidentCounts { errors, fallbacks, unanswered, answers, .. } = *counts;
        let mut lines = Vec::new();
        if unanswered > 0 {
            let reasons = reasons(&counts.unanswered_by_reason);
            lines.push(format!("{} ({reasons})", counted(unanswered, "unanswered request")));
        }
        let sent = |by_model, noun| {
            let to = |(model, n)| format!("{} to {}", counted(n, noun), visible(model));
            listed(ranking(by_model).into_iter().map(to))
        };
        if fallbacks > 0 {
            let reasons = reasons(&counts.fallbacks_by_reason);
            lines.push(format!("{} ({reasons})", sent(&counts.fallbacks_by_model, "request")));
        }
        if counts.fallback_steps() > 0 {
            lines.push(sent(&counts.fallback_steps_by_model, "tool step"));
        } else if fallbacks == 0 && !self.report.knows_routing {
            return if lines.is_empty() { vec!["unknown".into()] } else { lines };
        } else if fallbacks == 0 && errors > 0 && (unanswered > 0 || answers < errors) {
            lines.push("no fallback answered".into());
        }
        // The first and last minutes hold answers from before and after, so a few say nothing.
        let calls = answers + errors.max(fallbacks + unanswered);
        let is_long = self.incident.end - self.incident.start >= 10 * MINUTE;
        let is_of_one_model = self.incident.model_id.is_some() && self.incident.causes.len() <= 1;
        if is_of_one_model && answers < calls && answers * 4 > calls && (lines.is_empty() || is_long) {
            lines.push(format!("the model itself still answered {} of the time", percent(answers, calls)));
        }
        lines
    }

    /// Stands in for the causes of an incident that was saved without them.
    fn errors(&self) -> Option<String> {
        let IncidentCounts { errors, errors_by_reason, .. } = &self.incident.counts;
        (*errors > 0).then(|| format!("{} ({})", counted(*errors, "failed call"), reasons(errors_by_reason)))
    }

    fn causes(&self) -> Vec<String> {
        let (shown, rest) = self.incident.causes.split_at(self.incident.causes.len().min(MAX_CAUSES));
        let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
        shown.iter().map(|cause| self.cause(cause)).chain(more).collect()
    }

    fn cause(&self, cause: &Cause) -> String {
        let names = [
            ("", &cause.model_id),
            ("", &cause.deployment),
            ("worker ", &cause.worker),
            ("host ", &cause.host),
        ];
        let names =
            names.iter().filter_map(|(noun, name)| Some(format!("{noun}{}", visible(name.as_ref()?))));
        let who = Some(names.collect::<Vec<_>>().join(" on ")).filter(|who| !who.is_empty());
        let mut line = match [cause.start, cause.end].map(|at| self.time(at)) {
            [start, end] if start == end => start,
            [start, end] => format!("{start} to {end}"),
        };
        line += &format!(" {}: ", who.as_deref().unwrap_or("the gateway"));
        let status = cause.status.map(|status| format!(", HTTP {status}")).unwrap_or_default();
        let why = match cause.errors_by_reason.len() {
            ..=1 => format!("{}{status}", cause.word),
            _ if cause.errors_by_reason.contains_key(&cause.word) => reasons(&cause.errors_by_reason),
            _ => format!("{}; mostly {}", reasons(&cause.errors_by_reason), cause.word),
        };
        line +=
            &if cause.errors > 0 { format!("{} ({why})", counted(cause.errors, "failed call")) } else { why };
        if let Some(at) = cause.resets_at.filter(|&at| at > cause.end + MINUTE) {
            line += &format!(", told to wait until {}", self.zone.beside(at, self.incident.start, "%R"));
        }
        line
    }

    /// Clients are named only in the details, which may cover just a part of the requests.
    fn clients(&self) -> Option<String> {
        let Incident { clients, counts, .. } = self.incident;
        let hit = |(name, n)| format!("{} ({})", visible(name), counted(n, "request"));
        let unknown = self.incident.lost() + counts.fallbacks - clients.values().sum::<i64>();
        let rest = if unknown > 0 {
            format!("; not known for {}", counted(unknown, "request"))
        } else {
            String::new()
        };
        (!clients.is_empty()).then(|| listed(ranking(clients).into_iter().map(hit)) + &rest)
    }

    /// An incident that is open now has none to tell of.
    fn recovery(&self) -> Option<String> {
        let Incident { start, state, kind, .. } = *self.incident;
        let Some(at) = self.incident.recovery() else {
            return Some(match state {
                IncidentState::Open if self.judged_at == self.report.present => return None,
                IncidentState::Open => {
                    format!("none: it was still open at {}", self.zone.beside(self.judged_at, start, "%R"))
                }
                _ if self.incident.is_of_workers() => "none: no worker took their place".into(),
                _ if self.report.knows_routing && self.incident.model_id.is_some() => {
                    format!("unknown: {}", visible(&self.incident.what_is_not_called()))
                }
                _ if self.report.knows_routing => "unknown: it was no longer called".into(),
                _ => "unknown".into(),
            });
        };
        use IncidentKind::*;
        let what = match kind {
            CrashLoop | WorkersLost | GatewayDown => "a worker started",
            Slow | Stuck => "as fast as usual again",
            Substituted => "served by the usual model again",
            CacheMissed => "hitting the cache again",
            Errors | Fallback | Drift | Rejected => "answering again",
        };
        Some(format!("{what} at {}, {} after the start", self.time(at), length(at - start)))
    }

    fn workers(&self) -> Vec<String> {
        let events = self.report.workers.within(&self.incident.surroundings());
        let time = |event: &WorkerEvent| self.zone.beside(event.at, self.incident.start, "%T");
        let line = |event: &WorkerEvent| format!("{} {}", time(event), event.sentence());
        if events.len() <= MAX_EVENTS {
            return events.iter().map(line).collect();
        }
        let kinds = [
            (WorkerEventKind::Lost, "lost"),
            (WorkerEventKind::Started, "started"),
            (WorkerEventKind::Configured, "reconfigured"),
            (WorkerEventKind::Stopped, "stopped"),
        ];
        let sums = kinds.into_iter().filter_map(|(kind, word)| {
            let of_kind: Vec<_> = events.iter().filter(|event| event.kind == kind).collect();
            let [first, .., last] = of_kind[..] else { return of_kind.first().copied().map(line) };
            let names: IndexSet<_> = of_kind.iter().filter_map(|event| event.worker.as_deref()).collect();
            let colon = if names.is_empty() { "" } else { ": " };
            let names = listed(names.into_iter().map(visible));
            Some(format!("{} {word} from {} to {}{colon}{names}", of_kind.len(), time(first), time(last)))
        });
        let sums: Vec<_> = sums.collect();
        let switch = events.iter().find(|event| event.previous_model_id.is_some()).map(line);
        let switch = switch.filter(|switch| !sums.contains(switch));
        sums.into_iter().chain(switch).collect()
    }
}

/// Lists reasons, as in `server`, or in `80 server, 12 gateway` where there are several.
fn reasons(counts: &BTreeMap<String, i64>) -> String {
    listed(ranking(counts).into_iter().map(|(reason, n)| {
        let reason = visible(if reason == DRIFT { "no reason given" } else { reason });
        if counts.len() == 1 { reason.into() } else { format!("{} {reason}", number(n)) }
    }))
}
