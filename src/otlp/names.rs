//! The names that may be stored. A requested model can be a client's own text, so it must first prove to be a name.

use foldhash::HashSet;

use super::span::Call;
use crate::event::name::OTHER;

/// Past this all are forgotten, and those in the store are read again.
const MAX_NAMES: usize = 50_000;

/// Names that a provider has answered under, or that the config or the store has.
#[derive(Default)]
pub(super) struct KnownNames(HashSet<Box<str>>);

impl KnownNames {
    pub(super) fn learn(&mut self, name: &str) {
        if !self.0.contains(name) {
            if self.0.len() >= MAX_NAMES {
                self.0.clear();
            }
            self.0.insert(name.into());
        }
    }

    pub(super) fn learn_from(&mut self, answered: &Call, agent: Option<&str>) {
        let names = [&answered.model, &answered.provider, &answered.route].map(Option::as_deref);
        names.into_iter().chain([agent]).flatten().for_each(|name| self.learn(name));
    }

    pub(super) fn knows(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| name != OTHER && self.0.contains(name))
    }

    /// The name if it is known, and otherwise `other`.
    pub(super) fn fit<'a>(&self, name: Option<&'a str>) -> Option<&'a str> {
        name.map(|name| if self.0.contains(name) { name } else { OTHER })
    }
}
