//! Takes the stack of each object that V8 samples, as for the CPU profile.
//!
//! V8's own stacks leave out the functions that it has inlined, and so blame their callers. It numbers
//! its samples in order, so the nth hit of a probe on its sampler is its nth sample.

use std::os::fd::OwnedFd;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use pilotlight_agent_ebpf::allocations::{Action, Probe, V8_SLOT};
use pilotlight_profile::{Block, Frame, FrameKind, Sample, StackId};

use crate::binary::allocator::Runtime;
use crate::kernel::Probes;
use crate::leaks::estimate::MIN_HELD_BYTES;
use crate::leaks::process::Process;

/// At the usual budget, they stand for 128 GiB of allocations.
const MAX_SAMPLES: usize = 1 << 20;
const MAX_STACKS: usize = 1 << 16;
const UNSEEN_BUFFERS: &str = "[buffers whose stacks were not seen]";
const SAMPLER: &str = "v8::internal::SamplingHeapProfiler::SampleObject";
/// How the names begin of the functions that allocate only because of the capture.
const OWN_WORK: [&str; 3] = [SAMPLER, "node::inspector::", "v8_inspector::"];

pub(super) struct KernelStacks<'a> {
    probes: &'a Probes,
    _link: Option<OwnedFd>,
    /// The size of each sample, and its index in `hashes`.
    samples: Vec<(u32, u32)>,
    hashes: IndexSet<[u64; 3], RandomState>,
}

impl<'a> KernelStacks<'a> {
    /// It stays empty if the sampler cannot be probed.
    pub(super) fn attach(probes: &'a Probes, process: &Process) -> Self {
        let link = || {
            let Runtime::Node { sampler: Some(site) } = process.runtime? else { return None };
            let probe = Probe {
                slot: V8_SLOT,
                action: Action(site.action),
                operands: site.operands,
                window: 0,
            };
            probes
                .attach(process.pid, process.runtime_file.as_ref()?, &[(site.offset, probe)], false)
                .ok()
        };
        Self { probes, _link: link(), samples: Vec::new(), hashes: IndexSet::default() }
    }

    pub(super) fn take_events(&mut self) {
        for event in self.probes.take_events(V8_SLOT) {
            if self.samples.len() < MAX_SAMPLES && self.hashes.len() < MAX_STACKS {
                self.samples
                    .push((event.bytes as u32, self.hashes.insert_full(event.stack).0 as u32));
            }
        }
    }

    /// The stack of a sample. Its weight is a multiple of its size, or the two counts are out of step.
    pub(super) fn find(&self, ordinal: usize, bytes: u64) -> Option<[u64; 3]> {
        let &(seen_bytes, index) = self.samples.get(ordinal.checked_sub(1)?)?;
        let is_in_step = self.probes.counters(V8_SLOT).lost == 0
            && bytes.checked_rem(seen_bytes.into()) == Some(0);
        is_in_step.then(|| self.hashes[index as usize])
    }
}

/// Ends each sampled object's stack at its JavaScript function, and drops what was allocated for the
/// capture or for V8's own books. Buffers wait for a collection to be freed, so probes take garbage for
/// held ones: their stacks have at most `buffer_bytes`.
pub(in crate::leaks) fn tidy(Block { stacks, slices }: &mut Block, buffer_bytes: u64) {
    for slice in slices {
        let before = slice.samples.len();
        slice.samples.retain_mut(|Sample { stack, .. }| {
            let ids = Vec::from_iter(stacks.walk(*stack));
            let frames = Vec::from_iter(ids.iter().map(|&id| stacks.get(id)));
            if !frames.first().is_some_and(|leaf| leaf.function.starts_with(SAMPLER)) {
                return !is_overhead(&frames);
            }
            // Only on x86-64 is it known which inlined function an allocation is in.
            let is_sure = |it: &Frame<'_>| {
                it.kind == FrameKind::Js && (cfg!(target_arch = "x86_64") || !it.inlined)
            };
            let callers = &ids[frames.iter().position(is_sure).unwrap_or(0)..];
            *stack = callers.iter().rfold(StackId::ROOT, |parent, &id| stacks.push(parent, id));
            true
        });
        let is_buffer = |sample: &&mut Sample| {
            let mut names = stacks.walk(sample.stack).map(|id| stacks.get(id).function);
            names.any(|name| name.starts_with("v8::") && name.contains("BackingStore"))
        };
        let seen: u128 = slice.samples.iter_mut().filter(is_buffer).map(|it| it.value).sum();
        let held = if buffer_bytes < MIN_HELD_BYTES { 0 } else { u128::from(buffer_bytes) };
        slice
            .samples
            .iter_mut()
            .filter(is_buffer)
            .for_each(|it| it.value = it.value * held.min(seen) / seen.max(1));
        slice.samples.retain(|sample| sample.value > 0);
        if held > seen {
            slice.samples.push(Sample::new(stacks.named([UNSEEN_BUFFERS]), 1, held - seen));
        }
        if slice.samples.len() < before && slice.total() < MIN_HELD_BYTES.into() {
            slice.samples.clear();
        }
        slice.completeness.samples = slice.samples.iter().map(|sample| sample.count).sum();
    }
}

/// `frames` are those of a call to the allocator, from the leaf up.
fn is_overhead(frames: &[Frame<'_>]) -> bool {
    let is_plumbing = |name: &&str| {
        let head = name.split(['<', '(']).next().unwrap_or_default();
        head.starts_with("operator new") || head.contains("std::")
    };
    let mut names = frames.iter().map(|frame| frame.function);
    let is_books = |caller: &str| caller.starts_with("v8::") && !caller.contains("BackingStore");
    names.clone().any(|name| OWN_WORK.iter().any(|start| name.starts_with(start)))
        || names.find(|name| !is_plumbing(name)).is_some_and(is_books)
}
