//! What is known of a frame before an x86-64 instruction, and what the instruction does to that.
//!
//! Code that aligns its stack first leaves itself a way back, in a register or on the new stack:
//!
//! ```text
//! mov rax, rsp          `copy` is rax
//! and rsp, -64          `rsp` is now `Moved`, and the frame is measured from rax
//! mov [rsp + 8], rax    `spill`: the frame is measured from that word
//! ```

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use pilotlight_agent_ebpf::unwind::{Arch, Base, Rule, Saved};

/// An address in the stack, in bytes below the CFA or below a realigned `rsp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Depth {
    Cfa(i32),
    /// Below where `rsp` was put when it was last moved by an unknown amount.
    Moved(i32),
}

/// What is known of a frame at one instruction. A bare number is a depth below the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct State {
    rsp: Depth,
    /// Set while `rbp` is a frame pointer.
    rbp: Option<Depth>,
    /// Another register that points into the frame.
    copy: Option<(Register, i32)>,
    /// A word of the moved stack that points into the frame: its own depth, and that of its value.
    spill: Option<(i32, i32)>,
    /// Where the caller's `rbp` and `rbx` are saved.
    saved_rbp: Option<i32>,
    saved_rbx: Option<i32>,
    /// The register into which the return address has been popped.
    popped: Option<Register>,
    /// Whether a function or a thread may have just begun.
    is_fresh: bool,
    is_outermost: bool,
}

impl Depth {
    fn lowered(self, bytes: i64) -> Option<Self> {
        let lowered = |depth: i32| depth.checked_add(bytes.try_into().ok()?);
        match self {
            Self::Cfa(depth) => lowered(depth).map(Self::Cfa),
            Self::Moved(depth) => lowered(depth).map(Self::Moved),
        }
    }
}

impl State {
    pub(super) const ON_ENTRY: Self = Self {
        rsp: Depth::Cfa(8),
        rbp: None,
        copy: None,
        spill: None,
        saved_rbp: None,
        saved_rbx: None,
        popped: None,
        is_fresh: true,
        is_outermost: false,
    };
    /// For code that nothing is known to call, which may be the middle of a function.
    pub(super) const PERHAPS_ON_ENTRY: Self = Self { is_fresh: false, ..Self::ON_ENTRY };
    pub(super) const OUTERMOST: Self = Self { is_outermost: true, ..Self::ON_ENTRY };

    pub(super) fn is_outermost(&self) -> bool {
        self.is_outermost
    }

    /// The frame's size with its return address, unless the stack has been moved.
    pub(super) fn frame_bytes(&self) -> Option<i32> {
        match self.rsp {
            Depth::Cfa(bytes) => Some(bytes),
            Depth::Moved(_) => None,
        }
    }

    pub(super) fn has_lost_its_return(&self) -> bool {
        let least = if self.popped.is_some() { 0 } else { 8 };
        !self.is_outermost && self.frame_bytes().is_some_and(|bytes| bytes < least)
    }

    pub(super) fn rule(&self) -> Rule {
        if self.is_outermost { Rule::Outermost } else { self.frame().unwrap_or(Rule::Unknown) }
    }

    fn frame(&self) -> Option<Rule> {
        let saved =
            |slot: Option<i32>| slot.map_or(Some(Saved::NOT), |depth| Saved::at(-i64::from(depth)));
        let fp = saved(self.saved_rbp)?;
        if let Some(register) = self.popped {
            return Some(Rule::Popped {
                register: general(register)?,
                offset_bytes: self.frame_bytes()?,
            });
        }
        let (base, offset_bytes) = match (self.rsp, self.spill, self.rbp) {
            (Depth::Moved(rsp), Some((slot, depth)), _) => {
                let add_words = Saved::at(depth.into())?.0;
                return Some(Rule::Realigned {
                    base: Base::SP,
                    slot_bytes: rsp.checked_sub(slot)?,
                    add_words,
                    fp,
                });
            }
            (.., Some(Depth::Cfa(depth))) => (Base::FP, depth),
            (Depth::Cfa(depth), ..) => (Base::SP, depth),
            (Depth::Moved(_), ..) => {
                self.copy.and_then(|(register, depth)| Some((base(register)?, depth)))?
            }
        };
        Some(match saved(self.saved_rbx)? {
            Saved::NOT => Rule::Frame { base, offset_bytes, fp, pc: Saved(-1) },
            rbx => Rule::SavesRbx { base, offset_bytes, fp, rbx },
        })
    }

