//! The blocks that a query had to leave out.

use std::collections::BTreeMap;

use crate::metrics::Metrics;
use crate::store::{BlockRange, ReadError, StoreError};

const MAX_NAMED: usize = 5;

/// Each with its cause, and whether that will last.
#[derive(Debug, Default)]
pub(super) struct Unreadable(BTreeMap<BlockRange, (String, bool)>);

impl Unreadable {
    /// Gives the value, or notes why there is none.
    pub(super) fn check<T>(
        &mut self,
        block: BlockRange,
        read: Result<T, impl Into<ReadError>>,
    ) -> Option<T> {
        read.map_err(|cause| self.note(block, &cause.into())).ok()
    }

    pub(super) fn note(&mut self, block: BlockRange, cause: &ReadError) {
        self.0.insert(block, (cause.to_string(), cause.is_lasting()));
    }

    pub(super) fn any(&self) -> bool {
        !self.0.is_empty()
    }

    /// Fails if a block is out of reach only for now, as when the bucket is away.
    pub(super) fn require_lasting(&self) -> Result<(), StoreError> {
        let Some((block, (cause, _))) = self.0.iter().find(|(_, (_, lasts))| !lasts) else {
            return Ok(());
        };
        let (place, cause) = (block.to_string(), cause.clone());
        Err(StoreError::Unreachable {
            place,
            cause,
            remedy: "check the bucket or the disk, and try again",
        })
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub(super) fn into_warnings(self, metrics: &Metrics) -> impl Iterator<Item = String> + use<> {
        metrics.unreadable_blocks.inc_by(self.0.len() as u64);
        let more = self.0.len().saturating_sub(MAX_NAMED);
        let named = self.0.into_iter().take(MAX_NAMED);
        named
            .map(|(block, (cause, _))| format!("left out {block}: {cause}"))
            .chain((more > 0).then(|| format!("left out {more} more unreadable blocks")))
    }
}
