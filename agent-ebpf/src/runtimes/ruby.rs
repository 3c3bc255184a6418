//! Ruby keeps an array of control frames for each thread or fiber, at the end of its VM stack. YJIT
//! keeps it up too. The names here are those of `vm_core.h`.
//!
//! ```text
//! ec ─► cfp ─► | pc | sp | iseq | self | ep | … | the caller's frame | … | end of the VM stack
//!                                        └─► | method entry | enclosing ep | flags |
//!                                                 ep[-2]         ep[-1]      ep[0]
//! ```

use bytemuck::{Pod, Zeroable};

use super::interpreter::{Cursor, Interpreter};
use super::{Fields, ReadMemory, Reference, ThreadLocal, mix};
use crate::unwind::{Arch, GeneralRegisters};

/// Blocks that are nested deeper in their method go without its class.
const MAX_NESTING: usize = 6;
/// The part of an iseq's body that is read. It holds the first four fields of the location.
pub const BODY_WORDS: usize = 14;

/// These are the same in every version, which `cargo xtask layouts` checks.
const ISEQ_BODY: u32 = 16;
const MAGIC_MASK: u64 = 0x7fff_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const DUMMY: u64 = 0x7999_0001;
const LOCAL_ENV: u64 = 0x2;
/// The flags of an internal object: its type, and `T_IMEMO`.
pub const IMEMO_MASK: u64 = 0xf01f;
pub const METHOD_ENTRY: u64 = 0x601a;
/// Holds `$~`, and takes the place of the method entry, which is its second word.
const SPECIAL_VARIABLES: u64 = 0x201a;

/// The frame that stands for the garbage collector.
///
/// In any other, the address is that of the iseq's body, or 0 for a method in C, and the check is
/// that of the method entry, or 0. The position has a hash above the index of the next instruction.
pub const COLLECTOR: Reference = Reference { address: 0, position: 1, check: 0 };
/// The index where it is not known.
pub const NO_INSTRUCTION: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// `ruby_current_ec`.
    pub context: ThreadLocal,
    /// The address of the word that has `during_gc`, and that bit. Both are 0 if they are not known.
    pub collector_flags: u64,
    pub during_collection: u64,
    pub frame_bytes: u32,
    pub body_location: u32,
}

impl Settings {
    /// A hash that tells an iseq from others that have had its address, and where its instructions are.
    #[inline(always)]
    pub fn identify_body(
        &self,
        body: u64,
        memory: impl ReadMemory,
    ) -> (u64, core::ops::Range<u64>) {
        let fields = Fields::<BODY_WORDS>(memory.words(body));
        let [type_and_size, instructions, ..] = fields.0;
        let location = |index: u32| fields.at(self.body_location.wrapping_add(8 * index) & !7);
        let hash = mix(mix(mix(mix(0, type_and_size), location(0)), location(2)), location(3));
        (hash >> 32, instructions..instructions.wrapping_add(type_and_size >> 32 << 3))
    }
}

/// The same for a method entry, by the name that it is called by.
#[inline(always)]
pub fn identify_method(called_id: u64) -> u64 {
    mix(0, called_id) >> 32
}

impl Interpreter for Settings {
    /// The context is the end of the frames. An odd frame has the collector below it.
    #[inline(always)]
    fn innermost(
        &self,
        _: Arch,
        thread_pointer: u64,
        _: &GeneralRegisters,
        memory: impl ReadMemory,
    ) -> Cursor {
        let context = self.context.address(thread_pointer, memory).map_or(0, |it| memory.word(it));
        let [stack, words, frame] = if context == 0 { [0; 3] } else { memory.words(context) };
        let end = stack.wrapping_add(words << 3);
        let is_collecting = self.collector_flags != 0
            && memory.word(self.collector_flags) & self.during_collection != 0;
        Cursor {
            frame: if stack < frame && frame < end { frame | u64::from(is_collecting) } else { 0 },
            context: end,
        }
    }

    #[inline(always)]
    fn step(&self, at: Cursor, memory: impl ReadMemory) -> (Option<Reference>, Cursor) {
        if at.frame & 1 != 0 {
            return (Some(COLLECTOR), Cursor { frame: at.frame & !1, ..at });
        }
        let next = at.frame.wrapping_add(self.frame_bytes.into());
        let caller =
            Cursor { frame: memory.settle(if next < at.context { next } else { 0 }), ..at };
        let [pc, _, iseq, _, ep] = memory.stack(at.frame);
        let mut env: [u64; 3] = memory.words(ep.wrapping_sub(16));
        let magic = env[2] & MAGIC_MASK;
        if magic == DUMMY || magic == C_BLOCK {
            return (None, caller);
        }
        if magic == C_FUNCTION {
            let [_, _, _, called_id] = memory.words(env[0]);
            let position = identify_method(called_id) << 32;
            return (Some(Reference { address: 0, position, check: env[0] }), caller);
        }
        for _ in 0..MAX_NESTING {
            if env[2] & LOCAL_ENV != 0 {
                break;
            }
            env = memory.words((env[1] & !3).wrapping_sub(16));
        }
        let method = memory.settle(method_entry(env[0], memory));
        let body = memory.field(iseq, ISEQ_BODY);
        let (hash, instructions) = self.identify_body(body, memory);
        // YJIT sets `pc` only when something may look at it.
        let is_set = instructions.start <= pc && pc <= instructions.end;
        let index = memory.settle(if is_set {
            (pc - instructions.start) >> 3
        } else {
            NO_INSTRUCTION.into()
        });
        (Some(Reference { address: body, position: hash << 32 | index, check: method }), caller)
    }
}

/// The method entry that an environment's slot leads to, or 0.
#[inline(always)]
fn method_entry(slot: u64, memory: impl ReadMemory) -> u64 {
    if slot == 0 {
        return 0;
    }
    let [flags, inner] = memory.words(slot);
    match flags & IMEMO_MASK {
        METHOD_ENTRY => slot,
        SPECIAL_VARIABLES if inner != 0 && memory.word(inner) & IMEMO_MASK == METHOD_ENTRY => inner,
        _ => 0,
    }
}
