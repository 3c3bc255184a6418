//! The job that shrinks a dictionary once some of its blocks have been deleted.
//!
//! A dictionary can be most of what its partition takes. If it went only with its last block, a
//! store that is a little over its size would have to delete them all.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pilotlight_compact::{Dictionary, Extent, Outline, Pruner};

use super::sizes::Sizes;
use super::{new_id, within};
use crate::store::catalog::{BlockRow, Change, DictionaryRow, Move};
use crate::store::{BlockRange, ObjectId, ReadError, Store, StoreError};

/// A dictionary is rewritten only if that frees at least one part in this many.
const LEAST_GAIN: u64 = 32;

/// The dictionaries that have lost blocks since they were written, each with its partition first.
#[derive(Debug, Default)]
pub(in crate::store) struct Overgrown(Mutex<BTreeSet<(i64, i64)>>);

impl Overgrown {
    pub(in crate::store) fn note(&self, deleted: &[BlockRow]) {
        let shared = deleted.iter().filter_map(|block| Some((block.partition, block.dictionary?)));
        self.lock().extend(shared);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<(i64, i64)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What pruning will free, but could not yet: the volume is full, or the blocks changed meanwhile.
#[derive(Debug, Default)]
pub(in crate::store) struct Unfreed {
    pub(in crate::store) bytes: u64,
    pub(in crate::store) failure: Option<StoreError>,
}

impl Store {
    /// Prunes each overgrown dictionary. One that cannot be stored is tried again at the next call.
    pub(in crate::store) async fn prune_dictionaries(
        &self,
        now: i64,
    ) -> Result<Unfreed, StoreError> {
        let mut unfreed = Unfreed::default();
        let overgrown = self.overgrown.lock().clone();
        for (partition, id) in overgrown {
            let _turn = self.compaction_turn.lock().await;
            let rows = self.catalog.dictionaries_of(partition).await?;
            if let Some(old) = rows.into_iter().find(|row| row.id == id)
                && let Some((bytes, blocks)) = self.prune(old).await?
            {
                let object = ObjectId::compacted(ObjectId::new_number());
                let base = BlockRange { object, offset: 0, length: bytes.len() as u64 };
                // Under a new ID, so that no job which knows the old stacks can list a block.
                let new = DictionaryRow { id: new_id(), base, tail: None, ..old };
                let change = Change {
                    dictionary: Some((None, new)),
                    moved: Some(Move { from: old.id, to: new.id, blocks }),
                    ..Change::default()
                };
                let stored = self.publish(vec![(object, vec![bytes.into()])], &change, now).await;
                if !matches!(stored, Ok(true)) {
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
    ) -> Result<Option<(Vec<u8>, BTreeSet<i64>)>, StoreError> {
        let _reading = self.begin_reading();
        let mut blocks = self.catalog.blocks_of(dictionary.partition).await?;
        blocks.retain(|block| block.dictionary == Some(dictionary.id));
        match self.stacks_used_by(&blocks, dictionary).await? {
            Ok(bytes) => {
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

    /// The outer error is the catalog's or a thread's, and the inner one is about the data.
    async fn stacks_used_by(
        &self,
        blocks: &[BlockRow],
        dictionary: DictionaryRow,
    ) -> Result<Result<Vec<u8>, ReadError>, StoreError> {
        // Each step leaves room for the dictionary and its pruned copy.
        let room = Sizes::new(self.memory.compaction_bytes).job_bytes / 2;
        let parts = self.fetch_dictionary(dictionary.parts()).await;
        let decode = move || Ok(Pruner::new(parts?.decode(Dictionary::default())?.0));
        let mut pruner: Result<Pruner, ReadError> = compute(room, decode).await?;
        for block in blocks {
            let Ok(mut so_far) = pruner else { break };
            // Another collector has deleted or merged it. The catalog sees to what came in its place.
            let Some(outline) = self.catalog.outlines(vec![block.id]).await?.remove(&block.id)
            else {
                pruner = Ok(so_far);
                continue;
            };
            let bytes = self.read(block.place).await;
            let keep = move || {
                so_far.keep(&Outline::decode(&outline)?, &bytes?)?;
                Ok(so_far)
            };
            pruner = compute(room, keep).await?;
        }
        compute(room, move || Ok(pruner?.finish().encode(Extent::default())?)).await
    }
}

async fn compute<T: Send + 'static>(
    room: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    let computed = tokio::task::spawn_blocking(move || within(room, work)).await;
    computed.map_err(|error| StoreError::Compaction(error.to_string()))
}
