//! The latest heap of each Go process in a container.

use foldhash::HashMap;
use pilotlight_agent_ebpf::maps::ProcessKey;
use pilotlight_profile::{
    Completeness, FrameKind, Sample, SampleLabels, StackCopier, StackId, Stacks,
};

use crate::stack::{GoHeap, HeapOutcome};

/// A heap that has not been read again is left out after so many profiles.
const MAX_USES: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct Heaps(HashMap<ProcessKey, Heap>);

#[derive(Debug)]
struct Heap {
    stacks: Stacks,
    labels: SampleLabels,
    outcome: HeapOutcome<StackId>,
    uses: u8,
}

impl Heaps {
    pub(super) fn add(&mut self, heap: GoHeap<StackId>, copier: &mut StackCopier<'_>) {
        let (labels, mut stacks, mut outcome) = (heap.labels(), Stacks::default(), heap.outcome);
        for (stack, ..) in outcome.iter_mut().flatten() {
            let copy = copier.copy(*stack, &mut stacks);
            *stack = without_allocator(&stacks, copy);
        }
        self.0.insert(heap.process, Heap { stacks, labels, outcome, uses: 0 });
    }

    pub(super) fn retain(&mut self, is_running: impl Fn(&ProcessKey) -> bool) {
        self.0.retain(|process, _| is_running(process));
    }

    /// Each type with its samples in `into`, and what could not be read. Nothing if no Go runs here.
    pub(super) fn profiles(
        &mut self,
        into: &mut Stacks,
    ) -> Vec<(&'static str, Vec<Sample>, Completeness)> {
        self.0.retain(|_, heap| heap.uses < MAX_USES);
        let (mut space, mut objects, mut completeness) =
            (Vec::new(), Vec::new(), Completeness::default());
        for Heap { stacks, labels, outcome, uses } in self.0.values_mut() {
            *uses += 1;
            if let Err(reason) = outcome {
                *completeness.lost.entry(reason.name.into()).or_default() += 1;
            }
            let mut copier = StackCopier::new(stacks);
            for &(stack, count, bytes) in outcome.iter().flatten() {
                let (stack, labels) = (copier.copy(stack, into), labels.clone());
                objects.push(Sample { stack, count, value: count.into(), labels: labels.clone() });
                space.push(Sample { stack, count, value: bytes.into(), labels });
                completeness.samples += 1;
            }
        }
        match self.0.is_empty() {
            true => Vec::new(),
            false => vec![
                ("inuse_space", space, completeness.clone()),
                ("inuse_objects", objects, completeness),
            ],
        }
    }
}

/// As Go's own profile does, it ends a stack at the last function that is not the runtime's, if any is.
fn without_allocator(stacks: &Stacks, stack: StackId) -> StackId {
    let is_runtime = |stack: &StackId| {
        let function = stacks.leaf(*stack).function;
        function.starts_with("runtime.") || function.starts_with("internal/runtime/")
    };
    let mut callers = std::iter::successors(Some(stack), |&it| Some(stacks.nodes.split(it)?.0));
    let first = callers.find(|it| !is_runtime(it));
    first.filter(|&it| stacks.leaf(it).kind != FrameKind::Process).unwrap_or(stack)
}
