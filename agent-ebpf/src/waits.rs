//! Chooses the few waits whose stacks are taken, and says how much each counts for.
//!
//! A wait is seen as it ends, when its length is known and its thread still has the stack at which
//! it began. One that is longer than a quantum is taken, and counts for itself. Shorter ones add up,
//! and the one that completes a quantum counts for all of it:
//!
//! ```text
//! waits    |--|-|---|  |------------|  |-|--|-|--|
//! quanta   |      |      (apart)          |      |
//! taken         ^           ^              ^     ^
//! ```
//!
//! Each [`Site`] has its own sum and quantum, so that a pool of idle threads leaves samples for a
//! lock that is seldom waited for. The quanta grow while a [budget](crate::budget) is overspent.

use bytemuck::{Pod, Zeroable};

use crate::budget::MAX_DOUBLINGS;
use crate::maps::{MAX_STREAMS, Stream};

/// The stream of all waits. The agent shares them out to the continuous profile and to captures.
pub const WAITS: u32 = MAX_STREAMS + 1;
/// The least quantum, about a millisecond. Shorter waits are thinned before anything is looked up.
pub const LEAST_QUANTUM_NANOS: u64 = 1 << 20;
/// What a sample takes from its target's budget, which makes 25 a second, or 500 during a capture.
pub const TARGET_COST_NANOS: u64 = 40_000_000;
pub const CAPTURED_COST_NANOS: u64 = 2_000_000;
/// The node's budget, apart from captures.
pub const SAMPLES_A_SECOND_PER_CPU: u64 = 48;
/// Those budgets double the quanta at most so often, which leaves each site two samples in a window
/// or one for each second waited. Beyond that the figures would be too coarse to act on.
pub const USUAL_DOUBLINGS: u64 = 18;
/// Only a node that then still takes so many times its budget goes further.
pub const MOST_OVERSPENDING: u64 = 4;
pub const SITES: u32 = 8192;

/// A site's sum starts again after 2^33 ns, which is 8.6 s.
const WINDOW_SHIFT: u32 = 33;

/// What is known of a sampled wait. It ended at its header's time.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Waited {
    pub length_nanos: u64,
    /// What it counts for.
    pub value_nanos: u64,
    /// The parts of its length in which the thread was ready to run.
    pub throttled_nanos: u64,
    pub runqueue_nanos: u64,
    /// The target that held the CPU meanwhile, [`Self::NO_TARGET`], or [`Self::NOBODY`].
    pub holder: u64,
}

impl Waited {
    pub const NOBODY: u64 = u64::MAX;
    pub const NO_TARGET: u64 = u64::MAX - 1;
}

/// The value of `THREADS`, under the address of a task.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    /// Since when it has waited without that being counted (`CLOCK_MONOTONIC`). 0 while it runs.
    pub since_nanos: u64,
    /// When it was found stuck, or 0 if it has run since.
    pub found_nanos: u64,
    /// Set by the agent once it has the stack at which the thread was found. Only then is its time
    /// handed over, as a thread that wakes sooner is sampled as any other.
    pub is_known: u64,
    /// The scheduler's sums of its time on a run queue, and of its cgroup's throttled time.
    pub run_delay_nanos: u64,
    pub throttled_nanos: u64,
}

/// What `sleepers` writes for a thread that is stuck. If it has just been found, a record follows
/// and no time is handed over.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stuck {
    pub task: u64,
    pub found_nanos: u64,
    /// The part of its wait that is handed to the agent.
    pub since_nanos: u64,
    pub until_nanos: u64,
}

/// The value of `WAIT_CONTROL`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitControl {
    pub stream: Stream,
    /// What a sample takes from the node's budget.
    pub node_cost_nanos: u64,
    /// How long a thread has to have waited to be found stuck: in general, and during a capture.
    pub stuck_nanos: [u64; 2],
    /// How many more may be found, apart from captures.
    pub stuck_left: u64,
}

/// The waits of one target that have about one length, at one instruction and depth of the stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Site {
    tag: u32,
    window: u32,
    /// The time waited in this window, and in the one before.
    sum_nanos: u64,
    last_sum_nanos: u64,
    /// The time that no sample stands for yet. Each pays half a quantum ahead, so that this is 0 on
    /// average when the site's waits end.
    owed_nanos: i64,
    /// How much of it makes the next sample. That and the one after it are fixed in advance, so
    /// that neither the choice of a wait nor its weight depends on the budget's state just then.
    due_nanos: i64,
    next_due_nanos: i64,
    doublings: u64,
}

