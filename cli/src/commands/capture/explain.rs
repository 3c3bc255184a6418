//! `pilotlight capture explain`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_client::cluster::Role;
use pilotlight_profile::text::{printable, size, write_json};
use pilotlight_proto::v1::kill_service_client::KillServiceClient;
use pilotlight_proto::v1::{CaptureRef, KillAccount, KillVictim, MemoryRanking};

use super::Which;
use crate::flags::cluster::program;
use crate::output::{self, write_table};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: Which,
    /// Print it as the API gives it
    #[arg(long, env = "PILOTLIGHT_CAPTURE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub(super) async fn run(Args { which: Which { id, client }, json }: Args) -> Result<ExitCode> {
    let remote = client.connect(Role::Read).await?;
    let mut kills = KillServiceClient::new(remote.connection());
    let account = remote.once(async |_| kills.get_kill_account(CaptureRef { id }).await).await?;
    account.warnings.iter().for_each(|warning| output::note(warning));
    output::to_stdout(|out| match json {
        true => write_json(&mut *out, &account).and_then(|()| writeln!(out)),
        false => write(&account, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write(account: &KillAccount, out: &mut dyn Write) -> io::Result<()> {
    let KillAccount { namespace, pod, container, time, headline, confidence, .. } = account;
    let names = [namespace, pod, container].into_iter().filter(|name| !name.is_empty());
    let place = Vec::from_iter(names.map(String::as_str)).join("/");
    line(out, &format!("{place} ran out of memory at {time}."))?;
    section(out, headline)?;
    line(out, &format!("Confidence: {confidence}"))?;
    account.reasons.iter().try_for_each(|reason| line(out, &format!("- {reason}")))?;

    if let Some(bytes) = account.working_set_bytes {
        let limit = account
            .limit_bytes
            .map_or("no limit".into(), |limit| format!("a limit of {}", size(limit)));
        section(out, &format!("The working set was {}, with {limit}.", size(bytes)))?;
    }
    if let Some(first) = account.curve.first() {
        line(out, &format!("{}  from {} at {}", curve(account), size(first.bytes), first.time))?;
    }
    let kinds = account.kinds.iter();
    let kinds =
        kinds.map(|kind| vec![size(kind.bytes), change(kind.grown_bytes), kind.kind.clone()]);
    table(out, &["AT THE KILL", "GROWTH", "KIND"], 2, kinds)?;
    for (title, ranking) in
        [("By first touch", &account.first_touch), ("In the heap", &account.heap)]
    {
        ranking.iter().try_for_each(|ranking| write_ranking(title, ranking, out))?;
    }
    match &account.victim {
        Some(KillVictim { process, pid, stack }) => {
            let process = if process.is_empty() { "a process" } else { process };
            let pid = pid.map(|pid| format!(" (PID {pid} on its node)")).unwrap_or_default();
            section(out, &format!("The kernel killed {process}{pid}."))?;
            write_stack("It was last seen to touch new memory in", stack, out)?;
        }
        None => section(out, "Which process the kernel killed is not known.")?,
    }

    section(out, &account.replicas_summary)?;
    let replicas = account.replicas.iter().map(|one| {
        vec![
            size(one.working_set_bytes),
            change(one.grown_bytes),
            one.pod.clone(),
            one.image.clone(),
        ]
    });
    table(out, &["WORKING SET", "GROWTH", "POD", "IMAGE"], 2, replicas)?;
    section(out, "Next:")?;
    for step in &account.next_steps {
        // The collector cannot know how this program was called.
        let arguments = step.command.split_once("pilotlight ").map_or("", |(_, rest)| rest);
        line(out, &format!("  # {}", step.purpose))?;
        line(out, &format!("  {} {arguments}", program()))?;
    }
    Ok(())
}

fn write_ranking(title: &str, ranking: &MemoryRanking, out: &mut dyn Write) -> io::Result<()> {
    let has_growth = !ranking.since.is_empty();
    match has_growth {
        true => section(out, &format!("{title}, since {}:", ranking.since))?,
        false => section(out, &format!("{title}:"))?,
    }
    let rows = ranking.rows.iter().map(|row| {
        let growth = change(has_growth.then_some(row.bytes as i64));
        vec![size(row.held_bytes), growth, row.function.clone(), row.place.clone()]
    });
    table(out, &["HELD", "GROWTH", "FUNCTION", "WHERE"], 2, rows)?;
    let first = ranking.rows.iter().find(|row| row.is_function);
    first.map_or(Ok(()), |row| {
        write_stack(&format!("The stack of {}", row.function), &row.stack, out)
    })
}

fn write_stack(title: &str, stack: &[String], out: &mut dyn Write) -> io::Result<()> {
    if !stack.is_empty() {
        line(out, &format!("{title}, innermost first:"))?;
    }
    stack.iter().rev().try_for_each(|name| line(out, &format!("    {name}")))
}

/// A bar for each recorded step and one for the kill, on a scale from nothing to the limit.
fn curve(account: &KillAccount) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let levels = || account.curve.iter().map(|level| level.bytes).chain(account.working_set_bytes);
    let top = levels().chain(account.limit_bytes).max().unwrap_or(0).max(1) as f64;
    levels().map(|bytes| BARS[(bytes as f64 / top * 7.0).round() as usize]).collect()
}

fn change(bytes: Option<i64>) -> String {
    match bytes {
        None => "-".into(),
        Some(0) => "0".into(),
        Some(bytes) => {
            format!("{}{}", if bytes < 0 { '-' } else { '+' }, size(bytes.unsigned_abs()))
        }
    }
}

/// The first `numbers` columns are set to the right. Nothing is written if there are no rows.
fn table(
    out: &mut dyn Write,
    heading: &[&str],
    numbers: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let heading = heading.iter().map(|&name| name.to_owned()).collect();
    let all = Vec::from_iter([heading].into_iter().chain(rows));
    if all.len() > 1 { write_table(&all, 0..numbers, out) } else { Ok(()) }
}

fn section(out: &mut dyn Write, title: &str) -> io::Result<()> {
    writeln!(out, "\n{}", printable(title))
}

fn line(out: &mut dyn Write, text: &str) -> io::Result<()> {
    writeln!(out, "{}", printable(text))
}
