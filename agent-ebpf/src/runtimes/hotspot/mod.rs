//! HotSpot's frames are on the native stack. Interpreted ones have frame pointers. The size of a
//! compiled one is in the header of its code, which the code cache's map of segments leads to.

mod frozen;
mod spills;

use bytemuck::{Pod, Zeroable};

pub use self::frozen::{COLOURED, Continuations, Cursor, WIDE};
use super::{Fields, ReadMemory, Reference, mix};
use crate::unwind::{Arch, Base, End, Registers, Rule, Saved, step};

/// Each goes back up to 254 segments, of 64 bytes or more.
const MAX_HOPS: usize = 16;
/// `push rbp` and `mov rbp, rsp`. Between the two, the frame pointer is still the caller's.
const MID_ENTER: u32 = 0xec8b_4855;
/// Where an interpreted frame has these, in bytes below its frame pointer.
const CALLERS_SP: u64 = 8;
const METHOD: u64 = 24;
const X86_64_POOL_CACHE: u64 = 48;
const X86_64_BYTECODE: u64 = 64;
/// In the position of an interpreted frame, whose address is that of a `Method`, beside the lower
/// half of its bytecode's address.
pub const INTERPRETED: u64 = 1 << 33;
/// In the position of any other, beside its offset in the code, if that is a return address.
pub const RETURNED: u64 = 1 << 32;

/// Where an interpreted frame's check has the hash of its class's name, which is the last thing read.
const HASH_SHIFT: u32 = 48;

/// The fields of a `CodeBlob` that [`Settings`] names are in this many bytes from its start.
pub const BLOB_HEADER_BYTES: u32 = 96;

/// A `CodeBlob`: the header of a compiled method, or of a stub.
struct Blob {
    address: u64,
    fields: Fields<{ BLOB_HEADER_BYTES as usize / 8 }>,
}

impl Blob {
    #[inline(always)]
    fn read(address: u64, memory: impl ReadMemory) -> Self {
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

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Heap {
    pub start: u64,
    pub bytes: u64,
    pub segment_map: u64,
}

/// Those after `is_compact` are offsets of fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub heaps: [Heap; 3],
    pub continuations: Continuations,
    pub interpreter_start: u64,
    pub interpreter_bytes: u64,
    /// The address of the number of classes that have been unloaded, or 0.
    pub unloaded_classes: u64,
    pub segment_shift: u32,
    pub block_header_bytes: u32,
    /// 1 from JDK 23, whose code headers have small offsets in place of addresses.
    pub is_compact: u32,
    pub blob_code: u32,
    pub blob_frame_words: u32,
    pub blob_frame_complete: u32,
    pub nmethod_compile_id: u32,
    pub nmethod_verified_entry: u32,
    pub method_constant: u32,
    /// From `constant_pool`.
    pub name_index_distance: u32,
    pub constant_pool: u32,
    pub pool_class: u32,
    pub class_name: u32,
    pub symbol_hash: u32,
}

impl Settings {
    /// The interpreted frame at `at`, unless it is half built, and its caller's registers.
    ///
    /// `r13` is that register as the sample found it, where the interpreter keeps its next bytecode.
    #[inline(always)]
    pub fn step_interpreted(
        &self,
        arch: Arch,
        at: &Registers,
        r13: u64,
        memory: impl ReadMemory,
    ) -> (Option<Reference>, Result<Registers, End>) {
        let lowest = at.fp.wrapping_sub(X86_64_BYTECODE);
        let slots: [u64; X86_64_BYTECODE as usize / 8 + 2] =
            memory.stack(lowest).unwrap_or_default();
        let slot = |below: u64| slots[(X86_64_BYTECODE - below) as usize / 8];
        let [.., callers_fp, callers_pc] = slots;
        let saved = |address: u64| Some(if address == at.fp { callers_fp } else { callers_pc });
        // A compiled caller's frame is measured from before its arguments were laid out anew.
        let caller = step(arch, Rule::FramePointer, at, |_| 0, saved)
            .map(|caller| Registers { sp: slot(CALLERS_SP), ..caller });
        if caller.is_err() || at.fp.wrapping_sub(METHOD) < at.sp {
            return (None, caller);
        }
        let bytecode = match arch {
            Arch::X86_64 if at.returned == 0 => r13,
            Arch::X86_64 => slot(X86_64_BYTECODE),
            Arch::Arm64 => 0,
        };
        // Until a class is unloaded, these are those of one method. Redefining changes the cache.
        let is_at_call = matches!(arch, Arch::X86_64) && at.returned != 0;
        let key = (is_at_call && self.unloaded_classes != 0).then(
            #[inline(always)]
            || {
                let address = self.unloaded_classes;
                let [unloaded] = memory.once(
                    address,
                    #[inline(always)]
                    || [memory.word(address)],
                );
                mix(mix(mix(mix(0, slot(METHOD)), slot(X86_64_POOL_CACHE)), bytecode), unloaded)
            },
        );
        let check = memory.kept(
            key,
            #[inline(always)]
            || {
                let check = self.check(slot(METHOD), memory);
                (check, check >> HASH_SHIFT != 0)
            },
        );
        (Some(interpreted(slot(METHOD), bytecode, check)), caller)
    }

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
    pub fn is_interpreted(&self, pc: u64) -> bool {
        pc.wrapping_sub(self.interpreter_start) < self.interpreter_bytes
    }

