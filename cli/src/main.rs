//! An always-on profiler for Kubernetes.

mod commands;
mod flags;
mod logging;
mod output;
mod runtime;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use pilotlight_profile::text::printable;

/// An always-on profiler for Kubernetes.
#[derive(Debug, Parser)]
#[command(name = "pilotlight", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::LogFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Store profiles, and serve the web page and the API
    Collector(commands::collector::Args),
    /// Print or save a merged profile
    Query(commands::query::Args),
    /// List what is being profiled, and how completely
    Targets(commands::targets::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logging.install();
    let result = match cli.command {
        Command::Collector(args) => commands::collector::run(args),
        Command::Query(args) => commands::query::run(args),
        Command::Targets(args) => commands::targets::run(args),
    };
    result.unwrap_or_else(|error| report(&error))
}

/// Prints one line and no backtrace, whatever `RUST_BACKTRACE` says.
fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<output::ClosedPipe>() {
        return ExitCode::SUCCESS;
    }
    let mut message = error.to_string();
    // Most errors already quote their cause.
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    _ = writeln!(io::stderr(), "error: {}", printable(&message));
    ExitCode::FAILURE
}
