//! Bursts of errors and fallbacks, incidents and workers' events, in the order they happened.
//!
//! It judges nothing itself: what opened and what recovered is the verdict's word.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::HashMap;

use super::Result;
use super::bursts::{BURST_GAP, Burst, Bursts};
use super::period::Question;
use super::scan::Scan;
use super::workers::{WorkerEvent, WorkerEventKind, Workers};
use crate::clock::{DAY, HOUR, MINUTE, Micros, SKEW, Span};
use crate::event::Kind as EventKind;
use crate::store::{Reader, StoreError};
use crate::text::time::{minute_of, whole_minutes};
use crate::text::words::{counted, length, model_name, visible};
use crate::verdict::{DRIFT, Incident, IncidentKind, IncidentState};

/// Entries of the same time come in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Kind {
    #[default]
    Started,
    Configured,
    Errors,
    Unanswered,
    Fallback,
    Drift,
    Stopped,
    Lost,
    Opened,
    Recovered,
    Unobserved,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub at: Micros,
    pub kind: Kind,
    /// The model that failed, was meant to answer, or was announced.
    pub model_id: Option<String>,
    /// The model that answered in its place.
    pub answered_by: Option<String>,
    pub reason: Option<String>,
    /// The errors or unanswered requests of a burst.
    pub count: Option<i64>,
    pub worker: Option<String>,
    pub message: String,
    /// The route of a burst of unanswered requests.
    pub route: Option<String>,
    /// The id of the incident that opened or closed.
    pub incident: Option<String>,
    /// The id of the worker's run, which tells its restarts apart.
    pub(super) run: Option<i64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Timeline<'a> {
    pub reader: &'a Reader,
    pub question: Question<'a>,
    /// Whether to leave out all but the workers' events, which spares reading the counts.
    pub only_workers: bool,
}