impl Site {
    /// Adds a wait of the site `tag`. If its stack is to be taken, gives what that counts for.
    #[inline(always)]
    pub fn add(
        &mut self,
        tag: u32,
        now_nanos: u64,
        nanos: u64,
        doublings: u64,
        random: u32,
    ) -> Option<u64> {
        let window = (now_nanos >> WINDOW_SHIFT) as u32;
        let is_new = self.tag != tag;
        if is_new || self.window != window {
            let follows = !is_new && self.window.wrapping_add(1) == window;
            self.last_sum_nanos = self.sum_nanos * u64::from(follows);
            (self.tag, self.window, self.sum_nanos) = (tag, window, 0);
        }
        // A quantum that followed each flicker of the budget could fall in step with a program.
        if self.sum_nanos == 0 || self.doublings.abs_diff(doublings) > 1 {
            self.doublings = doublings;
        }
        let quantum = self.quantum(self.doublings.min(MAX_DOUBLINGS));
        self.sum_nanos += nanos;
        // Uneven steps do not fall in with a program's own rhythm.
        let [half, part] =
            [quantum / 2, (quantum >> 10) * u64::from(random >> 22)].map(u64::cast_signed);
        if is_new {
            (self.owed_nanos, self.due_nanos, self.next_due_nanos) = (part - half, half, half);
        }
        self.due_nanos = self.due_nanos.min(self.owed_nanos.max(0) + 8 * half);
        self.next_due_nanos = self.next_due_nanos.min(8 * half);
        if nanos >= quantum {
            return Some(nanos);
        }
        self.owed_nanos += nanos.cast_signed();
        let beyond = self.owed_nanos - self.due_nanos;
        if beyond < 0 {
            return None;
        }
        self.due_nanos = core::mem::replace(&mut self.next_due_nanos, (half + part) >> 1);
        // A wait that completes several steps counts for all of them.
        let rest = beyond.cast_unsigned().checked_rem(2 * self.due_nanos.cast_unsigned());
        let value = self.owed_nanos + self.due_nanos - rest.unwrap_or(0).cast_signed();
        self.owed_nanos -= value;
        Some(value.max(1).cast_unsigned())
    }

    /// With 13 doublings a site gets 8 samples in a window.
    #[inline(always)]
    fn quantum(&self, doublings: u64) -> u64 {
        let of_sum = self.sum_nanos.max(self.last_sum_nanos) >> (16 - doublings.min(15));
        let of_sum = of_sum << doublings.saturating_sub(USUAL_DOUBLINGS);
        of_sum.max(LEAST_QUANTUM_NANOS << doublings.saturating_sub(8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::labels::mix;

    /// For ten minutes, 200 idle threads wake ten times a second, and two functions wait for a lock
    /// at one site: in turns, for 3 ms and for 7 ms. All totals hold on 25 samples a second.
    #[test]
    fn rare_waits_keep_their_totals_beside_an_idle_pool() {
        const MILLISECOND: u64 = 1_000_000;
        let (mut sites, mut budget) = ([Site::default(); 2], Budget::default());
        let (mut exact, mut estimated, mut samples) = ([0; 3], [0; 3], 0);
        for turn in 0..1_200_000 {
            let now = turn * MILLISECOND / 2;
            let (function, millis) = match turn % 200 {
                0 => (1, 3),
                100 => (2, 7),
                _ => (0, 100),
            };
            let (site, nanos) = (usize::from(function > 0), millis * MILLISECOND);
            exact[function] += nanos;
            let random = (mix(mix(1, turn), 2) >> 32) as u32;
            if let Some(value) = sites[site].add(1, now, nanos, budget.doublings(now), random) {
                budget.spend(now, TARGET_COST_NANOS);
                estimated[function] += value;
                samples += 1;
            }
        }
        assert!((14_800..15_600).contains(&samples), "{samples}");
        let ratios = [0, 1, 2].map(|at| estimated[at] as f64 / exact[at] as f64);
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.06), "{ratios:?}");
    }
}
