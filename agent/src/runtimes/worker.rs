//! The threads that read processes' memory and perf maps. A process can stall either.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use pilotlight_agent_ebpf::maps::{Mapping, ProcessKey};
use pilotlight_agent_ebpf::runtimes::{self as kernel, Reference, Unwinder};

use super::perf_map::PerfMap;
use super::{Attached, Binary, Functions, Memory, Refusal, Runtime, asleep};
use crate::binary::Image;
use crate::stack::{Record, SlotWriter};
use crate::target::CgroupId;

/// A job reads no further function once its process's take this much.
const MAX_FUNCTION_BYTES: usize = 32 << 20;

/// How often fleeting names are looked for. Each pause is this much longer than the last.
const MAX_LOOKS: u32 = 5;
const LOOK_PAUSE: Duration = Duration::from_millis(2);

/// A frame whose name has to be read from its process.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(super) enum FrameKey {
    Reference(Reference),
    /// In code that no file backs.
    Address(u64),
}

/// All that has been read of one process. It goes to a worker with each job, and comes back.
#[derive(Default)]
pub(super) struct ProcessCache {
    memory: Option<File>,
    runtime: Option<Box<dyn Runtime>>,
    functions: Functions,
    pub(super) perf_map: Option<PerfMap>,
}

impl ProcessCache {
    pub(super) fn bytes(&self) -> usize {
        self.functions.bytes
            + self.runtime.as_ref().map_or(0, |runtime| runtime.cache_bytes())
            + self.perf_map.as_ref().map_or(0, PerfMap::bytes)
    }

    /// Frees what can be read again.
    pub(super) fn shrink(&mut self) {
        (self.functions, self.perf_map) = Default::default();
        self.runtime.iter_mut().for_each(|runtime| runtime.clear_cache());
    }
}

/// What a worker is to read of one process. It comes back with the answers in its last four
/// fields.
pub(crate) struct Job {
    pub(crate) process: ProcessKey,
    /// A thread that was sampled. The main thread may have exited and left nothing in /proc.
    pub(super) thread: u32,
    pub(super) cache: ProcessCache,
    pub(super) binary: Option<(Arc<Binary>, Mapping)>,
    pub(super) attaches: bool,
    pub(super) unnamed: Vec<(FrameKey, SlotWriter)>,
    /// Stacks of threads that were found stuck, which get their runtime's frames.
    pub(super) asleep: Vec<Record>,
    pub(super) attachment: Option<Result<(Unwinder, kernel::Runtime), Refusal>>,
    pub(super) new_settings: Option<kernel::Runtime>,
    pub(crate) images: Vec<Image>,
    pub(super) lacks_perf_map: bool,
}

impl Job {
    /// Whether it has come back with something that should not wait for the sampler's next pass.
    pub(super) fn is_urgent(&self) -> bool {
        self.attachment.is_some()
            || self.new_settings.is_some()
            || !self.images.is_empty()
            || !self.asleep.is_empty()
    }

    pub(super) fn run(&mut self) {
        let ProcessCache { memory, runtime, functions, perf_map } = &mut self.cache;
        if memory.is_none() && self.attaches {
            let open = |id: u32| File::open(format!("/proc/{id}/mem")).ok();
            *memory = [self.thread, self.process.pid].into_iter().find_map(open);
        }
        let memory = Memory::new(memory.as_ref());
        self.attachment =
            self.binary.as_ref().filter(|_| self.attaches).map(|(binary, mapping)| {
                let Attached { unwinder, settings, runtime: found } =
                    binary.attach(mapping, &memory)?;
                *runtime = Some(found);
                Ok((unwinder, settings))
            });
        self.images = runtime.as_mut().map(|runtime| runtime.catch_up(&memory)).unwrap_or_default();
        if self.unnamed.iter().any(|(frame_key, _)| matches!(frame_key, FrameKey::Address(_))) {
            *perf_map = PerfMap::read(perf_map.take(), self.process);
            self.lacks_perf_map = perf_map.is_none();
        }
        // The frames of one function then follow each other, and find its pages still there.
        self.unnamed.sort_unstable_by_key(|(frame_key, _)| match frame_key {
            FrameKey::Reference(reference) => (reference.address, reference.position),
            FrameKey::Address(address) => (*address, 0),
        });
        let is_fleeting = runtime.as_ref().is_some_and(|runtime| runtime.has_fleeting_names());
        for look in 0..if is_fleeting { MAX_LOOKS } else { 1 } {
            if self.unnamed.is_empty() {
                break;
            }
            std::thread::sleep(look * LOOK_PAUSE);
            let memory = memory.afresh();
            for (frame_key, writer) in std::mem::take(&mut self.unnamed) {
                let lines = match frame_key {
                    _ if functions.bytes > MAX_FUNCTION_BYTES => continue,
                    FrameKey::Address(address) => {
                        perf_map.as_ref().and_then(|map| map.name(address))
                    }
                    FrameKey::Reference(reference) => runtime
                        .as_mut()
                        .and_then(|runtime| runtime.name(reference, &memory, functions)),
                };
                match lines {
                    Some(lines) => writer.fill(lines),
                    None if matches!(frame_key, FrameKey::Address(_)) => {}
                    None => self.unnamed.push((frame_key, writer)),
                }
            }
        }
        self.unnamed.clear();
        self.new_settings = runtime.as_mut().and_then(|runtime| runtime.new_settings());
        let Some((runtime, (binary, mapping))) = runtime.as_deref().zip(self.binary.as_ref())
        else {
            return self.asleep.iter_mut().for_each(|record| record.asleep = None);
        };
        let (memory, new_images) = (&memory.afresh(), &self.images);
        let process = asleep::Process { runtime, binary, mapping, memory, new_images };
        self.asleep.iter_mut().for_each(|record| process.read_frames(record));
    }
}

/// The jobs of one cgroup, which go to a worker together.
pub(crate) struct Batch {
    pub(crate) cgroup: CgroupId,
    pub(crate) jobs: Vec<Job>,
}
