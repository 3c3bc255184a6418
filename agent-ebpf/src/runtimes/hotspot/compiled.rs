//! Compiled methods and stubs: finds the blob of code at an address, and how much of a frame it has there.

use super::{BLOB_HEADER_BYTES, Settings, arm64};
use crate::runtimes::{Fields, ReadMemory, Reference};
use crate::unwind::{Arch, Base, End, Registers, Rule, Saved, step};

/// Each goes back up to 254 segments, of 64 bytes or more.
const MAX_HOPS: usize = 16;
/// `push rbp` and `mov rbp, rsp`. Between the two, the frame pointer is still the caller's.
const MID_ENTER: u32 = 0xec8b_4855;

/// A `CodeBlob`: the header of a compiled method, or of a stub.
pub(super) struct Blob {
    pub(super) address: u64,
    fields: Fields<{ BLOB_HEADER_BYTES as usize / 8 }>,
}

impl Blob {
    #[inline(always)]
    pub(super) fn read(address: u64, memory: impl ReadMemory) -> Self {
        Self { address, fields: Fields(memory.words(address)) }
    }
}

/// A place in a blob's code.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Site {
    blob: u64,
    /// The word before the blob. It ends the header of its `HeapBlock`, and changes when that is freed.
    block_word: u64,
    /// The packed rule that leads to the caller.
    rule: u64,
    /// From the start of the code.
    offset: u32,
    compile_id: u32,
}

impl Site {
    /// The frame at `at`, which is here, and its caller's registers.
    #[inline(always)]
    pub fn step(
        &self,
        arch: Arch,
        at: &Registers,
        memory: impl ReadMemory,
    ) -> (Reference, Result<Registers, End>) {
        let caller = match Rule::unpack(self.rule) {
            Rule::Frame { offset_bytes, fp, pc, .. } => {
                let cfa = at.sp.wrapping_add_signed(offset_bytes.into());
                leave(arch, Rule::Frame { base: Base::SP, offset_bytes, fp, pc }, cfa, at, memory)
            }
            Rule::FramePointer => {
                leave(arch, Rule::FramePointer, at.fp.wrapping_add(16), at, memory)
            }
            _ => Err(End::NoRule),
        };
        (compiled(self.blob, self.offset, self.compile_id, at.returned), caller)
    }
}

impl Settings {
    /// Where `at` is, in code that is not interpreted.
    #[inline(always)]
    pub fn locate(&self, arch: Arch, at: &Registers, memory: impl ReadMemory) -> Option<Site> {
        let blob @ 1.. = memory.settle(self.find_blob(at.pc, memory).unwrap_or(0)) else {
            return None;
        };
        let blob = Blob::read(blob, memory);
        let rule = memory.settle(self.rule(arch, at, &blob, memory).pack());
        let (block_word, compile_id) = self.identity(blob.address, memory);
        let offset = at.pc.wrapping_sub(self.code_start(&blob)) as u32;
        Some(Site { blob: blob.address, block_word, rule, offset, compile_id })
    }

    /// Whether the code that a site was found in has not been freed since.
    #[inline(always)]
    pub fn still_has(&self, site: &Site, memory: impl ReadMemory) -> bool {
        site.block_word != 0
            && self.identity(site.blob, memory) == (site.block_word, site.compile_id)
    }

    /// The word before a blob, and the ID of its compilation. Freeing leaves the ID as it is.
    #[inline(always)]
    fn identity(&self, blob: u64, memory: impl ReadMemory) -> (u64, u32) {
        let [block_word, id] =
            memory.pair(blob.wrapping_sub(8), self.nmethod_compile_id.wrapping_add(8));
        (block_word, id as u32)
    }

    #[inline(always)]
    pub(super) fn code_start(&self, blob: &Blob) -> u64 {
        let word = blob.fields.at(self.blob_code);
        if self.is_compact == 0 { word } else { blob.address.wrapping_add((word as u32).into()) }
    }

    /// The size of a whole frame of the blob's code. It is not above 0 if that varies.
    #[inline(always)]
    pub(super) fn frame_bytes(&self, blob: &Blob) -> i32 {
        (blob.fields.at(self.blob_frame_words) as i32).wrapping_mul(8)
    }

