//! What a report cannot know, said out loud.

use super::Result;
use super::period::Question;
use super::report::{Note, Report};
use super::scan::Scan;
use crate::clock::{HOUR, MINUTE, Micros, Span};
use crate::store::View;
use crate::text::time::Zone;
use crate::text::words::{counted, length};
use crate::verdict::Incident;

/// A shorter silence is not worth a word, and nor is one that is usual for the gateway.
const SILENCE: Micros = 30 * MINUTE;
const MAX_SILENCES: usize = 3;

pub(super) fn notes(
    view: &View<'_>,
    scan: &Scan<'_>,
    question: Question<'_>,
    report: &Report,
) -> Result<Vec<Note>> {
    let (mut notes, zone, span, metadata) = (Vec::new(), report.zone, &report.span, &view.metadata);
    let mut note = |code, message| notes.push(Note { code, message });
    let time = |at| format!("{} {zone}", zone.minute(at));
    if let Some(copied) = view.copied() {
        let kind = if metadata.snapshot.is_some() { "snapshot" } else { "copy" };
        note("copy", format!("This is a {kind} from {}; workers are judged as of then.", time(copied)));
    }
    for gap in view.gaps(span)?.iter().rev().take(MAX_SILENCES) {
        note("fleet_gap", format!("{} This was found at {}.", gap.sentence(), time(gap.at)));
    }
    if report.incidents_left_out > 0 {
        let older = counted(report.incidents_left_out as i64, "older incident");
        note("incidents_left_out", format!("A shorter period would show {older} too."));
    }
    if report.workers_since > span.start {
        let since = time(report.workers_since);
        note("workers_left_out", format!("Workers restarted so often that they are told only from {since}."));
    }
    let Some(traffic) = &scan.counted else {
        note("no_data", "The store holds no errors or decisions, so nothing is known of the traffic.".into());
        return Ok(notes);
    };
    let Some(first_active) = report.active.first() else {
        let (first, last) = (zone.minute(traffic.start), time(traffic.end));
        note(
            "no_data",
            format!("Nothing was recorded in this period. The store has traffic from {first} to {last}."),
        );
        return Ok(notes);
    };
    if traffic.start >= span.start + SILENCE {
        note("starts_late", format!("The store has no traffic before {}.", time(traffic.start)));
    }
    if let Some(reset) = metadata.reset.filter(|&reset| reset >= span.start).map(time) {
        let message =
            format!("The store replaced a deleted or corrupt one at {reset}; earlier events are missing.");
        note("store_reset", message);
    }
    for Span { start, end } in silences(report, traffic.start) {
        let runs = &report.workers.runs;
        // The rows of workers are pruned long before the counts.
        let is_known = runs.first().is_some_and(|run| run.started <= start);
        let had_worker = runs.iter().any(|run| run.started < end - MINUTE && run.seen > start + MINUTE);
        let workers = if had_worker || !is_known { "" } else { ", and no worker was running" };
        let (from, to, long) = (zone.minute(start), time(end), length(end - start));
        note("silence", format!("Nothing was recorded for {long}, from {from} to {to}{workers}."));
    }
    if traffic.end <= span.end && report.present - span.end >= HOUR {
        let long = length(report.present - span.end);
        note("ends_early", format!("No traffic was recorded in the {long} after this period."));
    }
    if !report.knows_routing {
        let message = "No decisions are recorded, so error rates, fallbacks and recovery are unknown.";
        note("routing_not_wired", message.into());
    }
    let announced = view.first_announcement()?;
    // Announcements outlive the runs, which alone show when no worker ran.
    let first_run = report.workers.runs.first().map(|run| run.started);
    let is_forgotten = |&started: &Micros| {
        let is_after_gap = report.gaps().any(|gap| gap.start <= started);
        announced.is_some_and(|at| at.max(span.start) < started)
            && report.workers_since == span.start
            && !is_after_gap
    };
    if let Some(since) = first_run.filter(is_forgotten).map(time) {
        note(
            "workers_pruned",
            format!("Workers are no longer kept before {since}, so any time with none is not known."),
        );
    }
    let is_unannounced = announced.is_none_or(|at| first_active.start.max(traffic.start) + MINUTE <= at);
    if is_unannounced && question.configured.is_none() && scan.relies_on_default() {
        let until = announced.map(|at| format!(" before {}", time(at))).unwrap_or_default();
        note(
            "default_unknown",
            format!("No worker announced a default model{until}, so a silent drift would not show."),
        );
    }
    if report.incidents.iter().any(|incident| !incident.exact_times) {
        note("counts_only", "Times without seconds come from the per-minute counts, which are exact.".into());
    }
    Ok(notes)
}

/// The note for an incident that is open now, but began long after the store's last traffic.
pub(super) fn open_later(incident: &Incident, zone: Zone) -> Note {
    let (since, title) = (zone.minute(incident.start), incident.title());
    Note {
        code: "open_later",
        message: format!("After this period, an incident has been open since {since} {zone}: {title}."),
    }
}

/// The longest unusual stretches with no event, oldest first.
fn silences(report: &Report, first_count: Micros) -> Vec<Span> {
    let opening = (first_count < report.span.start).then_some(report.span.start);
    let starts = opening.into_iter().chain(report.active.iter().map(|active| active.end));
    let ends = report.active.iter().map(|active| active.start).skip(usize::from(opening.is_none()));
    let ends = ends.chain([report.span.end.min(report.present)]);
    let mut gaps: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
    gaps.sort_by_key(|gap| gap.start - gap.end);
    // The usual gap is the median one after a minute with events.
    let active_minutes: Micros =
        report.active.iter().map(|active| (active.end - active.start) / MINUTE).sum();
    let usual = gaps.get((active_minutes as usize).div_ceil(2)).map_or(0, |gap| gap.end - gap.start);
    gaps.retain(|gap| gap.end - gap.start >= SILENCE.max(10 * usual));
    gaps.truncate(MAX_SILENCES);
    gaps.sort_by_key(|gap| gap.start);
    gaps
}
