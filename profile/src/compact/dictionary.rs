//! A workload's stacks, each stored once and known to its blocks by a number, its key.
//!
//! A dictionary only grows, so a key keeps its meaning, and blocks that share one are merged by
//! adding up integers.

use serde::{Deserialize, Serialize};

use super::functions::Leaves;
use super::run::{Header, Row};
use super::section::{self, MALFORMED, Sections};
use super::{Run, timestamp};
use crate::stacks::{FrameRow, UNKNOWN};
use crate::table::Table;
use crate::{
    BlockError, FrameId, FrameKind, Labels, Sample, SampleLabels, Series, Slice, StackCopier,
    StackId, Stacks,
};

#[derive(Debug, Default)]
pub struct Dictionary {
    pub(super) stacks: Stacks,
    label_sets: Table<SampleLabels>,
    label_bytes: usize,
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
struct Part<'a> {
    after: Extent,
    text: &'a str,
    string_lengths: Vec<u32>,
    /// For each frame, its function less that of the frame before.
    function_deltas: Vec<i32>,
    /// Module, build ID, kind and whether it is inlined, which seldom change between frames.
    origins: Vec<(u32, u32, u32, bool)>,
    /// File, line, first line and address.
    positions: Vec<(u32, u32, u32, u64)>,
    /// For each stack, its number less its callers'.
    parent_distances: Vec<u32>,
    leaves: Vec<u32>,
    label_sets: Vec<Labels>,
    /// For each key, its stack less that of the key before.
    stack_deltas: Vec<i32>,
    key_labels: Vec<u32>,
}

impl Dictionary {
    pub fn extent(&self) -> Extent {
        Extent {
            strings: self.stacks.strings.iter().len(),
            frames: self.stacks.frames.len(),
            stacks: self.stacks.nodes.len(),
            label_sets: self.label_sets.len(),
            keys: self.keys.len(),
        }
    }

    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// A run's samples, whose stacks are [these](Self::stacks), as a slice of the series.
    pub fn slice(&self, run: &Run<'_>, series: Series) -> Result<Slice, BlockError> {
        let (Header { start, end, period, completeness }, mut samples) =
            (run.header.clone(), Vec::new());
        run.for_each(self.keys.len(), |Row { key, count, value }| {
            let (stack, labels) = self.keys[key as usize];
            samples.push(Sample { stack, count, value, labels: self.labels(labels) });
        })?;
        let (start, end) = (timestamp(start), timestamp(end));
        Ok(Slice { series, start, end, period, completeness, samples })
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
            label_sets: label_sets.map(|set| set.get().cloned().unwrap_or_default()).collect(),
            stack_deltas: deltas(keys().map(|key| key.0.0)),
            key_labels: keys().map(|key| key.1).collect(),
        };
        let mut sections = Sections::new()?;
        sections.add(&section::encode(&part))?;
        Ok(sections.bytes)
    }

    /// Adds what [`Self::encode`] gave for this dictionary's present extent.
    pub fn extend(&mut self, stored: &[u8]) -> Result<(), BlockError> {
        let inflated = section::inflate(stored)?;
        let part: Part<'_> = section::decode(&inflated)?;
        if part.after != self.extent() {
            return Err(BlockError::Corrupt("the parts of its dictionary do not fit together"));
        }
        let Stacks { strings, frames, nodes } = &mut self.stacks;
        let mut rest = part.text;
        for length in part.string_lengths {
            let text;
            (text, rest) = rest.split_at_checked(length as usize).ok_or(MALFORMED)?;
            strings.append(text);
        }
        let columns = sums(&part.function_deltas).zip(part.origins).zip(part.positions);
        for ((function, (module, build_id, kind, inlined)), position) in columns {
            let ((file, line, start_line, address), kind) =
                (position, FrameKind::from_number(kind));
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
        for labels in part.label_sets {
            self.label_bytes += memory_of(&labels);
            self.label_sets.append(labels.into());
        }
        self.keys.reserve(part.key_labels.len());
        for (stack, labels) in sums(&part.stack_deltas).zip(part.key_labels) {
            check((1..=nodes.len()).contains(&(stack as usize)))?;
            check(labels as usize <= self.label_sets.len())?;
            self.keys.append((StackId(stack), labels));
        }
        Ok(())
    }

    /// The key of a stack in the copier's table, with these labels.
    pub(super) fn key(
        &mut self,
        copier: &mut StackCopier<'_>,
        stack: StackId,
        labels: &SampleLabels,
    ) -> u32 {
        let stack = match stack {
            StackId::ROOT => self.stacks.named([UNKNOWN]),
            stack => copier.copy(stack, &mut self.stacks),
        };
        let labels = labels.get().map_or(0, |set| {
            let known = self.label_sets.len();
            let number = self.label_sets.intern(labels.clone());
            self.label_bytes += (self.label_sets.len() - known) * memory_of(set);
            number + 1
        });
        self.keys.intern((stack, labels))
    }

    /// Takes in all of another dictionary, and gives the key here of each of its keys.
    pub(super) fn absorb(&mut self, other: &Self) -> Vec<u32> {
        let mut copier = StackCopier::new(&other.stacks);
        let key = |&(stack, labels): &_| self.key(&mut copier, stack, &other.labels(labels));
        other.keys.iter().map(key).collect()
    }

    pub(super) fn labels(&self, number: u32) -> SampleLabels {
        let set = number.checked_sub(1).map(|index| self.label_sets[index as usize].clone());
        set.unwrap_or_default()
    }

    pub(super) fn leaves(&self) -> Leaves<'_> {
        let by_key = self.keys.iter().map(|(stack, _)| self.stacks.leaf_function(*stack)).collect();
        Leaves { names: &self.stacks.strings, by_key }
    }
}

/// A map's first pair allocates a whole node.
fn memory_of(labels: &Labels) -> usize {
    labels.iter().fold(512, |bytes, (name, value)| bytes + name.len() + value.len() + 96)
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
