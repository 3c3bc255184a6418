//! The one encoding of the spool, the wire and the store. `docs/storage.md` describes it.

pub(crate) mod columns;
pub(crate) mod directory;
mod index;
mod samples;
mod stand_ins;
#[cfg(test)]
mod tests;
pub(crate) mod tree;

use prost::Message;

use self::columns::LabelBudget;
pub use self::directory::Directory;
use self::directory::{Section, Writer, parse};
use crate::limits::MAX_ROWS;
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
        self.encode_around(|writer, stand_ins| {
            let section = tree::encode(&self.stacks, stand_ins)?;
            writer.add(Section::Stacks as u32, &section.encode_to_vec())
        })
    }

    /// The same in less time, for a block whose stacks are those of `encoded` and then stand-ins.
    pub fn encode_with_stacks_of(&self, encoded: &[u8]) -> Result<Vec<u8>, BlockError> {
        self.encode_around(|writer, _| writer.copy(Section::Stacks, encoded))
    }

    /// `add_stacks` is told how many stand-ins it is to leave out.
    fn encode_around(
        &self,
        add_stacks: impl FnOnce(&mut Writer, usize) -> Result<(), BlockError>,
    ) -> Result<Vec<u8>, BlockError> {
        within(
            self.stacks.frames.len().max(self.stacks.nodes.len()),
            MAX_ROWS,
            "frames or stacks",
        )?;
        let mut budget = LabelBudget::default();
        let mut writer = Writer::new()?;
        let index = index::encode(&self.slices, &mut budget)?;
        writer.add(Section::Index as u32, &index.encode_to_vec())?;
        let stand_ins = stand_ins::at_end(&self.stacks);
        add_stacks(&mut writer, stand_ins.len())?;
        writer
            .add(Section::Samples as u32, &samples::encode(self, &mut budget)?.encode_to_vec())?;
        if !stand_ins.is_empty() {
            writer.add(Section::StandIns as u32, &stand_ins::encode(stand_ins).encode_to_vec())?;
        }
        Ok(writer.finish())
    }

    /// Decodes bytes from anywhere: every checksum, index, total and limit is checked.
    pub fn decode(bytes: &[u8]) -> Result<Self, BlockError> {
        let directory = Directory::of_whole(bytes)?;
        let mut budget = LabelBudget::default();
        let read = |section| directory.read(section, bytes);
        let summaries = index::decode(&parse(&read(Section::Index)?)?, &mut budget)?;
        let mut stacks = tree::read(&directory, bytes)?;
        if directory.has(Section::StandIns) {
            stand_ins::decode(&parse(&read(Section::StandIns)?)?, &mut stacks)?;
        }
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

pub(crate) fn within(amount: usize, limit: usize, what: &'static str) -> Result<(), BlockError> {
    if amount <= limit { Ok(()) } else { Err(BlockError::Limit { what, limit }) }
}
