//! A workload's stacks, each stored once and known to its blocks by a number, its key.
//!
//! A key keeps its meaning for as long as a block uses it, so blocks that share a dictionary are
//! merged by adding up integers.

use pilotlight_profile::table::Table;
use pilotlight_profile::time::timestamp;
use pilotlight_profile::{
    BlockError, ContainerCounters, FrameId, FrameKind, FrameRow, Sample, SampleLabels, Series,
    Slice, StackCopier, StackId, Stacks, UNKNOWN, meter,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::Run;
use crate::functions::Leaves;
use crate::run::{Header, Row};
use crate::section::{self, MALFORMED};

#[derive(Debug, Default)]
pub struct Dictionary {
    pub(super) stacks: Stacks,
    label_sets: Table<SampleLabels>,
    label_bytes: usize,
    /// How many sets were passed over, if it is read [without labels](Self::without_labels).
    skipped_label_sets: Option<usize>,
    /// A stack that is not empty, and 0 or one more than the number of its labels.
    pub(super) keys: Table<(StackId, u32)>,
}

/// How many rows each of a dictionary's tables had at some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    strings: usize,
    frames: usize,
    stacks: usize,
    label_sets: usize,
    keys: usize,
}

/// The rows that were added after some extent.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "L: Deserialize<'de>"))]
struct Part<'a, L> {
    after: Extent,
    text: &'a str,
    #[serde(deserialize_with = "section::column")]
    string_lengths: Vec<u32>,
    /// For each frame, its function less that of the frame before.
    #[serde(deserialize_with = "section::column")]
    function_deltas: Vec<i32>,
    /// Module, build ID, kind and whether it is inlined, which seldom change between frames.
    #[serde(deserialize_with = "section::column")]
    origins: Vec<(u32, u32, u32, bool)>,
    /// File, line, first line and address.
    #[serde(deserialize_with = "section::column")]
    positions: Vec<(u32, u32, u32, u64)>,
    /// For each stack, its number less its callers'.
    #[serde(deserialize_with = "section::column")]
    parent_distances: Vec<u32>,
    #[serde(deserialize_with = "section::column")]
    leaves: Vec<u32>,
    #[serde(deserialize_with = "section::column")]
    label_sets: Vec<L>,
    /// For each key, its stack less that of the key before.
    #[serde(deserialize_with = "section::column")]
    stack_deltas: Vec<i32>,
    #[serde(deserialize_with = "section::column")]
    key_labels: Vec<u32>,
}

/// A set of labels that is read and not kept.
struct SkippedLabels;

impl<'de> Deserialize<'de> for SkippedLabels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<(&[u8], &[u8])>::deserialize(deserializer).map(|_| Self)
    }
}

impl Dictionary {
    /// One to read stacks from, whose samples will have no labels. It cannot be added to.
    pub fn without_labels() -> Self {
        Self { skipped_label_sets: Some(0), ..Self::default() }
    }

    /// Whether no two keys that are in use stand for the same stack and labels.
    pub(super) fn has_distinct_keys(&self) -> bool {
        self.skipped_label_sets.unwrap_or(0) == 0
    }

