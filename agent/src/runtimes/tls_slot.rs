//! Reads what the dynamic linker has left for a library's code to find a thread-local variable by.

use object::elf;
use pilotlight_agent_ebpf::runtimes::ThreadLocal;

use super::Memory;

const IS_ARM64: bool = cfg!(target_arch = "aarch64");
/// The relocations of the three models that a library can use.
const DESCRIPTOR: u32 = if IS_ARM64 { elf::R_AARCH64_TLSDESC } else { elf::R_X86_64_TLSDESC };
const GENERAL_DYNAMIC: u32 =
    if IS_ARM64 { elf::R_AARCH64_TLS_DTPMOD } else { elf::R_X86_64_DTPMOD64 };
const INITIAL_EXEC: u32 = if IS_ARM64 { elf::R_AARCH64_TLS_TPREL } else { elf::R_X86_64_TPOFF64 };

/// A larger number is that of a descriptor which glibc has yet to resolve.
const MAX_MODULE: u64 = 4096;
/// No program is loaded below this, so a smaller number is an offset and not an address.
const LOWEST_ADDRESS: i64 = 4 << 20;

/// Each has its own form of dynamic thread vector (DTV).
#[derive(Clone, Copy)]
pub(crate) enum Libc {
    Glibc,
    Musl,
}

/// The variable for which the dynamic linker has filled in `place`, by a relocation of this kind.
pub(crate) fn in_slot(kind: u32, place: u64, libc: Libc, memory: &Memory) -> Option<ThreadLocal> {
    match kind {
        INITIAL_EXEC => memory.get(place, 0).filter(|&offset| offset != 0).map(fixed),
        GENERAL_DYNAMIC => dynamic(libc, memory.get(place, 0)?, None),
        DESCRIPTOR => match memory.get::<i64>(place, 8)? {
            0 => None,
            offset @ ..LOWEST_ADDRESS => Some(fixed(offset.cast_unsigned())),
            // glibc's `tlsdesc_dynamic_arg`. musl's has only the first two words.
            argument => {
                let argument = argument.cast_unsigned();
                dynamic(libc, memory.get(argument, 0)?, memory.get(argument, 16))
            }
        },
        _ => None,
    }
}

pub(crate) fn fixed(offset: u64) -> ThreadLocal {
    ThreadLocal { offset, ..ThreadLocal::default() }
}

/// From glibc's `sysdeps/generic/dl-dtv.h` and musl's `src/internal/pthread_impl.h`.
fn dynamic(libc: Libc, [module, offset]: [u64; 2], generation: Option<u64>) -> Option<ThreadLocal> {
    if !(1..=MAX_MODULE).contains(&module) {
        return None;
    }
    let dtv: i64 = match (IS_ARM64, libc) {
        (false, _) => 8,
        (true, Libc::Glibc) => 0,
        (true, Libc::Musl) => -8,
    };
    // glibc's begins with its generation, and has its length before that. musl's begins with its length.
    let (slot, guard, least): (_, i64, _) = match (libc, generation) {
        (Libc::Glibc, Some(generation)) => (16 * module, 0, generation),
        (Libc::Glibc, None) => (16 * module, -16, module),
        (Libc::Musl, _) => (8 * module, 0, module),
    };
    Some(ThreadLocal {
        offset,
        dtv: dtv.cast_unsigned(),
        slot,
        guard: guard.cast_unsigned(),
        least,
    })
}
