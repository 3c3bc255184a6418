//! Where each architecture keeps the registers in `pt_regs`.

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use aya_ebpf::{EbpfContext as _, programs::PerfEventContext};
use pilotlight_agent_ebpf::unwind::{Arch, GeneralRegisters, Kept, Registers};

pub use self::arch::{ARCH, PC, RETURN_VALUE, STACK_POINTER};

#[cfg(bpf_target_arch = "x86_64")]
mod arch {
    use super::{Arch, Kept, Registers};

    pub const ARCH: Arch = Arch::X86_64;
    pub const FIRST_GENERAL: usize = 0;
    pub const WORDS: usize = 21;
    pub const PC: u8 = 16;
    pub const STACK_POINTER: u8 = 19;
    pub const RETURN_VALUE: u8 = 10;
    const SYSTEM_CALL: usize = 15;
    const RT_SIGRETURN: u64 = 15;
    const SYSCALL_BYTES: u64 = 2;
    const USER_CODE_SEGMENT_32: u16 = 0x23;

    #[inline(always)]
    pub fn decode(words: &[u64; WORDS]) -> Option<Registers> {
        // This call is the last instruction of its trampoline, so what follows is another function's.
        let is_in_sigreturn = words[SYSTEM_CALL] == RT_SIGRETURN;
        let registers = Registers {
            pc: words[PC as usize].wrapping_sub(if is_in_sigreturn { SYSCALL_BYTES } else { 0 }),
            sp: words[STACK_POINTER as usize],
            fp: words[4],
            lr: 0,
            returned: 0,
            kept: Kept::ALL,
        };
        (words[17] as u16 != USER_CODE_SEGMENT_32).then_some(registers)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod arch {
    use super::{Arch, Kept, Registers};

    pub const ARCH: Arch = Arch::Arm64;
    pub const FIRST_GENERAL: usize = 15;
    pub const WORDS: usize = 34;
    pub const PC: u8 = 32;
    pub const STACK_POINTER: u8 = 31;
    pub const RETURN_VALUE: u8 = 0;
    const PSTATE_32_BIT: u64 = 0x10;

    #[inline(always)]
    pub fn decode(words: &[u64; WORDS]) -> Option<Registers> {
        let (pc, sp, fp, lr) =
            (words[PC as usize], words[STACK_POINTER as usize], words[29], words[30]);
        (words[33] & PSTATE_32_BIT == 0).then_some(Registers {
            pc,
            sp,
            fp,
            lr,
            returned: 0,
            kept: Kept::ALL,
        })
    }
}

/// The word of `bpf_perf_event_data` that follows the registers and the period.
pub const FAULT_ADDRESS: usize = arch::WORDS + 1;

#[repr(C)]
pub struct SavedRegisters([u64; arch::WORDS]);

impl SavedRegisters {
    /// The registers with which the task last left user space: for this tick, or for a system call.
    /// `None` for a 32-bit process.
    #[inline(always)]
    pub fn of_user_code(&mut self, task: *mut task_struct) -> Option<Registers> {
        // SAFETY: the helper checks the source, and the size is the destination's.
        unsafe {
            let source = bpf_task_pt_regs(task) as *const _;
            bpf_probe_read_kernel(self.0.as_mut_ptr().cast(), size_of::<Self>() as u32, source);
        }
        arch::decode(&self.0)
    }

    #[inline(always)]
    pub fn copy_general(&self, to: &mut GeneralRegisters) {
        for (to, from) in to.iter_mut().zip(&self.0[arch::FIRST_GENERAL..]) {
            *to = crate::scratch::reload(from);
        }
    }
}

/// One register of the current thread, by its index.
#[inline(always)]
pub fn of_user_code(index: u8) -> u64 {
    let mut value = 0_u64;
    // SAFETY: the helper checks the source, and the size is the destination's.
    unsafe {
        let all = bpf_task_pt_regs(bpf_get_current_task_btf()) as u64;
        // Through the stack and back, the pointer is a number to which any offset may be added.
        bpf_probe_read_kernel((&raw mut value).cast(), 8, (&raw const all).cast());
        let source = value.wrapping_add(8 * u64::from(index));
        bpf_probe_read_kernel((&raw mut value).cast(), 8, source as *const _);
    }
    value
}

/// Whether the tick interrupted the kernel, which has the upper half of the address space.
#[inline(always)]
pub fn interrupted_kernel(ctx: &PerfEventContext) -> bool {
    // SAFETY: a perf event's context starts with the interrupted registers.
    unsafe { ctx.as_ptr().cast::<i64>().add(PC.into()).read_volatile() < 0 }
}
