//! Works out from a watch how much each stack has left in memory.
//!
//! A block that was not seen to be freed may just not be due yet, or may have been freed between two
//! windows. To blame its stack would be worse than to miss it, so such blocks have to pass some tests,
//! and together may not come to more than the process has grown by.

use pilotlight_agent_ebpf::allocations::Action;

use super::ledger::{Block, Fate, Window};
use super::watch::Watched;

/// A stack that has freed so many times what it holds is one whose young blocks will go too.
const TURNOVER: u64 = 4;
/// Less growth than this is noise.
const MIN_GROWTH_BYTES: u64 = 256 << 10;
/// However slow the probes make a process, it is taken to keep this much of its pace.
const MIN_PACE: f64 = 0.001;

/// What a look at a block at the end shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    Same,
    Changed,
    Unmapped,
}

/// What one stack holds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Held {
    pub(super) bytes: f64,
    /// The blocks that were seen, and how many of them have changed since.
    pub(super) blocks: u64,
    changed: u64,
    /// The address of one of them.
    pub(super) example: u64,
}

/// Gives what each stack of the ledger holds. `growth_bytes` is the most that all can have.
pub(super) fn estimate(
    watched: &Watched,
    growth_bytes: u64,
    look: impl Fn(u64, &Block) -> Contents,
) -> Vec<Held> {
    let ledger = &watched.ledger;
    // What the last window left has had no time to change.
    let windows = match &ledger.windows[..] {
        [earlier @ .., _] if earlier.len() >= 2 => earlier,
        all => all,
    };
    let mut unfreed = vec![0_u64; ledger.stacks.len()];
    ledger
        .blocks
        .values()
        .for_each(|it| unfreed[it.stack] = unfreed[it.stack].saturating_add(it.bytes));
    let margin = |(fate, &bytes): (&Fate, &u64)| {
        if fate.freed_bytes / TURNOVER >= bytes { 2 * fate.longest_life_nanos } else { 0 }
    };
    let margins = Vec::from_iter(ledger.stacks.values().zip(&unfreed).map(margin));
    let span_nanos = (watched.end_nanos - watched.start_nanos).max(1) as f64;
    let weight = |&margin: &u64| {
        let seen = windows.iter().map(|it| last_birth(it, margin).saturating_sub(it.start_nanos));
        span_nanos / (seen.sum::<u64>().max(1) as f64 * pace(windows))
    };
    let weights = Vec::from_iter(margins.iter().map(weight));

    let mut all = vec![Held::default(); ledger.stacks.len()];
    for (&address, block) in &ledger.blocks {
        let after = windows.partition_point(|window| window.start_nanos <= block.born_nanos);
        let last =
            after.checked_sub(1).map(|index| last_birth(&windows[index], margins[block.stack]));
        if last.is_none_or(|last| block.born_nanos > last) {
            continue;
        }
        let contents = if watched.is_complete { Contents::Same } else { look(address, block) };
        // A buffer that grows is one block, however often it is seen to.
        let is_alone = watched.is_complete || block.action == Action::RESIZE;
        let held = &mut all[block.stack];
        if contents != Contents::Unmapped {
            held.bytes += block.bytes as f64 * if is_alone { 1.0 } else { weights[block.stack] };
            held.blocks += 1;
            held.changed += u64::from(contents == Contents::Changed);
            held.example = address;
        }
    }
    if !watched.is_complete {
        // That is the least chance of seeing a free, so a few that were seen stand for many.
        let probed = ledger.windows.iter().map(|it| it.frees_end_nanos - it.start_nanos);
        let chance = probed.sum::<u64>() as f64 / span_nanos;
        for (held, fate) in all.iter_mut().zip(ledger.stacks.values()) {
            if fate.late_frees as f64 > chance * held.blocks as f64 / 2.0 {
                *held = Held::default();
            }
        }
        fit(&mut all, if growth_bytes < MIN_GROWTH_BYTES { 0.0 } else { growth_bytes as f64 });
    }
    all
}

/// The latest time in a window at which a block can be born and then be watched for `margin_nanos`.
fn last_birth(window: &Window, margin_nanos: u64) -> u64 {
    window.allocations_end_nanos.min(window.frees_end_nanos.saturating_sub(margin_nanos))
}

