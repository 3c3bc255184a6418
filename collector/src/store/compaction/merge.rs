//! The job that rewrites some blocks of each of a few partitions against their dictionaries.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use pilotlight_compact::{
    Dictionary, Extent, KnownStacks, Merged, Merger, Outline, StoredDictionary, Tier,
};
use pilotlight_profile::BlockError;
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::time::timestamp;

use super::pack::{Growth, Rewritten, is_short_lived, lay_out};
use super::{CLAIM, Worker, is_over_budget, new_id, plan, within};
use crate::mutex::Mutex;
use crate::store::catalog::{BlockRow, Change, DictionaryRow};
use crate::store::{DictionaryId, PartitionId, ReadError, Result, Store, StoreError};

/// A job takes no further partition after this long, so that segments have their turn again.
const LONGEST_JOB: Duration = Duration::from_secs(2);

/// How a try to merge some blocks has ended.
enum Try {
    Done(Box<Rewritten>, Option<KnownStacks>),
    /// They do not fit in memory. So many of them may.
    Fewer(usize),
    /// They have gone, or are put off.
    Left,
}

/// The partitions that one job has, which this collector's other workers leave alone.
struct Taken<'a> {
    of_all_workers: &'a Mutex<BTreeSet<PartitionId>>,
    own: Vec<PartitionId>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.of_all_workers.lock().retain(|partition| !self.own.contains(partition));
    }
}

