//! `pilotlight up`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::Agent;
use tokio_util::sync::CancellationToken;

use crate::agent_flags::AgentFlags;
use crate::flags::CollectorFlags;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten, next_help_heading = "Collector")]
    collector: CollectorFlags,
    #[command(flatten, next_help_heading = "Agent")]
    agent: AgentFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    Agent::check_privileges()?;
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let (mut collector, _) = args.collector.bind().await?;
        let url = format!("{}://{}", collector.scheme(), reachable(collector.address()));
        let metrics_listen = args.agent.metrics_listen;
        let mut config = args.agent.config(collector.for_own_agent());
        (config.discovery.host, config.discovery.host_without_containerd) = (true, true);
        let agent = super::agent::start(config, metrics_listen, collector.registry_mut()).await?;
        tracing::info!("open {url} for the flame graphs; Ctrl-C stops");

        // The collector outlives the agent, to take its last batch.
        let agent_done = CancellationToken::new();
        let sampling = async {
            let _done = agent_done.clone().drop_guard();
            anyhow::Ok(agent.run(shutdown).await?)
        };
        tokio::try_join!(sampling, async { Ok(collector.serve(agent_done.clone()).await?) })?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Where to reach a server on this machine that listens on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}
