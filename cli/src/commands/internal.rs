//! `pilotlight internal`: the processes that Pilotlight starts for itself. Not a public interface.

mod certificate;
mod tokens;

use std::process::ExitCode;

use anyhow::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read executable files for an agent
    #[cfg(feature = "agent")]
    Read,
    /// Run the command of `record`
    #[cfg(feature = "agent")]
    Run {
        #[arg(required = true, last = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Fill in the Secret that holds a cluster's tokens
    Tokens { secret: String },
    /// Make or renew the certificate of a cluster's collector
    Certificate(certificate::Args),
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    match args {
        #[cfg(feature = "agent")]
        Args::Read => Ok(pilotlight_agent::serve_reader().map(|()| ExitCode::SUCCESS)?),
        #[cfg(feature = "agent")]
        Args::Run { command } => crate::recorded_command::supervise(&command),
        Args::Tokens { secret } => {
            crate::runtime::on_this_thread(tokens::fill(&secret)).map(|()| ExitCode::SUCCESS)
        }
        Args::Certificate(args) => {
            crate::runtime::on_this_thread(certificate::renew(args)).map(|()| ExitCode::SUCCESS)
        }
    }
}
