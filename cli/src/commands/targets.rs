//! `pilotlight targets`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::SignedDuration;
use pilotlight_profile::text::percent;
use pilotlight_proto::v1::ListTargetsRequest;
use pilotlight_report::spelling::nearest;
use pilotlight_report::targets::{AgentState, AgentView, TargetView, TargetsView};
use pilotlight_report::terminal::{Column, Screen, Shorten, Table, style};

use crate::flags::client::UserFlags;
use crate::flags::namespace::{NAMESPACE, NamespaceFlags};
use crate::output::{self, ListFormat};
use crate::runtime;

const LABELS: [&str; 5] = ["namespace", "workload", "pod", "container", "unit"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    namespace: NamespaceFlags,
    /// How to print the list
    #[arg(long, env = "PILOTLIGHT_TARGETS_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    args.namespace.note_default(&args.client);
    let answer =
        args.client.ask(async |mut client| client.list_targets(ListTargetsRequest {}).await);
    let answer = runtime::on_this_thread(answer)?;
    args.namespace.check_open(&answer.namespaces)?;
    let mut view = TargetsView::from(answer.agents);
    if view.agents.is_empty() && !answer.namespaces.is_empty() {
        let open = answer.namespaces.join(", ");
        output::note(&format!(
            "no container is profiled in the namespaces that you may read ({open})"
        ));
    } else if view.agents.is_empty() {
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
    let namespace = args.namespace.chosen();
    if let Some(namespace) = namespace {
        let of = |target: &TargetView| target.labels.get(NAMESPACE).cloned().unwrap_or_default();
        let all = Vec::from_iter(view.targets.iter().map(of));
        view.targets.retain(|target| of(target) == namespace);
        if view.targets.is_empty() && !all.is_empty() {
            let remedy = match nearest(namespace, all.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "-A lists all".into(),
            };
            output::note(&format!("nothing is profiled in the namespace {namespace} ({remedy})"));
        }
    }
    output::to_stdout(|out| match args.format {
        ListFormat::Json => output::write_json_line(&view, out),
        ListFormat::Table if view.targets.is_empty() => Ok(()),
        ListFormat::Table => {
            write_table(&view.targets, namespace.is_none(), output::stdout_screen(), out)
        }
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
fn write_table(
    targets: &[TargetView],
    names_namespaces: bool,
    screen: Screen,
    out: &mut dyn Write,
) -> io::Result<()> {
    let in_use = |name: &&str| targets.iter().any(|target| target.labels.contains_key(*name));
    let mut labels: Vec<&str> = LABELS.into_iter().filter(in_use).collect();
    labels.retain(|&name| names_namespaces || name != NAMESPACE);
    // A container that is also scraped has two rows.
    let mut sources = targets.iter().filter_map(|target| target.labels.get("source"));
    labels.extend(sources.any(|source| source == "scrape").then_some("source"));
    let all_run = targets.iter().all(|target| target.state == AgentState::Running);
    let place: &[_] = if all_run { &["node"] } else { &["node", "agent"] };
    let mut columns = Vec::from_iter(place.iter().chain(&labels).map(|name| column(name)));
    columns.extend(["SAMPLED", "WHOLE", "NAMED"].map(Column::right));
    columns.push(Column::left("REASON").wrap(32).or_below());
    let mut table = Table::new(columns);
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
        table.row(row);
        reasons.extend(shares.reason.iter().map(|reason| (&reason.name, reason)));
    }

    table.write(screen, out)?;
    for (name, reason) in reasons {
        writeln!(out)?;
        screen.write_prose(out, &format!("{name}: {}", reason.cause))?;
        screen.write_labelled(out, style::GOOD, "  remedy: ", reason.remedy)?;
    }
    Ok(())
}

/// A pod's name holds its workload's, so that is the first to go from a narrow window.
fn column(name: &str) -> Column {
    let column = Column::left(name.to_uppercase());
    match name {
        "workload" => column.shorten(Shorten::Middle, 20).optional(1),
        "node" => column.shorten(Shorten::Middle, 12).optional(2),
        "pod" => column.shorten(Shorten::Middle, 20),
        "namespace" | "container" | "unit" => column.shorten(Shorten::Middle, 12),
        _ => column,
    }
}
