//! Adds up a scan's stacks.

use std::sync::Arc;

use pilotlight_compact::Summed;
use pilotlight_profile::{Block, Fraction, Merging, Profile};

use super::Result;
use super::folded::FoldedBuilds;
use super::scan::{Feeding, Part, Scan, Sink, SumSink};
use crate::memory;
use crate::store::PartitionId;

/// Up to so many keys, dictionaries are put side by side for a graph.
const MAX_UNFOLDED_KEYS: usize = 1_000_000;

struct Merge {
    profile: Profile,
    /// Of the blocks that are not compacted. It is kept apart so that the largest dictionary,
    /// which comes after them, can be taken as it is.
    fresh: Profile,
    how: Merging,
    /// If set, it takes the dictionaries' samples.
    folded: Option<FoldedBuilds>,
}

impl Sink for Merge {
    fn add_block(&mut self, block: Block, _: &[Part]) {
        self.fresh.merge(&block, |_| true);
    }

    fn memory_bytes(&self) -> usize {
        self.profile.memory_bytes()
            + self.fresh.memory_bytes()
            + self.folded.as_ref().map_or(0, FoldedBuilds::memory_bytes)
    }
}

impl SumSink for Merge {
    fn add_sums(&mut self, mut summed: Summed, _: PartitionId) {
        let Some(folded) = &mut self.folded else {
            return summed.merge_into(&mut self.profile, self.how);
        };
        summed.cover(&mut self.profile);
        folded.add(std::mem::take(&mut summed.stacks), summed.samples());
    }
}

/// A flow's sum, or a level's average.
pub(super) async fn merge(scan: &Arc<Scan>, how: Merging) -> Result<Profile> {
    let empty = Profile::new(scan.profile_type.clone());
    let folds = how == Merging::ForGraph && scan.key_count() > MAX_UNFOLDED_KEYS;
    let merge = Merge {
        profile: empty.clone(),
        fresh: empty,
        how,
        folded: folds.then(FoldedBuilds::default),
    };
    let Merge { mut profile, fresh, folded, .. } = scan.feed_sums(merge, &Feeding::ALL).await?;
    let fraction = scan.recorded_for_all().to_total();
    let copied = if fraction == Fraction::ALL { 0 } else { profile.memory_bytes() };
    let _grown = memory::charge(copied + fresh.memory_bytes())?;
    let scan = scan.clone();
    let finish = move || {
        folded.into_iter().for_each(|folded| folded.merge_into(&mut profile));
        profile.absorb(fresh, how);
        // Each sample is rounded, so those of one stack must be one.
        if fraction != Fraction::ALL && how == Merging::ForGraph {
            let repeating =
                std::mem::replace(&mut profile, Profile::new(scan.profile_type.clone()));
            profile.absorb(repeating, Merging::Any);
        }
        profile.scale(fraction);
        scan.naming.mend_completeness(&mut profile);
        profile
    };
    Ok(memory::blocking(finish).await?.0)
}
