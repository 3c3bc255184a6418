//! The samples of one interval before they have names: a prefix tree of raw frames, and counts.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use pilotlight_agent_ebpf::maps::{CountKey, TargetKey};
use pilotlight_agent_ebpf::record::{End, Location, RawFrame};

use super::Record;

/// About 32 MiB. Stacks past this lose their frames and keep their count.
const MAX_NODES: usize = 1 << 20;

/// A node's own part of a stack.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) enum Step {
    /// An index into [`Tally::names`].
    Process(u32),
    /// Stands for the callers that are missing.
    Cut,
    Frame(RawFrame),
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub(crate) struct Node {
    /// An index into [`Tally::nodes`], and always a lower one than the node's own.
    pub(crate) parent: Option<u32>,
    pub(crate) step: Step,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Counted {
    pub(crate) target: TargetKey,
    pub(crate) leaf: u32,
    pub(crate) end: End,
    pub(crate) count: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) names: IndexSet<[u8; 16], RandomState>,
    pub(crate) nodes: IndexSet<Node, RandomState>,
    pub(crate) stacks: Vec<Counted>,
    /// The stacks that the kernel counts, as indexes into `stacks`.
    by_key: HashMap<CountKey, usize>,
}

impl Tally {
    /// Adds a stack that the kernel finished. It counts further sightings itself.
    pub(super) fn add_counted(&mut self, record: &Record) {
        match self.by_key.get(&record.header.key) {
            Some(&index) => self.stacks[index].count += 1,
            None => {
                self.by_key.insert(record.header.key, self.stacks.len());
                self.add(record);
            }
        }
    }

    /// Adds the further sightings of a stack.
    pub(super) fn add_count(&mut self, key: &CountKey, count: u64) {
        // The kernel counts a stack only once its record is in the ring.
        if let Some(&index) = self.by_key.get(key) {
            self.stacks[index].count += count;
        }
    }

    /// Adds one sample.
    pub(super) fn add(&mut self, record: &Record) {
        let has_room = self.nodes.len() < MAX_NODES;
        let (frames, end) =
            if has_room { (&record.frames[..], record.end) } else { (&[][..], End::NotReady) };
        let name = self.names.insert_full(record.header.name).0 as u32;
        let mut leaf = self.node(None, Step::Process(name));
        if end != End::Whole {
            leaf = self.node(Some(leaf), Step::Cut);
        }
        for (index, &frame) in frames.iter().enumerate().rev() {
            // All but the first of the kernel's frames point after a call.
            let returned = index > 0 && matches!(frame.location(), Location::Kernel { .. });
            leaf = self.node(Some(leaf), Step::Frame(RawFrame(frame.0 - u64::from(returned))));
        }
        self.stacks.push(Counted { target: record.header.key.target, leaf, end, count: 1 });
    }

    fn node(&mut self, parent: Option<u32>, step: Step) -> u32 {
        self.nodes.insert_full(Node { parent, step }).0 as u32
    }

    /// Where the frame of each node is.
    pub(crate) fn locations(&self) -> impl Iterator<Item = Location> {
        self.nodes.iter().filter_map(|node| match node.step {
            Step::Frame(frame) => Some(frame.location()),
            Step::Process(_) | Step::Cut => None,
        })
    }
}
