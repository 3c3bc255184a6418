//! `pilotlight regressions`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::{ListRolloutsRequest, Rollout};
use pilotlight_report::diff::{self, Verdict};
use pilotlight_report::spelling::nearest;
use pilotlight_report::terminal::{Cell, Column, Screen, Shorten, Table, style};

use crate::flags::client::UserFlags;
use crate::flags::namespace::NamespaceFlags;
use crate::output::{self, ListFormat};
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    namespace: NamespaceFlags,
    /// List rollouts since this time: a duration ago, RFC 3339 or Unix seconds
    #[arg(long, env = "PILOTLIGHT_REGRESSIONS_FROM", value_name = "TIME", default_value = "7d")]
    from: String,
    /// And until this one
    #[arg(long, env = "PILOTLIGHT_REGRESSIONS_TO", value_name = "TIME", default_value = "now")]
    to: String,
    /// How to print the list
    #[arg(
        long,
        env = "PILOTLIGHT_REGRESSIONS_FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    format: ListFormat,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(Args { namespace, from, to, format, client }: Args) -> Result<ExitCode> {
    TimeRange::parse(&from, &to, Timestamp::now())?;
    namespace.note_default(&client);
    let request = ListRolloutsRequest { from, to };
    let list = client.ask_for_insight(async |mut client| client.list_rollouts(request).await);
    let mut list = runtime::on_this_thread(list)?;
    namespace.check_open(&list.namespaces)?;
    list.warnings.iter().for_each(|warning| output::note(warning));
    if list.rollouts.is_empty() {
        output::note("no workload has changed its image in that time (--from looks further back)");
    } else if let Some(namespace) = namespace.chosen() {
        let all = Vec::from_iter(list.rollouts.iter().map(|rollout| rollout.namespace.clone()));
        list.rollouts.retain(|rollout| rollout.namespace == namespace);
        if list.rollouts.is_empty() {
            let remedy = match nearest(namespace, all.iter().map(String::as_str)) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "-A lists those of other namespaces".into(),
            };
            output::note(&format!(
                "no workload in {namespace} has changed its image in that time ({remedy})"
            ));
        }
    }
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&list, out),
        ListFormat::Table if list.rollouts.is_empty() => Ok(()),
        ListFormat::Table => write_table(&list.rollouts, output::stdout_screen(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A row for each rollout, then each regression in full.
fn write_table(rollouts: &[Rollout], screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let judged = || rollouts.iter().filter_map(|one| Some((one, one.judgement.as_ref()?)));
    let mut table = Table::new([
        Column::left("TIME"),
        Column::left("NAMESPACE").shorten(Shorten::Middle, 12),
        Column::left("WORKLOAD").shorten(Shorten::Middle, 16),
        Column::left("CONTAINER").shorten(Shorten::Middle, 12).optional(1),
        Column::left("IMAGE").shorten(Shorten::Start, 16),
        Column::left("TYPE"),
        Column::left("VERDICT").wrap(40).or_below(),
    ]);
    for (rollout, judged) in judged() {
        let Rollout { time, namespace, workload, container, settled, rolled_back_at, .. } = rollout;
        let [_, image] = &diff::image_names(rollout);
        let back = if rolled_back_at.is_empty() { "" } else { "; rolled back at " };
        let so_far = if *settled { "" } else { ", so far" };
        let verdict =
            format!("{}{so_far}{back}{rolled_back_at}", diff::text::describe(judged, screen));
        let row = [time, namespace, workload, container, image, &judged.r#type].map(Cell::from);
        table.row(row.into_iter().chain([Cell::styled(verdict, diff::text::style_of(judged))]));
    }
    table.write(screen, out)?;
    let regressions =
        judged().filter(|(_, judged)| Verdict::of(judged) == Some(Verdict::Regression));
    for (rollout, judged) in regressions {
        let Rollout { namespace, workload, method, .. } = rollout;
        let [previous_image, image] = diff::image_names(rollout);
        let method = method.replace('_', " ");
        let what = format!("{namespace}/{workload}: {image} against {previous_image}, {method}");
        writeln!(out)?;
        screen.write_styled(out, style::STRONG, &what)?;
        screen.write_prose(out, &diff::extent(judged))?;
        diff::text::write_changes(judged, screen, out)?;
    }
    Ok(())
}
