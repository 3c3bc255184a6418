//! An always-on profiler for Kubernetes.

mod allocator;
mod capture;
mod commands;
mod flags;
mod function;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod huge_pages;
mod input;
mod log_limit;
mod logging;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod name_service;
mod output;
#[cfg(feature = "agent")]
mod recorded_command;
mod runtime;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Profile this machine and its containers, and serve the web page: all in one process
    #[cfg(feature = "agent")]
    Up(Box<commands::up::Args>),
    /// Profile a node's containers, and send their stacks to a collector
    #[cfg(feature = "agent")]
    Agent(Box<commands::agent::Args>),
    /// Store profiles, and serve the web page and the API
    Collector(flags::collector::CollectorFlags),
    /// Print or save a merged profile
    Query(commands::query::Args),
    /// List rollouts, and the functions that each made slower
    Regressions(commands::regressions::Args),
    /// Find well-known ways in which workloads waste CPU time, each with a remedy
    Advice(commands::advice::Args),
    /// Estimate what CPU time and memory cost in a month, by workload or by any label
    Cost(commands::cost::Args),
    /// Judge what has changed between two files, queries or captures, and gate on it
    Diff(commands::diff::Args),
    /// Profile chosen pods in depth, all at once, and save a report for each
    Capture(Box<commands::capture::Args>),
    /// List what is being profiled, and how completely
    Targets(commands::targets::Args),
    /// Upload debug files, or list the files whose frames have no names
    #[command(subcommand)]
    Symbols(commands::symbols::Args),
    /// Serve a distant collector's web page on this machine, and print its URL
    Ui(commands::ui::Args),
    /// Give an AI assistant read-only tools for a collector: MCP over stdin and stdout
    Mcp(commands::mcp::Args),
    /// Take one profile of a process, a container or a command, with no collector
    #[cfg(feature = "agent")]
    Record(commands::record::Args),
    /// Store profile files: pprof, JFR, .cpuprofile, speedscope, or folded, perf, bcc or bpftrace stacks
    Import(commands::import::Args),
    /// Turn one profile file into another format, with no collector
    Convert(commands::convert::Args),
    /// Check this node, and say how to mend what is missing
    #[cfg(feature = "agent")]
    Doctor(commands::doctor::Args),
    /// Check a file of capture rules
    #[command(subcommand)]
    #[cfg(feature = "agent")]
    Rules(commands::rules::Args),
    /// Check a collector's store, or delete its orphans
    #[command(subcommand)]
    Store(commands::store::Args),
    /// Print the script that makes a shell complete these commands
    Completions(commands::completions::Args),
    #[command(subcommand, hide = true)]
    Internal(commands::internal::Args),
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        name_service::use_no_modules();
    }
    commands::completions::answer_if_asked(Cli::command);
    let mut command = Cli::command();
    if flags::cluster::is_kubectl_plugin() {
        command = command.bin_name(flags::cluster::program());
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    cli.logging.install();
    let result = match cli.command {
        #[cfg(feature = "agent")]
        Command::Up(args) => commands::up::run(*args),
        #[cfg(feature = "agent")]
        Command::Agent(args) => commands::agent::run(*args),
        #[cfg(feature = "agent")]
        Command::Record(args) => commands::record::run(args),
        #[cfg(feature = "agent")]
        Command::Doctor(args) => commands::doctor::run(args),
        Command::Internal(args) => commands::internal::run(args),
        Command::Collector(args) => commands::collector::run(args),
        Command::Query(args) => commands::query::run(args),
        Command::Capture(args) => commands::capture::run(*args),
        Command::Regressions(args) => commands::regressions::run(args),
        Command::Advice(args) => commands::advice::run(args),
        Command::Cost(args) => commands::cost::run(args),
        Command::Mcp(args) => commands::mcp::run(args),
        Command::Diff(args) => commands::diff::run(args),
        #[cfg(feature = "agent")]
        Command::Rules(args) => commands::rules::run(args),
        Command::Store(args) => commands::store::run(args),
        Command::Targets(args) => commands::targets::run(args),
        Command::Symbols(args) => commands::symbols::run(args),
        Command::Import(args) => commands::import::run(args),
        Command::Convert(args) => commands::convert::run(args),
        Command::Completions(args) => commands::completions::run(args),
        Command::Ui(args) => commands::ui::run(args),
    };
    result.unwrap_or_else(|error| report(&error, &cli.logging))
}

/// Prints one line and no backtrace, whatever `RUST_BACKTRACE` says.
fn report(error: &anyhow::Error, logging: &logging::LogFlags) -> ExitCode {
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
    logging.fatal(&printable(&message));
    ExitCode::FAILURE
}
