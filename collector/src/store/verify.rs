//! Reads all that the catalog lists, and says what is wrong with it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use pilotlight_compact::{Costliest, Outline, Tier, inflate};
use pilotlight_profile::{Block, BlockError};
use serde::Serialize;
use tokio::task::spawn_blocking;

use super::{Backends, BlockRange, ListedBlock, Orphans, ReadError, Result, Store};
use crate::rights::Namespaces;

const ALL_TIME: std::ops::Range<i64> = -i64::MAX..i64::MAX;
const TIERS: [&str; 8] = ["raw", "10s", "1m", "1h", "stacks", "captures", "spans", "symbols"];
const RAW: usize = 0;
const STACKS: usize = 4;
const CAPTURES: usize = 5;
const SYMBOLS: usize = 7;

fn position(tier: Tier) -> usize {
    match tier {
        Tier::Recent | Tier::Joined => 1,
        Tier::Minutes => 2,
        Tier::Hours => 3,
        Tier::Spans => 6,
    }
}

/// What a store holds, and what is wrong with it.
#[derive(Debug, Serialize)]
pub struct Verification {
    pub tiers: Vec<TierSize>,
    pub problems: Vec<String>,
    pub orphans: Orphans,
}

#[derive(Debug, Serialize)]
pub struct TierSize {
    /// `raw`, a resolution, `stacks` for the dictionaries that blocks share, `captures`, `spans`
    /// for the second copy of samples that have IDs, or `symbols` for debug files.
    pub name: &'static str,
    /// With what the catalog keeps of its blocks.
    pub bytes: u64,
    /// Of the types that add up over time.
    pub samples: u64,
}

/// Changes nothing, and may run beside collectors. With PostgreSQL, `data_dir` is not used.
pub async fn verify(data_dir: &Path, backends: &Backends) -> Result<Verification> {
    Store::inspect(data_dir, backends).await?.verify().await
}

impl Verification {
    fn count(&mut self, tier: usize, bytes: u64, samples: u64) {
        let tier = &mut self.tiers[tier];
        tier.bytes += bytes;
        tier.samples = tier.samples.saturating_add(samples);
    }
}

impl Store {
    pub(super) async fn verify(&self) -> Result<Verification> {
        let tiers = TIERS.map(|name| TierSize { name, bytes: 0, samples: 0 }).into();
        let orphans = self.count_orphans().await?;
        let mut report = Verification { tiers, problems: Vec::new(), orphans };
        // The sum of each raw block's slices, as the catalog has them.
        let mut raw = BTreeMap::<BlockRange, u128>::new();
        let mut faults = Vec::new();
        let partitions = self.catalog.view(&Namespaces::All).await?.all_partitions().await?;
        for partition in partitions {
            let mut view = self.catalog.view(&Namespaces::All).await?;
            let id = [partition.partition];
            let mut blocks = view.blocks(&id, ALL_TIME, false, true).await?;
            blocks.extend(view.blocks(&id, ALL_TIME, true, true).await?);
            let dictionaries = view.dictionaries(&id).await?;
            for slice in view.slices(&id, ALL_TIME).await? {
                *raw.entry(slice.block).or_default() += slice.total;
            }
            drop(view);
            let mut keys = HashMap::new();
            for row in dictionaries {
                report.count(STACKS, row.bytes(), 0);
                let parts = self.fetch_dictionary(row.parts()).await;
                match blocking(move || Ok(parts?.open()?.0.whole()?)).await {
                    Ok(dictionary) => _ = keys.insert(row.id, dictionary.key_count()),
                    Err(ReadError::Dictionary(object, cause)) => {
                        faults.push((object, format!("the stacks in {object}: {cause}")));
                        keys.insert(row.id, usize::MAX);
                    }
                    Err(cause) => faults.push((row.base.object, cause.to_string())),
                }
            }
            for block in blocks {
                let row = block.row;
                let listed = block.outline.len() + block.costliest.len();
                let keys = row.dictionary.and_then(|id| keys.get(&id).copied()).unwrap_or(0);
                let samples = self.verify_block(block, keys).await.unwrap_or_else(|cause| {
                    faults.push((row.place.object, format!("{}: {cause}", row.place)));
                    0
                });
                let samples = if partition.series.profile_type.is_level() { 0 } else { samples };
                report.count(position(row.tier), row.place.length + listed as u64, samples);
            }
        }
        for (place, total) in raw {
            let samples = self.verify_raw(place, total).await.unwrap_or_else(|cause| {
                faults.push((place.object, format!("{place}: {cause}")));
                0
            });
            report.count(RAW, place.length, samples);
        }
        // Compaction or retention may have taken an object since it was listed.
        for (object, problem) in faults {
            if self.catalog.is_in_use(object).await? {
                report.problems.push(problem);
            }
        }
        let (bytes, problems) = self.verify_results().await?;
        report.count(CAPTURES, bytes, 0);
        report.problems.extend(problems);
        let (bytes, problems) = self.verify_debug_files().await?;
        report.count(SYMBOLS, bytes, 0);
        report.problems.extend(problems);
        Ok(report)
    }

    /// Checks a compacted block against a dictionary of so many keys, and counts its samples.
    async fn verify_block(&self, block: ListedBlock, keys: usize) -> Result<u64, ReadError> {
        let bytes = self.read(block.row.place).await?;
        blocking(move || {
            let outline = Outline::decode(&block.outline)?;
            if let Some(section) = Costliest::section(&block.costliest) {
                Costliest::decode(&inflate(section)?)?;
            } else if outline.functions.is_some() {
                inflate(&block.costliest)?;
            }
            pilotlight_compact::check(&outline, &bytes, keys)?;
            Ok(outline.samples)
        })
        .await
    }

    async fn verify_raw(&self, place: BlockRange, total: u128) -> Result<u64, ReadError> {
        let bytes = self.read(place).await?;
        blocking(move || {
            let slices = Block::decode(&bytes)?.slices;
            if slices.iter().map(|slice| slice.total()).sum::<u128>() != total {
                return Err(BlockError::Corrupt("its total is not the catalog's").into());
            }
            let flows = slices.iter().filter(|slice| !slice.series.profile_type.is_level());
            let samples = flows.flat_map(|slice| &slice.samples);
            Ok(samples.fold(0u64, |sum, sample| sum.saturating_add(sample.count)))
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ReadError> + Send + 'static,
) -> Result<T, ReadError> {
    spawn_blocking(work).await.map_err(|_| BlockError::Corrupt("reading it panics"))?
}