    pub fn extent(&self) -> Extent {
        Extent {
            strings: self.stacks.strings.iter().len(),
            frames: self.stacks.frames.len(),
            stacks: self.stacks.nodes.len(),
            label_sets: self.skipped_label_sets.unwrap_or(self.label_sets.len()),
            keys: self.keys.len(),
        }
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// A run's samples, whose stacks are [these](Self::stacks), as a slice of the series.
    pub fn slice(&self, run: &Run<'_>, series: Series) -> Result<Slice, BlockError> {
        let Header { start, end, period, completeness } = run.header.clone();
        let mut samples = Vec::new();
        run.for_each(self.keys.len(), |Row { key, count, value }| {
            let (stack, labels) = self.keys[key as usize];
            samples.push(Sample { stack, count, value, labels: self.labels(labels) });
        })?;
        let (start, end) = (timestamp(start), timestamp(end));
        Ok(Slice {
            series,
            start,
            end,
            period,
            completeness,
            counters: ContainerCounters::new(),
            samples,
        })
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let labels = self.label_sets.memory_bytes() + self.label_bytes;
        self.stacks.memory_bytes() + self.keys.memory_bytes() + labels
    }

    /// What was added after `after`, as one section.
    pub fn encode(&self, after: Extent) -> Result<Vec<u8>, BlockError> {
        let strings = || self.stacks.strings.iter().skip(after.strings);
        let frames = || self.stacks.frames[after.frames..].iter();
        let nodes = || self.stacks.nodes[after.stacks..].iter();
        let keys = || self.keys[after.keys..].iter();
        let ids = after.stacks as u32 + 1..;
        let label_sets = self.label_sets[after.label_sets..].iter();
        let part = Part {
            after,
            text: &strings().collect::<String>(),
            string_lengths: strings().map(|text| text.len() as u32).collect(),
            function_deltas: deltas(frames().map(|frame| frame.function)),
            origins: frames().map(|f| (f.module, f.build_id, f.kind as u32, f.inlined)).collect(),
            positions: frames().map(|f| (f.file, f.line, f.start_line, f.address)).collect(),
            parent_distances: nodes().zip(ids).map(|(node, id)| id - node.0.0).collect(),
            leaves: nodes().map(|node| node.1.0).collect(),
            label_sets: label_sets.collect(),
            stack_deltas: deltas(keys().map(|key| key.0.0)),
            key_labels: keys().map(|key| key.1).collect(),
        };
        section::compress(&part)
    }

    /// Adds what [`Self::encode`] gave for this dictionary's present extent.
    pub fn extend(&mut self, stored: &[u8]) -> Result<(), BlockError> {
        let inflated = section::inflate(stored)?;
        if let Some(skipped) = self.skipped_label_sets {
            let sets = self.extend_stacks::<SkippedLabels>(section::decode(&inflated)?)?;
            self.skipped_label_sets = Some(skipped + sets.len());
            return Ok(());
        }
        let sets = self.extend_stacks::<SampleLabels>(section::decode(&inflated)?)?;
        meter::charge(size_of_val(&*sets))?;
        self.label_sets.reserve(sets.len());
        for labels in sets {
            self.label_bytes += labels.memory_bytes();
            self.label_sets.append(labels);
        }
        Ok(())
    }

    /// Adds all of a part but its sets of labels, which it gives.
    fn extend_stacks<L>(&mut self, part: Part<'_, L>) -> Result<Vec<L>, BlockError> {
        if part.after != self.extent() {
            return Err(BlockError::Corrupt("the parts of its dictionary do not fit together"));
        }
        let text_bytes = 2 * (part.text.len() + part.string_lengths.len() * size_of::<usize>());
        let row_bytes = (part.leaves.len() + part.key_labels.len()) * size_of::<(StackId, u32)>();
        meter::charge(text_bytes + part.origins.len() * size_of::<FrameRow>() + row_bytes)?;
        let Stacks { strings, frames, nodes } = &mut self.stacks;
        frames.reserve(part.origins.len());
        let mut rest = part.text;
        for length in part.string_lengths {
            let text;
            (text, rest) = rest.split_at_checked(length as usize).ok_or(MALFORMED)?;
            strings.append(text);
        }
        let columns = sums(&part.function_deltas).zip(part.origins).zip(part.positions);
        for ((function, (module, build_id, kind, inlined)), position) in columns {
            let (file, line, start_line, address) = position;
            let kind = FrameKind::from_number(kind);
            check(function.max(module).max(build_id).max(file) as usize <= strings.iter().len())?;
            let frame = FrameRow {
                function,
                module,
                build_id,
                file,
                kind,
                address,
                line,
                start_line,
                inlined,
            };
            frames.append(frame);
        }
        nodes.reserve(part.leaves.len());
        for (distance, leaf) in part.parent_distances.into_iter().zip(part.leaves) {
            let id = nodes.len() as u32 + 1;
            check((1..=id).contains(&distance) && (leaf as usize) < frames.len())?;
            nodes.append((StackId(id - distance), FrameId(leaf)));
        }
        self.keys.reserve(part.key_labels.len());
        for (stack, labels) in sums(&part.stack_deltas).zip(part.key_labels) {
            check((1..=nodes.len()).contains(&(stack as usize)))?;
            check(labels as usize <= part.after.label_sets + part.label_sets.len())?;
            self.keys.append((StackId(stack), labels));
        }
        Ok(part.label_sets)
    }

    /// The key of a stack in the copier's table, with these labels.
    pub(super) fn key(
        &mut self,
        copier: &mut StackCopier<'_>,
        stack: StackId,
        labels: &SampleLabels,
    ) -> u32 {
        let meaning = self.take_in(copier, stack, labels);
        self.keys.intern(meaning)
    }

    /// Copies a stack and its labels, and gives the row that a key for them has.
    pub(super) fn take_in(
        &mut self,
        copier: &mut StackCopier<'_>,
        stack: StackId,
        labels: &SampleLabels,
    ) -> (StackId, u32) {
        let stack = match stack {
            StackId::ROOT => self.stacks.named([UNKNOWN]),
            stack => copier.copy(stack, &mut self.stacks),
        };
        if labels.is_empty() {
            return (stack, 0);
        }
        let known = self.label_sets.len();
        let number = self.label_sets.intern(labels.clone());
        self.label_bytes += (self.label_sets.len() - known) * labels.memory_bytes();
        (stack, number + 1)
    }

    /// Takes in all of another dictionary, and gives the key here of each of its keys.
    pub(super) fn absorb(&mut self, other: &Self) -> Vec<u32> {
        let mut copier = StackCopier::new(&other.stacks);
        let key = |&(stack, labels): &_| self.key(&mut copier, stack, &other.labels(labels));
        other.keys.iter().map(key).collect()
    }

    pub(super) fn labels(&self, number: u32) -> SampleLabels {
        let set = number.checked_sub(1).and_then(|index| self.label_sets.get(index as usize));
        set.cloned().unwrap_or_default()
    }

    pub(super) fn leaves(&self) -> Leaves {
        let mut leaves = Leaves::default();
        let mut of_frame = vec![0; self.stacks.frames.len()];
        for &(stack, _) in &self.keys {
            let frame = self.stacks.nodes[stack.0 as usize - 1].1;
            let function = &mut of_frame[frame.0 as usize];
            if *function == 0 {
                *function = leaves.intern(&self.stacks.get(frame));
            }
            leaves.by_key.push(*function);
        }
        leaves
    }
}

fn check(holds: bool) -> Result<(), BlockError> {
    if holds { Ok(()) } else { Err(MALFORMED) }
}

fn deltas(numbers: impl Iterator<Item = u32>) -> Vec<i32> {
    let mut previous = 0;
    numbers.map(|n| n.wrapping_sub(std::mem::replace(&mut previous, n)) as i32).collect()
}

fn sums(deltas: &[i32]) -> impl Iterator<Item = u32> {
    deltas.iter().scan(0u32, |sum, &delta| {
        *sum = sum.wrapping_add_signed(delta);
        Some(*sum)
    })
}
