//! What is in `--state-dir`. It holds stacks and pods' labels, so only its owner may read it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

pub(crate) const SPOOL: &str = "spool";
pub(crate) const CAPTURES: &str = "captures";
pub(crate) const DEBUGINFOD: &str = "debuginfod";
pub(crate) const RULES: &str = "rules.json";
pub(crate) const PODS: &str = "pods.json";
const ENTRIES: [&str; 7] = [SPOOL, CAPTURES, DEBUGINFOD, RULES, PODS, "rules.part", "pods.part"];

/// Makes the state directory, and shuts others out of what is in it already. A directory that holds
/// anything else, as `/tmp` does, keeps its own mode.
pub(crate) fn make_private(directory: &Path) {
    // The spool reports a directory that cannot be used.
    let Ok(entries) = create_directory(directory).and_then(|()| fs::read_dir(directory)) else {
        return;
    };
    let (ours, others): (Vec<_>, Vec<_>) =
        entries.flatten().partition(|entry| ENTRIES.iter().any(|name| entry.file_name() == *name));
    let mut paths = Vec::from_iter(others.is_empty().then(|| directory.to_owned()));
    for entry in ours {
        paths.push(entry.path());
        let inside = fs::read_dir(entry.path()).into_iter().flatten().flatten();
        let files = inside.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
        paths.extend(files.map(|file| file.path()));
    }
    let failures: Vec<_> =
        paths.iter().filter_map(|path| Some((path, tighten(path).err()?))).collect();
    if let Some((path, error)) = failures.first() {
        tracing::warn!("other users may read {path:?}: {error} (give it to the agent's user)");
    }
}

fn tighten(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & 0o700)),
    }
}

/// Makes a private directory, unless there is one. Those above it get the usual mode.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes an empty private file.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create(path)?.write_all(bytes)
}

/// Writes a private file under another name, and renames it once it is whole.
pub(crate) async fn replace(path: PathBuf, bytes: Vec<u8>) -> io::Result<()> {
    let work = move || {
        let part = path.with_extension("part");
        path.parent().map_or(Ok(()), create_directory)?;
        let written = write(&part, &bytes).and_then(|()| fs::rename(&part, &path));
        written.inspect_err(|_| _ = fs::remove_file(&part))
    };
    tokio::task::spawn_blocking(work).await?
}

/// Whether descriptors or memory ran short, which passes and says nothing of the file.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an older agent left readable is tightened, and a directory that is shared is left alone.
    #[test]
    fn only_the_agents_own_files_are_tightened() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(SPOOL)).unwrap();
        let paths = ["", SPOOL, "spool/1", RULES, "notes"].map(|name| root.path().join(name));
        for path in &paths {
            if !path.is_dir() {
                fs::write(path, "").unwrap();
            }
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        let mode = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        make_private(root.path());
        assert_eq!(paths.each_ref().map(mode), [0o755, 0o700, 0o700, 0o700, 0o755]);
        fs::remove_file(&paths[4]).unwrap();
        make_private(root.path());
        assert_eq!(mode(&paths[0]), 0o700);
    }
}