    /// The start of the heap that holds `address` and its map of segments, or zeros.
    #[inline(always)]
    pub(super) fn heap_of(&self, address: u64) -> (u64, u64) {
        let heap = self.heaps.iter().find(|heap| address.wrapping_sub(heap.start) < heap.bytes);
        heap.map_or((0, 0), |heap| (heap.start, heap.segment_map))
    }

    /// The header of the code at `address`. A segment's byte in the map says how far to go back
    /// towards the start of its block.
    #[inline(always)]
    pub fn find_blob(&self, address: u64, memory: impl ReadMemory) -> Option<u64> {
        let (start, map) = self.heap_of(address);
        let (start, map) = (memory.settle(start), memory.settle(map));
        let mut entry =
            map.wrapping_add(address.wrapping_sub(start).wrapping_shr(self.segment_shift));
        for _ in 0..MAX_HOPS {
            let hop = (memory.word(entry & !7) >> (8 * (entry & 7))) as u8;
            if hop == 0 {
                let block = entry.wrapping_sub(map).wrapping_shl(self.segment_shift);
                let blob = start.wrapping_add(block).wrapping_add(self.block_header_bytes.into());
                return (start != 0).then_some(blob);
            }
            entry = memory.settle(entry.wrapping_sub(hop.into()));
        }
        None
    }

    #[inline(always)]
    pub(super) fn rule(
        &self,
        arch: Arch,
        at: &Registers,
        blob: &Blob,
        memory: impl ReadMemory,
    ) -> Rule {
        let bytes = self.frame_bytes(blob);
        if at.returned != 0 && bytes > 0 {
            return frame(bytes, Saved(-2));
        }
        if at.returned != 0 {
            // A return that follows no call is to a virtual thread's barrier, in a JVM that has no
            // symbol to say so. The frame pointer would skip the thread's frozen frames.
            let before = memory.word(at.pc.wrapping_sub(8));
            let follows_call = (before >> 24) as u8 == 0xe8 || (before >> 48) & 0xf8ff == 0xd0ff;
            let is_call = follows_call || matches!(arch, Arch::Arm64);
            return if is_call { Rule::FramePointer } else { Rule::Unknown };
        }
        let complete = blob.fields.at(self.blob_frame_complete) as i16;
        if bytes <= 0 || complete <= 0 {
            if matches!(arch, Arch::X86_64)
                && memory.word(at.pc.wrapping_sub(1)) as u32 == MID_ENTER
            {
                return frame(16, Saved(-2));
            }
            // A stub either has a frame pointer, or has left its return address where the call put it.
            let top = if matches!(arch, Arch::X86_64) { memory.word(at.sp) } else { at.lr };
            let is_bare = at.fp != at.sp && self.heap_of(top).0 != 0;
            return if is_bare { on_entry(arch) } else { Rule::FramePointer };
        }
        let code = self.code_start(blob);
        let offset = at.pc.wrapping_sub(code);
        let is_in_prologue = offset < complete as u64;
        if is_in_prologue {
            let entry = memory.field(blob.address, self.nmethod_verified_entry);
            let entry =
                if self.is_compact == 0 { entry.wrapping_sub(code) } else { entry & 0xffff };
            if offset <= entry {
                return on_entry(arch);
            }
        }
        match arch {
            Arch::X86_64 => x86_rule(memory.word(at.pc.wrapping_sub(1)), is_in_prologue, bytes),
            Arch::Arm64 => arm64::rule(at.pc, is_in_prologue, bytes, memory),
        }
    }
}

#[inline(always)]
pub(super) fn compiled(blob: u64, offset: u32, compile_id: u32, returned: u64) -> Reference {
    Reference {
        address: blob,
        position: u64::from(offset) | returned << 32,
        check: compile_id.into(),
    }
}

/// Every frame ends, at `cfa`, in its caller's frame pointer if it saved that, and its return address.
#[inline(always)]
fn leave(
    arch: Arch,
    rule: Rule,
    cfa: u64,
    at: &Registers,
    memory: impl ReadMemory,
) -> Result<Registers, End> {
    let link = cfa.wrapping_sub(16);
    let [fp, pc] = memory.stack(link);
    let caller = step(arch, rule, at, |_| 0, |address| Some(if address == link { fp } else { pc }));
    // No Java frame is the first of its stack, so a return address of 0 is a wrong one.
    caller.map_err(|end| if end == End::Whole { End::BadStack } else { end })
}

#[inline(always)]
pub(super) fn frame(offset_bytes: i32, fp: Saved) -> Rule {
    Rule::Frame { base: Base::SP, offset_bytes, fp, pc: Saved(-1) }
}

