//! Adds up a scan's stacks.

use std::sync::Arc;

use pilotlight_compact::{Dictionary, Run, Sums};
use pilotlight_profile::{Block, BlockError, Profile};

use super::Result;
use super::scan::{Part, Runs, Scan, Sink};
use crate::memory;

struct Merge {
    profile: Profile,
    /// Of the runs whose dictionary is yet to come.
    sums: Sums,
}

impl Sink for Merge {
    const RUNS: Runs = Runs::Totals;

    fn begin(&mut self, keys: usize) {
        self.sums = Sums::new(keys);
    }

    fn take_dictionary(&mut self, dictionary: Dictionary) -> Result<(), BlockError> {
        std::mem::replace(&mut self.sums, Sums::new(0)).merge_into(&mut self.profile, dictionary)
    }

    fn add_run(&mut self, run: &Run<'_>, _: Option<&Part>) -> Result<(), BlockError> {
        self.sums.add(run)
    }

    fn add_block(&mut self, block: Block, _: &[Part]) {
        self.profile.merge(&block, |_| true);
    }

    fn memory_bytes(&self) -> usize {
        self.profile.memory_bytes() + self.sums.memory_bytes()
    }
}

/// A flow's sum, or a level's average.
pub(super) async fn merge(scan: &Arc<Scan>) -> Result<Profile> {
    let empty = Merge { profile: Profile::new(scan.profile_type.clone()), sums: Sums::new(0) };
    let Merge { mut profile, .. } = scan.feed(empty).await?;
    let fraction = scan.recorded_for_all().to_total();
    let scale = move || {
        profile.scale(fraction);
        profile
    };
    Ok(memory::blocking(scale).await?.0)
}
