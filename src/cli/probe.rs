//! `gwhealth probe`: gets a deep report from the store or from a URL, and prints the verdict.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;

use super::expectations::{Expectations, Level, ProbeResult, Report};
use super::options::{ConfigOptions, TokenOptions};
use super::scope::{FLEET_TIMEOUT, Source};
use super::{describe, note};
use crate::health::{Health, Scope};
use crate::notify::client_config;
use crate::store::StoreError;

const UNKNOWN_ROUTE: &str = "no such route is configured, announced or called; see gwhealth routes";
const RETRY: Duration = Duration::from_millis(250);

/// Check the gateway once, for monitors and deploy scripts
#[derive(Args)]
#[command(
    after_help = "Exits 0 for ok; 1 for a warning; 2 for an outage, a gateway that is down, no usable config or
a broken expectation; 3 when it could not tell.

Examples:
  gwhealth probe --config openclaw.json
  gwhealth probe --url https://gateway.example/health/deep --token-file token --max-errors 50
  gwhealth probe --route chat
  gwhealth probe --expect-model openai/gpt-5.4 --min-workers 4 --wait 60s"
)]
pub(super) struct Probe {
    #[command(flatten)]
    config: ConfigOptions,
    /// The full URL of /health/deep, to ask a server rather than read the store
    #[arg(long, conflicts_with = "config")]
    pub url: Option<String>,
    #[command(flatten)]
    token: TokenOptions,
    /// How long a server may take to answer, or a long history to be fetched and judged
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the deep report instead of one line
    #[arg(long)]
    json: bool,
    /// Keep trying for this long, until all is ok
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    #[command(flatten, next_help_heading = "Expectations")]
    expectations: Expectations,
}

impl Probe {
    pub(super) fn run(self, db: &Source) -> u8 {
        let start = Instant::now();
        let (mut report, mut outcome);
        let health = self.config.health(db).inspecting().build();
        if self.url.is_none() {
            health.wait_for_fleet(self.timeout.max(FLEET_TIMEOUT));
        }
        loop {
            report = self
                .url
                .as_ref()
                .map_or_else(|| self.read(&health), |url| self.fetch(url, db.scope))
                .and_then(parse);
            outcome = match &report {
                Ok((_, report)) => self.expectations.judge(report),
                Err(error) => ProbeResult::unknown(describe(error, db)),
            };
            if outcome.level == Level::Ok || self.wait.is_none_or(|wait| start.elapsed() >= wait) {
                break;
            }
            thread::sleep(RETRY);
        }
        if !self.json {
            let _ = writeln!(io::stdout(), "{outcome}");
            return outcome.level as u8;
        }
        if let Ok((json, _)) = report {
            let _ = writeln!(io::stdout(), "{}", json.trim());
        }
        if outcome.level >= Level::Critical {
            note(&outcome);
        }
        outcome.level as u8
    }

    fn read(&self, health: &Health) -> Result<String> {
        self.config.refuse_yaml()?;
        let answer = health.answer_within(self.timeout);
        match (&answer.reading, &self.expectations.route) {
            // It says that the fleet cannot be reached, which matters more.
            (Err(StoreError::Missing), None) if health.fleet().is_some() => Ok(answer.json.clone()),
            // Most likely the wrong path or user, which says nothing about the gateway.
            (Err(error), _)
                if error.is_refusal() || matches!(error, StoreError::Missing | StoreError::Denied) =>
            {
                Err(error.clone().into())
            }
            (_, Some(route)) => Ok(serde_json::to_string(&answer.for_route(route).context(UNKNOWN_ROUTE)?)?),
            (_, None) => Ok(answer.json.clone()),
        }
    }

    fn fetch(&self, url: &str, scope: Option<Scope>) -> Result<String> {
        // The token goes to the given host and to no other.
        let agent = client_config(self.timeout).proxy(None).build().new_agent();
        let route = self.expectations.route.as_deref().map(|route| ("route", route));
        let scope = (scope == Some(Scope::Host)).then_some(("scope", "host"));
        let mut request = agent.get(url).query_pairs(route.into_iter().chain(scope));
        if let Some(token) = self.token.access()?.token() {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response = request.call().map_err(|error| match error {
            // Its message would repeat the URL, which may hold a password.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                anyhow::anyhow!("the URL must be whole, as in http://127.0.0.1:8787/health/deep")
            }
            error => anyhow::Error::new(error).context("cannot reach the URL"),
        })?;
        let status = response.status();
        match status.as_u16() {
            200 | 503 => {}
            422 => bail!(UNKNOWN_ROUTE),
            401 | 403 => bail!("the server refused access; set GWHEALTH_TOKEN or give --token-file"),
            500.. => bail!("the server answered {status}"),
            _ => bail!("the server answered {status}; give the full URL of /health/deep"),
        }
        response.body_mut().read_to_string().context("cannot read the answer")
    }
}

fn parse(json: String) -> Result<(String, Report)> {
    let report = serde_json::from_str(&json)
        .ok()
        .context("the answer is no deep report; is the URL that of /health/deep?")?;
    Ok((json, report))
}
