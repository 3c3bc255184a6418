//! Logs, which go to stderr.

use std::io;

use clap::ValueEnum;
use pilotlight_report::terminal::style;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::log_limit::LogLimit;
use crate::output::stderr_screen;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogFlags {
    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(
        long,
        env = "PILOTLIGHT_LOG_LEVEL",
        global = true,
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
    /// How log lines are written
    #[arg(
        long,
        env = "PILOTLIGHT_LOG_FORMAT",
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogFlags {
    pub(crate) fn install(&self) {
        // Libraries are heard only when asked for: what matters of their errors comes back as ours.
        let libraries = match self.log_level {
            LevelFilter::TRACE => LevelFilter::DEBUG,
            LevelFilter::DEBUG => LevelFilter::WARN,
            _ => LevelFilter::OFF,
        };
        let filter =
            Targets::new().with_default(libraries).with_target("pilotlight", self.log_level);
        // Reporting a failed write would panic when stderr is a closed pipe.
        let layer =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        let colour = stderr_screen().colour;
        let layer = match self.log_format {
            LogFormat::Text => layer.with_target(false).with_ansi(colour).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(LogLimit::default()).with(layer).init();
    }

    /// Writes the error that ends the process.
    pub(crate) fn fatal(&self, message: &str) {
        match self.log_format {
            LogFormat::Json if self.log_level != LevelFilter::OFF => tracing::error!("{message}"),
            _ => {
                _ = stderr_screen().write_labelled(
                    &mut io::stderr(),
                    style::BAD,
                    "error: ",
                    message,
                )
            }
        }
    }
}
