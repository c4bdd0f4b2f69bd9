//! Turns what was read into a deep report. The traffic's warnings come from the verdict, and the others from here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::drift::assess_drift;
use super::report::{DeepReport, LastDecision, LastError};
use super::source::Configured;
use crate::clock::{HOUR, Micros, SECOND, SKEW, micros, utc};
use crate::config::{Config, ConfigError};
use crate::event::{Routing, Tracks};
use crate::store::{CAP, LIVE_FOR, Latest, ProbeData, Reading, StoreError, WorkerRun, WorkerState};
use crate::verdict::{Warning, WarningCode as Code};

/// Returns the report, and the models that it goes by.
pub(super) fn assess(
    configured: &Configured,
    reading: &Result<Reading, StoreError>,
    now: Micros,
    took: Duration,
) -> (DeepReport, Option<Arc<Routing>>) {
    let mut report =
        DeepReport { timestamp: utc(now), latency_ms: took.as_millis() as u64, ..DeepReport::default() };
    let mut routing = configured.routing.clone();
    if let Some(config) = &configured.config {
        assess_config(&mut report, config, now);
    }
    match reading {
        Ok(reading) => {
            let live = count_workers(&mut report, reading);
            if configured.config.is_none() {
                routing = announced(&mut report, &live, &reading.data, now);
            }
            if let Some(routing) = &routing {
                assess_drift(&mut report, routing, &live, now);
            }
            reading.judgement.warnings.iter().for_each(|warning| report.warn(warning.clone()));
            reading.judgement.notices.iter().for_each(|notice| report.notice(notice.clone()));
            count_events(&mut report, reading, &live, now);
            assess_store(&mut report, reading);
        }
        Err(error) => report.warn(Warning::new(
            Code::StoreUnavailable,
            now,
            format!("The store cannot be read: {error}."),
        )),
    }
    report.set_chain(routing.as_deref().and_then(Routing::chain));
    report.gateway_uptime = match report.gateway_uptime_seconds {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
    };
    (report, routing)
}

fn assess_config(report: &mut DeepReport, config: &Result<Config, ConfigError>, now: Micros) {
    let Config { chain, provider_known, unknown_fallbacks, .. } = match config {
        Ok(config) => config,
        Err(error) => {
            let code = match error {
                ConfigError::Unreadable(_) => Code::ConfigUnreadable,
                ConfigError::NoDefaultModel(_) => Code::NoDefaultModel,
            };
            return report.warn(Warning::new(code, now, error.to_string()));
        }
    };
    let primary = (!provider_known).then_some((Code::ProviderUnknown, &chain.model_id));
    let fallbacks = unknown_fallbacks.iter().map(|model| (Code::FallbackProviderUnknown, model));
    for (code, model) in primary.into_iter().chain(fallbacks) {
        let message = format!("The config declares no provider for {model}.");
        report.warn(Warning::new(code, now, message).model(model.as_str()));
    }
}

/// Returns the live workers.
fn count_workers<'a>(report: &mut DeepReport, reading: &'a Reading) -> Vec<&'a WorkerRun> {
    let present = reading.present();
    let (live, mut lost): (Vec<_>, Vec<_>) =
        reading.data.runs.iter().partition(|run| run.state(present) == WorkerState::Live);
    lost.retain(|run| (0..HOUR).contains(&(present - LIVE_FOR - run.seen)));

    let oldest_start = live.iter().map(|run| run.started).min().unwrap_or(reading.now);
    report.gateway_uptime_seconds = ((reading.now - oldest_start) / SECOND).try_into().unwrap_or(0);
    let models: BTreeSet<_> = live.iter().filter_map(|run| Some(run.routing.chain()?.model_id())).collect();
    report.workers.model_ids = models.into_iter().map(Into::into).collect();
    (report.workers.live, report.workers.lost) = (live.len(), lost.len());
    live
}

