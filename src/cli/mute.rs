//! `gwhealth mute` and `gwhealth unmute`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use strum::IntoEnumIterator;

use super::Outcome;
use super::scope::{FLEET_TIMEOUT, Source};
use crate::health::{self, Health, MuteSelector, WarningCode, muted_until};
use crate::text::words::counted;

const CHOOSE: &str = "name a --route, --model, --deployment, --host or --code, or give --all";

#[derive(Args)]
struct Selectors {
    /// The warnings of this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// The warnings of this model
    #[arg(long, value_name = "ID")]
    model: Option<String>,
    /// The warnings of this deployment
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    /// The warnings that name this host of the fleet
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The warnings with this code, such as model_slow
    #[arg(long, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(WarningCode::iter().map(<&str>::from)))]
    code: Option<String>,
    /// Every warning
    #[arg(long, conflicts_with_all = ["route", "model", "deployment", "host", "code"])]
    all: bool,
}

impl Selectors {
    /// `None` if nothing was chosen.
    fn chosen(self) -> Option<MuteSelector> {
        let Self { route, model, deployment, host, code, all } = self;
        let selector = MuteSelector { route, model_id: model, deployment, host, code };
        (all || selector != MuteSelector::default()).then_some(selector)
    }
}

/// Turn chosen warnings into notices, which set no verdict and send no message; alone, list the mutes
#[derive(Args)]
#[command(after_help = "A warning must match all the selectors that are given.

Examples:
  gwhealth mute --route experimental --forever --note 'not launched yet'
  gwhealth mute --all --for 30m --note 'database upgrade'
  gwhealth mute")]
pub(super) struct Mute {
    #[command(flatten)]
    selectors: Selectors,
    /// For this long, such as 30m or 2h
    #[arg(long = "for", value_name = "LENGTH", value_parser = humantime::parse_duration)]
    length: Option<Duration>,
    /// Until it is unmuted
    #[arg(long, conflicts_with = "length")]
    forever: bool,
    /// Why, for those who see the mute later
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Print one JSON object for each mute
    #[arg(long)]
    json: bool,
}

/// Remove the mutes that have all the given selectors
#[derive(Args)]
#[command(after_help = "Examples:\n  gwhealth unmute --route experimental\n  gwhealth unmute --all")]
pub(super) struct Unmute {
    #[command(flatten)]
    selectors: Selectors,
    /// Print one JSON object for each mute that is removed
    #[arg(long)]
    json: bool,
}

impl Mute {
    pub(super) fn run(self, db: &Source) -> Outcome {
        let (health, has_end) = (db.health().inspecting().build(), self.forever || self.length.is_some());
        let Some(selector) = self.selectors.chosen() else {
            ensure!(!has_end && self.note.is_none(), "say what to mute: {CHOOSE}");
            return print(&health.mutes()?, self.json, "", "Nothing is muted.");
        };
        ensure!(has_end, "say for how long: give --for, as in --for 2h, or --forever");
        let mute = [health.mute(selector, self.length, self.note.as_deref())?];
        print(&mute, self.json, "Muted ", "")?;
        if !self.json {
            // A name that was mistyped shows here.
            writeln!(io::stdout(), "It matches {} now.", counted(matches(&health, &mute), "warning"))?;
        }
        Ok(0)
    }
}

impl Unmute {
    pub(super) fn run(self, db: &Source) -> Outcome {
        let Some(selector) = self.selectors.chosen() else { bail!("say what to unmute: {CHOOSE}") };
        print(&db.health().inspecting().build().unmute(&selector)?, self.json, "Unmuted ", "No mute matches.")
    }
}

fn matches(health: &Health, mute: &[health::Mute]) -> i64 {
    health.wait_for_fleet(FLEET_TIMEOUT);
    let answer = health.answer_within(FLEET_TIMEOUT);
    answer.report.muted().filter(|notice| muted_until(notice, &answer.incidents, mute).is_some()).count()
        as i64
}

fn print(mutes: &[health::Mute], as_json: bool, prefix: &str, if_none: &str) -> Outcome {
    for mute in mutes {
        let line = if as_json { serde_json::to_string(mute)? } else { format!("{prefix}{mute}") };
        writeln!(io::stdout(), "{line}")?;
    }
    if mutes.is_empty() && !as_json {
        writeln!(io::stdout(), "{if_none}")?;
    }
    Ok(0)
}
