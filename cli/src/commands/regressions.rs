//! `pilotlight regressions`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use pilotlight_client::cluster::Role;
use pilotlight_profile::limits::MAX_INFLATED_BYTES;
use pilotlight_profile::text::printable;
use pilotlight_profile::time::TimeRange;
use pilotlight_proto::v1::insight_service_client::InsightServiceClient;
use pilotlight_proto::v1::{ListRolloutsRequest, Rollout};
use pilotlight_report::diff::{self, Verdict};

use crate::flags::client::UserFlags;
use crate::output::{self, ListFormat};
use crate::{judgement, runtime};

const HEADING: [&str; 7] =
    ["TIME", "NAMESPACE", "WORKLOAD", "CONTAINER", "IMAGE", "TYPE", "VERDICT"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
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

pub(crate) fn run(Args { from, to, format, client }: Args) -> Result<ExitCode> {
    TimeRange::parse(&from, &to, Timestamp::now())?;
    let list = runtime::on_this_thread(async {
        let remote = client.connect(Role::Read).await?;
        let mut client = InsightServiceClient::new(remote.connection())
            .max_decoding_message_size(MAX_INFLATED_BYTES);
        remote.once(async |_| client.list_rollouts(ListRolloutsRequest { from, to }).await).await
    })?;
    list.warnings.iter().for_each(|warning| output::note(warning));
    if list.rollouts.is_empty() {
        output::note("no workload has changed its image in that time (--from looks further back)");
    }
    output::to_stdout(|out| match format {
        ListFormat::Json => output::write_json_line(&list, out),
        ListFormat::Table if list.rollouts.is_empty() => Ok(()),
        ListFormat::Table => write_table(&list.rollouts, out),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A row for each rollout, then each regression in full.
fn write_table(rollouts: &[Rollout], out: &mut dyn Write) -> io::Result<()> {
    let judged = || rollouts.iter().filter_map(|one| Some((one, one.judgement.as_ref()?)));
    let mut rows = vec![HEADING.map(String::from).to_vec()];
    for (rollout, judged) in judged() {
        let Rollout { time, namespace, workload, container, settled, rolled_back_at, .. } = rollout;
        let [_, image] = &diff::image_names(rollout);
        let back = if rolled_back_at.is_empty() { "" } else { "; rolled back at " };
        let so_far = if *settled { "" } else { ", so far" };
        let verdict = format!("{}{so_far}{back}{rolled_back_at}", diff::describe(judged));
        let row = [time, namespace, workload, container, image, &judged.r#type, &verdict];
        rows.push(row.map(String::clone).into());
    }
    output::write_table(&rows, 0..0, out)?;
    let regressions =
        judged().filter(|(_, judged)| Verdict::of(judged) == Some(Verdict::Regression));
    for (rollout, judged) in regressions {
        let Rollout { namespace, workload, method, .. } = rollout;
        let [previous_image, image] = diff::image_names(rollout);
        let method = method.replace('_', " ");
        let what = format!("{namespace}/{workload}: {image} against {previous_image}, {method}");
        writeln!(out, "\n{}\n{}", printable(&what), printable(&diff::extent(judged)))?;
        judgement::write_changes(judged, out)?;
    }
    Ok(())
}
