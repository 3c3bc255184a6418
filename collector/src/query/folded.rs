//! Adds up the stacks of many builds of the same code, in the memory of one.

use pilotlight_profile::{Merging, Profile, Sample, StackId, Stacks};

/// Samples without labels, whose named frames have lost their build IDs and addresses.
#[derive(Debug, Default)]
pub(super) struct FoldedBuilds {
    stacks: Stacks,
    /// For each stack, one more than the index of its sums, or 0 if it has none.
    slots: Vec<u32>,
    sums: Vec<(StackId, u64, u128)>,
}

impl FoldedBuilds {
    pub(super) fn add(&mut self, mut stacks: Stacks, samples: impl Iterator<Item = Sample>) {
        stacks.forget_builds();
        let copies = self.stacks.absorb(&stacks);
        self.slots.resize(self.stacks.stack_count() + 1, 0);
        for Sample { stack, count, value, .. } in samples {
            let copy = copies[stack.0 as usize];
            let slot = &mut self.slots[copy.0 as usize];
            if *slot == 0 {
                self.sums.push((copy, 0, 0));
                *slot = self.sums.len() as u32;
            }
            let sum = &mut self.sums[*slot as usize - 1];
            (sum.1, sum.2) = (sum.1.saturating_add(count), sum.2.saturating_add(value));
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let sums = self.sums.capacity() * size_of::<(StackId, u64, u128)>();
        self.stacks.memory_bytes() + self.slots.capacity() * size_of::<u32>() + sums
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
        for (build_id, address) in [("a", 16), ("b", 32)] {
            let mut stacks = Stacks::default();
            let samples = ["main", ""].map(|function| {
                let frame = Frame { function, build_id, address, ..Frame::default() };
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
