//! Parses the records that the eBPF programs send.

use bytemuck::Contiguous as _;
use pilotlight_agent_ebpf::record::{End, Header, RawFrame};

/// A stack as the kernel sent it.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) header: Header,
    /// From the leaf up.
    pub(crate) frames: Vec<RawFrame>,
    pub(crate) end: End,
    /// The two ends of the stack, while `end` is [`End::Pending`].
    pub(crate) copy: Box<[u64]>,
}

impl Record {
    pub(crate) fn stream(&self) -> u32 {
        self.header.key.target.stream as u32
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, words) = bytes.split_at_checked(size_of::<Header>())?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let words: &[u64] = bytemuck::try_cast_slice(words).ok()?;
        let (frames, copy) = words.split_at_checked(header.frames.into())?;
        let end = End::from_integer(header.end)?;
        Some(Self { header, frames: bytemuck::cast_slice(frames).to_vec(), end, copy: copy.into() })
    }

    /// Parses records that have no copy, and lie end to end.
    pub(super) fn parse_run(mut bytes: &[u8]) -> Vec<Self> {
        let next = || {
            let header: Header = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Header>())?);
            Self::parse(bytes.split_off(..size_of::<Header>() + 8 * usize::from(header.frames))?)
        };
        std::iter::from_fn(next).collect()
    }
}
