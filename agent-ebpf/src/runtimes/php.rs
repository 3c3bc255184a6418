//! PHP keeps a chain of `zend_execute_data`, each of which points to its `zend_function`.
//!
//! A closure's or a script's `zend_function` is freed with its request, long before the agent could
//! read it. So a frame refers to the strings that name it, which opcache keeps for good.

use bytemuck::{Pod, Zeroable};

use super::interpreter::{Cursor, Interpreter};
use super::{ReadMemory, Reference, ThreadLocal, mix};
use crate::unwind::{Arch, GeneralRegisters};

/// These are the same in every version, which `cargo xtask layouts` checks.
const INTERNAL_FUNCTION: u8 = 1;
const OBJECT: u8 = 8;
const OPLINE_LINE: u32 = 24;
const CLASS_NAME: u32 = 8;
/// A `zend_string` has its hash here, then its length, and then its text.
pub const STRING_HASH: u32 = 8;

/// Of a longer chain of `yield from`, the inner generators are left out.
const MAX_DELEGATIONS: usize = 8;

/// An aligned pointer takes this many bits.
const POINTER_BITS: u32 = 45;
const LINE_BITS: u32 = 19;
/// What a line has in the first word of a reference, below the tag.
const LOW_LINE_BITS: u32 = 15;
const IDENTITY_BITS: u32 = 34;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// The address of `EG(current_execute_data)`. In a thread-safe build, its offset in the block
    /// that `globals` points to.
    pub current_frame: u64,
    /// `_tsrm_ls_cache`, in a thread-safe build.
    pub globals: ThreadLocal,
    pub is_thread_safe: u64,
    /// Of `filename` in a `zend_op_array`. The first and the last line follow it.
    pub function_file: u32,
    /// `ZEND_ACC_CLOSURE`. The next bit is `ZEND_ACC_FAKE_CLOSURE`, for one made of a named function.
    pub closure_flag: u32,
    /// Of `execute_data` and `node.parent` in a `zend_generator`.
    pub generator_frame: u32,
    pub generator_delegate: u32,
}

/// What a [`Reference`] holds. Each name is the address of a `zend_string`, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// For a closure, eight times the number of its first line.
    pub function: u64,
    pub class: u64,
    pub file: u64,
    pub line: u32,
    /// Follows from the text of the names, and not from where they are.
    pub identity: u64,
}

