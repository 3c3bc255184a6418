//! The files that a profile's cut stacks, or its unnamed frames, are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::stacks::TRUNCATED;
use crate::{Frame, Profile, Shares};

const MAX_FILES: usize = 3;
/// A file with less than one part in so many of what is at fault is not named.
const LEAST_PARTS: u128 = 10;

impl Profile {
    /// How complete it is, with the files that are most at fault.
    pub fn shares(&self) -> Shares {
        let completeness = self.completeness();
        let mut shares = completeness.shares();
        if let Some(reason) = &mut shares.reason {
            let is_cut = completeness.cut.contains_key(&reason.name);
            let is_unnamed = completeness.unnamed.contains_key(&reason.name);
            if is_cut {
                reason.files = self.files_where(|caller, _| caller.function == TRUNCATED);
            } else if is_unnamed {
                reason.files = self.files_where(|_, frame| frame.name().starts_with('['));
            }
        }
        shares
    }

    /// The modules of the frames that `at_fault` picks, given each with its caller. The heaviest is first.
    fn files_where(&self, at_fault: impl Fn(&Frame<'_>, &Frame<'_>) -> bool) -> Vec<String> {
        let stacks = self.stacks();
        let mut totals = vec![0u128; stacks.nodes.len() + 1];
        for sample in self.samples() {
            totals[sample.stack.0 as usize] += u128::from(sample.count.max(1));
        }
        let mut modules = BTreeMap::<&str, u128>::new();
        for (index, &(parent, leaf)) in stacks.nodes.iter().enumerate().rev() {
            let (total, frame) = (totals[index + 1], stacks.get(leaf));
            totals[parent.0 as usize] += total;
            if total > 0 && !frame.module.is_empty() && at_fault(&stacks.leaf(parent), &frame) {
                *modules.entry(frame.module).or_default() += total;
            }
        }
        let least = modules.values().sum::<u128>() / LEAST_PARTS;
        let mut modules = Vec::from_iter(modules.into_iter().filter(|&(_, total)| total >= least));
        modules.sort_by_key(|&(_, total)| Reverse(total));
        modules.into_iter().take(MAX_FILES).map(|(module, _)| module.to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::slice;
    use crate::{Block, Completeness, ProfileType, Sample, StackId};

    /// A cut is the fault of the file in which unwinding stopped, and a missing name of the frame's own.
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
        }
    }
}
