//! Works out from a watch how much each stack has left in memory.
//!
//! A block that was not seen to be freed may just not be due yet, or may have been freed between two
//! windows. To blame its stack would be worse than to miss it, so such blocks have to pass some tests,
//! and together may not come to more than the process has grown by.

use foldhash::HashMap;
use pilotlight_agent_ebpf::allocations::Action;

use super::balance::SizeClass;
use super::ledger::{Block, Fate, Ledger, Window};
use super::watch::Watched;

/// A stack that has freed so many times what it holds is one whose young blocks will go too.
const TURNOVER: u64 = 4;
/// Less than this in all is noise.
pub(super) const MIN_HELD_BYTES: u64 = 256 << 10;
/// So is less than this part of the growth, whose cause was then missed.
const LEAST_PART: u64 = 10;
/// Once probes take this part of a window, how far the process got in it cannot be told,
const UNKNOWN_PACE_SHARE: f64 = 0.25;
/// and it is taken to have kept at least this much of its pace.
const MIN_PACE: f64 = 0.001;
/// Fewer blocks than this, all from one window, are taken for something that happened once.
const MIN_REPEATED_BLOCKS: u64 = 8;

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
    /// The blocks that were seen, with the address of one of them.
    pub(super) blocks: u64,
    pub(super) example: u64,
    /// Whether its blocks have changed, and so may have been freed and used again.
    pub(super) is_doubtful: bool,
}

/// The blocks of one stack that were watched for long enough, and not seen to be freed.
#[derive(Clone, Default)]
struct Survivors {
    held: Held,
    /// Their number and their bytes.
    by_class: HashMap<SizeClass, (u64, f64)>,
    /// A buffer that grows is one block, however often it is seen to.
    resized_bytes: f64,
    last_window: Option<usize>,
    spans_windows: bool,
    /// Of the young and of the old: how many there are, and how many have changed.
    looks: [(u64, u64); 2],
}

/// Gives what each stack of the ledger holds. All that the process has grown by is `growth_bytes`.
/// Unless that `is_all_allocated`, it is only a limit, and does not help to find the sizes.
pub(super) fn estimate(
    watched: &Watched,
    (growth_bytes, is_all_allocated): (u64, bool),
    look: impl Fn(u64, &Block) -> Contents,
) -> Vec<Held> {
    let Watched { ledger, is_complete, .. } = watched;
    let (margins, windows) = (margins(ledger), &ledger.windows[..]);
    let mut all = survivors(watched, &margins, look);
    if *is_complete {
        return all
            .iter()
            .map(|it| Held {
                bytes: it.held.bytes + it.resized_bytes.min(growth_bytes as f64),
                ..it.held
            })
            .collect();
    }
    let span_nanos = (watched.end_nanos - watched.start_nanos).max(1) as f64;
    let most = if is_all_allocated { most_unseen(windows) } else { 1.0 };
    // That is the least chance of seeing a free, so a few that were seen stand for many.
    let probed = windows.iter().map(|it| it.frees_end_nanos - it.start_nanos);
    let chance = probed.sum::<u64>() as f64 / span_nanos;
    for (it, fate) in all.iter_mut().zip(ledger.stacks.values()) {
        // The young have had little time to change.
        let (looked, changed) = if it.looks[1].0 > 0 { it.looks[1] } else { it.looks[0] };
        it.held.is_doubtful = 2 * changed > looked;
        if fate.late_frees as f64 > chance * it.held.blocks as f64 / 2.0 {
            *it = Survivors::default();
        }
    }
    keep_what_grew(&mut all, ledger);
    let extrapolate = |(it, &margin): (&Survivors, &u64)| {
        let seen = windows.iter().map(|it| last_birth(it, margin).saturating_sub(it.start_nanos));
        let is_repeated = it.spans_windows || it.held.blocks >= MIN_REPEATED_BLOCKS;
        let weight =
            if is_repeated { most * span_nanos / seen.sum::<u64>().max(1) as f64 } else { 1.0 };
        Held { bytes: weight * it.held.bytes + it.resized_bytes, ..it.held }
    };
    let mut all = Vec::from_iter(all.iter().zip(&margins).map(extrapolate));
    fit(&mut all, growth_bytes as f64);
    let least = MIN_HELD_BYTES.max(if is_all_allocated { growth_bytes / LEAST_PART } else { 0 });
    if all.iter().map(|held| held.bytes).sum::<f64>() < least as f64 {
        all.fill(Held::default());
    }
    all
}

/// Keeps of each size only as many blocks as came and did not go. Doubtful stacks have what the others leave.
fn keep_what_grew(all: &mut [Survivors], ledger: &Ledger) {
    let mut flows = ledger.balance.flows();
    for is_doubtful in [false, true] {
        let is_chosen = |it: &&mut Survivors| it.held.is_doubtful == is_doubtful;
        let mut counts = HashMap::<SizeClass, u64>::default();
        for (&class, &(blocks, _)) in all.iter_mut().filter(is_chosen).flat_map(|it| &it.by_class) {
            *counts.entry(class).or_default() += blocks;
        }
        for it in all.iter_mut().filter(is_chosen) {
            let share = |class| flows.get(class).map_or(1.0, |flow| flow.share_kept(counts[class]));
            it.held.bytes =
                it.by_class.iter().map(|(class, (_, bytes))| bytes * share(class)).sum();
        }
        counts
            .into_iter()
            .for_each(|(class, blocks)| flows.entry(class).or_default().net -= blocks as i64);
    }
}

