//! Parses the records that the eBPF programs send.

use std::ops::Range;

use bytemuck::Contiguous as _;
use pilotlight_agent_ebpf::maps::Trigger;
use pilotlight_agent_ebpf::record::{Header, RawFrame};
use pilotlight_agent_ebpf::runtimes::Reference;
use pilotlight_agent_ebpf::unwind::End;

use super::{RawLabels, Slot, Unnamed};

/// One frame of a record. The kernel sends the first two kinds, and `runtimes` makes the others.
#[derive(Clone, Debug)]
pub(crate) enum Call {
    Native(RawFrame),
    Reference(Reference),
    /// A frame of a runtime's own code, which is left out unless it has a name.
    IfNamed(RawFrame),
    /// It stands for functions whose names cannot be had.
    Opaque(RawFrame, Unnamed),
    Late(Slot),
}

/// A stack as the kernel sent it.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) header: Header,
    /// From the leaf up.
    pub(crate) frames: Vec<Call>,
    pub(crate) labels: RawLabels,
    pub(crate) end: End,
    /// The two ends of the stack, while `end` is [`End::Pending`].
    pub(crate) copy: Box<[u64]>,
    /// Set for a thread that was found stuck, while its runtime's frames are yet to be read.
    pub(crate) asleep: Option<Asleep>,
}

/// What the agent needs to do for a thread what a runtime's stage does in the kernel.
#[derive(Clone, Debug)]
pub(crate) struct Asleep {
    pub(crate) thread_pointer: u64,
    /// Its process's code that no file backs, once the walk has come to a runtime's code.
    pub(crate) generated: Vec<Range<u64>>,
}

impl Record {
    pub(crate) fn stream(&self) -> u32 {
        self.header.key.target.stream as u32
    }

    /// The index in `frames` of the first that is not the kernel's.
    pub(crate) fn first_user_frame(&self) -> usize {
        self.frames.len().min(self.header.kernel_frames.into())
    }

    /// Removes all but the kernel's frames, and gives the runtime's and the native ones apart.
    pub(crate) fn take_user_frames(&mut self) -> (Vec<Reference>, Vec<RawFrame>) {
        let first = self.first_user_frame();
        let mut references = Vec::new();
        let mut natives = Vec::new();
        for call in self.frames.drain(first..) {
            match call {
                Call::Reference(reference) => references.push(reference),
                Call::Native(frame) => natives.push(frame),
                Call::IfNamed(_) | Call::Opaque(..) | Call::Late(_) => {}
            }
        }
        (references, natives)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, words) = bytes.split_at_checked(size_of::<Header>())?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let words: &[u64] = bytemuck::try_cast_slice(words).ok()?;
        let (mut words, rest) = words.split_at_checked(header.frames.into())?;
        let label_words = usize::from(header.set_words) + usize::from(header.id_words);
        let (labels, copy) = rest.split_at_checked(label_words)?;
        let labels = RawLabels { words: labels.into(), attribute_names: None };
        let mut frames = Vec::with_capacity(words.len());
        let mut asleep = None;
        while let Some(&word) = words.split_off_first() {
            let address = word & !Reference::TAG_MASK;
            match word & Reference::TAG_MASK {
                Reference::TAG => {
                    let (&position, &check) = (words.split_off_first()?, words.split_off_first()?);
                    frames.push(Call::Reference(Reference { address, position, check }));
                }
                Reference::THREAD_TAG => {
                    asleep = Some(Asleep { thread_pointer: address, generated: Vec::new() });
                }
                _ => frames.push(Call::Native(RawFrame(word))),
            }
        }
        let end = End::from_integer(header.end)?;
        Some(Self { header, frames, labels, end, copy: copy.into(), asleep })
    }

    /// Takes a record that has only frames from the start of `bytes`.
    pub(crate) fn take_first(bytes: &mut &[u8]) -> Option<Self> {
        let header: Header = bytemuck::pod_read_unaligned(bytes.get(..size_of::<Header>())?);
        Self::parse(bytes.split_off(..size_of::<Header>() + 8 * usize::from(header.frames))?)
    }

    /// Whether it is of a thread that was found stuck.
    pub(crate) fn is_stuck(&self) -> bool {
        self.header.trigger == Trigger::WAIT && self.header.waited.length_nanos == 0
    }
}
