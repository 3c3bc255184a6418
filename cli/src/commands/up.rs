//! `pilotlight up`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use pilotlight_agent::Agent;
use tokio_util::sync::CancellationToken;

use crate::flags::agent::AgentFlags;
use crate::flags::collector::CollectorFlags;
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
    crate::allocator::return_freed_memory();
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let is_private = args.collector.leaves_access_unsaid();
        let (mut collector, _) = args.collector.bind().await?;
        if is_private {
            collector.admit_only(&owners());
        }
        let url = format!("{}://{}", collector.scheme(), reachable(collector.address()));
        let mut config = args.agent.config(collector.for_own_agent());
        (config.discovery.host, config.discovery.host_without_runtime) = (true, true);
        let agent = Agent::start(config, collector.registry_mut()).await?;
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

/// The IDs of root and of whoever started this process, through sudo or not.
fn owners() -> Vec<u32> {
    let before_sudo = std::env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
    [0, rustix::process::getuid().as_raw()].into_iter().chain(before_sudo).collect()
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