#[inline(always)]
const fn lowest(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

impl Call {
    #[inline(always)]
    pub fn pack(self) -> Reference {
        let word =
            |pointer: u64, rest: u64| lowest(pointer >> 3, POINTER_BITS) | rest << POINTER_BITS;
        let line = u64::from(self.line);
        let rest = line >> LOW_LINE_BITS | self.identity << (LINE_BITS - LOW_LINE_BITS);
        Reference {
            address: word(self.function, lowest(line, LOW_LINE_BITS)),
            position: word(self.class, rest),
            check: word(self.file, rest >> (64 - POINTER_BITS)),
        }
    }

    pub fn unpack(Reference { address, position, check }: Reference) -> Self {
        let [function, class, file] =
            [address, position, check].map(|word| lowest(word, POINTER_BITS) << 3);
        let rest = position >> POINTER_BITS | check >> POINTER_BITS << (64 - POINTER_BITS);
        let line = lowest(address >> POINTER_BITS | rest << LOW_LINE_BITS, LINE_BITS) as u32;
        Self { function, class, file, line, identity: rest >> (LINE_BITS - LOW_LINE_BITS) }
    }

    /// The first line, if it is a closure. No program has its memory as low as that.
    #[inline(always)]
    pub fn closure_line(&self) -> Option<u32> {
        (1..1 << LINE_BITS).contains(&(self.function >> 3)).then_some((self.function >> 3) as u32)
    }

    /// What `identity` is, if the names are still in their places.
    #[inline(always)]
    pub fn identify(&self, memory: impl ReadMemory) -> u64 {
        let function = match self.closure_line() {
            Some(_) => self.function,
            None => fingerprint(self.function, memory),
        };
        let function = memory.settle(function);
        let class = memory.settle(fingerprint(self.class, memory));
        mix(mix(mix(0, function), class), fingerprint(self.file, memory)) >> (64 - IDENTITY_BITS)
    }
}

/// Of a string's hash, which it may lack, its length and its first bytes.
#[inline(always)]
fn fingerprint(string: u64, memory: impl ReadMemory) -> u64 {
    if string == 0 {
        return 0;
    }
    let [hash, length, start] = memory.words(string.wrapping_add(STRING_HASH.into()));
    // What follows the zero at the end is whatever was there before.
    mix(mix(hash, length), start << (56 - 8 * length.min(7)))
}

impl Settings {
    /// Of the chain of `yield from` that begins at `outermost`, the generator that waits for `inner`.
    #[inline(always)]
    fn delegating_to(&self, inner: u64, outermost: u64, memory: impl ReadMemory) -> u64 {
        let mut generator = outermost;
        for _ in 1..MAX_DELEGATIONS {
            let delegate = memory.field(generator, self.generator_delegate);
            if delegate == inner {
                break;
            }
            generator = delegate;
        }
        memory.settle(generator)
    }
}

impl Interpreter for Settings {
    /// Here the context is the loop's own opline, which it saves in the frame only before a call.
    #[inline(always)]
    fn innermost(
        &self,
        arch: Arch,
        thread_pointer: u64,
        registers: &GeneralRegisters,
        memory: impl ReadMemory,
    ) -> Cursor {
        let base = match self.is_thread_safe {
            0 => 0,
            _ => self.globals.address(thread_pointer, memory).map_or(0, |it| memory.word(it)),
        };
        let frame = memory.word(base.wrapping_add(self.current_frame));
        // The loop has its frame and its opline in `r14` and `r15`, or in `x27` and `x28`.
        let [in_frame, opline] = if matches!(arch, Arch::X86_64) { [1, 0] } else { [12, 13] };
        Cursor { frame, context: if registers[in_frame] == frame { registers[opline] } else { 0 } }
    }

    #[inline(always)]
    fn step(&self, at: Cursor, memory: impl ReadMemory) -> (Option<Reference>, Cursor) {
        let [mut opline, _, _, mut function, this, this_type, previous] = memory.words(at.frame);
        let mut caller = Cursor { frame: previous, context: 0 };
        let mut running = at.context;
        // One frame with no function stands for all the generators that are in a `yield from`.
        if function == 0 && this_type as u8 == OBJECT {
            let generator = self.delegating_to(at.context, this, memory);
            if generator != this {
                caller = Cursor { context: generator, ..at };
            }
            // The innermost has had a frame of its own.
            if memory.field(generator, self.generator_delegate) == 0 {
                return (None, caller);
            }
            [opline, _, _, function] = memory.words(memory.field(generator, self.generator_frame));
            running = 0;
        }
        let running = memory.settle(running);
        if function == 0 {
            return (None, caller);
        }
        let [head, name, scope] = memory.words(function);
        let class = memory.settle(if scope == 0 { 0 } else { memory.field(scope, CLASS_NAME) });
        let mut call = Call { function: name, class, file: 0, line: 0, identity: 0 };
        if head as u8 != INTERNAL_FUNCTION {
            let [file, lines] = memory.words(function.wrapping_add(self.function_file.into()));
            let (first, last) = (lines as u32, ((lines >> 32) as u32).min((1 << LINE_BITS) - 1));
            let line_of = |opline: u64| {
                let line = if opline == 0 { 0 } else { memory.field(opline, OPLINE_LINE) as u32 };
                memory.settle(if first <= line && line <= last { line.into() } else { 0 })
            };
            let running = line_of(running);
            call.line = memory.settle(if running == 0 { line_of(opline) } else { running }) as u32;
            call.file = file;
            let is_closure =
                (head >> 32) as u32 & self.closure_flag.wrapping_mul(3) == self.closure_flag;
            call.function =
                memory.settle(if is_closure { lowest(first.into(), LINE_BITS) << 3 } else { name });
        } else if name == 0 {
            return (None, caller);
        }
        call.identity = call.identify(memory);
        (Some(call.pack()), caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every field comes back whole at its largest, and leaves the others and the tag alone.
    #[test]
    fn call_fits_a_reference() {
        let none = Call { function: 0, class: 0, file: 0, line: 0, identity: 0 };
        let pointer = (1 << 48) - 8;
        for call in [
            Call { function: pointer, ..none },
            Call { class: pointer, ..none },
            Call { file: pointer, ..none },
            Call { line: (1 << LINE_BITS) - 1, ..none },
            Call { identity: (1 << IDENTITY_BITS) - 1, ..none },
        ] {
            assert_eq!(
                (Call::unpack(call.pack()), call.pack().address & Reference::TAG_MASK),
                (call, 0)
            );
        }
    }
}
