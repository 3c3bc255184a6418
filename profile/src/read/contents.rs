//! What was read from a file, and the choice among its sample types.

use super::{ReadError, Result, adopt};
use crate::{Block, Profile, ProfileType, Selector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Pprof,
    Folded,
    PerfScript,
    Jfr,
}

/// What a file holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Contents {
    pub kind: Kind,
    /// A slice for each sample type, named as in the file, and at least one. They have no labels,
    /// and their times are the Unix epoch if the file has none.
    pub block: Block,
    /// The slice to show if none is asked for.
    pub main_slice: usize,
    /// What was skipped or assumed.
    pub notes: Vec<String>,
}

impl Contents {
    pub fn type_names(&self) -> Vec<String> {
        self.block.slices.iter().map(|slice| slice.series.profile_type.name.clone()).collect()
    }

    /// Drops all sample types but one, named as in the file or as Pilotlight does. Folded stacks
    /// have no type, and take this one: for `cpu` they count samples of `period_nanos`.
    pub fn keep_only(&mut self, wanted: &str, period_nanos: u64) -> Result<()> {
        if self.kind == Kind::Folded && Selector::is_type_name(wanted) {
            let slice = &mut self.block.slices[0];
            slice.series.profile_type = ProfileType::named(&wanted.to_lowercase());
            let is_cpu = slice.series.profile_type == ProfileType::cpu();
            if is_cpu || slice.series.profile_type.name != "samples" {
                slice.period = if is_cpu { period_nanos } else { 0 };
                for sample in &mut slice.samples {
                    sample.value *= u128::from(slice.period.max(1));
                    sample.count *= u64::from(is_cpu);
                }
            }
            return Ok(());
        }
        // Go's mutex profile has the types of its block profile, so only the user can tell.
        let is_lock = wanted.eq_ignore_ascii_case("lock");
        let names = self.type_names();
        let found = names.iter().position(|name| name == wanted).or_else(|| {
            names.iter().position(|name| {
                let ours = super::names::our_name(name);
                [name.as_str(), ours].iter().any(|name| name.eq_ignore_ascii_case(wanted))
                    || (is_lock && ours == "block")
            })
        });
        let missing = || ReadError::NoSuchType { wanted: wanted.into(), names: names.join(", ") };
        let mut slice = self.block.slices.swap_remove(found.ok_or_else(missing)?);
        if is_lock {
            slice.series.profile_type.name = "lock".into();
        }
        (self.block.slices, self.main_slice) = (vec![slice], 0);
        Ok(())
    }

    /// The main slice, under Pilotlight's name for its type.
    pub fn into_profile(mut self) -> Profile {
        let mut slice = self.block.slices.swap_remove(self.main_slice);
        adopt(&mut slice);
        let profile_type = slice.series.profile_type.clone();
        Profile::from_blocks(profile_type, [&Block { slices: vec![slice], ..self.block }])
    }
}
