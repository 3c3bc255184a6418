//! Our tables and step beside gimli's reading of the same real libraries, for both architectures.

use gimli::{
    AArch64, CfaRule, Encoding, EvaluationResult, FrameDescriptionEntry, Register, RegisterRule,
    UnwindExpression, UnwindTableRow, Value, X86_64,
};
use gimli::{CieOrFde, EhFrame, UnwindSection as _};
use pilotlight_agent_ebpf::unwind::{Arch, Base, End, Kept, Registers, Saved, step, table};

use super::*;
use crate::binary::elf::Slice;

const X86_64_LIBRARIES: [&str; 3] = [
    "/usr/lib/x86_64-linux-gnu/libc.so.6",
    "/usr/lib/x86_64-linux-gnu/libm.so.6",
    "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
];
/// From the package `libc6-arm64-cross`.
const ARM64_LIBRARIES: [&str; 3] = [
    "/usr/aarch64-linux-gnu/lib/libc.so.6",
    "/usr/aarch64-linux-gnu/lib/libm.so.6",
    "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1",
];

type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;

fn read(path: &str) -> Vec<u8> {
    std::fs::read(path).unwrap_or_else(|error| panic!("{path}: {error} (run `cargo xtask test`)"))
}

/// A stack in which each word is different, and points a little further up.
fn memory(address: u64) -> u64 {
    address.wrapping_mul(3) % 0x1000 * 8 + address
}

/// Each general register points somewhere else in that stack.
fn general(register: Base) -> u64 {
    register.value_in(&std::array::from_fn(|index| 0x7000_0800 + 64 * index as u64))
}

fn for_each_row<'a>(
    frames: &CallFrames<'a>,
    mut visit: impl FnMut(&Entry<'a>, &UnwindTableRow<usize>),
) {
    let (mut entries, mut context) = (frames.section.entries(&frames.bases), UnwindContext::new());
    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let entry = partial.parse(EhFrame::cie_from_offset).unwrap();
        let mut rows = entry.rows(&frames.section, &frames.bases, &mut context).unwrap();
        while let Some(row) = rows.next_row().unwrap() {
            if row.start_address() < row.end_address() {
                visit(&entry, row);
            }
        }
    }
}

/// The caller's `pc`, `sp` and `fp` as gimli has them, if they follow from the registers in `at`.
fn by_gimli(
    arch: Arch,
    frames: &CallFrames<'_>,
    (entry, row): (&Entry<'_>, &UnwindTableRow<usize>),
    at: &Registers,
) -> Option<Result<[u64; 3], End>> {
    let (sp, fp, other) = match arch {
        Arch::X86_64 => (X86_64::RSP, X86_64::RBP, (X86_64::RA, at.pc)),
        Arch::Arm64 => (AArch64::SP, AArch64::X29, (AArch64::X30, at.lr)),
    };
    let known = [(sp, at.sp), (fp, at.fp), other];
    let value_of = |register: Register| {
        let named = known.iter().find(|entry| entry.0 == register).map(|entry| entry.1);
        named.or_else(|| Base::of_dwarf(arch, register.0).map(general))
    };
    let evaluate = |expression: UnwindExpression<usize>| {
        let encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(&frames.section).unwrap().evaluation(encoding);
        let mut next = evaluation.evaluate().ok()?;
        loop {
            next = match next {
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(value_of(register)?)).ok()?
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory(address))).ok()?
                }
                _ => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            };
        }
    };
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            value_of(register)?.wrapping_add_signed(offset)
        }
        CfaRule::Expression(expression) => evaluate(expression)?,
    };
    let restored = |register: Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => value_of(register),
        Some(RegisterRule::Offset(bytes)) => Some(memory(cfa.wrapping_add_signed(bytes))),
        Some(RegisterRule::Expression(expression)) => evaluate(expression).map(memory),
        Some(RegisterRule::Register(other)) => value_of(other),
        _ => None,
    };
    let return_address = entry.cie().return_address_register();
    if row.register(return_address) == Some(RegisterRule::Undefined) {
        return Some(Err(End::Whole));
    }
    Some(Ok([restored(return_address)?, cfa, restored(fp)?]))
}

