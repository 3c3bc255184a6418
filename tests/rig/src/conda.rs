//! Programs from conda-forge, in the cache.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{cache, output_of};

/// The prefix that holds a package, such as `python=3.9`, and what it needs.
pub fn prefix(package: &str) -> Result<PathBuf> {
    let directory = cache::entry(&package.replace('=', "-"), "1", |directory| {
        let prefix = directory.join("prefix");
        eprintln!("installing {package} in {}", prefix.display());
        _ = fs::remove_dir_all(&prefix);
        let mut create = Command::new(micromamba()?);
        create.args(["create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge"]);
        output_of(create.arg(package).arg("--prefix").arg(prefix)).map(drop)
    })?;
    Ok(directory.join("prefix"))
}

/// The one on `PATH`, or else its makers' release.
fn micromamba() -> Result<PathBuf> {
    if output_of(Command::new("micromamba").arg("--version")).is_ok() {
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
