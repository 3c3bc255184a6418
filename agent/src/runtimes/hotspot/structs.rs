//! The tables in which `libjvm.so` describes its own structs, for debuggers.

use bytemuck::Pod;
use foldhash::HashMap;
use pilotlight_agent_ebpf::runtimes::ReadMemory as _;
use serde::{Deserialize, Serialize};

use super::variables::Variables;
use crate::binary::elf::Elf;
use crate::runtimes::Memory;

const MAX_ENTRIES: usize = 4096;
const MAX_NAME_BYTES: u32 = 64;
const MAX_OFFSET: u64 = 1 << 16;

/// The addresses of the variables that say where the tables are, and how their entries are laid out.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::runtimes) struct Binary {
    fields: [u64; 7],
    types: [u64; 4],
    pub(super) variables: Variables,
}

impl Binary {
    pub(super) fn of(elf: &Elf<'_>) -> Option<Self> {
        let address =
            |name: &str| elf.export(&format!("gHotSpotVM{name}")).map_or(0, |symbol| symbol.start);
        elf.export("gHotSpotVMStructs")?;
        let fields = [
            "Structs",
            "StructEntryArrayStride",
            "StructEntryTypeNameOffset",
            "StructEntryFieldNameOffset",
            "StructEntryIsStaticOffset",
            "StructEntryOffsetOffset",
            "StructEntryAddressOffset",
        ];
        let types =
            ["Types", "TypeEntryArrayStride", "TypeEntryTypeNameOffset", "TypeEntrySizeOffset"];
        let variables = Variables::of(elf);
        Some(Self { fields: fields.map(address), types: types.map(address), variables })
    }
}

pub(super) struct Structs<'a> {
    /// By `Type::field`, its offset or, if it is static, its address. By `Type`, its size.
    numbers: HashMap<String, u64>,
    memory: &'a Memory<'a>,
}

impl<'a> Structs<'a> {
    pub(super) fn read(binary: &Binary, bias: u64, memory: &'a Memory<'a>) -> Option<Self> {
        let variable = |address: u64| memory.word(bias.wrapping_add(address));
        let word = |entry: u64, offset: u64| memory.word(entry.wrapping_add(offset));
        let text = |entry: u64, offset: u64| memory.c_string(word(entry, offset), MAX_NAME_BYTES);
        // An entry with no name ends a table.
        let entries = |first: u64, stride: u64, name: u64| {
            let all = (0..MAX_ENTRIES as u64)
                .map(move |index| first.wrapping_add(index.wrapping_mul(stride)));
            all.map_while(move |entry| Some((entry, text(entry, name)?)))
        };
        let mut numbers = HashMap::default();
        let [first, stride, type_name, name, is_static, offset, address] =
            binary.fields.map(variable);
        for (entry, type_name) in entries(first, stride, type_name) {
            let number =
                word(entry, if word(entry, is_static) as u32 == 0 { offset } else { address });
            numbers.insert(format!("{type_name}::{}", text(entry, name)?), number);
        }
        let [first, stride, name, size] = binary.types.map(variable);
        numbers.extend(entries(first, stride, name).map(|(entry, name)| (name, word(entry, size))));
        Some(Self { numbers, memory })
    }

    pub(super) fn offset(&self, field: &str) -> Option<u32> {
        self.numbers.get(field).filter(|&&offset| offset < MAX_OFFSET).map(|&offset| offset as u32)
    }

    /// The offset of a field that has had several names.
    pub(super) fn any<const N: usize>(&self, names: [&str; N]) -> Option<u32> {
        names.into_iter().find_map(|name| self.offset(name))
    }

    pub(super) fn size(&self, name: &str) -> Option<u32> {
        self.offset(name)
    }

    /// Where a static field is.
    pub(super) fn address(&self, field: &str) -> Option<u64> {
        self.numbers.get(field).copied()
    }

    /// What a static field holds.
    pub(super) fn value<T: Pod>(&self, field: &str) -> Option<T> {
        self.memory.get(self.address(field)?, 0)
    }
}
