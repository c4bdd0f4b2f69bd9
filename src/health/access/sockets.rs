//! Asks the kernel who owns the other end of a loopback connection, through `NETLINK_SOCK_DIAG`.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{
    AF_INET, AF_INET6, IPPROTO_TCP, TCP_ESTABLISHED, TCP_FIN_WAIT1, TCP_FIN_WAIT2, TCP_LISTEN,
};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

/// The socket at the other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Client {
    pub uid: u32,
    pub inode: u32,
}

/// The sockets that the peer may be: none if it has closed, and several if the addresses fit several.
pub(super) fn clients(peer: SocketAddr, local: Option<SocketAddr>) -> io::Result<Vec<Client>> {
    let peer = canonical(peer);
    // Only both addresses name one connection, since two may share their source port.
    let mut clients = match local.map(canonical).filter(|local| !local.ip().is_unspecified()) {
        Some(local) => find(peer, local)?,
        None => list(StateFlags::ESTABLISHED | StateFlags::FIN_WAIT1 | StateFlags::FIN_WAIT2, peer.port())?,
    };
    clients.retain(|client| client.is_connected() && client.local == peer);
    if clients.len() > 1 {
        let listeners = own_listeners()?;
        clients.retain(|client| listeners.iter().any(|listener| listener.accepts(client.remote)));
    }
    Ok(clients.iter().map(|&TcpSocket { uid, inode, .. }| Client { uid, inode }).collect())
}

/// Whether one of these sockets listens, or was accepted. A relay that forks leaves its listener with the parent.
pub(super) fn any_serves(inodes: &HashSet<u32>) -> io::Result<bool> {
    let listeners = list(StateFlags::LISTEN, 0)?;
    if listeners.iter().any(|listener| inodes.contains(&listener.inode)) {
        return Ok(true);
    }
    let open =
        StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT | StateFlags::FIN_WAIT1 | StateFlags::FIN_WAIT2;
    let mut held = list(open, 0)?.into_iter().filter(|socket| inodes.contains(&socket.inode));
    Ok(held.any(|socket| listeners.iter().any(|listener| listener.accepts(socket.local))))
}

struct TcpSocket {
    local: SocketAddr,
    remote: SocketAddr,
    state: u8,
    uid: u32,
    inode: u32,
}

impl TcpSocket {
    /// Once its process has closed a socket, the kernel reports inode 0 and may report root as the owner.
    /// And where no connection fits, it answers with a listener on the same port.
    fn is_connected(&self) -> bool {
        self.inode != 0 && matches!(self.state, TCP_ESTABLISHED | TCP_FIN_WAIT1 | TCP_FIN_WAIT2)
    }

    fn accepts(&self, address: SocketAddr) -> bool {
        let is_same_host = self.local.ip().is_unspecified() || self.local.ip() == address.ip();
        self.state == TCP_LISTEN && self.local.port() == address.port() && is_same_host
    }
}

impl From<InetResponseHeader> for TcpSocket {
    fn from(InetResponseHeader { socket_id: id, state, uid, inode, .. }: InetResponseHeader) -> Self {
        let local = canonical((id.source_address, id.source_port).into());
        Self {
            local,
            remote: canonical((id.destination_address, id.destination_port).into()),
            state,
            uid,
            inode,
        }
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn own_listeners() -> io::Result<Vec<TcpSocket>> {
    let files = fs::read_dir("/proc/self/fd")?.filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
    let inodes: HashSet<u64> = files.map(|file| file.ino()).collect();
    let mut listeners = list(StateFlags::LISTEN, 0)?;
    listeners.retain(|listener| inodes.contains(&listener.inode.into()));
    Ok(listeners)
}

/// The socket with exactly these addresses. It is one lookup in a hash table.
fn find(local: SocketAddr, remote: SocketAddr) -> io::Result<Vec<TcpSocket>> {
    let id = SocketId {
        source_address: local.ip(),
        source_port: local.port(),
        destination_address: remote.ip(),
        destination_port: remote.port(),
        interface_id: 0,
        cookie: [0xFF; 8],
    };
    ask(0, StateFlags::all(), id)
}

/// The sockets in these states, on this port or with 0 on any. The kernel walks its whole table for it.
fn list(states: StateFlags, port: u16) -> io::Result<Vec<TcpSocket>> {
    let list = |any| {
        ask(NLM_F_DUMP, StateFlags::from_bits_retain(states.bits()), SocketId { source_port: port, ..any })
    };
    Ok(list(SocketId::new_v4())?.into_iter().chain(list(SocketId::new_v6())?).collect())
}

fn ask(flags: u16, states: StateFlags, socket_id: SocketId) -> io::Result<Vec<TcpSocket>> {
    let family = if matches!(socket_id.source_address, IpAddr::V4(_)) { AF_INET } else { AF_INET6 };
    let request =
        InetRequest { family, protocol: IPPROTO_TCP, extensions: ExtensionFlags::empty(), states, socket_id };
    let mut message =
        NetlinkMessage::new(NetlinkHeader::default(), SockDiagMessage::InetRequest(request).into());
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    // The kernel answers within our own calls, so there is never anything to wait for.
    let kernel = Socket::new(NETLINK_SOCK_DIAG)?;
    kernel.set_non_blocking(true)?;
    kernel.send(&bytes, 0)?;
    let mut found = Vec::new();
    loop {
        let (datagram, _) = kernel.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let reply = NetlinkMessage::<SockDiagMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((reply.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match reply.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(one)) => {
                    found.push(one.header.into())
                }
                NetlinkPayload::Error(error) if error.to_io().kind() != io::ErrorKind::NotFound => {
                    return Err(error.to_io());
                }
                _ => return Ok(found),
            }
        }
        if flags != NLM_F_DUMP {
            return Ok(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    fn owners(peer: SocketAddr, local: Option<SocketAddr>) -> Vec<u32> {
        clients(peer, local).unwrap().iter().map(|client| client.uid).collect()
    }

    fn check_open_and_closed(listen: &str, connect: &str) {
        let me = nix::unistd::geteuid().as_raw();
        let listener = TcpListener::bind((listen, 0)).unwrap();
        let client = TcpStream::connect((connect, listener.local_addr().unwrap().port())).unwrap();
        let (accepted, peer) = listener.accept().unwrap();
        let local = accepted.local_addr().ok();
        assert_eq!([owners(peer, local), owners(peer, None)], [[me]; 2], "{listen}");
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(owners(peer, local), [me], "{listen}");
        drop(client);
        assert_eq!([owners(peer, local), owners(peer, None)], [[0; 0]; 2], "{listen}");
    }

    #[test]
    fn finds_the_owner_of_an_open_socket_and_none_for_a_closed_one() {
        check_open_and_closed("127.0.0.1", "127.0.0.1");
    }

    #[test]
    #[ignore = "needs IPv6"]
    fn finds_the_owner_over_ipv6() {
        check_open_and_closed("::1", "::1");
        check_open_and_closed("::ffff:127.0.0.1", "127.0.0.1");
    }

    #[test]
    fn a_listener_on_the_peers_port_is_not_taken_for_the_peer() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(owners(address, Some(address)), [0; 0]);
    }
}
