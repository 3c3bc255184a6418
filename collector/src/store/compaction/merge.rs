//! The job that rewrites some blocks of one partition against its dictionary.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use pilotlight_compact::{Compacted, DAY, Dictionary, Extent, KnownStacks, Merger, Outline, Tier};
use pilotlight_profile::BlockError;
use pilotlight_profile::meter::OverBudget;

use super::known::Remembered;
use super::{CLAIM, Worker, describe, is_over_budget, new_id, plan, within};
use crate::store::catalog::{BlockRow, Change, DictionaryRow};
use crate::store::{
    BlockRange, DictionaryId, ObjectId, PartitionId, ReadError, Result, Store, StoreError,
};

/// A dictionary is read whole, and gathers stacks that never recur. So it is closed at this age.
const OPEN_FOR: i64 = 7 * DAY;

/// How to store a dictionary that has grown.
struct Growth {
    /// Whether `bytes` are all of it, or else all that follows its base.
    is_base: bool,
    bytes: Vec<u8>,
}

impl Store {
    /// Merges some blocks of the partition that has waited longest. False if none is due.
    pub(in crate::store) async fn merge_blocks(&self, worker: &Worker, now: i64) -> Result<bool> {
        let Some(partition) = self.catalog.claim_partition(now, now + CLAIM).await? else {
            return Ok(false);
        };
        let reading = self.begin_reading();
        let mut blocks = self.catalog.blocks_of(partition).await?;
        let max_bytes = worker.sizes.merged_bytes();
        if let Some(inputs) = plan::blocks_to_merge(&blocks, max_bytes, now) {
            let mut count = inputs.len();
            while let Some(fewer) =
                self.merge(worker, partition, inputs[..count].to_vec(), now).await?
            {
                count = fewer;
            }
            blocks = self.catalog.blocks_of(partition).await?;
        }
        drop(reading);
        // With more to do, the partition goes to the back of the queue.
        let next = plan::blocks_to_merge(&blocks, max_bytes, now).map(|inputs| inputs[0].id);
        let due = |block: &BlockRow| {
            let time = if next == Some(block.id) { now } else { plan::due_time(block, now) };
            (time != block.due_at).then_some((block.id, time))
        };
        self.catalog.schedule(blocks.iter().filter_map(due).collect()).await?;
        Ok(true)
    }

