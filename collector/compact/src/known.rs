//! Tells a stack's key in a dictionary from a hash of the stack, with no dictionary at hand.
//!
//! Hashing a block's stacks is one pass over its tables. Copying them is a lookup for each frame.

use foldhash::HashMap;
use pilotlight_profile::{FrameRow, Sample, StackId, Stacks};
use xxhash_rust::xxh3::xxh3_128;

use crate::Dictionary;

/// 96 bits: against a million keys, one new stack in 10^22 is taken for another.
type Fingerprint = [u32; 3];

/// The keys that a dictionary had at some time. They hold for as long as it exists.
#[derive(Debug)]
pub struct KnownStacks {
    /// Only those without sample labels, which seldom recur.
    keys: HashMap<Fingerprint, u32>,
    key_count: usize,
}

impl KnownStacks {
    pub fn new(dictionary: &Dictionary) -> Self {
        let fingerprints = Fingerprints::new(&dictionary.stacks);
        let plain = || dictionary.keys.iter().zip(0..).filter(|((_, labels), _)| *labels == 0);
        let mut keys = HashMap::default();
        keys.reserve(plain().count());
        keys.extend(plain().map(|((stack, _), key)| (fingerprints.of(*stack), key)));
        Self { keys, key_count: dictionary.key_count() }
    }

    pub fn memory_bytes(&self) -> usize {
        // A table has a control byte for each entry, and is at most 7/8 full.
        self.keys.capacity() * (size_of::<(Fingerprint, u32)>() + 1) * 8 / 7
    }

    pub(super) fn key_count(&self) -> usize {
        self.key_count
    }

    pub(super) fn key(&self, fingerprints: &Fingerprints, sample: &Sample) -> Option<u32> {
        let key = self.keys.get(&fingerprints.of(sample.stack)).copied();
        key.filter(|_| sample.labels.is_empty())
    }
}

/// A hash of each stack in a table, from every field of its frames and not from their numbers.
pub(super) struct Fingerprints(Vec<u128>);

impl Fingerprints {
    pub(super) fn new(stacks: &Stacks) -> Self {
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

    fn of(&self, stack: StackId) -> Fingerprint {
        [0, 32, 64].map(|shift| (self.0[stack.0 as usize] >> shift) as u32)
    }
}

#[inline]
fn hash<const N: usize>(words: [u128; N]) -> u128 {
    xxh3_128(words.map(u128::to_le_bytes).as_flattened())
}