/// For each stack, how long a block has to be watched before it counts as held.
fn margins(ledger: &Ledger) -> Vec<u64> {
    let mut unfreed = vec![0_u64; ledger.stacks.len()];
    for block in ledger.blocks.values() {
        unfreed[block.stack] = unfreed[block.stack].saturating_add(block.bytes);
    }
    let margin = |(fate, bytes): (&Fate, u64)| {
        if fate.freed_bytes / TURNOVER >= bytes { 2 * fate.longest_life_nanos } else { 0 }
    };
    ledger.stacks.values().zip(unfreed).map(margin).collect()
}

fn survivors(
    watched: &Watched,
    margins: &[u64],
    look: impl Fn(u64, &Block) -> Contents,
) -> Vec<Survivors> {
    let Watched { ledger, start_nanos, end_nanos, .. } = watched;
    let mut all = vec![Survivors::default(); margins.len()];
    for (&address, block) in &ledger.blocks {
        let after = ledger.windows.partition_point(|window| window.start_nanos <= block.born_nanos);
        let is_early_enough = |&window: &usize| {
            block.born_nanos <= last_birth(&ledger.windows[window], margins[block.stack])
        };
        let Some(window) = after.checked_sub(1).filter(is_early_enough) else { continue };
        let contents = if watched.is_complete { Contents::Same } else { look(address, block) };
        if contents == Contents::Unmapped {
            continue;
        }
        let it = &mut all[block.stack];
        if block.action == Action::RESIZE {
            it.resized_bytes += block.bytes as f64;
        } else {
            it.held.bytes += block.bytes as f64;
            let (blocks, bytes) = it.by_class.entry(SizeClass::of(block.bytes)).or_default();
            (*blocks, *bytes) = (*blocks + 1, *bytes + block.bytes as f64);
        }
        (it.held.blocks, it.held.example) = (it.held.blocks + 1, address);
        it.spans_windows |= it.last_window.replace(window).is_some_and(|last| last != window);
        let is_old = block.born_nanos < start_nanos.midpoint(*end_nanos);
        let (looked, changed) = &mut it.looks[usize::from(is_old)];
        (*looked, *changed) = (*looked + 1, *changed + u64::from(contents == Contents::Changed));
    }
    all
}

/// The latest time in a window at which a block can be born and then be watched for `margin_nanos`.
fn last_birth(window: &Window, margin_nanos: u64) -> u64 {
    window.allocations_end_nanos.min(window.frees_end_nanos.saturating_sub(margin_nanos))
}

/// How many times as much the process may have done in each second as it did in the windows. Probes
/// slow it, and a few windows may have fallen in its quiet moments.
fn most_unseen(windows: &[Window]) -> f64 {
    let time: u64 = windows.iter().map(|it| it.allocations_end_nanos - it.start_nanos).sum();
    let share = windows.iter().map(|it| it.cost_nanos).sum::<u64>() as f64 / time.max(1) as f64;
    let pace = if share < UNKNOWN_PACE_SHARE { 1.0 - share } else { MIN_PACE };
    (1.0 + 2.0 / (windows.len() as f64).sqrt()) / pace
}

/// Scales what stacks hold down to the growth. A doubtful one gets a part only if the others leave
/// much unexplained.
fn fit(all: &mut [Held], growth_bytes: f64) {
    let mut room = growth_bytes;
    for is_doubtful in [false, true] {
        let is_chosen = |held: &&mut Held| held.is_doubtful == is_doubtful;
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
    /// it after 3 turns and one after 1.5 s. Probes are on for `probed` turns in 10,000. Gives
    /// each stack's share of what one leak comes to.
    fn shares(leaks: bool, probed: u64, has_contents: bool) -> [f64; 3] {
        let mut watched = Watched { end_nanos: TURNS * TURN_NANOS, ..Watched::default() };
        watched.is_complete = probed == TURNS;
        let period = probed.max(10_000);
        let (mut free, mut top, mut owners) = (Vec::new(), 0, BTreeMap::new());
        let mut queues =
            [(if leaks { u64::MAX } else { 0 }), 3, 15_000].map(|life| (life, VecDeque::new()));
        (0..3).for_each(|stack| _ = watched.ledger.stacks.insert([stack; 3], Fate::default()));
        for turn in 0..TURNS {
            let (time_nanos, phase) = (turn * TURN_NANOS, turn % period);
            if phase == 0 {
                watched.ledger.open_window(time_nanos, time_nanos);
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
            if phase == probed {
                watched.ledger.balance.close();
            }
            for (stack, (life, queue)) in (0..).zip(&mut queues) {
                let mut report = |address, bytes, turns| {
                    let event = HeapEvent {
                        address,
                        bytes,
                        time_nanos,
                        stack: [if bytes == 0 { 0 } else { stack }; 3],
                        slot: 0,
                        lacks_stack: 0,
                        action: if bytes == 0 { Action::FREE } else { Action::ALLOCATE }.0.into(),
                    };
                    (phase < turns).then(|| watched.ledger.add(&event));
                };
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
            Some(digest) if has_contents && digest != owners[&address] => Contents::Changed,
            _ => Contents::Same,
        };
        // It may grow for some other reason.
        let growth = TURNS * BYTES;
        let held = estimate(&watched, (growth, true), look);
        std::array::from_fn(|stack| {
            (held[stack].bytes / (TURNS * BYTES) as f64 * 10.0).round() / 10.0
        })
    }

    /// Blocks that live for a moment, or for longer than any window, are not taken for a leak,
    /// even if all look alike.
    #[test]
    fn only_what_stays_is_held() {
        for probed in [TURNS, 100] {
            assert_eq!(shares(true, probed, true), [1.0, 0.0, 0.0], "{probed}");
            assert_eq!(shares(false, probed, true), [0.0; 3], "{probed}");
            assert_eq!(shares(false, probed, false), [0.0; 3], "{probed}");
        }
    }
}
