//! Turns a function's call frame information into rules.

use gimli::{
    AArch64, CfaRule, EhFrame, Register, RegisterRule, UnwindContext, UnwindSection as _,
    UnwindTableRow, X86_64, constants as dw,
};
use pilotlight_agent_ebpf::unwind::{Arch, Base, Rule, Saved};

use crate::binary::elf::{CallFrames, Slice};

/// Calls `push` with each address at which the rule changes, for the entry at `offset`.
pub(super) fn rules(
    arch: Arch,
    frames: &CallFrames<'_>,
    offset: u32,
    context: &mut UnwindContext<usize>,
    mut push: impl FnMut(u64, Rule),
) {
    let CallFrames { section, bases, .. } = frames;
    let entry = section.fde_from_offset(bases, (offset as usize).into(), EhFrame::cie_from_offset);
    let Ok(entry) = entry else { return };
    let mut next = entry.initial_address();
    if entry.is_signal_trampoline() {
        return push(next, Rule::Signal);
    }
    let Ok(mut rows) = entry.rows(section, bases, context) else { return };
    while let Ok(Some(row)) = rows.next_row() {
        let rule = translate(arch, row, entry.cie().return_address_register(), section);
        push(row.start_address(), rule.unwrap_or(Rule::Unknown));
        next = row.end_address();
    }
    // This is inside the function only if its instructions could not all be read.
    push(next, Rule::Unknown);
}

fn translate(
    arch: Arch,
    row: &UnwindTableRow<usize>,
    return_address: Register,
    section: &EhFrame<Slice<'_>>,
) -> Option<Rule> {
    let (sp, fp) = match arch {
        Arch::X86_64 => (X86_64::RSP, X86_64::RBP),
        Arch::Arm64 => (AArch64::SP, AArch64::X29),
    };
    // `longjmp` and its like describe the frame that they jump to, which did not call them.
    let jumps = || row.register(sp).is_some();
    let saved = |bytes: i64| match (arch, row.cfa()) {
        (Arch::X86_64, _) => Saved::at(bytes),
        (_, &CfaRule::RegisterAndOffset { register, offset }) if register == sp => {
            Saved::on_arm64(bytes, Some(offset))
        }
        _ => Saved::on_arm64(bytes, None),
    };
    let pc = match row.register(return_address) {
        Some(RegisterRule::Undefined) => return Some(Rule::Outermost),
        Some(RegisterRule::Register(register)) if !jumps() => {
            return popped(arch, register, row.cfa());
        }
        Some(RegisterRule::Offset(bytes)) => saved(bytes)?,
        None | Some(RegisterRule::SameValue) if arch == Arch::Arm64 => match return_address {
            AArch64::X30 => Saved::NOT,
            other => return popped(arch, other, row.cfa()),
        },
        _ => return None,
    };
    let saved_fp = match row.register(fp) {
        Some(RegisterRule::Offset(bytes)) => saved(bytes)?,
        Some(RegisterRule::Expression(expression))
            if arch == Arch::X86_64
                && expression.get(section).ok()?.0.slice() == [dw::DW_OP_breg6.0, 0] =>
        {
            Saved::WHERE_IT_POINTS
        }
        _ => Saved::NOT,
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            let base =
                Base::of_dwarf(arch, register.0).filter(|base| !base.is_general() || !jumps())?;
            let offset_bytes = offset.try_into().ok()?;
            Some(match (arch, row.register(X86_64::RBX), pc) {
                (Arch::X86_64, Some(RegisterRule::Offset(bytes)), Saved(-1)) => {
                    Rule::SavesRbx { base, offset_bytes, fp: saved_fp, rbx: Saved::at(bytes)? }
                }
                _ => Rule::Frame { base, offset_bytes, fp: saved_fp, pc },
            })
        }
        CfaRule::Expression(expression) if arch == Arch::X86_64 => {
            x86_expression(expression.get(section).ok()?.0, saved_fp)
        }
        CfaRule::Expression(_) => None,
    }
}

/// The rule for a return address that is in `register`.
fn popped(arch: Arch, register: Register, cfa: &CfaRule<usize>) -> Option<Rule> {
    let CfaRule::RegisterAndOffset { register: base, offset } = *cfa else { return None };
    let register = Base::of_dwarf(arch, register.0).filter(|base| base.is_general())?;
    let offset_bytes = offset.try_into().ok()?;
    (Base::of_dwarf(arch, base.0) == Some(Base::SP))
        .then_some(Rule::Popped { register, offset_bytes })
}

/// The expressions that compilers, linkers and OpenSSL's assembly really use.
fn x86_expression(mut code: Slice<'_>, fp: Saved) -> Option<Rule> {
    use gimli::Reader as _;

    // rsp + 8 + (((rip & 15) >= N) << 3), where N is the literal that varies.
    if let [0x77, 8, 0x80, 0, 0x3f, 0x1a, literal @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22] =
        *code.slice()
    {
        return Some(Rule::Plt { push_end: literal - dw::DW_OP_lit0.0 });
    }
    let base = match dw::DwOp(code.read_u8().ok()?) {
        dw::DW_OP_breg6 => Base::FP,
        dw::DW_OP_breg7 => Base::SP,
        _ => return None,
    };
    let slot_bytes = code.read_sleb128().ok()?.try_into().ok()?;
    let add_bytes = match (dw::DwOp(code.read_u8().ok()?), code.read_u8().ok().map(dw::DwOp)) {
        (dw::DW_OP_deref, None) => 0,
        (dw::DW_OP_deref, Some(dw::DW_OP_plus_uconst)) => code.read_uleb128().ok()?,
        _ => return None,
    };
    let add_words = Saved::at(add_bytes.try_into().ok()?)?.0;
    code.is_empty().then_some(Rule::Realigned { base, slot_bytes, add_words, fp })
}
