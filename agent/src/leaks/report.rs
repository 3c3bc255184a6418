//! Puts what was found in each process together: one profile, and notes on what it lacks.

use bytesize::ByteSize;
use pilotlight_agent_ebpf::allocations::{Action, MAX_PROBED};
use pilotlight_agent_ebpf::maps::{CountKey, TargetKey};
use pilotlight_profile::text::printable;
use pilotlight_profile::{Block, Frame, Sample, StackId};

use super::estimate::{Contents, estimate};
use super::inspector::{self, Heap};
use super::ledger::{self, digest};
use super::process::Process;
use super::watch::Watched;
use super::{Leaks, python};
use crate::binary::allocator::Runtime;
use crate::runtimes::Memory;
use crate::sampler::Measured;

/// Growth is worth a note if this much of it, and over a quarter, is in no stack.
const MIN_UNEXPLAINED_BYTES: u64 = 1 << 20;
/// The processes that get notes of their own, the largest holders first.
const MAX_NOTED: usize = 3;

/// What one process holds.
pub(super) struct Finding {
    name: String,
    pid: u32,
    pub(super) has_exited: bool,
    /// By the hashes of a stack and its labels.
    stacks: Vec<([u64; 3], u64)>,
    /// How many blocks those figures come from.
    blocks: u64,
    /// The blocks and bytes of the objects that Python reuses.
    reused: (u64, u64),
    heap: Heap,
    notes: Vec<String>,
}

pub(super) struct Findings {
    target: TargetKey,
    all: Vec<Finding>,
    skipped: usize,
}

impl Finding {
    pub(super) fn new(
        process: &Process,
        watched: Watched,
        heap: Option<Result<Heap, inspector::Error>>,
    ) -> Self {
        let lack = match (process.runtime, &heap) {
            (_, Some(Err(error))) => Some(format!("JavaScript's objects and buffers are missing: {error}")),
            (Some(Runtime::Node { .. }), None) => Some("JavaScript's objects are missing: only the largest Node process is asked".into()),
            (Some(Runtime::Node { sampler: None }), _) => {
                Some("this Node lacks its symbols, so an inlined function's objects are under its caller".into())
            }
            (_, Some(Ok(heap))) if !heap.objects.is_empty() => {
                Some("from Node 22, an inlined function's objects may be under its caller".into())
            }
            (Some(Runtime::HotSpot), _) => Some("Java's objects are missing: they take a capture with async-profiler".into()),
            (Some(Runtime::Go), _) => Some("this is only its C code: Go's heap is always profiled (query inuse_space)".into()),
            (Some(Runtime::Python { has_pools: false, .. }), _) => {
                Some("objects of up to 512 bytes are missing: this build of Python cannot be probed for them".into())
            }
            _ => None,
        };
        let mut finding = Self {
            name: process.name.clone(),
            pid: process.pid,
            has_exited: watched.has_exited,
            stacks: Vec::new(),
            blocks: 0,
            reused: (0, 0),
            heap: heap.and_then(Result::ok).unwrap_or_default(),
            notes: vec![coverage(&watched)],
        };
        finding.stacks = std::mem::take(&mut finding.heap.objects);
        finding.blocks = finding.stacks.len() as u64;
        finding.add_blocks(process, &watched);
        let unexplained = watched.growth_bytes.saturating_sub(finding.bytes());
        // A garbage collector takes memory for its own reasons.
        if unexplained >= MIN_UNEXPLAINED_BYTES.max(watched.growth_bytes / 4) && !process.is_node()
        {
            finding.notes.push(format!(
                "it grew by {}, of which {} is in no stack here (probes miss \
                 most of what is allocated seldom: `resident` shows large blocks, and a higher --budget sees more)",
                ByteSize(watched.growth_bytes),
                ByteSize(unexplained)
            ));
        }
        finding.notes.extend(lack);
        finding
    }

    fn add_blocks(&mut self, process: &Process, watched: &Watched) {
        let memory = Memory::new(Some(&process.memory));
        let look = |address, block: &ledger::Block| match (
            digest(address, block.bytes, &memory),
            block.digest,
        ) {
            _ if watched.has_exited => Contents::Same,
            (None, _) => Contents::Unmapped,
            (now, Some(first)) if now != Some(first) => Contents::Changed,
            _ => Contents::Same,
        };
        let has_collector =
            matches!(process.runtime, Some(Runtime::Node { .. } | Runtime::HotSpot | Runtime::Go));
        let held = estimate(
            watched,
            (watched.growth_bytes.saturating_sub(self.bytes()), !has_collector),
            look,
        );
        let blocks = |is_left_out: bool| -> u64 {
            let chosen = held.iter().filter(|it| (it.bytes < 1.0 && it.is_doubtful) == is_left_out);
            chosen.map(|it| it.blocks).sum()
        };
        if blocks(true) > blocks(false) {
            self.notes.push(
                "most of the blocks that were not seen to be freed have changed since, and are left out \
                 as ones that were used again (a higher --budget sees more)"
                    .into(),
            );
        }
        for (held, &hashes) in
            held.iter().zip(watched.ledger.stacks.keys()).filter(|it| it.0.bytes >= 1.0)
        {
            let is_pooled = watched.ledger.blocks[&held.example].action == Action::TAKE_FROM_POOL;
            if let Some(Runtime::Python { minor, .. }) = process.runtime
                && is_pooled
                && python::is_reused(held.example, minor, &memory)
            {
                self.reused =
                    (self.reused.0 + held.blocks, self.reused.1.saturating_add(held.bytes as u64));
            } else {
                self.stacks.push((hashes, held.bytes as u64));
                self.blocks += held.blocks;
            }
        }
    }

