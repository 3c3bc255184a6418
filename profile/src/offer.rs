//! Sends a block without the stacks that its collector has already.
//!
//! ```text
//! agent                                            collector
//! the offer: its block, with a fingerprint    ─►   looks each up in its workload's dictionary
//!            for each stack                   ◄─   which are missing
//! the supplement: those stacks                ─►   stores one block, with keys for the others
//! ```
//!
//! In the offer, and in what is stored, such a stack is one frame of [`FrameKind::Elsewhere`].

use xxhash_rust::xxh3::xxh3_128;

use crate::{
    Block, BlockError, FrameId, FrameKind, FrameRow, ProfileType, Sample, Series, Slice,
    StackCopier, StackId, Stacks,
};

/// A hash of each stack in a table, from every field of its frames and not from their numbers.
/// Agents and collectors must agree on it, so it never changes.
#[derive(Debug)]
pub struct Fingerprints(Vec<u128>);

impl Fingerprints {
    pub fn new(stacks: &Stacks) -> Self {
        let strings = std::iter::once("").chain(stacks.strings.iter());
        let strings: Vec<u128> = strings.map(|text| xxh3_128(text.as_bytes())).collect();
        let frame = |row: &FrameRow| {
            let FrameRow {
                function,
                module,
                build_id,
                file,
                kind,
                address,
                line,
                start_line,
                inlined,
            } = *row;
            let [a, b, c, d] = [function, module, build_id, file].map(|id| strings[id as usize]);
            let place = u128::from(address) << 64 | u128::from(line) << 32 | u128::from(start_line);
            hash([a, b, c, d, place, (kind as u128) << 1 | u128::from(inlined)])
        };
        let frames: Vec<u128> = stacks.frames.iter().map(frame).collect();
        let mut hashes = Vec::with_capacity(stacks.nodes.len() + 1);
        hashes.push(0);
        for (parent, leaf) in &stacks.nodes {
            hashes.push(hash([hashes[parent.0 as usize], frames[leaf.0 as usize]]));
        }
        Self(hashes)
    }

    /// 64 bits: against 100,000 stacks of its workload, one new stack in 10^14 is taken for another.
    pub fn of(&self, stack: StackId) -> u64 {
        self.0[stack.0 as usize] as u64
    }
}

#[inline]
fn hash<const N: usize>(words: [u128; N]) -> u128 {
    xxh3_128(words.map(u128::to_le_bytes).as_flattened())
}

/// A stack in one of a store's dictionaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredStack {
    pub dictionary: i64,
    pub key: u32,
}

impl StoredStack {
    /// The one that a stack of a stored block stands for, if any.
    #[inline]
    pub fn at(stacks: &Stacks, stack: StackId) -> Option<Self> {
        let row = stand_in(stacks, stack)?;
        Some(Self { dictionary: row.address.cast_signed(), key: row.line })
    }
}

fn stand_in(stacks: &Stacks, stack: StackId) -> Option<&FrameRow> {
    let (_, leaf) = stacks.nodes.split(stack)?;
    Some(&stacks.frames[leaf.0 as usize]).filter(|row| row.kind == FrameKind::Elsewhere)
}

impl FrameRow {
    pub(crate) fn stand_in(address: u64, line: u32) -> Self {
        Self { kind: FrameKind::Elsewhere, address, line, ..Self::default() }
    }
}

impl Stacks {
    pub(crate) fn append_stand_in(&mut self, address: u64, line: u32) -> StackId {
        let leaf = FrameId(self.frames.len() as u32);
        self.frames.append(FrameRow::stand_in(address, line));
        self.nodes.append((StackId::ROOT, leaf));
        StackId(self.nodes.len() as u32)
    }
}

/// Whether a block leaves any of its stacks to a dictionary, as only a collector's own may.
pub fn has_stand_ins(block: &Block) -> bool {
    block.stacks.frames.iter().any(|row| row.kind == FrameKind::Elsewhere)
}

