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
    let (config, backends) = args.collector.config()?;
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let place = backends.object_store().map_or_else(|| config.data_dir.clone(), Into::into);
        let collector = Collector::bind_with(config, &backends).await?;
        let (scheme, address) = (collector.scheme(), collector.address());
        tracing::info!("listening on {scheme}://{address} with data in {place:?}");
        collector.serve(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}
