//! `pilotlight internal`: the processes that Pilotlight starts for itself. Not a public interface.

mod certificate;
mod tokens;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::reader::{self, Launcher};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read executable files for an agent
    Read,
    /// Run the command of `record`
    Run {
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Fill in the Secret that holds a cluster's tokens
    Tokens { secret: String },
    /// Make or renew the certificate of a cluster's collector
    Certificate(certificate::Args),
}

pub(crate) fn reader_launcher() -> Launcher {
    Launcher(vec!["internal".into(), "read".into()])
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    match args {
        Args::Read => Ok(reader::serve().map(|()| ExitCode::SUCCESS)?),
        Args::Run { command } => crate::recorded_command::supervise(&command),
        Args::Tokens { secret } => {
            crate::runtime::on_this_thread(tokens::fill(&secret)).map(|()| ExitCode::SUCCESS)
        }
        Args::Certificate(args) => {
            crate::runtime::on_this_thread(certificate::renew(args)).map(|()| ExitCode::SUCCESS)
        }
    }
}
