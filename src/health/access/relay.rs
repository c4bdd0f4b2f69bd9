//! Tells a relay, which passes on other people's connections, from a program that calls for itself.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io, process};

use super::sockets::{self, Client};

/// The search runs on the server's thread, so it gives up after this many open files.
const MAX_FILES: usize = 10_000;

/// What the process behind a local caller's socket does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Caller,
    /// The process listens on a TCP port, or holds a connection that was accepted on one.
    Relay,
    /// The process is hidden, as root's are from other users.
    Unknown,
}

pub(super) fn role(client: Client) -> Role {
    find_role(client).unwrap_or(Role::Unknown)
}

fn find_role(client: Client) -> io::Result<Role> {
    let mut budget = MAX_FILES;
    for Process { id, files } in processes_of(client.uid)? {
        let Ok(files) = fs::read_dir(files) else { continue };
        let links: Vec<_> =
            files.take(budget).filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
        budget -= links.len();
        if budget == 0 {
            break;
        }
        let held: HashSet<u32> = links.iter().filter_map(|link| socket_inode(link.to_str()?)).collect();
        if held.contains(&client.inode) {
            // A gateway listens, but may ask for its own report.
            let is_relay = id != process::id() && sockets::any_serves(&held)?;
            return Ok(if is_relay { Role::Relay } else { Role::Caller });
        }
    }
    Ok(Role::Unknown)
}

struct Process {
    id: u32,
    /// The folder that lists its open files.
    files: PathBuf,
}

/// A user's processes. Small and new ones come first, since most callers are both.
fn processes_of(uid: u32) -> io::Result<Vec<Process>> {
    let found = fs::read_dir("/proc")?.filter_map(|entry| {
        let entry = entry.ok()?;
        let (id, files) = (entry.file_name().to_str()?.parse().ok()?, entry.path().join("fd"));
        // Since Linux 6.2 the folder's size is the number of open files.
        let folder = fs::metadata(&files).ok().filter(|folder| folder.uid() == uid)?;
        Some((folder.size(), Process { id, files }))
    });
    let mut found: Vec<_> = found.collect();
    found.sort_by_key(|(size, process)| (*size, Reverse(process.id)));
    Ok(found.into_iter().map(|(_, process)| process).collect())
}

fn socket_inode(link: &str) -> Option<u32> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
