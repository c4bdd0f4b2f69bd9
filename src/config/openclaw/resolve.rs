//! Works out each agent's chain of models from a whole config.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::catalog::{Catalog, known_providers};
use super::node::Node;
use super::variables::{Expanded, Variables};
use super::{Config, ConfigError, Gateway, agent};
use crate::ModelChain;
use crate::event::name::{OTHER, name};

/// What OpenClaw assumes for a bare model name that nothing in the config explains.
const GUESSED_PROVIDER: &str = "openai";
/// No real gateway has this many. The limit bounds the work, since each agent's names are looked up among all models.
const MAX_AGENTS: usize = 256;

pub(super) fn config(
    root: &Node,
    variables: &Variables,
    gateway: Gateway,
    agent: Option<&str>,
) -> Result<Config, ConfigError> {
    if !matches!(root, Node::Map(_)) {
        return Err(ConfigError::Unreadable("its top level is not an object".into()));
    }
    if gateway == Gateway::OpenClaw && !matches!(root.at("agent.model"), Node::Absent) {
        return Err(ConfigError::Unreadable("agent.model has been replaced by agents.defaults.model".into()));
    }
    agent::check_models(root, variables)?;
    let known = known_providers(root, variables, gateway);
    let shared = Catalog::new(root, &Node::Absent, variables);
    let resolve = |agent: &Node| {
        let own = agent.at("models").entries().next().map(|_| Catalog::new(root, agent, variables));
        let settings = settings(agent.at("model"), root.at("agents.defaults.model"), variables);
        without_routes(settings, own.as_ref().unwrap_or(&shared), &known, variables)
    };

    let config = resolve(agent::select(root, variables, agent))?;
    let agents = agent::all(root, variables, gateway).into_iter().take(MAX_AGENTS);
    let routes = agents.filter_map(|(id, agent)| Some((id, resolve(agent).ok()?.chain)));
    Ok(Config { routes: routes.collect(), ..config })
}

fn without_routes(
    (primary, fallbacks): (Option<Expanded>, &[Node]),
    catalog: &Catalog,
    known: &HashSet<String>,
    variables: &Variables,
) -> Result<Config, ConfigError> {
    let no_model = |cause: &str| ConfigError::NoDefaultModel(cause.into());
    let primary = primary.ok_or_else(|| no_model("agents.defaults.model is missing or has no primary"))?;
    if primary.incomplete {
        return Err(no_model("the primary model holds a variable that is not set"));
    }
    let primary =
        catalog.primary(&primary.text).ok_or_else(|| no_model("the primary is not provider/model"))?;
    let provider = primary.provider.as_deref().unwrap_or(GUESSED_PROVIDER);
    let provider_known = primary.provider.is_some() && known.contains(provider);
    let model_id = name(&format!("{provider}/{}", primary.model)).into_owned();
    if model_id == OTHER {
        return Err(no_model(
            "the primary model's name is too long, holds a control character or looks like a secret",
        ));
    }

    let mut is_known = IndexMap::new();
    for written in fallbacks.iter().filter_map(Node::text).map(|text| variables.expand(text)) {
        let Some(fallback) = catalog.fallback(&written.text) else { continue };
        let (provider, known) = match &fallback.provider {
            Some(provider) => (provider.as_str(), known.contains(provider)),
            None => (provider, provider_known && !written.incomplete),
        };
        let id = format!("{provider}/{}", fallback.model);
        is_known.entry(name(&id).into_owned()).or_insert(known);
    }
    is_known.shift_remove(&model_id);
    let chain = ModelChain::new(&model_id).with_fallbacks(is_known.keys());
    let unknown_fallbacks = chain.fallbacks().iter().filter(|id| !is_known[*id]).cloned().collect();
    Ok(Config { chain, provider_known, unknown_fallbacks, routes: Vec::new() })
}

/// The primary and fallbacks as written. An agent with its own primary inherits no fallbacks.
fn settings<'a>(own: &'a Node, default: &'a Node, variables: &Variables) -> (Option<Expanded>, &'a [Node]) {
    let primary = |model: &Node| {
        let text = model.text().or(model.at("primary").text())?;
        Some(variables.expand(text)).filter(|primary| !primary.text.is_empty())
    };
    match (primary(own), own.at("fallbacks")) {
        (None, Node::Absent) => (primary(default), default.at("fallbacks").items()),
        (own, fallbacks) => (own.or_else(|| primary(default)), fallbacks.items()),
    }
}
