//! Reads and changes the mutes of a store or of a fleet.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::SubsecRound;

use super::{FOREVER, Mute, MuteSelector};
use crate::clock::{Micros, SECOND, micros, utc};
use crate::fleet::Follower;
use crate::health::Health;
use crate::store::{MuteFile, StoreError};
use crate::sync::lock;
use crate::verdict::WarningCode;

const MAX_MUTES: usize = 200;
/// Names in the store have this limit, and so does a note.
const MAX_CHARS: usize = 200;
/// A change starts again this often if others change the mutes at the same time.
const SWAP_ATTEMPTS: usize = 100;

/// Why the mutes could not be read or changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MuteError(String);

fn error(cause: impl ToString) -> MuteError {
    MuteError(cause.to_string())
}

/// What a probe goes by. It never waits for PostgreSQL.
pub(in crate::health) struct Mutes {
    store: PathBuf,
    follower: Option<Arc<Follower>>,
    last: Mutex<Vec<Mute>>,
}

impl Mutes {
    pub(in crate::health) fn new(store: PathBuf, follower: Option<Arc<Follower>>) -> Self {
        Self { store, follower, last: Mutex::default() }
    }

    /// Reads the files again, and says whether they changed. A host's own mutes count while the report speaks for
    /// that host alone.
    pub(in crate::health) fn refresh(&self, is_of_fleet: bool) -> bool {
        let own = (!is_of_fleet).then_some(&*self.store);
        let files = own.into_iter().chain(self.follower.as_deref().map(Follower::path)).map(MuteFile::beside);
        let mutes: Vec<_> = files.flat_map(|file| parse(&file.read().unwrap_or_default())).collect();
        std::mem::replace(&mut *lock(&self.last), mutes.clone()) != mutes
    }

    pub(in crate::health) fn at(&self, now: Micros) -> Vec<Mute> {
        in_force(lock(&self.last).clone(), now)
    }
}

/// Damaged mutes silence nothing, and the next change replaces them.
fn parse(saved: &[u8]) -> Vec<Mute> {
    serde_json::from_slice(saved).unwrap_or_default()
}

fn in_force(mut mutes: Vec<Mute>, now: Micros) -> Vec<Mute> {
    mutes.retain(|mute| mute.end() > utc(now));
    mutes
}

impl Health {
    /// The mutes that are in force, oldest first. In a fleet, this and the two methods below wait for PostgreSQL.
    pub fn mutes(&self) -> Result<Vec<Mute>, MuteError> {
        Ok(in_force(parse(&self.read_mutes()?), self.clock().now()))
    }

    /// Mutes the warnings that match, for `length` or else until they are unmuted. It replaces a mute with the
    /// same selector.
    pub fn mute(
        &self,
        selector: MuteSelector,
        length: Option<Duration>,
        note: Option<&str>,
    ) -> Result<Mute, MuteError> {
        check(&selector, note)?;
        if length.is_some_and(|length| micros(length) < SECOND) {
            return Err(error("a mute must last a second or more"));
        }
        let now = self.clock().now();
        let until = length.map(|length| now.saturating_add(micros(length))).filter(|&until| until < FOREVER);
        let (since, until) = (utc(now).trunc_subsecs(0), until.map(|until| utc(until).round_subsecs(0)));
        let mute = Mute { selector, since, until, note: note.map(Into::into) };
        self.change_mutes(|mutes| {
            mutes.retain(|other| other.selector != mute.selector);
            mutes.push(mute.clone());
        })?;
        Ok(mute)
    }

    /// Removes and returns every mute that has all the fields of `selector`. The default selector removes all.
    pub fn unmute(&self, selector: &MuteSelector) -> Result<Vec<Mute>, MuteError> {
        self.change_mutes(|mutes| mutes.extract_if(.., |mute| selector.matches(&mute.selector)).collect())
    }

    fn read_mutes(&self) -> Result<Vec<u8>, MuteError> {
        match &self.0.fleet {
            Some((follower, _)) => follower.pull_mutes().map_err(error),
            None => match &self.answer().reading {
                // Most likely the path is wrong. A store that is only locked or corrupt can still be muted.
                Err(cause) if cause.is_refusal() || *cause == StoreError::Missing => Err(error(cause)),
                _ => MuteFile::beside(self.path()).read().map_err(error),
            },
        }
    }

    fn change_mutes<T>(&self, change: impl Fn(&mut Vec<Mute>) -> T) -> Result<T, MuteError> {
        for _ in 0..SWAP_ATTEMPTS {
            let old = self.read_mutes()?;
            let mut mutes = in_force(parse(&old), self.clock().now());
            let outcome = change(&mut mutes);
            if mutes.len() > MAX_MUTES {
                return Err(error(format!("there are {MAX_MUTES} mutes already; unmute some")));
            }
            let new = serde_json::to_vec(&mutes).map_err(error)?;
            let is_saved = match &self.0.fleet {
                Some((follower, _)) => follower.swap_mutes(&old, &new).map_err(error)?,
                None => MuteFile::beside(self.path()).swap(&old, &new).map_err(error)?,
            };
            if is_saved {
                return Ok(outcome);
            }
        }
        Err(error("others keep changing the mutes; try again"))
    }
}

fn check(selector: &MuteSelector, note: Option<&str>) -> Result<(), MuteError> {
    for (label, text) in selector.fields().into_iter().chain([("note", note)]) {
        if text.is_some_and(|text| !(1..=MAX_CHARS).contains(&text.chars().count())) {
            return Err(error(format!("the {label} must have 1 to {MAX_CHARS} characters")));
        }
    }
    match selector.code.as_deref().map(str::parse::<WarningCode>) {
        Some(Err(_)) => Err(error("the code is not that of a warning, such as outage or model_failing")),
        _ => Ok(()),
    }
}
