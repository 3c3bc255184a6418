//! Finds the components among the processes of the agent's own network namespace, and tells whose
//! a socket is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use pilotlight_proto::go::Component;
use procfs::net::{TcpNetEntry, TcpState};

use crate::discovery::Listed;

/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;

/// A process that has a component's name, which anyone can give one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Instance {
    pub(super) component: Component,
    pub(super) pid: u32,
    /// `None` if it does not listen on the component's port.
    pub(super) address: Option<SocketAddr>,
}

/// Finds at most one process for each component: the one that has the port, if any has.
pub(super) fn find(wanted: &BTreeMap<Component, u16>) -> Vec<Instance> {
    if wanted.is_empty() {
        return Vec::new();
    }
    let network = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    let own = network("self");
    let mut named = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) else {
            continue;
        };
        let name = fs::read_to_string(entry.path().join("comm")).unwrap_or_default();
        let is_named =
            |known: &&Component| known.name().bytes().take(NAME_BYTES).eq(name.trim().bytes());
        let found = wanted.keys().find(is_named);
        named.extend(
            found.filter(|_| network(&pid.to_string()) == own).map(|&component| (component, pid)),
        );
    }
    let mut listeners = if named.is_empty() { Vec::new() } else { sockets() };
    listeners.retain(|socket| socket.state == TcpState::Listen);
    let mut found = BTreeMap::<_, Instance>::new();
    for (component, pid) in named {
        let held = sockets_of(pid);
        let is_its = |socket: &&TcpNetEntry| {
            socket.local_address.port() == wanted[&component] && held.contains(&socket.inode)
        };
        let addresses =
            listeners.iter().filter(is_its).map(|socket| reachable(socket.local_address));
        let address = addresses.max_by_key(|address| address.ip().is_loopback());
        if found.get(&component).is_none_or(|known| known.address.is_none()) {
            found.insert(component, Instance { component, pid, address });
        }
    }
    found.into_values().collect()
}

/// The address at which to reach a listener. Go listens on `::` for both families.
fn reachable(bound: SocketAddr) -> SocketAddr {
    let ip = bound.ip().to_canonical();
    SocketAddr::new(if ip.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { ip }, bound.port())
}

fn sockets() -> Vec<TcpNetEntry> {
    [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten().collect()
}

/// The inodes of a process's sockets.
fn sockets_of(pid: u32) -> BTreeSet<u64> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let inode = |file: fs::DirEntry| {
        let link = fs::read_link(file.path()).ok()?;
        link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    files.filter_map(inode).collect()
}

/// Whether the process holds the other end of our connection. To hold the listener is not enough:
/// a pod's `hostPort` takes connections away from it.
pub(super) fn has_accepted(pid: u32, ours: SocketAddr, theirs: SocketAddr) -> bool {
    let plain = |end: SocketAddr| -> (IpAddr, u16) { (end.ip().to_canonical(), end.port()) };
    let is_other_end = |socket: &TcpNetEntry| {
        (plain(socket.local_address), plain(socket.remote_address)) == (plain(theirs), plain(ours))
    };
    let held = sockets_of(pid);
    sockets().iter().any(|socket| is_other_end(socket) && held.contains(&socket.inode))
}

/// Where a process runs, which decides whether it may be shown credentials.
#[derive(Debug)]
pub(super) enum Owner {
    Host,
    Container(Listed),
    /// A container that no runtime lists, or a process that has gone.
    Unknown,
}

impl Owner {
    pub(super) fn of(pid: u32, listing: &[Listed]) -> Self {
        let cgroups = |pid| fs::read_to_string(format!("/proc/{pid}/cgroup"));
        match (cgroups(pid), cgroups(1)) {
            (Ok(own), Ok(init)) => Self::in_cgroups(&own, &init, listing),
            _ => Self::Unknown,
        }
    }

    /// What a process shares with the first one is the node's, which may itself be a container.
    /// Of the rest the outermost container counts, as one may name the cgroups below its own.
    fn in_cgroups(own: &str, init: &str, listing: &[Listed]) -> Self {
        let of_node: BTreeSet<_> = init.split(['/', '\n']).collect();
        let mut in_pod = false;
        for name in own.split(['/', '\n']).filter(|name| !of_node.contains(name)) {
            let words = || name.split([':', '-', '.']);
            let is_it = |id: &str| name == id || (id.len() == 64 && words().any(|word| word == id));
            let mut listed = listing.iter();
            if let Some(found) =
                listed.find(|found| found.target.container_id.as_deref().is_some_and(is_it))
            {
                return Self::Container(found.clone());
            }
            if words()
                .any(|word| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
            {
                return Self::Unknown;
            }
            in_pod |= name.contains("kubepods");
        }
        if in_pod { Self::Unknown } else { Self::Host }
    }

    /// Whether only someone with the node's own files could have started it.
    pub(super) fn is_trusted(&self) -> bool {
        match self {
            Self::Host => true,
            Self::Container(listed) => {
                let namespace = listed.target.labels.get("namespace");
                listed.is_static && namespace.is_some_and(|name| name == "kube-system")
            }
            Self::Unknown => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process in a container that is not listed is never taken for one of the host.
    #[test]
    fn unlisted_container_is_not_the_host() {
        let id = "ab".repeat(32);
        let is_host = |own: &str, init: &str| Owner::in_cgroups(own, init, &[]).is_trusted();
        assert!(is_host(
            "0::/../../../../system.slice/kubelet.service\n",
            "0::/../../../../init\n"
        ));
        assert!(is_host(&format!("0::/docker/{id}/kubelet\n"), &format!("0::/docker/{id}\n")));
        for own in [
            format!("0::/../../pod1/{id}\n"),
            format!("0::/../cri-containerd-{id}.scope/init\n"),
            format!("4:cpu:/system.slice/x.slice:cri-containerd:{id}\n0::/containerd.service\n"),
            "0::/kubepods/pod1\n".into(),
        ] {
            assert!(!is_host(&own, "0::/init.scope\n"), "{own}");
        }
    }
}
