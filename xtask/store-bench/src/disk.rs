//! What the same hour of the large workload takes in each tier, and as pprof files.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use crate::fleet::{BATCH_SAMPLES, Fleet, LARGE, PODS};
use crate::history::{DAY, Detail, HOUR, MINUTE};
use crate::merge::pprof_file;
use crate::subject::Subject;
use crate::{in_parallel, ingest};

/// Minutes that are written as pprof files, to stand for all 60.
const PPROF_MINUTES: usize = 2;

pub(crate) fn run(binary: &Path, fleet: &Fleet) -> Result<()> {
    let detail = Detail::draw(fleet, LARGE, PODS, 60)?;
    let samples = detail.samples() as f64;
    let written = in_parallel(PPROF_MINUTES, |minute| {
        let block = Detail::minute(fleet, LARGE, PODS, minute);
        let sizes = (0..block.slices.len()).map(|slice| Ok(pprof_file(&block, slice)?.len()));
        sizes.sum::<Result<usize>>()
    })?;
    let pprof = (written.iter().sum::<usize>() * 60 / PPROF_MINUTES) as f64;
    let now = Timestamp::now().as_second();
    let places = ingest::labels(fleet, 0, now).into_iter().map(|labels| (labels, now - 10, now));
    let raw = ingest::node_batch(fleet, 0, 0)?.placed(places)?.len() as f64 / BATCH_SAMPLES as f64;

    // Each age has a store of its own. They wait for compaction side by side.
    let mut stores = Vec::new();
    for (name, age, unit) in
        [("5 days", 5 * DAY, HOUR), ("6 hours", 6 * HOUR, HOUR), ("0", 0, MINUTE)]
    {
        eprintln!("store-bench: loading an hour of age {name}");
        let subject = Subject::start(binary)?;
        detail.load(&subject, (Timestamp::now().as_second() - age) / unit * unit - HOUR)?;
        stores.push((name, subject));
    }
    println!("\n## Disk, in bytes a sample\n");
    println!(
        "An hour of the large workload: {PODS} pods and {samples} samples. As gzipped 10 s pprof \
         files it takes {:.2}, and a node's batch, which is the raw tier, takes {raw:.2}. Here \
         one hour bears all of the `stacks` tier, which later hours would share.\n",
        pprof / samples
    );
    println!(
        "| the hour's age | raw | 10s | 1m | 1h | stacks | all objects | catalog | pprof files ÷ all \
         |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for (name, subject) in stores {
        subject.settle()?;
        let tiers = subject.tiers()?;
        let bytes = |tier| tiers.get(tier).copied().unwrap_or(0) as f64;
        let cells = ["raw", "10s", "1m", "1h", "stacks"]
            .map(|tier| format!("{:.3}", bytes(tier) / samples));
        let objects = tiers.values().sum::<u64>() as f64;
        let catalog = subject.catalog_bytes()? as f64;
        println!(
            "| {name} | {} | {:.3} | {:.3} | {:.0} |",
            cells.join(" | "),
            objects / samples,
            catalog / samples,
            pprof / (objects + catalog)
        );
    }
    Ok(())
}
