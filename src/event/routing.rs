//! Which models a gateway means to answer with: by default, and for each route.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::chain::ModelChain;
use super::name::name;

/// No real config has this many. The limit bounds what one announcement can hold.
pub(super) const MAX_ROUTES: usize = 5000;

pub(crate) type Routes = BTreeMap<String, ModelChain>;

/// What a worker announces: its default chain, and the chain of each route. A [`ModelChain`] converts into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    pub(crate) chain: Option<ModelChain>,
    pub(crate) routes: Arc<Routes>,
}

impl Routing {
    /// Sets the chain for requests that name no route.
    pub fn with_default(self, chain: ModelChain) -> Self {
        Self { chain: Some(chain), ..self }
    }

    /// Adds a route, under the name that clients ask for. The first 5,000 are kept.
    pub fn with_route(mut self, route: &str, chain: ModelChain) -> Self {
        if self.routes.len() < MAX_ROUTES {
            Arc::make_mut(&mut self.routes).insert(name(route).into(), chain);
        }
        self
    }

    /// The default chain.
    pub fn chain(&self) -> Option<&ModelChain> {
        self.chain.as_ref()
    }

    /// Each route's chain, by its name.
    pub fn routes(&self) -> &BTreeMap<String, ModelChain> {
        &self.routes
    }

    /// Whether it names no model at all.
    pub fn is_empty(&self) -> bool {
        self.chain.is_none() && self.routes.is_empty()
    }

    /// The default chain, then those of the routes.
    pub(crate) fn chains(&self) -> impl Iterator<Item = &ModelChain> {
        self.chain.iter().chain(self.routes.values())
    }
}

impl From<ModelChain> for Routing {
    fn from(chain: ModelChain) -> Self {
        Self::default().with_default(chain)
    }
}
