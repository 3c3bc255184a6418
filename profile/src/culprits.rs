//! The files that a profile's cut stacks, or its unnamed frames, are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::{Completeness, Frame, FrameId, Profile, Shares, Slice, Stacks, TRUNCATED};

const MAX_FILES: usize = 3;
/// A file with less than one part in so many of what is at fault is not named.
const LEAST_PARTS: u128 = 10;

/// What a reason counts.
#[derive(Clone, Copy)]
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
    /// Adds the files of a slice that are at fault for one of its reasons. It walks each sample, as a
    /// slice has few of its block's stacks.
    pub fn add_slice(&mut self, stacks: &Stacks, slice: &Slice, reason: &str) {
        let Some(fault) = Fault::of(&slice.completeness, reason) else { return };
        // By frame, so that each is looked at once however many stacks hold it.
        let mut totals = vec![0u64; stacks.frames.len()];
        let mut path = Vec::new();
        for sample in &slice.samples {
            path.clear();
            path.extend(stacks.walk(sample.stack));
            let suspects = match fault {
                Fault::Unnamed => &path[..],
                // Only the process can be further out than the mark of a cut.
                Fault::Cut => {
                    let mut outermost = path.windows(2).rev().take(2);
                    let cut = outermost.find(|pair| stacks.get(pair[1]).function == TRUNCATED);
                    cut.map_or(&[][..], |pair| &pair[..1])
                }
            };
            for frame in suspects {
                totals[frame.0 as usize] += sample.count;
            }
        }
        for (id, total) in (0..).zip(totals).filter(|&(_, total)| total > 0) {
            let frame = stacks.get(FrameId(id));
            if matches!(fault, Fault::Cut) || is_unnamed(&frame) {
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
        } else if !file.is_empty() && samples > 0 {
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

fn is_unnamed(frame: &Frame<'_>) -> bool {
    frame.name().starts_with('[')
}

impl Profile {
    /// How complete it is, with the files that are most at fault.
    pub fn shares(&self) -> Shares {
        let mut shares = self.completeness().shares();
        if let Some(reason) = &mut shares.reason
            && let Some(fault) = Fault::of(self.completeness(), &reason.name)
        {
            reason.files = Culprits::worst([&self.culprits(fault)]);
        }
        shares
    }

    /// In one pass over the tree, as a profile's stacks can be many and deep.
    fn culprits(&self, fault: Fault) -> Culprits {
        let stacks = self.stacks();
        let mut totals = vec![0u128; stacks.nodes.len() + 1];
        for sample in self.samples() {
            totals[sample.stack.0 as usize] += u128::from(sample.count.max(1));
        }
        let mut culprits = Culprits::default();
        for (index, &(parent, leaf)) in stacks.nodes.iter().enumerate().rev() {
            let (total, frame) = (totals[index + 1], stacks.get(leaf));
            totals[parent.0 as usize] += total;
            let is_at_fault = match fault {
                Fault::Cut => stacks.leaf(parent).function == TRUNCATED,
                Fault::Unnamed => is_unnamed(&frame),
            };
            if is_at_fault {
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
