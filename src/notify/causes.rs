//! Chooses the causes that a message names. An incident can hold several faults, and only some explain the news.

use std::cmp::Reverse;

use crate::clock::{MINUTE, Micros};
use crate::event::UNAVAILABLE;
use crate::verdict::{Cause, Incident, Spell, Warning, WarningCode as Code};

/// A cause whose last failure is this much older than the incident's is no longer one.
const PAST_CAUSE: Micros = 15 * MINUTE;
/// A spell that began this long before a warning is an older fault.
const OLDER_FAULT: Micros = MINUTE;

/// A cause, and one way in which it failed.
pub(super) type Failure<'a> = (&'a Cause, Spell);

/// What fails now, with the likeliest cause of the warning first.
pub(super) fn present<'a>(incident: &'a Incident, warning: &Warning) -> Vec<Failure<'a>> {
    let (since, lately) = (warning.since.timestamp_micros(), incident.end - PAST_CAUSE);
    let mut failures =
        failing_since(incident, if warning.code == Code::Outage { since.max(lately) } else { lately });
    if failures.is_empty() {
        // A model that is cooling down gets no calls, so its last errors come before the outage.
        failures = failing_since(incident, lately);
    }
    // A fallback that answers is not why a route falls back, whatever errors it had before.
    let is_fallback = |model: &String| {
        Some(model) != incident.model_id.as_ref() && incident.counts.fallbacks_by_model.contains_key(model)
    };
    failures
        .retain(|(cause, _)| warning.code != Code::RoutingDrift || !cause.model_id.iter().any(is_fallback));
    let latest = failures.iter().map(|(_, spell)| spell.end).max().unwrap_or(since);
    let rank = |spell: &Spell| (spell.start < since - OLDER_FAULT, Reverse(spell.weight(latest)));
    let ranks: Vec<_> = failures.iter().map(|(cause, spell)| (&cause.model_id, rank(spell))).collect();
    // Beside a failing deployment, the stray errors of the model's others say nothing.
    failures.retain(|(cause, spell)| {
        let is_outranked =
            ranks.iter().any(|(model, other)| **model == cause.model_id && *other < rank(spell));
        !(is_outranked && cause.model_id.is_some() && cause.deployment.is_none())
    });
    let named = (&warning.model_id, &warning.deployment);
    failures.sort_by_key(|(cause, spell)| ((&cause.model_id, &cause.deployment) != named, rank(spell)));
    failures
}

/// Each cause that has failed since then, or was told to wait until later, in the way that it fails most now.
fn failing_since(incident: &Incident, since: Micros) -> Vec<Failure<'_>> {
    let failures = incident.causes.iter().filter_map(|cause| {
        let spells =
            cause.spells().into_iter().filter(|spell| Some(spell.end).max(spell.resets_at) >= Some(since));
        let spells = spells.filter(|spell| spell.word != UNAVAILABLE);
        Some((cause, spells.max_by_key(|spell| (spell.weight(cause.end), spell.end))?))
    });
    failures.collect()
}

/// Each cause in each of the ways that it failed, the commonest first.
pub(super) fn all(incident: &Incident) -> Vec<Failure<'_>> {
    let mut failures = Vec::new();
    for cause in &incident.causes {
        let spells = cause.spells();
        let most = spells.iter().map(|spell| spell.failures).max().unwrap_or(0);
        failures.extend(
            spells.into_iter().filter(|spell| !spell.is_stray_beside(most)).map(|spell| (cause, spell)),
        );
    }
    failures.sort_by_key(|(cause, spell)| Reverse(spell.failures.min(cause.errors)));
    failures
}
