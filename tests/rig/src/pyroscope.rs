//! Pyroscope's SDKs for Python and Node, installed in the cache.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{cache, output_of};

const PYTHON: &str = "pyroscope-io==1.4.0";
const NODE: &str = "@pyroscope/nodejs@0.6.4";

/// What to set `PYTHONPATH` to.
pub fn python() -> Result<PathBuf> {
    cache::entry("pyroscope-python", PYTHON, |directory| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:", PYTHON]);
        output_of(pip.arg("--target").arg(directory)).map(drop)
    })
}

/// What to set `NODE_PATH` to.
pub fn node(search_path: &OsStr) -> Result<PathBuf> {
    let directory = cache::entry("pyroscope-node", NODE, |directory| {
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", NODE]);
        output_of(npm.arg("--prefix").arg(directory).env("PATH", search_path)).map(drop)
    })?;
    Ok(directory.join("node_modules"))
}