impl Timeline<'_> {
    /// Visits the entries of the period, which by default is all that the store holds.
    pub(crate) fn each<E: From<StoreError>>(
        self,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read(self.span()?, false, |entry| if self.is_asked(&entry) { visit(entry) } else { Ok(()) })
    }

    /// Returns the newest `limit` entries that `wants` accepts. It looks back only as far as it must.
    pub(crate) fn newest(self, limit: usize, wants: impl Fn(&Entry) -> bool) -> Result<VecDeque<Entry>> {
        let span = self.span()?;
        let events = self.reader.view(|view| view.last_events(span.end))?;
        let (last, mut look_back) = (events.into_iter().flatten().max().map_or(span.end, minute_of), HOUR);
        loop {
            let (mut newest, from) = (VecDeque::new(), last - look_back);
            let is_whole = from - BURST_GAP <= span.start;
            // Reading from a little earlier shows which bursts only go on.
            self.read(span.start.max(from - BURST_GAP)..span.end, false, |entry| {
                if (is_whole || entry.at >= from) && self.is_asked(&entry) && wants(&entry) {
                    newest.push_back(entry);
                    newest.drain(..newest.len().saturating_sub(limit));
                }
                Result::<_>::Ok(())
            })?;
            if is_whole || newest.len() == limit {
                return Ok(newest);
            }
            look_back *= 4;
        }
    }

    /// Bursts are made of whole minutes, so one that starts in the first minute may reach into the period.
    pub(crate) fn is_asked(self, entry: &Entry) -> bool {
        let Span { start, end } = self.question.asked.span();
        (if entry.count.is_some() { minute_of(start) } else { start }..end).contains(&entry.at)
    }

    fn span(self) -> Result<Span> {
        let (Span { start, end }, present) = (self.question.asked.span(), self.question.present);
        let first = self.reader.view(|view| view.first_event())?.unwrap_or(present);
        Ok(whole_minutes(&(start.max(first)..end.min(present + SKEW))))
    }

    /// Reads a day at a time, so that memory does not grow with the period. It also tells the start and the end of
    /// each incident that overlaps the span, wherever they lie. With `by_the_minute`, each minute's errors stand alone.
    pub(super) fn read<E: From<StoreError>>(
        self,
        span: Span,
        by_the_minute: bool,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { reader, question, only_workers } = self;
        let (mut marks, mut incidents) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        if !only_workers && !span.is_empty() {
            question.incidents(reader, span.start, |incident| {
                if !incident.is_of_workers() {
                    let minutes = whole_minutes(&(incident.start..incident.end + 1));
                    incidents.entry(incident.model_id.clone().unwrap_or_default()).or_default().push(minutes);
                }
                marks.extend(Entry::of_incident(&incident));
            })?;
        }
        let scan = (!only_workers).then(|| Scan::new(reader, &span, question.configured)).transpose()?;
        marks.sort_by_key(|mark| Reverse(mark.order()));
        let mut day = span.start..span.start;
        while day.end < span.end {
            day = day.end..span.end.min((day.end / DAY + 1) * DAY);
            let workers = reader.view(|view| Workers::read(view, &day, question.present))?;
            let mut others: Vec<_> = workers.events.into_iter().map(Entry::of_worker).collect();
            others.extend(marks.drain(marks.partition_point(|mark| mark.at >= day.end)..).rev());
            others.sort_by_key(Entry::order);
            let mut others = others.into_iter().peekable();
            if let Some(scan) = &scan {
                let bursts = Bursts::read(scan, &day, &incidents, by_the_minute)?;
                for entry in bursts.iter().map(Entry::of_burst) {
                    std::iter::from_fn(|| others.next_if(|other| other.order() < entry.order()))
                        .try_for_each(&mut visit)?;
                    visit(entry)?;
                }
            }
            others.try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

impl Entry {
    fn order(&self) -> (Micros, Kind) {
        (self.at, self.kind)
    }

    fn of_worker(event: WorkerEvent) -> Self {
        let kind = match event.kind {
            WorkerEventKind::Started => Kind::Started,
            WorkerEventKind::Configured => Kind::Configured,
            WorkerEventKind::Stopped => Kind::Stopped,
            WorkerEventKind::Lost => Kind::Lost,
        };
        let (message, WorkerEvent { at, model_id, worker, run, .. }) = (event.sentence(), event);
        Self { at, kind, model_id, worker, run, message, ..Self::default() }
    }

    fn of_incident(incident: &Incident) -> impl Iterator<Item = Self> + use<> {
        let entry = |at, kind, message| {
            let (model_id, incident) = (incident.model_id.clone(), Some(incident.id.clone()));
            Self { at, kind, model_id, incident, message, ..Self::default() }
        };
        let model = model_name(incident.model_id.as_deref());
        let closed = match (incident.state, incident.recovery()) {
            (_, Some(at)) => {
                use IncidentKind::*;
                let message = match incident.kind {
                    CrashLoop | WorkersLost | GatewayDown => "workers run again".into(),
                    Slow | Stuck => format!("{model} answers in its usual time again"),
                    Substituted => format!("{model} is served by its usual model again"),
                    CacheMissed => format!("prompts for {model} hit the cache again"),
                    _ if incident.model_id.is_none() => "requests are answered again".into(),
                    Errors | Fallback | Drift | Rejected => format!("{model} answers again"),
                };
                Some(entry(at, Kind::Recovered, message))
            }
            (IncidentState::Unobserved, None) => {
                let message = match incident.is_of_workers() {
                    true => "no worker took their place".into(),
                    false => format!(
                        "{}, so nothing shows whether it recovered",
                        visible(&incident.what_is_not_called())
                    ),
                };
                Some(entry(incident.closed_at.unwrap_or(incident.end), Kind::Unobserved, message))
            }
            (IncidentState::Open | IncidentState::Recovered, None) => None,
        };
        let opened = entry(incident.start, Kind::Opened, format!("incident: {}", incident.title()));
        let opened = Self { reason: Some(incident.top_reason().into()), ..opened };
        [opened].into_iter().chain(closed)
    }

    fn of_burst(Burst { source, first, last, n }: Burst<'_>) -> Self {
        let (key, model_id) = (source.key, source.meant.map(Into::into));
        let entry = Self { at: first, model_id, reason: key.reason.clone(), ..Self::default() };
        match key.kind {
            EventKind::Error => {
                Self { kind: Kind::Errors, ..entry }.counting(n, last + MINUTE - minute_of(first))
            }
            EventKind::Unanswered => Self { kind: Kind::Unanswered, route: key.route.clone(), ..entry }
                .counting(n, last + MINUTE - minute_of(first)),
            EventKind::Decision => {
                let (model, target) = (model_name(source.meant), model_name(key.model_id.as_deref()));
                let why = key.reason.as_deref().map_or("no reason given".into(), visible);
                Self {
                    kind: if key.reason.is_some() { Kind::Fallback } else { Kind::Drift },
                    answered_by: key.model_id.clone(),
                    reason: Some(key.reason.as_deref().unwrap_or(DRIFT).into()),
                    message: format!("{model} → {target} ({why})"),
                    ..entry
                }
            }
        }
    }

    /// Words the entry as a burst of so many errors or unanswered requests.
    pub(super) fn counting(self, n: i64, lasted: Micros) -> Self {
        let lasted = if lasted > MINUTE { format!(" in {}", length(lasted)) } else { String::new() };
        let (model, reason) =
            (model_name(self.model_id.as_deref()), self.reason.as_deref().unwrap_or_default());
        let message = match (self.kind, &self.route) {
            (Kind::Errors, _) => format!("{model}: {}{lasted}", counted(n, &format!("{reason} error"))),
            (_, Some(route)) => {
                format!("route {}: {}{lasted} ({reason})", visible(route), counted(n, "unanswered request"))
            }
            (_, None) => format!("{model}: {}{lasted} ({reason})", counted(n, "unanswered request")),
        };
        Self { count: Some(n), message, ..self }
    }
}
