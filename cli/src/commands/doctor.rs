//! `pilotlight doctor`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::doctor::{self, Finding, Verdict};
use pilotlight_profile::text::printable;

use crate::flags::agent::NodeFlags;
use crate::output::to_stdout;
use crate::runtime;

pub(crate) fn run(flags: NodeFlags) -> Result<ExitCode> {
    let config = flags.config();
    let findings = runtime::on_this_thread(async { Ok(doctor::examine(&config).await) })?;
    to_stdout(|out| {
        findings.iter().try_for_each(|Finding { subject, verdict, detail }| {
            let mark = match verdict {
                Verdict::Good => "ok",
                Verdict::Poor => "warn",
                Verdict::Bad => "FAIL",
            };
            writeln!(out, "{mark:<4}  {subject:<14}  {}", printable(detail))
        })
    })?;
    let can_run = findings.iter().all(|finding| finding.verdict != Verdict::Bad);
    Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
