//! `pilotlight query`.

mod throttling;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::waits::OFFCPU;
use pilotlight_profile::{Reading, Selector};
use pilotlight_proto::v1::{GetThrottlingRequest, MergeProfileRequest, TotalByLabelsRequest};
use pilotlight_report::{Format, LabelTotals};

use crate::flags::client::UserFlags;
use crate::flags::namespace::{NAMESPACE, NamespaceFlags};
use crate::output::{self, OutputFlags};
use crate::{input, runtime};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A profile type and label matchers, like 'cpu{namespace="shop", pod=~"web-.*"}'
    #[arg(default_value = "cpu")]
    selector: String,
    #[command(flatten)]
    namespace: NamespaceFlags,
    /// The start: a duration ago, now, RFC 3339 or Unix seconds
    #[arg(long, env = "PILOTLIGHT_FROM", value_name = "TIME", default_value = "15m")]
    from: String,
    /// The end, written like --from
    #[arg(long, env = "PILOTLIGHT_TO", value_name = "TIME", default_value = "now")]
    to: String,
    /// Give totals by these labels, such as thread, endpoint or pod, in place of stacks
    #[arg(long, env = "PILOTLIGHT_BY", value_name = "LABEL,…", value_delimiter = ',')]
    by: Vec<String>,
    /// The number of rows of top or --by [default: 20 on a terminal; else all, or 100 for --by]
    #[arg(long, env = "PILOTLIGHT_QUERY_LIMIT", value_name = "N", conflicts_with = "throttling", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Give CPU limits, throttling, pressure and neighbours, in place of stacks
    #[arg(long, env = "PILOTLIGHT_THROTTLING", conflicts_with = "by")]
    throttling: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(mut args: Args) -> Result<ExitCode> {
    // A slip is reported even with no collector. The collector reads the times by its own clock.
    let selector = args.selector.parse::<Selector>()?;
    TimeRange::parse(&args.from, &args.to, Timestamp::now())?;
    args.selector = args.namespace.narrow(&selector)?;
    if !selector.names(NAMESPACE) {
        args.namespace.note_default(&args.client);
    }
    let (query, from, to) = (args.selector.clone(), args.from.clone(), args.to.clone());
    let throttling = GetThrottlingRequest { query, from, to };
    if args.throttling {
        return write_throttling(args, throttling);
    }
    let throttling = ["cpu", OFFCPU].contains(&selector.type_name()).then_some(throttling);
    if !args.by.is_empty() {
        return total_by_labels(args, throttling);
    }
    let output = args.output.check()?.limited_to(args.limit)?;

    let shows_waits = output.format == Format::Top && selector.type_name() == OFFCPU;
    let request = MergeProfileRequest {
        query: args.selector.clone(),
        from: args.from,
        to: args.to,
        without_sample_labels: !output.format.has_sample_labels() && !shows_waits,
    };
    let answer = args.client.ask(async |mut client| {
        let answer = client.merge_profile(request).await?;
        throttling::note(&mut client, throttling).await;
        Ok(answer)
    });
    let answer = runtime::on_this_thread(answer)?;
    let mut profile = input::of_answer(&answer.block)?;
    if let Some(reading) = answer.reading {
        profile.set_reading(Reading::from_message(reading, args.selector));
    }
    answer.warnings.iter().for_each(|warning| output::note(warning));
    output.write(&profile, &answer.warnings)?;
    Ok(ExitCode::SUCCESS)
}

fn write_throttling(args: Args, request: GetThrottlingRequest) -> Result<ExitCode> {
    let output = args.output.choose()?;
    let is_json = match output.format {
        Format::Top => false,
        Format::Json => true,
        other => bail!(
            "--throttling gives figures, and {} holds stacks (choose top or json)",
            other.name()
        ),
    };
    let answer = args.client.ask(async |mut client| client.get_throttling(request).await);
    let answer = runtime::on_this_thread(answer)?;
    answer.warnings.iter().for_each(|warning| output::note(warning));
    output.to.write_with(|out| match is_json {
        true => output::write_json_line(&answer, out),
        false => throttling::write_table(&answer, output.to.screen(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn total_by_labels(args: Args, throttling: Option<GetThrottlingRequest>) -> Result<ExitCode> {
    let output = args.output.choose()?;
    let is_json = match output.format {
        Format::Top => false,
        Format::Json => true,
        other => bail!(
            "--by gives totals, and {} holds stacks (choose top or json; for one value's stacks, \
             leave out --by and put the value in the selector)",
            other.name()
        ),
    };
    let by = Vec::from_iter(args.by.iter().map(|name| name.trim().to_owned()));
    let request = TotalByLabelsRequest {
        query: args.selector,
        from: args.from,
        to: args.to,
        by: by.clone(),
        limit: args.limit.or(output.rows()).unwrap_or_default(),
    };
    let answer = args.client.ask(async |mut client| {
        let answer = client.total_by_labels(request).await?;
        throttling::note(&mut client, throttling).await;
        Ok(answer)
    });
    let answer = runtime::on_this_thread(answer)?;
    answer.warnings.iter().for_each(|warning| output::note(warning));
    let totals = LabelTotals::new(answer, by).context("cannot read the collector's answer")?;
    output.to.write_with(|out| match is_json {
        true => totals.write_json(out),
        false => totals.write_table(output.to.screen(), out),
    })?;
    Ok(ExitCode::SUCCESS)
}
