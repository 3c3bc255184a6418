//! The merge of slices of one type.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use jiff::Timestamp;

use crate::stacks::UNKNOWN;
use crate::{
    Block, Completeness, Labels, ProfileType, Sample, SampleLabels, Series, Slice, StackCopier,
    StackId, Stacks,
};

/// Samples of one type, summed by stack and labels.
#[derive(Clone, Debug)]
pub struct Profile {
    profile_type: ProfileType,
    stacks: Stacks,
    /// Count and value. No stack is empty.
    sums: IndexMap<(StackId, SampleLabels), (u64, u128), RandomState>,
    /// So that equal labels from many blocks are kept once.
    label_sets: HashSet<SampleLabels, RandomState>,
    span: Option<(Timestamp, Timestamp)>,
    period: Option<u64>,
    completeness: Completeness,
}

impl Profile {
    pub fn new(profile_type: ProfileType) -> Self {
        Self {
            profile_type,
            stacks: Stacks::default(),
            sums: IndexMap::default(),
            label_sets: HashSet::default(),
            span: None,
            period: None,
            completeness: Completeness::default(),
        }
    }

    /// Merges every slice of that type.
    pub fn from_blocks<'a>(
        profile_type: ProfileType,
        blocks: impl IntoIterator<Item = &'a Block>,
    ) -> Self {
        let mut profile = Self::new(profile_type);
        for block in blocks {
            profile.merge(block, |_| true);
        }
        profile
    }

    /// Adds those of a block's slices that are of this type and that `wanted` picks.
    pub fn merge(&mut self, block: &Block, mut wanted: impl FnMut(&Slice) -> bool) {
        let mut copier = StackCopier::new(&block.stacks);
        for slice in &block.slices {
            if slice.series.profile_type != self.profile_type || !wanted(slice) {
                continue;
            }
            let (start, end) = self.span.unwrap_or((slice.start, slice.end));
            self.span = Some((start.min(slice.start), end.max(slice.end)));
            let agreed = self.period.is_none_or(|period| period == slice.period);
            self.period = Some(if agreed { slice.period } else { 0 });
            self.completeness += &slice.completeness;
            for sample in slice.samples.iter().filter(|s| s.count > 0 || s.value > 0) {
                let stack = match sample.stack {
                    StackId::ROOT => self.stacks.named([UNKNOWN]),
                    stack => copier.copy(stack, &mut self.stacks),
                };
                let labels = self.share(&sample.labels);
                let (count, value) = self.sums.entry((stack, labels)).or_default();
                *count = count.saturating_add(sample.count);
                *value = value.saturating_add(sample.value);
            }
        }
    }

    fn share(&mut self, labels: &SampleLabels) -> SampleLabels {
        if labels.get().is_some() {
            if let Some(known) = self.label_sets.get(labels) {
                return known.clone();
            }
            self.label_sets.insert(labels.clone());
        }
        labels.clone()
    }

    pub fn profile_type(&self) -> &ProfileType {
        &self.profile_type
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    pub fn completeness(&self) -> &Completeness {
        &self.completeness
    }

    /// One sample for each stack and set of labels.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> {
        self.sums.iter().map(|((stack, labels), &(count, value))| Sample {
            stack: *stack,
            count,
            value,
            labels: labels.clone(),
        })
    }

    /// The sum of all values.
    pub fn total(&self) -> u128 {
        self.sums.values().fold(0, |total, &(_, value)| total.saturating_add(value))
    }

    /// From the first slice's start to the last one's end.
    pub(crate) fn span(&self) -> Option<(Timestamp, Timestamp)> {
        self.span.filter(|(start, end)| start < end || *start != Timestamp::UNIX_EPOCH)
    }

    /// The value of one sample, or 0 if they have none in common.
    pub(crate) fn period(&self) -> u64 {
        self.period.unwrap_or(0)
    }

    /// A block of one slice without labels, from which [`Self::from_blocks`] gives this profile.
    pub fn into_block(self) -> Block {
        let (start, end) = self.span.unwrap_or_default();
        let (samples, period) = (self.samples().collect(), self.period());
        let series = Series { profile_type: self.profile_type, labels: Labels::new() };
        let slice = Slice { series, start, end, period, completeness: self.completeness, samples };
        Block { stacks: self.stacks, slices: vec![slice] }
    }
}
