//! Learns how the processes that write to standard input ended. A killed one closes its pipe just as a clean one does.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use nix::libc::{S_IWUSR, SIGINT, SIGTERM};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const PARENT: usize = 4;
const EXIT_STATUS: usize = 52;

/// The processes that feed standard input.
pub(super) struct Feeders {
    processes: Arc<[Process]>,
    /// Whether they had ended cleanly at the moment when the input was closed.
    at_hangup: Receiver<bool>,
}

struct Process {
    /// It stays this process's own, even if its id is used again.
    stat: File,
}

impl Feeders {
    /// `None` if there is none to watch, as when the input is a file or comes from another container.
    pub(super) fn watch() -> Option<Self> {
        let processes: Arc<[Process]> = find().into();
        processes.first()?;
        let ((sender, at_hangup), watched) = (mpsc::sync_channel(1), processes.clone());
        // An exit status can be read only until the parent collects it, so a thread waits for that very moment.
        let wait = move || {
            while poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::empty())], PollTimeout::NONE)
                .is_err()
            {}
            sender.send(are_clean(&watched))
        };
        thread::Builder::new().spawn(wait).ok().map(|_| Self { processes, at_hangup })
    }

    /// After the end of the input: whether they closed it on purpose, or exited cleanly.
    pub(super) fn ended_cleanly(self) -> bool {
        are_clean(&self.processes) || self.at_hangup.recv().unwrap_or(true)
    }
}

/// One that still runs has the status 0. If all are gone without a trace, nothing says that their end was clean.
fn are_clean(processes: &[Process]) -> bool {
    let statuses: Vec<_> = processes.iter().filter_map(|process| process.field(EXIT_STATUS)).collect();
    !statuses.is_empty() && statuses.into_iter().all(|status| is_clean(ExitStatus::from_raw(status)))
}

/// A process that was asked to stop ended cleanly too. Shells and runtimes tell that as 128 plus the signal.
fn is_clean(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    status.success() || matches!(signal, Some(SIGINT | SIGTERM))
}

fn find() -> Vec<Process> {
    // Node gives its children a socket in place of a pipe.
    if let Ok(peer) = getsockopt(&io::stdin(), PeerCredentials) {
        return Process::open(peer.pid()).into_iter().collect();
    }
    let Ok(input) = fs::metadata("/proc/self/fd/0") else { return Vec::new() };
    let target = fs::read_link("/proc/self/fd/0").ok().filter(|_| !input.is_file() && input.rdev() == 0);
    let Some(target) = target else { return Vec::new() };
    let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let writers: Vec<i32> = ids.filter(|&id| writes_to(id, &target)).collect();
    // A worker's children inherit its pipe, but come and go as they please.
    let is_child = |process: &Process| process.field(PARENT).is_some_and(|parent| writers.contains(&parent));
    writers.iter().copied().filter_map(Process::open).filter(|process| !is_child(process)).collect()
}

fn writes_to(process: i32, pipe: &Path) -> bool {
    fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten().any(|descriptor| {
        fs::read_link(descriptor.path()).is_ok_and(|target| target == pipe)
            && descriptor.metadata().is_ok_and(|link| link.mode() & S_IWUSR != 0)
    })
}

impl Process {
    fn open(id: i32) -> Option<Self> {
        File::open(format!("/proc/{id}/stat")).ok().map(|stat| Self { stat })
    }

    fn field(&self, number: usize) -> Option<i32> {
        let mut buffer = [0; 2048];
        let length = self.stat.read_at(&mut buffer, 0).ok()?;
        // The second field is the command's name in brackets, which may hold anything.
        let rest = buffer[..length].rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(rest).ok()?.split_ascii_whitespace().nth(number - 3)?.parse().ok()
    }
}
