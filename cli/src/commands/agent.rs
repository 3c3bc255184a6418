//! `pilotlight agent`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use pilotlight_agent::Agent;
use prometheus_client::registry::Registry;

use crate::flags::agent::AgentFlags;
use crate::flags::client::ConnectionFlags;
use crate::flags::values::positive_duration;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ConnectionFlags,
    #[command(flatten)]
    agent: AgentFlags,
    /// Connect anew within this time, so that a load balancer spreads agents over all collectors [default: 10m]
    #[arg(long, env = "PILOTLIGHT_MAX_STREAM_AGE", value_name = "DURATION", value_parser = positive_duration)]
    max_stream_age: Option<Duration>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let collector = match args.max_stream_age {
        Some(age) => args.client.by_url().with_max_stream_age(age),
        None => args.client.by_url(),
    };
    let config = args.agent.config(collector);
    runtime::on_this_thread(async {
        let shutdown = runtime::shutdown_token()?;
        Agent::start(config, &mut Registry::default()).await?.run(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}
