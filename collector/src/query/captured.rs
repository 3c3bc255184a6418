//! Merges the profiles of a capture's targets.

use pilotlight_profile::waits::leave_out_idle;
use pilotlight_profile::{Block, Profile, ProfileType, Reading};

use super::{Merged, Querier, Result};
use crate::memory::{self, Charge};
use crate::store::TargetKey;

impl Querier {
    /// Each part is a target and the place of the wanted piece of its result, which `read`
    /// makes a block of. Unless `keeps_idle`, a warning says how much idle time is left out.
    pub(crate) async fn merge_captured(
        &self,
        profile_type: ProfileType,
        parts: Vec<(TargetKey, usize)>,
        read: impl Fn(&[u8]) -> Option<Block> + Clone + Send + 'static,
        keeps_idle: bool,
        mut warnings: Vec<String>,
    ) -> Result<Merged> {
        let mut held = Charge::default();
        let mut profile = Profile::new(profile_type);
        let mut unreadable = 0;
        let mut idle_nanos = 0u128;
        let naming = self.symbols.naming().await?;
        for (key, piece) in parts {
            let bytes = self.store.read_piece(key, piece).await?;
            let read = read.clone();
            let naming = naming.clone();
            let visible = self.visible().clone();
            let merge = move || {
                let idle = bytes.and_then(|bytes| read(&bytes)).and_then(|mut block| {
                    let idle = if keeps_idle { 0 } else { leave_out_idle(&mut block) };
                    block.slices.iter_mut().for_each(|slice| visible.hide_neighbours(slice));
                    naming.name_block(&mut block).ok()?;
                    profile.merge(&block, |_| true);
                    Some(idle)
                });
                (profile, idle)
            };
            let idle;
            (profile, idle) = memory::blocking(merge).await?.0;
            memory::check()?;
            idle_nanos = idle_nanos.saturating_add(idle.unwrap_or(0));
            unreadable += u64::from(idle.is_none());
            held.resize(2 * profile.memory_bytes())?;
        }
        naming.mend_completeness(&mut profile);
        warnings.extend(naming.warnings());
        if unreadable > 0 {
            profile.set_reading(Reading { is_partial: true, ..profile.reading() });
            self.metrics.unreadable_blocks.inc_by(unreadable);
            warnings.push(format!("left out profiles that are missing or corrupt: {unreadable}"));
        }
        if idle_nanos > 0 {
            let seconds = idle_nanos as f64 / 1e9;
            warnings.push(format!(
                "idle waits are left out: {seconds:.1} s in which threads waited for work"
            ));
        }
        held.resize(profile.memory_bytes())?;
        held.keep();
        Ok(Merged { profile, warnings })
    }
}
