//! Finds containerd's socket.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use crate::discovery::Error;

/// k3s and RKE2, k0s, MicroK8s, then stock. The stock path is last because Docker's containerd
/// may be there on a node whose pods run under one of the others.
pub(crate) const USUAL_PLACES: [&str; 4] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/containerd/containerd.sock",
];

/// Checks the socket given or, with none, finds the first usual one that has a listener.
pub fn find_socket(given: Option<&Path>) -> Result<PathBuf, Error> {
    match given {
        // The kubelet and crictl spell a socket as a URL.
        Some(path) => {
            probe(path.strip_prefix("unix:").map_or(path.into(), |rest| Path::new("/").join(rest)))
        }
        None => first_listening(USUAL_PLACES.map(PathBuf::from)),
    }
}

fn first_listening(places: impl IntoIterator<Item = PathBuf>) -> Result<PathBuf, Error> {
    let absent = |found: &Result<PathBuf, Error>| {
        matches!(found, Err(Error::Socket { cause, .. })
            if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused))
    };
    places.into_iter().map(probe).find(|found| !absent(found)).unwrap_or(Err(Error::NoSocket))
}

fn probe(path: PathBuf) -> Result<PathBuf, Error> {
    match UnixStream::connect(&path) {
        Ok(_) => Ok(path),
        Err(cause) => Err(Error::Socket { path, cause }),
    }
}

pub(crate) fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::PermissionDenied => "run as root, or pass --containerd-socket",
        _ => "start containerd, or pass its socket with --containerd-socket",
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    /// A socket file left by an uninstalled distribution does not hide the one in use.
    #[test]
    fn missing_and_stale_sockets_are_passed_over() {
        let directory = tempfile::tempdir().unwrap();
        let [missing, stale, live] = ["missing", "stale", "live"].map(|n| directory.path().join(n));
        drop(UnixListener::bind(&stale).unwrap());
        let _listener = UnixListener::bind(&live).unwrap();
        assert_eq!(first_listening([missing.clone(), stale.clone(), live.clone()]).unwrap(), live);
        assert!(matches!(first_listening([missing, stale]), Err(Error::NoSocket)));
    }

    /// The kubelet's `unix://` spelling names the same socket as the path.
    #[test]
    fn socket_may_be_a_url() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("containerd.sock");
        let _listener = UnixListener::bind(&path).unwrap();
        let url = format!("unix://{}", path.display());
        assert_eq!(find_socket(Some(Path::new(&url))).unwrap(), path);
    }
}
