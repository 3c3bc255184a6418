//! Reads of objects that count towards the current job's memory.

use std::sync::Arc;

use bytes::Bytes;
use pilotlight_profile::BlockError;

use super::{BlockRange, ReadError, Store};
use crate::memory;

/// A bucket's client reads across a gap up to this size, and keeps it with the ranges.
const COALESCED_BYTES: u64 = object_store::OBJECT_STORE_COALESCE_DEFAULT;

impl Store {
    /// As [`Self::read_blocks`]. The charge lasts until the last of the results is dropped.
    pub(crate) async fn read_charged(
        &self,
        blocks: &[BlockRange],
    ) -> Result<Vec<Bytes>, ReadError> {
        let gaps =
            blocks.array_windows().map(|[a, b]| b.offset.saturating_sub(a.offset + a.length));
        let lengths = blocks.iter().map(|block| block.length);
        let bytes: u64 = gaps.filter(|&gap| gap <= COALESCED_BYTES).chain(lengths).sum();
        let charge = Arc::new(memory::charge(bytes as usize).map_err(BlockError::from)?);
        let read = self.read_blocks(blocks).await?.into_iter();
        Ok(read.map(|bytes| memory::attach(bytes, charge.clone())).collect())
    }
}
