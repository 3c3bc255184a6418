//! Follows Go's runtime from a thread's system stack back to the goroutine that it works for.
//!
//! The offsets are those of `g`, `m` and `gobuf` in Go's `src/runtime/runtime2.go`.

use super::ReadMemory;
use crate::unwind::{Arch, Base, End, GeneralRegisters, Registers};

const G_STACK_HIGH: u32 = 8;
pub const G_M: u32 = 48;
const G_SCHED_SP: u32 = 56;
const G_SCHED_PC: u32 = 64;
const M_G0: u32 = 0;
/// These two come after a field that Go 1.25 removed.
const G_SCHED_LR: u32 = 88;
const M_CURG: u32 = 184;

/// How a function has left the goroutine's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub kind: Kind,
    /// Whether `gobuf` has its field `ret`, as before Go 1.25.
    pub has_ret: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `morestack` saves its caller's registers in the goroutine.
    Morestack,
    /// `systemstack` saves its own stack pointer there.
    Systemstack,
    /// arm64's `asmcgocall` leaves the goroutine and its stack's depth on the system stack.
    Cgo,
}

impl Switch {
    pub fn pack(self) -> u16 {
        (self.kind as u16) << 1 | u16::from(self.has_ret)
    }

    #[inline(always)]
    pub fn unpack(bits: u16) -> Self {
        let kind = match bits >> 1 {
            0 => Kind::Morestack,
            1 => Kind::Systemstack,
            _ => Kind::Cgo,
        };
        Self { kind, has_ret: bits & 1 != 0 }
    }

    /// The caller of the function that switched, whose frame on the goroutine's stack takes
    /// `frame_bytes` and begins with its return address.
    #[inline(always)]
    pub fn caller(
        self,
        arch: Arch,
        frame_bytes: i32,
        at: &Registers,
        general: &GeneralRegisters,
        memory: impl ReadMemory,
    ) -> Result<Registers, End> {
        // Short of its call, the function may be on either stack.
        if at.returned == 0 {
            return Err(End::Goroutine);
        }
        let sp = match self.kind {
            Kind::Cgo => match (memory.word(at.sp), memory.field(at.sp, 8)) {
                // It was on the system stack already, and has saved the stack pointer itself.
                (0, sp) => sp,
                (goroutine, depth) => memory.field(goroutine, G_STACK_HIGH).wrapping_sub(depth),
            },
            Kind::Systemstack => memory.field(self.running(arch, general, memory)?, G_SCHED_SP),
            Kind::Morestack => {
                let goroutine = self.running(arch, general, memory)?;
                let pc = memory.field(goroutine, G_SCHED_PC);
                let sp = memory.field(goroutine, G_SCHED_SP);
                let lr = memory.field(goroutine, G_SCHED_LR + self.shift_bytes());
                let caller = Registers { lr, ..Registers::returning_to(pc, sp, at.fp) };
                return if sp == 0 { Err(End::Goroutine) } else { Ok(caller) };
            }
        };
        let pc @ 1.. = memory.word(sp) else { return Err(End::Goroutine) };
        Ok(Registers::returning_to(pc, sp.wrapping_add_signed(frame_bytes.into()), at.fp))
    }

    /// The goroutine that the thread works for. Go keeps one of the thread's own in `r14` or `x28`.
    #[inline(always)]
    fn running(
        self,
        arch: Arch,
        general: &GeneralRegisters,
        memory: impl ReadMemory,
    ) -> Result<u64, End> {
        let register = Base::of_dwarf(arch, if matches!(arch, Arch::X86_64) { 14 } else { 28 });
        let thread = memory.field(register.map_or(0, |it| it.value_in(general)), G_M);
        let is_threads = |goroutine: u64| thread != 0 && memory.field(goroutine, G_M) == thread;
        if !is_threads(memory.field(thread, M_G0)) {
            return Err(End::Goroutine);
        }
        match memory.field(thread, M_CURG + self.shift_bytes()) {
            // It was preempted, and the scheduler works for no goroutine.
            0 => Err(End::Whole),
            running if is_threads(running) => Ok(running),
            _ => Err(End::Goroutine),
        }
    }

    #[inline(always)]
    fn shift_bytes(self) -> u32 {
        8 * u32::from(self.has_ret)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Addresses, and the words at them.
    impl ReadMemory for &[(u64, u64)] {
        fn words<const N: usize>(self, address: u64) -> [u64; N] {
            let word = |index| self.iter().find(|word| word.0 == address + 8 * index as u64);
            core::array::from_fn(|index| word(index).map_or(0, |word| word.1))
        }
    }

    /// Each of arm64's switches leads to the goroutine's frame, whatever is in the frame pointer.
    #[test]
    fn arm64_switches_lead_to_the_goroutine() {
        let [g0, thread, goroutine] = [0x1000, 0x2000, 0x3000];
        let words = [
            (g0 + 48, thread),
            (thread, g0),
            (thread + 184, goroutine),
            (goroutine + 8, 0x9000),
            (goroutine + 48, thread),
            (goroutine + 56, 0x8800),
            (goroutine + 64, 0xaaa),
            (goroutine + 88, 0xbbb),
            (0x8800, 0xccc),
            (0x7000, goroutine),
            (0x7008, 0x100),
            (0x8f00, 0xddd),
        ];
        let memory = &words[..];
        let caller = |kind, x28| {
            let mut general = [0; 16];
            general[28 - 15] = x28;
            let switch = Switch::unpack(Switch { kind, has_ret: false }.pack());
            let at = Registers::returning_to(0x400, 0x7000, 0);
            switch.caller(Arch::Arm64, 16, &at, &general, memory).map(|it| [it.pc, it.sp, it.lr])
        };
        assert_eq!(caller(Kind::Morestack, g0), Ok([0xaaa, 0x8800, 0xbbb]));
        assert_eq!(caller(Kind::Systemstack, g0), Ok([0xccc, 0x8810, 0]));
        assert_eq!(caller(Kind::Cgo, 7), Ok([0xddd, 0x8f10, 0]));
        assert_eq!(caller(Kind::Systemstack, 7), Err(End::Goroutine));
    }
}