/// At both ends of every row, the step agrees with gimli or, very seldom, says that it cannot.
fn assert_agrees_with_gimli(path: &str, arch: Arch) {
    let bytes = read(path);
    let elf = Elf::parse(&bytes).unwrap();
    assert_eq!(elf.arch, arch);
    let (words, frames) = (build(&elf, |_, _| false).unwrap(), elf.call_frames().unwrap());
    let (mut agreed, mut refused) = (0, 0);
    for_each_row(&frames, |entry, row| {
        for pc in [row.start_address(), row.end_address() - 1] {
            let at = Registers {
                pc,
                sp: 0x7000_0000,
                fp: 0x7000_0400,
                lr: 0x123_4560,
                returned: 0,
                kept: Kept::ALL,
            };
            let Some(expected) = by_gimli(arch, &frames, (entry, row), &at) else { continue };
            let segment =
                elf.segments.iter().find(|segment| segment.addresses().contains(&pc)).unwrap();
            let offset = (pc - segment.address + segment.offset) as u32;
            let rule = table::find(offset, |index| words.get(index as usize).copied()).unwrap();
            match step(arch, Rule::unpack(rule), &at, general, |address| Some(memory(address))) {
                Err(End::NoRule) => refused += 1,
                found => {
                    assert_eq!(
                        found.map(|caller| [caller.pc, caller.sp, caller.fp]),
                        expected,
                        "{path} {pc:#x}"
                    );
                    agreed += 1;
                }
            }
        }
    });
    assert!(agreed > 2000 && refused * 1000 < agreed, "{path}: {agreed} agree, {refused} refused");
}

/// PLT entries and glibc's signal frame are among the rows.
#[test]
fn x86_64_step_agrees_with_gimli() {
    X86_64_LIBRARIES.iter().for_each(|path| assert_agrees_with_gimli(path, Arch::X86_64));
}

/// No arm64 machine is needed: the step is a function of registers and memory.
#[test]
fn arm64_step_agrees_with_gimli() {
    ARM64_LIBRARIES.iter().for_each(|path| assert_agrees_with_gimli(path, Arch::Arm64));
}

/// From instructions alone, the rules are those that the compiler wrote down, or none.
#[test]
fn rules_from_instructions_match_the_compilers() {
    // C++ cannot do without tables, and nothing but a table says where its handlers are entered.
    for path in X86_64_LIBRARIES.into_iter().filter(|path| !path.contains("c++")) {
        let bytes = read(path);
        let elf = Elf::parse(&bytes).unwrap();
        let frames = elf.call_frames().unwrap();
        let (mut right, mut unknown, mut wrong) = (0, 0, Vec::new());
        let mut rules = None;
        for_each_row(&frames, |entry, row| {
            let CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } = *row.cfa() else {
                return;
            };
            let (start, at) = (entry.initial_address(), row.start_address());
            if at == start {
                // The cold part of a function has a frame from its first instruction.
                let code = &elf.bytes_from(start).unwrap()[..entry.len() as usize];
                rules = (offset == 8).then(|| x86::rules(start, code, &[start], None));
            }
            let Some(rules) = rules.as_ref().filter(|rules| rules.contains_key(&start)) else {
                return;
            };
            // A row that starts with padding is no place that is ever sampled.
            match *rules.range(..row.end_address()).next_back().unwrap().1 {
                Rule::Frame { base: Base::SP, offset_bytes, pc: Saved(-1), .. }
                | Rule::SavesRbx { base: Base::SP, offset_bytes, .. } => {
                    if i64::from(offset_bytes) == offset { right += 1 } else { wrong.push(at) }
                }
                Rule::Unknown => unknown += 1,
                _ => {}
            }
        });
        let counts = format!("{path}: {right} right, {unknown} unknown, wrong at {wrong:x?}");
        assert!(right > 2000 && unknown * 50 < right && wrong.len() * 200 < right, "{counts}");
    }
}

/// So they are on arm64, for the frame's size and for where the return address is.
#[test]
fn arm64_rules_from_instructions_match_the_compilers() {
    for path in ARM64_LIBRARIES {
        let bytes = read(path);
        let elf = Elf::parse(&bytes).unwrap();
        let frames = elf.call_frames().unwrap();
        let (mut right, mut unknown, mut wrong) = (0, 0, Vec::new());
        let mut rules = None;
        for_each_row(&frames, |entry, row| {
            let CfaRule::RegisterAndOffset { register: AArch64::SP, offset } = *row.cfa() else {
                return;
            };
            let (start, at) = (entry.initial_address(), row.start_address());
            if at == start {
                let code = &elf.bytes_from(start).unwrap()[..entry.len() as usize];
                rules = (offset == 0).then(|| (start, arm64::rules(start, code, &[start], None)));
            }
            let Some((_, rules)) = rules.as_ref().filter(|rules| rules.0 == start) else { return };
            let saved = match row.register(AArch64::X30) {
                Some(RegisterRule::Offset(bytes)) => Saved::at(bytes).unwrap(),
                _ => Saved::NOT,
            };
            match *rules.range(..=at).next_back().unwrap().1 {
                // A compiler is late to say that a register is saved or restored, when both are true.
                Rule::Frame { base: Base::SP, offset_bytes, pc, .. } => {
                    let is_right = i64::from(offset_bytes) == offset
                        && (pc == saved || pc == Saved::NOT || saved == Saved::NOT);
                    if is_right { right += 1 } else { wrong.push(at) }
                }
                Rule::Unknown => unknown += 1,
                _ => {}
            }
        });
        let counts = format!("{path}: {right} right, {unknown} unknown, wrong at {wrong:x?}");
        eprintln!("{counts}");
        assert!(right > 1000 && unknown * 50 < right && wrong.len() * 200 < right, "{counts}");
    }
}