    pub(super) fn after(
        self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Self {
        use Mnemonic::{
            Add, Call, Cmp, Endbr64, Lea, Leave, Mov, Nop, Pop, Push, Ret, Sub, Syscall, Test, Xor,
        };
        use Register::{EBP, RBP, RSP};

        let register = |operand: u32| match instruction.try_op_kind(operand) {
            Ok(OpKind::Register) => instruction.op_register(operand),
            _ => Register::None,
        };
        let immediate = || instruction.try_immediate(1).ok().map(u64::cast_signed);
        let mnemonic = instruction.mnemonic();
        let only_looks =
            matches!(mnemonic, Cmp | Endbr64 | Nop | Test) || instruction.is_jcc_short_or_near();
        let mut after =
            Self { is_fresh: mnemonic == Syscall || self.is_fresh && only_looks, ..self };
        match (mnemonic, register(0), register(1)) {
            _ if only_looks => {}
            (Ret, ..) => {}
            // Only code that has lost sight of its frame would count on a register across a call.
            (Call, ..) => after.copy = self.copy.filter(|_| self.frame_bytes().is_none()),
            (Leave, ..) => {
                after.set(RSP, self.depth_in(RBP));
                after.pop(RBP);
            }
            (Push, from, _) if from.is_gpr64() => {
                after.set(RSP, self.rsp.lowered(8));
                after.store(Some(after.rsp), from);
                after.popped = self.popped.filter(|&popped| popped != from);
            }
            (Pop, to, _) if to.is_gpr64() => {
                after.pop(to);
                if self.is_fresh && self.rsp == Depth::Cfa(8) {
                    after.popped = Some(to);
                }
            }
            // The ABI's mark of a thread's first function: it clears a frame pointer that it never saved.
            (Xor, EBP | RBP, EBP | RBP) if self.is_fresh && self.saved_rbp.is_none() => {
                after.is_outermost = true;
            }
            (Mov, RBP, RSP) => {
                after.set(RBP, None);
                after.rbp = Some(self.rsp);
            }
            (Mov, to, from) if to.is_gpr64() && from.is_gpr64() => {
                after.set(to, self.depth_in(from));
                if let (RSP, Depth::Cfa(depth)) = (from, self.rsp) {
                    after.copy = Some((to, depth));
                }
            }
            (Mov, to, _) if to.is_gpr64() && instruction.op1_kind() == OpKind::Memory => {
                after.set(to, self.load(self.address(instruction)));
            }
            (Mov, Register::None, from) if from.is_gpr64() => {
                after.store(self.address(instruction), from)
            }
            (Lea, to, _) if to.is_gpr64() => after.set(to, self.address(instruction)),
            (Sub, RSP, _) => after.set(RSP, immediate().and_then(|bytes| self.rsp.lowered(bytes))),
            (Add, RSP, _) => after.set(RSP, immediate().and_then(|bytes| self.rsp.lowered(-bytes))),
            _ => {
                let used = info.info(instruction).used_registers().iter();
                for written in used
                    .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
                {
                    let pushed = -i64::from(instruction.stack_pointer_increment());
                    match written.register().full_register() {
                        RSP => after.set(RSP, self.rsp.lowered(pushed).filter(|_| pushed != 0)),
                        other => after.set(other, None),
                    }
                }
            }
        }
        after
    }

    /// Where in the stack a register points, if that is known.
    fn depth_in(&self, register: Register) -> Option<Depth> {
        let copy = self.copy.filter(|copy| copy.0 == register).map(|copy| Depth::Cfa(copy.1));
        match register {
            Register::RSP => Some(self.rsp),
            Register::RBP => self.rbp.or(copy),
            _ => copy,
        }
    }

    /// Where in the stack an instruction's memory operand is, if that is known.
    fn address(&self, instruction: &Instruction) -> Option<Depth> {
        let base = self.depth_in(instruction.memory_base())?;
        let bytes = instruction.memory_displacement64().cast_signed().wrapping_neg();
        base.lowered(bytes).filter(|_| instruction.memory_index() == Register::None)
    }

    fn load(&self, address: Option<Depth>) -> Option<Depth> {
        let (slot, depth) = self.spill?;
        (address == Some(Depth::Moved(slot))).then_some(Depth::Cfa(depth))
    }

    fn store(&mut self, address: Option<Depth>, from: Register) {
        match (address, from, self.depth_in(from)) {
            (Some(Depth::Moved(slot)), _, Some(Depth::Cfa(depth))) => {
                self.spill = self.spill.or(Some((slot, depth)));
            }
            (Some(Depth::Moved(slot)), ..) => {
                self.spill = self.spill.filter(|spill| spill.0 != slot)
            }
            (Some(Depth::Cfa(slot)), Register::RBP, _) => {
                self.saved_rbp = self.saved_rbp.or(Some(slot))
            }
            (Some(Depth::Cfa(slot)), Register::RBX, _) => {
                self.saved_rbx = self.saved_rbx.or(Some(slot))
            }
            _ => {}
        }
    }

    fn pop(&mut self, to: Register) {
        let top = self.rsp;
        let value = self.load(Some(top));
        self.set(Register::RSP, top.lowered(-8));
        self.set(to, value);
    }

    /// Notes that a register now points at `depth`, or at something else.
    fn set(&mut self, register: Register, depth: Option<Depth>) {
        if register == Register::RSP {
            return self.set_rsp(depth);
        }
        self.rbp = self.rbp.filter(|_| register != Register::RBP);
        self.copy = self.copy.filter(|copy| copy.0 != register);
        if let (None, Some(Depth::Cfa(depth))) = (self.copy, depth) {
            self.copy = Some((register, depth));
        }
    }

    fn set_rsp(&mut self, depth: Option<Depth>) {
        self.rsp = depth.unwrap_or(Depth::Moved(0));
        if !matches!(depth, Some(Depth::Moved(_))) {
            self.spill = None;
            self.rbp = self.rbp.filter(|rbp| matches!(rbp, Depth::Cfa(_)));
        }
        // A register has been restored by the time that its slot is freed.
        if let Depth::Cfa(rsp) = self.rsp {
            self.saved_rbp = self.saved_rbp.filter(|&slot| slot <= rsp);
            self.saved_rbx = self.saved_rbx.filter(|&slot| slot <= rsp);
        }
    }
}

fn base(register: Register) -> Option<Base> {
    /// DWARF's numbers for the first eight registers, which the instruction set has in another order.
    const DWARF: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = register.number();
    Base::of_dwarf(Arch::X86_64, DWARF.get(number).copied().unwrap_or(number as u16))
}

fn general(register: Register) -> Option<Base> {
    base(register).filter(|base| base.is_general())
}
