//! What a scan does when it cannot read a block. If that may pass, as when the bucket is away, the
//! scan fails. If the block is lost or corrupt, the scan goes on without it, and says so.

use std::collections::BTreeMap;

use crate::memory;
use crate::metrics::Metrics;
use crate::mutex::Mutex;
use crate::store::{BlockRange, ReadError, StoreError};

const MAX_NAMED: usize = 5;

/// The blocks that were left out, each with the cause.
#[derive(Debug, Default)]
pub(super) struct Damage(Mutex<BTreeMap<BlockRange, String>>);

impl Damage {
    /// Gives what was read for some blocks, or `None` if they are left out.
    pub(super) fn check<T>(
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
        self.0.lock().extend(blocks.iter().map(|&block| (block, cause.to_string())));
        Ok(None)
    }

    pub(super) fn warnings(&self, metrics: &Metrics) -> Vec<String> {
        let blocks = self.0.lock();
        metrics.unreadable_blocks.inc_by(blocks.len() as u64);
        let more = blocks.len().saturating_sub(MAX_NAMED);
        let named = blocks.iter().take(MAX_NAMED);
        named
            .map(|(block, cause)| format!("left out {block}: {cause}"))
            .chain((more > 0).then(|| format!("left out {more} more unreadable blocks")))
            .collect()
    }
}
