//! The places in HotSpot's compiled code that this CPU has lately seen a call return to. Finding one
//! anew takes four reads or more. One read shows that its code is still there.

use pilotlight_agent_ebpf::runtimes::ReadMemory as _;
use pilotlight_agent_ebpf::runtimes::hotspot::{Settings, Site};
use pilotlight_agent_ebpf::unwind::Registers;

use crate::memory::UserMemory;
use crate::registers::ARCH;
use crate::scratch::reload;

const BITS: u32 = 11;

#[repr(C)]
struct Slot {
    /// Made of the address and its process.
    tag: u64,
    /// The sample in which its code was last seen to be there.
    sample: u64,
    site: Site,
}

#[repr(C)]
pub struct CallSites([Slot; 1 << BITS]);

impl CallSites {
    /// Where in compiled code `at` is.
    #[inline(always)]
    pub fn find(
        &mut self,
        at: &Registers,
        settings: &Settings,
        memory: UserMemory,
    ) -> Option<Site> {
        let tag = memory.settle(memory.in_process(at.pc));
        let slot = &mut self.0[(tag >> (64 - BITS)) as usize];
        // Code that has a frame on the stack stays until the sample is over.
        let is_known = at.returned != 0
            && reload(&slot.tag) == tag
            && (slot.sample == memory.sample() || settings.still_has(&slot.site, memory));
        if !is_known {
            slot.site = settings.locate(ARCH, at, memory)?;
            // The rule for any other place depends on more than its address.
            slot.tag = if at.returned == 0 { 0 } else { tag };
        }
        slot.sample = memory.sample();
        Some(reload(&slot.site))
    }
}
