//! The rules that this CPU has used lately. Callers repeat from sample to sample, and finding one in
//! its table takes about eight map lookups.

use pilotlight_agent_ebpf::maps::Mapping;
use pilotlight_agent_ebpf::record::RawFrame;
use pilotlight_agent_ebpf::unwind::{End, table};

use crate::maps::TABLES;
use crate::scratch::reload;

/// Most programs need only the small cache, which is on few pages. A compiler needs the large one.
const SMALL_BITS: u32 = 9;
const LARGE_BITS: u32 = 12;
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

#[repr(C)]
struct Slot {
    tag: u64,
    rule: u64,
}

#[repr(C)]
pub struct RecentRules {
    small: [Slot; 1 << SMALL_BITS],
    large: [Slot; 1 << LARGE_BITS],
}

impl RecentRules {
    /// The packed rule for `address`, which is in a file. A slot holds for one epoch, so that a
    /// table that the agent has withdrawn is missed.
    #[inline(always)]
    pub fn find(&mut self, mapping: &Mapping, address: u64, epoch: u32) -> Result<u64, End> {
        let frame = RawFrame::user(mapping, address).0;
        let tag = frame ^ u64::from(epoch).wrapping_mul(SPREAD);
        let hash = frame.wrapping_mul(SPREAD);
        let small = &mut self.small[(hash >> (64 - SMALL_BITS)) as usize];
        if small.tag != tag {
            let large = &mut self.large[(hash >> (64 - LARGE_BITS)) as usize];
            if large.tag != tag {
                // SAFETY: the kernel frees a removed table only after running programs have ended.
                let words = unsafe { TABLES.get(&mapping.file) }.ok_or(End::Pending)?;
                let rule =
                    table::find(mapping.offset_of(address), |index| words.get(index).copied());
                *large = Slot { tag, rule: rule.ok_or(End::NoRule)? };
            }
            *small = Slot { tag, rule: reload(&large.rule) };
        }
        Ok(reload(&small.rule))
    }
}
