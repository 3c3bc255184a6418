//! `pilotlight query`.

mod throttling;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use pilotlight_profile::waits::OFFCPU;
use pilotlight_proto::v1::{GetThrottlingRequest, MergeProfileRequest, TotalByLabelsRequest};
use pilotlight_report::{Format, LabelTotals};

use crate::flags::client::UserFlags;
use crate::flags::selection::{Selection, SelectionFlags};
use crate::function::FunctionFlags;
use crate::output::{self, OutputFlags};
use crate::{input, runtime};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: SelectionFlags,
    /// Give totals by these labels, such as thread, endpoint or pod, in place of stacks
    #[arg(
        long,
        env = "PILOTLIGHT_BY",
        value_name = "LABEL,…",
        value_delimiter = ',',
        conflicts_with = "function"
    )]
    by: Vec<String>,
    /// The number of rows of top or --by [default: 20 on a terminal; else all, or 100 for --by]
    #[arg(long, env = "PILOTLIGHT_QUERY_LIMIT", value_name = "N", conflicts_with = "throttling", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Give CPU limits, throttling, pressure and neighbours, in place of stacks
    #[arg(long, env = "PILOTLIGHT_THROTTLING", conflicts_with_all = ["by", "function"], value_parser = clap::builder::BoolishValueParser::new())]
    throttling: bool,
    #[command(flatten)]
    function: FunctionFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let selection = args.selection.check(&args.client)?;
    let Selection { type_name, query, from, to } = selection.clone();
    let throttling = GetThrottlingRequest { query, from, to };
    if args.throttling {
        return write_throttling(args, throttling);
    }
    let throttling = ["cpu", OFFCPU].contains(&&*type_name).then_some(throttling);
    if !args.by.is_empty() {
        return total_by_labels(args, selection, throttling);
    }
    let (function, output) = args.function.check(args.output, args.limit)?;

    let shows_waits = output.format == Format::Top && type_name == OFFCPU;
    let request = MergeProfileRequest {
        query: selection.query.clone(),
        from: selection.from,
        to: selection.to,
        without_sample_labels: !output.format.has_sample_labels() && !shows_waits,
    };
    if let Some(function) = function {
        let request = MergeProfileRequest { without_sample_labels: true, ..request };
        return function.query(&args.client, request, &output).map(|()| ExitCode::SUCCESS);
    }
    let answer = args.client.ask(async |mut client| {
        let answer = client.merge_profile(request).await?;
        throttling::note(&mut client, throttling).await;
        Ok(answer)
    });
    let (profile, warnings) = input::of_merge(runtime::on_this_thread(answer)?, selection.query)?;
    warnings.iter().for_each(|warning| output::note(warning));
    output.write(&profile, &warnings)?;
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

fn total_by_labels(
    args: Args,
    selection: Selection,
    throttling: Option<GetThrottlingRequest>,
) -> Result<ExitCode> {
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
        query: selection.query,
        from: selection.from,
        to: selection.to,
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
