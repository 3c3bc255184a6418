//! `pilotlight collector`.

use std::process::ExitCode;

use anyhow::Result;

use crate::flags::collector::CollectorFlags;
use crate::{allocator, runtime};

pub(crate) fn run(flags: CollectorFlags) -> Result<ExitCode> {
    allocator::return_freed_memory();
    runtime::on_all_cpus(async {
        let shutdown = runtime::shutdown_token()?;
        let (collector, place) = flags.bind().await?;
        let (scheme, address) = (collector.scheme(), collector.address());
        tracing::info!("listening on {scheme}://{address} with data in {place:?}");
        collector.serve(shutdown).await?;
        Ok(ExitCode::SUCCESS)
    })
}
