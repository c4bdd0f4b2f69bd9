//! Tails the timeline. Time order is not commit order, so it reads the last hour again and tells what is new.

use foldhash::HashMap;

use super::Result;
use super::bursts::BURST_GAP;
use super::period::Question;
use super::timeline::{Entry, Kind, Timeline};
use crate::clock::{HOUR, MINUTE, Micros, SECOND, SKEW};
use crate::text::time::{Asked, minute_of};

/// How late an event may be committed and still be told.
const LOOK_BACK: Micros = HOUR;
/// A minute's further errors are told at most this often.
const PAUSE: Micros = 5 * SECOND;

#[derive(Default)]
pub(crate) struct TimelineTail {
    /// `None` until its first look.
    store_id: Option<String>,
    told: HashMap<Key, Told>,
}

/// What makes an entry the same one, though a late commit may move it.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Incident(Kind, String),
    Other { kind: Kind, at: Micros, names: [Option<String>; 5], run: Option<i64> },
}

struct Told {
    count: Option<i64>,
    when: Micros,
    /// When a look last found it.
    seen: Micros,
}

impl TimelineTail {
    /// Where the look-back starts. Whatever is older is for a plain [`Timeline`] to tell.
    pub(crate) fn horizon(present: Micros) -> Micros {
        minute_of(present - LOOK_BACK)
    }

    /// The entries that were not told yet.
    pub(crate) fn news(&mut self, timeline: Timeline<'_>) -> Result<Vec<Entry>> {
        let store_id = Some(timeline.reader.view(|view| Result::<_>::Ok(view.metadata.id.clone()))?);
        let (now, horizon) = (timeline.question.present, Self::horizon(timeline.question.present));
        // After the first look, reading from a little earlier shows which bursts only go on.
        let (is_first, is_same) = (self.store_id.is_none(), self.store_id == store_id);
        let since = if is_same { horizon - BURST_GAP } else { horizon };
        let question = Question { asked: Asked::default(), ..timeline.question };
        let mut entries = Vec::new();
        Timeline { question, ..timeline }.read(since..minute_of(now + SKEW) + MINUTE, true, |entry| {
            entries.push(entry);
            Result::<_>::Ok(())
        })?;
        if !is_same {
            self.told.clear();
        }
        self.store_id = store_id;
        // The verdict may date an incident's start or its recovery long before it knew of them.
        let is_news = |entry: &Entry| entry.at >= horizon || entry.incident.is_some() && !is_first;
        let news = entries.into_iter().filter_map(|entry| self.tell(entry, now)).filter(is_news).collect();
        self.told.retain(|_, told| told.seen > now - BURST_GAP);
        Ok(news)
    }

    fn tell(&mut self, entry: Entry, now: Micros) -> Option<Entry> {
        let Entry { at, kind, model_id, answered_by, reason, worker, route, run, count, .. } = &entry;
        let at = if reason.is_some() { minute_of(*at) } else { *at };
        let key = match &entry.incident {
            Some(id) => Key::Incident(*kind, id.clone()),
            None => {
                let names = [model_id, answered_by, reason, worker, route].map(Clone::clone);
                Key::Other { kind: *kind, at, names, run: *run }
            }
        };
        let fresh = Told { count: *count, when: now, seen: now };
        let Some(told) = self.told.get_mut(&key) else {
            self.told.insert(key, fresh);
            return Some(entry);
        };
        told.seen = now;
        let more = Some((*count)? - told.count?).filter(|&more| more > 0 && now - told.when >= PAUSE)?;
        *told = fresh;
        let mut further = entry.counting(more, 0);
        further.message += ", later in that minute";
        Some(further)
    }
}
