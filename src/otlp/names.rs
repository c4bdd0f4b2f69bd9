//! The names that may be stored. A requested model can be a client's own text, so it must first prove to be a name.

use foldhash::HashMap;

use super::span::Call;
use super::unfinished::Streak;
use crate::event::name::OTHER;

/// Past this all are forgotten, and those in the store are read again.
const MAX_NAMES: usize = 50_000;

/// Names that a provider has answered under, or that the config or the store has.
#[derive(Default)]
pub(super) struct KnownNames(HashMap<Box<str>, Streak>);

impl KnownNames {
    pub(super) fn learn(&mut self, name: &str) {
        if !self.0.contains_key(name) {
            if self.0.len() >= MAX_NAMES {
                self.0.clear();
            }
            self.0.insert(name.into(), Streak::default());
        }
    }

    pub(super) fn learn_from(&mut self, answered: &Call, agent: Option<&str>) {
        let names = [&answered.model, &answered.provider, &answered.route].map(Option::as_deref);
        names.into_iter().chain([agent]).flatten().for_each(|name| self.learn(name));
    }

    pub(super) fn knows(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| name != OTHER && self.0.contains_key(name))
    }

    /// Only a known route has a streak, so that clients cannot fill the memory with them.
    pub(super) fn streak(&mut self, route: Option<&str>) -> Option<&mut Streak> {
        self.0.get_mut(route?)
    }

    /// The name if it is known, and otherwise `other`.
    pub(super) fn fit<'a>(&self, name: Option<&'a str>) -> Option<&'a str> {
        name.map(|name| if self.0.contains_key(name) { name } else { OTHER })
    }
}
