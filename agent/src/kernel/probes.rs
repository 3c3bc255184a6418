//! What a capture of leaks has in the kernel: the programs as uprobes, and maps of its own.
//!
//! A tail call cannot change a program's type, so the stages' instructions are loaded a second time.
//! aya cannot load a program for the links that attach many uprobes at once, so that is done here.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};
use std::sync::Mutex;

use aya::Ebpf;
use aya::maps::{Array, Map, MapData, RingBuf};
use aya_obj::Object;
use pilotlight_agent_ebpf::allocations::{HeapEvent, Probe, Probed, V8_SLOT};
use pilotlight_agent_ebpf::maps::{COUNT_STAGE, GOROUTINE_STAGE, TargetKey, UNWIND_STAGE};
use pilotlight_agent_ebpf::runtimes::Unwinder;

use super::programs::missing;
use super::{Plain, syscalls};
use crate::sys::{Error, lock, path_of};

const SLOTS: u32 = V8_SLOT as u32 + 1;
const STAGE_SLOTS: u32 = 16;
/// The threads that can be inside the allocator at once.
const MAX_CALLS: u32 = 4096;
/// Over half a second of a process that does nothing but hit probes.
const RING_BYTES: u32 = 8 << 20;

/// The maps of the running programs, by name.
#[derive(Debug)]
pub(crate) struct SharedMaps(BTreeMap<String, OwnedFd>);

impl SharedMaps {
    pub(super) fn of(programs: &Ebpf) -> Result<Self, Error> {
        let duplicate = |(name, map): (&str, &Map)| match map {
            Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::HashOfMaps(data)
            | Map::PerCpuArray(data)
            | Map::ProgramArray(data)
            | Map::RingBuf(data) => {
                Ok((name.to_owned(), data.fd().as_fd().try_clone_to_owned().map_err(Error::load)?))
            }
            _ => Err(missing(name)),
        };
        programs.maps().map(duplicate).collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) struct Probes {
    object: Object,
    program: OwnedFd,
    stages: OwnedFd,
    /// The scratch and the calls, which only programs use. A stage may be loaded later.
    _private: Vec<OwnedFd>,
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
        let mut object = Object::parse(pilotlight_agent_ebpf::object()).map_err(Error::load)?;
        let definitions = std::mem::take(&mut object.maps);
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| Error::load(error))? as u32;
        let create = |name: &'static str, entries: u32| {
            let map = definitions.get(name).ok_or_else(|| missing(name))?;
            let is_ring = name == "HEAP_EVENTS";
            let sizes = if is_ring { [0; 2] } else { [map.key_size(), map.value_size()] };
            let created = syscalls::create_map(map.map_type(), sizes, entries);
            created.map(|fd| (name, fd)).map_err(Error::system("make a capture's maps"))
        };
        let own = [
            create("STAGES", STAGE_SLOTS)?,
            create("PROBED", SLOTS)?,
            create("HEAP_EVENTS", RING_BYTES)?,
            create("SCRATCH", cpus)?,
            create("CALLS", MAX_CALLS)?,
        ];
        let maps = definitions.iter().filter_map(|(name, map)| {
            let own = own.iter().find(|own| own.0 == name).map(|own| &own.1);
            Some((name.as_str(), own.or(shared.0.get(name))?.as_raw_fd(), map))
        });
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(maps, &code).map_err(Error::load)?;
        let [stages, probed, ring, scratch, calls] = own.map(|(_, fd)| fd);
        let data = |fd| MapData::from_fd(fd).map_err(Error::load);
        let state = State {
            probed: Map::Array(data(probed)?).try_into().map_err(Error::load)?,
            ring: Map::RingBuf(data(ring)?).try_into().map_err(Error::load)?,
            events: Default::default(),
            unwinders: HashSet::new(),
        };
        let program = load(&object, "probe")?;
        let (_private, state) = (vec![scratch, calls], Mutex::new(state));
        let probes = Self { object, program, stages, _private, state };
        // A walk that comes to any other stage ends there.
        let count = load(&probes.object, "count_allocation")?;
        (COUNT_STAGE..STAGE_SLOTS).try_for_each(|slot| probes.set_stage(slot, &count))?;
        probes.set_stage(UNWIND_STAGE, &load(&probes.object, "unwind")?)?;
        probes.set_stage(GOROUTINE_STAGE, &load(&probes.object, "goroutine")?)?;
        Ok(probes)
    }

    pub(crate) fn load_unwinder(&self, unwinder: Unwinder) -> Result<(), Error> {
        if !lock(&self.state).unwinders.insert(unwinder) {
            return Ok(());
        }
        let mut stages = unwinder.stages().iter();
        stages.try_for_each(|&(slot, name)| self.set_stage(slot as u32, &load(&self.object, name)?))
    }

    fn set_stage(&self, slot: u32, program: &OwnedFd) -> Result<(), Error> {
        syscalls::set_program(&self.stages, slot, program).map_err(Error::load)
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
            events[event.slot as usize % events.len()].push(event);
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

fn load(object: &Object, name: &str) -> Result<OwnedFd, Error> {
    let program = object.programs.get(name).ok_or_else(|| missing(name))?;
    let function = object.functions.get(&program.function_key()).ok_or_else(|| missing(name))?;
    syscalls::load_uprobe(name, &function.instructions, &program.license).map_err(Error::load)
}
