//! The variables of `libjvm.so` that only its symbol table leads to. Most JDKs keep that table.

use bytemuck::{Pod, Zeroable as _};
use pilotlight_agent_ebpf::runtimes::hotspot::{COLOURED, Continuations, WIDE};
use serde::{Deserialize, Serialize};
use strum::VariantNames as _;

use super::structs::Structs;
use crate::binary::elf::Elf;
use crate::runtimes::Memory;

/// The variables, each under the name of its symbol.
#[derive(Clone, Copy, strum::VariantNames)]
pub(super) enum Variable {
    #[strum(serialize = "_ZN12StubCodeDesc5_listE")]
    Stubs,
    #[strum(serialize = "_ZN12StubRoutines19_cont_returnBarrierE")]
    ReturnBarrier,
    #[strum(serialize = "_ZN17ContinuationEntry10_return_pcE")]
    EntryPc,
    #[strum(serialize = "_ZN28jdk_internal_vm_Continuation12_tail_offsetE")]
    Tail,
    #[strum(serialize = "_ZN26jdk_internal_vm_StackChunk14_parent_offsetE")]
    ChunkParent,
    #[strum(serialize = "_ZN23InstanceStackChunkKlass16_offset_of_stackE")]
    ChunkStack,
    #[strum(serialize = "_ZN26jdk_internal_vm_StackChunk10_sp_offsetE")]
    ChunkSp,
    #[strum(serialize = "_ZN26jdk_internal_vm_StackChunk14_bottom_offsetE")]
    ChunkBottom,
    #[strum(serialize = "_ZN26jdk_internal_vm_StackChunk12_size_offsetE")]
    ChunkSize,
    #[strum(serialize = "_ZN26jdk_internal_vm_StackChunk15_argsize_offsetE")]
    ChunkArguments,
    #[strum(serialize = "UseCompressedOops")]
    CompressesPointers,
    #[strum(serialize = "UseZGC")]
    UsesZgc,
    #[strum(serialize = "ZGenerational")]
    ZgcIsGenerational,
    DebugNonSafepoints,
}

/// The address of each [`Variable`], or 0 for one that this JVM lacks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Variables([u64; Variable::VARIANTS.len()]);

impl Variables {
    pub(super) fn of(elf: &Elf<'_>) -> Self {
        Self(elf.variables(std::array::from_fn(|index| Variable::VARIANTS[index])))
    }

    /// The addresses in a process, which are `bias` higher than in the file.
    pub(super) fn moved_by(self, bias: u64) -> Self {
        Self(self.0.map(|address| if address == 0 { 0 } else { address.wrapping_add(bias) }))
    }

    pub(super) fn value<T: Pod>(&self, variable: Variable, memory: &Memory) -> Option<T> {
        memory.get(Some(self.0[variable as usize]).filter(|&address| address != 0)?, 0)
    }

    /// How to reach virtual threads' frozen frames. `None` until the JVM has set that up.
    pub(super) fn continuations(
        &self,
        structs: &Structs<'_>,
        memory: &Memory,
    ) -> Option<Continuations> {
        let Some(return_barrier) = self.value(Variable::ReturnBarrier, memory) else {
            return Some(Continuations::zeroed());
        };
        let chunks = self.chunks(structs, memory).filter(|_| cfg!(target_arch = "x86_64"));
        // A JVM that has virtual threads has made the barrier by the time that it lays out the chunks.
        let is_starting = chunks.is_some_and(|found| {
            [found.continuation_tail, found.chunk_parent, found.chunk_stack, found.chunk_end]
                .contains(&0)
        });
        (!is_starting)
            .then(|| Continuations { return_barrier, ..chunks.unwrap_or(Continuations::zeroed()) })
    }

    fn chunks(&self, structs: &Structs<'_>, memory: &Memory) -> Option<Continuations> {
        let offset = |variable| self.value::<u32>(variable, memory);
        let flag = |variable| self.value::<u8>(variable, memory).map(|flag| flag != 0);
        let (pointer_base, pointer_shift) = if flag(Variable::CompressesPointers)? {
            let of = |name: &str| {
                [format!("CompressedOops::_narrow_oop.{name}"), format!("CompressedOops::{name}")]
            };
            let base = of("_base").iter().find_map(|name| structs.value(name))?;
            (base, of("_shift").iter().find_map(|name| structs.value(name))?)
        } else if flag(Variable::UsesZgc) == Some(true)
            && flag(Variable::ZgcIsGenerational) != Some(false)
        {
            (0, COLOURED)
        } else {
            (0, WIDE)
        };
        Some(Continuations {
            entry_pc_variable: self.0[Variable::EntryPc as usize],
            pointer_base,
            pointer_shift,
            continuation_tail: offset(Variable::Tail)?,
            chunk_parent: offset(Variable::ChunkParent)?,
            chunk_stack: offset(Variable::ChunkStack)?,
            chunk_sp: offset(Variable::ChunkSp)?,
            chunk_end: offset(Variable::ChunkBottom).or_else(|| offset(Variable::ChunkSize))?,
            chunk_arguments: offset(Variable::ChunkArguments).unwrap_or(0),
            ..Continuations::zeroed()
        })
    }
}