#[inline(always)]
fn on_entry(arch: Arch) -> Rule {
    match arch {
        Arch::X86_64 => frame(8, Saved::NOT),
        Arch::Arm64 => arm64::unsaved(0),
    }
}

/// How much of a compiled frame there is. `code` starts a byte before the next instruction.
#[inline(always)]
fn x86_rule(code: u64, is_in_prologue: bool, bytes: i32) -> Rule {
    const PUSH_RBP: u8 = 0x55;
    const POP_RBP: u8 = 0x5d;
    const RET: u8 = 0xc3;
    let (before, first, three) = (code as u8, (code >> 8) as u8, (code >> 8) as u32 & 0xff_ffff);
    let offset_bytes = if is_in_prologue {
        match three {
            // `push rbp`, or the probe of the stack that comes before it.
            _ if first == PUSH_RBP || three == 0x24_8489 => 8,
            // `sub rsp, N`, which may stand in for the push.
            0xec_8348 | 0xec_8148 if before != PUSH_RBP => 8,
            // The same, or `mov rbp, rsp`.
            0xec_8348 | 0xec_8148 | 0xec_8b48 if before == PUSH_RBP => return frame(16, Saved(-2)),
            // `mov [rsp + N], rbp`.
            0x6c_8948 | 0xac_8948 => return frame(bytes, Saved::NOT),
            _ => bytes,
        }
    } else {
        match three {
            _ if first == POP_RBP => 16,
            // What polls for a safepoint between `pop rbp` and `ret`: from JDK 16 `cmp rsp` and
            // `ja`, and before that `mov r10` and `test`.
            0xa7_3b49 | 0x67_3b49 => 8,
            _ if three as u16 == 0x870f && (code >> 56) as u8 == RET => 8,
            0x97_8b4d if before == POP_RBP => 8,
            0x02_8541 if (code >> 32) as u8 == RET => 8,
            _ if first == RET => 8,
            _ => bytes,
        }
    };
    frame(offset_bytes, if offset_bytes == 8 { Saved::NOT } else { Saved(-2) })
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;

    use super::*;
    use crate::runtimes::hotspot::Heap;

    const BLOB: u64 = 0x10_0010;
    const CODE: u64 = 0x10_0040;
    const COMPILE_ID: u64 = BLOB + 200;

    /// A heap whose first block is at 0x10_0000, and whose map of segments is all zeros.
    fn settings() -> Settings {
        let heap = Heap { start: BLOB - 16, bytes: 1 << 20, segment_map: 0x8000 };
        Settings {
            heaps: [heap; 3],
            segment_shift: 7,
            block_header_bytes: 16,
            blob_frame_words: 8,
            blob_frame_complete: 16,
            nmethod_compile_id: 200,
            ..Settings::zeroed()
        }
    }

    /// A freed method keeps its compile ID, and other code can take the end of its block.
    #[test]
    fn site_is_forgotten_once_its_block_is_freed_or_used_again() {
        let words = |used, id| [(BLOB - 8, used), (BLOB, CODE), (BLOB + 8, 4), (COMPILE_ID, id)];
        let at = Registers::returning_to(CODE + 9, 0x7000, 0);
        let site = settings().locate(Arch::X86_64, &at, &words(1, 77)[..]).unwrap();
        let holds = [(1, 77), (0, 77), (1, 78)]
            .map(|(used, id)| settings().still_has(&site, &words(used, id)[..]));
        assert_eq!(holds, [true, false, false]);
    }

    /// Its caller's frame pointer would lead past the compiled frames in between.
    #[test]
    fn stub_that_has_just_pushed_rbp_returns_to_its_caller() {
        let words = [
            (BLOB, CODE),
            (CODE, MID_ENTER.into()),
            (0x7000, 0x7100),
            (0x7008, 0xaaa),
            (0x7108, 0xbbb),
        ];
        let at = Registers { pc: CODE + 1, sp: 0x7000, fp: 0x7100, ..Registers::default() };
        let site = settings().locate(Arch::X86_64, &at, &words[..]).unwrap();
        let (_, caller) = site.step(Arch::X86_64, &at, &words[..]);
        assert_eq!(caller.map(|it| [it.pc, it.sp, it.fp]), Ok([0xaaa, 0x7010, 0x7100]));
    }
}