    /// If the inputs do not fit in memory, it stores nothing and gives how many of them to try.
    async fn merge(
        &self,
        worker: &Worker,
        partition: PartitionId,
        mut inputs: Vec<BlockRow>,
        now: i64,
    ) -> Result<Option<usize>> {
        let sizes = worker.sizes;
        let rest =
            async |blocks, until| self.catalog.rest_blocks(blocks, until).await.map(|()| None);
        let dictionaries = self.catalog.dictionaries_of(partition).await?.into_iter();
        let shared = inputs.iter().find_map(|block| block.dictionary);
        let sharing =
            inputs.iter().filter_map(|block| block.dictionary.and(Some(block.id))).collect();
        let old = dictionaries
            .filter(|row| shared.map_or(row.open_until > now, |id| id == row.id))
            .max_by_key(|row| row.open_until);
        let (dictionary, base) = match (old, shared) {
            (None, None) => Default::default(),
            // Retention has taken the blocks, or else they are of no use.
            (None, Some(_)) => return rest(sharing, now + 2 * CLAIM).await,
            (Some(row), _) => {
                let parts = self.fetch_dictionary(row.parts()).await;
                let decode = || parts?.decode(Dictionary::default());
                match worker.run(move || within(sizes.job_bytes, decode)).await? {
                    Ok(decoded) => decoded,
                    Err(cause) => {
                        let until = self.put_off(inputs[0].place, &cause, now);
                        if cause.is_lasting() {
                            // The other inputs go on to a new dictionary.
                            self.catalog.close_dictionary(row.id).await?;
                            return rest(sharing, until).await;
                        }
                        return rest(inputs.iter().map(|block| block.id).collect(), until).await;
                    }
                }
            }
        };
        let read = dictionary.extent();

        let mut merger = Merger::new(dictionary, now);
        let mut outlines = self.catalog.outlines(&inputs).await?;
        let reads: Vec<_> = inputs.iter().map(|block| self.read(block.place)).collect();
        let at_once = sizes.reads_at_once(inputs.iter().map(|block| block.place.length));
        let mut reads = stream::iter(reads).buffered(at_once);
        let mut taken = 0;
        while let Some(&block) = inputs.get(taken) {
            let adds_stacks = block.dictionary.is_none();
            if taken > 0 && adds_stacks && merger.dictionary_bytes() > sizes.full_dictionary() {
                break;
            }
            let bytes = reads.next().await;
            let (Some(bytes), Some(outline)) = (bytes, outlines.remove(&block.id)) else {
                return Ok(None);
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
            let gains_alone = first.rests_until > 0 || first.tier < Tier::at(first.first_time, now);
            merger = match worker.run(add).await? {
                Ok(merger) => merger,
                Err(cause)
                    if is_over_budget(&cause) && (taken > 1 || taken == 1 && gains_alone) =>
                {
                    return Ok(Some(taken));
                }
                Err(cause) => {
                    if let Some(row) = old.filter(|_| is_over_budget(&cause) && adds_stacks) {
                        // It may fit with a dictionary that starts empty.
                        self.catalog.close_dictionary(row.id).await?;
                        return Ok(Some(1));
                    }
                    let until = self.put_off(block.place, &cause, now);
                    return rest(vec![block.id], until).await;
                }
            };
            taken += 1;
        }
        drop(reads);
        inputs.truncate(taken);

        // Blocks that only grow coarser say nothing of whether more samples will come.
        let is_live = inputs.iter().any(|block| block.rests_until > 0);
        let finish = move || {
            let (blocks, dictionary) = merger.finish()?;
            let is_full = dictionary.memory_bytes() > sizes.full_dictionary();
            let has_grown = old.is_none() || dictionary.extent() != read;
            let growth = has_grown.then(|| growth(&dictionary, old, base)).transpose()?;
            let known = is_live.then(|| KnownStacks::new(&dictionary));
            Ok::<_, BlockError>((blocks, growth, is_full, known))
        };
        let finished = worker.run(finish).await?;
        let (blocks, growth, is_full, known) =
            finished.map_err(|e| StoreError::Compaction(e.to_string()))?;

        let mut objects = Vec::new();
        let new = store_dictionary(old, growth, partition, now, &mut objects);
        let new = DictionaryRow { open_until: if is_full { 0 } else { new.open_until }, ..new };
        let adds = inputs.iter().any(|block| block.dictionary.is_none());
        let mut change = Change { old_blocks: inputs, ..Change::default() };
        change.dictionary = adds.then_some((old, new));
        add_blocks(&mut change, blocks, &new, now, &mut objects);
        if self.publish(objects, &change, now).await?
            && let Some(stacks) = known.filter(|_| new.open_until > now)
        {
            let known = Remembered { dictionary: new.id, stacks: Arc::new(stacks), since: now };
            worker.known.lock().learn(partition, known);
        }
        Ok(None)
    }
}

type Objects = Vec<(ObjectId, Vec<Bytes>)>;

/// The base is rewritten only when the tail has grown to a fair part of it.
fn growth(
    dictionary: &Dictionary,
    old: Option<DictionaryRow>,
    base: Extent,
) -> Result<Growth, BlockError> {
    let is_base = old.is_none_or(|row| row.tail.is_some_and(|t| t.length > row.base.length / 4));
    let bytes = dictionary.encode(if is_base { Extent::default() } else { base })?;
    Ok(Growth { is_base, bytes })
}

fn store_dictionary(
    old: Option<DictionaryRow>,
    growth: Option<Growth>,
    partition: PartitionId,
    now: i64,
    objects: &mut Objects,
) -> DictionaryRow {
    let object = ObjectId::compacted(ObjectId::new_number());
    let length = growth.as_ref().map_or(0, |growth| growth.bytes.len() as u64);
    let part = BlockRange { object, offset: 0, length };
    let id = DictionaryId(new_id());
    let open_until = now + OPEN_FOR;
    let row = old.unwrap_or(DictionaryRow { id, partition, open_until, base: part, tail: None });
    let Some(Growth { is_base, bytes }) = growth else { return row };
    objects.push((object, vec![bytes.into()]));
    if is_base {
        DictionaryRow { base: part, tail: None, ..row }
    } else {
        DictionaryRow { tail: Some(part), ..row }
    }
}

/// Gives each block an object of its own, since each is rewritten or deleted in its own time.
fn add_blocks(
    change: &mut Change,
    blocks: Vec<Compacted>,
    dictionary: &DictionaryRow,
    now: i64,
    objects: &mut Objects,
) {
    // Counting up keeps the many blocks of a late batch from drawing the same number.
    for (block, number) in blocks.into_iter().zip(ObjectId::new_number()..) {
        let owner = (dictionary.partition, Some(dictionary.id));
        let object = ObjectId::compacted(number);
        let (block, bytes) = describe(block, owner, (object, 0), now);
        change.new_blocks.push(block);
        objects.push((object, vec![bytes]));
    }
}
