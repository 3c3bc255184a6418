//! `pilotlight collector`.

use std::process::ExitCode;

use anyhow::Result;
use pilotlight_collector::Collector;

use crate::flags::CollectorFlags;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    collector: CollectorFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let config = args.collector.config()?;
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let data_dir = config.data_dir.clone();
        let collector = Collector::bind(config).await?;
        tracing::info!("listening on http://{} with data in {data_dir:?}", collector.address());
        collector.serve(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}
