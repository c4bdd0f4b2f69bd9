//! The aliases, models and providers that a config declares.

use std::collections::{HashMap, HashSet};

use super::Gateway;
use super::node::Node;
use super::reference::{Reference, fold, without_profile};
use super::variables::{Variables, clip};

/// The providers in OpenClaw's own package, which need no entry in a config.
const SHIPPED_WITH_OPENCLAW: &str = "anthropic apple-fm claude-cli clawrouter copilot-proxy fal github-copilot \
    google google-gemini-cli google-vertex huggingface litellm lmstudio microsoft-foundry minimax \
    minimax-portal nvidia ollama ollama-cloud openai opencode-go openrouter sglang together vllm xai";

/// The further provider names that a plugin serves, after the plugin's own.
const OTHER_NAMES: [(&str, &str); 16] = [
    ("byteplus", "byteplus-plan"),
    ("fireworks", "fireworks-ai"),
    ("gmi", "gmi-cloud gmicloud"),
    ("kimi", "kimi-coding"),
    ("longcat", "meituan-longcat"),
    ("minimax", "minimax-cn minimax-portal-cn"),
    ("moonshot", "moonshot-ai moonshotai"),
    ("novita", "novita-ai novitaai"),
    ("openai", "azure-openai-responses"),
    ("qwen", "bailian-token-plan dashscope modelstudio qwen-token-plan qwencloud"),
    ("stepfun", "stepfun-plan"),
    ("tencent", "tencent-tokenhub tencent-tokenplan"),
    ("volcengine", "volcengine-plan"),
    ("xai", "x-ai"),
    ("xiaomi", "xiaomi-token-plan"),
    ("zai", "z-ai z.ai"),
];

pub(super) struct Catalog {
    /// Each alias is listed twice: alone, and with its provider.
    aliases: HashMap<(Option<String>, String), Reference>,
    /// The keys of the agent's `models`.
    agent_models: Vec<Reference>,
    /// The keys of `agents.defaults.models`.
    default_models: Vec<Reference>,
    /// The rows of `models.providers`.
    provider_models: Vec<Reference>,
}

impl Catalog {
    pub fn new(root: &Node, agent: &Node, variables: &Variables) -> Self {
        let (defaults, own) = (root.at("agents.defaults.models"), agent.at("models"));
        let keys = |map| model_map(map).map(|(model, _)| model).collect();
        let rows = root.at("models.providers").entries().flat_map(|(provider, entry)| {
            let ids = entry.at("models").items().iter().filter_map(|row| variables.text(row.at("id")));
            ids.map(|id| Reference::new(clip(provider), &id))
        });

        // The entries are read backwards, since the last one wins, both for an alias and for a model.
        let (mut aliases, mut seen) = (HashMap::new(), HashSet::new());
        for (model, entry) in model_map(defaults).chain(model_map(own)).rev() {
            if entry.at("alias").text().is_some()
                && seen.insert(model.clone())
                && let Some(alias) = variables.text(entry.at("alias"))
            {
                for scope in [None, model.provider.clone()] {
                    aliases.entry((scope, fold(&alias))).or_insert_with(|| model.clone());
                }
            }
        }
        Self {
            aliases,
            agent_models: keys(own),
            default_models: keys(defaults),
            provider_models: rows.collect(),
        }
    }

    /// Resolves a primary. Its provider is left out when OpenClaw could only guess one.
    pub fn primary(&self, text: &str) -> Option<Reference> {
        let written = Reference::parse(without_profile(text));
        if let Some(model) = self.alias(text) {
            Some(model.clone())
        } else if written.as_ref().is_some_and(|model| self.provider_models.contains(model)) {
            written
        } else {
            let model = self.fallback(text)?;
            // OpenClaw looks a bare name up as written, profile and all.
            let provider = model.provider.clone().or_else(|| self.only_provider_of(text));
            Some(Reference { provider, ..model })
        }
    }

    /// Resolves a fallback. A bare name gets no provider.
    pub fn fallback(&self, text: &str) -> Option<Reference> {
        let text = without_profile(text);
        let scoped = || {
            let (provider, alias) = text.split_once('/')?;
            self.aliases.get(&(Some(fold(provider)), fold(alias)))
        };
        self.alias(text).or_else(scoped).cloned().or_else(|| Reference::parse(text))
    }

    fn alias(&self, text: &str) -> Option<&Reference> {
        self.aliases.get(&(None, fold(text)))
    }

    /// The agent's own list comes before the shared ones, and an exact match before one in another case.
    fn only_provider_of(&self, name: &str) -> Option<String> {
        let tiers: [&[_]; 2] = [&[&self.agent_models], &[&self.default_models, &self.provider_models]];
        let searches = tiers.into_iter().flat_map(|lists| [(lists, true), (lists, false)]);
        let mut found = searches.map(|(lists, exact)| {
            let models = lists.iter().copied().flatten();
            let matches = models
                .filter(|it| if exact { it.model == name } else { it.model.eq_ignore_ascii_case(name) });
            matches.filter_map(|it| it.provider.as_ref()).collect::<HashSet<_>>()
        });
        let providers =
            found.find(|providers| !providers.is_empty()).filter(|providers| providers.len() == 1);
        providers?.into_iter().next().cloned()
    }
}

fn model_map(map: &Node) -> impl DoubleEndedIterator<Item = (Reference, &Node)> {
    let models = map.entries().filter(|(key, _)| !key.ends_with("/*"));
    models.filter_map(|(key, entry)| Some((Reference::parse(clip(key))?, entry)))
}

pub(super) fn known_providers(root: &Node, variables: &Variables, gateway: Gateway) -> HashSet<String> {
    let mut known = HashSet::new();
    if gateway == Gateway::OpenClaw {
        known.extend(SHIPPED_WITH_OPENCLAW.split(' ').map(String::from));
        let profiles = root.at("auth.profiles").entries();
        known
            .extend(profiles.filter_map(|(_, profile)| Some(fold(&variables.text(profile.at("provider"))?))));
        if !root.at("plugins.enabled").is(false) {
            let plugins = root.at("plugins.entries").entries();
            known.extend(
                plugins.filter(|(_, plugin)| plugin.at("enabled").is(true)).map(|(name, _)| fold(name)),
            );
        }
        for (plugin, names) in OTHER_NAMES {
            if known.contains(plugin) {
                known.extend(names.split(' ').map(String::from));
            }
        }
    }
    known.extend(root.at("models.providers").entries().map(|(name, _)| fold(name)));
    known
}