/// Code that aligns its stack is measured from the register or the word that holds the old one.
#[test]
fn realigned_code_is_followed_through_its_copy() {
    let code = [
        &b"\x53"[..],            // 0: push rbx
        b"\x48\x89\xe0",         // 1: mov rax, rsp
        b"\x48\x83\xe4\xc0",     // 4: and rsp, -64
        b"\x48\x89\x44\x24\x08", // 8: mov [rsp + 8], rax
        b"\x31\xc0",             // 13: xor eax, eax
        b"\x50",                 // 15: push rax
        b"\x48\x8b\x64\x24\x10", // 16: mov rsp, [rsp + 16]
        b"\x5b",                 // 21: pop rbx
        b"\xc3",                 // 22: ret
    ];
    let fp = Saved::NOT;
    let saving = |base| Rule::SavesRbx { base, offset_bytes: 16, fp, rbx: Saved(-2) };
    let spilt = |slot_bytes| Rule::Realigned { base: Base::SP, slot_bytes, add_words: 2, fp };
    let expected = [
        (0, gaps::on_entry(Arch::X86_64)),
        (1, saving(Base::SP)),
        (8, saving(Base::of_dwarf(Arch::X86_64, 0).unwrap())),
        (13, spilt(8)),
        (16, spilt(16)),
        (21, saving(Base::SP)),
        (22, gaps::on_entry(Arch::X86_64)),
    ];
    assert_eq!(x86::rules(0, &code.concat(), &[0], None), expected.into());
}

/// Clearing `rbp` marks a thread's first function only where one can begin.
#[test]
fn cleared_frame_pointer_is_no_root_in_the_midst_of_code() {
    let is_root = |first: &[u8]| {
        // `xor ebp, ebp`, and a jump to itself.
        let rules = x86::rules(0, &[first, b"\x31\xed\xeb\xfe"].concat(), &[0], None);
        rules.into_values().any(|rule| rule == Rule::Outermost)
    };
    let (system_call, addition) = (b"\x0f\x05", b"\x01\xc0");
    assert_eq!([is_root(b""), is_root(system_call), is_root(addition)], [true, true, false]);
}

/// Rust links with LLVM's linker, which does not describe those entries.
#[cfg(target_arch = "x86_64")]
#[test]
fn undescribed_plt_has_its_rule() {
    let bytes = std::fs::read(pilotlight_rig::Workload::Rust.build().unwrap()).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let (start, plt) = elf.section(".plt").unwrap();
    let last = elf.offsets_of(start..start + plt.len() as u64).unwrap().end - 16;
    let words = build(&elf, |_, _| false).unwrap();
    let rule = table::find(last, |index| words.get(index as usize).copied());
    assert_eq!(rule.map(Rule::unpack), Some(Rule::Plt { push_end: 11 }));
}

/// Whatever a container makes of a file's headers and frames, a table is built or refused.
#[test]
fn damaged_file_never_panics() {
    use rand::{RngExt as _, SeedableRng as _};

    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let mut built = 0;
    for path in ["/usr/lib/x86_64-linux-gnu/libdl.so.2", "/usr/aarch64-linux-gnu/lib/libdl.so.2"] {
        let original = read(path);
        let used: Vec<_> = (0..original.len()).filter(|&at| original[at] != 0).collect();
        for _ in 0..500 {
            let mut bytes = original.clone();
            for _ in 0..4 {
                let at = used[random.random_range(..used.len())] + random.random_range(..8_usize);
                bytes[at % original.len()] = random.random();
            }
            built += usize::from(
                Elf::parse(&bytes).ok().and_then(|elf| build(&elf, |_, _| false)).is_some(),
            );
        }
    }
    assert!(built > 500, "only {built} were read to the end");
}
