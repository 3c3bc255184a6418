//! `pilotlight advice`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_proto::v1::GetAdviceRequest;
use pilotlight_report::advice;

use crate::flags::client::UserFlags;
use crate::flags::selection::{Selection, SelectionFlags};
use crate::output::{self, ListFormat};
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionFlags,
    /// How to print the findings
    #[arg(long, env = "PILOTLIGHT_ADVICE_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(Args { selection, format, client }: Args) -> Result<ExitCode> {
    let Selection { query, from, to, .. } = selection.check(&client)?;
    let request = GetAdviceRequest { query, from, to };
    let found = client.ask_for_insight(async |mut client| client.get_advice(request).await);
    let found = runtime::on_this_thread(found)?;
    found.warnings.iter().for_each(|warning| output::note(warning));
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&found, out),
        ListFormat::Table => advice::write(&found, usize::MAX, output::stdout_screen(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}
