//! `pilotlight collector`.

use std::process::ExitCode;

use anyhow::Result;

use crate::flags::CollectorFlags;
use crate::runtime;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    collector: CollectorFlags,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    keep_freed_memory();
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let (collector, place) = args.collector.bind().await?;
        let (scheme, address) = (collector.scheme(), collector.address());
        tracing::info!("listening on {scheme}://{address} with data in {place:?}");
        collector.serve(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Each batch is decoded into some megabytes, which glibc would map and unmap every time. It stops
/// that for blocks up to the size of the largest that has been freed.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));
}
