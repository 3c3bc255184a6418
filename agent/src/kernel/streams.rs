//! What a capture's stream has in the kernel: its events, its maps, and the scheduler's hook.

use std::io::Read as _;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use aya::maps::{Array, HashMap, HashOfMaps, IterableMap as _, Map, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{Iter, RawTracePoint};
use aya::{Btf, Ebpf};
use pilotlight_agent_ebpf::maps::{CountKey, MAX_COUNTS, Stream, Trigger, Wait};

use super::phase::Phase;
use super::programs::{self, CountMap, TargetMap, take};
use super::{Plain, SharedMaps, cpus, syscalls};
use crate::stack::{Record, Sampled};
use crate::sys::{Error, monotonic_nanos, trim_heap};

/// The threads of one stream that can be waiting at once.
const MAX_WAITS: u32 = 32_768;

type WaitMap = HashMap<MapData, u64, Plain<Wait>>;

pub(crate) struct Hooks {
    /// The programs for waits and for runtimes are loaded when they are first needed.
    pub(crate) programs: Ebpf,
    pub(crate) maps: Arc<SharedMaps>,
    targets: TargetMap,
    counts: HashOfMaps<MapData, u32, CountMap>,
    waits: HashOfMaps<MapData, u32, WaitMap>,
    sleepers_stream: Array<MapData, Plain<Stream>>,
    /// It runs at every context switch, so it is attached only while some stream times waits.
    resumed: Weak<RawTracePointLink>,
}

/// One stream's part.
pub(crate) struct Attached {
    id: u32,
    /// Each link keeps its event open.
    links: Vec<OwnedFd>,
    /// The events that tick, if it samples CPU time.
    clocks: Vec<OwnedFd>,
    phase: Phase,
    counts: CountMap,
    waits: Option<(WaitMap, Rc<RawTracePointLink>)>,
}

impl Hooks {
    pub(crate) fn new(mut programs: Ebpf, maps: SharedMaps) -> Result<Self, Error> {
        Ok(Self {
            counts: take(&mut programs, "STREAM_COUNTS")?,
            waits: take(&mut programs, "WAITS")?,
            sleepers_stream: take(&mut programs, "SLEEPERS_STREAM")?,
            targets: take(&mut programs, "TARGETS")?,
            programs,
            maps: maps.into(),
            resumed: Weak::new(),
        })
    }

    /// Another handle on the map of targets, for one stream's filter.
    pub(crate) fn target_map(&self) -> Result<TargetMap, Error> {
        Map::HashMap(programs::duplicate(self.targets.map())?).try_into().map_err(Error::load)
    }

    /// Makes `sample` run for `stream`. After an error, the caller still has to [`Self::release`].
    pub(crate) fn attach(
        &mut self,
        sample: BorrowedFd<'_>,
        stream: Stream,
        what: Sampled,
        period_nanos: u64,
    ) -> Result<Attached, Error> {
        let failed = Error::system("make a capture's maps");
        let (id, online) = (u32::from(stream.id), cpus::online()?);
        // A stack has an entry that says it was sent, and another for each set of labels.
        let room = (online.len() as u64 * 16_384).clamp(65_536, MAX_COUNTS) as u32;
        let counts = CountMap::create(room, 0).map_err(&failed)?;
        self.counts.insert(id, &counts, 0).map_err(&failed)?;
        let phase = Phase::new(period_nanos, monotonic_nanos());
        let mut attached =
            Attached { id, links: Vec::new(), clocks: Vec::new(), phase, counts, waits: None };
        let mut kinds = Vec::from_iter(what.has_ticks().then_some(stream));
        if what.has_waits() {
            let waits = WaitMap::create(MAX_WAITS, 0).map_err(&failed)?;
            self.waits.insert(id, &waits, 0).map_err(&failed)?;
            attached.waits = Some((waits, self.hook_scheduler()?));
            kinds.push(Stream { trigger: Trigger::WAIT, ..stream });
        }
        for cpu in online {
            for &kind in &kinds {
                let failed = |cause| Error::PerfEvent { cpu, cause };
                let period = attached.phase.clock_period_nanos;
                let event = cpus::open_trigger(cpu, kind, period).map_err(failed)?;
                let link = syscalls::link(sample, &event, bytemuck::cast(kind)).map_err(failed)?;
                attached.links.push(link);
                if kind.trigger == Trigger::TICK {
                    attached.clocks.push(event);
                }
            }
        }
        Ok(attached)
    }

    fn hook_scheduler(&mut self) -> Result<Rc<RawTracePointLink>, Error> {
        if let Some(link) = self.resumed.upgrade() {
            return Ok(link);
        }
        let sleepers = self.program::<Iter>("sleepers")?;
        if sleepers.fd().is_err() {
            sleepers
                .load("task", &Btf::from_sys_fs().map_err(Error::load)?)
                .map_err(Error::load)?;
            trim_heap();
        }
        let resumed = self.program::<RawTracePoint>("resumed")?;
        if resumed.fd().is_err() {
            resumed.load().map_err(Error::load)?;
        }
        let link = resumed.attach("sched_switch").and_then(|id| resumed.take_link(id));
        let link = Rc::new(link.map_err(Error::system("follow the scheduler"))?);
        self.resumed = Rc::downgrade(&link);
        Ok(link)
    }

    /// Begins the waits of the stream's threads that are asleep, and lists them without their stacks.
    pub(crate) fn find_sleepers(&mut self, stream: Stream) -> Result<Vec<Record>, Error> {
        const ACTION: &str = "list the threads that are asleep";
        self.sleepers_stream.set(0, Plain(stream), 0).map_err(Error::system(ACTION))?;
        let sleepers = self.program::<Iter>("sleepers")?;
        let link = sleepers.attach().and_then(|id| sleepers.take_link(id));
        let mut file =
            link.map_err(Error::system(ACTION))?.into_file().map_err(Error::system(ACTION))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(Error::system(ACTION))?;
        Ok(Record::parse_run(&bytes))
    }

    /// Takes a stream's maps from the programs, and returns once none is still using them.
    pub(crate) fn release(&mut self, id: u32) {
        // A map that is not there was never added.
        let _ = self.waits.remove(&id);
        let _ = self.counts.remove(&id);
    }

    /// Ends a stream, and returns what was counted. Waits that go on end at `now_nanos`.
    pub(crate) fn detach(&mut self, attached: Attached, now_nanos: u64) -> Vec<(CountKey, u64)> {
        let Attached { id, links, counts, waits, .. } = attached;
        // The maps go first: that takes effect on every CPU at once.
        self.release(id);
        drop(links);
        let unfinished = waits.iter().flat_map(|(waits, _)| waits.iter().flatten());
        let unfinished = unfinished
            .map(|(_, Plain(wait))| (wait.key, now_nanos.saturating_sub(wait.since_nanos)));
        let counted = syscalls::drain(&counts)
            .inspect_err(|error| tracing::warn!("cannot read a capture's counts: {error}"));
        counted.into_iter().flatten().chain(unfinished).collect()
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P, Error>
    where
        &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
    {
        let program = self.programs.program_mut(name).ok_or_else(|| programs::missing(name))?;
        program.try_into().map_err(Error::load)
    }
}

impl Attached {
    /// Restarts the clocks if that is due, and gives the time when it next is.
    pub(crate) fn shift_phase(&mut self, now_nanos: u64) -> u64 {
        self.phase.shift_if_due(now_nanos, self.clocks.iter().map(AsFd::as_fd))
    }

    /// Whether the thread that was found asleep under `key` has not run since.
    pub(crate) fn still_sleeps(&self, key: &CountKey) -> bool {
        let wait = self.waits.as_ref().and_then(|(waits, _)| waits.get(&key.hash[0], 0).ok());
        wait.is_some_and(|Plain(wait)| wait.key == *key)
    }
}
