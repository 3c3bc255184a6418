//! What a capture of leaks has in the kernel: the programs as uprobes, and maps of its own.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use aya::maps::{Array, Map, MapData, RingBuf};
use pilotlight_agent_ebpf::allocations::{HeapEvent, Probe, Probed, V8_SLOT};
use pilotlight_agent_ebpf::maps::TargetKey;
use pilotlight_agent_ebpf::runtimes::Unwinder;

use super::retyped::{Retyped, SharedMaps};
use super::syscalls::ProgramKind::Uprobes;
use super::{Plain, syscalls};
use crate::sys::{Error, lock, path_of};

const SLOTS: u32 = V8_SLOT as u32 + 1;
/// The threads that can be inside the allocator at once.
const MAX_CALLS: u32 = 4096;
/// Over half a second of a process that does nothing but hit probes.
const RING_BYTES: u32 = 8 << 20;

pub(crate) struct Probes {
    programs: Retyped,
    program: OwnedFd,
    /// Each process has a thread, and all use these.
    state: Mutex<State>,
}

struct State {
    probed: Array<MapData, Plain<Probed>>,
    ring: RingBuf<MapData>,
    /// By slot, those that have been taken from the ring.
    events: [Vec<HeapEvent>; SLOTS as usize],
    unwinders: HashSet<Unwinder>,
}

impl Probes {
    pub(crate) fn load(shared: &SharedMaps) -> Result<Self, Error> {
        let own = [("PROBED", SLOTS), ("HEAP_EVENTS", RING_BYTES), ("CALLS", MAX_CALLS)];
        let programs = Retyped::new(shared, &own)?;
        let state = Mutex::new(State {
            probed: programs.map("PROBED", Map::Array)?,
            ring: programs.map("HEAP_EVENTS", Map::RingBuf)?,
            events: Default::default(),
            unwinders: HashSet::new(),
        });
        let program = programs.load("probe", Uprobes)?;
        programs.load_native_stages("count_allocation", Uprobes)?;
        Ok(Self { programs, program, state })
    }

    pub(crate) fn load_unwinder(&self, unwinder: Unwinder) -> Result<(), Error> {
        if !lock(&self.state).unwinders.contains(&unwinder) {
            for &(slot, name) in unwinder.stages() {
                self.programs.load_stage(slot as u32, name, Uprobes)?;
            }
            lock(&self.state).unwinders.insert(unwinder);
        }
        Ok(())
    }

    /// Gives a slot to another process.
    pub(crate) fn reset(&self, slot: u8, target: TargetKey) {
        drop(self.take_events(slot));
        // It fails only for a slot that is out of range.
        _ = lock(&self.state).probed.set(
            slot.into(),
            Plain(Probed { target, cost_nanos: 0, lost: 0 }),
            0,
        );
    }

    /// The counters of a process.
    pub(crate) fn counters(&self, slot: u8) -> Probed {
        let probed = lock(&self.state).probed.get(&slot.into(), 0);
        probed.map_or(bytemuck::Zeroable::zeroed(), |Plain(probed)| probed)
    }

    /// What a process has done since the last call, in order.
    pub(crate) fn take_events(&self, slot: u8) -> Vec<HeapEvent> {
        let State { ring, events, .. } = &mut *lock(&self.state);
        for _ in 0..RING_BYTES as usize / size_of::<HeapEvent>() {
            let Some(bytes) = ring.next() else { break };
            let event: HeapEvent = bytemuck::pod_read_unaligned(&bytes);
            events[usize::from(event.slot) % events.len()].push(event);
        }
        std::mem::take(&mut events[usize::from(slot)])
    }

    /// Probes offsets of a file in one process, or the returns of the functions that begin there,
    /// until the link is closed. The kernel closes it if the agent dies.
    pub(crate) fn attach(
        &self,
        pid: u32,
        file: &File,
        probes: &[(u32, Probe)],
        at_return: bool,
    ) -> io::Result<OwnedFd> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes
            .iter()
            .map(|&(offset, probe)| (u64::from(offset), bytemuck::cast::<_, u64>(probe)))
            .unzip();
        syscalls::link_uprobes(&self.program, pid, &path_of(file), &offsets, &cookies, at_return)
    }
}
