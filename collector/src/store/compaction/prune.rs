//! The job that shrinks a dictionary once some of its blocks have been deleted.
//!
//! A dictionary can be most of what its partition takes. If it went only with its last block, a
//! store that is a little over its size would have to delete them all.

use std::collections::BTreeSet;

use pilotlight_compact::{Extent, Outline, Pruner};

use super::{Worker, new_id, within};
use crate::store::catalog::{BlockRow, Change, DictionaryRow, Move};
use crate::store::{
    BlockId, BlockRange, DictionaryId, ObjectId, ReadError, Result, Store, StoreError,
};

/// A dictionary is rewritten only if that frees at least one part in this many.
const LEAST_GAIN: u64 = 32;

/// What pruning will free, but could not yet: the volume is full, or the blocks changed meanwhile.
#[derive(Debug, Default)]
pub(in crate::store) struct Unfreed {
    pub(in crate::store) bytes: u64,
    pub(in crate::store) failure: Option<StoreError>,
}

impl Store {
    /// Prunes each overgrown dictionary. One that cannot be stored is tried again at the next call.
    pub(in crate::store) async fn prune_dictionaries(&self, now: i64) -> Result<Unfreed> {
        let mut unfreed = Unfreed::default();
        let overgrown = self.overgrown.lock().clone();
        for (partition, id) in overgrown {
            let _turn = self.compaction_turn.write().await;
            // So that no further segment has its keys.
            self.known.lock().forget(partition);
            let rows = self.catalog.dictionaries_of(partition).await?;
            if let Some(old) = rows.into_iter().find(|row| row.id == id)
                && let Some((bytes, blocks)) = self.prune(old).await?
            {
                let object = ObjectId::compacted(ObjectId::new_number());
                let base = BlockRange { object, offset: 0, length: bytes.len() as u64 };
                // Under a new ID, so that no job which knows the old stacks can list a block.
                let new = DictionaryRow {
                    id: DictionaryId(new_id()),
                    base,
                    tail: None,
                    tail_is_packed: false,
                    ..old
                };
                let change = Change {
                    dictionaries: vec![(None, new)],
                    moved: Some(Move { from: old.id, to: new.id, blocks }),
                    ..Change::default()
                };
                let stored =
                    self.publish(|| (vec![(object, vec![bytes.into()])], change), now).await;
                if !matches!(stored, Ok(true)) {
                    if !self.sole && stored.is_ok() {
                        // Other collectors would go on giving its keys to segments.
                        self.close_dictionary(old).await?;
                    }
                    unfreed.bytes += old.bytes() - new.bytes();
                    unfreed.failure = unfreed.failure.or(stored.err());
                    continue;
                }
            }
            self.overgrown.lock().remove(&(partition, id));
        }
        Ok(unfreed)
    }

    /// The pruned dictionary, encoded, and the blocks that it serves. `None` if there is no gain.
    async fn prune(
        &self,
        dictionary: DictionaryRow,
    ) -> Result<Option<(Vec<u8>, BTreeSet<BlockId>)>> {
        let _reading = self.begin_reading();
        let mut blocks = self.catalog.blocks_of(dictionary.partition).await?;
        blocks.retain(|block| block.dictionary == Some(dictionary.id));
        match self.stacks_used_by(&blocks, dictionary).await? {
            Ok(None) => Ok(None),
            Ok(Some(bytes)) => {
                let most = dictionary.bytes() - dictionary.bytes() / LEAST_GAIN;
                let ids = blocks.iter().map(|block| block.id).collect();
                Ok(((bytes.len() as u64) < most).then_some((bytes, ids)))
            }
            Err(cause) if cause.is_lasting() => {
                tracing::warn!(
                    "cannot shrink the stacks in {}, which go with their last block: {cause}",
                    dictionary.base.object
                );
                self.catalog.close_dictionary(dictionary.id).await.map(|()| None)
            }
            Err(cause) => Err(StoreError::Unreadable(cause.to_string())),
        }
    }

    /// Encodes the part of a dictionary that these blocks use, unless it holds their labels as those
    /// of the first version do. The outer error is the catalog's or a thread's, and the inner one is
    /// about the data.
    async fn stacks_used_by(
        &self,
        blocks: &[BlockRow],
        dictionary: DictionaryRow,
    ) -> Result<Result<Option<Vec<u8>>, ReadError>> {
        let worker = Worker::start(self.memory.compaction_bytes);
        // Each step leaves room for the dictionary and its pruned copy.
        let room = worker.sizes.job_bytes / 2;
        let parts = self.fetch_dictionary(dictionary.parts()).await;
        let decode = || {
            let (mut stored, _) = parts?.open()?;
            let has_labels = stored.take_key_labels().is_some_and(|labels| !labels.is_empty());
            Ok(if has_labels { None } else { Some(Pruner::new(stored.whole()?)) })
        };
        let decoded: Result<_, ReadError> = worker.run(move || within(room, decode)).await?;
        let Some(mut pruner) = decoded.transpose() else { return Ok(Ok(None)) };
        for block in blocks {
            if pruner.is_err() {
                break;
            }
            let outline = self.catalog.outlines(&[*block]).await?.remove(&block.id);
            // Another collector has deleted or merged it. The catalog sees to what came in its place.
            let Some(outline) = outline else { continue };
            let bytes = self.read(block.place).await;
            let keep = move || {
                let mut pruner = pruner?;
                pruner.keep(&Outline::decode(&outline)?, &bytes?)?;
                Ok(pruner)
            };
            pruner = worker.run(move || within(room, keep)).await?;
        }
        worker
            .run(move || within(room, || Ok(Some(pruner?.finish().encode(Extent::default())?))))
            .await
    }
}
