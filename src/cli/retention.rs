//! `gwhealth retention`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;

use super::Outcome;
use super::scope::{Source, explain};
use crate::clock::Clock;
use crate::fleet::{self, FleetError};
use crate::store::{Origin, Policy, Reader, StoreError, Writer};

/// This leaves room for what always stays: the newest errors and fallbacks, and the last hour's counts.
const MIN_SIZE: ByteSize = ByteSize::mib(1);
const LONGEST: Duration = Duration::from_secs(100 * 365 * DAY);
const DAY: u64 = 86_400;

/// Show or set how long the store keeps things, and how large it may grow
#[derive(Args)]
#[command(after_help = "The policy lives in the store, so all workers follow it.

Examples:
  gwhealth retention
  gwhealth retention --details 30d --max-size 2GiB")]
pub(super) struct Retention {
    /// How long single errors and decisions are kept (7d at first)
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    details: Option<Duration>,
    /// How long per-minute counts are kept (90d at first, and never less than the details)
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    counts: Option<Duration>,
    /// How large the file may grow (512MiB at first)
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<i64>,
}

impl Retention {
    pub(super) fn changes_policy(&self) -> bool {
        self.details.or(self.counts).is_some() || self.max_size.is_some()
    }

    pub(super) fn run(self, db: &Source) -> Outcome {
        let policy = if let Some(fleet) = db.fleet() {
            self.of_fleet(fleet::FleetRetention::of(fleet, db), db)?
        } else if !self.changes_policy() {
            Reader::inspecting(db.to_path_buf()).view(|view| Ok::<_, StoreError>(view.metadata.policy))?
        } else {
            let mut writer = Writer::new(db.to_path_buf(), Clock::default(), Origin::Local(None));
            let policy = self.change(writer.policy()?)?;
            writer.enforce(policy).map(|()| policy)?
        };
        let size = ByteSize::b(policy.max_bytes as u64)
            .display()
            .iec()
            .to_string()
            .replace(".0 ", "")
            .replace(' ', "");
        let (details, counts) = (spell(policy.details), spell(policy.counts));
        writeln!(io::stdout(), "details   {details}\ncounts    {counts}\nmax-size  {size}")?;
        Ok(0)
    }

    /// The fleet's policy. A change also goes to this host's store, if there is one.
    fn of_fleet(&self, fleet: fleet::FleetRetention, db: &Source) -> anyhow::Result<Policy> {
        let policy = match fleet.policy() {
            Err(FleetError::Empty) => Policy::default(),
            policy => policy.map_err(explain)?,
        };
        if !self.changes_policy() {
            return Ok(policy);
        }
        let policy = self.change(policy)?;
        fleet.enforce(policy)?;
        if db.exists() {
            Writer::new(db.to_path_buf(), Clock::default(), Origin::Local(None)).enforce(policy)?;
        }
        Ok(policy)
    }

    fn change(&self, policy: Policy) -> anyhow::Result<Policy> {
        let details = self.details.unwrap_or(policy.details);
        let counts = self.counts.unwrap_or(policy.counts.max(details));
        ensure!(
            counts >= details,
            "--counts cannot be shorter than the details ({}); lower --details too",
            spell(details)
        );
        Ok(Policy { details, counts, max_bytes: self.max_size.unwrap_or(policy.max_bytes) })
    }
}

fn parse_age(text: &str) -> anyhow::Result<Duration> {
    let age = humantime::parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=LONGEST).contains(&age), "it must be from one second to 100 years");
    Ok(age)
}

fn parse_size(text: &str) -> anyhow::Result<i64> {
    let size: ByteSize = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(size >= MIN_SIZE, "it must be at least 1MiB");
    Ok(size.as_u64().try_into()?)
}

/// Writes an age in days, where `humantime` would turn to months of 30.44 days.
fn spell(age: Duration) -> String {
    match (age.as_secs() / DAY, Duration::from_secs(age.as_secs() % DAY)) {
        (0, rest) => humantime::format_duration(rest).to_string(),
        (days, Duration::ZERO) => format!("{days}d"),
        (days, rest) => format!("{days}d {}", humantime::format_duration(rest)),
    }
}
