//! The files of the user's checkout: those of a commit, by the `git` program, or those on the disk.

use std::fs::{self, File};
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pilotlight_report::source::{Files, MAX_FILE_BYTES};

/// Of a directory that is no git repository.
const MAX_ENTRIES: usize = 200_000;

/// A git repository on this machine.
pub(super) struct Checkout {
    pub(super) top: PathBuf,
}

impl Checkout {
    /// The one that the directory is in.
    pub(super) fn find(directory: &Path) -> Result<Self, String> {
        let top = git(directory, &["rev-parse", "--show-toplevel"])?;
        Ok(Self { top: String::from_utf8_lossy(&top).trim_end_matches('\n').into() })
    }

    /// The whole hash of a commit, if it is here.
    pub(super) fn resolve(&self, revision: &str) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        let hash = git(&self.top, &["rev-parse", "--verify", "--end-of-options", &commit]).ok()?;
        Some(String::from_utf8_lossy(&hash).trim().to_owned())
    }

    /// What a command lists, with a zero after each item.
    fn list(&self, arguments: &[&str]) -> Result<Vec<String>, String> {
        let listing = git(&self.top, arguments)?;
        Ok(String::from_utf8_lossy(&listing).split_terminator('\0').map(String::from).collect())
    }
}

fn git(directory: &Path, arguments: &[&str]) -> Result<Vec<u8>, String> {
    let mut git = Command::new("git");
    let output = git.arg("-C").arg(directory).args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run git: {error}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().next().unwrap_or_default().trim_start_matches("fatal: ");
    let complaint = complaint.split(" (or any").next().unwrap_or(complaint);
    output.status.success().then_some(output.stdout).ok_or_else(|| format!("git says: {complaint}"))
}

fn within_limit(path: &str, contents: Vec<u8>) -> Result<Vec<u8>, String> {
    Some(contents)
        .filter(|contents| contents.len() <= MAX_FILE_BYTES)
        .ok_or_else(|| format!("{path} is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
}

/// The files of one commit, whatever is checked out.
pub(super) struct Commit {
    checkout: Checkout,
    hash: String,
    paths: Vec<String>,
}

impl Commit {
    pub(super) fn list(checkout: Checkout, hash: String) -> Result<Self, String> {
        // Each is like `100644 blob HASH\tPATH`. Links and submodules have other modes.
        let entries = checkout.list(&["ls-tree", "-r", "-z", &hash])?;
        let files = entries.iter().filter(|entry| entry.starts_with("100"));
        let paths = files.filter_map(|entry| Some(entry.split_once('\t')?.1.to_owned())).collect();
        Ok(Self { checkout, hash, paths })
    }
}

impl Files for Commit {
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let object = format!("{}:{path}", self.hash);
        within_limit(path, git(&self.checkout.top, &["cat-file", "blob", &object])?)
    }
}

/// The files on the disk: a checkout's, without those that it ignores, or else a directory's.
pub(super) struct WorkingTree {
    pub(super) top: PathBuf,
    pub(super) paths: Vec<String>,
}

impl WorkingTree {
    pub(super) fn list(directory: &Path) -> Result<Self, String> {
        if let Ok(checkout) = Checkout::find(directory) {
            let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
            let mut paths = checkout.list(&listing)?;
            paths.dedup();
            return Ok(Self { top: checkout.top, paths });
        }
        let mut paths = Vec::new();
        let mut seen = 0;
        let mut pending = vec![String::new()];
        while let Some(inner) = pending.pop() {
            for entry in fs::read_dir(directory.join(&inner)).into_iter().flatten().flatten() {
                seen += 1;
                if seen > MAX_ENTRIES {
                    return Err(format!(
                        "{} has over {MAX_ENTRIES} files (pass the program's directory as --source)",
                        directory.display()
                    ));
                }
                let name = entry.file_name().to_string_lossy().into_owned();
                match entry.file_type() {
                    Ok(kind) if kind.is_file() => paths.push(format!("{inner}{name}")),
                    Ok(kind) if kind.is_dir() && !name.starts_with('.') => {
                        pending.push(format!("{inner}{name}/"));
                    }
                    _ => {}
                }
            }
        }
        Ok(Self { top: directory.to_owned(), paths })
    }
}

impl Files for WorkingTree {
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().map(String::as_str)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let mut contents = Vec::new();
        File::open(self.top.join(path))
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut contents))
            .map_err(|error| format!("cannot read {path}: {error}"))?;
        within_limit(path, contents)
    }
}
