//! The kinds of memory that a cgroup is charged for, as frames and as values of a label.

use pilotlight_profile::{Sample, SampleLabels, Stacks};

use crate::usage::Memory;

const LABEL: &str = "memory";
const ANONYMOUS: &str = "anonymous";
const BEFORE_AGENT: &str = "[before the agent]";
const NOT_SAMPLED: &str = "[not sampled]";

/// The labels of a stack that has touched memory.
pub(super) fn anonymous(labels: &SampleLabels) -> SampleLabels {
    SampleLabels::of_pairs(labels.iter().chain([(LABEL, ANONYMOUS)]).collect())
}

/// A sample for each kind that has no stacks, and for the anonymous bytes that are in none.
pub(super) fn without_stacks(
    memory: &Memory,
    [before_agent, not_sampled]: [u64; 2],
    stacks: &mut Stacks,
) -> Vec<Sample> {
    let kinds = [
        (BEFORE_AGENT, ANONYMOUS, before_agent),
        (NOT_SAMPLED, ANONYMOUS, not_sampled),
        ("[page cache]", "cache", memory.cache),
        ("[page cache]", "reclaimable", memory.reclaimable),
        ("[shared memory]", "shared", memory.shared),
        ("[sockets]", "sockets", memory.sockets),
        ("[kernel memory]", "kernel", memory.kernel),
    ];
    let sample = |(frame, kind, bytes): (&str, &str, u64)| Sample {
        stack: stacks.named([frame]),
        count: 0,
        value: bytes.into(),
        labels: SampleLabels::of_pairs(vec![(LABEL, kind)]),
    };
    kinds.into_iter().filter(|&(.., bytes)| bytes > 0).map(sample).collect()
}
