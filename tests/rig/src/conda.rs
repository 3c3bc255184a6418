//! Programs from conda-forge, in the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{arm64, cache, output_of};

/// The prefix that holds a package, such as `python=3.9`, and what it needs.
pub fn prefix(package: &str) -> Result<PathBuf> {
    let name = package.replace('=', "-");
    if arm64::tests().is_some() && package.starts_with("nodejs") {
        return install_for_arm64(&name, arm64::link_node);
    }
    if arm64::tests().is_some() {
        let arguments = ["--platform=linux-aarch64", "--no-pyc", package];
        return install_for_arm64(&name, |prefix| create(prefix, &arguments));
    }
    install(&name, "1", package, |prefix| create(prefix, &[package]))
}

/// The prefix that the tests on arm64 take for version 1 of the entry `name`.
pub(crate) fn install_for_arm64(
    name: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let fill = |directory: &Path| replace_prefix(directory, name, fill);
    Ok(cache::workload_entry(name, "1", fill)?.join("prefix"))
}

/// The prefix in the cache's entry `name`, which `fill` makes anew for each `version`.
pub(crate) fn install(
    name: &str,
    version: &str,
    what: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let fill = |directory: &Path| replace_prefix(directory, what, fill);
    Ok(cache::entry(name, version, fill)?.join("prefix"))
}

fn replace_prefix(
    directory: &Path,
    what: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let prefix = directory.join("prefix");
    eprintln!("installing {what} in {}", prefix.display());
    _ = fs::remove_dir_all(&prefix);
    fill(&prefix)
}

/// `arguments` are packages, and any flags of `micromamba create`.
pub(crate) fn create(prefix: &Path, arguments: &[&str]) -> Result<()> {
    let mut create = Command::new(micromamba()?);
    create.args(["create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge"]);
    output_of(create.arg("--prefix").arg(prefix).args(arguments)).map(drop)
}

pub(crate) fn has_micromamba() -> bool {
    output_of(Command::new("micromamba").arg("--version")).is_ok()
}

/// The one on `PATH`, or else its makers' release.
fn micromamba() -> Result<PathBuf> {
    if has_micromamba() {
        return Ok("micromamba".into());
    }
    let directory = cache::entry("micromamba", "1", |directory| {
        let arch = if cfg!(target_arch = "aarch64") { "aarch64" } else { "64" };
        let url = format!(
            "https://github.com/mamba-org/micromamba-releases/releases/download/2.3.2-0/micromamba-linux-{arch}"
        );
        let script = r#"curl --fail --silent --show-error --location -o micromamba "$0" && chmod +x micromamba"#;
        output_of(Command::new("sh").args(["-c", script, &url]).current_dir(directory)).map(drop)
    })?;
    Ok(directory.join("micromamba"))
}
