//! `pilotlight rules`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::rules::Rules;
use pilotlight_report::terminal::style;

use crate::output;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read a file of capture rules as an agent would, and say what it means
    Check { file: PathBuf },
}

pub(crate) fn run(Args::Check { file }: Args) -> Result<ExitCode> {
    let rules = Rules::read(&file)?;
    let screen = output::stdout_screen();
    output::to_stdout(|out| {
        rules.to_string().lines().try_for_each(|line| match line.split_once(": ") {
            Some((name, rule)) => {
                screen.write_labelled(out, style::STRONG, &format!("{name}: "), rule)
            }
            None => screen.write_prose(out, line),
        })
    })?;
    Ok(ExitCode::SUCCESS)
}
