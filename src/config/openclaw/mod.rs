//! A config file in OpenClaw's format, reduced to the models of its default agent and of every other.
//!
//! Error messages reach HTTP responses, so they are built from fixed words and positions only.

mod agent;
mod catalog;
mod include;
mod node;
mod reference;
mod resolve;
mod sources;
mod variables;

use std::path::{Path, PathBuf};

use crate::{ModelChain, Routing};
use node::Node;
use sources::SourceFiles;
use variables::Variables;

/// Which gateway's rules decide whether a provider is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Gateway {
    /// A provider is known when `models.providers` has it.
    Generic,
    /// Also known are OpenClaw's own providers, those in `auth.profiles`, and enabled plugins.
    OpenClaw,
}

impl Gateway {
    /// OpenClaw if the file's name contains `openclaw`.
    pub fn of_file(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.contains("openclaw") { Self::OpenClaw } else { Self::Generic }
    }
}

/// What a config says about the default model.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The default model and its fallbacks.
    pub chain: ModelChain,
    /// Whether the default model's provider is known.
    pub provider_known: bool,
    /// The fallbacks whose provider is unknown.
    pub unknown_fallbacks: Vec<String>,
    /// Each agent's chain, by its id in lower case. An agent that has no model is left out.
    pub routes: Vec<(String, ModelChain)>,
}

impl Config {
    /// What a worker that runs this config announces.
    pub fn routing(&self) -> Routing {
        let routes = self.routes.iter();
        routes.fold(self.chain.clone().into(), |all: Routing, (id, chain)| all.with_route(id, chain.clone()))
    }

    /// Reads a config whose includes and variables are already resolved, for one agent or else the
    /// default agent. An agent that the config does not list has the defaults.
    pub fn resolve(
        root: &serde_json::Value,
        gateway: Gateway,
        agent: Option<&str>,
    ) -> Result<Config, ConfigError> {
        resolve::config(&Node::from_value(root)?, &Variables::default(), gateway, agent)
    }
}

/// Why a config gives no model. The message holds no path and no text from the file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    /// The config cannot be read, parsed or accepted.
    #[error("The config is unreadable: {0}.")]
    Unreadable(String),
    /// The config is well formed, but no default model follows from it.
    #[error("The config names no default model: {0}.")]
    NoDefaultModel(String),
}

/// A config file that is followed through edits.
///
/// ```no_run
/// let mut file = gwhealth::ConfigFile::new("openclaw.json");
/// match file.read() {
///     Ok(config) => println!("{}", config.chain.model_id()),
///     Err(error) => eprintln!("{error}"),
/// }
/// ```
pub struct ConfigFile {
    path: PathBuf,
    gateway: Gateway,
    last: Option<(SourceFiles, Result<Config, ConfigError>)>,
}

/// The copy reads the file for itself.
impl Clone for ConfigFile {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), gateway: self.gateway, last: None }
    }
}

impl ConfigFile {
    /// Reads nothing yet. OpenClaw's rules apply when the file's name contains `openclaw`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path: PathBuf = path.into();
        let gateway = Gateway::of_file(&path);
        Self { path, gateway, last: None }
    }

    /// Chooses the rules, whatever the file is called.
    pub fn gateway(self, gateway: Gateway) -> Self {
        Self { gateway, last: None, ..self }
    }

    /// The config as it is on disk now. An unchanged one costs a `stat` per file and no parsing.
    pub fn read(&mut self) -> Result<&Config, &ConfigError> {
        self.last.take_if(|(sources, _)| !sources.unchanged());
        let (_, config) = self.last.get_or_insert_with(|| {
            let mut sources = SourceFiles::default();
            let config = load(&self.path, self.gateway, &mut sources);
            (sources, config)
        });
        config.as_ref()
    }
}

fn load(path: &Path, gateway: Gateway, sources: &mut SourceFiles) -> Result<Config, ConfigError> {
    let root = include::load(path, sources)?;
    // Most folders have no `.env`, and in some it is a Python environment.
    let dotenv = sources.read(&path.with_file_name(".env"), include::MAX_INCLUDE_BYTES).unwrap_or_default();
    resolve::config(&root, &Variables::new(&root, &dotenv), gateway, None)
}
