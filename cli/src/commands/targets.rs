//! `pilotlight targets`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::SignedDuration;
use pilotlight_profile::text::{percent, printable};
use pilotlight_proto::v1::ListTargetsRequest;
use pilotlight_report::targets::{AgentState, AgentView, TargetView, TargetsView};

use crate::flags::client::UserFlags;
use crate::output::{self, ListFormat};
use crate::runtime;

const LABELS: [&str; 5] = ["namespace", "workload", "pod", "container", "unit"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How to print the list
    #[arg(long, env = "PILOTLIGHT_TARGETS_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let answer =
        args.client.ask(async |mut client| client.list_targets(ListTargetsRequest {}).await);
    let view = TargetsView::from(runtime::on_this_thread(answer)?.agents);
    if view.agents.is_empty() {
        output::note(
            "no agent has reported in the last day \
             (start one with `pilotlight agent`, and check its --collector)",
        );
    }
    for agent in &view.agents {
        // Targets are in order of node.
        let is_idle = view.targets.binary_search_by(|target| target.node.cmp(&agent.node)).is_err();
        state_note(agent, is_idle)
            .iter()
            .chain(&skew_note(agent))
            .for_each(|note| output::note(note));
    }
    output::to_stdout(|out| match args.format {
        ListFormat::Json => output::write_json_line(&view, out),
        ListFormat::Table if view.targets.is_empty() => Ok(()),
        ListFormat::Table => write_table(&view.targets, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn state_note(agent: &AgentView, is_idle: bool) -> Option<String> {
    let AgentView { node, last_seen, .. } = agent;
    let state = match agent.state {
        AgentState::Running => {
            return is_idle.then(|| format!("the agent on {node} has nothing to profile yet"));
        }
        AgentState::Silent => "is silent",
        AgentState::Stopped => "has stopped",
    };
    let silence = SignedDuration::from_secs(agent.silent_seconds.cast_signed());
    Some(format!(
        "the agent on {node} {state}: it was last heard {silence:#} ago, at {last_seen} \
         (if the node is still there, see the agent's log)"
    ))
}

fn skew_note(agent: &AgentView) -> Option<String> {
    let skew = SignedDuration::from_secs(agent.clock_skew_seconds.filter(|&skew| skew != 0)?);
    let side = if skew.is_negative() { "behind" } else { "ahead of" };
    Some(format!(
        "the clock of {} is {:#} {side} the collector's, by which its profiles are filed \
         (check NTP on both)",
        agent.node,
        skew.abs()
    ))
}

/// A row for each target, then each reason's cause and remedy, once.
fn write_table(targets: &[TargetView], out: &mut dyn Write) -> io::Result<()> {
    let in_use = |name: &&str| targets.iter().any(|target| target.labels.contains_key(*name));
    let mut labels: Vec<&str> = LABELS.into_iter().filter(in_use).collect();
    // A container that is also scraped has two rows.
    let mut sources = targets.iter().filter_map(|target| target.labels.get("source"));
    labels.extend(sources.any(|source| source == "scrape").then_some("source"));
    let all_run = targets.iter().all(|target| target.state == AgentState::Running);
    let place: &[_] = if all_run { &["node"] } else { &["node", "agent"] };
    let first_share = place.len() + labels.len();
    let heading = [place, &*labels, &["sampled", "whole", "named", "reason"]].concat();
    let mut rows = vec![heading.iter().map(|name| name.to_uppercase()).collect::<Vec<_>>()];
    let mut reasons = BTreeMap::new();
    for TargetView { node, labels: values, completeness: shares, state, .. } in targets {
        let text = |text: Option<&String>| text.map_or("-", |text| text).to_owned();
        let mut row = vec![text(Some(node))];
        row.extend((!all_run).then(|| format!("{state:?}").to_lowercase()));
        row.extend(labels.iter().map(|&name| text(values.get(name))));
        row.extend([shares.sampled, shares.whole, shares.named].map(percent));
        row.push(shares.reason.as_ref().map_or("-".into(), |reason| match &*reason.files {
            [] => reason.name.clone(),
            files => format!("{} in {}", reason.name, files.join(", ")),
        }));
        rows.push(row);
        reasons.extend(shares.reason.iter().map(|reason| (&reason.name, reason)));
    }

    output::write_table(&rows, first_share..first_share + 3, out)?;
    for (name, reason) in reasons {
        writeln!(out, "\n{}: {}\n  remedy: {}", printable(name), reason.cause, reason.remedy)?;
    }
    Ok(())
}
