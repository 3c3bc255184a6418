//! The job that turns segments into one object, with blocks for each partition.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use pilotlight_compact::{Address, SplitOff, Splitter, Tier};
use pilotlight_profile::meter::OverBudget;
use pilotlight_profile::{Block, BlockError, Series};

use super::{CLAIM, Worker, describe, is_over_budget, plan, within};
use crate::store::catalog::{Change, address};
use crate::store::{
    BlockRange, DictionaryId, ObjectId, PartitionId, ReadError, Result, Store, StoreError,
};

/// To finish, a splitter takes up to so many times what it holds.
const FINISH_FACTOR: usize = 2;

impl Store {
    /// Splits the first segments. False if none is due.
    pub(in crate::store) async fn split_segments(&self, worker: &Worker, now: i64) -> Result<bool> {
        let open = self.catalog.open_dictionaries(now).await?;
        self.known.lock().keep_open(&open, now);
        let segments = self.catalog.unclaimed_segments(now).await?;
        let due = plan::segments_to_split(segments, worker.sizes.split_bytes(), now);
        if due.is_empty() {
            return Ok(false);
        }
        let _reading = self.begin_reading();
        let ids: Vec<_> = due.iter().map(|segment| segment.id).collect();
        let blocks = self.catalog.claim_segments(&ids, now, now + CLAIM).await?;
        let segments: Vec<_> = blocks.chunk_by(|a, b| a.object == b.object).collect();
        let mut left: Vec<_> = segments.iter().map(|blocks| blocks[0].object).collect();
        let mut split = Ok(Some(segments.len()));
        while let Ok(Some(count)) = split {
            split = self.split(worker, &segments[..count], &mut left, now).await;
        }
        self.catalog.hold_segments(&left, 0).await?;
        split.map(|_| true)
    }

    /// Takes the segments that it has dealt with out of `left`. If one overflows a job that has
    /// others, it does nothing and gives the number of those that fit.
    async fn split(
        &self,
        worker: &Worker,
        segments: &[&[BlockRange]],
        left: &mut Vec<ObjectId>,
        now: i64,
    ) -> Result<Option<usize>> {
        let sizes = worker.sizes;
        let lengths = segments.iter().map(|blocks| blocks.iter().map(|block| block.length).sum());
        let at_once = sizes.reads_at_once(lengths);
        let reads: Vec<_> = segments.iter().map(|blocks| self.read_blocks(blocks)).collect();
        let mut reads = stream::iter(reads).buffered(at_once);
        let mut splitter = Splitter::new(self.known.lock().all(), now);
        let mut taken = 0;
        while splitter.memory_bytes() < sizes.enough_to_split()
            && let Some(read) = reads.next().await
        {
            match worker.run(move || add(splitter, read?, sizes.job_bytes)).await? {
                Ok(grown) => (splitter, taken) = (grown, taken + 1),
                Err(cause) if taken > 0 && is_over_budget(&cause) => return Ok(Some(taken)),
                Err(cause) => {
                    let segment = left.remove(taken);
                    let until = self.put_off(worker, segment, &cause, now).unwrap_or(now);
                    return self.catalog.hold_segments(&[segment], until).await.map(|()| None);
                }
            }
        }
        drop(reads);
        if taken == 0 {
            return Ok(None);
        }
        let blocks = worker.run(move || splitter.finish()).await?;
        let blocks = blocks.map_err(|error| StoreError::Compaction(error.to_string()))?;

        let old_segments = left[..taken].to_vec();
        let lay_out = || {
            let object = ObjectId::compacted(ObjectId::new_number());
            let mut change = Change { old_segments, ..Change::default() };
            let (mut pieces, mut offset) = (Vec::new(), 0);
            for SplitOff { partition, dictionary, mut block } in blocks {
                if block.tier != Tier::Spans {
                    let stack = if dictionary.is_some() { "known" } else { "new" };
                    self.metrics.compacted_samples.of(stack).inc_by(block.outline.samples);
                }
                let place = BlockRange { object, offset, length: block.bytes.len() as u64 };
                offset += place.length;
                pieces.push(std::mem::take(&mut block.bytes).into());
                let owner = (PartitionId(partition), dictionary.map(DictionaryId));
                let mut block = describe(block, owner, place, now);
                block.row.rests_until = plan::fold_time(block.row.last_time, now);
                block.row.due_at = block.row.rests_until;
                change.new_blocks.push(block);
            }
            (vec![(object, pieces)], change)
        };
        if self.publish(lay_out, now).await? {
            left.drain(..taken);
        }
        Ok(None)
    }
}

fn add(
    mut splitter: Splitter,
    blocks: Vec<Bytes>,
    job_bytes: usize,
) -> Result<Splitter, ReadError> {
    let address = |series: &Series| {
        let filed = address(series);
        Address { partition: filed.partition.0, series: filed.series.0 }
    };
    for bytes in blocks {
        let room = job_bytes - splitter.memory_bytes();
        within(room, || splitter.add(Block::decode(&bytes)?, address))?;
        if splitter.memory_bytes() * FINISH_FACTOR > job_bytes {
            return Err(BlockError::from(OverBudget).into());
        }
    }
    Ok(splitter)
}