/// The least of its usual pace that the process kept while it was probed.
fn pace(windows: &[Window]) -> f64 {
    let time: u64 = windows.iter().map(|it| it.allocations_end_nanos - it.start_nanos).sum();
    let cost: u64 = windows.iter().map(|it| it.cost_nanos).sum();
    (1.0 - cost as f64 / time.max(1) as f64).max(MIN_PACE)
}

/// Scales what stacks hold down to the growth. One whose blocks have changed may have had them freed
/// and used again, so it gets a part only if the others leave much unexplained.
fn fit(all: &mut [Held], growth_bytes: f64) {
    let mut room = growth_bytes;
    for is_doubtful in [false, true] {
        let is_chosen = |held: &&mut Held| (2 * held.changed > held.blocks) == is_doubtful;
        let bytes: f64 = all.iter_mut().filter(is_chosen).map(|held| held.bytes).sum();
        let scale = if room < growth_bytes / 2.0 { 0.0 } else { (room / bytes.max(1.0)).min(1.0) };
        all.iter_mut().filter(is_chosen).for_each(|held| held.bytes *= scale);
        room -= bytes * scale;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use pilotlight_agent_ebpf::allocations::HeapEvent;

    use super::*;

    const TURN_NANOS: u64 = 100_000;
    const TURNS: u64 = 100_000;
    const BYTES: u64 = 64;

    /// In each turn, three stacks get a block from one free list: one keeps it if it `leaks`, one frees
    /// it after 3 turns and one after a second. Probes are on for `probed` turns in 10,000. Gives
    /// each stack's share of what one leak comes to.
    fn shares(leaks: bool, probed: u64) -> [f64; 3] {
        let mut watched = Watched { end_nanos: TURNS * TURN_NANOS, ..Watched::default() };
        watched.is_complete = probed == TURNS;
        let period = probed.max(10_000);
        let (mut free, mut top, mut owners) = (Vec::new(), 0, BTreeMap::new());
        let mut queues =
            [(if leaks { u64::MAX } else { 0 }), 3, 10_000].map(|life| (life, VecDeque::new()));
        (0..3).for_each(|stack| _ = watched.ledger.stacks.insert([stack; 3], Fate::default()));
        for turn in 0..TURNS {
            let (time_nanos, phase) = (turn * TURN_NANOS, turn % period);
            if phase == 0 {
                watched.ledger.open_window(time_nanos);
                for (address, block) in &mut watched.ledger.blocks {
                    block.digest.get_or_insert(owners[address]);
                }
                let after = |turns: u64| time_nanos + turns.min(period) * TURN_NANOS;
                let [allocations_end_nanos, frees_end_nanos] = [probed, 2 * probed].map(after);
                let start_nanos = time_nanos;
                watched.ledger.windows.push(Window {
                    start_nanos,
                    allocations_end_nanos,
                    frees_end_nanos,
                    cost_nanos: 0,
                });
            }
            for (stack, (life, queue)) in (0..).zip(&mut queues) {
                let mut report = |address, bytes, turns| {
                    let event = HeapEvent {
                        address,
                        bytes,
                        time_nanos,
                        stack: [stack; 3],
                        slot: 0,
                        action: 0,
                    };
                    (phase < turns).then(|| watched.ledger.add(&event));
                };
                // Allocators keep no order that the windows could fall in step with.
                let address = free.pop().unwrap_or_else(|| {
                    top += BYTES;
                    top
                });
                owners.insert(address, 3 * turn + stack);
                report(address, BYTES, probed);
                queue.push_back(address);
                if queue.len() as u64 > *life {
                    free.extend(queue.pop_front().inspect(|&oldest| report(oldest, 0, 2 * probed)));
                }
            }
        }
        let look = |address, block: &Block| match block.digest {
            Some(digest) if digest != owners[&address] => Contents::Changed,
            _ => Contents::Same,
        };
        let growth = if leaks { TURNS * BYTES } else { 0 };
        let held = estimate(&watched, growth, look);
        std::array::from_fn(|stack| {
            (held[stack].bytes / (TURNS * BYTES) as f64 * 10.0).round() / 10.0
        })
    }

    /// Blocks that live for a moment, or for longer than any window, are not taken for a leak.
    #[test]
    fn only_what_stays_is_held() {
        for probed in [TURNS, 100] {
            assert_eq!(shares(true, probed), [1.0, 0.0, 0.0], "{probed}");
            assert_eq!(shares(false, probed), [0.0; 3], "{probed}");
        }
    }
}
