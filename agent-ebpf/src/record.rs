//! What the kernel sends through the ring buffer: a [`Header`], the frames from the leaf up (the
//! kernel's first), the set of labels, the IDs and, if the agent has to finish the walk, a copy of
//! the stack. Frames and sets that the agent has been sent in this interval are left out.
//!
//! The records of [`pages`](crate::pages) are shorter than a header, and are told by their lengths.

use bytemuck::{Pod, Zeroable};

use crate::maps::{CountKey, FileId, Mapping, ProcessKey, Thinning, Trigger};
use crate::pages::Fault;
use crate::unwind::{GeneralRegisters, Registers};
use crate::waits::Waited;

/// The kernel's own limit, `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// A deeper stack keeps its leaf end and is marked as cut.
pub const MAX_USER_FRAMES: usize = 512;
/// In a Python process, where one call can take six of the interpreter's frames, which are not shown.
pub const MAX_FRAMES_UNDER_PYTHON: usize = 1280;
/// A stack is copied in pieces of this size, so that a page that is not present costs only itself.
pub const COPY_PAGE_BYTES: usize = 4096;
/// The most that is copied from the leaf end of a stack.
pub const LEAF_COPY_BYTES: usize = 16 * COPY_PAGE_BYTES;
/// Of a longer stack the root end follows. What lies between is often one huge frame, as in `rustc`.
/// A thread's root end begins with its thread-local variables, which take 28 KiB there.
pub const ROOT_COPY_BYTES: usize = 16 * COPY_PAGE_BYTES;
pub const MAX_COPY_BYTES: usize = LEAF_COPY_BYTES + ROOT_COPY_BYTES;

/// The fixed part that begins each record of a stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub key: CountKey,
    pub process: ProcessKey,
    /// The process name, padded with zeros.
    pub name: [u8; 16],
    pub thread_name: [u8; 16],
    /// The hash of the sample's [IDs](crate::labels), or 0 if it has none.
    pub ids: u64,
    /// Where the walk stopped.
    pub registers: Registers,
    /// As the sample found them.
    pub general: GeneralRegisters,
    /// `CLOCK_MONOTONIC`. Like `thread`, only set for [`Trigger::WAIT`] and for a record with a copy.
    pub time_nanos: u64,
    /// Where the two ends of the copy were read. For a thread that was found asleep, the part of
    /// its stack that the agent is to read.
    pub leaf_address: u64,
    pub root_address: u64,
    /// Only set for [`Trigger::FAULT`].
    pub fault: Fault,
    /// Only set for [`Trigger::WAIT`]. It is all 0 for a thread that was found stuck.
    pub waited: Waited,
    pub thread: u32,
    /// The interval that the sample belongs to.
    pub epoch: u32,
    pub kernel_frames: u16,
    /// The words that the kernel's and the user's take together.
    pub frames: u16,
    /// An [`End`](crate::unwind::End).
    pub end: u16,
    pub trigger: Trigger,
    /// It is part of the key, so all ticks that are counted under one key have the same weight.
    pub thinning: Thinning,
    /// The words that the set of labels and the IDs take.
    pub set_words: u16,
    pub id_words: u16,
    /// 1 if the frames, or the set of labels, were in an earlier record and are not in this one.
    pub omits_frames: u16,
    pub omits_set: u16,
}

/// A frame in one word: the top four bits are its type.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, Pod, Zeroable)]
pub struct RawFrame(pub u64);

/// A [`RawFrame`], decoded. In user code a caller's position is inside its call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Anonymous { address: u64 },
    File { file: FileId, offset: u32 },
    Kernel { address: u64 },
}

impl RawFrame {
    const TYPE_SHIFT: u32 = 60;
    const FILE: u64 = 0x1;
    /// Kernel addresses come with this type.
    const KERNEL: u64 = 0xf;

    #[inline(always)]
    pub fn user(mapping: &Mapping, address: u64) -> Self {
        if mapping.file == FileId::ANONYMOUS {
            return Self(address);
        }
        let place = u64::from(mapping.file.0) << 32 | u64::from(mapping.offset_of(address));
        Self(Self::FILE << Self::TYPE_SHIFT | place)
    }

    #[inline(always)]
    pub fn location(self) -> Location {
        match self.0 >> Self::TYPE_SHIFT {
            Self::KERNEL => Location::Kernel { address: self.0 },
            Self::FILE => Location::File {
                file: FileId((self.0 >> 32) as u32 & FileId::MAX.0),
                offset: self.0 as u32,
            },
            _ => Location::Anonymous { address: self.0 },
        }
    }
}