    fn bytes(&self) -> u64 {
        let parts =
            self.stacks.iter().map(|stack| stack.1).chain([self.reused.1, self.heap.bytes()]);
        parts.fold(0, u64::saturating_add)
    }
}

/// How much was seen, and at what cost.
fn coverage(watched: &Watched) -> String {
    let seconds = |nanos: u64| nanos as f64 / 1e9;
    let cost = format!(
        "at a cost of about {:.2} s beside its {:.2} s of CPU time",
        seconds(watched.cost_nanos.min(watched.cpu_nanos)),
        seconds(watched.cpu_nanos.saturating_sub(watched.cost_nanos))
    );
    if watched.is_complete {
        return format!("every call to its allocator was seen, {cost}");
    }
    let windows = &watched.ledger.windows;
    format!(
        "its allocations were seen for {:.2} of {:.1} s, {cost}, so sizes are estimates, within the {} that it grew by",
        seconds(windows.iter().map(|it| it.allocations_end_nanos - it.start_nanos).sum()),
        seconds(watched.end_nanos - watched.start_nanos),
        ByteSize(watched.growth_bytes)
    )
}

impl Findings {
    pub(super) fn new(target: TargetKey, mut all: Vec<Finding>, skipped: usize) -> Self {
        all.sort_by_cached_key(|finding| std::cmp::Reverse(finding.bytes()));
        Self { target, all, skipped }
    }

    /// What the stacks that the kernel has walked hold.
    pub(super) fn take_measured(&mut self) -> Measured {
        let key = |[low, high, labels]: [u64; 3]| CountKey {
            target: self.target,
            hash: [low, high],
            labels,
        };
        let stacks = self.all.iter_mut().flat_map(|finding| finding.stacks.drain(..));
        let amounts = Vec::from_iter(stacks.map(|(hashes, bytes)| (key(hashes), bytes)));
        let bytes = amounts.iter().map(|amount| amount.1).fold(0, u64::saturating_add);
        let blocks: u64 = self.all.iter().map(|finding| finding.blocks).sum();
        Measured { amounts, per_sample: bytes / blocks.max(1) }
    }

    /// Adds the rest to a block that has those stacks.
    pub(super) fn complete(self, mut block: Block) -> Leaks {
        inspector::tidy(&mut block, self.all.iter().map(|it| it.heap.buffer_bytes).sum());
        let (mut samples, mut notes) = (Vec::new(), Vec::new());
        for (index, finding) in self.all.iter().enumerate() {
            let root = block.stacks.push_frame(StackId::ROOT, &Frame::process(&finding.name));
            if let (blocks, bytes @ 1..) = finding.reused {
                let frame = Frame { function: python::REUSED, ..Frame::default() };
                samples.push(Sample::new(
                    block.stacks.push_frame(root, &frame),
                    blocks,
                    bytes.into(),
                ));
            }
            samples.extend(finding.heap.samples(root, &mut block.stacks));
            let has_twin =
                self.all.iter().any(|other| other.name == finding.name && other.pid != finding.pid);
            let name = printable(&finding.name);
            let name = if has_twin { format!("{name} (PID {})", finding.pid) } else { name.into() };
            notes.extend(
                finding
                    .notes
                    .iter()
                    .filter(|_| index < MAX_NOTED)
                    .map(|note| format!("{name}: {note}")),
            );
        }
        if self.skipped > 0 {
            notes.push(format!(
                "{} processes were left out: only the largest {MAX_PROBED} are probed",
                self.skipped
            ));
        }
        if let Some(slice) = block.slices.first_mut() {
            slice.completeness.samples += samples.iter().map(|sample| sample.count).sum::<u64>();
            slice.samples.extend(samples);
            if slice.samples.is_empty() {
                notes.insert(
                    0,
                    "nothing was found that was allocated meanwhile and is still held".into(),
                );
            }
        }
        Leaks { block, notes }
    }
}
