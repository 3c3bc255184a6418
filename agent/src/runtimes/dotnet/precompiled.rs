//! Finds a method in an assembly's precompiled (ReadyToRun) code. The assembly lists its functions,
//! and the runtime keeps a hash table from the start of each that it has used to its `MethodDesc`.

use super::Memory;
use super::pe::{self, partition_point};

/// Of a `RUNTIME_FUNCTION`. It begins with its start, which on x86-64 its end follows.
const FUNCTION_BYTES: u32 = if cfg!(target_arch = "aarch64") { 8 } else { 12 };
/// A method's handlers of exceptions follow it, as functions of their own.
const MAX_HANDLERS: u32 = 256;
/// How far into a `Module` and a `ReadyToRunInfo` their fields are searched for.
const MODULE_BYTES: u32 = 2048;
const INFO_BYTES: u32 = 768;
const MAX_BUCKETS: u64 = 1 << 22;
const MAX_PROBES: usize = 64;

/// The offsets of the fields that are searched for, once they have been found.
#[derive(Debug, Default)]
pub(super) struct Offsets {
    /// Of `Module::m_pReadyToRunInfo`.
    info: Option<u32>,
    /// Of the buckets of `ReadyToRunInfo::m_entryPointToMethodDescMap`.
    buckets: Option<u32>,
}

pub(super) struct Assembly {
    base: u64,
    functions: u64,
    count: u32,
    /// The `ReadyToRunInfo` of its file, which several assemblies may share.
    info: u64,
}

impl Assembly {
    pub(super) fn read(
        base: u64,
        module: u64,
        offsets: &mut Offsets,
        memory: &Memory,
    ) -> Option<Self> {
        let (offset, bytes) = pe::directory(base, pe::EXCEPTIONS, memory)?;
        let functions = base.checked_add(offset.into())?;
        // An assembly's info points to the list of functions, and before that to its file's info.
        let start_of = |info: u64| memory.get::<[u64; 16]>(info, 0);
        let is_info = |info: &u64| start_of(*info).is_some_and(|it| it.contains(&functions));
        let (offset, own) = candidates(offsets.info, MODULE_BYTES)
            .find_map(|offset| Some((offset, memory.get(module, offset).filter(is_info)?)))?;
        offsets.info = Some(offset);
        let info = start_of(own)?.into_iter().take(8).find(is_info)?;
        Some(Self { base, functions, count: bytes / FUNCTION_BYTES, info })
    }

    /// The start of the function at an address, unless that is in the stubs around the functions.
    pub(super) fn function_at(&self, address: u64, memory: &Memory) -> Option<Option<u64>> {
        let Some(last) = self.count_up_to(address, memory)?.checked_sub(1) else {
            return Some(None);
        };
        let [start, mut end] = self.function(last, memory)?;
        if cfg!(target_arch = "aarch64") {
            // There the second word leads to unwind data, which begins with the number of instructions.
            end = start.checked_add(4 * u64::from(memory.get::<u32>(end, 0)? & 0x3_ffff))?;
        }
        Some((address < end).then_some(start))
    }

    /// The entry and the `MethodDesc` of the method that a function is part of.
    pub(super) fn method(
        &self,
        function: u64,
        offsets: &mut Offsets,
        memory: &Memory,
    ) -> Option<(u64, u64)> {
        let after = self.count_up_to(function, memory)?;
        // Until the table has been found, each try searches all of the info for it.
        let handlers = if offsets.buckets.is_some() { MAX_HANDLERS } else { 8 };
        for index in (after.saturating_sub(handlers)..after).rev() {
            let [start, _] = self.function(index, memory)?;
            let found = candidates(offsets.buckets, INFO_BYTES).find_map(|offset| {
                Some((offset, look_up(memory.get(self.info, offset)?, start, memory)?))
            });
            if let Some((offset, descriptor)) = found {
                offsets.buckets = Some(offset);
                return Some((start, descriptor));
            }
        }
        None
    }

    fn count_up_to(&self, address: u64, memory: &Memory) -> Option<u32> {
        partition_point(0..self.count, |index| Some(self.function(index, memory)?[0] <= address))
    }

    fn function(&self, index: u32, memory: &Memory) -> Option<[u64; 2]> {
        let offsets: [u32; 2] = memory.get(self.functions, index * FUNCTION_BYTES)?;
        Some(offsets.map(|offset| self.base.wrapping_add(offset.into())))
    }
}

/// The offset of a pointer if that is known, or else each that it may have.
pub(super) fn candidates(known: Option<u32>, bytes: u32) -> impl Iterator<Item = u32> {
    known.map_or(0..bytes, |offset| offset..offset + 1).step_by(8)
}

/// The value of a key in a `PtrHashMap` (`src/coreclr/vm/hash.cpp`). A bucket has four keys and four
/// halved values, and the first bucket has only the number of the others.
fn look_up(buckets: u64, key: u64, memory: &Memory) -> Option<u64> {
    const HAS_OVERFLOWED: u64 = 1 << 63;
    let count = memory.get(buckets, 0).filter(|it| (2..MAX_BUCKETS).contains(it))? as u32;
    let mut hash = (key >> 2) as u32;
    let stride = 1 + ((key >> 5) as u32).wrapping_add(1) % (count - 1);
    for _ in 0..MAX_PROBES {
        let [keys, values]: [[u64; 4]; 2] = memory.get(buckets, 64 * (1 + hash % count))?;
        if let Some(index) = keys.iter().position(|&it| it == key) {
            return Some(values[index] << 1);
        }
        if values[0] & HAS_OVERFLOWED == 0 {
            break;
        }
        hash = hash.wrapping_add(stride);
    }
    None
}
