//! One step of a walk: from a frame's registers to its caller's.

use bytemuck::{Pod, Zeroable};

use super::{Base, End, Rule, Saved};

/// A frame pointer further than this from the stack pointer is some other value.
const MAX_GUESSED_FRAME_BYTES: u64 = 8 << 20;
/// Pointer authentication signs arm64 return addresses in the bits above these.
const ARM64_ADDRESS_MASK: u64 = (1 << 48) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

#[cfg(not(target_arch = "bpf"))]
impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };
}

/// The registers that a walk carries from one frame to its caller.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// arm64's link register, or 0 once a call has overwritten it.
    pub lr: u64,
    /// 1 if `pc` is a return address, 0 if the code was interrupted there.
    pub returned: u64,
    pub kept: Kept,
}

/// Which of the general registers are still as the sample found them. A value that is none of the
/// constants is the address at which a callee saved `rbx`, and the others are lost.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Kept(u64);

impl Kept {
    pub const ALL: Self = Self(0);
    const RBX: Self = Self(1);
    pub const NONE: Self = Self(2);
}

impl Registers {
    /// Those of a caller, when nothing is known of its general registers.
    #[inline(always)]
    pub fn returning_to(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, lr: 0, returned: 1, kept: Kept::NONE }
    }

    /// A return address points after the call, so look up the byte before it.
    #[inline(always)]
    pub fn lookup_address(&self) -> u64 {
        self.pc.wrapping_sub(self.returned)
    }

    /// The address that names this frame. Nothing calls a trampoline: it is returned to.
    #[inline(always)]
    pub fn frame_address(&self, packed_rule: u64) -> u64 {
        let is_trampoline =
            packed_rule == Rule::Signal.pack() || packed_rule == Rule::Trampoline.pack();
        if is_trampoline { self.pc } else { self.lookup_address() }
    }
}

