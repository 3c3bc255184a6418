//! An interpreter's loop in its file, and the stacks of those whose frames replace all that is above it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};
use pilotlight_agent_ebpf::maps::FileId;
use pilotlight_agent_ebpf::record::{Location, RawFrame};
use pilotlight_agent_ebpf::runtimes::interpreter::{Interpreter, MAX_FRAMES};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Stage};
use pilotlight_agent_ebpf::unwind::{Arch, End};
use serde::{Deserialize, Serialize};

use super::Memory;
use crate::binary::elf::Elf;
use crate::stack::{Call, Record, Unnamed};

/// A function that the loop jumps into at this many places is a part of it.
const MIN_JUMP_TARGETS: usize = 8;
const MAX_PARTS: usize = 4;

/// The file offsets of the function that runs bytecode. Its main part is the last.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Loop(pub(super) Vec<Range<u32>>);

impl Loop {
    pub(super) fn at(elf: &Elf<'_>, function: Range<u64>) -> Self {
        let parts = cold_parts(elf, &function).unwrap_or_default().into_iter().chain([function]);
        Self(parts.filter_map(|part| elf.offsets_of(part)).collect())
    }

    pub(super) fn contains(&self, offset: u32) -> bool {
        self.0.iter().any(|part| part.contains(&offset))
    }

    /// What has `stage` take an interpreter's frames, and end the native walk here or in generated code.
    pub(super) fn claim(
        &self,
        file: FileId,
        stage: Stage,
        settings: impl Interpreter,
    ) -> kernel::Runtime {
        let main = self.0.last().cloned().unwrap_or_default();
        kernel::Runtime::on_the_stack(stage, settings, (file, main)).beginning_with(stage)
    }

    /// Puts the interpreter's frames in the place of the innermost call of the loop, and of all its
    /// callers. Without them, the loop counts as unnamed for `lack`.
    ///
    /// A JIT notes a frame's position only before a call, so the running one is given `without_line`.
    pub(super) fn interleave(
        &self,
        file: FileId,
        record: &mut Record,
        lack: Unnamed,
        without_line: fn(Reference) -> Reference,
    ) {
        let offset = |frame: RawFrame| match frame.location() {
            Location::File { file: found, offset } if found == file => Some(offset),
            _ => None,
        };
        let is_loop = |frame: RawFrame| offset(frame).is_some_and(|offset| self.contains(offset));
        let (mut references, mut natives) = record.take_user_frames();
        let is_generated = |frame: RawFrame| matches!(frame.location(), Location::Anonymous { .. });
        let entered = natives.iter().position(|&frame| is_loop(frame) || is_generated(frame));
        // The interpreter's frames are not the callers of `main`.
        if references.is_empty() || entered.is_none() && record.end == End::Whole {
            let call = |frame| {
                if is_loop(frame) { Call::Opaque(frame, lack) } else { Call::Native(frame) }
            };
            return record.frames.extend(natives.into_iter().map(call));
        }
        if let Some(entered) = entered {
            if is_generated(natives[entered]) {
                references[0] = without_line(references[0]);
            }
            natives.truncate(entered);
            record.end = End::Whole;
        }
        if references.pop_if(|last| *last == Reference::CUT).is_some() {
            record.end = End::TooDeep;
        }
        let call = |frame| {
            if offset(frame).is_some() { Call::IfNamed(frame) } else { Call::Native(frame) }
        };
        record.frames.extend(natives.into_iter().map(call));
        record.frames.extend(references.into_iter().map(Call::Reference));
    }
}

/// The frames of a thread that is asleep.
pub(super) fn frames_of(
    settings: &impl Interpreter,
    thread_pointer: u64,
    memory: &Memory,
) -> Vec<Reference> {
    let mut frames = Vec::new();
    let mut cursor = settings.innermost(Arch::HOST, thread_pointer, &[0; _], memory);
    for _ in 0..MAX_FRAMES {
        if cursor.frame == 0 {
            return frames;
        }
        let (reference, caller) = settings.step(cursor, memory);
        frames.extend(reference);
        cursor = caller;
    }
    frames.extend((cursor.frame != 0).then_some(Reference::CUT));
    frames
}

