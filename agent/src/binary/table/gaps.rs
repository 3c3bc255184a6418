//! Finds rules for the code that no table describes: musl, start-up code and much assembly.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use object::{Object as _, SymbolIndex};
use pilotlight_agent_ebpf::unwind::{Arch, Base, Rule, Saved};

use super::rows::Rows;
use super::{KeepsFramePointers, arm64, x86};
use crate::binary::elf::Elf;

/// A shorter gap is padding, or a function too small to have a frame. It is not even read.
const MIN_GAP_BYTES: u64 = 16;
/// How much undescribed code is read in one file. The rest is walked by frame pointers.
const MAX_READ_BYTES: u64 = 32 << 20;
/// A table that gives a shorter function no frame is believed.
const MIN_CHECKED_BYTES: u64 = 256;

/// The `rt_sigreturn` system call, in each way that it is written.
const X86_64_SIGRETURN: &[&[u8]] = &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
const ARM64_SIGRETURN: &[&[u8]] = &[b"\x68\x11\x80\xd2\x01\0\0\xd4"];
/// Boost.Context's `push rbp; jmp rbx`, which starts a fiber's function, and the code after it, to
/// which that function would return.
const BOOST_TRAMPOLINES: [&[u8]; 2] =
    [b"\x55\xff\xe3\x48\x31\xff", b"\x55\xff\xe3\xf3\x0f\x1e\xfa\x48\x31\xff"];

/// The rule at a function's first instruction.
pub(super) fn on_entry(arch: Arch) -> Rule {
    let (offset_bytes, pc) = match arch {
        Arch::X86_64 => (8, Saved(-1)),
        Arch::Arm64 => (0, Saved::NOT),
    };
    Rule::Frame { base: Base::SP, offset_bytes, fp: Saved::NOT, pc }
}

pub(super) struct Gaps<'e, 'a> {
    elf: &'e Elf<'a>,
    code: Vec<Range<u64>>,
    starts: OnceCell<Vec<(u64, Option<SymbolIndex>)>>,
    bytes_left: u64,
    keeps_frame_pointers: KeepsFramePointers,
}

impl<'e, 'a> Gaps<'e, 'a> {
    pub(super) fn new(elf: &'e Elf<'a>, keeps_frame_pointers: KeepsFramePointers) -> Self {
        Self {
            elf,
            code: elf.code(),
            starts: OnceCell::new(),
            bytes_left: MAX_READ_BYTES,
            keeps_frame_pointers,
        }
    }

    pub(super) fn fill(&mut self, gap: Range<u64>, rows: &mut Rows) {
        let arch = self.elf.arch;
        // arm64's vDSO has its signal trampoline in a gap of three instructions.
        let is_small = gap.end - gap.start < MIN_GAP_BYTES && self.elf.file.data().len() > 64 << 10;
        if gap.is_empty() || is_small {
            return rows.push(gap.start, on_entry(arch));
        }
        if (self.keeps_frame_pointers)(self.elf, &gap) {
            return rows.push(gap.start, Rule::FramePointer);
        }
        rows.push(gap.start, Rule::Unknown);
        let first = self.code.partition_point(|code| code.end <= gap.start);
        for index in first..self.code.partition_point(|code| code.start < gap.end) {
            let part = self.code[index].start.max(gap.start)..self.code[index].end.min(gap.end);
            let Some(bytes) = part.end.checked_sub(part.start) else { continue };
            match self.elf.code_of(&part).zip(self.bytes_left.checked_sub(bytes)) {
                Some((code, left)) => {
                    self.bytes_left = left;
                    for (at, rule) in self.read(part.start, code) {
                        rows.push(at, rule);
                    }
                }
                None => rows.push(part.start, Rule::FramePointer),
            }
            rows.push(part.end, Rule::Unknown);
        }
    }

    /// Reads a function to which its table gives no frame, if it plainly has one. Much assembly,
    /// such as OpenBLAS's, opens a table and puts nothing in it.
    pub(super) fn check(&mut self, function: Range<u64>, rows: &mut Rows) {
        let bytes = function.end - function.start;
        if self.elf.arch != Arch::X86_64 || bytes < MIN_CHECKED_BYTES {
            return;
        }
        let code = self.elf.code_of(&function);
        let Some(code) = code.filter(|code| x86::builds_frame(code)) else { return };
        rows.push(function.start, Rule::Unknown);
        if let Some(left) = self.bytes_left.checked_sub(bytes) {
            self.bytes_left = left;
            let rules = x86::rules(function.start, code, &[function.start], None);
            rules.into_iter().for_each(|(at, rule)| rows.push(at, rule));
        }
    }

    /// The rules for `code`, which is at `start`, by the address from which each holds.
    fn read(&self, start: u64, code: &[u8]) -> BTreeMap<u64, Rule> {
        let end = start + code.len() as u64;
        let program_entry = Some(self.elf.file.entry()).filter(|at| (start..end).contains(at));
        let starts = self.starts.get_or_init(|| self.elf.function_starts());
        let inside = &starts[starts.partition_point(|&(at, _)| at < start)..];
        // Names are read only here, as a large program has tens of megabytes of them.
        let inside = inside.iter().take_while(|&&(at, _)| at < end);
        let is_cold = |symbol| self.elf.is_cold_part(symbol);
        let entered = inside.filter(|(_, symbol)| !symbol.is_some_and(is_cold));
        let entries = Vec::from_iter(entered.map(|&(at, _)| at));
        let (mut rules, sigreturns) = match self.elf.arch {
            Arch::X86_64 => (x86::rules(start, code, &entries, program_entry), X86_64_SIGRETURN),
            Arch::Arm64 => (arm64::rules(start, code, &entries, program_entry), ARM64_SIGRETURN),
        };
        let find = |pattern| memchr::memmem::find_iter(code, pattern).map(|at| start + at as u64);
        for at in BOOST_TRAMPOLINES.into_iter().flat_map(find) {
            overlay(&mut rules, at + 2..at + 3, Rule::Trampoline);
        }
        // LLVM's linker gives the procedure linkage table no unwind table.
        let entries = self.elf.lazy_plt_entries().map(|it| it.start.max(start)..it.end.min(end));
        if let Some(entries) = entries.filter(|it| !it.is_empty()) {
            overlay(&mut rules, entries, Rule::Plt { push_end: 11 });
        }
        for &pattern in sigreturns {
            for at in find(pattern) {
                // A handler returns to it, so it is looked up by the byte before.
                let from = at.saturating_sub(1).max(start);
                overlay(&mut rules, from..at + pattern.len() as u64, Rule::Signal);
            }
        }
        rules
    }
}

fn overlay(rules: &mut BTreeMap<u64, Rule>, range: Range<u64>, rule: Rule) {
    let after = rules.range(..=range.end).next_back().map_or(Rule::Unknown, |(_, rule)| *rule);
    rules.extract_if(range.clone(), |_, _| true).for_each(drop);
    rules.extend([(range.start, rule), (range.end, after)]);
}
