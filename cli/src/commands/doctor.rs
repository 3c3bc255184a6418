//! `pilotlight doctor`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::doctor::{self, Finding, Verdict};
use pilotlight_report::terminal::{Cell, Column, Table, style};
use serde_json::{Value, json};

use crate::flags::agent::NodeFlags;
use crate::output::{self, ListFormat};
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How to print the findings
    #[arg(long, env = "PILOTLIGHT_DOCTOR_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    node: NodeFlags,
}

pub(crate) fn run(Args { format, node }: Args) -> Result<ExitCode> {
    let config = node.config();
    let findings = runtime::on_this_thread(async { Ok(doctor::examine(&config).await) })?;
    let mut table = Table::new([Column::left(""), Column::left(""), Column::left("").wrap(32)]);
    for Finding { subject, verdict, detail } in &findings {
        let mark = match verdict {
            Verdict::Good => Cell::styled("ok  ", style::GOOD),
            Verdict::Poor => Cell::styled("warn", style::WARNING),
            Verdict::Bad => Cell::styled("FAIL", style::BAD),
        };
        table.row([mark, format!("{subject:14}").into(), detail.into()]);
    }
    output::to_stdout(|out| match format {
        ListFormat::Table => table.write(output::stdout_screen(), out),
        ListFormat::Json => output::write_json_line(
            &json!({ "findings": Vec::from_iter(findings.iter().map(to_json)) }),
            out,
        ),
    })
    .or_else(output::ignore_closed_pipe)?;
    let can_run = findings.iter().all(|finding| finding.verdict != Verdict::Bad);
    Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn to_json(Finding { subject, verdict, detail }: &Finding) -> Value {
    let verdict = match verdict {
        Verdict::Good => "ok",
        Verdict::Poor => "warn",
        Verdict::Bad => "fail",
    };
    json!({ "subject": subject, "verdict": verdict, "detail": detail })
}
