//! Finds the two variables of Go's heap profiler in a program's file.
//!
//! A stripped program has no names for them, but still has those of the functions that use them.

use iced_x86::{Decoder, DecoderOptions};
use pilotlight_agent_ebpf::unwind::Arch;
use serde::{Deserialize, Serialize};

use crate::binary::elf::go::{Table, TableAddresses, minor_version};
use crate::binary::elf::{Elf, arm64_address};

/// The first variable that it reads is `runtime.mbuckets`.
const WALKS_BUCKETS: &str = "runtime.mProf_FlushLocked";
/// One of these reads `runtime.MemProfileRate`, whichever has had the others inlined in it.
const READ_RATE: [&str; 3] = ["runtime.nextSample", "runtime.profilealloc", "runtime.mallocgc"];
/// What `runtime.MemProfileRate` is in the file.
const FIRST_RATE: u32 = 512 << 10;
/// The versions whose buckets have the layout that is read.
const MINORS: std::ops::RangeInclusive<u32> = 18..=26;

/// Where a Go program keeps its heap profile. One whose profile cannot be read has no `variables`.
///
/// It is sent from the reader with serde.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct HeapProfiler {
    pub(super) variables: Option<Variables>,
}

/// Each is an offset in the file, as if the variable were mapped along with the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Variables {
    pub(super) first_bucket: u64,
    pub(super) rate: u64,
}

impl HeapProfiler {
    /// `None` unless it is a Go program. This runs in a reader process.
    pub(crate) fn of(elf: &Elf<'_>) -> Option<Self> {
        let is_known = MINORS.contains(&minor_version(elf)?);
        let variables = || {
            let [first_bucket, rate] = addresses(elf)?;
            let code = elf.segments.iter().find(|segment| segment.executable)?;
            let offset =
                |address: u64| address.wrapping_sub(code.address).wrapping_add(code.offset);
            Some(Variables { first_bucket: offset(first_bucket), rate: offset(rate) })
        };
        Some(Self { variables: is_known.then(variables).flatten() })
    }
}

/// Those of `runtime.mbuckets` and `runtime.MemProfileRate`.
fn addresses(elf: &Elf<'_>) -> Option<[u64; 2]> {
    let table = TableAddresses::find(elf)?.table(elf)?;
    // It begins as nil, so the file has nothing of it.
    let first_bucket = variables_in(elf, &table, WALKS_BUCKETS).into_iter().next();
    let first_bucket = first_bucket.filter(|&address| elf.bytes_from(address).is_none())?;
    let mut others = READ_RATE.into_iter().flat_map(|name| variables_in(elf, &table, name));
    Some([first_bucket, others.find(|&address| elf.u32_at(address) == Some(FIRST_RATE))?])
}

/// The addresses that a function's instructions name, in their order.
fn variables_in(elf: &Elf<'_>, table: &Table<'_>, name: &str) -> Vec<u64> {
    let mut functions = table.functions().map(|(_, function)| function);
    let code = functions.find(|function| function.name() == name.as_bytes()).and_then(|function| {
        let bytes = usize::try_from(function.end.checked_sub(function.entry)?).ok()?;
        Some((function.entry, elf.bytes_from(function.entry)?.get(..bytes)?))
    });
    match (code, elf.arch) {
        (None, _) => Vec::new(),
        (Some((entry, code)), Arch::X86_64) => {
            Decoder::with_ip(64, code, entry, DecoderOptions::NONE)
                .into_iter()
                .filter(|instruction| instruction.is_ip_rel_memory_operand())
                .map(|instruction| instruction.ip_rel_memory_address())
                .collect()
        }
        (Some((entry, code)), Arch::Arm64) => {
            let words = code.as_chunks().0.array_windows().zip((entry..).step_by(4));
            words.filter_map(|(pair, at)| arm64_address(pair.map(u32::from_le_bytes), at)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The instructions give the addresses that the symbol table has, on both architectures.
    #[test]
    fn variables_are_found_without_symbols() {
        let directory = tempfile::tempdir().unwrap();
        let (source, program) = (directory.path().join("main.go"), directory.path().join("main"));
        std::fs::write(&source, "package main\nfunc main() {}\n").unwrap();
        for architecture in ["amd64", "arm64"] {
            let mut go = Command::new("go");
            go.env("GOARCH", architecture).args(["build", "-o"]).args([&program, &source]);
            assert!(go.status().unwrap().success());
            let bytes = std::fs::read(&program).unwrap();
            let elf = Elf::parse(&bytes).unwrap();
            let named = elf.variables(["runtime.mbuckets", "runtime.MemProfileRate"]);
            assert_eq!(addresses(&elf), Some(named), "{architecture}");
        }
    }
}
