//! Notices when files change, by reading them.
//!
//! Kubernetes updates a mounted Secret by swapping a symlink, and editors replace files, so neither
//! an open file nor a watch on one would see the change.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use pilotlight_client::credentials;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_secs(1);
/// A change counts once two readings this far apart agree, so a write under way is passed over.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Unreadable {
    pub(crate) absent: bool,
    pub(crate) cause: String,
}

pub(crate) type Contents = Result<Vec<u8>, Unreadable>;

pub(crate) fn read<const N: usize>(paths: &[PathBuf; N]) -> [Contents; N] {
    paths.each_ref().map(|path| {
        credentials::read(path).map_err(|error| Unreadable {
            absent: error.kind() == io::ErrorKind::NotFound,
            cause: error.to_string(),
        })
    })
}

/// Calls `changed` whenever the files differ from `known`, for as long as it is polled.
pub(crate) async fn follow<const N: usize>(
    paths: [PathBuf; N],
    mut known: [Contents; N],
    mut changed: impl FnMut(&[Contents; N]),
) {
    let mut last = None;
    loop {
        sleep(if last.is_some() { SETTLING } else { INTERVAL }).await;
        let paths = paths.clone();
        let Ok(now) = tokio::task::spawn_blocking(move || read(&paths)).await else { continue };
        if last.take().as_ref() == Some(&now) {
            known = now;
            changed(&known);
        } else if now != known {
            last = Some(now);
        }
    }
}
