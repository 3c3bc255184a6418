//! What the same hour of the large workload takes in each tier, and as pprof files.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use crate::fleet::{Fleet, LARGE, PODS};
use crate::history::{DAY, Detail, HOUR, MINUTE};
use crate::in_parallel;
use crate::merge::pprof_file;
use crate::subject::Subject;

/// Minutes that are written as pprof files, to stand for all 60.
const PPROF_MINUTES: usize = 2;

pub(crate) fn run(binary: &Path, fleet: &Fleet) -> Result<()> {
    let detail = Detail::draw(fleet, [LARGE, 0], PODS, 60)?;
    let samples = detail.samples() as f64;
    let written = in_parallel(PPROF_MINUTES, |minute| {
        let block = Detail::minute(fleet, [LARGE, 0], PODS, minute);
        let sizes = (0..block.slices.len()).map(|slice| Ok(pprof_file(&block, slice)?.len()));
        sizes.sum::<Result<usize>>()
    })?;
    let pprof = (written.iter().sum::<usize>() * 60 / PPROF_MINUTES) as f64;

    // Each age has a store of its own. They wait for compaction side by side.
    let mut stores = Vec::new();
    for (name, age, unit) in
        [("0", MINUTE, MINUTE), ("6 hours", 6 * HOUR, HOUR), ("9 days", 9 * DAY, HOUR)]
    {
        eprintln!("store-bench: loading an hour of age {name}");
        let subject = Subject::start(binary)?;
        detail.load(&subject, (Timestamp::now().as_second() - age) / unit * unit - HOUR)?;
        stores.push((name, subject));
    }
    println!("\n## Disk, in bytes a sample\n");
    println!(
        "An hour of the large workload: {PODS} pods and {samples} samples. As gzipped 10 s pprof \
         files it takes {:.2}. Here one hour bears all of its dictionary, which later hours would share.\n",
        pprof / samples
    );
    println!(
        "| the hour's age | blocks | dictionaries | catalog | pprof files ÷ all |\n|---|--:|--:|--:|--:|"
    );
    let mut sizes = Vec::new();
    for (name, mut subject) in stores {
        subject.settle()?;
        let tiers = subject.tiers()?;
        let stacks = tiers.get("stacks").copied().unwrap_or(0);
        let all = [tiers.values().sum::<u64>() - stacks, stacks, subject.catalog_bytes()?];
        let all @ [blocks, stacks, catalog] = all.map(|bytes| bytes as f64 / samples);
        let ratio = pprof / samples / all.iter().sum::<f64>();
        println!("| {name} | {blocks:.3} | {stacks:.3} | {catalog:.3} | {ratio:.0} |");
        sizes.push(all);
    }
    if let [_, [fine, stacks, catalog], [coarse, ..]] = sizes[..] {
        let mean = (7.0 * fine + 23.0 * coarse) / 30.0 + stacks / 24.0 + catalog;
        println!("\nOver 30 days, with a new dictionary each day: {mean:.2}.");
    }
    Ok(())
}
