//! Which methods are inlined at an address in compiled code.
//!
//! A compiled method has a sorted list of `PcDesc`s, for at least its calls and safepoints. Each leads to a
//! chain of scopes, and each scope has an index into the method's table of metadata. The layouts are
//! those of HotSpot's `pcDesc.hpp`, `scopeDesc.cpp` and `nmethod.hpp`.

use std::ops::RangeInclusive;

use super::packed::Packing;
use super::structs::Structs;
use crate::runtimes::{MAX_INLINED, Memory};

/// A `PcDesc` is its offset in the code, its scope, and two more numbers.
const PC_DESC_BYTES: u32 = 16;
/// So many are read at one go, which costs less than searching among them would.
const PC_DESCS_IN_A_READ: u32 = 256;

/// What is inlined at some offsets in compiled code.
pub(super) struct Scope {
    /// The address of each method, outermost first, with the index of its bytecode there.
    pub(super) methods: Vec<(u64, u32)>,
    /// The last has a `PcDesc` of its own, as a call of a method does. The instructions since the one
    /// before are taken to be in its scope, as HotSpot itself takes them.
    pub(super) offsets: RangeInclusive<u32>,
}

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

    pub(super) fn at(&self, nmethod: u64, offset: u32, memory: &Memory) -> Option<Scope> {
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
        let is_before = |pc: i32| pc < offset.cast_signed();
        let (mut low, mut high) = (0, count);
        while high - low > PC_DESCS_IN_A_READ {
            let middle = low.midpoint(high);
            if is_before(memory.get(pc_descs, middle * PC_DESC_BYTES)?) {
                low = middle
            } else {
                high = middle + 1
            }
        }
        let near =
            memory.bytes(pc_descs, low * PC_DESC_BYTES, ((high - low) * PC_DESC_BYTES) as usize)?;
        let (near, _) = near.as_chunks::<{ PC_DESC_BYTES as usize }>();
        let words = |pc_desc: &[u8; 16]| bytemuck::cast::<_, [i32; 4]>(*pc_desc);
        let (before, after) =
            near.split_at(near.partition_point(|pc_desc| is_before(words(pc_desc)[0])));
        let first = before
            .last()
            .map_or(0, |pc_desc| words(pc_desc)[0].saturating_add(1).max(0).cast_unsigned());
        let [last, scope, ..] = words(after.first()?);
        let mut scope = scope.cast_unsigned();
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
        (scope == 0).then_some(Scope { methods, offsets: first..=last.cast_unsigned() })
    }
}
