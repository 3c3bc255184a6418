//! What was read from a file, and the choice among its sample types.

use super::{ReadError, Result, adopt};
use crate::{Block, Profile, ProfileType, Selector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pprof,
    Folded,
    PerfScript,
    Jfr,
    /// What bcc's tools or bpftrace print.
    StackDump,
    CpuProfile,
    Speedscope,
}

const ROUNDED: &str = "some counts have fractions, and are rounded to whole numbers";

fn assumption(type_name: &str) -> String {
    format!("it does not say how often {type_name} was sampled; 10ms is taken")
}

/// What a file holds.
#[derive(Debug)]
pub struct Contents {
    pub kind: Kind,
    /// A slice for each sample type, named as in the file, and at least one. They have no labels,
    /// and their times are the Unix epoch if the file has none.
    pub block: Block,
    /// The slice to show if none is asked for.
    pub main_slice: usize,
    /// What was skipped or assumed.
    pub notes: Vec<String>,
    /// What rounding took from samples of folded stacks, by each sample's index.
    pub(super) remainders: Vec<(usize, f64)>,
    /// The types whose samples were weighed by a period that the file does not state.
    pub(super) assumed_periods: Vec<String>,
}

impl Contents {
    pub(super) fn new(kind: Kind, block: Block) -> Self {
        Self {
            kind,
            block,
            main_slice: 0,
            notes: Vec::new(),
            remainders: Vec::new(),
            assumed_periods: Vec::new(),
        }
    }

    pub(super) fn set_remainders(&mut self, remainders: Vec<(usize, f64)>) {
        self.notes.extend((!remainders.is_empty()).then(|| ROUNDED.into()));
        self.remainders = remainders;
    }

    pub(super) fn assume_period(&mut self, type_name: &str) {
        self.assumed_periods.push(type_name.into());
        self.notes.push(assumption(type_name));
    }

    /// Whether the file has samples of time, and does not say how often they were taken.
    pub fn lacks_period(&self) -> bool {
        !self.assumed_periods.is_empty()
    }

    /// Weighs those samples by this period. One that the file states stays.
    pub fn set_period(&mut self, period_nanos: u64) {
        for name in self.assumed_periods.drain(..) {
            self.notes.retain(|note| *note != assumption(&name));
            let slices = self.block.slices.iter_mut();
            for slice in slices.filter(|slice| slice.series.profile_type.name == name) {
                slice.period = period_nanos;
                for sample in &mut slice.samples {
                    sample.value = u128::from(sample.count) * u128::from(period_nanos);
                }
            }
        }
    }

    /// Whether the file has bare numbers, and does not say what they measure.
    pub fn is_untyped(&self) -> bool {
        matches!(self.kind, Kind::Folded | Kind::StackDump | Kind::Speedscope)
            && self.type_names() == ["samples"]
    }

    pub fn type_names(&self) -> Vec<String> {
        self.block.slices.iter().map(|slice| slice.series.profile_type.name.clone()).collect()
    }

    /// Drops all sample types but one, named as in the file or as Pilotlight does. Bare numbers
    /// take this type: for `cpu` they count samples of `period_nanos`.
    pub fn keep_only(&mut self, wanted: &str, period_nanos: u64) -> Result<()> {
        if self.is_untyped() && Selector::is_type_name(wanted) {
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
            if is_cpu {
                for (index, remainder) in self.remainders.drain(..) {
                    let nanos = (remainder * period_nanos as f64).round() as i128;
                    let value = &mut slice.samples[index].value;
                    *value = value.saturating_add_signed(nanos);
                    slice.period = 0;
                }
                self.notes.retain(|note| note != ROUNDED);
            }
            return Ok(());
        }
        // speedscope's files give a unit, and leave it to the user to say what was measured in it.
        let named = ProfileType::named(&wanted.to_lowercase());
        if self.kind == Kind::Speedscope && named.unit != "count" {
            let mut types =
                self.block.slices.iter_mut().map(|slice| &mut slice.series.profile_type);
            if let Some(same_unit) = types.find(|own| own.unit == named.unit) {
                *same_unit = named;
            }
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
