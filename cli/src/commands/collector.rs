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
        let (scheme, address) = (collector.scheme(), collector.address());
        tracing::info!("listening on {scheme}://{address} with data in {data_dir:?}");
        collector.serve(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}
