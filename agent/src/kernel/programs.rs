//! Loads the eBPF programs, and holds their maps.

use std::collections::BTreeMap;
use std::os::fd::AsFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::sync::Arc;

use aya::maps::{
    Array, HashMap, HashOfMaps, IterableMap as _, Map, MapData, MapError, ProgramArray, RingBuf,
};
use aya::programs::{PerfEvent, ProgramFd, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use pilotlight_agent_ebpf::labels::{LabelSource, LabelStage};
use pilotlight_agent_ebpf::maps::{
    COUNT_STAGE, Control, CountKey, FileId, GOROUTINE_STAGE, MAX_COUNTS, MAX_TARGETS, Mappings,
    ProcessKey, RECENT_TICKS, RecentTicks, Stream, TargetKey, TargetState, Tick, UNWIND_STAGE,
};
use pilotlight_agent_ebpf::runtimes::{Runtime, Unwinder};

use super::syscalls::{self, Plain};
use super::{Scheduler, SharedMaps};
use crate::binary::files::MAX_FILES;
use crate::stack::Capacity;
use crate::sys::{Error, btf, privileges};

pub(crate) type ProcessMap = HashMap<MapData, Plain<ProcessKey>, Plain<Mappings>>;
pub(crate) type RuntimeMap = HashMap<MapData, Plain<ProcessKey>, Plain<Runtime>>;
pub(crate) type LabelSourceMap = HashMap<MapData, Plain<ProcessKey>, Plain<LabelSource>>;
pub(crate) type TableMap = HashOfMaps<MapData, Plain<FileId>, Array<MapData, u64>>;
pub(crate) type TargetMap = HashMap<MapData, Plain<TargetKey>, Plain<TargetState>>;
pub(crate) type CountMap = HashMap<MapData, Plain<CountKey>, u64>;

/// The loaded programs, with the maps through which samples come.
pub(crate) struct Kernel {
    /// Those for runtimes and labels are loaded when they are first needed.
    programs: Ebpf,
    pub(super) program: ProgramFd,
    pub(crate) maps: Arc<SharedMaps>,
    /// Set while waits are followed.
    pub(crate) scheduler: Option<Scheduler>,
    /// Set once memory is followed.
    pub(super) fault_program: Option<ProgramFd>,
    pub(crate) records: RingBuf<MapData>,
    pub(crate) ring_bytes: usize,
    pub(crate) log: Option<EbpfLogger<&'static dyn log::Log>>,
    control_map: Array<MapData, Plain<Control>>,
    /// What that map holds.
    control: Control,
    counts: [CountMap; 2],
    pub(super) stream_counts: HashOfMaps<MapData, u32, CountMap>,
    targets: TargetMap,
    ticks: Array<MapData, Plain<RecentTicks>>,
    /// By CPU, how many of its ticks have been taken.
    taken_ticks: Vec<u64>,
    /// The kernel empties a program array when its last descriptor is closed.
    stages: ProgramArray<MapData>,
    /// The later stages that have been tried, by slot: their names, and whether the kernel took them.
    later_stages: BTreeMap<u32, (&'static str, bool)>,
}

/// The maps through which the agent tells the programs what to sample and how to unwind it.
pub(crate) struct Inputs {
    pub(crate) processes: ProcessMap,
    pub(crate) runtimes: RuntimeMap,
    pub(crate) label_sources: LabelSourceMap,
    /// Two handles on one map, for two threads.
    pub(crate) tables: [TableMap; 2],
}

impl Kernel {
    /// Loads the programs, with maps for `ticks` samples on each CPU in an interval.
    pub(crate) fn load(ticks: u64, capacity: Capacity) -> Result<(Self, Inputs), Error> {
        privileges::require_essential()?;
        let layout = Plain(btf::running_kernel()?);
        privileges::missing().iter().for_each(|need| tracing::warn!("{need}"));
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid")
            .map_err(Error::system("read /proc/self/ns/pid"))?
            .ino() as u32;
        let slots = aya::util::nr_cpus()
            .map_err(|(_, error)| Error::system("count the possible CPUs")(error))?;
        let cpus = super::cpus::online()?.len() as u32;
        let counts = (u64::from(cpus) * ticks).clamp(1024, MAX_COUNTS) as u32;
        let ring_bytes = capacity.ring_bytes() as u32;
        let page_shift = rustix::param::page_size().ilog2();
        let logging = tracing::enabled!(target: "pilotlight_ebpf", tracing::Level::DEBUG);

        let mut programs = EbpfLoader::new()
            .btf(None)
            .override_global("KERNEL_LAYOUT", &layout, true)
            .override_global("PID_NAMESPACE", &pid_namespace, true)
            .override_global("PAGE_SHIFT", &page_shift, true)
            .override_global("RING_BYTES", &ring_bytes, true)
            .override_global("AYA_LOG_LEVEL", &if logging { u8::MAX } else { 0 }, true)
            .map_max_entries("TARGETS", 2 * MAX_TARGETS)
            .map_max_entries("COUNTS_EVEN", counts)
            .map_max_entries("COUNTS_ODD", counts)
            .map_max_entries("PROCESSES", (cpus * 256).clamp(2048, 8192))
            .map_max_entries("RUNTIMES", (cpus * 128).clamp(1024, 8192))
            .map_max_entries("LABEL_SOURCES", (cpus * 128).clamp(1024, 8192))
            .map_max_entries("TABLES", 2 * MAX_FILES as u32)
            .map_max_entries("SCRATCH", slots as u32)
            .map_max_entries("TICKS", slots as u32)
            .map_max_entries("RECORDS", ring_bytes)
            .load(pilotlight_agent_ebpf::object())
            .map_err(Error::load)?;

        let shared = SharedMaps::of(&programs)?;
        let program = load_program(&mut programs, "sample")?;
        let later = [
            (UNWIND_STAGE, load_program(&mut programs, "unwind")?),
            (GOROUTINE_STAGE, load_program(&mut programs, "goroutine")?),
            (COUNT_STAGE, load_program(&mut programs, "count")?),
        ];
        let mut stages: ProgramArray<MapData> = take(&mut programs, "STAGES")?;
        for (slot, stage) in later {
            stages.set(slot, &stage, 0).map_err(Error::load)?;
        }
        let log = logging.then(|| EbpfLogger::init(&mut programs)).transpose();
        let inputs = Inputs {
            processes: take(&mut programs, "PROCESSES")?,
            runtimes: take(&mut programs, "RUNTIMES")?,
            label_sources: take(&mut programs, "LABEL_SOURCES")?,
            tables: take_tables(&mut programs)?,
        };
        let kernel = Self {
            program,
            maps: shared.into(),
            scheduler: None,
            fault_program: None,
            records: take(&mut programs, "RECORDS")?,
            log: log.map_err(Error::load)?,
            ring_bytes: ring_bytes as usize,
            control_map: take(&mut programs, "CONTROL")?,
            control: Control::default(),
            counts: [take(&mut programs, "COUNTS_EVEN")?, take(&mut programs, "COUNTS_ODD")?],
            stream_counts: take(&mut programs, "STREAM_COUNTS")?,
            targets: take(&mut programs, "TARGETS")?,
            ticks: take(&mut programs, "TICKS")?,
            taken_ticks: vec![0; slots],
            stages,
            later_stages: BTreeMap::new(),
            programs,
        };
        Ok((kernel, inputs))
    }

    /// Another handle on the map of targets, for one stream's filter.
    pub(crate) fn target_map(&self) -> Result<TargetMap, Error> {
        Map::HashMap(duplicate(self.targets.map())?).try_into().map_err(Error::load)
    }

    /// Has the CPUs that are opened from now on report page faults.
    pub(crate) fn follow_memory(&mut self) -> Result<(), Error> {
        self.fault_program = Some(load_program(&mut self.programs, "fault")?);
        Ok(())
    }

    /// Has the kernel report the victim of each OOM kill.
    pub(crate) fn follow_kills(&mut self) -> Result<(), Error> {
        let victim = self.programs.program_mut("victim").ok_or_else(|| missing("victim"))?;
        let victim: &mut RawTracePoint = victim.try_into().map_err(Error::load)?;
        victim.load().map_err(Error::load)?;
        victim.attach("mark_victim").map(drop).map_err(Error::system("follow OOM kills"))
    }

    /// Hooks the scheduler, unless that has been done. `stream` is the cookie of the waits' stream.
    pub(crate) fn follow_waits(&mut self, stream: Stream) -> Result<(), Error> {
        if self.scheduler.is_none() {
            let scheduler = Scheduler::follow(&self.maps, self.target_map()?, stream)?;
            for (&slot, &(name, _)) in self.later_stages.iter().filter(|(_, stage)| stage.1) {
                scheduler.load_stage(slot, name)?;
            }
            self.scheduler = Some(scheduler);
        }
        Ok(())
    }

    /// Loads a runtime's stages when they are first needed, and says whether they can be used.
    pub(crate) fn load_unwinder(&mut self, unwinder: Unwinder) -> bool {
        let lack = format!("{unwinder:?} shows only native frames");
        unwinder.stages().iter().all(|&(slot, name)| self.load_stage(slot as u32, name, &lack))
    }

    /// The same for a stage that reads labels.
    pub(crate) fn load_label_stage(&mut self, stage: LabelStage) -> bool {
        let lack = format!("samples go without {stage:?} labels");
        self.load_stage(stage as u32, stage.program(), &lack)
    }

    /// `lack` says what follows if it fails.
    fn load_stage(&mut self, slot: u32, name: &'static str, lack: &str) -> bool {
        let load = || {
            let loaded = load_program(&mut self.programs, name)
                .and_then(|program| self.stages.set(slot, &program, 0).map_err(Error::load))
                .and_then(|()| self.scheduler.iter().try_for_each(|it| it.load_stage(slot, name)));
            (name, loaded.inspect_err(|error| tracing::warn!("{lack}: {error}")).is_ok())
        };
        self.later_stages.entry(slot).or_insert_with(load).1
    }

    /// Changes what holds for the samples from now on.
    pub(crate) fn update_control(
        &mut self,
        change: impl FnOnce(&mut Control),
    ) -> Result<(), Error> {
        let before = self.control;
        change(&mut self.control);
        if self.control == before {
            return Ok(());
        }
        self.control_map
            .set(0, Plain(self.control), 0)
            .map_err(Error::system("steer the kernel programs"))
    }

    /// The last samples that were counted on each CPU, in no order.
    pub(crate) fn recent_ticks(&self) -> impl Iterator<Item = Tick> {
        self.ticks.iter().flatten().flat_map(|recent| recent.0.ticks)
    }

    /// Those that have been counted since the last call, as far as the CPUs still have them.
    pub(crate) fn take_ticks(&mut self, mut take: impl FnMut(&Tick)) {
        for (cpu, taken) in (0..).zip(&mut self.taken_ticks) {
            let Ok(Plain(RecentTicks { count, ticks })) = self.ticks.get(&cpu, 0) else { continue };
            let first =
                std::mem::replace(taken, count).max(count.saturating_sub(RECENT_TICKS as u64));
            (first..count).for_each(|number| take(&ticks[number as usize % RECENT_TICKS]));
        }
    }

    /// Empties the counts of `epoch`, to which no program may still be adding.
    pub(crate) fn drain_counts(&mut self, epoch: u32) -> Result<Vec<(CountKey, u64)>, Error> {
        syscalls::drain(&self.counts[epoch as usize & 1]).map_err(Error::system("drain the counts"))
    }
}

pub(crate) fn load_program(programs: &mut Ebpf, name: &str) -> Result<ProgramFd, Error> {
    let program = programs.program_mut(name).ok_or_else(|| missing(name))?;
    let program: &mut PerfEvent = program.try_into().map_err(Error::load)?;
    program.load().map_err(Error::load)?;
    program.fd().map_err(Error::load)?.try_clone().map_err(Error::load)
}

pub(crate) fn take<M: TryFrom<Map, Error = MapError>>(
    programs: &mut Ebpf,
    name: &str,
) -> Result<M, Error> {
    programs.take_map(name).ok_or_else(|| missing(name))?.try_into().map_err(Error::load)
}

fn duplicate(map: &MapData) -> Result<MapData, Error> {
    let fd = map.fd().as_fd().try_clone_to_owned().map_err(Error::load)?;
    MapData::from_fd(fd).map_err(Error::load)
}

fn take_tables(programs: &mut Ebpf) -> Result<[TableMap; 2], Error> {
    let Some(Map::HashOfMaps(map)) = programs.take_map("TABLES") else {
        return Err(missing("TABLES"));
    };
    let twin = duplicate(&map)?;
    let typed = |map: MapData| Map::HashOfMaps(map).try_into().map_err(Error::load);
    Ok([typed(map)?, typed(twin)?])
}

pub(crate) fn missing(name: &str) -> Error {
    Error::Load(format!("the object has no {name}"))
}
