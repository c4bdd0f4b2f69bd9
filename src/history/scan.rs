//! Reads a period's counts a piece at a time, with what each of them stands for.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::Result;
use crate::clock::{HOUR, MINUTE, Micros, Span};
use crate::counts::Tally;
use crate::event::{Kind, OwnedKey, Routing, SeriesKey};
use crate::store::{Reader, Series, StoreError, View};
use crate::verdict::Defaults;

/// A period up to this long is read by the minute, however busy it was.
const ALWAYS_BY_MINUTE: Micros = 7 * HOUR;

/// A series, with the model that its requests were meant for.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// Numbers the sources of one pass, from 0 and in the order that they are first met.
    pub index: usize,
    pub series: i64,
    pub key: &'a OwnedKey,
    /// The model that was meant to answer, or for an error the one that was called.
    pub meant: Option<&'a str>,
}

impl Source<'_> {
    pub(crate) fn is_fallback(&self) -> bool {
        SeriesKey { requested_model_id: self.meant, ..self.key.borrowed() }.is_fallback()
    }
}

/// It holds no transaction between the pieces, so it must not be used inside a view.
pub(crate) struct Scan<'a> {
    pub reader: &'a Reader,
    pub series: HashMap<i64, Series>,
    /// The last that was announced before the span's end, or else the config's.
    pub routing: Arc<Routing>,
    defaults: Defaults,
    store_id: String,
    /// The time that has counts, if any.
    pub counted: Option<Span>,
}

impl<'a> Scan<'a> {
    /// `configured` stands in if no worker has ever announced a model.
    pub(crate) fn new(reader: &'a Reader, span: &Span, configured: Option<&Routing>) -> Result<Self> {
        reader.view(|view| {
            let announced = view.announcements(&(span.end..span.end))?.pop().map(|last| last.routing);
            let routing = announced.or_else(|| configured.cloned().map(Arc::new)).unwrap_or_default();
            let defaults = view.defaults(span, configured)?;
            let (series, counted, store_id) = (view.series()?, view.counted()?, view.metadata.id.clone());
            Ok(Self { reader, series, routing, defaults, store_id, counted })
        })
    }

    /// The finest step at which a span is quick to read: a minute or an hour.
    pub(crate) fn finest_step(&self, span: &Span) -> Result<Micros> {
        let is_quick = span.end - span.start <= ALWAYS_BY_MINUTE
            || self.reader.view(|view| view.has_few_counts(span))?;
        Ok(if is_quick { MINUTE } else { HOUR })
    }

    /// Visits counts and latency, oldest first. With a `step` of an hour or more, most hours come as one tally.
    pub(crate) fn totals<'s>(
        &'s self,
        span: &Span,
        step: Micros,
        mut visit: impl FnMut(Micros, Source<'s>, &Tally),
    ) -> Result<()> {
        let (mut visit, mut start) = (self.with_sources(&mut visit), span.start);
        for hour in self.changing_hours(step).into_iter().chain([span.end]) {
            let [from, to] = [hour, hour + HOUR].map(|at| at.clamp(start, span.end.max(start)));
            for (part, step) in [(start..from, step), (from..to, MINUTE)] {
                self.each_piece(part, step, |view, piece| view.totals(piece, step, &mut visit))?;
            }
            start = to;
        }
        Ok(())
    }

    /// Visits each minute's whole tallies, oldest first.
    pub(crate) fn minutes<'s>(
        &'s self,
        span: &Span,
        mut visit: impl FnMut(Micros, Source<'s>, &Tally),
    ) -> Result<()> {
        let mut visit = self.with_sources(&mut visit);
        self.each_piece(span.clone(), MINUTE, |view, piece| view.minutes(piece, &mut visit))
    }

    /// The model that a series' requests in this minute were meant for.
    pub(crate) fn meant<'s>(&'s self, minute: Micros, key: &'s OwnedKey) -> Option<&'s str> {
        self.defaults.meant(minute, key.borrowed())
    }

    /// Whether any series leaves its requested model to the announcements.
    pub(crate) fn relies_on_default(&self) -> bool {
        let relies = |key: &OwnedKey| key.kind != Kind::Error && key.requested_model_id.is_none();
        self.series.values().any(|series| relies(&series.key))
    }

    fn with_sources<'s>(
        &'s self,
        visit: &mut impl FnMut(Micros, Source<'s>, &Tally),
    ) -> impl FnMut(Micros, i64, &Tally) {
        let (mut latest, mut indexes) = (HashMap::<i64, Source<'s>>::default(), HashMap::default());
        move |at, series, tally| {
            let is_current = |source: &Source<'s>| {
                source.key.requested_model_id.is_some() || source.meant == self.meant(at, source.key)
            };
            if let Some(source) = latest.get(&series).copied().filter(is_current) {
                return visit(at, source, tally);
            }
            // A series that is newer than the scan has only events that were committed since.
            let Some(Series { key, .. }) = self.series.get(&series) else { return };
            let (meant, next) = (self.meant(at, key), indexes.len());
            let source =
                Source { index: *indexes.entry((series, meant)).or_insert(next), series, key, meant };
            latest.insert(series, source);
            visit(at, source, tally);
        }
    }

    /// The hours in which the meant model may change, so that one tally cannot stand for all their minutes.
    fn changing_hours(&self, step: Micros) -> BTreeSet<Micros> {
        if step < HOUR || !self.relies_on_default() {
            return BTreeSet::new();
        }
        self.defaults.changes().map(|at| at - at.rem_euclid(HOUR)).collect()
    }

    fn each_piece(
        &self,
        span: Span,
        step: Micros,
        mut read: impl FnMut(&View<'_>, &Span) -> Result<()>,
    ) -> Result<()> {
        let Some(counted) = &self.counted else { return Ok(()) };
        let mut rest = span.start.max(counted.start)..span.end.min(counted.end);
        while !rest.is_empty() {
            rest.start = self.reader.view(|view| {
                if view.metadata.id != self.store_id {
                    return Err(StoreError::Replaced);
                }
                let piece = view.first_piece(&rest, step, self.series.len())?;
                read(view, &piece).map(|()| piece.end)
            })?;
        }
        Ok(())
    }
}
