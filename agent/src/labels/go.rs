//! What a Go program's file says of where its goroutines' pprof labels are.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use pilotlight_agent_ebpf::labels::GoLabels;
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use crate::binary::elf::Elf;
use crate::binary::elf::go::{TableAddresses, minor_version};

/// The linker leaves it out of a program that sets no labels.
const SETTER: &[u8] = b"runtime/pprof.runtime_setProfLabel";
/// It begins by loading `g`, and nothing else.
const LOADS_G: &[u8] = b"runtime.stackcheck";

/// A Go program that can set labels. It is sent from the reader with serde.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GoProgram {
    minor: u32,
    tls_offset: i32,
}

impl GoProgram {
    /// This runs in a reader process.
    pub(crate) fn of(elf: &Elf<'_>) -> Option<Self> {
        let minor = minor_version(elf)?;
        let table = TableAddresses::find(elf)?.table(elf)?;
        let named = |name: &[u8]| table.functions().find(|(_, function)| function.name() == name);
        named(SETTER)?;
        let tls_offset = match elf.arch {
            Arch::X86_64 => offset_of_g(elf.bytes_from(named(LOADS_G)?.1.entry)?)?,
            Arch::Arm64 => 0,
        };
        Some(Self { minor, tls_offset })
    }

    /// From `g` and `m` in Go's `src/runtime/runtime2.go`. `None` for a version that is not listed,
    /// in which another field may be at these offsets.
    pub(super) fn settings(self) -> Option<GoLabels> {
        let (m_curg, g_labels) = match self.minor {
            18..=20 => (192, 360),
            21 | 22 => (192, 344),
            23 | 24 => (192, 352),
            25 => (184, 344),
            26 | 27 => (184, 352),
            _ => return None,
        };
        let is_map = (self.minor < 24).into();
        Some(GoLabels { tls_offset: self.tls_offset, m_curg, g_labels, is_map })
    }
}

/// The offset in `mov rax, fs:[-8]`, or in `mov rcx, -8` and `mov rax, fs:[rcx]`. A shared library
/// has neither, as its offset is known only once it is loaded.
fn offset_of_g(code: &[u8]) -> Option<i32> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let first = decoder.decode();
    let (base, start, load) = match first.op1_kind() {
        OpKind::Immediate32to64 if first.mnemonic() == Mnemonic::Mov => {
            (first.op0_register(), first.immediate32to64(), decoder.decode())
        }
        _ => (Register::None, 0, first),
    };
    let loads_g = load.mnemonic() == Mnemonic::Mov
        && load.segment_prefix() == Register::FS
        && load.memory_base() == base;
    let offset = start.wrapping_add_unsigned(load.memory_displacement64());
    offset.try_into().ok().filter(|_| loads_g)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_version_gives_no_labels() {
        let is_read = |minor| GoProgram { minor, tls_offset: -8 }.settings().is_some();
        assert_eq!([17, 18, 27, 28].map(is_read), [false, true, true, false]);
    }

    /// A program's two forms give their offsets, and a shared library's gives none.
    #[test]
    fn offset_of_g_is_read_from_its_load() {
        let fixed = b"\x64\x48\x8b\x04\x25\xf8\xff\xff\xff";
        let relaxed = b"\x48\xc7\xc0\xb0\xff\xff\xff\x64\x48\x8b\x00";
        let shared = b"\x48\x8b\x05\x00\x10\x00\x00\x64\x48\x8b\x00";
        assert_eq!([&fixed[..], relaxed, shared].map(offset_of_g), [Some(-8), Some(-80), None]);
    }
}
