//! `pilotlight mcp`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_client::cluster::Role;
use pilotlight_collector::serve_mcp;

use crate::flags::client::UserFlags;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    client: UserFlags,
}

pub(crate) fn run(Args { client }: Args) -> Result<ExitCode> {
    runtime::on_this_thread(async { Ok(serve_mcp(client.collector(Role::Read).await?).await?) })?;
    Ok(ExitCode::SUCCESS)
}
