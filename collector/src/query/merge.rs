//! Adds up a scan's stacks.

use std::sync::Arc;

use pilotlight_compact::Summed;
use pilotlight_profile::{Block, Merging, Profile};

use super::Result;
use super::scan::{Feeding, Part, Scan, Sink, SumSink};
use crate::memory;
use crate::store::PartitionId;

struct Merge {
    profile: Profile,
    /// Of the blocks that are not compacted. It is kept apart so that the largest dictionary,
    /// which comes after them, can be taken as it is.
    fresh: Profile,
    how: Merging,
}

impl Sink for Merge {
    fn add_block(&mut self, block: Block, _: &[Part]) {
        self.fresh.merge(&block, |_| true);
    }

    fn memory_bytes(&self) -> usize {
        self.profile.memory_bytes() + self.fresh.memory_bytes()
    }
}

impl SumSink for Merge {
    fn add_sums(&mut self, summed: Summed, _: PartitionId) {
        summed.merge_into(&mut self.profile, self.how);
    }
}

/// A flow's sum, or a level's average.
pub(super) async fn merge(scan: &Arc<Scan>, how: Merging) -> Result<Profile> {
    let empty = Profile::new(scan.profile_type.clone());
    let merge = Merge { profile: empty.clone(), fresh: empty, how };
    let Merge { mut profile, fresh, .. } = scan.feed_sums(merge, &Feeding::ALL).await?;
    let fraction = scan.recorded_for_all().to_total();
    let _grown = memory::charge(fresh.memory_bytes())?;
    let finish = move || {
        profile.absorb(fresh, how);
        profile.scale(fraction);
        profile
    };
    Ok(memory::blocking(finish).await?.0)
}
