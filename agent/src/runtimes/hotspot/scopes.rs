//! Which methods are inlined at an address in compiled code.
//!
//! A compiled method has a sorted list of `PcDesc`s, for at least its calls and safepoints. Each leads to a
//! chain of scopes, and each scope has an index into the method's table of metadata. The layouts are
//! those of HotSpot's `pcDesc.hpp`, `scopeDesc.cpp` and `nmethod.hpp`.

use super::packed::Packing;
use super::structs::Structs;
use crate::runtimes::{MAX_INLINED, Memory};

/// A `PcDesc` is its offset in the code, its scope, and two more numbers.
const PC_DESC_BYTES: u32 = 16;

/// Offsets of the fields of an `nmethod` that say where its tables are.
pub(super) struct Scopes {
    pc_descs_start: u32,
    pc_descs_end: u32,
    tables: Tables,
    packing: Packing,
}

/// Where the `PcDesc`s, the scopes and the metadata are.
enum Tables {
    /// All are after the code, until JDK 22.
    Inside { scopes: u32, metadata: u32 },
    /// The `PcDesc`s and scopes are in a block of immutable data.
    ScopesApart { immutable: u32, data: u32, metadata: u32 },
    /// From JDK 25, the metadata is in a block of mutable data too.
    AllApart { immutable: u32, mutable: u32, metadata: u32 },
}

impl Scopes {
    pub(super) fn new(structs: &Structs<'_>, packing: Packing) -> Option<Self> {
        let at = |field| structs.offset(field);
        let tables = match (at("nmethod::_immutable_data"), at("CodeBlob::_mutable_data")) {
            (None, _) => Tables::Inside {
                scopes: at("CompiledMethod::_scopes_data_begin")?,
                metadata: at("nmethod::_metadata_offset")?,
            },
            (Some(immutable), None) => Tables::ScopesApart {
                immutable,
                data: at("CodeBlob::_data_offset")?,
                metadata: at("nmethod::_metadata_offset")?,
            },
            (Some(immutable), Some(mutable)) => {
                Tables::AllApart { immutable, mutable, metadata: at("CodeBlob::_relocation_size")? }
            }
        };
        let pc_descs_start = at("nmethod::_scopes_pcs_offset")?;
        let pc_descs_end = match tables {
            Tables::Inside { .. } => at("nmethod::_dependencies_offset")?,
            _ => at("nmethod::_scopes_data_offset")?,
        };
        structs.size("PcDesc").filter(|&bytes| bytes == PC_DESC_BYTES)?;
        Some(Self { pc_descs_start, pc_descs_end, tables, packing })
    }

    /// The address of each method at `offset`, outermost first, with the index of its bytecode there.
    /// A call of a method has a `PcDesc` of its own, and then this also gives true. Any other instruction
    /// is taken to be in the scope of the next one, as HotSpot itself takes it.
    pub(super) fn methods(
        &self,
        nmethod: u64,
        offset: u32,
        memory: &Memory,
    ) -> Option<(Vec<(u64, u32)>, bool)> {
        let number = |field: u32| memory.get::<u32>(nmethod, field);
        let pointer = |field: u32| memory.get::<u64>(nmethod, field);
        let past = |base: u64, field: u32| base.checked_add(number(field)?.into());
        let (base, metadata) = match self.tables {
            Tables::Inside { metadata, .. } => (nmethod, past(nmethod, metadata)?),
            Tables::ScopesApart { immutable, data, metadata } => {
                let offset = memory.get::<u16>(nmethod, metadata)?;
                (pointer(immutable)?, past(nmethod, data)?.checked_add(offset.into())?)
            }
            Tables::AllApart { immutable, mutable, metadata } => {
                (pointer(immutable)?, past(pointer(mutable)?, metadata)?)
            }
        };
        let scopes = match self.tables {
            Tables::Inside { scopes, .. } => pointer(scopes)?,
            _ => past(base, self.pc_descs_end)?,
        };
        let pc_descs = past(base, self.pc_descs_start)?;
        let count =
            number(self.pc_descs_end)?.checked_sub(number(self.pc_descs_start)?)? / PC_DESC_BYTES;
        let pc_desc = |index: u32| memory.get::<[i32; 2]>(pc_descs, index * PC_DESC_BYTES);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if pc_desc(middle)?[0] < offset.cast_signed() {
                low = middle + 1
            } else {
                high = middle
            }
        }
        let [next_offset, mut scope] =
            pc_desc(low).filter(|_| low < count)?.map(i32::cast_unsigned);
        let mut methods = Vec::new();
        while scope != 0 && methods.len() < MAX_INLINED {
            let mut bytes = (0..).map_while(|at| memory.get::<u8>(scopes, scope.checked_add(at)?));
            let mut number = || self.packing.unsigned(&mut bytes);
            let [caller, index, bytecode] = [number()?, number()?, number()?];
            let method = memory.get(metadata, index.checked_sub(1)?.checked_mul(8)?)?;
            // The bytecodes count from 1 here, and 0 is the method's entry.
            methods.insert(0, (method, bytecode.saturating_sub(1)));
            scope = caller;
        }
        (scope == 0).then_some((methods, next_offset == offset))
    }
}