/// The caller's registers, or why there are none. `general` gives a register as the sample found it,
/// and `read` the word at an address of the stack.
#[inline(always)]
pub fn step(
    arch: Arch,
    rule: Rule,
    at: &Registers,
    general: impl Fn(Base) -> u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Result<Registers, End> {
    let mut read =
        |base: u64, bytes: i64| read(base.wrapping_add_signed(bytes)).ok_or(End::BadStack);
    let (base, offset_bytes, fp, pc, rbx) = match rule {
        Rule::Unknown => return Err(End::NoRule),
        Rule::Outermost => return Err(End::Whole),
        Rule::Trampoline => return Err(if at.returned == 0 { End::NoRule } else { End::Whole }),
        Rule::Goroutine { .. } => return Err(End::Goroutine),
        Rule::Signal => {
            // The offsets of the registers in the kernel's `rt_sigframe`.
            let (fp, sp, pc, lr) = match arch {
                Arch::X86_64 => (120, 160, 168, 0),
                Arch::Arm64 => (544, 560, 568, read(at.sp, 552)?),
            };
            let (fp, sp, pc) = (read(at.sp, fp)?, read(at.sp, sp)?, read(at.sp, pc)?);
            return Ok(Registers { pc, sp, fp, lr, returned: 0, kept: Kept::NONE });
        }
        Rule::FramePointer => {
            if at.fp.wrapping_sub(at.sp) > MAX_GUESSED_FRAME_BYTES || at.fp & 7 != 0 {
                return Err(End::NoRule);
            }
            let cfa = at.fp.wrapping_add(16);
            return caller(arch, at, cfa, Saved(-2), Saved(-1), End::BadStack, read);
        }
        Rule::Realigned { base, slot_bytes, add_words, fp } => {
            let cfa = read(if base == Base::SP { at.sp } else { at.fp }, slot_bytes.into())?;
            let cfa = cfa.wrapping_add_signed(i64::from(add_words) * 8);
            // In this form the frame pointer is saved where it points.
            let fp = if base == Base::SP { fp } else { Saved::WHERE_IT_POINTS };
            return caller(arch, at, cfa, fp, Saved(-1), End::BadStack, read);
        }
        Rule::Popped { .. } if at.kept != Kept::ALL => return Err(End::NoRule),
        Rule::Popped { register, offset_bytes } => {
            let sp = at.sp.wrapping_add_signed(offset_bytes.into());
            return Ok(Registers {
                pc: general(register),
                sp,
                returned: 1,
                kept: Kept::RBX,
                ..*at
            });
        }
        Rule::Plt { push_end } => {
            let pushed = if at.pc & 15 >= u64::from(push_end) { 8 } else { 0 };
            (Base::SP, 8 + pushed, Saved::NOT, Saved(-1), Saved::NOT)
        }
        Rule::Frame { base, offset_bytes, fp, pc } => (base, offset_bytes, fp, pc, Saved::NOT),
        Rule::SavesRbx { base, offset_bytes, fp, rbx } => (base, offset_bytes, fp, Saved(-1), rbx),
    };

    let from = match (base, at.kept) {
        (Base::SP, _) => at.sp,
        (Base::FP, _) => at.fp,
        (_, Kept::ALL) | (Base::RBX, Kept::RBX) => general(base),
        (_, Kept::NONE) => return Err(End::NoRule),
        (Base::RBX, Kept(slot)) => read(slot, 0)?,
        _ => return Err(End::NoRule),
    };
    let cfa = from.wrapping_add_signed(offset_bytes.into());
    let kept = if rbx != Saved::NOT {
        Kept(cfa.wrapping_add_signed(i64::from(rbx.0) * 8))
    } else if at.kept == Kept::ALL && cfa.wrapping_sub(at.sp) > 8 {
        // Only a function that has no frame is sure to have left alone what its caller needs.
        Kept::RBX
    } else {
        at.kept
    };
    // musl's arm64 entry point clears both registers and jumps, so the next function saves zeros.
    let can_be_first = matches!(arch, Arch::Arm64) && pc != Saved::NOT;
    let at_zeros = if can_be_first { End::Whole } else { End::BadStack };
    Ok(Registers { kept, ..caller(arch, at, cfa, fp, pc, at_zeros, read)? })
}

/// The registers that are saved in the frame at `cfa`. If both are 0, the walk ends with `at_zeros`.
#[inline(always)]
fn caller(
    arch: Arch,
    at: &Registers,
    cfa: u64,
    fp: Saved,
    pc: Saved,
    at_zeros: End,
    mut read: impl FnMut(u64, i64) -> Result<u64, End>,
) -> Result<Registers, End> {
    let origin = |words: i16| if matches!(arch, Arch::Arm64) && words >= 0 { at.sp } else { cfa };
    let fp = match fp {
        Saved::WHERE_IT_POINTS if (at.sp..cfa).contains(&at.fp) => read(at.fp, 0)?,
        Saved::NOT | Saved::WHERE_IT_POINTS => at.fp,
        Saved(words) => read(origin(words), i64::from(words) * 8)?,
    };
    let pc = if pc == Saved::NOT { at.lr } else { read(origin(pc.0), i64::from(pc.0) * 8)? };
    let pc = if matches!(arch, Arch::Arm64) { pc & ARM64_ADDRESS_MASK } else { pc };
    if matches!(arch, Arch::Arm64) && pc | fp == 0 {
        return Err(at_zeros);
    }
    if pc == 0 || (pc == at.pc && cfa == at.sp) {
        return Err(End::BadStack);
    }
    Ok(Registers::returning_to(pc, cfa, fp))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: Registers =
        Registers { pc: 0x4005, sp: 0x1000, fp: 0x1020, lr: 0, returned: 0, kept: Kept::ALL };

    fn memory(words: &[(u64, u64)]) -> impl Fn(u64) -> Option<u64> {
        move |address| words.iter().find(|word| word.0 == address).map(|word| word.1)
    }

    /// A PLT entry has one more word on the stack once it has pushed its index.
    #[test]
    fn plt_entry_counts_its_push() {
        let stack = [(0x1000, 0xaaa), (0x1008, 0xbbb)];
        let rule = Rule::Plt { push_end: 11 };
        assert_eq!(step(Arch::X86_64, rule, &AT, |_| 0, memory(&stack)).unwrap().pc, 0xaaa);
        let pushed = Registers { pc: 0x400b, ..AT };
        assert_eq!(step(Arch::X86_64, rule, &pushed, |_| 0, memory(&stack)).unwrap().pc, 0xbbb);
    }

    /// A frame is measured from a register for as long as no callee can have changed it.
    #[test]
    fn general_register_serves_until_a_callee_has_a_frame() {
        let stack = memory(&[
            (0x1000, 0xaaa),
            (0x1008, 0x3000),
            (0x1018, 0xaaa),
            (0x2008, 0xbbb),
            (0x3008, 0xccc),
        ]);
        let walk = |callee: Rule, base: Base| {
            let rule = Rule::Frame { base, offset_bytes: 16, fp: Saved::NOT, pc: Saved(-1) };
            let at = step(Arch::X86_64, callee, &AT, |_| 0x2000, &stack)?;
            step(Arch::X86_64, rule, &at, |_| 0x2000, &stack).map(|caller| caller.pc)
        };
        let plain = |offset_bytes| Rule::Frame {
            base: Base::SP,
            offset_bytes,
            fp: Saved::NOT,
            pc: Saved(-1),
        };
        let saving =
            Rule::SavesRbx { base: Base::SP, offset_bytes: 32, fp: Saved::NOT, rbx: Saved(-3) };
        let rax = Base::of_dwarf(Arch::X86_64, 0).unwrap();
        assert_eq!(walk(plain(8), rax), Ok(0xbbb));
        assert_eq!(walk(plain(32), rax), Err(End::NoRule));
        assert_eq!(walk(plain(32), Base::RBX), Ok(0xbbb));
        assert_eq!(walk(saving, Base::RBX), Ok(0xccc));
    }

    /// A register that does not point into the stack is not followed as a frame pointer.
    #[test]
    fn unbelievable_frame_pointer_cuts_the_stack() {
        for fp in [0, 0xff8, 0x1021, 0x7000_0000] {
            let step =
                step(Arch::X86_64, Rule::FramePointer, &Registers { fp, ..AT }, |_| 0, |_| Some(1));
            assert_eq!(step, Err(End::NoRule));
        }
    }

    /// An arm64 leaf returns through the link register, without its signature, and only once.
    #[test]
    fn link_register_serves_the_leaf_alone() {
        let rule = Rule::Frame { base: Base::SP, offset_bytes: 0, fp: Saved::NOT, pc: Saved::NOT };
        let leaf = Registers { lr: 0x003a_0000_0000_5000, ..AT };
        let caller = step(Arch::Arm64, rule, &leaf, |_| 0, |_| None).unwrap();
        assert_eq!((caller.pc, caller.sp, caller.lookup_address()), (0x5000, 0x1000, 0x4fff));
        assert_eq!(step(Arch::Arm64, rule, &caller, |_| 0, |_| None), Err(End::BadStack));
    }

    /// An arm64 signal frame gives back the interrupted registers, the link register too.
    #[test]
    fn arm64_signal_frame_restores_the_interrupted_code() {
        // `siginfo` and the head of `ucontext` take 304 bytes, and the fault address one word.
        let x = |register: u64| 0x1000 + 304 + 8 + 8 * register;
        let stack = [(x(29), 0x2010), (x(30), 0x6000), (x(31), 0x2000), (x(32), 0x7000)];
        let interrupted = Registers {
            pc: 0x7000,
            sp: 0x2000,
            fp: 0x2010,
            lr: 0x6000,
            returned: 0,
            kept: Kept::NONE,
        };
        assert_eq!(step(Arch::Arm64, Rule::Signal, &AT, |_| 0, memory(&stack)), Ok(interrupted));
    }
}
