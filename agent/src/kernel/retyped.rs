//! The stages, loaded once more as programs of another type.
//!
//! A tail call cannot change a program's type, and aya loads each program as its section says.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};

use aya::Ebpf;
use aya::maps::{Map, MapData, MapError};
use aya_obj::Object;
use aya_obj::generated::bpf_insn;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use pilotlight_agent_ebpf::maps::{COUNT_STAGE, GOROUTINE_STAGE, UNWIND_STAGE};

use super::programs::missing;
use super::syscalls::{self, ProgramKind};
use crate::sys::Error;

const STAGE_SLOTS: u32 = 16;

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

/// The eBPF object, bound to its maps, from which a program can be loaded as any type.
pub(super) struct Retyped {
    object: Object,
    /// The maps that these programs do not share with the others.
    own: BTreeMap<&'static str, OwnedFd>,
}

impl Retyped {
    /// The programs get their own stages and scratch, and the maps in `own` with so many entries.
    pub(super) fn new(shared: &SharedMaps, own: &[(&'static str, u32)]) -> Result<Self, Error> {
        Self::of(Object::parse(pilotlight_agent_ebpf::object()).map_err(Error::load)?, shared, own)
    }

    pub(super) fn of(
        mut object: Object,
        shared: &SharedMaps,
        own: &[(&'static str, u32)],
    ) -> Result<Self, Error> {
        let definitions = std::mem::take(&mut object.maps);
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| Error::load(error))? as u32;
        let create = |&(name, entries): &(&'static str, u32)| {
            let map = definitions.get(name).ok_or_else(|| missing(name))?;
            let is_ring = map.map_type() == BPF_MAP_TYPE_RINGBUF as u32;
            let sizes = if is_ring { [0; 2] } else { [map.key_size(), map.value_size()] };
            let created = syscalls::create_map(map.map_type(), sizes, entries);
            created.map(|fd| (name, fd)).map_err(Error::system("make a map"))
        };
        let always = [("STAGES", STAGE_SLOTS), ("SCRATCH", cpus)];
        let own: BTreeMap<_, _> = always.iter().chain(own).map(create).collect::<Result<_, _>>()?;
        let maps = definitions.iter().filter_map(|(name, map)| {
            Some((name.as_str(), own.get(name.as_str()).or(shared.0.get(name))?.as_raw_fd(), map))
        });
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(maps, &code).map_err(Error::load)?;
        Ok(Self { object, own })
    }

    /// A handle on one of its own maps, which is of the kind that `wrap` makes.
    pub(super) fn map<M: TryFrom<Map, Error = MapError>>(
        &self,
        name: &str,
        wrap: fn(MapData) -> Map,
    ) -> Result<M, Error> {
        let fd =
            self.own.get(name).ok_or_else(|| missing(name))?.try_clone().map_err(Error::load)?;
        wrap(MapData::from_fd(fd).map_err(Error::load)?).try_into().map_err(Error::load)
    }

    pub(super) fn load(&self, name: &str, kind: ProgramKind) -> Result<OwnedFd, Error> {
        let (code, license) = self.code(name)?;
        syscalls::load(name, kind, code, license).map_err(Error::load)
    }

    /// How many instructions the verifier follows in a program.
    #[cfg(test)]
    pub(super) fn verified_instructions(
        &self,
        name: &str,
        kind: ProgramKind,
    ) -> Result<u32, Error> {
        const STATISTICS: u32 = 4;
        let (code, license) = self.code(name)?;
        let (loaded, log) = syscalls::load_with_log(name, kind, code, license, STATISTICS);
        let count = log.split_once("processed ").and_then(|(_, rest)| rest.split(' ').next());
        loaded.ok().and(count.and_then(|count| count.parse().ok())).ok_or(Error::Load(log))
    }

    /// A program's instructions and licence.
    fn code(&self, name: &str) -> Result<(&[bpf_insn], &CStr), Error> {
        let program = self.object.programs.get(name).ok_or_else(|| missing(name))?;
        let function = self.object.functions.get(&program.function_key());
        Ok((&function.ok_or_else(|| missing(name))?.instructions, &program.license))
    }

    /// Loads the stages for native code. A walk that comes to any other ends in `last`.
    pub(super) fn load_native_stages(&self, last: &str, kind: ProgramKind) -> Result<(), Error> {
        let last = self.load(last, kind)?;
        (COUNT_STAGE..STAGE_SLOTS).try_for_each(|slot| self.set_stage(slot, &last))?;
        self.load_stage(UNWIND_STAGE, "unwind", kind)?;
        self.load_stage(GOROUTINE_STAGE, "goroutine", kind)
    }

    pub(super) fn load_stage(&self, slot: u32, name: &str, kind: ProgramKind) -> Result<(), Error> {
        self.set_stage(slot, &self.load(name, kind)?)
    }

    fn set_stage(&self, slot: u32, program: &OwnedFd) -> Result<(), Error> {
        syscalls::set_program(&self.own["STAGES"], slot, program).map_err(Error::load)
    }
}
