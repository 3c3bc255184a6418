//! `pilotlight capture list`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_client::cluster::Role;
use pilotlight_collector::capture_list;
use pilotlight_profile::time::timestamp;
use pilotlight_proto::go;
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::{Capture, ListCapturesRequest, TargetCounts};
use pilotlight_report::terminal::{Column, Shorten, Table, style};

use crate::flags::client::UserFlags;
use crate::output::{self, ListFormat};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many to list
    #[arg(long, env = "PILOTLIGHT_CAPTURE_LIMIT", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Only those older than this one
    #[arg(long, env = "PILOTLIGHT_CAPTURE_BEFORE", value_name = "ID", value_parser = super::id)]
    before: Option<String>,
    /// How to print the list
    #[arg(
        long,
        env = "PILOTLIGHT_CAPTURE_LIST_FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(super) async fn run(Args { limit, before, format, client }: Args) -> Result<ExitCode> {
    let remote = client.connect(Role::Read).await?;
    let request = ListCapturesRequest { limit, before: before.unwrap_or_default() };
    let answer = remote.once(async |mut client| client.list_captures(request).await);
    let list = answer.await?;
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&capture_list(list.captures.clone()), out),
        ListFormat::Table if list.captures.is_empty() => Ok(()),
        ListFormat::Table => table(&list.captures).write(output::stdout_screen(), out),
    })?;
    match list.captures.last() {
        None => output::note("there are no captures (take one with `capture`)"),
        Some(last) if list.captures.len() >= limit as usize => {
            output::note(&format!("for older ones, pass --before {}", last.id));
        }
        Some(_) => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn table(captures: &[Capture]) -> Table {
    let mut table = Table::new([
        Column::left("ID").style(style::FIGURE),
        Column::left("STARTED"),
        Column::left("STATE"),
        Column::left("EVENTS").shorten(Shorten::End, 10),
        Column::left("FOR").wrap(8),
        Column::left("TARGETS").wrap(10),
        Column::left("CHOSEN BY").wrap(24).or_below(),
        Column::left("WHO").shorten(Shorten::End, 12).optional(1),
        Column::left("WHY").wrap(24).or_below(),
    ]);
    captures.iter().for_each(|capture| table.row(row(capture)));
    table
}

fn row(capture: &Capture) -> Vec<String> {
    let request = capture.request.clone().unwrap_or_default();
    let state = match (capture.state(), capture.cancelled) {
        (_, true) => "cancelled",
        (State::Finished, _) => "finished",
        _ => "running",
    };
    let TargetCounts { total, partial, failed, .. } = capture.counts.unwrap_or_default();
    let troubled =
        [(partial, "partial"), (failed, "failed")].into_iter().filter(|&(count, _)| count > 0);
    let troubled: String = troubled.map(|(count, what)| format!(", {count} {what}")).collect();
    let is_of_components = go::is_go(capture)
        && request.container.split(',').all(|name| go::Component::named(name).is_ok());
    let flags = [
        ("-n", request.namespace),
        ("-l", request.selector),
        ("--pod", request.pods.join(",")),
        (if is_of_components { "--component" } else { "-c" }, request.container),
        ("--node", request.nodes.join(",")),
    ];
    let given = flags.iter().filter(|(_, value)| !value.is_empty());
    vec![
        capture.id.clone(),
        format!("{:.0}", timestamp(capture.created_unix_nanos)),
        state.into(),
        request.events.join(","),
        super::request::length(capture),
        format!("{total}{troubled}"),
        Vec::from_iter(given.map(|(flag, value)| format!("{flag} {value}"))).join(" "),
        if capture.user.is_empty() { request.requested_by } else { capture.user.clone() },
        request.reason,
    ]
}
