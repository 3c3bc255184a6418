//! A block's header, which says where each compressed section lies.

use std::ops::Range;

use prost::Message;
use prost::bytes::{Buf, BufMut};
use zstd::zstd_safe::CParameter;

use super::{BlockError, within};
use crate::limits::MAX_INFLATED_BYTES;
use crate::meter;

const MAGIC: &[u8; 4] = b"PLBK";
/// Raised only for a change that older readers would misread. New sections and fields need none.
pub(super) const VERSION: u16 = 1;
/// The magic, the version and the number of sections.
const PREFIX_BYTES: usize = 8;
const ENTRY_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;
/// An inflated byte, and the integer of 4 or 8 bytes that it becomes if it is a varint.
const PARSED_BYTES_PER_BYTE: usize = 7;
pub(super) const NOT_PROTOBUF: BlockError = BlockError::Corrupt("a section is not valid protobuf");

#[derive(Clone, Copy, Debug)]
pub(crate) enum Section {
    Index = 1,
    Stacks = 2,
    Samples = 3,
    StandIns = 4,
    Timeline = 5,
}

#[derive(Debug)]
struct SectionEntry {
    kind: u32,
    stored: Range<usize>,
    inflated_bytes: usize,
    checksum: u32,
}

/// Where a block's sections lie, and how large each is once inflated.
#[derive(Debug)]
pub struct Directory {
    entries: Vec<SectionEntry>,
    block_bytes: usize,
}

impl Directory {
    /// Reads the directory from the first bytes of a block: 12, and 16 for each section.
    pub fn parse(bytes: &[u8]) -> Result<Self, BlockError> {
        const SHORT: BlockError = BlockError::Corrupt("it ends inside its directory");
        let mut rest = bytes.strip_prefix(MAGIC).ok_or(BlockError::NotABlock)?;
        let version = rest.try_get_u16_le().map_err(|_| SHORT)?;
        if version > VERSION {
            return Err(BlockError::NewerVersion(version));
        }
        let sections = usize::from(rest.try_get_u16_le().map_err(|_| SHORT)?);
        let (header, mut rest) =
            bytes.split_at_checked(PREFIX_BYTES + sections * ENTRY_BYTES).ok_or(SHORT)?;
        if rest.try_get_u32_le().map_err(|_| SHORT)? != crc32fast::hash(header) {
            return Err(BlockError::Corrupt("its directory fails its checksum"));
        }
        let mut end = header.len() + CHECKSUM_BYTES;
        let entries = header[PREFIX_BYTES..]
            .chunks_exact(ENTRY_BYTES)
            .map(|mut entry| {
                let (kind, start) = (entry.get_u32_le(), end);
                end = end.saturating_add(entry.get_u32_le() as usize);
                let inflated_bytes = entry.get_u32_le() as usize;
                SectionEntry {
                    kind,
                    stored: start..end,
                    inflated_bytes,
                    checksum: entry.get_u32_le(),
                }
            })
            .collect();
        let directory = Self { entries, block_bytes: end };
        within(directory.inflated_bytes(), MAX_INFLATED_BYTES, "inflated bytes")?;
        Ok(directory)
    }

    /// Reads the directory of a whole block, and checks that the block is as long as it says.
    pub(crate) fn of_whole(block: &[u8]) -> Result<Self, BlockError> {
        let directory = Self::parse(block)?;
        if directory.block_bytes != block.len() {
            return Err(BlockError::Corrupt("its length is not what its directory says"));
        }
        Ok(directory)
    }

    /// The size of all sections once inflated.
    pub fn inflated_bytes(&self) -> usize {
        self.entries.iter().fold(0, |sum, entry| sum.saturating_add(entry.inflated_bytes))
    }

    pub(super) fn has(&self, section: Section) -> bool {
        self.entries.iter().any(|entry| entry.kind == section as u32)
    }

    /// Checks one section of the block, and gives it as it is stored.
    fn find<'a>(
        &self,
        section: Section,
        block: &'a [u8],
    ) -> Result<(&SectionEntry, &'a [u8]), BlockError> {
        let entry = self.entries.iter().find(|entry| entry.kind == section as u32);
        let entry = entry.ok_or(BlockError::Corrupt("a section is missing"))?;
        let stored = block.get(entry.stored.clone()).unwrap_or_default();
        if stored.len() != entry.stored.len() || crc32fast::hash(stored) != entry.checksum {
            return Err(BlockError::Corrupt("a section fails its checksum"));
        }
        Ok((entry, stored))
    }

    /// Checks one section of the block, and inflates it.
    pub(crate) fn read(&self, section: Section, block: &[u8]) -> Result<Vec<u8>, BlockError> {
        let (entry, stored) = self.find(section, block)?;
        meter::charge(entry.inflated_bytes * PARSED_BYTES_PER_BYTE)?;
        zstd::bulk::decompress(stored, entry.inflated_bytes)
            .ok()
            .filter(|inflated| inflated.len() == entry.inflated_bytes)
            .ok_or(BlockError::Corrupt("a section does not inflate to its stated size"))
    }
}

pub(crate) fn parse<M: Message + Default>(inflated: &[u8]) -> Result<M, BlockError> {
    M::decode(inflated).map_err(|_| NOT_PROTOBUF)
}

/// Compresses sections, and puts the directory in front of them.
pub(crate) struct Writer {
    compressor: zstd::bulk::Compressor<'static>,
    entries: Vec<u8>,
    body: Vec<u8>,
    inflated_bytes: usize,
}

impl Writer {
    pub(crate) fn new() -> Result<Self, BlockError> {
        // Level 1 with a 128 KiB window: agents do this on a small CPU and memory budget.
        let mut compressor = zstd::bulk::Compressor::new(1).map_err(BlockError::Compress)?;
        compressor.set_parameter(CParameter::WindowLog(17)).map_err(BlockError::Compress)?;
        Ok(Self { compressor, entries: Vec::new(), body: Vec::new(), inflated_bytes: 0 })
    }

    pub(crate) fn add(&mut self, kind: u32, inflated: &[u8]) -> Result<(), BlockError> {
        let stored = self.compressor.compress(inflated).map_err(BlockError::Compress)?;
        self.put(kind, &stored, inflated.len())
    }

    /// Takes over a section of another block.
    pub(super) fn copy(&mut self, section: Section, block: &[u8]) -> Result<(), BlockError> {
        let directory = Directory::parse(block)?;
        let (entry, stored) = directory.find(section, block)?;
        self.put(entry.kind, stored, entry.inflated_bytes)
    }

    fn put(&mut self, kind: u32, stored: &[u8], inflated_bytes: usize) -> Result<(), BlockError> {
        self.inflated_bytes += inflated_bytes;
        within(self.inflated_bytes, MAX_INFLATED_BYTES, "inflated bytes")?;
        for field in [kind, stored.len() as u32, inflated_bytes as u32, crc32fast::hash(stored)] {
            self.entries.put_u32_le(field);
        }
        self.body.extend_from_slice(stored);
        Ok(())
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        let header_bytes = PREFIX_BYTES + self.entries.len() + CHECKSUM_BYTES;
        let mut block = Vec::with_capacity(header_bytes + self.body.len());
        block.put_slice(MAGIC);
        block.put_u16_le(VERSION);
        block.put_u16_le((self.entries.len() / ENTRY_BYTES) as u16);
        block.put_slice(&self.entries);
        block.put_u32_le(crc32fast::hash(&block));
        block.put_slice(&self.body);
        block
    }
}
