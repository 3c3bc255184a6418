//! The job that turns segments into one object, with blocks for each partition.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use pilotlight_profile::Block;
use pilotlight_profile::compact::Splitter;

use super::{CLAIM, CONCURRENT_REQUESTS, Worker, describe, plan};
use crate::store::catalog::{Change, address};
use crate::store::{BlockRange, ObjectId, ReadError, Store, StoreError};

/// A job takes no further segment once it holds this much.
const ENOUGH_BYTES: usize = 96 << 20;
/// A segment that takes it past this is left as it is.
const MAX_BYTES: usize = 1 << 30;

impl Store {
    /// False if none is due.
    pub(in crate::store) async fn split_segments(
        &self,
        worker: &Worker,
        now: i64,
    ) -> Result<bool, StoreError> {
        let due = plan::segments_to_split(self.catalog.unclaimed_segments(now).await?, now);
        if due.is_empty() {
            return Ok(false);
        }
        let _reading = self.begin_reading();
        let ids: Vec<_> = due.iter().map(|segment| segment.id).collect();
        let blocks = self.catalog.claim_segments(&ids, now, now + CLAIM).await?;
        let segments: Vec<_> = blocks.chunk_by(|a, b| a.object == b.object).collect();
        let mut left: Vec<_> = segments.iter().map(|blocks| blocks[0].object).collect();
        let split = self.split(worker, &segments, &mut left, now).await;
        self.catalog.hold_segments(&left, 0).await?;
        split.map(|()| true)
    }

    /// Takes the segments that it has dealt with out of `left`.
    async fn split(
        &self,
        worker: &Worker,
        segments: &[&[BlockRange]],
        left: &mut Vec<ObjectId>,
        now: i64,
    ) -> Result<(), StoreError> {
        let reads: Vec<_> = segments.iter().map(|blocks| self.read_blocks(blocks)).collect();
        let mut reads = stream::iter(reads).buffered(CONCURRENT_REQUESTS);
        let open = self.catalog.open_dictionaries(now).await?;
        let known = worker.with_memory(move |memory| memory.recall(&open, now)).await?;
        let stacks = known.iter().map(|(&partition, it)| (partition, it.stacks.clone()));
        let (mut splitter, mut taken) = (Splitter::new(stacks.collect()), 0);
        while splitter.memory_bytes() < ENOUGH_BYTES
            && let Some(read) = reads.next().await
        {
            match worker.run(move || add(splitter, read?)).await? {
                Ok(grown) => (splitter, taken) = (grown, taken + 1),
                Err(cause) => {
                    let segment = left.remove(taken);
                    let until = self.put_off(segment, &cause, now);
                    return self.catalog.hold_segments(&[segment], until).await;
                }
            }
        }
        drop(reads);
        if taken == 0 {
            return Ok(());
        }
        let blocks = worker.run(move || splitter.finish()).await?;
        let blocks = blocks.map_err(|error| StoreError::Compaction(error.to_string()))?;

        let object = ObjectId::compacted(ObjectId::new_number());
        let mut change = Change { old_segments: left[..taken].to_vec(), ..Change::default() };
        let (mut pieces, mut offset) = (Vec::new(), 0);
        for (partition, block) in blocks {
            let shared = known.get(&partition).filter(|_| block.outline.dictionary.is_none());
            let stack = if shared.is_some() { "known" } else { "new" };
            self.metrics.compacted_samples(stack).inc_by(block.outline.samples);
            let owner = (partition, shared.map(|it| it.dictionary));
            let (mut block, bytes) = describe(block, owner, (object, offset), now);
            block.row.rests_until = plan::fold_time(block.row.last_time, now);
            block.row.due_at = block.row.rests_until;
            offset += bytes.len() as u64;
            change.new_blocks.push(block);
            pieces.push(bytes);
        }
        if self.publish(vec![(object, pieces)], &change, now).await? {
            left.drain(..taken);
        }
        Ok(())
    }
}

fn add(mut splitter: Splitter, blocks: Vec<Bytes>) -> Result<Splitter, ReadError> {
    for bytes in blocks {
        splitter.add(Block::decode(&bytes)?, address, MAX_BYTES)?;
    }
    Ok(splitter)
}
