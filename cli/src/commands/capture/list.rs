//! `pilotlight capture list`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_client::cluster::Role;
use pilotlight_profile::time::timestamp;
use pilotlight_proto::go;
use pilotlight_proto::v1::capture::State;
use pilotlight_proto::v1::{Capture, ListCapturesRequest, TargetCounts};

use crate::flags::client::UserFlags;
use crate::output;

const HEADING: [&str; 9] =
    ["ID", "STARTED", "STATE", "EVENTS", "FOR", "TARGETS", "CHOSEN BY", "WHO", "WHY"];

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many to list
    #[arg(long, env = "PILOTLIGHT_CAPTURE_LIMIT", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Only those older than this one
    #[arg(long, env = "PILOTLIGHT_CAPTURE_BEFORE", value_name = "ID", value_parser = super::id)]
    before: Option<String>,
    #[command(flatten)]
    client: UserFlags,
}

pub(super) async fn run(Args { limit, before, client }: Args) -> Result<ExitCode> {
    let remote = client.connect(Role::Read).await?;
    let request = ListCapturesRequest { limit, before: before.unwrap_or_default() };
    let answer = remote.once(async |mut client| client.list_captures(request).await);
    let captures = answer.await?.captures;
    let Some(last) = captures.last() else {
        output::note("there are no captures (take one with `capture`)");
        return Ok(ExitCode::SUCCESS);
    };
    let rows = [HEADING.map(String::from).into()].into_iter().chain(captures.iter().map(row));
    output::to_stdout(|out| output::write_table(&Vec::from_iter(rows), 0..0, out))?;
    if captures.len() >= limit as usize {
        output::note(&format!("for older ones, pass --before {}", last.id));
    }
    Ok(ExitCode::SUCCESS)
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
        request.requested_by,
        request.reason,
    ]
}