/// The agent's side of an offer.
#[derive(Debug)]
pub struct Offered {
    stacks: Stacks,
    /// The stack behind each of the offer's, from its first.
    originals: Vec<StackId>,
}

impl Offered {
    /// Splits a block into what the agent keeps, and the offer that it sends.
    pub fn new(Block { stacks, mut slices }: Block) -> (Self, Block) {
        let fingerprints = Fingerprints::new(&stacks);
        let mut numbers = vec![StackId::ROOT; stacks.nodes.len() + 1];
        let (mut offered, mut originals) = (Stacks::default(), Vec::new());
        for sample in slices.iter_mut().flat_map(|slice| &mut slice.samples) {
            let number = &mut numbers[sample.stack.0 as usize];
            if *number == StackId::ROOT && sample.stack != StackId::ROOT {
                *number = offered.append_stand_in(fingerprints.of(sample.stack), 0);
                originals.push(sample.stack);
            }
            sample.stack = *number;
        }
        (Self { stacks, originals }, Block { stacks: offered, slices })
    }

    /// A block with one sample for each of the offer's stacks that is `missing`. Its count is that
    /// stack's number.
    pub fn supplement(&self, missing: &[u8]) -> Block {
        let (mut stacks, mut copier) = (Stacks::default(), StackCopier::new(&self.stacks));
        let wanted = self.originals.iter().zip(1..).filter(|&(_, number)| has_bit(missing, number));
        let sample = |(&stack, number): (_, u32)| {
            Sample::new(copier.copy(stack, &mut stacks), number.into(), 0)
        };
        let slices =
            vec![Slice::timeless(ProfileType::named("samples"), 0, wanted.map(sample).collect())];
        Block { stacks, slices }
    }
}

fn has_bit(bits: &[u8], number: u32) -> bool {
    bits.get(number as usize / 8).is_some_and(|byte| byte >> (number % 8) & 1 == 1)
}

/// The collector's side of an offer.
#[derive(Clone, Debug)]
pub struct Assembly {
    slices: Vec<Slice>,
    /// For each of their samples, in order.
    found: Vec<Option<StoredStack>>,
    /// A bit for each of the offer's stacks, by its number.
    missing: Vec<u8>,
}

impl Assembly {
    /// `find` looks up some fingerprints of a series. It may give nothing if it knows none.
    pub fn new(
        Block { stacks, slices }: Block,
        find: impl Fn(&Series, &[u64]) -> Vec<Option<StoredStack>>,
    ) -> Result<Self, BlockError> {
        let mut found = Vec::with_capacity(slices.iter().map(|slice| slice.samples.len()).sum());
        let mut missing = vec![0; stacks.nodes.len() / 8 + 1];
        for slice in &slices {
            let fingerprint = |&Sample { stack, .. }: &Sample| match stand_in(&stacks, stack) {
                Some(row) => Ok(row.address),
                None if stack == StackId::ROOT => Ok(0),
                None => Err(BlockError::Corrupt("an offer has a stack of its own")),
            };
            let fingerprints: Vec<_> =
                slice.samples.iter().map(fingerprint).collect::<Result<_, _>>()?;
            let mut answers = find(&slice.series, &fingerprints).into_iter();
            for &Sample { stack, .. } in &slice.samples {
                let stored = answers.next().flatten().filter(|_| stack != StackId::ROOT);
                let is_missing = stored.is_none() && stack != StackId::ROOT;
                missing[stack.0 as usize / 8] |= u8::from(is_missing) << (stack.0 % 8);
                found.push(stored);
            }
        }
        Ok(Self { slices, found, missing })
    }

    /// The bitmap of missing stacks that [`Offered::supplement`] takes, or `None` if none is missing.
    pub fn missing(&self) -> Option<&[u8]> {
        Some(&*self.missing).filter(|bits| bits.iter().any(|&byte| byte != 0))
    }

    /// Whether the collector has any of the stacks. If not, the whole block costs less to send than
    /// its supplement.
    pub fn has_found_any(&self) -> bool {
        self.found.iter().any(Option::is_some)
    }

