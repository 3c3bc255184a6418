//! Whether the JVM can have freed any method lately. While it cannot, an address stands for one method,
//! which spares the five reads that it takes to check that.
//!
//! The count of unloaded classes is one of those that `jstat` shows. Their layout is `PerfDataEntry`, in HotSpot's
//! `runtime/perfMemory.hpp`.

use std::time::{Duration, Instant};

use super::structs::Structs;
use crate::runtimes::Memory;

const COUNTER: &[u8] = b"java.cls.unloadedClasses\0";
/// An entry's header ends in the offset of its value, and its name follows.
const HEADER_BYTES: usize = 20;
/// Samples from before an unloading may still be on their way for this long.
const SETTLING_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Unloading {
    /// The address of the count. `None` under `-XX:-UsePerfData`.
    pub(super) counter: Option<u64>,
    /// The address of the flag that is set for good once an agent may redefine classes.
    may_redefine: Option<u64>,
    /// No method is freed within one generation. `None` unless the frames that are being named are
    /// sure to be of this one.
    pub(super) generation: Option<u64>,
    count: u64,
    changed_at: Option<Instant>,
}

impl Unloading {
    pub(super) fn find(structs: &Structs<'_>, memory: &Memory) -> Self {
        let address = || {
            let start: u64 = structs.value("PerfMemory::_start")?;
            let bytes = structs.value::<u64>("PerfMemory::_top")?.checked_sub(start)?;
            let entries = memory.bytes(start, 0, bytes as usize)?;
            let name = entries.windows(COUNTER.len()).position(|name| name == COUNTER)?;
            let offset = u32::from_ne_bytes(*entries[..name].last_chunk()?);
            Some(start + name.checked_sub(HEADER_BYTES)? as u64 + u64::from(offset))
        };
        let may_redefine = structs.address("JvmtiExport::_can_hotswap_or_post_breakpoint");
        Self { counter: address(), may_redefine, ..Self::default() }
    }

    pub(super) fn look(&mut self, memory: &Memory) {
        self.generation = self.settled_count(memory);
    }

    fn settled_count(&mut self, memory: &Memory) -> Option<u64> {
        memory.get::<u8>(self.may_redefine?, 0).filter(|&flag| flag == 0)?;
        let count = memory.get(self.counter?, 0)?;
        if std::mem::replace(&mut self.count, count) != count {
            self.changed_at = Some(Instant::now());
        }
        self.changed_at.is_none_or(|at| at.elapsed() > SETTLING_TIME).then_some(count)
    }
}
