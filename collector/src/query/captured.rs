//! Merges the profiles of a capture's targets.

use pilotlight_profile::{Block, Profile, ProfileType, Reading};

use super::{Merged, Querier, Result};
use crate::memory::{self, Charge};
use crate::store::TargetKey;

impl Querier {
    /// Each part is a target and the place of the wanted profile among its results.
    pub(crate) async fn merge_captured(
        &self,
        profile_type: ProfileType,
        parts: Vec<(TargetKey, usize)>,
        mut warnings: Vec<String>,
    ) -> Result<Merged> {
        let mut held = Charge::default();
        let mut profile = Profile::new(profile_type);
        let mut unreadable = 0;
        for (key, piece) in parts {
            let bytes = self.store.read_piece(key, piece).await?;
            let merge = move || {
                let block = bytes.and_then(|bytes| Block::decode(&bytes).ok());
                block.iter().for_each(|block| profile.merge(block, |_| true));
                (profile, block.is_some())
            };
            let merged;
            (profile, merged) = memory::blocking(merge).await?.0;
            unreadable += u64::from(!merged);
            held.resize(2 * profile.memory_bytes())?;
        }
        if unreadable > 0 {
            profile.set_reading(Reading { is_partial: true, ..profile.reading() });
            self.metrics.unreadable_blocks.inc_by(unreadable);
            warnings.push(format!("left out profiles that are missing or corrupt: {unreadable}"));
        }
        held.resize(profile.memory_bytes())?;
        held.keep();
        Ok(Merged { profile, warnings })
    }
}
