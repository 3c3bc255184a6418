//! All that `.github/workflows/release.yaml` does: `build` on each platform, then one `publish`.

mod build;
mod check;
mod destination;
mod loopback;
mod publish;
mod rehearse;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::target_directory;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Step {
    /// Build this platform's binary, which is static on Linux, check it, and pack it
    Build(build::Arguments),
    /// Check that a binary needs nothing but the operating system; on Linux, as root
    Check { binary: PathBuf },
    /// Push and sign the image and the chart, and make the GitHub release
    Publish(Directory),
    /// Publish what has been built to a registry on loopback, with a key made for the purpose
    Rehearse(Directory),
    /// The part of `check` that runs as root, in namespaces of its own
    #[command(hide = true)]
    CheckInEmptyRoot(check::empty_root::Arguments),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Directory {
    /// Where the release's files are kept [default: target/publish]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Directory {
    fn path(&self) -> Result<PathBuf> {
        match &self.dir {
            Some(given) => Ok(std::path::absolute(given)?),
            None => Ok(target_directory()?.join("publish")),
        }
    }
}

pub(crate) fn run(sh: &Shell, step: Step) -> Result<()> {
    match step {
        Step::Build(arguments) => build::run(sh, &arguments),
        Step::Check { binary } => check::run(sh, &std::path::absolute(binary)?),
        Step::Publish(directory) => publish::run(sh, &directory.path()?),
        Step::Rehearse(directory) => rehearse::run(sh, &directory.path()?),
        Step::CheckInEmptyRoot(arguments) => check::empty_root::inside(sh, &arguments),
    }
}

/// A file's SHA-256, in hex.
fn sha256(sh: &Shell, file: &Path) -> Result<String> {
    // macOS has no sha256sum.
    let printed = cmd!(sh, "openssl dgst -sha256 -r {file}").read()?;
    Ok(printed.split_once(' ').context("openssl printed no digest")?.0.to_owned())
}
