//! `pilotlight cost`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_proto::v1::GetCostsRequest;
use pilotlight_report::costs;

use crate::flags::client::UserFlags;
use crate::flags::selection::{Selection, SelectionFlags};
use crate::output::{self, ListFormat, TERMINAL_ROWS};
use crate::runtime;

/// The most that a collector gives.
const ALL_ROWS: u32 = 10_000;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionFlags,
    /// Add up by these labels, such as namespace or label_team [default: by workload]
    #[arg(long, env = "PILOTLIGHT_COST_BY", value_name = "LABEL,…", value_delimiter = ',')]
    by: Vec<String>,
    /// The number of rows. The others are summed in one more [default: 20 on a terminal, else all]
    #[arg(long, env = "PILOTLIGHT_COST_LIMIT", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// How to print the list
    #[arg(long, env = "PILOTLIGHT_COST_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(Args { selection, by, limit, format, client }: Args) -> Result<ExitCode> {
    let Selection { query, from, to, .. } = selection.check(&client)?;
    let screen = output::stdout_screen();
    let is_read_here = matches!(format, ListFormat::Table) && screen.width.is_some();
    let limit = limit.unwrap_or(if is_read_here { TERMINAL_ROWS } else { ALL_ROWS });
    let by = Vec::from_iter(by.iter().map(|name| name.trim().to_owned()));
    let request = GetCostsRequest { query, from, to, by: by.clone(), limit };
    let found = client.ask_for_insight(async |mut client| client.get_costs(request).await);
    let found = runtime::on_this_thread(found)?;
    found.warnings.iter().for_each(|warning| output::note(warning));
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&found, out),
        ListFormat::Table => costs::write_table(&found, &by, screen, out),
    })?;
    Ok(ExitCode::SUCCESS)
}
