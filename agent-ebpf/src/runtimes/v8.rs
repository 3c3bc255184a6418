//! V8's frames are on the native stack, and all have frame pointers. That of a JavaScript function
//! holds the function. Any other holds a number that says what it is for.

use bytemuck::{Pod, Zeroable};

use super::{ReadMemory, Reference, SPREAD};
use crate::unwind::{Arch, End, Registers, Rule, step};

/// Where a frame has its function, in bytes below its frame pointer.
const FUNCTION: u64 = 16;
/// The types of the frames by which C++ calls JavaScript.
const ENTRY: u64 = 2;
const CONSTRUCT_ENTRY: u64 = 4;
/// On arm64 these have `x19` to `x28` and `d8` to `d15` above the frame record, and not below it. See
/// V8's `src/execution/arm64/frame-constants-arm64.h`.
const ARM64_SAVED_BY_ENTRY_BYTES: u64 = 18 * 8;
/// No two of V8's built-in routines are further apart.
const BUILTINS_BYTES: u64 = 4 << 20;
/// A position is an address in compiled code, or 0, under a hash of the instructions there.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// Offsets of fields from a pointer to their object, which has its lowest bit set.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    pub function_shared: u32,
    pub shared_script: u32,
    /// From `shared_script`.
    pub literal_id_distance: u32,
    pub script_id: u32,
}

impl Settings {
    /// The function whose frame `at` is in, if it is one's, and its caller's registers.
    #[inline(always)]
    pub fn step(
        &self,
        arch: Arch,
        at: &Registers,
        is_builtin: bool,
        memory: impl ReadMemory,
    ) -> (Reference, Result<Registers, End>) {
        let function_slot = at.fp.wrapping_sub(FUNCTION);
        let [function, context_or_type, callers_fp, callers_pc] = memory.stack(function_slot);
        let saved = |address: u64| Some(if address == at.fp { callers_fp } else { callers_pc });
        let is_entry =
            matches!(arch, Arch::Arm64) && matches!(context_or_type, ENTRY | CONSTRUCT_ENTRY);
        let above = if is_entry { ARM64_SAVED_BY_ENTRY_BYTES } else { 0 };
        let caller = step(arch, Rule::FramePointer, at, |_| 0, saved)
            .map(|caller| Registers { sp: caller.sp.wrapping_add(above), ..caller });
        if caller.is_err() || function_slot < at.sp || context_or_type & 1 == 0 {
            return (Reference::NONE, caller);
        }
        let key = function ^ at.lookup_address().wrapping_mul(SPREAD);
        let [address, position, check] = memory.once(
            key,
            #[inline(always)]
            || {
                let shared = memory.field(function, self.function_shared);
                let address = match (is_builtin, at.returned) {
                    // A tick, like a call, belongs to the instruction that has just run.
                    (false, _) => at.pc.wrapping_sub(1),
                    (true, 0) => caller_of_builtin(arch, at, memory),
                    (true, _) => 0,
                };
                let position = if address == 0 { 0 } else { position(address, memory) };
                [shared, memory.settle(position), self.check(shared, memory)]
            },
        );
        (Reference { address, position, check }, caller)
    }

    /// Scripts are numbered, and so are the functions in each. The garbage collector changes neither.
    #[inline(always)]
    pub fn check(&self, shared: u64, memory: impl ReadMemory) -> u64 {
        let script_slot = shared.wrapping_add(self.shared_script.into());
        let [script, literal_id] = memory.pair(script_slot, self.literal_id_distance);
        let [script_id] = memory.once(
            script,
            #[inline(always)]
            || [memory.field(script, self.script_id)],
        );
        script_id ^ u64::from(literal_id as u32)
    }
}

/// Code that is thrown away makes room for other code, of the same function too.
#[inline(always)]
pub fn position(address: u64, memory: impl ReadMemory) -> u64 {
    address & ADDRESS_MASK | memory.word(address).wrapping_mul(SPREAD) & !ADDRESS_MASK
}

/// Where compiled code called a built-in routine that has no frame, or 0.
#[inline(always)]
fn caller_of_builtin(arch: Arch, at: &Registers, memory: impl ReadMemory) -> u64 {
    let returns_to = if matches!(arch, Arch::X86_64) { memory.word(at.sp) } else { at.lr };
    let before = memory.word(returns_to.wrapping_sub(8));
    // `call OFFSET`, or `call r10`.
    let follows_call = (before >> 24) as u8 == 0xe8 || before >> 40 == 0xd2_ff41;
    let is_call = follows_call || matches!(arch, Arch::Arm64);
    if is_call && returns_to.abs_diff(at.pc) > BUILTINS_BYTES {
        returns_to.wrapping_sub(1)
    } else {
        0
    }
}
