//! `pilotlight rules`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::rules::Rules;

use crate::output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read a file of capture rules as an agent would, and say what it means
    Check { file: PathBuf },
}

pub(crate) fn run(Args::Check { file }: Args) -> Result<ExitCode> {
    let rules = Rules::read(&file)?;
    output::to_stdout(|out| write!(out, "{rules}"))?;
    Ok(ExitCode::SUCCESS)
}
