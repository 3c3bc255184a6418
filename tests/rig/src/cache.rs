//! What the rigs build or download once, kept in the target directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Names the test binary that has been built for arm64.
pub const ARM64_TESTS_VARIABLE: &str = "PILOTLIGHT_TEST_ARM64_BINARY";

/// That binary, if the rig is making programs for it.
pub fn arm64_tests() -> Option<PathBuf> {
    std::env::var_os(ARM64_TESTS_VARIABLE).map(PathBuf::from)
}

/// `target/rig`, found from the running test or xtask.
pub(crate) fn root() -> Result<PathBuf> {
    root_of(&std::env::current_exe()?)
}

/// The cache of the tests that run the workloads: these, or those that were built for arm64.
pub(crate) fn workloads_root() -> Result<PathBuf> {
    arm64_tests().map_or_else(root, |tests| root_of(&tests))
}

fn root_of(program: &Path) -> Result<PathBuf> {
    let mut ancestors = program.ancestors();
    let profile = ancestors.find(|path| path.ends_with("release") || path.ends_with("debug"));
    let profile =
        profile.with_context(|| format!("{} is in no target directory", program.display()))?;
    Ok(profile.with_file_name("rig"))
}

/// The directory `name` in the cache, filled by `fill` unless that was done for this `version`.
/// Processes that want the same entry take turns.
pub(crate) fn entry(
    name: &str,
    version: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    entry_at(root()?.join(name), version, fill)
}

/// The same for a workload or its runtime, in [`workloads_root`].
pub(crate) fn workload_entry(
    name: &str,
    version: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    entry_at(workloads_root()?.join(name), version, fill)
}

fn entry_at(
    directory: PathBuf,
    version: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    fs::create_dir_all(&directory)?;
    let lock = File::open(&directory)?;
    lock.lock()?;
    let stamp = directory.join(".version");
    if !fs::read_to_string(&stamp).is_ok_and(|built| built == version) {
        fs::write(&stamp, "")?;
        fill(&directory)?;
        fs::write(&stamp, version)?;
    }
    Ok(directory)
}

/// The one file or folder in a directory, for when its name holds a version that is not known.
pub(crate) fn only_child(directory: &Path) -> Result<PathBuf> {
    let child = fs::read_dir(directory)?.next();
    Ok(child.with_context(|| format!("{} is empty", directory.display()))??.path())
}

/// An entry in which pip has installed packages for an interpreter. It is what `PYTHONPATH` takes.
pub(crate) fn python_packages(name: &str, python: &str, packages: &[&str]) -> Result<PathBuf> {
    entry(name, &packages.join(" "), |directory| {
        let mut pip = std::process::Command::new("python3");
        pip.args(["-m", "pip", "--python", python, "install", "--quiet", "--upgrade"]);
        pip.arg("--only-binary=:all:").args(packages).arg("--target").arg(directory);
        crate::output_of(&mut pip).map(drop)
    })
}
