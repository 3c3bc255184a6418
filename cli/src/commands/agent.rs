//! `pilotlight agent`.

use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::{Agent, Config, StatusServer};
use prometheus_client::registry::Registry;

use crate::agent_flags::AgentFlags;
use crate::flags::ClientFlags;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten)]
    agent: AgentFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let metrics_listen = args.agent.metrics_listen;
    let config = args.agent.config(args.client.collector);
    runtime::on_this_thread(async {
        let shutdown = runtime::shutdown_token()?;
        start(config, metrics_listen, &mut Registry::default()).await?.run(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Starts an agent whose metrics are served at `metrics_listen`, or else go into `shared`.
pub(crate) async fn start(
    config: Config,
    metrics_listen: Option<SocketAddr>,
    shared: &mut Registry,
) -> Result<Agent> {
    let Some(address) = metrics_listen else { return Ok(Agent::start(config, shared).await?) };
    let (server, mut registry) = (StatusServer::bind(address).await?, Registry::default());
    let agent = Agent::start(config, &mut registry).await?;
    server.serve(&agent, registry);
    Ok(agent)
}
