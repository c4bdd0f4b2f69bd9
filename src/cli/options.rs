//! Options that several commands share.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::scope::Source;
use crate::config::{ConfigFile, Gateway};
use crate::health::{Access, HealthBuilder};
use crate::notify::NotifySettings;

#[derive(Args)]
pub(super) struct ConfigOptions {
    /// The gateway's config file [default: take the model from what live workers announced]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Whose rules say which providers are known [default: openclaw if the file's name has that word]
    #[arg(long, requires = "config")]
    #[arg(value_parser = PossibleValuesParser::new(["openclaw", "generic"]).try_map(|name| name.parse::<Gateway>()))]
    gateway: Option<Gateway>,
}

impl ConfigOptions {
    pub(super) fn health(&self, db: &Source) -> HealthBuilder {
        let health = db.health();
        match self.file() {
            Some(file) => health.config(file),
            None => health,
        }
    }

    /// YAML is LiteLLM's format, and its workers announce their models.
    pub(super) fn refuse_yaml(&self) -> anyhow::Result<()> {
        let extension = self.config.as_ref().and_then(|path| path.extension()).unwrap_or_default();
        anyhow::ensure!(
            extension != "yaml" && extension != "yml",
            "LiteLLM needs no --config, since its workers announce their models; --config reads OpenClaw's format"
        );
        Ok(())
    }

    /// The config's models, if a config was given.
    pub(super) fn routing(&self) -> anyhow::Result<Option<crate::event::Routing>> {
        self.refuse_yaml()?;
        let Some(mut file) = self.file() else { return Ok(None) };
        Ok(Some(file.read().map_err(Clone::clone)?.routing()))
    }

    /// An operator starts the commands that notify, so they stop at a malformed setting.
    pub(super) fn notify_settings(&self) -> anyhow::Result<NotifySettings> {
        self.refuse_yaml()?;
        match NotifySettings::from_env(&[], self.config.is_some()) {
            NotifySettings { error: Some((_, cause)), .. } => bail!(cause),
            settings => Ok(settings),
        }
    }

    fn file(&self) -> Option<ConfigFile> {
        let file = ConfigFile::new(self.config.as_ref()?);
        Some(match self.gateway {
            Some(gateway) => file.gateway(gateway),
            None => file,
        })
    }
}

#[derive(Args)]
pub(super) struct TokenOptions {
    /// A file that holds the bearer token [default: the token in $GWHEALTH_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl TokenOptions {
    pub(super) fn access(&self) -> anyhow::Result<Access> {
        let Some(file) = &self.token_file else { return Ok(Access::from_env()) };
        let text = fs::read_to_string(file).context("cannot read the token file")?;
        let access = Access::from_env().with_token(text.trim_start_matches('\u{feff}'));
        ensure!(
            access.token().is_some_and(|token| !token.contains('\n')),
            "the token file must hold one line: the token"
        );
        Ok(access)
    }
}
