//! Which models were announced at each time. An event that names no requested model means the first of those.

use std::sync::{Arc, OnceLock};

use foldhash::HashSet;

use crate::clock::{MINUTE, Micros, Span};
use crate::event::{Kind, ModelChain, Routing, SeriesKey};

/// What a worker announced, and for how long it ran with that.
pub(crate) struct Announced {
    pub at: Micros,
    pub until: Micros,
    pub routing: Arc<Routing>,
}

/// One distinct routing.
struct Known {
    routing: Arc<Routing>,
    /// When it was the newest, or some worker still ran with it. The spans are in order and do not overlap.
    in_force: Vec<Span>,
    first_choices: OnceLock<HashSet<String>>,
}

#[derive(Default)]
pub(crate) struct Defaults {
    known: Vec<Known>,
    /// When each became the newest.
    newest: Vec<(Micros, usize)>,
    /// Before this, the first routing only stands in for one that is not known.
    first_announced: Micros,
    /// When a worker first said that it reports decisions.
    pub(crate) wired: Option<Micros>,
}

impl Defaults {
    /// Takes the config for an announcement, for a store in which nobody has announced anything.
    pub(crate) fn configured(routing: &Routing) -> Self {
        let mut defaults = Self::default();
        defaults.add(Announced { at: 0, until: 0, routing: Arc::new(routing.clone()) });
        defaults
    }

    /// Takes announcements oldest first. Its size grows with the changes, not with the restarts.
    pub(crate) fn add(&mut self, Announced { at, until, routing }: Announced) {
        let index = self.known.iter().rposition(|known| known.routing == routing).unwrap_or_else(|| {
            self.known.push(Known { routing, in_force: Vec::new(), first_choices: OnceLock::new() });
            self.known.len() - 1
        });
        if self.newest.is_empty() {
            self.first_announced = at;
        }
        match self.newest.last() {
            Some(&(_, last)) if last == index => {}
            Some(&(since, last)) => {
                self.known[last].hold(since..at);
                self.newest.push((at, index));
            }
            None => self.newest.push((Micros::MIN, index)),
        }
        let since = self.newest.last().map_or(at, |newest| newest.0);
        self.known[index].hold(since..until.max(at));
    }

    /// The model that a series' requests in this minute were meant for; for an error, the one that was called.
    pub(crate) fn meant<'a>(&'a self, minute: Micros, key: SeriesKey<'a>) -> Option<&'a str> {
        if key.kind == Kind::Error || key.requested_model_id.is_some() {
            return key.requested_model_id.or(key.model_id);
        }
        let span = minute..minute + MINUTE;
        // A rolling change: the model that answered is still, or already, some worker's first choice.
        let plain = key.model_id.filter(|_| key.reason.is_none());
        let is_first = |known: &Known| chain(&known.routing, key.route).map(ModelChain::model_id) == plain;
        if plain.is_some() && self.in_force(&span).any(is_first) {
            return plain;
        }
        let chain = self.chain(span.end - 1, key.route).filter(|chain| {
            // Answers from before any announcement may be those of an earlier default.
            plain.is_none_or(|model| span.end > self.first_announced || chain.models().any(|id| id == model))
        });
        chain.map(ModelChain::model_id).or(plain)
    }

    /// The times at which the meant model may change.
    pub(crate) fn changes(&self) -> impl Iterator<Item = Micros> {
        let newest = self.newest.last().map(|newest| newest.1);
        let ends = self.known.iter().enumerate().flat_map(move |(index, known)| {
            let ended = known.in_force.len() - usize::from(Some(index) == newest);
            known.in_force[..ended].iter().map(|span| span.end)
        });
        self.newest
            .iter()
            .skip(1)
            .map(|newest| newest.0)
            .chain(ends)
            .chain(newest.map(|_| self.first_announced))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub(super) fn next_change(&self, after: Micros) -> Option<Micros> {
        self.changes().chain(self.wired).filter(|&at| at > after).min()
    }

    /// A route's chain, by the newest announcement at that time.
    pub(crate) fn chain(&self, at: Micros, route: Option<&str>) -> Option<&ModelChain> {
        chain(&self.newest_at(at)?.routing, route)
    }

    pub(super) fn is_first_choice(&self, at: Micros, model: &str) -> bool {
        self.in_force(&(at..at + 1)).any(|known| {
            let all = || known.routing.chains().map(|chain| chain.model_id().into()).collect();
            known.first_choices.get_or_init(all).contains(model)
        })
    }

    /// A worker that announces no routes serves any with its default model.
    pub(super) fn has_route(&self, at: Micros, route: &str, model: &str) -> bool {
        self.in_force(&(at..at + 1)).any(|Known { routing, .. }| match routing.routes() {
            routes if routes.is_empty() => routing.chain().is_some_and(|chain| chain.model_id() == model),
            routes => routes.contains_key(route),
        })
    }

    /// Every model of the newest announcement.
    pub(super) fn models(&self, at: Micros) -> HashSet<&str> {
        let chains = self.newest_at(at).into_iter().flat_map(|known| known.routing.chains());
        chains.flat_map(ModelChain::models).collect()
    }

    fn newest_at(&self, at: Micros) -> Option<&Known> {
        let place = self.newest.partition_point(|newest| newest.0 <= at).checked_sub(1)?;
        Some(&self.known[self.newest[place].1])
    }

    /// The routings that some worker ran with during a span. The newest comes first, and may come twice.
    fn in_force(&self, span: &Span) -> impl Iterator<Item = &Known> {
        let Span { start, end } = *span;
        let holds = move |known: &&Known| {
            let spans = &known.in_force;
            spans.get(spans.partition_point(|span| span.end <= start)).is_some_and(|span| span.start < end)
        };
        self.newest_at(end - 1).into_iter().chain(self.known.iter().filter(holds))
    }
}

impl Known {
    fn hold(&mut self, span: Span) {
        match self.in_force.last_mut() {
            Some(last) if last.end >= span.start => last.end = last.end.max(span.end),
            _ => self.in_force.push(span),
        }
    }
}

/// Nothing is known of a route that is not announced.
fn chain<'a>(routing: &'a Routing, route: Option<&str>) -> Option<&'a ModelChain> {
    route.map_or(routing.chain(), |route| routing.routes().get(route))
}
