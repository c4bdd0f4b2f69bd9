//! The other end of a connection.

use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};

use nix::unistd::geteuid;

use super::Denial;
use super::relay::{Role, role};
use super::sockets::{Client, clients};

/// In a user namespace, the kernel gives this one id for every user that the namespace does not map.
static UNMAPPED_UID: LazyLock<Option<u32>> = LazyLock::new(|| {
    let maps_everyone = fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    let configured = fs::read_to_string("/proc/sys/kernel/overflowuid").ok();
    (!maps_everyone).then(|| configured.and_then(|uid| uid.trim().parse().ok()).unwrap_or(65_534))
});

/// The other end of a connection. Keep one for each connection, so that the kernel is asked about it only once.
#[derive(Clone, Debug, Default)]
pub struct Peer(Arc<Connection>);

#[derive(Debug, Default)]
struct Connection {
    address: Option<SocketAddr>,
    local: Option<SocketAddr>,
    clients: OnceLock<Vec<Client>>,
    is_direct: OnceLock<Result<(), Denial>>,
}

impl Peer {
    /// Takes the socket's peer address and its own. Without its own, finding the owner takes much longer.
    pub fn new(address: Option<SocketAddr>, local: Option<SocketAddr>) -> Self {
        Self(Arc::new(Connection { address, local, ..Connection::default() }))
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.0.address.is_some_and(|address| address.ip().to_canonical().is_loopback())
    }

    /// Passes a peer that runs as this process's user or as root.
    pub(super) fn check_user(&self) -> Result<(), Denial> {
        if self.clients().is_empty() {
            return Err(Denial::UnknownUser);
        }
        self.clients().iter().try_for_each(|client| match client.uid {
            uid if Some(uid) == *UNMAPPED_UID => Err(Denial::UnknownUser),
            uid if uid == 0 || uid == geteuid().as_raw() => Ok(()),
            uid => Err(Denial::OtherUser(uid)),
        })
    }

    /// Passes a peer whose process is seen to be no relay.
    pub(super) fn check_process(&self) -> Result<(), Denial> {
        *self.0.is_direct.get_or_init(|| {
            self.clients().iter().try_for_each(|&client| match role(client) {
                Role::Caller => Ok(()),
                Role::Relay => Err(Denial::Relay),
                Role::Unknown => Err(Denial::UnknownProcess),
            })
        })
    }

    /// If several sockets fit the addresses, each of them must pass.
    fn clients(&self) -> &[Client] {
        let Connection { address, local, clients: found, .. } = &*self.0;
        found.get_or_init(|| address.and_then(|address| clients(address, *local).ok()).unwrap_or_default())
    }
}
