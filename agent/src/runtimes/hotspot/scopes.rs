//! Which methods are inlined at a place in compiled code.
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

enum Tables {
    /// After the code, until JDK 22.
    Inside { scopes: u32, metadata: u32 },
    /// The `PcDesc`s and scopes are in a block of their own. So is the metadata from JDK 25.
    Apart { block: u32, metadata: Metadata },
}

enum Metadata {
    Inside { data: u32, offset: u32 },
    Apart { block: u32, offset: u32 },
}

impl Scopes {
    pub(super) fn new(structs: &Structs<'_>, packing: Packing) -> Option<Self> {
        let at = |field| structs.offset(field);
        let (pc_descs_end, tables) = match at("nmethod::_immutable_data") {
            None => {
                let (scopes, metadata) =
                    (at("CompiledMethod::_scopes_data_begin")?, at("nmethod::_metadata_offset")?);
                (at("nmethod::_dependencies_offset")?, Tables::Inside { scopes, metadata })
            }
            Some(block) => {
                let metadata = match at("CodeBlob::_mutable_data") {
                    Some(block) => {
                        Metadata::Apart { block, offset: at("CodeBlob::_relocation_size")? }
                    }
                    None => Metadata::Inside {
                        data: at("CodeBlob::_data_offset")?,
                        offset: at("nmethod::_metadata_offset")?,
                    },
                };
                (at("nmethod::_scopes_data_offset")?, Tables::Apart { block, metadata })
            }
        };
        let pc_descs_start = at("nmethod::_scopes_pcs_offset")?;
        (structs.size("PcDesc")? == PC_DESC_BYTES).then_some(Self {
            pc_descs_start,
            pc_descs_end,
            tables,
            packing,
        })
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
        let (base, scopes, metadata) = match self.tables {
            Tables::Inside { scopes, metadata } => {
                (nmethod, pointer(scopes)?, past(nmethod, metadata)?)
            }
            Tables::Apart { block, ref metadata } => {
                let metadata = match *metadata {
                    Metadata::Apart { block, offset } => past(pointer(block)?, offset)?,
                    Metadata::Inside { data, offset } => past(nmethod, data)?
                        .checked_add(memory.get::<u16>(nmethod, offset)?.into())?,
                };
                (pointer(block)?, past(pointer(block)?, self.pc_descs_end)?, metadata)
            }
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
