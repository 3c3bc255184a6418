//! Finds which user of this machine has made a connection over loopback.
//!
//! Linux lists each TCP socket with the user that opened it: `get_tcp4_sock` in
//! `net/ipv4/tcp_ipv4.c`. Over loopback, the client's socket is in our own list.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::Denial;

/// An IPv6 socket can connect to an IPv4 address too, as Java's do.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];

/// The users whose connections a collector on loopback takes.
#[derive(Clone, Debug)]
pub(crate) struct LocalUsers {
    pub(crate) user_ids: Arc<[u32]>,
    /// Where the collector listens.
    pub(crate) server: SocketAddr,
}

impl LocalUsers {
    pub(super) async fn check(&self, client: SocketAddr) -> Result<(), Denial> {
        let server = self.server;
        // The listener gives its own address to the agent in this process. No socket can have it.
        if client == server {
            return Ok(());
        }
        let found = tokio::task::spawn_blocking(move || owner(client, server)).await;
        match found.unwrap_or_else(|error| Err(error.into())) {
            Ok(Some(user_id)) if self.user_ids.contains(&user_id) => Ok(()),
            Ok(_) => Err(Denial::OtherUser),
            Err(error) => {
                tracing::warn!("cannot tell who has connected, from {}: {error}", TABLES[0]);
                Err(Denial::OtherUser)
            }
        }
    }
}

fn owner(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let ends = (canonical(client), canonical(server));
    for table in TABLES {
        let file = match File::open(table) {
            // The kernel has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound && table != TABLES[0] => break,
            file => file?,
        };
        for row in BufReader::new(file).lines() {
            if let Some(user_id) = owner_in(&row?, ends) {
                return Ok(Some(user_id));
            }
        }
    }
    Ok(None)
}

/// The row's user, if it is of an open socket with this local and this remote address.
fn owner_in(row: &str, ends: (SocketAddr, SocketAddr)) -> Option<u32> {
    let columns = Vec::from_iter(row.split_ascii_whitespace());
    let &[_, local, remote, _, _, _, _, user_id, _, inode, ..] = columns.as_slice() else {
        return None;
    };
    // A socket that its process has closed has no inode, and may be listed as root's.
    let is_wanted = (address(local)?, address(remote)?) == ends && inode != "0";
    user_id.parse().ok().filter(|_| is_wanted)
}

/// Reads `0100007F:0FC8`. The IP address is in words of 32 bits, each in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let ip = match ip.len() {
        8 => IpAddr::from(u32::from_str_radix(ip, 16).ok()?.to_ne_bytes()),
        _ => {
            let mut bytes = u128::from_str_radix(ip, 16).ok()?.to_be_bytes();
            for word in bytes.as_chunks_mut().0 {
                *word = u32::from_be_bytes(*word).to_ne_bytes();
            }
            IpAddr::from(bytes)
        }
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// An open connection is its maker's, in each address family. A closed one is nobody's, though
    /// its requests may still be waiting.
    #[test]
    fn only_an_open_connection_has_an_owner() {
        let own_id = tempfile::tempfile().unwrap().metadata().unwrap().uid();
        for (listening, dialled) in
            [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
        {
            let listener = TcpListener::bind((listening, 0)).unwrap();
            let server = listener.local_addr().unwrap();
            let connection = TcpStream::connect((dialled, server.port())).unwrap();
            let (_accepted, client) = listener.accept().unwrap();
            assert_eq!(owner(client, server).unwrap(), Some(own_id), "{dialled}");
            drop(connection);
            assert_eq!(owner(client, server).unwrap(), None, "{dialled}");
        }
    }
}
