//! The one encoding of the spool, the wire and the store. `docs/storage.md` describes it.

mod columns;
mod directory;
mod index;
mod samples;
#[cfg(test)]
mod tests;
mod tree;

use prost::Message;

use self::columns::LabelBudget;
pub use self::directory::Directory;
use self::directory::{NOT_PROTOBUF, Section, parse};
use crate::meter::OverBudget;
use crate::{Sample, Slice, Stacks};

/// Slices, and the stacks that their samples refer to.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub stacks: Stacks,
    pub slices: Vec<Slice>,
}

#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    #[error("this is not a Pilotlight block")]
    NotABlock,
    #[error(
        "the block has format version {0} and this release reads up to {known} \
         (upgrade Pilotlight, collectors first)",
        known = directory::VERSION
    )]
    NewerVersion(u16),
    #[error("the block is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the block is over the limit of {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error("cannot compress the block: {0}")]
    Compress(std::io::Error),
}

impl Block {
    /// Encodes all of `stacks`, used or not. The samples of a slice are sorted, and those with the
    /// same stack and labels become one. A slice that ends before it starts gets no duration.
    pub fn encode(&self) -> Result<Vec<u8>, BlockError> {
        let mut budget = LabelBudget::default();
        let mut writer = directory::Writer::new()?;
        let mut add = |section: Section, bytes: Vec<u8>| writer.add(section as u32, &bytes);
        add(Section::Index, index::encode(&self.slices, &mut budget)?.encode_to_vec())?;
        add(Section::Stacks, tree::encode(&self.stacks)?.encode_to_vec())?;
        add(Section::Samples, samples::encode(self, &mut budget)?.encode_to_vec())?;
        Ok(writer.finish())
    }

    /// Decodes bytes from anywhere: every checksum, index, total and limit is checked.
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        let directory = Directory::parse(bytes)?;
        if directory.block_bytes != bytes.len() {
            return Err(BlockError::Corrupt("its length is not what its directory says"));
        }
        let mut budget = LabelBudget::default();
        let read = |section| directory.read(section, bytes);
        let summaries = index::decode(&parse(&read(Section::Index)?)?, &mut budget)?;
        let stacks = tree::decode(&tree::parse(&read(Section::Stacks)?).ok_or(NOT_PROTOBUF)?)?;
        let section = parse(&read(Section::Samples)?)?;
        let slices = samples::decode(&section, summaries, stacks.stack_count(), &mut budget)?;
        Ok(Self { stacks, slices })
    }

    /// A bound on its size in memory. Labels that samples share are counted for each.
    pub fn memory_bytes(&self) -> usize {
        let of_sample = |sample: &Sample| size_of::<Sample>() + sample.labels.memory_bytes();
        let of_slice = |slice: &Slice| {
            let samples: usize = slice.samples.iter().map(of_sample).sum();
            size_of::<Slice>() + slice.series.memory_bytes() + samples
        };
        self.stacks.memory_bytes() + self.slices.iter().map(of_slice).sum::<usize>()
    }
}

fn within(amount: usize, limit: usize, what: &'static str) -> Result<(), BlockError> {
    if amount <= limit { Ok(()) } else { Err(BlockError::Limit { what, limit }) }
}
