//! Goes from a `MethodDesc` to its module's metadata, and names it from there.

use std::sync::Arc;

use foldhash::HashMap;
use pilotlight_profile::FrameKind;

use super::layout::Layout;
use super::metadata::Metadata;
use super::precompiled::candidates;
use super::{Functions, Memory, names, pe};
use crate::stack::Function;

/// The kind of a method that was made at run time, and is in no metadata.
const DYNAMIC: u16 = 7;
/// A `MethodDescChunk` has its methods after these.
const CHUNK_HEADER_BYTES: u64 = 24;
/// How far into a `Module` and a `PEImage` their fields are searched for.
const MODULE_WORDS: usize = 48;
const IMAGE_BYTES: u32 = 256;
const MAX_MODULES: usize = 4096;
const MAX_NESTING: usize = 16;
const MAX_DYNAMIC_NAME_BYTES: u32 = 256;

/// Stands for any method of an assembly that was built in memory, such as a proxy's.
const EMITTED: &str = "(emitted code)";

pub(super) struct Methods {
    layout: Layout,
    /// The offset of `Module::m_pPEAssembly`, once it has been found.
    assembly_offset: Option<u32>,
    modules: HashMap<u64, Option<Metadata>>,
}

impl Methods {
    pub(super) fn new(layout: Layout) -> Self {
        Self { layout, assembly_offset: None, modules: HashMap::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.modules.capacity() * size_of::<(u64, Option<Metadata>)>()
    }

    pub(super) fn forget(&mut self) {
        self.modules = HashMap::default();
    }

    /// The method of a `MethodDesc`. One that is not permanent may have had another's address, so it
    /// is read each time.
    pub(super) fn function(
        &mut self,
        descriptor: u64,
        is_permanent: bool,
        memory: &Memory,
        known: &mut Functions,
    ) -> Option<Arc<Function>> {
        let mut read = |known: &mut Functions| {
            Some(Function::new(FrameKind::Dotnet, &self.name(descriptor, memory, known)?, ""))
        };
        if is_permanent {
            known.get_or_read([descriptor, 0], read)
        } else {
            read(&mut Functions::default()).map(Arc::new)
        }
    }

    fn name(&mut self, descriptor: u64, memory: &Memory, known: &mut Functions) -> Option<String> {
        let Layout { row_bits, dynamic_name, .. } = self.layout;
        let [low_row, chunk_index, _, flags]: [u16; 4] = memory.get(descriptor, 0)?;
        if flags & 7 == DYNAMIC {
            let name = memory.get(descriptor, dynamic_name)?;
            return Some(names::dynamic(&memory.c_string(name, MAX_DYNAMIC_NAME_BYTES)?));
        }
        let chunk =
            descriptor.checked_sub(CHUNK_HEADER_BYTES + 8 * u64::from(chunk_index as u8))?;
        let high_row = u32::from(memory.get::<u16>(chunk, 18)?);
        let row = (high_row << row_bits | u32::from(low_row) & ((1 << row_bits) - 1)) & 0xff_ffff;
        let module = self.module_of(memory.get(chunk, 0)?, memory)?;
        if !self.modules.contains_key(&module) {
            if self.modules.len() >= MAX_MODULES {
                self.forget();
            }
            let metadata = self.read_metadata(module, memory);
            self.modules.insert(module, metadata);
        }
        let Some(metadata) = self.modules.get(&module)? else {
            // Its `PEAssembly` has no `PEImage`.
            let image: u64 = memory.get(memory.get(module, self.assembly_offset?)?, 8)?;
            return (image == 0).then(|| EMITTED.to_owned());
        };
        let owner = metadata.type_of(row, memory)?;
        let key = [metadata.strings.start ^ u64::from(owner) << 40, metadata.strings.end];
        let owner = known.get_or_read(key, |_| {
            Some(Function::new(FrameKind::Dotnet, &type_name(metadata, owner, memory)?, ""))
        })?;
        Some(names::method(&owner.name, &metadata.method_name(row, memory)?))
    }

    /// The module that defines the type of a `MethodTable`.
    fn module_of(&self, table: u64, memory: &Memory) -> Option<u64> {
        const HAS_OVERRIDE: u16 = 0x10;
        if !self.layout.has_module_override {
            return memory.get(table, 24);
        }
        // Instances of a generic type share one canonical table.
        let class_or_table: u64 = memory.get(table, 40)?;
        let table = if class_or_table & 2 != 0 { class_or_table & !3 } else { table };
        let [flags, _, virtuals]: [u16; 3] = memory.get(table, 8)?;
        // Each of the lowest flags stands for a pointer. Two come before the virtual methods' chunks.
        let offset = match (flags & (HAS_OVERRIDE - 1)).count_ones() {
            _ if flags & HAS_OVERRIDE == 0 => 24,
            slot @ 0..2 => 48 + 8 * slot,
            slot => 48 + 8 * (slot + u32::from(virtuals).div_ceil(8)),
        };
        memory.get(table, offset)
    }

    /// Follows `Module`, `PEAssembly`, `PEImage` and `PEImageLayout` to the assembly's bytes. The
    /// right ones hold the name that the module points to.
    fn read_metadata(&mut self, module: u64, memory: &Memory) -> Option<Metadata> {
        let fields: [u64; MODULE_WORDS] = memory.get(module, 0)?;
        let through = |assembly: u64| {
            let image: u64 = memory.get(assembly, 8)?;
            candidates(None, IMAGE_BYTES).find_map(|offset| {
                let base = memory.get(memory.get(image, offset)?, 8)?;
                let metadata = Metadata::read(pe::metadata(base, memory)?, memory)?;
                fields.iter().any(|field| metadata.strings.contains(field)).then_some(metadata)
            })
        };
        let (offset, metadata) = candidates(self.assembly_offset, 8 * MODULE_WORDS as u32)
            .find_map(|offset| Some((offset, through(fields[offset as usize / 8])?)))?;
        self.assembly_offset = Some(offset);
        Some(metadata)
    }
}

fn type_name(metadata: &Metadata, innermost: u32, memory: &Memory) -> Option<String> {
    let nest = std::iter::successors(Some(innermost), |&row| metadata.enclosing_type(row, memory));
    let mut name = String::new();
    for row in Vec::from_iter(nest.take(MAX_NESTING)).into_iter().rev() {
        let [namespace, own] = metadata.type_name(row, memory)?;
        if name.is_empty() {
            name = namespace;
        }
        names::add_type(&mut name, &own, |count| metadata.parameters(row, count, memory));
    }
    Some(name)
}
