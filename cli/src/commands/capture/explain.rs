//! `pilotlight capture explain`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_client::cluster::Role;
use pilotlight_profile::text::{printable, size};
use pilotlight_proto::v1::kill_service_client::KillServiceClient;
use pilotlight_proto::v1::{CaptureRef, KillAccount, KillVictim, MemoryRanking};
use pilotlight_report::terminal::{Column, Screen, Shorten, Table, style};

use super::Which;
use crate::flags::cluster::program;
use crate::output::{self, ListFormat};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    which: Which,
    /// How to print it
    #[arg(
        long,
        env = "PILOTLIGHT_CAPTURE_EXPLAIN_FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    format: ListFormat,
    /// The same as --format json
    #[arg(long, env = "PILOTLIGHT_CAPTURE_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub(super) async fn run(
    Args { which: Which { id, client }, format, json }: Args,
) -> Result<ExitCode> {
    let remote = client.connect(Role::Read).await?;
    let mut kills = KillServiceClient::new(remote.connection());
    let account = remote.once(async |_| kills.get_kill_account(CaptureRef { id }).await).await?;
    account.warnings.iter().for_each(|warning| output::note(warning));
    output::to_stdout(|out| match if json { ListFormat::Json } else { format } {
        ListFormat::Json => output::write_json_line(&account, out),
        ListFormat::Table => write(&account, output::stdout_screen(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write(account: &KillAccount, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let KillAccount { namespace, pod, container, time, headline, confidence, .. } = account;
    let names = [namespace, pod, container].into_iter().filter(|name| !name.is_empty());
    let place = Vec::from_iter(names.map(String::as_str)).join("/");
    screen.write_prose(out, &format!("{place} ran out of memory at {time}."))?;
    section(screen, out, headline)?;
    screen.write_prose(out, &format!("Confidence: {confidence}"))?;
    account
        .reasons
        .iter()
        .try_for_each(|reason| screen.write_labelled(out, style::PLAIN, "- ", reason))?;

    if let Some(bytes) = account.working_set_bytes {
        let limit = account
            .limit_bytes
            .map_or("no limit that is known".into(), |limit| format!("a limit of {}", size(limit)));
        section(screen, out, &format!("The working set was {}, with {limit}.", size(bytes)))?;
    }
    if let Some(first) = account.curve.first() {
        screen.write_prose(
            out,
            &format!("{}  from {} at {}", curve(account), size(first.bytes), first.time),
        )?;
    }
    let kinds = account.kinds.iter();
    let kinds =
        kinds.map(|kind| vec![size(kind.bytes), change(kind.grown_bytes), kind.kind.clone()]);
    table(screen, out, "AT THE KILL", &[("KIND", Shorten::End)], kinds)?;
    for (title, ranking) in
        [("By first touch", &account.first_touch), ("In the heap", &account.heap)]
    {
        ranking.iter().try_for_each(|ranking| write_ranking(title, ranking, screen, out))?;
    }
    match &account.victim {
        Some(KillVictim { process, pid, stack }) => {
            let process = if process.is_empty() { "a process" } else { process };
            let pid = pid.map(|pid| format!(" (PID {pid} on its node)")).unwrap_or_default();
            section(screen, out, &format!("The kernel killed {process}{pid}."))?;
            write_stack("It was last seen to touch new memory in", stack, screen, out)?;
        }
        None => section(screen, out, "Which process the kernel killed is not known.")?,
    }

    section(screen, out, &account.replicas_summary)?;
    let replicas = account.replicas.iter().map(|one| {
        vec![
            size(one.working_set_bytes),
            change(one.grown_bytes),
            one.pod.clone(),
            one.image.clone(),
        ]
    });
    table(
        screen,
        out,
        "WORKING SET",
        &[("POD", Shorten::Middle), ("IMAGE", Shorten::Start)],
        replicas,
    )?;
    section(screen, out, "Next:")?;
    for step in &account.next_steps {
        // The collector cannot know how this program was called.
        let arguments = step.command.split_once("pilotlight ").map_or("", |(_, rest)| rest);
        screen.write_labelled(out, style::FAINT, "  # ", &step.purpose)?;
        // It is to be copied, so it stays on one line.
        writeln!(out, "  {} {}", program(), printable(arguments))?;
    }
    Ok(())
}

fn write_ranking(
    title: &str,
    ranking: &MemoryRanking,
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    let has_growth = !ranking.since.is_empty();
    match has_growth {
        true => section(screen, out, &format!("{title}, since {}:", ranking.since))?,
        false => section(screen, out, &format!("{title}:"))?,
    }
    let rows = ranking.rows.iter().map(|row| {
        let growth = change(has_growth.then_some(row.bytes as i64));
        vec![size(row.held_bytes), growth, row.function.clone(), row.place.clone()]
    });
    table(
        screen,
        out,
        "HELD",
        &[("FUNCTION", Shorten::Function), ("WHERE", Shorten::Start)],
        rows,
    )?;
    let first = ranking.rows.iter().find(|row| row.is_function);
    first.map_or(Ok(()), |row| {
        write_stack(&format!("The stack of {}", row.function), &row.stack, screen, out)
    })
}

fn write_stack(
    title: &str,
    stack: &[String],
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    if !stack.is_empty() {
        screen.write_prose(out, &format!("{title}, innermost first:"))?;
    }
    let width = screen.width.unwrap_or(usize::MAX).saturating_sub(4);
    let short = |name: &String| Shorten::Function.apply(&printable(name), width);
    stack.iter().rev().try_for_each(|name| writeln!(out, "    {}", short(name)))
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

/// Two columns of sizes, and then those of `names`. Nothing is written if there are no rows.
fn table(
    screen: Screen,
    out: &mut dyn Write,
    size_heading: &str,
    names: &[(&str, Shorten)],
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let sizes = [Column::right(size_heading).style(style::FIGURE), Column::right("GROWTH")];
    let names = names.iter().map(|&(heading, how)| Column::left(heading).shorten(how, 16));
    let mut table = Table::new(sizes.into_iter().chain(names));
    rows.for_each(|row| table.row(row));
    if table.is_empty() { Ok(()) } else { table.write(screen, out) }
}

fn section(screen: Screen, out: &mut dyn Write, title: &str) -> io::Result<()> {
    writeln!(out)?;
    screen.write_styled(out, style::STRONG, title)
}
