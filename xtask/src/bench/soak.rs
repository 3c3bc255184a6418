//! Runs `soak`, which is a program of its own because it needs `protoc` to build.

use std::path::Path;

use anyhow::Result;
use pilotlight_rig::S3;
use xshell::{Shell, cmd};

use crate::{install, target_directory};

/// What is done as the user. The load is built as the tests build it, which is quick enough.
pub(super) fn prepare(sh: &Shell) -> Result<()> {
    install::packages(sh, &[install::DOWNLOADS, &[install::POSTGRES]])?;
    install::tool(sh, &install::GO)?;
    S3::install(&install::search_path(sh)?)?;
    Ok(cmd!(sh, "cargo build --locked --workspace --bin soak --test e2e").run()?)
}

pub(super) fn run(sh: &Shell, binary: &Path, seconds: u64, set_up: Option<String>) -> Result<()> {
    let soak = target_directory()?.join("debug/soak");
    Ok(cmd!(sh, "{soak} {binary}").arg(seconds.to_string()).args(set_up).quiet().run()?)
}
