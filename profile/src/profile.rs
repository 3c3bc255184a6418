//! The merge of slices of one type.

use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;

use crate::table::Table;
use crate::{
    Block, Completeness, Fraction, ProfileType, Reading, Sample, SampleLabels, Slice, StackCopier,
    StackId, Stacks, UNKNOWN, reasons,
};

/// What is known of samples that are merged, and needed of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merging {
    /// Samples may repeat, and those with the same stack and labels are summed.
    Any,
    /// No two have the same stack and labels.
    Distinct,
    /// The result is only for an analysis by function, so it may hold one stack several times.
    /// That saves hashing.
    ForGraph,
}

/// Samples of one type, summed by stack and labels.
#[derive(Clone, Debug)]
pub struct Profile {
    profile_type: ProfileType,
    stacks: Stacks,
    /// No stack is empty.
    keys: Table<(StackId, SampleLabels)>,
    /// One for each key.
    counts: Vec<u64>,
    values: Vec<u128>,
    /// So that equal labels from many blocks are kept once.
    label_sets: HashSet<SampleLabels>,
    label_bytes: usize,
    span: Option<(Timestamp, Timestamp)>,
    period: Option<u64>,
    completeness: Completeness,
    reading: Option<Reading>,
}

impl Profile {
    pub fn new(profile_type: ProfileType) -> Self {
        Self {
            profile_type,
            stacks: Stacks::default(),
            keys: Table::default(),
            counts: Vec::new(),
            values: Vec::new(),
            label_sets: HashSet::default(),
            label_bytes: 0,
            span: None,
            period: None,
            completeness: Completeness::default(),
            reading: None,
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
            self.cover(slice.start, slice.end, slice.period, &slice.completeness);
            for sample in slice.samples.iter().filter(|s| s.count > 0 || s.value > 0) {
                let stack = match sample.stack {
                    StackId::ROOT => self.stacks.named([UNKNOWN]),
                    stack => copier.copy(stack, &mut self.stacks),
                };
                self.add(stack, sample);
            }
        }
    }

    /// Adds samples of `stacks`, of which none is empty. Most of those stacks should have some.
    pub fn merge_table(
        &mut self,
        stacks: Stacks,
        samples: impl Iterator<Item = Sample>,
        how: Merging,
    ) {
        let shift = match how {
            Merging::Distinct | Merging::ForGraph if self.keys.is_empty() => {
                self.stacks = stacks;
                0
            }
            Merging::ForGraph => self.stacks.append(&stacks),
            Merging::Any | Merging::Distinct => {
                let copies = self.stacks.absorb(&stacks);
                return samples
                    .for_each(|sample| self.add(copies[sample.stack.0 as usize], &sample));
            }
        };
        let count = samples.size_hint().1.unwrap_or(0);
        self.keys.reserve(count);
        self.counts.reserve(count);
        self.values.reserve(count);
        for Sample { stack, count, value, labels } in samples {
            let labels = self.share(&labels);
            self.keys.append((StackId(stack.0 + shift), labels));
            self.counts.push(count);
            self.values.push(value);
        }
    }

    /// Adds another of the same type.
    pub fn absorb(&mut self, mut other: Self, how: Merging) {
        if let Some((start, end)) = other.span {
            self.cover(start, end, other.period(), &other.completeness);
        }
        if !other.keys.is_empty() {
            self.merge_table(std::mem::take(&mut other.stacks), other.samples(), how);
        }
    }

