//! What a scan does when it cannot read a block. If that may pass, as when the bucket is away, the
//! scan fails. If the block is lost or corrupt, the scan goes on without it, and says so.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::memory;
use crate::metrics::Metrics;
use crate::store::{BlockRange, ReadError, StoreError};

const MAX_NAMED: usize = 5;

/// The blocks that were left out, each with the cause.
#[derive(Debug, Default)]
pub(super) struct Damage(Mutex<BTreeMap<BlockRange, String>>);

impl Damage {
    /// Gives the value, or `None` if the block is left out.
    pub(super) fn check<T>(
        &self,
        block: BlockRange,
        read: Result<T, impl Into<ReadError>>,
    ) -> Result<Option<T>, StoreError> {
        self.check_all(&[block], read)
    }

    /// The same, for what several blocks need.
    pub(super) fn check_all<T>(
        &self,
        blocks: &[BlockRange],
        read: Result<T, impl Into<ReadError>>,
    ) -> Result<Option<T>, StoreError> {
        let cause: ReadError = match read {
            Ok(value) => return Ok(Some(value)),
            Err(cause) => cause.into(),
        };
        // A want of memory is no sign of damage.
        memory::check()?;
        if !cause.is_lasting() {
            return Err(StoreError::Unreadable(cause.to_string()));
        }
        self.blocks().extend(blocks.iter().map(|&block| (block, cause.to_string())));
        Ok(None)
    }

    pub(super) fn warnings(&self, metrics: &Metrics) -> Vec<String> {
        let blocks = self.blocks();
        metrics.unreadable_blocks.inc_by(blocks.len() as u64);
        let more = blocks.len().saturating_sub(MAX_NAMED);
        let named = blocks.iter().take(MAX_NAMED);
        named
            .map(|(block, cause)| format!("left out {block}: {cause}"))
            .chain((more > 0).then(|| format!("left out {more} more unreadable blocks")))
            .collect()
    }

    fn blocks(&self) -> MutexGuard<'_, BTreeMap<BlockRange, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
