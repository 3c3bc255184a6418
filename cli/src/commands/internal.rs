//! `pilotlight internal`: the processes that Pilotlight starts for itself. Not a public interface.

mod certificate;
mod secrets;

use std::process::ExitCode;

use anyhow::Result;

use crate::runtime::on_this_thread;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Args {
    /// Read executable files for an agent, or debug files for a collector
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
        Args::Read => pilotlight_agent::serve_reader()?,
        #[cfg(feature = "agent")]
        Args::Run { command } => return crate::recorded_command::supervise(&command),
        Args::Tokens { secret } => on_this_thread(secrets::fill_tokens(&secret))?,
        Args::Certificate(args) => on_this_thread(certificate::renew(args))?,
    }
    Ok(ExitCode::SUCCESS)
}
