//! The files that a profile's cut stacks, or its unnamed frames, are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Completeness, FrameId, Profile, Shares, Slice, StackId, Stacks, TRUNCATED};

const MAX_FILES: usize = 3;
/// A file with less than one part in so many of what is at fault is not named.
const LEAST_PARTS: u128 = 10;

/// What a reason counts.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// It is the fault of the file in which unwinding stopped.
    Cut,
    /// It is the fault of the frame's own file.
    Unnamed,
}

/// How many samples each file is at fault for.
#[derive(Clone, Debug, Default)]
pub struct Culprits(BTreeMap<String, u128>);

impl Culprits {
    /// Adds the files of a slice that are at fault for one of its reasons.
    pub fn add_slice(&mut self, stacks: &Stacks, slice: &Slice, reason: &str) {
        let counts = slice.samples.iter().map(|sample| (sample.stack, sample.count));
        if let Some(fault) = Fault::of(&slice.completeness, reason) {
            self.add_counts(stacks, counts, fault);
        }
    }

    /// Takes one pass over the tree, as stacks can be many and deep.
    fn add_counts(
        &mut self,
        stacks: &Stacks,
        counts: impl Iterator<Item = (StackId, u64)>,
        fault: Fault,
    ) {
        let add = |total: &mut u64, count| *total = total.saturating_add(count);
        let mut by_stack = vec![0; stacks.nodes.len() + 1];
        counts.for_each(|(stack, count)| add(&mut by_stack[stack.0 as usize], count));
        // By frame, so that each is looked at once however many stacks hold it.
        let mut by_frame = vec![0; stacks.frames.len()];
        for (index, &(parent, leaf)) in stacks.nodes.iter().enumerate().rev() {
            let total @ 1.. = by_stack[index + 1] else { continue };
            add(&mut by_stack[parent.0 as usize], total);
            if fault == Fault::Unnamed || stacks.leaf(parent).function == TRUNCATED {
                add(&mut by_frame[leaf.0 as usize], total);
            }
        }
        for (id, total) in (0..).zip(by_frame).filter(|&(_, total)| total > 0) {
            let frame = stacks.get(FrameId(id));
            if fault == Fault::Cut || frame.name().starts_with('[') {
                self.add(frame.module, total.into());
            }
        }
    }

    /// The few that are most at fault in all of `parts`. The heaviest is first.
    pub fn worst<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        let mut all = Self::default();
        parts.into_iter().flat_map(|part| &part.0).for_each(|(file, &n)| all.add(file, n));
        let least = all.0.values().sum::<u128>() / LEAST_PARTS;
        let mut files = Vec::from_iter(all.0.into_iter().filter(|&(_, total)| total >= least));
        files.sort_by_key(|&(_, total)| Reverse(total));
        files.into_iter().take(MAX_FILES).map(|(file, _)| file).collect()
    }

    fn add(&mut self, file: &str, samples: u128) {
        if let Some(total) = self.0.get_mut(file) {
            *total += samples;
        } else if !file.is_empty() {
            self.0.insert(file.to_owned(), samples);
        }
    }
}

impl Fault {
    fn of(completeness: &Completeness, reason: &str) -> Option<Self> {
        if completeness.cut.contains_key(reason) {
            Some(Self::Cut)
        } else {
            completeness.unnamed.contains_key(reason).then_some(Self::Unnamed)
        }
    }
}

impl Profile {
    /// How complete it is, with the files that are most at fault.
    pub fn shares(&self) -> Shares {
        let mut shares = self.completeness().shares();
        if let Some(reason) = &mut shares.reason
            && let Some(fault) = Fault::of(self.completeness(), &reason.name)
        {
            let mut culprits = Culprits::default();
            let counts = self.samples().map(|sample| (sample.stack, sample.count.max(1)));
            culprits.add_counts(self.stacks(), counts, fault);
            reason.files = Culprits::worst([&culprits]);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::slice;
    use crate::{Block, Frame, ProfileType, Sample};

    /// A profile and a target's slice name the same files.
    #[test]
    fn reason_names_its_files() {
        let mut block = Block::default();
        let frames = [(TRUNCATED, ""), ("deflate", "libz.so"), ("[libc.so+0x1]", "libc.so")];
        let stack = frames.into_iter().fold(StackId::ROOT, |callers, (function, module)| {
            let frame = block.stacks.frame(&Frame { function, module, ..Frame::default() });
            block.stacks.push(callers, frame)
        });
        block.slices.push(slice(vec![Sample::new(stack, 5, 5)]));
        let whole = Completeness { samples: 5, frames: 15, ..Completeness::default() };
        let counts = || [("why".into(), 5)].into();
        for (completeness, files) in [
            (Completeness { cut: counts(), ..whole.clone() }, &["libz.so"][..]),
            (Completeness { unnamed: counts(), ..whole.clone() }, &["libc.so"]),
            (Completeness { lost: counts(), ..whole }, &[]),
        ] {
            block.slices[0].completeness = completeness;
            let profile = Profile::from_blocks(ProfileType::cpu(), [&block]);
            assert_eq!(profile.shares().reason.unwrap().files, files);
            let mut culprits = Culprits::default();
            culprits.add_slice(&block.stacks, &block.slices[0], "why");
            assert_eq!(Culprits::worst([&culprits]), files);
        }
    }
}
