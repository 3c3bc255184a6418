//! What is known of a frame before an arm64 instruction, and what the instruction does to that.

use pilotlight_agent_ebpf::unwind::{Base, Rule, Saved};

use super::instruction::{FP, Instruction, LR, SP, Transfer};

/// Each distance is in bytes below the canonical frame address (CFA).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    sp: Option<i32>,
    /// While `x29` points into this frame.
    fp: Option<i32>,
    saved_fp: Option<i32>,
    saved_lr: Option<i32>,
    is_lr_overwritten: bool,
    /// The last register that was given a constant, and its value: the size of a large frame.
    constant: Option<(u8, i32)>,
    has_made_system_call: bool,
    is_outermost: bool,
}

impl State {
    pub(super) fn on_entry() -> Self {
        Self { sp: Some(0), ..Self::default() }
    }

    pub(super) fn outermost() -> Self {
        Self { is_outermost: true, ..Self::default() }
    }

    pub(super) fn rule(&self) -> Rule {
        if self.is_outermost { Rule::Outermost } else { self.frame().unwrap_or(Rule::Unknown) }
    }

    fn frame(&self) -> Option<Rule> {
        let saved = |slot: Option<i32>| {
            slot.map_or(Some(Saved::NOT), |at| {
                Saved::on_arm64(-i64::from(at), self.sp.map(i64::from))
            })
        };
        let (base, offset_bytes) = match self.sp {
            Some(sp) => (Base::SP, sp),
            None => (Base::FP, self.fp?),
        };
        let frame = Rule::Frame {
            base,
            offset_bytes,
            fp: saved(self.saved_fp)?,
            pc: saved(self.saved_lr)?,
        };
        (self.saved_lr.is_some() || !self.is_lr_overwritten).then_some(frame)
    }

    /// Whether the stack pointer is known to be other than it was at the call.
    pub(super) fn has_frame(&self) -> bool {
        self.sp.map_or(self.fp.is_some(), |sp| sp != 0)
    }

    /// Whether two paths that meet agree on where the frame is.
    pub(super) fn agrees_with(&self, rule: Rule) -> bool {
        match (self.sp, rule) {
            (Some(sp), Rule::Frame { base: Base::SP, offset_bytes, .. }) => sp == offset_bytes,
            _ => true,
        }
    }

    /// The state after `instruction`, or `None` if that breaks the ABI.
    pub(super) fn after(mut self, instruction: Instruction) -> Option<Self> {
        match instruction {
            _ if self.is_outermost => {}
            Instruction::Add { to, from, bytes } => self.add(to, from, bytes),
            Instruction::AddToSp { register, sign } => match self.constant {
                Some((holder, value)) if holder == register => self.add(SP, SP, sign * value),
                _ => self.set(SP, None),
            },
            Instruction::Constant { to, value } => {
                self.set(to, None);
                self.constant = Some((to, value));
            }
            Instruction::Write(register) => self.set(register, None),
            Instruction::Transfer(transfer) => self.transfer(transfer),
            // Its own return address would be lost.
            Instruction::Call(_) if self.sp == Some(0) => return None,
            Instruction::Call(_) => {
                self.set(LR, None);
                self.constant = None;
            }
            Instruction::Return if self.has_frame() => return None,
            Instruction::SystemCall => self.has_made_system_call = true,
            _ => {}
        }
        match self.sp {
            // `clone` returns on a new stack, from which the child takes its function.
            Some(..0) if self.has_made_system_call => Some(Self::outermost()),
            Some(..0) => None,
            _ => Some(self),
        }
    }

    fn distance_of(&self, register: u8) -> Option<i32> {
        match register {
            SP => self.sp,
            FP => self.fp,
            _ => None,
        }
    }

    fn add(&mut self, to: u8, from: u8, bytes: i32) {
        self.set(to, self.distance_of(from).and_then(|distance| distance.checked_sub(bytes)));
    }

    fn set(&mut self, register: u8, distance: Option<i32>) {
        match register {
            SP => self.sp = distance,
            FP => self.fp = distance,
            LR => self.is_lr_overwritten = true,
            _ => self.constant = self.constant.filter(|constant| constant.0 != register),
        }
    }

    fn transfer(&mut self, transfer: Transfer) {
        let Transfer { is_load, registers, base, offset_bytes, step_bytes } = transfer;
        let base_distance = self.distance_of(base);
        for (register, bytes) in registers.into_iter().zip([offset_bytes, offset_bytes + 8]) {
            // Here that number is the zero register.
            let Some(register) = register.filter(|&register| register != SP) else { continue };
            let slot = base_distance.and_then(|distance| distance.checked_sub(bytes));
            if is_load { self.load(register, slot) } else { self.store(register, slot) }
        }
        if step_bytes != 0 {
            self.add(base, base, step_bytes);
        }
    }

    fn load(&mut self, register: u8, slot: Option<i32>) {
        self.set(register, None);
        match register {
            FP if slot == self.saved_fp => self.saved_fp = None,
            LR if slot.is_some() && slot == self.saved_lr => {
                self.saved_lr = None;
                self.is_lr_overwritten = false;
            }
            _ => {}
        }
    }

    fn store(&mut self, register: u8, slot: Option<i32>) {
        match register {
            FP if self.fp.is_none() => self.saved_fp = self.saved_fp.or(slot),
            LR if !self.is_lr_overwritten => self.saved_lr = self.saved_lr.or(slot),
            _ => {}
        }
    }
}
