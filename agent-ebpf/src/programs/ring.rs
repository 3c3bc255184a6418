//! The ring buffer, and who may use how much of it.
//!
//! A stream that nears the end of its part is thinned: it takes only some of its ticks, chosen at
//! random before their stacks are known, and each counts for the others too. Dropping what no longer
//! fits would lose just the rare stacks, as only new ones are sent.
//!
//! ```text
//! fill, in 32nds   0                16        24        32
//! a capture        | every tick     | thinned |
//! continuous       | every tick               | thinned |
//! ```

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_ringbuf_output, bpf_ringbuf_query};
use pilotlight_agent_ebpf::maps::{CONTINUOUS, Thinning, Trigger};
use pilotlight_agent_ebpf::record::Header;

use crate::maps::{RECORDS, RING_BYTES};
use crate::scratch::Scratch;

const CAPTURES_THINNED: u64 = 16;
const CONTINUOUS_THINNED: u64 = 24;
const THINNED_LENGTH: u64 = 8;
/// The agent empties the ring several times a second, and is woken only if that is too slow.
const WAKES_AGENT: u64 = 4;

/// How many 32nds of the ring are in use.
#[derive(Clone, Copy)]
pub struct Fill(u64);

impl Fill {
    /// The ring's fill. It also notes in `scratch` whether the next tick has to look again.
    #[inline(always)]
    pub fn now(scratch: &mut Scratch) -> Self {
        let fill = Self::unnoted();
        scratch.was_ring_high = (fill.0 >= CAPTURES_THINNED).into();
        fill
    }

    #[inline(always)]
    pub fn unnoted() -> Self {
        // SAFETY: the pointer is to a ring buffer map.
        let used = unsafe { bpf_ringbuf_query(ring(), BPF_RB_AVAIL_DATA.into()) };
        Self((32 * used).checked_div(RING_BYTES.load().into()).unwrap_or(32))
    }

    #[inline(always)]
    pub fn thinning(self, stream: u64) -> Thinning {
        let start = thinned_from(stream);
        Thinning::at(self.0, start..start + THINNED_LENGTH)
    }

    #[inline(always)]
    pub fn has_room_for_stack(self, header: &Header) -> bool {
        self.0 < thinned_from(header.key.target.stream) + THINNED_LENGTH
    }

    /// Copies are large, so they leave some of the room to the stacks that are finished. Waits and
    /// faults leave more.
    #[inline(always)]
    pub fn has_room_for_copy(self, header: &Header) -> bool {
        let beyond = if header.trigger == Trigger::TICK { THINNED_LENGTH / 2 } else { 0 };
        self.0 < thinned_from(header.key.target.stream) + beyond
    }

    /// Page faults give way to everything else: first their stacks, and then the faults themselves.
    #[inline(always)]
    pub fn has_room_for_stack_of_fault(self) -> bool {
        self.0 < CAPTURES_THINNED
    }

    /// Sends a record that has no stack.
    #[inline(always)]
    pub fn send_short<T: bytemuck::Pod>(self, record: &T) -> bool {
        let wakeup = if self.0 >= WAKES_AGENT { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let record = core::ptr::from_ref(record).cast_mut().cast();
        // SAFETY: the size is the record's own.
        self.0 < CONTINUOUS_THINNED
            && unsafe { bpf_ringbuf_output(ring(), record, size_of::<T>() as u64, wakeup.into()) }
                == 0
    }

    /// Sends the record, with so many bytes of a copy. For a copy it wakes the agent, which has to
    /// open the process's files before it exits.
    #[inline(always)]
    pub fn send(self, scratch: &Scratch, copy_bytes: Option<usize>) -> bool {
        let wakes = copy_bytes.is_some() || self.0 >= WAKES_AGENT;
        let wakeup = if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let bytes = size_of::<Header>() + scratch.frames_and_labels() * 8 + copy_bytes.unwrap_or(0);
        let record = (&raw const scratch.header).cast_mut().cast();
        // SAFETY: the header is followed by that many bytes of `words`.
        unsafe { bpf_ringbuf_output(ring(), record, bytes as u64, wakeup.into()) == 0 }
    }
}

#[inline(always)]
fn thinned_from(stream: u64) -> u64 {
    if stream == CONTINUOUS.into() { CONTINUOUS_THINNED } else { CAPTURES_THINNED }
}

#[inline(always)]
fn ring() -> *mut core::ffi::c_void {
    (&raw const RECORDS).cast_mut().cast()
}
