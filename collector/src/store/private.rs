//! Closes a store's files to everyone but their owner.
//!
//! What belongs to another user is left as it is, as the root of a Kubernetes volume with an
//! `fsGroup` does. So is a directory that holds anything but a store, such as a home.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::PREFIXES;
use super::identity::MARKER;
use super::orphans::GENERATION;
use super::volume::RESERVE;

const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// Creates the catalog's file if there is none. SQLite gives that file's mode to its other two.
pub(super) fn close_data_dir(directory: &Path) -> io::Result<()> {
    let catalog = directory.join("catalog.db");
    match File::options().write(true).create_new(true).mode(0o600).open(catalog) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let names = ["catalog.db", "catalog.db-wal", "catalog.db-shm", "lock", RESERVE, "objects"];
    close_directory(directory, &names)
}

pub(super) fn close_objects(directory: &Path) -> io::Result<()> {
    for prefix in PREFIXES {
        let folder = directory.join(prefix);
        fs::create_dir_all(&folder)?;
        if close(&folder) {
            for object in fs::read_dir(folder)? {
                close(&object?.path());
            }
        }
    }
    close_directory(directory, &[PREFIXES, &[MARKER, GENERATION]].concat())
}

/// Closes the entries with these names, and the directory too if it has no others.
fn close_directory(directory: &Path, names: &[&str]) -> io::Result<()> {
    let mut is_ours = true;
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        if names.iter().any(|ours| name == *ours) {
            close(&directory.join(name));
        } else {
            is_ours &= name == "lost+found";
        }
    }
    if is_ours {
        close(directory);
    }
    Ok(())
}

/// Says whether it was open, and is now closed.
fn close(path: &Path) -> bool {
    let Ok(file) = fs::metadata(path) else { return false };
    let is_open = file.mode() & GROUP_AND_OTHERS != 0;
    if !is_open || file.mode() & STICKY != 0 || file.uid() != rustix::process::geteuid().as_raw() {
        return false;
    }
    let closed = fs::set_permissions(path, Permissions::from_mode(file.mode() & !GROUP_AND_OTHERS));
    if let Err(cause) = &closed {
        tracing::warn!("other users can read {path:?}: {cause} (mount its volume privately)");
    }
    closed.is_ok()
}
