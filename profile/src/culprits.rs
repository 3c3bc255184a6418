//! The files that a profile's cut stacks, or its unnamed frames, are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::stacks::TRUNCATED;
use crate::{Completeness, Frame, Profile, Shares, Slice, Stacks};

const MAX_FILES: usize = 3;
/// A file with less than one part in so many of what is at fault is not named.
const LEAST_PARTS: u128 = 10;

/// Whether a frame, which comes after its caller, is at fault.
type AtFault = fn(&Frame<'_>, &Frame<'_>) -> bool;

/// How many samples each file is at fault for.
#[derive(Clone, Debug, Default)]
pub struct Culprits(BTreeMap<String, u128>);

impl Culprits {
    /// Adds the files of a slice that are at fault for one of its reasons.
    pub fn add_slice(&mut self, stacks: &Stacks, slice: &Slice, reason: &str) {
        let Some(at_fault) = test_for(&slice.completeness, reason) else { return };
        for sample in &slice.samples {
            let mut frames = stacks.walk(sample.stack).map(|frame| stacks.get(frame)).peekable();
            while let Some((frame, caller)) = frames.next().zip(frames.peek()) {
                if at_fault(caller, &frame) {
                    self.add(frame.module, sample.count.into());
                }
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
        } else if !file.is_empty() && samples > 0 {
            self.0.insert(file.to_owned(), samples);
        }
    }
}

/// A cut is the fault of the file in which unwinding stopped, and a missing name of the frame's own.
fn test_for(completeness: &Completeness, reason: &str) -> Option<AtFault> {
    if completeness.cut.contains_key(reason) {
        Some(|caller, _| caller.function == TRUNCATED)
    } else if completeness.unnamed.contains_key(reason) {
        Some(|_, frame| frame.name().starts_with('['))
    } else {
        None
    }
}

impl Profile {
    /// How complete it is, with the files that are most at fault.
    pub fn shares(&self) -> Shares {
        let mut shares = self.completeness().shares();
        if let Some(reason) = &mut shares.reason
            && let Some(at_fault) = test_for(self.completeness(), &reason.name)
        {
            reason.files = Culprits::worst([&self.culprits(at_fault)]);
        }
        shares
    }

    /// In one pass over the tree, as a profile's stacks can be many and deep.
    fn culprits(&self, at_fault: AtFault) -> Culprits {
        let stacks = self.stacks();
        let mut totals = vec![0u128; stacks.nodes.len() + 1];
        for sample in self.samples() {
            totals[sample.stack.0 as usize] += u128::from(sample.count.max(1));
        }
        let mut culprits = Culprits::default();
        for (index, &(parent, leaf)) in stacks.nodes.iter().enumerate().rev() {
            let (total, frame) = (totals[index + 1], stacks.get(leaf));
            totals[parent.0 as usize] += total;
            if at_fault(&stacks.leaf(parent), &frame) {
                culprits.add(frame.module, total);
            }
        }
        culprits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::slice;
    use crate::{Block, ProfileType, Sample, StackId};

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
