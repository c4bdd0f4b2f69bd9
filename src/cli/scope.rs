//! Whom a command speaks for: this host's store, the fleet in `$GWHEALTH_FLEET`, or one of its hosts.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tempfile::TempDir;

use crate::clock::{Clock, Micros};
use crate::fleet::{Fleet, FleetError, Follower};
use crate::health::{Health, HealthBuilder, Scope};
use crate::store::{Listing, Reader, StoreError};
use crate::text::time::Asked;

/// How long a command that judges the present waits for its first reading of a fleet.
pub(super) const FLEET_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a command waits for a long history to be judged.
pub(super) const JUDGING_TIMEOUT: Duration = Duration::from_secs(60);

/// What a command reads. As a path, it is this host's store.
pub(crate) struct Source {
    db: PathBuf,
    fleet: Option<(Fleet, Arc<Follower>)>,
    /// The value of `--scope`.
    pub scope: Option<Scope>,
    /// The value of `--host`.
    pub host: Option<String>,
}

/// The fleet, unless there is none or this host alone was asked for.
pub(super) fn fleet(scope: Option<Scope>) -> Result<Option<Fleet>> {
    let fleet = Fleet::from_env().filter(|_| scope != Some(Scope::Host));
    ensure!(
        fleet.is_some() || scope != Some(Scope::Fleet),
        "--scope fleet needs a PostgreSQL URL in GWHEALTH_FLEET"
    );
    Ok(fleet)
}

impl Source {
    pub(super) fn new(db: PathBuf, fleet: Option<Fleet>, scope: Option<Scope>) -> Self {
        let fleet = fleet.map(|fleet| (fleet.clone(), Follower::new(&fleet, &db, &Clock::default())));
        Self { db, fleet, scope, host: None }
    }

    /// Narrows a fleet to the host of this name.
    pub(super) fn of_host(mut self, name: &str) -> Result<Self> {
        ensure!(
            self.scope != Some(Scope::Host),
            "--host picks a host of the fleet, so it cannot go with --scope host"
        );
        let (_, follower) = self.fleet.as_mut().ok_or(FleetError::NoFleet)?;
        *follower = follower.of_host(name).map_err(|error| match error {
            FleetError::NoSuchHost => anyhow!("{error}; `gwhealth workers` lists the hosts"),
            error => explain(error),
        })?;
        self.host = Some(name.into());
        Ok(self)
    }

    pub(super) fn fleet(&self) -> Option<&Fleet> {
        self.fleet.as_ref().map(|(fleet, _)| fleet)
    }

    /// Fails for a malformed URL. The commands that an operator starts stop at that.
    pub(super) fn check(&self) -> Result<()> {
        Ok(self.fleet().map_or(Ok(()), Fleet::check)?)
    }

    pub(super) fn health(&self) -> HealthBuilder {
        Health::builder().db(&self.db).following(self.fleet.as_ref().map(|(_, follower)| follower.clone()))
    }

    /// The clock that the store's times are by.
    pub(super) fn clock(&self) -> Clock {
        self.fleet.as_ref().map_or_else(Clock::default, |(_, follower)| follower.clock())
    }

    /// The time to judge workers by. Asking keeps a fleet's mirror up to date.
    pub(super) fn present(&self, reader: &Reader) -> Result<Micros, StoreError> {
        if let Some((_, follower)) = &self.fleet {
            follower.refresh(FLEET_TIMEOUT).map_err(|_| StoreError::Timeout)?;
        }
        reader.present(&self.clock())
    }

    /// A store that has the counts and workers of a period.
    pub(super) fn reader(&self, asked: Asked) -> Result<Reader> {
        let Some((_, follower)) = &self.fleet else { return Ok(Reader::inspecting(self.db.clone())) };
        follower.reach(asked, Duration::MAX).map_err(explain)?;
        Ok(Reader::new(follower.path().into()))
    }

    /// A store that has the events of a listing, and the folder that it lasts as long as.
    pub(super) fn listing(&self, listing: &Listing<'_>) -> Result<(Reader, Option<TempDir>)> {
        let Some((_, follower)) = &self.fleet else { return Ok((Reader::inspecting(self.db.clone()), None)) };
        let (reader, folder) = follower.listed(listing, true).map_err(explain)?;
        Ok((reader, Some(folder)))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.fleet.iter().for_each(|(_, follower)| follower.stop());
    }
}

impl Deref for Source {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.db
    }
}

pub(super) fn explain(error: FleetError) -> anyhow::Error {
    anyhow!("cannot read the fleet: {error}. `--scope host` reads this host alone")
}