/// Compilers move a function's rare paths away, under names that stripping removes.
fn cold_parts(elf: &Elf<'_>, function: &Range<u64>) -> Option<Vec<Range<u64>>> {
    let frames = elf.call_frames().filter(|_| elf.arch == Arch::X86_64)?;
    let instructions =
        Decoder::with_ip(64, elf.code_of(function)?, function.start, DecoderOptions::NONE);
    let jumps = instructions.into_iter().filter(|insn| insn.is_jmp_near() || insn.is_jcc_near());
    let targets: BTreeSet<_> = jumps.map(|jump| jump.near_branch_target()).collect();
    let mut parts = BTreeMap::<_, usize>::new();
    let outside = targets.into_iter().filter(|target| !function.contains(target));
    for part in outside.filter_map(|target| frames.function(target)) {
        *parts.entry((part.start, part.end)).or_default() += 1;
    }
    let parts = parts.into_iter().filter(|&(_, targets)| targets >= MIN_JUMP_TARGETS);
    Some(parts.map(|((start, end), _)| start..end).take(MAX_PARTS).collect())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable as _;
    use pilotlight_agent_ebpf::maps::Mapping;
    use pilotlight_agent_ebpf::record::Header;

    use super::*;

    /// From the leaf up. Of the native frames, `L` is the loop, `j` generated code, `i` the rest of
    /// the interpreter and `x` another file. The interpreter's frames are digits, `0` has no line, and `.` is the cut.
    fn interleaved(natives: &str, own: &str, end: End) -> (String, End) {
        let reference = |c: u8| match c {
            b'.' => Reference::CUT,
            _ => Reference { address: c.into(), ..Reference::CUT },
        };
        let native = |c: u8| {
            let file = match c {
                b'j' => FileId::ANONYMOUS,
                b'x' => FileId(2),
                _ => FileId(1),
            };
            Call::Native(RawFrame::user(&Mapping { file, ..Mapping::zeroed() }, c.into()))
        };
        let frames =
            own.bytes().map(reference).map(Call::Reference).chain(natives.bytes().map(native));
        let mut record = Record {
            labels: Default::default(),
            header: Header::zeroed(),
            frames: frames.collect(),
            end,
            copy: Box::default(),
            asleep: None,
        };
        Loop(vec![76..77, 0..0]).interleave(
            FileId(1),
            &mut record,
            Unnamed::UnsupportedRuntime,
            |_| Reference { address: b'0'.into(), ..Reference::CUT },
        );
        let letter = |call: &Call| match call {
            Call::Reference(reference) => reference.address as u8 as char,
            Call::Native(frame) | Call::IfNamed(frame) => frame.0 as u8 as char,
            Call::Opaque(..) | Call::Late(_) => '?',
        };
        (record.frames.iter().map(letter).collect(), record.end)
    }

    /// A stack is whole once the native walk has come to the loop or the JIT, and is cut otherwise.
    #[test]
    fn frames_replace_the_loop_and_its_callers() {
        for (natives, own, end, expected) in [
            ("xiLiLix", "123", End::Whole, ("xi123", End::Whole)),
            ("ijx", "12", End::UnknownCode, ("i02", End::Whole)),
            ("L", "12.", End::Whole, ("12", End::TooDeep)),
            ("xx", "12", End::NoRule, ("xx12", End::NoRule)),
            ("xix", "12", End::Whole, ("xix", End::Whole)),
            ("iLix", "", End::Whole, ("i?ix", End::Whole)),
        ] {
            let (frames, end) = interleaved(natives, own, end);
            assert_eq!((&*frames, end), expected, "{natives} {own}");
        }
    }
}
