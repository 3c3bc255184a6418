//! `pilotlight agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use pilotlight_agent::{Agent, Config, StatusServer};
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
    let status_server = args.agent.status_server();
    let collector = match args.max_stream_age {
        Some(age) => args.client.by_url().with_max_stream_age(age),
        None => args.client.by_url(),
    };
    let config = args.agent.config(collector);
    runtime::on_this_thread(async {
        let shutdown = runtime::shutdown_token()?;
        start(config, status_server, &mut Registry::default()).await?.run(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Starts an agent whose metrics are served by `status_server`, or else go into `shared`.
pub(crate) async fn start(
    config: Config,
    status_server: Option<(SocketAddr, Option<PathBuf>)>,
    shared: &mut Registry,
) -> Result<Agent> {
    let Some((address, token_file)) = status_server else {
        return Ok(Agent::start(config, shared).await?);
    };
    let server = StatusServer::bind(address, token_file).await?;
    let mut registry = Registry::default();
    let agent = Agent::start(config, &mut registry).await?;
    server.serve(&agent, registry);
    Ok(agent)
}