    /// Classes are unloaded, and their memory is used again. Each symbol has a random hash.
    #[inline(always)]
    pub fn check(&self, method: u64, memory: impl ReadMemory) -> u64 {
        let pool_slot =
            memory.field(method, self.method_constant).wrapping_add(self.constant_pool.into());
        let [pool, name_index] = memory.pair(pool_slot, self.name_index_distance);
        let [class] = memory.once(
            pool,
            #[inline(always)]
            || {
                let class = memory.field(pool, self.pool_class);
                [memory.field(memory.field(class, self.class_name), self.symbol_hash) << HASH_SHIFT
                    ^ class]
            },
        );
        class ^ (name_index & 0xffff) << 32
    }

    #[inline(always)]
    fn code_start(&self, blob: &Blob) -> u64 {
        let word = blob.fields.at(self.blob_code);
        if self.is_compact == 0 { word } else { blob.address.wrapping_add((word as u32).into()) }
    }

    /// The size of a whole frame of the blob's code. It is not above 0 if that varies.
    #[inline(always)]
    fn frame_bytes(&self, blob: &Blob) -> i32 {
        (blob.fields.at(self.blob_frame_words) as i32).wrapping_mul(8)
    }

    /// The start of the heap that holds `address` and its map of segments, or zeros.
    #[inline(always)]
    fn heap_of(&self, address: u64) -> (u64, u64) {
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
    fn rule(&self, arch: Arch, at: &Registers, blob: &Blob, memory: impl ReadMemory) -> Rule {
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
            Arch::Arm64 if is_in_prologue => Rule::Unknown,
            Arch::Arm64 => frame(bytes, Saved(-2)),
        }
    }
}

#[inline(always)]
fn interpreted(method: u64, bytecode: u64, check: u64) -> Reference {
    Reference { address: method, position: INTERPRETED | u64::from(bytecode as u32), check }
}

#[inline(always)]
fn compiled(blob: u64, offset: u32, compile_id: u32, returned: u64) -> Reference {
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
    let [fp, pc] = memory.stack(link).unwrap_or_default();
    step(arch, rule, at, |_| 0, |address| Some(if address == link { fp } else { pc }))
}

#[inline(always)]
fn frame(offset_bytes: i32, fp: Saved) -> Rule {
    Rule::Frame { base: Base::SP, offset_bytes, fp, pc: Saved(-1) }
}

#[inline(always)]
fn on_entry(arch: Arch) -> Rule {
    match arch {
        Arch::X86_64 => frame(8, Saved::NOT),
        Arch::Arm64 => {
            Rule::Frame { base: Base::SP, offset_bytes: 0, fp: Saved::NOT, pc: Saved::NOT }
        }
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
    use super::*;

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
        assert_eq!(caller, Ok(Registers::returning_to(0xaaa, 0x7010, 0x7100)));
    }
}
