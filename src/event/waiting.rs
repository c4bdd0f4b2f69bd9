//! The open calls that a worker lists in its heartbeat because they have received nothing for a while.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::key::SeriesKey;
use super::name::name;

/// One heartbeat lists at most this many deployments.
const MAX_ENTRIES: usize = 200;

/// One worker's silent calls to one deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waiting {
    pub route: Option<String>,
    pub model_id: Option<String>,
    pub deployment: Option<String>,
    pub calls: u32,
    pub longest_ms: u32,
}

impl Waiting {
    /// A shorter silence never raises a warning.
    pub(crate) const LONG_MS: u32 = 120_000;

    pub(crate) fn new(key: SeriesKey<'_>, calls: u32, longest_ms: u32) -> Self {
        let [route, model_id, deployment] =
            [key.route, key.model_id, key.deployment].map(|text| text.map(|text| name(text).into()));
        Self { route, model_id, deployment, calls, longest_ms }
    }

    /// Keeps as many entries as a heartbeat holds, longest silence first.
    pub(crate) fn longest(mut entries: Vec<Self>) -> Arc<[Self]> {
        entries.retain(|entry| entry.calls > 0);
        entries.sort_by_key(|entry| Reverse(entry.longest_ms));
        entries.truncate(MAX_ENTRIES);
        entries.into()
    }
}
