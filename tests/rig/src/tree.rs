//! A root file system made of busybox and files from the host, for containers and machines.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::output_of;

/// A directory that is being filled to become a root file system.
#[derive(Debug)]
pub struct Tree {
    root: PathBuf,
}

impl Tree {
    /// A tree in `root` with no busybox.
    pub fn bare(root: PathBuf) -> Self {
        Self { root }
    }

    pub(crate) fn create(root: PathBuf) -> Result<Self> {
        for directory in ["bin", "dev", "etc", "proc", "run", "sys", "tmp"] {
            fs::create_dir_all(root.join(directory))?;
        }
        let tree = Self { root };
        tree.add(Path::new("/bin/busybox"))?;
        let applets = output_of(Command::new("/bin/busybox").arg("--list"))?;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", tree.root.join("bin").join(applet))?;
        }
        Ok(tree)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Adds a file with its shared libraries, or a directory with all in it, at the same path.
    pub fn add(&self, path: &Path) -> Result<()> {
        if path.is_dir() {
            return fs::read_dir(path)?.try_for_each(|entry| self.add(&entry?.path()));
        }
        self.copy(path)?;
        self.add_libraries_of(path)
    }

    pub fn add_libraries_of(&self, path: &Path) -> Result<()> {
        libraries_of(path).iter().try_for_each(|library| self.copy(library))
    }

    fn copy(&self, path: &Path) -> Result<()> {
        let copy = self.root.join(std::path::absolute(path)?.strip_prefix("/")?);
        if copy.is_symlink() {
            fs::remove_file(&copy)?;
        }
        if !copy.exists() {
            fs::create_dir_all(copy.parent().unwrap_or(&self.root))?;
            fs::copy(path, &copy).with_context(|| format!("cannot copy {}", path.display()))?;
        }
        Ok(())
    }
}

/// The shared libraries that a file loads.
pub(crate) fn libraries_of(path: &Path) -> Vec<PathBuf> {
    // ldd fails on a file that needs no libraries.
    let listing = output_of(Command::new("ldd").arg(path)).unwrap_or_default();
    let libraries = listing.lines().filter_map(|line| {
        let (path, _address) = line[line.find('/')?..].rsplit_once(" (0x")?;
        Some(path.into())
    });
    libraries.collect()
}
