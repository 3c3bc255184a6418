//! The rules that this CPU has used lately. Callers repeat from sample to sample, and finding one in
//! its table takes about eight map lookups.

use pilotlight_agent_ebpf::record::{Location, RawFrame};
use pilotlight_agent_ebpf::runtimes::SPREAD;
use pilotlight_agent_ebpf::unwind::{End, table};

use crate::maps::TABLES;
use crate::scratch::reload;

/// Most programs need only the small cache, which is on few pages. A compiler needs the large one.
const SMALL_BITS: u32 = 9;
const LARGE_BITS: u32 = 12;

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
    /// The packed rule for a frame, if the small cache has it.
    #[inline(always)]
    pub fn recent(&self, RawFrame(frame): RawFrame, withdrawn: u32) -> Option<u64> {
        let small = &self.small[(frame.wrapping_mul(SPREAD) >> (64 - SMALL_BITS)) as usize];
        (small.tag == tag(frame, withdrawn)).then(
            #[inline(always)]
            || reload(&small.rule),
        )
    }

    /// The packed rule for a frame in a file. A slot holds until the number of `withdrawn` tables
    /// changes, so that one that the agent has withdrawn is missed.
    #[inline(always)]
    pub fn find(&mut self, RawFrame(frame): RawFrame, withdrawn: u32) -> Result<u64, End> {
        let tag = tag(frame, withdrawn);
        let hash = frame.wrapping_mul(SPREAD);
        let small = &mut self.small[(hash >> (64 - SMALL_BITS)) as usize];
        if small.tag != tag {
            let large = &mut self.large[(hash >> (64 - LARGE_BITS)) as usize];
            if large.tag != tag {
                let Location::File { file, offset } = RawFrame(frame).location() else {
                    return Err(End::NoRule);
                };
                // SAFETY: the kernel frees a removed table only after running programs have ended.
                let words = unsafe { TABLES.get(&file) }.ok_or(End::Pending)?;
                let rule = table::find(offset, |index| words.get(index).copied());
                *large = Slot { tag, rule: rule.ok_or(End::NoRule)? };
            }
            *small = Slot { tag, rule: reload(&large.rule) };
        }
        Ok(reload(&small.rule))
    }
}

#[inline(always)]
fn tag(frame: u64, withdrawn: u32) -> u64 {
    frame ^ u64::from(withdrawn).wrapping_mul(SPREAD)
}
