//! Programs from conda-forge, in the cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{cache, output_of};

/// The prefix that holds a package, such as `python=3.9`, and what it needs.
pub fn prefix(package: &str) -> Result<PathBuf> {
    install(&package.replace('=', "-"), "1", package, |prefix| create(prefix, &[package]))
}

/// The prefix in the cache's entry `name`, which `fill` makes anew for each `version`.
pub(crate) fn install(
    name: &str,
    version: &str,
    what: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let directory = cache::entry(name, version, |directory| {
        let prefix = directory.join("prefix");
        eprintln!("installing {what} in {}", prefix.display());
        _ = fs::remove_dir_all(&prefix);
        fill(&prefix)
    })?;
    Ok(directory.join("prefix"))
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
