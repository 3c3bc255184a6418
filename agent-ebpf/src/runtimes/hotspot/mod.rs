//! HotSpot's frames are on the native stack. Interpreted ones have frame pointers. The size of a
//! compiled one is in the header of its code, which the code cache's map of segments leads to.

mod arm64;
mod compiled;
mod frozen;
mod spills;

use bytemuck::{Pod, Zeroable};

pub use self::compiled::Site;
pub use self::frozen::{COLOURED, Continuations, Cursor, WIDE};
use super::{ReadMemory, Reference, mix};
use crate::unwind::{Arch, End, Registers, Rule, step};

/// Where an interpreted frame has these, in bytes below its frame pointer.
const CALLERS_SP: u64 = 8;
const METHOD: u64 = 24;
const X86_64_POOL_CACHE: u64 = 48;
const X86_64_BYTECODE: u64 = 64;
const ARM64_POOL_CACHE: u64 = 56;
const ARM64_BYTECODE: u64 = 72;
/// In the position of an interpreted frame, whose address is that of a `Method`, beside the lower
/// half of its bytecode's address.
pub const INTERPRETED: u64 = 1 << 33;
/// In the position of any other, beside its offset in the code, if that is a return address.
pub const RETURNED: u64 = 1 << 32;

/// Where an interpreted frame's check has the hash of its class's name, which is the last thing read.
const HASH_SHIFT: u32 = 48;

/// The fields of a `CodeBlob` that [`Settings`] names are in this many bytes from its start.
pub const BLOB_HEADER_BYTES: u32 = 96;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Heap {
    pub start: u64,
    pub bytes: u64,
    pub segment_map: u64,
}

/// Where one JVM has its code, and how its structs are laid out. The fields after `is_compact` are
/// offsets in those.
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
    /// `next_bytecode` is the interpreter's register for that, as the sample found it.
    #[inline(always)]
    pub fn step_interpreted(
        &self,
        arch: Arch,
        at: &Registers,
        next_bytecode: u64,
        memory: impl ReadMemory,
    ) -> (Reference, Result<Registers, End>) {
        let (saved_bytecode, pool_cache) = match arch {
            Arch::X86_64 => (X86_64_BYTECODE, X86_64_POOL_CACHE),
            Arch::Arm64 => (ARM64_BYTECODE, ARM64_POOL_CACHE),
        };
        let lowest = at.fp.wrapping_sub(ARM64_BYTECODE);
        let slots: [u64; ARM64_BYTECODE as usize / 8 + 2] = memory.stack(lowest);
        let slot = |below: u64| slots[(ARM64_BYTECODE - below) as usize / 8];
        let [.., callers_fp, callers_pc] = slots;
        let saved = |address: u64| Some(if address == at.fp { callers_fp } else { callers_pc });
        // A compiled caller's frame is measured from before its arguments were laid out anew.
        let caller = step(arch, Rule::FramePointer, at, |_| 0, saved)
            .map(|caller| Registers { sp: slot(CALLERS_SP), ..caller });
        if caller.is_err() || at.fp.wrapping_sub(METHOD) < at.sp {
            return (Reference::NONE, caller);
        }
        let is_at_call = at.returned != 0;
        let bytecode = if is_at_call { slot(saved_bytecode) } else { next_bytecode };
        // Until a class is unloaded, these are those of one method. Redefining changes the cache.
        let key = (is_at_call && self.unloaded_classes != 0).then(
            #[inline(always)]
            || {
                let address = self.unloaded_classes;
                let [unloaded] = memory.once(
                    address,
                    #[inline(always)]
                    || [memory.word(address)],
                );
                mix(mix(mix(mix(0, slot(METHOD)), slot(pool_cache)), bytecode), unloaded)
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
        (interpreted(slot(METHOD), bytecode, check), caller)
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
}

#[inline(always)]
fn interpreted(method: u64, bytecode: u64, check: u64) -> Reference {
    Reference { address: method, position: INTERPRETED | u64::from(bytecode as u32), check }
}