impl Store {
    /// Merges some blocks of the partitions that have waited longest. False if none is due.
    pub(in crate::store) async fn merge_blocks(&self, worker: &Worker, now: i64) -> Result<bool> {
        let max_bytes = worker.sizes.merged_bytes();
        let mut taken = Taken { of_all_workers: &self.merging, own: Vec::new() };
        let (mut all, mut known, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (reading, started) = (self.begin_reading(), Instant::now());
        while bytes < worker.sizes.enough_to_write() && started.elapsed() < LONGEST_JOB {
            let busy = self.merging.lock().clone();
            let Some(partition) = self.catalog.claim_partition(&busy, now, now + CLAIM).await?
            else {
                break;
            };
            if !self.merging.lock().insert(partition) {
                continue;
            }
            taken.own.push(partition);
            let blocks = self.without_old_spans(partition, now).await?;
            let Some(inputs) = plan::blocks_to_merge(&blocks, max_bytes, now) else { continue };
            let mut tried = Try::Fewer(inputs.len());
            while let Try::Fewer(count) = tried {
                tried = self.merge(worker, partition, inputs[..count].to_vec(), now).await?;
            }
            if let Try::Done(rewritten, stacks) = tried {
                bytes +=
                    rewritten.stored_bytes() + stacks.as_ref().map_or(0, KnownStacks::memory_bytes);
                known.push((partition, rewritten.is_full, stacks));
                all.push(*rewritten);
            }
        }
        if !all.is_empty() && self.publish(|| lay_out(all, now), now).await? {
            let (mut cache, overgrown) = (self.known.lock(), self.overgrown.lock());
            for (partition, is_full, stacks) in known {
                match stacks {
                    // A dictionary cannot be pruned while segments have its keys.
                    Some(stacks) if overgrown.iter().all(|(other, _)| *other != partition) => {
                        cache.learn(partition, stacks, now);
                    }
                    _ if is_full => cache.forget(partition),
                    _ => {}
                }
            }
        }
        drop(reading);
        self.schedule(&taken.own, max_bytes, now).await?;
        Ok(!taken.own.is_empty())
    }

    /// Deletes a partition's spans that are past their time, and gives its other blocks.
    async fn without_old_spans(&self, partition: PartitionId, now: i64) -> Result<Vec<BlockRow>> {
        let blocks = self.catalog.blocks_of(partition).await?.into_iter();
        let (old_blocks, others): (Vec<_>, _) =
            blocks.partition(|block| plan::expiry(block).is_some_and(|time| time <= now));
        if !old_blocks.is_empty() {
            self.catalog.apply(&Change { old_blocks, ..Change::default() }, timestamp(now)).await?;
        }
        Ok(others)
    }

    /// Says when each block is next due. A partition with more to do goes to the back of the queue.
    async fn schedule(&self, partitions: &[PartitionId], max_bytes: u64, now: i64) -> Result<()> {
        let mut times = Vec::new();
        for &partition in partitions {
            let blocks = self.catalog.blocks_of(partition).await?;
            let next = plan::blocks_to_merge(&blocks, max_bytes, now).map(|inputs| inputs[0].id);
            times.extend(blocks.iter().filter_map(|block| {
                let time = if next == Some(block.id) { now } else { plan::due_time(block, now) };
                (time != block.due_at).then_some((block.id, time))
            }));
        }
        self.catalog.schedule(times).await
    }

    async fn merge(
        &self,
        worker: &Worker,
        partition: PartitionId,
        mut inputs: Vec<BlockRow>,
        now: i64,
    ) -> Result<Try> {
        let sizes = worker.sizes;
        let rest = async |blocks: &[BlockRow], until| {
            let ids = blocks.iter().map(|block| block.id).collect();
            self.catalog.rest_blocks(ids, until).await.map(|()| Try::Left)
        };
        let dictionaries = self.catalog.dictionaries_of(partition).await?.into_iter();
        let shared = inputs.iter().find_map(|block| block.dictionary);
        let sharing =
            Vec::from_iter(inputs.iter().copied().filter(|block| block.dictionary.is_some()));
        let old = dictionaries
            .filter(|row| shared.map_or(row.open_until > now, |id| id == row.id))
            .max_by_key(|row| row.open_until);
        let is_open = old.is_none_or(|row| row.open_until > now);
        if !is_open {
            inputs.clone_from(&sharing);
        }
        let parts = match (old, shared) {
            (None, None) => None,
            // Retention has taken the blocks, or else they are of no use.
            (None, Some(_)) => return rest(&sharing, now + 2 * CLAIM).await,
            (Some(row), _) => Some(self.fetch_dictionary(row.parts()).await),
        };
        let open = move || {
            let (stored, base) = match parts {
                Some(parts) => parts?.open()?,
                None => (StoredDictionary::default(), Extent::default()),
            };
            Ok::<_, ReadError>((Merger::new(stored, now)?, base))
        };
        let (mut merger, base) = match worker.run(move || within(sizes.job_bytes, open)).await? {
            Ok(opened) => opened,
            Err(cause) => {
                let Some(until) = self.put_off(worker, inputs[0].place, &cause, now) else {
                    return Ok(Try::Left);
                };
                let Some(row) = old.filter(|_| cause.is_lasting()) else {
                    return rest(&inputs, until).await;
                };
                // The other inputs go on to a new dictionary.
                self.close_dictionary(row).await?;
                return rest(&sharing, until).await;
            }
        };
        let read = merger.dictionary().extent();

        let mut outlines = self.catalog.outlines(&inputs).await?;
        let reads: Vec<_> = inputs.iter().map(|block| self.read(block.place)).collect();
        let at_once = sizes.reads_at_once(inputs.iter().map(|block| block.place.length));
        let mut reads = stream::iter(reads).buffered(at_once);
        let mut taken = 0;
        while let Some(&block) = inputs.get(taken) {
            let adds_stacks = block.dictionary.is_none();
            let is_full = merger.dictionary().memory_bytes() > sizes.full_dictionary();
            if taken > 0 && adds_stacks && is_full {
                break;
            }
            let bytes = reads.next().await;
            let (Some(bytes), Some(outline)) = (bytes, outlines.remove(&block.id)) else {
                return Ok(Try::Left);
            };
            let add = move || {
                let outline = Outline::decode(&outline)?;
                let bytes = bytes?;
                let room = sizes.job_bytes.saturating_sub(merger.peak_bytes() / 2);
                within(room, || merger.add(block.tier, &outline, &bytes))?;
                if merger.peak_bytes() > sizes.job_bytes {
                    return Err(BlockError::from(OverBudget).into());
                }
                Ok::<_, ReadError>(merger)
            };
            // One that is neither new nor too fine would be written again as it is, for ever.
            let first = inputs[0];
            let gains_alone =
                first.rests_until > 0 || first.tier < first.tier.aged(first.first_time, now);
            merger = match worker.run(add).await? {
                Ok(merger) => merger,
                Err(cause)
                    if is_over_budget(&cause) && (taken > 1 || taken == 1 && gains_alone) =>
                {
                    return Ok(Try::Fewer(taken));
                }
                // Spans are never made coarser, so those that are too many to join stay apart.
                Err(cause) if is_over_budget(&cause) && taken == 1 && block.tier == Tier::Spans => {
                    return rest(&[block], plan::expiry(&block).unwrap_or(now)).await;
                }
                Err(cause) => {
                    if let Some(row) = old.filter(|_| is_over_budget(&cause) && adds_stacks) {
                        // It may fit with a dictionary that starts empty.
                        self.close_dictionary(row).await?;
                        return Ok(Try::Fewer(1));
                    }
                    return match self.put_off(worker, block.place, &cause, now) {
                        Some(until) => rest(&[block], until).await,
                        None => Ok(Try::Left),
                    };
                }
            };
            taken += 1;
        }
        drop(reads);
        inputs.truncate(taken);

        let id = old.map_or_else(|| DictionaryId(new_id()), |row| row.id);
        // Blocks that only grow coarser say nothing of whether more samples will come.
        let is_live = is_open && inputs.iter().any(|block| block.rests_until > 0);
        let (before, room) = {
            let cache = self.known.lock();
            (cache.get(partition), cache.room(partition))
        };
        let finish = move || {
            let Merged { blocks, dictionary, used } = merger.finish()?;
            let is_full = is_open && dictionary.memory_bytes() > sizes.full_dictionary();
            let leaves_pack =
                old.is_some_and(|row| row.tail_is_packed) && !blocks.iter().any(is_short_lived);
            let is_written = old.is_none() || dictionary.extent() != read || leaves_pack;
            let growth = is_written.then(|| growth(&dictionary, old, base)).transpose()?;
            let known = (is_live && !is_full)
                .then(|| KnownStacks::new(id.0, &dictionary, &used, before.as_deref(), room));
            let rewritten =
                Rewritten { partition, inputs, blocks, dictionary: id, old, growth, is_full };
            Ok::<_, BlockError>(Try::Done(rewritten.into(), known))
        };
        worker.run(finish).await?.map_err(|error| StoreError::Compaction(error.to_string()))
    }

    pub(super) async fn close_dictionary(&self, row: DictionaryRow) -> Result<()> {
        self.known.lock().forget(row.partition);
        self.catalog.close_dictionary(row.id).await
    }
}

/// The base is rewritten only when the tail has grown to a fair part of it.
fn growth(
    dictionary: &Dictionary,
    old: Option<DictionaryRow>,
    base: Extent,
) -> Result<Growth, BlockError> {
    let is_base = old.is_none_or(|row| row.tail.is_some_and(|t| t.length > row.base.length / 2));
    let bytes = dictionary.encode(if is_base { Extent::default() } else { base })?;
    Ok(Growth { is_base, bytes })
}
