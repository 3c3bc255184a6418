//! `pilotlight query`.

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Reading, Selector};
use pilotlight_proto::v1::MergeProfileRequest;

use crate::flags::client::UserFlags;
use crate::output::{self, OutputFlags};
use crate::{input, runtime};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A profile type and label matchers, like 'cpu{namespace="shop", pod=~"web-.*"}'
    #[arg(default_value = "cpu")]
    selector: String,
    /// The start: a duration ago, now, RFC 3339 or Unix seconds
    #[arg(long, env = "PILOTLIGHT_FROM", value_name = "TIME", default_value = "15m")]
    from: String,
    /// The end, written like --from
    #[arg(long, env = "PILOTLIGHT_TO", value_name = "TIME", default_value = "now")]
    to: String,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    // A slip is reported even with no collector. The collector reads the times by its own clock.
    args.selector.parse::<Selector>()?;
    TimeRange::parse(&args.from, &args.to, Timestamp::now())?;
    let output = args.output.check()?;

    let request = MergeProfileRequest {
        query: args.selector.clone(),
        from: args.from,
        to: args.to,
        without_sample_labels: !output.format.has_sample_labels(),
    };
    let answer = args.client.ask(async |mut client| client.merge_profile(request).await);
    let answer = runtime::on_this_thread(answer)?;
    let mut profile = input::of_answer(&answer.block)?;
    if let Some(reading) = answer.reading {
        profile.set_reading(Reading::from_message(reading, args.selector));
    }
    answer.warnings.iter().for_each(|warning| output::note(warning));
    output.write(&profile, &answer.warnings)?;
    Ok(ExitCode::SUCCESS)
}
