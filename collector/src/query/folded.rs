//! Adds up the stacks of many builds of the same code, in the memory of one.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use pilotlight_profile::{FrameRow, Merging, Profile, Sample, StackCopier, StackId, Stacks};

/// Samples without labels, whose named frames have lost their build IDs, addresses and lines.
///
/// Most of a build's stacks are those of the build before. They are found by a hash of 64 bits,
/// which takes one lookup for a stack where its frames would take one each.
#[derive(Debug, Default)]
pub(super) struct FoldedBuilds {
    stacks: Stacks,
    hasher: RandomState,
    /// By the hash of a stack, the index of its sums.
    slots: HashMap<u64, u32>,
    sums: Vec<(StackId, u64, u128)>,
}

impl FoldedBuilds {
    pub(super) fn add(
        &mut self,
        mut stacks: Stacks,
        samples: impl Iterator<Item = Sample> + Clone,
    ) {
        stacks.forget_builds();
        let hashes = self.hashes(&stacks);
        let mut copier = StackCopier::new(&stacks);
        // In a loop of their own, many lookups wait for memory at once.
        let find = |sample: Sample| self.slots.get(&hashes[sample.stack.0 as usize]).copied();
        let found = Vec::from_iter(samples.clone().map(find));
        for (Sample { stack, count, value, .. }, found) in samples.zip(found) {
            let slot = found.unwrap_or_else(|| {
                *self.slots.entry(hashes[stack.0 as usize]).or_insert_with(|| {
                    self.sums.push((copier.copy(stack, &mut self.stacks), 0, 0));
                    self.sums.len() as u32 - 1
                })
            });
            let sum = &mut self.sums[slot as usize];
            (sum.1, sum.2) = (sum.1.saturating_add(count), sum.2.saturating_add(value));
        }
    }

    /// One for each stack, from its frames' fields and not from their numbers.
    fn hashes(&self, Stacks { strings, frames, nodes }: &Stacks) -> Vec<u64> {
        let strings = std::iter::once("").chain(strings.iter());
        let strings = Vec::from_iter(strings.map(|text| self.hasher.hash_one(text)));
        let of_frame = |&(mut row): &FrameRow| {
            let texts = row.texts().map(|number| strings[std::mem::take(number) as usize]);
            self.hasher.hash_one((texts, row))
        };
        let frames = Vec::from_iter(frames.iter().map(of_frame));
        let mut hashes = Vec::with_capacity(nodes.len() + 1);
        hashes.push(0);
        for (parent, leaf) in nodes {
            hashes.push(self.hasher.hash_one((hashes[parent.0 as usize], frames[leaf.0 as usize])));
        }
        hashes
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let sums = self.sums.capacity() * size_of::<(StackId, u64, u128)>();
        self.stacks.memory_bytes() + self.slots.capacity() * 2 * size_of::<(u64, u32)>() + sums
    }

    pub(super) fn merge_into(self, profile: &mut Profile) {
        let samples =
            self.sums.into_iter().map(|(stack, count, value)| Sample::new(stack, count, value));
        profile.merge_table(self.stacks, samples, Merging::ForGraph);
    }
}

#[cfg(test)]
mod tests {
    use pilotlight_profile::{Frame, ProfileType};

    use super::*;

    /// Only its build and its address tell an unnamed frame from another.
    #[test]
    fn named_frames_merge_across_builds_and_unnamed_ones_do_not() {
        let mut folded = FoldedBuilds::default();
        for (build_id, address, line) in [("a", 16, 7), ("b", 32, 9)] {
            let mut stacks = Stacks::default();
            let samples = ["main", ""].map(|function| {
                let frame = Frame { function, build_id, address, line, ..Frame::default() };
                Sample::new(stacks.push_frame(StackId::ROOT, &frame), 1, 10)
            });
            folded.add(stacks, samples.into_iter());
        }
        let mut profile = Profile::new(ProfileType::cpu());
        folded.merge_into(&mut profile);
        let row = |sample: Sample| (profile.stacks().leaf(sample.stack).build_id, sample.value);
        assert_eq!(Vec::from_iter(profile.samples().map(row)), [("", 20), ("a", 10), ("b", 10)]);
    }
}
