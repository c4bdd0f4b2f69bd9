//! Groups a model's errors, fallbacks and unanswered requests into bursts of one reason.

use foldhash::HashMap;

use super::Result;
use super::scan::{Scan, Source};
use crate::clock::{MINUTE, Micros, Span};
use crate::event::Kind;
use crate::store::EventTable;

/// Minutes further apart belong to separate bursts.
pub(super) const BURST_GAP: Micros = 5 * MINUTE;

#[derive(Clone, Copy)]
pub(super) struct Burst<'a> {
    /// The source of its first event.
    pub source: Source<'a>,
    /// Its first event, and the start of its last minute.
    pub first: Micros,
    pub last: Micros,
    pub n: i64,
}

/// The bursts of a span, in the order of their first events.
pub(super) struct Bursts<'a> {
    sources: HashMap<usize, Source<'a>>,
    /// A day of a large gateway has many, so they only hold the index of their source.
    packed: Vec<Packed>,
}

struct Packed {
    source: usize,
    first: Micros,
    last: Micros,
    n: i64,
}

impl<'a> Bursts<'a> {
    /// A burst also ends where one of its model's `incidents` starts or ends, so that a flood shows amid a trickle.
    pub(super) fn read(
        scan: &'a Scan<'_>,
        span: &Span,
        incidents: &HashMap<String, Vec<Span>>,
        by_the_minute: bool,
    ) -> Result<Self> {
        let (mut sources, mut packed, mut newest) =
            (HashMap::default(), Vec::<Packed>::new(), HashMap::default());
        scan.minutes(span, |minute, source, tally| {
            let key = source.key;
            let (target, gap) = match key.kind {
                Kind::Decision if !source.is_fallback() => return,
                Kind::Decision => (key.model_id.as_deref(), BURST_GAP),
                Kind::Error => (None, if by_the_minute { 0 } else { BURST_GAP }),
                Kind::Unanswered => (key.route.as_deref(), if by_the_minute { 0 } else { BURST_GAP }),
            };
            let incidents = incidents.get(source.meant.unwrap_or_default()).map_or(&[][..], Vec::as_slice);
            let incident_at = |minute| incidents.iter().position(|span| span.contains(&minute));
            let place =
                newest.entry((key.kind, source.meant, target, key.reason.as_deref())).or_insert(usize::MAX);
            let goes_on = |burst: &&mut Packed| {
                minute - burst.last <= gap && incident_at(burst.last) == incident_at(minute)
            };
            let first = tally.first.unwrap_or(minute);
            sources.entry(source.index).or_insert(source);
            match packed.get_mut(*place).filter(goes_on) {
                Some(burst) => {
                    (burst.first, burst.last, burst.n) = (burst.first.min(first), minute, burst.n + tally.n)
                }
                None => {
                    *place = packed.len();
                    packed.push(Packed { source: source.index, first, last: minute, n: tally.n });
                }
            }
        })?;
        // The counts of a format 1 store have no times, but its rows do.
        for some in packed.chunks_mut(100).filter(|some| some.iter().any(|burst| burst.first % MINUTE == 0)) {
            scan.reader.view(|view| {
                some.iter_mut().filter(|burst| burst.first % MINUTE == 0).try_for_each(|burst| {
                    let (Source { key, series, .. }, minute) =
                        (sources[&burst.source], burst.first..burst.first + MINUTE);
                    let found = view.find(EventTable::of(key), &minute, false, |other, _| other == series)?;
                    burst.first = found.map_or(burst.first, |moment| moment.at);
                    Result::<_>::Ok(())
                })
            })?;
        }
        packed.sort_unstable_by_key(|burst| {
            let kind = sources[&burst.source].key.kind;
            (burst.first, kind == Kind::Decision, kind, burst.source)
        });
        Ok(Self { sources, packed })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Burst<'a>> {
        let unpack =
            |&Packed { source, first, last, n }| Burst { source: self.sources[&source], first, last, n };
        self.packed.iter().map(unpack)
    }
}
