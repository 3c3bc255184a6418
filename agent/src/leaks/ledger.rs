//! The blocks that a process was seen to be given and not to free, and how its others ended.

use std::collections::BTreeMap;
use std::hash::BuildHasher as _;

use foldhash::fast::{FixedState, RandomState};
use indexmap::IndexMap;
use pilotlight_agent_ebpf::allocations::{Action, HeapEvent};

use super::balance::Balance;
use crate::runtimes::Memory;

/// With so many, no further window opens. They take about 6 MiB.
const MAX_BLOCKS: usize = 1 << 16;
/// The start of a block often has counts and links, which change while it is held.
const HEADER_BYTES: u64 = 32;
const DIGESTED_BYTES: u64 = 64;

#[derive(Default)]
pub(super) struct Ledger {
    /// By address. No two overlap.
    pub(super) blocks: BTreeMap<u64, Block>,
    /// By the hashes of a stack and its labels.
    pub(super) stacks: IndexMap<[u64; 3], Fate, RandomState>,
    /// Those that have ended.
    pub(super) windows: Vec<Window>,
    pub(super) balance: Balance,
    /// When the latest window first had a block without a stack.
    pub(super) stackless_nanos: Option<u64>,
    /// When the first probes of the latest were attached.
    opened_nanos: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) bytes: u64,
    pub(super) born_nanos: u64,
    /// An index into `stacks`.
    pub(super) stack: usize,
    pub(super) action: Action,
    /// Of its contents, at the first look after its window.
    pub(super) digest: Option<u64>,
}

/// How the blocks of one stack have ended, apart from those that were only resized.
#[derive(Clone, Copy, Default)]
pub(super) struct Fate {
    /// Of those that were freed in their own window.
    pub(super) freed_bytes: u64,
    pub(super) longest_life_nanos: u64,
    /// Those that were found gone in a later one.
    pub(super) late_frees: u64,
}

/// A time for which probes were attached.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) start_nanos: u64,
    pub(super) allocations_end_nanos: u64,
    pub(super) frees_end_nanos: u64,
    /// What the probes cost while allocations were seen.
    pub(super) cost_nanos: u64,
}

impl Ledger {
    pub(super) fn is_full(&self) -> bool {
        self.blocks.len() >= MAX_BLOCKS || self.stacks.len() >= MAX_BLOCKS
    }

    /// Takes the times at which the first probe was attached, and the last.
    pub(super) fn open_window(&mut self, first_nanos: u64, last_nanos: u64) {
        self.opened_nanos = first_nanos;
        // Until the kernel has a process's unwind tables, each stack is copied, and a burst fills the
        // ring. Now that there is a better window, that one counts only up to there.
        if let Some((nanos, window)) = self.stackless_nanos.take().zip(self.windows.last_mut()) {
            window.allocations_end_nanos =
                nanos.saturating_sub(1).clamp(window.start_nanos, window.allocations_end_nanos);
        }
        self.balance.open(last_nanos);
    }

    pub(super) fn add(&mut self, event: &HeapEvent) {
        let HeapEvent { address, bytes, time_nanos, .. } = *event;
        let action = Action(event.action as u8);
        if event.lacks_stack != 0 {
            self.stackless_nanos.get_or_insert(time_nanos);
        }
        if action == Action::FREE {
            let known = self.blocks.get(&address).map(|block| (block.bytes, block.born_nanos));
            let (bytes, born_nanos) = known.unwrap_or((event.stack[0], 0));
            self.balance.free(address, bytes, [born_nanos, time_nanos]);
        } else if bytes > 0 && action != Action::RESIZE {
            self.balance.allocate(address, bytes, time_nanos);
        }
        // A block that another overlaps was freed unseen.
        while let Some((&start, &block)) =
            self.blocks.range(..address.saturating_add(bytes.max(1))).next_back()
            && start.saturating_add(block.bytes) > address
        {
            self.blocks.remove(&start);
            let fate = &mut self.stacks[block.stack];
            if action == Action::REPLACE || action == Action::RESIZE && block.action == action {
                continue;
            } else if block.born_nanos < self.opened_nanos {
                fate.late_frees += 1;
            } else {
                fate.freed_bytes = fate.freed_bytes.saturating_add(block.bytes);
                fate.longest_life_nanos =
                    fate.longest_life_nanos.max(time_nanos.saturating_sub(block.born_nanos));
            }
        }
        if bytes > 0 {
            let entry = self.stacks.entry(event.stack);
            let stack = entry.index();
            entry.or_default();
            self.blocks.insert(
                address,
                Block { bytes, born_nanos: time_nanos, stack, action, digest: None },
            );
        }
    }

    /// Takes a first look at each new block, and drops those that are no longer mapped.
    pub(super) fn note_contents(&mut self, memory: &Memory<'_>) {
        self.blocks.retain(|&address, block| {
            block.digest = block.digest.or_else(|| digest(address, block.bytes, memory));
            block.digest.is_some()
        });
    }
}

/// A hash of a few bytes of a block. Only it is kept, and it does not leave the agent.
pub(super) fn digest(address: u64, bytes: u64, memory: &Memory<'_>) -> Option<u64> {
    let skipped = HEADER_BYTES.min(bytes.saturating_sub(8));
    let contents =
        memory.bytes(address, skipped as u32, DIGESTED_BYTES.min(bytes - skipped) as usize)?;
    Some(FixedState::default().hash_one(contents))
}
