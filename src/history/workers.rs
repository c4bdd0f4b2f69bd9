//! What happened to workers: starts, ends, losses and new configs.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::Result;
use crate::clock::{Micros, Span};
use crate::event::Routing;
use crate::store::{Announcement, View, WorkerRun, WorkerState};
use crate::text::time;
use crate::text::words::{counted, visible};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WorkerEventKind {
    Started,
    Configured,
    Stopped,
    Lost,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct WorkerEvent {
    /// A loss is dated by the worker's last sign.
    #[serde(rename = "timestamp", serialize_with = "time::serialize")]
    pub at: Micros,
    #[serde(rename = "type")]
    pub kind: WorkerEventKind,
    pub worker: Option<String>,
    /// Its default model.
    pub model_id: Option<String>,
    /// The model that was announced before, if it was another.
    pub previous_model_id: Option<String>,
    #[serde(skip)]
    routing: Arc<Routing>,
    #[serde(skip)]
    pub run: Option<i64>,
}

/// The workers of a span.
pub(crate) struct Workers {
    /// In the order of their starts.
    pub runs: Vec<WorkerRun>,
    /// Oldest first.
    pub events: Vec<WorkerEvent>,
}

impl Workers {
    pub(super) fn read(view: &View<'_>, span: &Span, present: Micros) -> Result<Self> {
        let runs = view.worker_runs(span)?;
        let mut events = announced(&view.announcements(span)?);
        let is_start = |event: &&WorkerEvent| event.kind == WorkerEventKind::Started;
        let told: HashSet<_> = events.iter().filter(is_start).filter_map(|event| event.run).collect();
        for run in &runs {
            let event =
                |at, kind, routing| WorkerEvent::new(at, kind, Some(run.id), run.name.as_deref(), routing);
            if !told.contains(&run.id) {
                events.push(event(run.started, WorkerEventKind::Started, Arc::default()));
            }
            match run.state(present) {
                WorkerState::Live => {}
                WorkerState::Stopped => {
                    events.push(event(run.seen, WorkerEventKind::Stopped, run.routing.clone()))
                }
                WorkerState::Lost => events.push(event(run.seen, WorkerEventKind::Lost, run.routing.clone())),
            }
        }
        events.retain(|event| span.contains(&event.at));
        events.sort_by_key(|event| event.at);
        Ok(Self { runs, events })
    }

    pub(crate) fn within(&self, span: &Span) -> &[WorkerEvent] {
        let [first, end] =
            [span.start, span.end].map(|at| self.events.partition_point(|event| event.at < at));
        &self.events[first..end.max(first)]
    }
}

pub(crate) fn count_lost(events: &[WorkerEvent]) -> i64 {
    events.iter().filter(|event| event.kind == WorkerEventKind::Lost).count() as i64
}

/// Announcements outlive the rows of their workers, so they alone tell the older starts.
fn announced(announcements: &[Announcement]) -> Vec<WorkerEvent> {
    let (mut models, mut newest) = (HashMap::default(), None);
    let events = announcements.iter().map(|Announcement { at, run, worker, routing, is_start, .. }| {
        let kind = if *is_start { WorkerEventKind::Started } else { WorkerEventKind::Configured };
        let mut event = WorkerEvent::new(*at, kind, *run, worker.as_deref(), routing.clone());
        if let Some(model) = routing.chain().map(|chain| chain.model_id()) {
            let own = run.and_then(|run| models.insert(run, model));
            event.previous_model_id =
                own.or(newest.replace(model)).filter(|&was| was != model).map(Into::into);
        }
        event
    });
    events.collect()
}

impl WorkerEvent {
    fn new(
        at: Micros,
        kind: WorkerEventKind,
        run: Option<i64>,
        worker: Option<&str>,
        routing: Arc<Routing>,
    ) -> Self {
        let model_id = routing.chain().map(|chain| chain.model_id().into());
        Self { at, kind, worker: worker.map(Into::into), model_id, previous_model_id: None, routing, run }
    }

    pub(crate) fn sentence(&self) -> String {
        let worker = self.worker.as_deref().map_or_else(|| "a worker".into(), visible);
        let was = self.previous_model_id.as_deref().map(|model| format!(" (was {})", visible(model)));
        let routes = self.routing.routes().len() as i64;
        let Some(chain) = self.routing.chain().filter(|_| self.kind <= WorkerEventKind::Configured) else {
            return match self.kind {
                WorkerEventKind::Started if routes == 0 => format!("{worker} started"),
                WorkerEventKind::Started => format!("{worker} started with {}", counted(routes, "route")),
                WorkerEventKind::Configured => {
                    format!("{worker} was reconfigured: {}", counted(routes, "route"))
                }
                WorkerEventKind::Stopped => format!("{worker} stopped"),
                WorkerEventKind::Lost => format!("{worker} was lost"),
            };
        };
        let model = visible(chain.model_id());
        match (self.kind, was, chain.fallbacks()) {
            (WorkerEventKind::Started, was, _) => {
                format!("{worker} started with {model}{}", was.unwrap_or_default())
            }
            (_, Some(was), _) => format!("{worker} was reconfigured to {model}{was}"),
            (_, None, []) => format!("{worker} was reconfigured: {model} with no fallback"),
            (_, None, rest) => {
                format!("{worker} was reconfigured: {model}, then {}", visible(&rest.join(", ")))
            }
        }
    }
}