/// Returns the newest announcement of a live worker, and prefers one with a default model.
fn announced(
    report: &mut DeepReport,
    live: &[&WorkerRun],
    data: &ProbeData,
    now: Micros,
) -> Option<Arc<Routing>> {
    let announcing = live.iter().filter(|run| !run.routing.is_empty());
    let newest = announcing.max_by_key(|run| (run.routing.chain().is_some(), run.announced));
    if newest.is_none() {
        let message = "No config was given, and no live worker has announced a model.";
        let unknown = Warning::new(Code::NoDefaultModel, now, message);
        // A gateway that only sends its events is judged by those.
        if data.last_decision.is_some() && (!data.has_had_workers || !live.is_empty()) {
            report.notice(unknown);
        } else {
            report.warn(unknown);
        }
    }
    Some(newest?.routing.clone())
}

fn count_events(report: &mut DeepReport, reading: &Reading, live: &[&WorkerRun], now: Micros) {
    let ProbeData { errors, fallbacks, oldest_error, last_error, last_decision, .. } = &*reading.data;
    let is_wired = |kind, latest: &Option<Latest>| {
        live.iter().any(|run| run.tracks.contains(kind))
            || latest.as_ref().is_some_and(|latest| in_last_hour(latest.moment.at, reading.now))
    };
    report.recent_error_tracking_wired = is_wired(Tracks::ERRORS, last_error);
    report.last_routing_decision_wired = is_wired(Tracks::ROUTING, last_decision);
    (report.recent_error_count, report.recent_fallback_count) =
        (CAP.min(*errors) as u32, CAP.min(*fallbacks) as u32);
    report.recent_error_count_capped = *errors > CAP;
    report.last_error = last_error.as_ref().map(|Latest { moment, key, status }| LastError {
        model_id: key.model_id.clone(),
        provider: key.provider.clone(),
        reason: key.reason.clone().unwrap_or_default(),
        status: *status,
        timestamp: utc(moment.at),
    });
    report.last_routing_decision = last_decision.as_ref().map(|Latest { moment, key, .. }| LastDecision {
        model_id: key.model_id.clone().unwrap_or_default(),
        provider: key.provider.clone(),
        fallback_reason: key.reason.clone(),
        timestamp: utc(moment.at),
    });
    if !report.recent_error_tracking_wired && !report.last_routing_decision_wired {
        let message = "Nothing reports errors or decisions: the gateway is down, or not wired.";
        report.warn(Warning::new(Code::NotWired, now, message));
    }
    if report.recent_error_count_capped {
        let message = format!("There were more than {CAP} errors in the last hour.");
        report.notice(Warning::new(Code::ErrorsCapped, *oldest_error, message));
    }
}

fn assess_store(
    report: &mut DeepReport,
    Reading { data, stalled, replaced, notify_fault, now, .. }: &Reading,
) {
    let (metadata, recent) = (&data.metadata, |at: Option<Micros>| at.filter(|&at| in_last_hour(at, *now)));
    if let Some(fault) = notify_fault {
        let message = format!("Notifications cannot be sent: {}.", fault.error);
        report.warn(Warning::new(Code::NotifyFailing, fault.since, message));
    }
    if *stalled {
        let message = "Writes to the store are blocked, so this report lacks the newest events.";
        report.warn(Warning::new(Code::StoreStalled, metadata.committed, message));
    }
    if let Some(since) = recent(metadata.reset).or(replaced.then_some(*now)) {
        let message =
            "The store replaced a deleted or corrupt one in the last hour, so earlier events may be missing.";
        report.warn(Warning::new(Code::StoreReset, since, message));
    }
    if let Some(since) = recent(metadata.last_shed) {
        let message = format!(
            "A full queue shed details in the last hour ({} events so far). Counts are exact.",
            metadata.shed
        );
        report.warn(Warning::new(Code::EventsShed, since, message));
    }
    if let Some(since) = metadata.last_short.filter(|at| now - at < micros(metadata.policy.details)) {
        let message = "The store is at its size limit, so it keeps less history than its policy says.";
        report.notice(Warning::new(Code::DetailsPruned, since, message));
    }
}

fn in_last_hour(at: Micros, now: Micros) -> bool {
    (-SKEW..HOUR).contains(&(now - at))
}
