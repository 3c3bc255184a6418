//! Every version of PHP that conda-forge or Debian has a package of.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::debian::Archive;
use crate::{cache, conda};

pub const VERSIONS: [&str; 6] = ["7.4", "8.0", "8.1", "8.2", "8.4", "8.5"];

/// The release of Debian that has a version, if conda-forge does not.
fn debian_release(version: &str) -> Option<&'static str> {
    match version {
        "8.2" => Some("bookworm"),
        "8.4" => Some("trixie"),
        _ => None,
    }
}

/// The directory of a version's headers.
pub fn headers(version: &str) -> Result<PathBuf> {
    let Some(release) = debian_release(version) else {
        return Ok(conda::prefix(&format!("php={version}"))?.join("include/php"));
    };
    let package = format!("php{version}-dev");
    let unpacked = cache::entry(&package, release, |directory| {
        Archive::of(release, "amd64")?.unpack(&package, directory, &["./usr/include/*"])
    })?;
    let mut by_api = std::fs::read_dir(unpacked.join("usr/include/php"))?;
    Ok(by_api.next().with_context(|| format!("{package} has no headers"))??.path())
}