    /// Takes in all that is known of a slice but its samples.
    pub fn cover(
        &mut self,
        start: Timestamp,
        end: Timestamp,
        period: u64,
        completeness: &Completeness,
    ) {
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));
        let agreed = self.period.is_none_or(|known| known == period);
        self.period = Some(if agreed { period } else { 0 });
        self.completeness += completeness;
    }

    /// Multiplies every sample. Those that come to nothing are dropped, and the total stays right.
    pub fn scale(&mut self, fraction: Fraction) {
        if fraction == Fraction::ALL {
            return;
        }
        let (mut count_over, mut value_over) = (fraction.carrying(), fraction.carrying());
        let keys = std::mem::take(&mut self.keys);
        let sums =
            std::mem::take(&mut self.counts).into_iter().zip(std::mem::take(&mut self.values));
        for (key, (count, value)) in keys.iter().zip(sums) {
            let (count, value) = (count_over(count.into()) as u64, value_over(value));
            if count > 0 || value > 0 {
                self.keys.append(key.clone());
                self.counts.push(count);
                self.values.push(value);
            }
        }
    }

    /// `stack` is the sample's, in this profile's table.
    fn add(&mut self, stack: StackId, sample: &Sample) {
        let labels = self.share(&sample.labels);
        let index = self.keys.intern((stack, labels)) as usize;
        self.counts.resize(self.keys.len(), 0);
        self.values.resize(self.keys.len(), 0);
        self.counts[index] = self.counts[index].saturating_add(sample.count);
        self.values[index] = self.values[index].saturating_add(sample.value);
    }

    #[inline]
    fn share(&mut self, labels: &SampleLabels) -> SampleLabels {
        if !labels.is_empty() {
            if let Some(known) = self.label_sets.get(labels) {
                return known.clone();
            }
            self.label_sets.insert(labels.clone());
            self.label_bytes += labels.memory_bytes();
        }
        labels.clone()
    }

    pub fn profile_type(&self) -> &ProfileType {
        &self.profile_type
    }

    /// Its table of stacks, of which some may have no samples.
    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    pub fn memory_bytes(&self) -> usize {
        let sums = self.counts.capacity() * size_of::<(u64, u128)>();
        let labels = self.label_sets.capacity() * 2 * size_of::<SampleLabels>() + self.label_bytes;
        self.stacks.memory_bytes() + self.keys.memory_bytes() + sums + labels
    }

    /// A bound on what the report crate's `Analysis` of it takes, without its bars.
    pub fn analysis_bytes(&self) -> usize {
        let Stacks { strings, frames, nodes } = &self.stacks;
        64 * nodes.len() + 384 * frames.len() + 2 * strings.memory_bytes()
    }

    /// A bound on what it takes to write it in any format, or as a block.
    pub fn writing_bytes(&self) -> usize {
        let samples = 96 * self.keys.len() + 4 * self.label_bytes;
        3 * self.analysis_bytes() + samples + (1 << 20)
    }

    pub fn completeness(&self) -> &Completeness {
        &self.completeness
    }

    /// Notes that only a part of the frames that were stored without a symbol still lack one.
    pub fn scale_frames_without_symbols(&mut self, left: Fraction) {
        self.completeness.unnamed.retain(|reason, frames| {
            if reason == reasons::NO_SYMBOLS.name {
                *frames = left.of((*frames).into()) as u64;
            }
            *frames > 0
        });
    }

    /// One sample for each stack and set of labels.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> {
        let sums = self.counts.iter().zip(&self.values);
        self.keys.iter().zip(sums).map(|((stack, labels), (&count, &value))| Sample {
            stack: *stack,
            count,
            value,
            labels: labels.clone(),
        })
    }

    /// The stack and the value of each sample, which is quicker to give than all of it.
    pub fn values(&self) -> impl Iterator<Item = (StackId, u128)> {
        self.keys.iter().zip(&self.values).map(|((stack, _), &value)| (*stack, value))
    }

    /// The sum of all values.
    pub fn total(&self) -> u128 {
        self.values.iter().fold(0, |total, &value| total.saturating_add(value))
    }

    /// From the first slice's start to the last one's end.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        self.span.filter(|(start, end)| start < end || *start != Timestamp::UNIX_EPOCH)
    }

    /// What it was read from. Unless that was set, it is taken as recorded for all of its span.
    pub fn reading(&self) -> Reading {
        let of_span = || self.span().map(|(start, end)| Reading::of_span(start, end));
        self.reading.clone().or_else(of_span).unwrap_or_default()
    }

    pub fn set_reading(&mut self, reading: Reading) {
        self.reading = Some(reading);
    }

    /// A span as long as the recorded time, for a format whose readers divide by its length.
    pub fn recorded_span(&self) -> Option<(Timestamp, Timestamp)> {
        let (start, end) = self.span()?;
        let Some(Reading { range: Some(range), recorded_seconds: Some(seconds), .. }) =
            self.reading
        else {
            return Some((start, end));
        };
        let length = Duration::try_from_secs_f64(seconds).ok()?;
        let start = start.min(range.to.checked_sub(length).ok()?).max(range.from);
        Some((start, start.checked_add(length).ok()?))
    }

    /// The value of one sample, or 0 if they have none in common.
    pub fn period(&self) -> u64 {
        self.period.unwrap_or(0)
    }

    /// The ticks that a sample stands for. They are more than its count if its agent was overloaded.
    pub fn ticks_of(&self, sample: &Sample) -> u64 {
        let period = u128::from(self.period());
        match sample.value.checked_rem(period) {
            Some(0) => sample.count.max((sample.value / period).try_into().unwrap_or(u64::MAX)),
            _ => sample.count,
        }
    }

    /// A block of one slice without labels, from which [`Self::from_blocks`] gives this profile.
    pub fn into_block(self) -> Block {
        let slices = vec![self.slice_of(self.samples().collect())];
        Block { stacks: self.stacks, slices }
    }

    /// A slice with all that is known of this profile, but these samples.
    pub fn slice_of(&self, samples: Vec<Sample>) -> Slice {
        let (start, end) = self.span.unwrap_or_default();
        let slice = Slice::timeless(self.profile_type.clone(), self.period(), samples);
        Slice { start, end, completeness: self.completeness.clone(), ..slice }
    }
}
