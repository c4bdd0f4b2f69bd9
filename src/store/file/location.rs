//! Where a store is when none is named: the default one, and those of the integrations.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Component, Path, PathBuf};
use std::{env, fs};

use nix::unistd::{AccessFlags, eaccess};
use sha2::{Digest, Sha256};

use super::folder::{is_usurped, private_folders};
use super::paths::Files;
use crate::log;
use crate::store::Result;

const FILE_NAME: &str = "health.db";

/// Where a store is when none is named: `$GWHEALTH_DB`, else `gwhealth/health.db` in the user's state folder.
///
/// For a user with no home folder, it is in `/var/tmp/gwhealth-UID`.
pub fn default_path() -> PathBuf {
    named_store().unwrap_or_else(|| own_folders().swap_remove(0).join(FILE_NAME))
}

/// Fixes a store's path now, in case the host changes its working folder later.
pub(crate) fn locate(path: Option<PathBuf>) -> PathBuf {
    absolute(&path.unwrap_or_else(default_path))
}

/// Where this user keeps the mirror of a fleet: beside a store that is theirs, else in a folder of their own.
pub(crate) fn mirror_path(store: &Path, name: &str) -> PathBuf {
    let is_own = std::fs::metadata(store).is_ok_and(|store| store.uid() == nix::unistd::geteuid().as_raw());
    let beside = is_own.then(|| super::paths::suffixed(store, &format!("-{name}")));
    let mut paths: Vec<_> =
        beside.into_iter().chain(own_folders().iter().map(|folder| folder.join(name))).collect();
    paths.swap_remove(paths.iter().position(|path| prepare(path).is_ok()).unwrap_or(0))
}

/// A gateway that gwhealth plugs into. One store is one gateway, so each has its own.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Integration<'a> {
    /// The LiteLLM callback.
    LiteLlm {
        /// The proxy's config file.
        config: &'a Path,
    },
    /// The OpenClaw plugin.
    OpenClaw {
        /// OpenClaw's state folder.
        state_dir: &'a Path,
    },
    /// The hermes-agent plugin.
    Hermes {
        /// The profile's `HERMES_HOME`.
        home: &'a Path,
    },
}

impl Integration<'_> {
    /// The store to record into: `$GWHEALTH_DB`, else the integration's default.
    ///
    /// Where that is on an unsafe filesystem or cannot be written, it is a private local one, and that is logged.
    pub fn store_path(self) -> PathBuf {
        if let Some(named) = named_store() {
            return absolute(&named);
        }
        let mut paths = self.paths();
        let default = paths.remove(0);
        let Err(error) = prepare(&default) else { return default };
        let Some(private) = paths.into_iter().find(|path| prepare(path).is_ok()) else {
            return default;
        };
        log::defer(move || {
            tracing::warn!(target: "gwhealth", %error, "the default folder cannot hold the store, so a private local one is used");
        });
        private
    }

    /// The default first, and then what to fall back to.
    fn paths(self) -> Vec<PathBuf> {
        let (prefix, source, beside_gateway) = match self {
            Self::LiteLlm { config } => ("litellm", config, None),
            Self::OpenClaw { state_dir } => ("openclaw", state_dir, Some(in_openclaw(state_dir))),
            Self::Hermes { home } => ("hermes", home, None),
        };
        let hash = Sha256::digest(normalize(&absolute(&Path::new(".").join(source))).as_os_str().as_bytes());
        let hash: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let own = own_folders().into_iter().map(|folder| folder.join(format!("{prefix}-{hash}.db")));
        beside_gateway.into_iter().chain(own).collect()
    }
}

/// The stores that exist, each with its kind: the one that is named, the default one, and the integrations'.
pub(crate) fn known_stores(named: Option<PathBuf>) -> Vec<(&'static str, PathBuf)> {
    let folders = own_folders();
    let mut stores: Vec<_> =
        named.or_else(named_store).map(|path| ("named", absolute(&path))).into_iter().collect();
    stores.push(("default", folders[0].join(FILE_NAME)));
    for folder in folders {
        for (kind, prefix) in
            [("LiteLLM", "litellm-"), ("OpenClaw", "openclaw-"), ("hermes-agent", "hermes-")]
        {
            let files = children(&folder, |name| name.starts_with(prefix) && name.ends_with(".db"));
            stores.extend(files.into_iter().map(|path| (kind, path)));
        }
    }
    stores.extend(openclaw_state_dirs().iter().map(|folder| ("OpenClaw", in_openclaw(folder))));
    let mut seen = HashSet::new();
    stores.retain(|(_, path)| fs::canonicalize(path).is_ok_and(|file| seen.insert(file)));
    stores
}

pub(crate) fn named_store() -> Option<PathBuf> {
    variable("GWHEALTH_DB")
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|path| !path.is_empty()).map(Into::into)
}

/// gwhealth's folder in the user's state folder, if there is one, and then its private ones. Never empty.
fn own_folders() -> Vec<PathBuf> {
    let state = dirs::state_dir().filter(|state| state.is_absolute());
    let private = private_folders().into_iter().filter(|folder| !is_usurped(folder));
    let folders: Vec<_> = state.map(|state| state.join("gwhealth")).into_iter().chain(private).collect();
    if folders.is_empty() { vec!["/var/lib/gwhealth".into()] } else { folders }
}

fn in_openclaw(state_dir: &Path) -> PathBuf {
    absolute(&state_dir.join("gwhealth").join(FILE_NAME))
}

/// OpenClaw has one for each profile.
fn openclaw_state_dirs() -> Vec<PathBuf> {
    let is_state = |name: &str| matches!(name, ".openclaw" | ".clawdbot") || name.starts_with(".openclaw-");
    let in_home = variable("OPENCLAW_HOME").or_else(dirs::home_dir).map(|home| children(&home, is_state));
    variable("OPENCLAW_STATE_DIR").into_iter().chain(in_home.unwrap_or_default()).collect()
}

fn children(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let wanted = entries.filter(|entry| entry.file_name().to_str().is_some_and(&is_wanted));
    let mut paths: Vec<_> = wanted.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn prepare(store: &Path) -> Result<()> {
    let files = Files::at(store);
    files.prepare_folder()?;
    eaccess(files.folder(), AccessFlags::W_OK | AccessFlags::X_OK)?;
    if files.main.exists() {
        eaccess(&files.main, AccessFlags::W_OK)?;
    }
    Ok(())
}

fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Removes `..` from an absolute path without following links, as Python and Node do.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part {
            Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
        normal
    })
}
