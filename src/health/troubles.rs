//! Names the host of a fleet that most of a warning's failures are on, even if that host also answers.

use std::collections::{BTreeMap, HashMap};

use crate::clock::MINUTE;
use crate::event::OwnedKey;
use crate::store::{EventTable, HostEvent, StoreError, View};
use crate::verdict::{Warning, WarningCode as Code};

const TABLES: [EventTable; 3] = [EventTable::Errors, EventTable::Unanswered, EventTable::Fallbacks];

/// A fleet's newest errors, unanswered requests and fallbacks.
#[derive(Clone, Default)]
pub(super) struct Troubles {
    events: HashMap<EventTable, Vec<HostEvent>>,
    keys: HashMap<i64, OwnedKey>,
}

impl Troubles {
    pub(super) fn read(view: &View<'_>) -> Result<Self, StoreError> {
        let events = TABLES.into_iter().map(|table| Ok((table, view.newest_by_host(table)?)));
        Ok(Self {
            events: events.collect::<Result<_, StoreError>>()?,
            keys: view.series()?.into_values().map(|series| (series.id, series.key)).collect(),
        })
    }

    pub(super) fn name_host(&self, warning: &mut Warning) {
        let tables: &[_] = match warning.code {
            Code::Outage | Code::RequestsLost => &[EventTable::Errors, EventTable::Unanswered],
            Code::ModelFailing | Code::ModelDegraded | Code::RequestsRejected => &TABLES,
            Code::DeploymentFailing => &[EventTable::Errors],
            Code::RoutingDrift => &[EventTable::Fallbacks],
            _ => return,
        };
        let (since, mut by_host) = (warning.since.timestamp_micros() / MINUTE * MINUTE, BTreeMap::new());
        for (&table, events) in self.events.iter().filter(|(table, _)| tables.contains(table)) {
            for event in events.iter().take_while(|event| event.at >= since) {
                if self.keys.get(&event.series).is_some_and(|key| concerns(warning, key, table)) {
                    *by_host.entry(&*event.host).or_default() += 1;
                }
            }
        }
        if let Some((host, is_only)) = sole_host(&by_host).filter(|_| warning.host.is_none()) {
            // The message may already give a failing host as its cause.
            if !warning.message.contains("The cause is host ") {
                warning.message +=
                    &format!(" {} of it is on host {host}.", if is_only { "All" } else { "Most" });
            }
            warning.host = Some(host.into());
        }
    }
}

fn concerns(warning: &Warning, key: &OwnedKey, table: EventTable) -> bool {
    let is_same = |wanted: &Option<String>, found: &Option<String>| {
        wanted.is_none() || found.is_none() || wanted == found
    };
    let model = if table == EventTable::Errors { &key.model_id } else { &key.requested_model_id };
    (is_same(&warning.model_id, model) || matches!(warning.code, Code::Outage | Code::RequestsLost))
        && is_same(&warning.route, &key.route)
        && (warning.deployment.is_none() || warning.deployment == key.deployment)
}

/// The host that has most of some failures, and five times as many as any other. Says whether it has all.
fn sole_host<'a>(by_host: &BTreeMap<&'a str, usize>) -> Option<(&'a str, bool)> {
    let (&host, &most) = by_host.iter().max_by_key(|(_, failures)| **failures)?;
    let others = by_host.iter().filter(|(other, _)| **other != host).map(|(_, &failures)| failures);
    let (rest, next) = (others.clone().sum::<usize>(), others.max().unwrap_or(0));
    (most >= 3 && most > rest && most >= 5 * next).then_some((host, rest == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_named_only_when_it_stands_out() {
        let judge = |failures: &[usize]| {
            sole_host(&["a", "b", "c", "d"].into_iter().zip(failures.iter().copied()).collect())
        };
        assert_eq!(judge(&[30]), Some(("a", true)));
        assert_eq!(judge(&[2, 100, 3, 1]), Some(("b", false)));
        assert_eq!([judge(&[]), judge(&[1]), judge(&[50, 40]), judge(&[100, 30, 1])], [None; 4]);
    }
}