    pub fn memory_bytes(&self) -> usize {
        let of_slice = |slice: &Slice| size_of::<Slice>() + slice.series.memory_bytes();
        let samples = self.slices.iter().flat_map(|slice| &slice.samples);
        let labels =
            samples.filter(|sample| sample.labels.has_ids()).map(|it| it.labels.memory_bytes());
        let each = size_of::<(Sample, Option<StoredStack>)>();
        self.slices.iter().map(of_slice).sum::<usize>()
            + self.found.len() * each
            + labels.sum::<usize>()
    }

    /// The block to store, whose stacks are the supplement's and then stand-ins. With no stack
    /// missing, the supplement is an empty block.
    pub fn complete(self, supplement: Block) -> Result<Block, BlockError> {
        const LACKING: BlockError = BlockError::Corrupt("its supplement lacks a stack");
        if has_stand_ins(&supplement) {
            return Err(LACKING);
        }
        let mut supplied = vec![None; self.missing.len() * 8];
        supplied[0] = Some(StackId::ROOT);
        for sample in supplement.slices.iter().flat_map(|slice| &slice.samples) {
            *supplied.get_mut(sample.count as usize).ok_or(LACKING)? = Some(sample.stack);
        }
        let (mut stacks, mut slices) = (supplement.stacks, self.slices);
        stacks.frames.reserve(self.found.len());
        stacks.nodes.reserve(self.found.len());
        let samples = slices.iter_mut().flat_map(|slice| &mut slice.samples);
        for (sample, stored) in samples.zip(self.found) {
            sample.stack = match stored {
                Some(StoredStack { dictionary, key }) => {
                    stacks.append_stand_in(dictionary.cast_unsigned(), key)
                }
                None => supplied[sample.stack.0 as usize].ok_or(LACKING)?,
            };
        }
        Ok(Block { stacks, slices })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::examples::{any_block, seeded};

    fn sent(block: &Block) -> Block {
        Block::decode(&block.encode().unwrap()).unwrap()
    }

    /// An agent of this release must be understood by every later collector.
    #[test]
    fn fingerprints_stay_as_they_are() {
        let mut stacks = Stacks::default();
        let stack = stacks.named(["main", "work"]);
        assert_eq!(Fingerprints::new(&stacks).of(stack), 6_912_860_652_485_377_345);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Whichever stacks the collector has, each sample ends up with its own, or with its key.
        #[test]
        fn every_sample_keeps_its_stack(block in any_block(), share in 0..4u64) {
            let find = |print: u64| {
                let stored = StoredStack { dictionary: (print >> 32) as i64, key: print as u32 };
                (print % 3 < share).then_some(stored)
            };
            let block = sent(&block);
            let (offered, offer) = Offered::new(block.clone());
            let assembly = Assembly::new(sent(&offer), |_, all| all.iter().copied().map(find).collect()).unwrap();
            let supplement = assembly.missing().map(|bits| offered.supplement(bits));
            let supplement = supplement.unwrap_or_default().encode().unwrap();
            let stored = assembly.complete(Block::decode(&supplement).unwrap()).unwrap();
            let bytes = stored.encode_with_stacks_of(&supplement).unwrap();
            prop_assert_eq!(&bytes, &stored.encode().unwrap());
            let stored = Block::decode(&bytes).unwrap();
            let rows = |block: &Block| {
                let prints = Fingerprints::new(&block.stacks);
                let row = |sample: &Sample| {
                    let print = StoredStack::at(&block.stacks, sample.stack)
                        .map_or(prints.of(sample.stack), |it| (it.dictionary as u64) << 32 | u64::from(it.key));
                    (print, sample.labels.clone(), sample.count, sample.value)
                };
                let mut rows = Vec::from_iter(block.slices.iter().map(|it| Vec::from_iter(it.samples.iter().map(row))));
                rows.iter_mut().for_each(|rows| rows.sort());
                rows
            };
            prop_assert_eq!(rows(&stored), rows(&block));
        }
    }
}
