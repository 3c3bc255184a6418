//! Reads OpenTelemetry's thread context (OTEP 4947), which a tracer keeps up for each thread.
//!
//! ```text
//! 0          16        24      25      26       28
//! | trace ID | span ID | valid | flags | length | index, length, value | index, length, value | …
//! ```

use pilotlight_agent_ebpf::labels::{MAX_PAIRS, PairHeader, ThreadContext, mix};
use pilotlight_agent_ebpf::runtimes::ReadMemory as _;

use super::{Pairs, read};
use crate::memory::UserMemory;
use crate::scratch::reload;
use crate::task::Task;

const ID_BYTES: u64 = 24;
const HEADER_BYTES: u64 = 28;
const ENTRY_HEADER_BYTES: u64 = 2;

/// The IDs of the span that is open and of its local root. The second is 0 if it is not known.
#[repr(C)]
pub struct OpenSpan {
    pub id: u64,
    pub root_id: u64,
}

#[repr(C)]
pub struct Attributes {
    pub open: OpenSpan,
    header: [u64; 4],
    entry: [u64; 1],
    /// The addresses of the entries that are yet to be read.
    next: u64,
    end: u64,
}

impl Attributes {
    /// `None` if the thread has no context.
    #[inline(always)]
    pub fn take(
        &mut self,
        settings: &ThreadContext,
        memory: UserMemory,
        pairs: &mut Pairs,
    ) -> Option<()> {
        let variable = settings.variable.address(Task::current().thread_pointer(), memory)?;
        let record @ 1.. = memory.word(variable) else { return None };
        read(&mut self.header, HEADER_BYTES, record)?;
        let [_, _, span, rest] = self.header;
        if rest as u8 != 1 {
            return None;
        }
        (self.open.id, self.open.root_id) = (u64::from_be(span), 0);
        self.next = record.wrapping_add(HEADER_BYTES);
        self.end = self.next.wrapping_add(rest >> 16 & 0xffff);
        if span != 0 {
            pairs.begin(0);
            pairs.take_text(record, ID_BYTES)?;
            pairs.finish(PairHeader::new(PairHeader::SPAN, 0, ID_BYTES), true);
        }
        for _ in 0..MAX_PAIRS {
            if self.take_entry(settings, pairs).is_none() {
                break;
            }
        }
        Some(())
    }

    /// `None` after the last.
    #[inline(always)]
    fn take_entry(&mut self, settings: &ThreadContext, pairs: &mut Pairs) -> Option<()> {
        let entry = reload(&self.next);
        let value = entry.wrapping_add(ENTRY_HEADER_BYTES);
        if value > reload(&self.end) {
            return None;
        }
        read(&mut self.entry, ENTRY_HEADER_BYTES, entry)?;
        self.next = value.wrapping_add(self.value_bytes());
        if self.next > reload(&self.end) {
            return None;
        }
        if self.index() >= settings.names {
            return Some(());
        }
        // Of two entries with one index the later counts, so their order is hashed.
        pairs.begin(mix(settings.names_hash, reload(&self.end).wrapping_sub(entry)));
        pairs.take_text(value, self.value_bytes())?;
        if self.index() == settings.root_span_index && self.value_bytes() == 16 {
            let [high, low] = pairs.text();
            self.open.root_id = from_hex(high) << 32 | from_hex(low);
        }
        let index = self.index();
        let is_id = settings.ids >> (index % 64) & 1 != 0;
        pairs.finish(PairHeader::new(index, 0, self.value_bytes()), is_id);
        Some(())
    }

    #[inline(always)]
    fn index(&self) -> u16 {
        (reload(&self.entry[0]) & 0xff) as u16
    }

    #[inline(always)]
    fn value_bytes(&self) -> u64 {
        reload(&self.entry[0]) >> 8 & 0xff
    }
}

/// The number that eight hexadecimal digits spell.
#[inline(always)]
fn from_hex(digits: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    // A letter has bit 6 set, and its low bits are 9 less than its value.
    let nibbles = u64::from_be((digits & (0xf * ONES)) + 9 * (digits >> 6 & ONES));
    let bytes = (nibbles | nibbles >> 4) & 0x00ff_00ff_00ff_00ff;
    let halves = (bytes | bytes >> 8) & 0x0000_ffff_0000_ffff;
    (halves | halves >> 16) & 0xffff_ffff
}
